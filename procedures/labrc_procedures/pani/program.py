"""The procedure `pani-program`: write conductances or weights into polyaniline memristors, and verify them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from pymeasure.experiment import FloatParameter

from labrc import LevelsParameter, Line, Plan, Refused, Result, Table
from labrc_procedures.pani.board import POTENTIATE, Board, BoardProcedure, Pulse
from labrc_procedures.pani.programmer import LONGEST_PULSE, Programmer, Stuck, Terms, pulse_table, value

_ROUNDS = 4
_LARGEST = 1e-4  # S: ten times what the paper's devices reach


class Program(BoardProcedure):
    """Write given conductances or weights to the memristors, and verify them.

    On a bench with one source, that is the memristor, and it takes a conductance: 5 µS if none is given.
    """

    conductances = LevelsParameter("Conductances", units="S", description="As in x1h1p=5e-6,x1h1n=1uS")
    weights = LevelsParameter(
        "Weights", units=None, description="As in x1h1=7,h2y=-8. With neither, the first weight is set to 5"
    )
    tolerance = FloatParameter(
        "Tolerance", units="S", minimum=1e-10, default=1.5e-7, description="For a weight, times the feedback resistance"
    )
    max_time = FloatParameter("Most bench time", units="s", minimum=1, default=7200.0)

    quick = {"weights": "x1h1=5,h2y=-4", "conductances": "x2h2p=3e-6"}
    pulses = pulse_table()
    verified = Table(name="", wanted="S", measured="S")
    plots: tuple[Line, ...] = (
        Line(pulses, "time", "after", "device", "After each pulse", style="both", y_name="Conductance"),
        Line(
            verified,
            "name",
            ("wanted", "measured"),
            title="Targets, read back",
            style="points",
            main=True,
            x_name="Device or synapse",
            y_name="Conductance G, or G⁺ − G⁻",
            labels={"wanted": "target", "measured": "measured"},
            styles={"wanted": "goal"},
        ),
    )
    results = (
        Result("programmed", about="The devices respond, and a fresh reading finds all within the tolerance and noise"),
        Result("verdict"),
        Result("pulses"),
        Result("conductances", "S", "In that reading"),
        Result("weights", about="In that reading"),
        Result("unresponsive", about="Devices that ignored a test pulse"),
    )

    def plan(self) -> Plan:
        """Check the targets, turn the weights into differences of conductance, and plan the writes and the reads."""
        board = self.board = Board(self.bench, self.read_time, or_single=True)
        conductances, weights = dict(self.conductances), dict(self.weights)
        if not (conductances or weights):
            conductances, weights = ({board.devices[0]: 5e-6}, {}) if board.is_single else ({}, {board.weights[0]: 5.0})
        self.targets = _checked(conductances, "conductances", board.known_device, 0.0, _LARGEST)
        largest = _LARGEST * self.feedback
        self.names = list(self.targets)
        for name, weight in _checked(weights, "weights", board.known_weight, -largest, largest).items():
            if {name + "p", name + "n"} & self.targets.keys():
                raise Refused(f"Give the weight {name} or its devices' conductances, not both.", parameter="weights")
            self.targets[name] = weight / self.feedback
            self.names += [name + "p", name + "n"]
        if board.is_single:
            self.course = Table(time="s", measured="S", wanted="S")
            self.plots = (
                Line(
                    self.course,
                    "time",
                    "measured",
                    title="The way to the target",
                    style="both",
                    y_name="Conductance",
                    thresholds={"target": "wanted"},
                ),
                Line(self.pulses, "time", "seconds", "level", "Pulses", style="points", y_name="Pulse length"),
            )
        write = board.stimulus([Pulse(self.names[0], POTENTIATE, LONGEST_PULSE)], self.names[:1])
        return Plan(board.stimulus(read=self.names), _ROUNDS + 3) + Plan(
            write, 16 * _ROUNDS * len(self.targets), spans=board.spans(self.names), seconds=self.max_time, search=True
        )

    def defaults_taken(self) -> dict[str, Any]:
        if self.conductances or self.weights:
            return {}
        (name,) = self.targets
        return {"conductances": f"{name}=5uS"} if self.board.is_single else {"weights": f"{name}=5"}

    def execute(self) -> None:
        """Write all the targets, in several rounds if need be, and then verify them."""
        try:
            programmer = Programmer(self, self.names, self.pulses, self.max_time)
        except Stuck as stuck:
            self.report(programmed=False, verdict=str(stuck), pulses=0)
            return
        self.record_course({name: device.conductance for name, device in programmer.devices.items()})
        programmer.after_pulses = self.record_course
        terms: dict[str, Terms] = {
            name: [(programmer.devices[name], 1)] if name in self.names else programmer.pair(name)
            for name in self.targets
        }
        reason = "A target may be beyond its device's range."
        try:
            for _ in range(_ROUNDS):
                for name, target in self.targets.items():
                    programmer.write(terms[name], target, self.tolerance / 2)
                programmer.find_live_device()  # a resistor may be at its target by chance
                programmer.read_all()
                if all(abs(value(terms[name]) - target) <= self.tolerance for name, target in self.targets.items()):
                    break
        except Stuck as stuck:
            reason = str(stuck)
        self.verify(programmer, terms, programmer.complaint() or reason)

    def record_course(self, readings: Mapping[str, float]) -> None:
        """On a bench with one memristor, record a reading in the table `course`.

        That table follows the device from where it was found to the reading that verifies it.
        """
        if self.board.is_single:
            (name,) = self.names
            self.record(self.course, time=self.bench.seconds, measured=readings[name], wanted=self.targets[name])

    def verify(self, programmer: Programmer, terms: dict[str, Terms], reason: str) -> None:
        """Read the devices afresh, and report whether every target is met. `reason` is the cause to give if not."""
        fresh = dict(zip(self.names, self.board.play(read=self.names), strict=True))
        self.record_course(fresh)
        missed, measured = [], {}
        for name, target in self.targets.items():
            parts = [sign * fresh[device.name] for device, sign in terms[name]]
            measured[name] = sum(parts)
            is_near = abs(measured[name] - target) <= self.tolerance + 2 * programmer.noise * math.hypot(*parts)
            is_dead = not programmer.has_live_device or all(device.responds is False for device, _ in terms[name])
            if is_dead or not is_near:
                missed.append(name)
            self.record(self.verified, name=name, wanted=target, measured=measured[name])
        self.report(
            programmed=not missed,
            verdict=f"Not reached: {', '.join(missed)}. {reason}" if missed else "All within the tolerance.",
            pulses=self.board.pulses,
            conductances=fresh,
            unresponsive=programmer.unresponsive,
        )
        if not self.board.is_single:
            self.report(weights={name: self.feedback * measured[name] for name in measured if name not in fresh})


def _checked(
    targets: dict[str, float], parameter: str, known: Callable[[str, str], str], low: float, high: float
) -> dict[str, float]:
    for name, number in targets.items():
        known(name, parameter)
        if not low <= number <= high:
            unit = " S" if parameter == "conductances" else ""
            message = f"{parameter} cannot hold {name}={number!r}. Give NAME=NUMBER from {low:g} to {high:g}{unit}."
            raise Refused(message, parameter=parameter)
    return dict(targets)
