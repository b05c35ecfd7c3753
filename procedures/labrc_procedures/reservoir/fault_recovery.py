"""fault-recovery"""

from __future__ import annotations

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter

from labrc import Line, Plan, Refused, Result, Stimulus, Table
from labrc.learning import Readout, fit_ridge
from labrc_procedures.reservoir.logic import GATES, KILL, Array, Bits, LogicProcedure, binary, decide
from labrc_procedures.reservoir.stream import channels
from labrc_procedures.terminals import prefer

MAIN, AUXILIARY = 3, 2  # inputs
BASELINE_WINDOWS = 5
_EVENTS = {"after the damage": "damaged", "after retraining": "retrained"}


def main_targets(bits: Bits) -> Bits:
    return np.column_stack([GATES[name](bits[:, :MAIN]) for name in ("NAND", "XOR")])


def auxiliary_target(bits: Bits) -> Bits:
    return GATES["XOR"](bits[:, MAIN:])


class FaultRecovery(LogicProcedure):
    """Watch an auxiliary channel while the device computes, detect a fault, and retrain from the stored teacher.

    After Goudarzi et al. (2014). The device computes NAND and XOR of three inputs. Two more inputs play a stored
    pattern, and a third output is trained to give their XOR. Its RMS error raises the alarm, which needs no knowledge
    of the right answers to the main task. The simulated network is damaged halfway, through its terminal `kill`. A
    bench without that terminal is only watched.
    """

    windows = IntegerParameter("Windows to watch", minimum=2, maximum=100_000, default=10)
    window_steps = IntegerParameter("Steps in a window", minimum=20, maximum=100_000, default=100)
    threshold = FloatParameter(
        "Alarm threshold", minimum=1, default=1.5, description="As a multiple of the healthy auxiliary error"
    )
    dead_nodes = IntegerParameter(
        "Nodes to kill halfway", minimum=0, maximum=2000, description="If not given, 20 on a bench with `kill`"
    )

    optional = (*LogicProcedure.optional, "dead_nodes")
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
            thresholds={"alarm threshold": "threshold"},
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
        Result("detected", about="An alarm after the damage; with no damage made, any alarm"),
        Result("broken", about="The first readout was trained, and now makes errors on fresh truth tables"),
        Result("missed", about="Broken, and not detected"),
        Result("false_alarms", about="Alarms before the damage; with no damage made, all alarms unless broken"),
        Result("detected_by_bits", about="The paper's test: a wrong auxiliary bit, in the same windows"),
        Result("working", about="The readout in use at the end makes no error, retrained or not"),
        Result("trained", about="No error in the first training"),
    )

    def plan(self) -> Plan:
        self.choose_terminals(MAIN + AUXILIARY)
        can_kill = self.dead_nodes != 0 and prefer(self.bench, KILL)
        if self.dead_nodes and not can_kill:
            message = f"Only a bench with the terminal {KILL!r} can kill nodes. Leave dead_nodes out, to only watch."
            raise Refused(message, parameter="dead_nodes")
        if self.dead_nodes and self.dead_nodes > (nodes := channels(self.bench, self.outputs)):
            raise Refused(f"There are {nodes} nodes, so dead_nodes is at most that.", parameter="dead_nodes")
        self.kills = (self.dead_nodes or 20) if can_kill else 0

        def like(steps: int, shots: int) -> Plan:
            return Plan(self.shot(binary(np.arange(steps), MAIN + AUXILIARY)), shots, search=True)

        trainings = 1 + self.windows
        plan = like(self.teacher_steps, trainings) + like(self.window_steps * BASELINE_WINDOWS, trainings)
        plan += like(self.window_steps, 2 * self.windows) + like(self.table_steps(1), 1)
        return plan + Plan(self.damage()) if self.kills else plan

    def damage(self) -> Stimulus:
        return Stimulus({KILL: np.tile([1.0, 0.0], self.kills)}, 1e-3)

    def execute(self) -> None:
        self.stored = self.teacher()
        self.pattern = self.rng.random((self.window_steps, AUXILIARY)) < 0.5
        if not (trained := self.learn()):
            self.log("The device did not learn the logic, so there is nothing for a fault to break.")
        self.report(trained=trained)
        first = self.main
        self.since_last_window: set[str] = set()
        onset = self.windows // 2 if self.kills else 0
        alarms, by_bits = [], False
        for window in range(self.windows):
            if self.kills and window == onset:
                self.bench.play(self.damage())
                self.since_last_window.add("damaged")
            alarm, wrong_bits = self.watch_window()
            if alarm:  # one burst of noise is no fault, so a second window must agree
                alarm, more_wrong_bits = self.watch_window()
                wrong_bits |= more_wrong_bits
            if alarm:
                self.log(f"Alarm at {self.bench.seconds:.4g} s; retraining from the stored teacher.")
                alarms.append(window)
                self.learn()
                self.since_last_window.add("retrained")
            by_bits |= window >= onset and wrong_bits
            self.progress((window + 1) / (self.windows + 1))
        bits = self.shuffled_tables(1)
        states = self.measure(bits)
        was_right, working = ((decide(readout, states) == main_targets(bits)).all() for readout in (first, self.main))
        detected = any(window >= onset for window in alarms)
        broken = trained and not was_right
        self.report(
            recovered=detected and working,
            detected=detected,
            broken=broken,
            missed=broken and not detected,
            false_alarms=sum(window < onset for window in alarms) if self.kills or broken else len(alarms),
            detected_by_bits=trained and by_bits,
            working=working,
        )

    def learn(self) -> bool:
        """Train on the stored teacher, and measure the healthy auxiliary error afresh. True if it made no error."""
        states = self.measure(self.stored)
        self.main: Readout = self.train(states, main_targets(self.stored))
        self.auxiliary = fit_ridge(states, auxiliary_target(self.stored))
        bits = np.concatenate([self.traffic() for _ in range(BASELINE_WINDOWS)])
        self.limit = self.threshold * np.sqrt(np.mean(self.residuals(bits, self.measure(bits)) ** 2))
        return bool((decide(self.main, states) == main_targets(self.stored)).all())

    def traffic(self) -> Bits:
        """A window of new work on the main inputs, beside the stored pattern."""
        return np.hstack([self.rng.random((self.window_steps, MAIN)) < 0.5, self.pattern])

    def residuals(self, bits: Bits, states: Array) -> Array:
        return self.auxiliary.scores(states) - auxiliary_target(bits)

    def watch_window(self) -> tuple[bool, bool]:
        """Whether the auxiliary error is over its limit, and whether an auxiliary bit is wrong."""
        bits = self.traffic()
        states = self.measure(bits)
        error = np.sqrt(np.mean(self.residuals(bits, states) ** 2))
        wrong_bits = np.count_nonzero(decide(self.auxiliary, states) != auxiliary_target(bits))
        self.record(
            self.watch,
            time=self.bench.seconds,
            auxiliary_error=error,
            threshold=self.limit,
            wrong_auxiliary_bits=wrong_bits,
            wrong_steps=np.count_nonzero((decide(self.main, states) != main_targets(bits)).any(axis=1)),
            alarm=error > self.limit,
            **{event: event in self.since_last_window for event in _EVENTS.values()},
        )
        self.since_last_window.clear()
        return bool(error > self.limit), bool(wrong_bits)
