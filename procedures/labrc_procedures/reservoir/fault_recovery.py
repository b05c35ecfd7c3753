"""Logic that watches itself through an auxiliary channel, and is trained again after a fault in the device."""

from __future__ import annotations

from typing import Any

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter, ListParameter

from labrc import Line, Plan, Refused, Result, Stimulus, Table
from labrc.learning import Readout, bits_of, fit_ridge, is_better
from labrc_procedures.reservoir.logic import GATES, JUDGED, KILL, Array, Bits, LogicProcedure, decide
from labrc_procedures.reservoir.stream import channels
from labrc_procedures.terminals import prefer

MAIN, AUXILIARY = 3, 2  # inputs
BASELINE_WINDOWS = 5
_EVENTS = {"after the damage": "damaged", "after retraining": "retrained"}


def auxiliary_target(bits: Bits) -> Bits:
    return GATES["XOR"](bits[:, MAIN:])


class FaultRecovery(LogicProcedure):
    """Watch an auxiliary channel while the device computes, detect a fault, and retrain from the stored teacher.

    After Goudarzi et al. (2014). The device computes NAND and XOR of three inputs. Two more inputs play a stored
    pattern, and a third output is trained to give their XOR. That output raises the alarm, which needs no knowledge
    of the right answers to the main task. The simulated network is damaged halfway, through its terminal `kill`. A
    bench without that terminal is only watched. The verdict is on the readout that is in use at the end.
    """

    detector = ListParameter(
        "Fault detector",
        choices=["rms", "paper"],
        default="rms",
        description="rms: the auxiliary RMS error passes the threshold in two windows in a row. "
        "paper: any auxiliary bit is wrong",
    )
    windows = IntegerParameter("Windows to watch", minimum=2, maximum=100_000, default=10)
    window_steps = IntegerParameter("Steps in a window", minimum=20, maximum=100_000, default=100)
    threshold = FloatParameter(
        "Alarm threshold", minimum=1, default=1.5, description="As a multiple of the healthy auxiliary error"
    )
    dead_nodes = IntegerParameter(
        "Nodes to kill halfway", minimum=0, maximum=2000, description="If not given, 20 on a bench with `kill`"
    )

    optional = (*LogicProcedure.optional, "dead_nodes")
    rarely_set = ("steps", "window_steps", "threshold")
    quick = {"windows": 4, "steps": 300}
    watch = Table(
        time="s",
        auxiliary_error="",
        threshold="",
        wrong_auxiliary_bits="",
        wrong_steps="",
        alarm="",
        damaged="",
        retrained="",
    )
    plots = (
        Line(
            watch,
            "time",
            "auxiliary_error",
            title="The auxiliary channel",
            log_y=True,
            style="both",
            y_name="RMS error of the auxiliary output",
            labels={"auxiliary_error": "auxiliary output"},
            thresholds={"threshold of the RMS detector": "threshold"},
            events=_EVENTS,
            marks="alarm",
            marks_mean="alarm",
        ),
        Line(
            watch,
            "time",
            ("wrong_steps", "wrong_auxiliary_bits"),
            title="Errors in each window",
            style="both",
            y_name="Wrong steps",
            labels={"wrong_steps": "main task", "wrong_auxiliary_bits": "auxiliary output"},
            events=_EVENTS,
        ),
    )
    results = (
        Result("recovered", about="After retraining, no error on fresh truth tables"),
        *JUDGED,
        Result("detected", about="The device was trained, and an alarm followed the damage; with none made, any alarm"),
        Result("broken", about="The first readout was trained, and now makes errors on fresh truth tables"),
        Result("missed", about="Broken, and not detected"),
        Result("false_alarms", about="Alarms before the damage; with no damage made, all alarms unless broken"),
        Result("working", about="The readout in use at the end makes no error, retrained or not"),
        Result("trained", about="The first readout made no error in training, and beat the control on fresh bits"),
    )

    def plan(self) -> Plan:
        """Choose the terminals and the number of nodes to kill, and plan for an alarm in every window."""
        self.choose_terminals(MAIN + AUXILIARY)
        can_kill = self.dead_nodes != 0 and prefer(self.bench, KILL)
        if self.dead_nodes and not can_kill:
            message = f"Only a bench with the terminal {KILL!r} can kill nodes. Leave dead_nodes out, to only watch."
            raise Refused(message, parameter="dead_nodes")
        if self.dead_nodes and self.dead_nodes > (nodes := channels(self.bench, self.outputs)):
            raise Refused(f"There are {nodes} nodes, so dead_nodes is at most that.", parameter="dead_nodes")
        self.kills = (self.dead_nodes or 20) if can_kill else 0

        def like(steps: int, shots: int) -> Plan:
            return Plan(self.shot(bits_of(np.arange(steps), MAIN + AUXILIARY)), shots, search=True)

        trainings = 1 + self.windows
        plan = like(self.teacher_steps, trainings) + like(self.window_steps * BASELINE_WINDOWS, trainings)
        plan += like(self.window_steps, 2 * self.windows) + like(self.table_steps(1), 1)
        return plan + Plan(self.damage()) if self.kills else plan

    def defaults_taken(self) -> dict[str, Any]:
        return super().defaults_taken() | {"dead_nodes": self.kills}

    def targets(self, bits: Bits) -> Bits:
        return np.column_stack([GATES[name](bits[:, :MAIN]) for name in ("NAND", "XOR")])

    def damage(self) -> Stimulus:
        return Stimulus({KILL: np.tile([1.0, 0.0], self.kills)}, 1e-3)

    def execute(self) -> None:
        """Train, and then watch window by window: damage the device halfway, and train again after each alarm."""
        self.stored = self.teacher()
        self.pattern = self.rng.random((self.window_steps, AUXILIARY)) < 0.5
        if not (trained := self.learn()):
            self.log("The device did not learn the logic, so there is nothing for a fault to break.")
        self.report(trained=trained)
        first = self.main
        self.since_last_window: set[str] = set()
        onset = self.windows // 2 if self.kills else 0
        alarms = []
        for window in range(self.windows):
            if self.kills and window == onset:
                self.bench.play(self.damage())
                self.since_last_window.add("damaged")
            # One burst of noise is no fault, so the RMS detector wants a second window to agree.
            if self.watch_window() and (self.detector == "paper" or self.watch_window()):
                self.log(f"Alarm at {self.bench.seconds:.4g} s; retraining from the stored teacher.")
                alarms.append(window)
                self.learn()
                self.since_last_window.add("retrained")
            self.progress((window + 1) / (self.windows + 1))
        bits = self.shuffled_tables(1)
        states = self.measure(bits)
        was_right, working = (self.right(bits, decide(readout, states)).all() for readout in (first, self.main))
        self.report(beats_control=self.judge(bits, decide(self.main, states)))
        detected = trained and any(window >= onset for window in alarms)
        broken = trained and not was_right
        self.report(
            recovered=detected and working,
            detected=detected,
            broken=broken,
            missed=broken and not detected,
            false_alarms=sum(window < onset for window in alarms) if self.kills or broken else len(alarms),
            working=working,
        )

    def learn(self) -> bool:
        """Train on the stored teacher, and measure the healthy auxiliary error afresh. True if it has learnt."""
        states = self.measure(self.stored)
        self.main: Readout = self.train(states, self.targets(self.stored))
        self.auxiliary = fit_ridge(states, auxiliary_target(self.stored))
        fitted = self.right(self.stored, decide(self.main, states)).all()
        bits = np.concatenate([self.traffic() for _ in range(BASELINE_WINDOWS)])
        states = self.measure(bits)
        self.limit = self.threshold * np.sqrt(np.mean(self.residuals(bits, states) ** 2))
        # Many channels of pure noise can fit a short teacher, so that alone shows nothing.
        right, control = self.right(bits, decide(self.main, states)), self.right(bits, self.control_outputs(bits))
        return bool(fitted) and is_better(right, control)

    def traffic(self) -> Bits:
        """The input bits of one window: new random ones on the main inputs, and the stored pattern on the others."""
        return np.hstack([self.rng.random((self.window_steps, MAIN)) < 0.5, self.pattern])

    def residuals(self, bits: Bits, states: Array) -> Array:
        return self.auxiliary.scores(states) - auxiliary_target(bits)

    def watch_window(self) -> bool:
        """Measure and record the next window, and return whether the detector raises an alarm."""
        bits = self.traffic()
        states = self.measure(bits)
        error = np.sqrt(np.mean(self.residuals(bits, states) ** 2))
        wrong_bits = np.count_nonzero(decide(self.auxiliary, states) != auxiliary_target(bits))
        alarm = bool(wrong_bits if self.detector == "paper" else error > self.limit)
        self.record(
            self.watch,
            time=self.bench.seconds,
            auxiliary_error=error,
            threshold=self.limit,
            wrong_auxiliary_bits=wrong_bits,
            wrong_steps=np.count_nonzero(~self.right(bits, decide(self.main, states))),
            alarm=alarm,
            **{event: event in self.since_last_window for event in _EVENTS.values()},
        )
        self.since_last_window.clear()
        return alarm
