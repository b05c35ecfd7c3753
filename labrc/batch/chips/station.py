"""Going from device to device: have the probes moved, check the contact, measure, and retry or skip."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labrc.batch.chips.contact import contact_job
from labrc.batch.sweeps.device_list import DeviceList
from labrc.batch.sweeps.folder import SweepFolder, readable_run
from labrc.batch.sweeps.grid import SweepPoint
from labrc.batch.sweeps.workers import InTurn, Outcomes, cause_of
from labrc.bench.control import AT_ONCE, NobodyThere
from labrc.errors import (
    Aborted,
    EnvironmentFailed,
    InstrumentError,
    LabrcError,
    Overdue,
    Refused,
    Tripped,
    explain,
    unknown,
)
from labrc.procedure.user_files import load_module

PROBER_TRIES = 2  # landings on a device before it counts as open or shorted
MOST_TRIES = 10  # for an operator's function that always gives the same answer
MOST_FAILURES_IN_A_ROW = 3  # with nobody there. More would show a fault of the recipe, which may be harming each device
_AGREEING = ("y", "yes", "ok", "done", "go")


class ProberRequest(dict[str, Any]):
    """What a lab's own prober function is given: the device's row of the list, as in `device["x"]`.

    name:      the device's name, which is also `device["device"]`.
    attempt:   1, or more if the last landing made no good contact.
    simulated: whether the bench is simulated or emulated, so that a real prober had better stay still.
    """

    def __init__(self, row: Mapping[str, Any], attempt: int, simulated: bool) -> None:
        super().__init__(row)
        self.name, self.attempt, self.simulated = row["device"], attempt, simulated


class StationRequest(str):
    """A request to the operator, worded for a terminal. A window shows its parts, with a button for each choice.

    request: what it says, without the keys to press.
    choices: the answers, the usual one first: "" (the probes are down), "retry", "skip" or "measure".
             "quit" is always one too.
    device:  the name of the device that it is about.
    """

    request: str
    choices: list[str]
    device: str


Prober = Callable[[ProberRequest], object]


def load_prober(given: str | Path | Prober) -> Prober:
    """The lab's prober function: the one that is given, or the one that `FILE.py:NAME` names.

    With only `FILE.py` it is `move`, or else the file's only function.
    """
    if callable(given):
        return given
    stem, suffix, name = str(given).rpartition(".py")
    path = Path(stem + suffix)
    if not (suffix and path.is_file()):
        raise unknown("prober file", str(given), map(str, path.parent.glob("*.py")))
    module = load_module(path)
    found = {key: value for key, value in vars(module).items() if callable(value) and not isinstance(value, type)}
    own = [key for key, value in found.items() if getattr(value, "__module__", "") == module.__name__ and key[0] != "_"]
    name = name.removeprefix(":") or (own[0] if len(own) == 1 and "move" not in found else "move")
    if name not in found:
        raise Refused(f"{path} has no function {name}(device). Write it, or name another as in {path}:FUNCTION.")
    function: Prober = found[name]
    return function


@dataclass
class Station:
    """A probe station with its operator or its prober. With neither, as in a simulation, a bad device is skipped.

    asks: whether there is an operator to ask. A prober takes their place.
    say:  is given a line on each device.
    """

    devices: DeviceList
    folder: SweepFolder
    runs: InTurn
    rehearsal: bool
    prober: Prober | None
    asks: bool
    checks_contact: bool
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._numbers = {device.name: number for number, device in enumerate(self.devices.devices, 1)}
        self._failures_in_a_row = 0
        self.asks &= self.prober is None

    def visit(self, points: Sequence[SweepPoint]) -> Outcomes:
        """Measure these points. An instrument's failure, or a request that nobody answers, raises `LabrcError`."""
        for _, group in itertools.groupby(points, lambda point: point.varied["device"]):
            yield from self._visit_device(list(group))

    def _visit_device(self, left: list[SweepPoint]) -> Outcomes:
        verdict, cause = "skipped", "Skipped by the operator."
        wanted = self._move(left[0], 1)
        for attempt in range(1, MOST_TRIES + 1) if wanted else ():
            verdict, cause = self._check_contact(left)
            choice = self._choose(left[0], attempt, verdict, cause) if verdict else "measure"
            if choice == "measure":
                while left and not (error := self.runs.measure(left[0], self.folder)):
                    yield left.pop(0), ""
                if not left:
                    self._failures_in_a_row = 0
                    return
                verdict, cause = "tripped" if isinstance(error, Tripped) else "error", cause_of(error)
                self._end_if_about_the_bench(left[0], error)
                self._failures_in_a_row += 1
                choice = self._choose(left[0], attempt, verdict, cause)
            if choice == "skip":
                break
            if self.prober:
                self._move(left[0], attempt + 1)
        self.say(f"{self._title(left[0])}: {verdict}. {cause}")
        for point in left:
            if verdict == "error" and not self.asks:  # nobody has judged it, so it is tried again the next time
                yield point, cause
            else:
                self.folder.add_to_note(point, left=verdict, cause=cause)
                yield point, ""
        if self._failures_in_a_row >= MOST_FAILURES_IN_A_ROW and not (self.asks or self.runs.simulated):
            raise LabrcError(
                f"{self._failures_in_a_row} devices in a row have failed while they were measured, so the rest are "
                "spared. Check the levels and the probes."
            )

    def _title(self, point: SweepPoint) -> str:
        assert point.device
        return f"Device {self._numbers[point.device.name]} of {len(self._numbers)}, {point.device.name}"

    def _move(self, point: SweepPoint, attempt: int) -> bool:
        """Have the probes put on a device. False if the operator skips it. The instruments are closed, at rest."""
        control, device = self.runs.control, point.device
        assert device
        control.checkpoint()
        if self.prober:
            row = {**dict.fromkeys(self.devices.units), **device.facts, "device": device.name}
            try:
                with control.interruptible(AT_ONCE):
                    self.prober(ProberRequest(row, attempt, self.rehearsal))
            except (Exception, SystemExit) as error:
                raise LabrcError(f"The prober failed on its way to {device.name!r}: {explain(error)}") from error
        elif self.asks:
            rest = "The outputs are at rest. " * (point.settings["bench"] is not None)
            request = f"{self._title(point)}. {rest}Move the probes to {self.devices.describe(device)}."
            choices = {"": "Press Enter when they are down", "skip": "s to skip it"}
            return self._ask(point, request, choices) != "skip"
        return True

    def _check_contact(self, points: Sequence[SweepPoint]) -> tuple[str, str]:
        """Check the contact of the device that these points are on.

        Returns the verdict "open" or "short" with its evidence, or two empty texts if the device may be measured.
        """
        if not self.checks_contact:
            return "", ""
        job = points[0].job()
        if job.pymeasure_hosted or not job.estimate.read:
            return "", ""
        path = self.folder.new_path(points[0], self.folder.contacts)
        self.runs.on_run(points[0], path, True)
        error = self.runs.run(lambda **more: contact_job(job, points[0].for_job, **more), path)
        self._end_if_about_the_bench(points[0], error)
        if isinstance(error, Tripped):
            contact, finding = "short", explain(error)
        elif error or not (run := readable_run(path)):
            raise LabrcError(f"{self._title(points[0])}: its contact cannot be checked. {cause_of(error)}") from error
        else:
            contact, finding = run.results["contact"], run.results["finding"]
        for point in points:
            self.folder.add_to_note(point, contact=contact, finding=finding)
        return (contact, finding) if contact in ("open", "short") else ("", "")

    def _choose(self, point: SweepPoint, attempt: int, verdict: str, cause: str) -> str:
        """What to do about a bad contact or a failed run: retry, skip or measure."""
        about_contact = verdict in ("open", "short")
        if not self.asks:
            return "retry" if self.prober and about_contact and attempt < PROBER_TRIES else "skip"
        found = {"open": "seems open", "short": "seems shorted"}.get(verdict, "was not measured to the end")
        choices = {"retry": "Set the probes down again and press Enter to retry", "skip": "s to skip it"}
        choices |= {"measure": "m to measure it anyway"} if about_contact else {}
        return self._ask(point, f"{self._title(point)}, {found}. {cause}", choices)

    def _ask(self, point: SweepPoint, request: str, choices: Mapping[str, str]) -> str:
        """Ask the operator for one of the `choices`. Each may be typed by its first letter; Enter gives the first."""
        first, *others = choices.values()
        prompt = f"{first}, or type {', '.join(others)} or q to take a break:"
        question = StationRequest(f"{request}\n{prompt}")
        question.request, question.choices, question.device = request, list(choices), point.varied["device"]
        for _ in range(MOST_TRIES):
            try:
                answer = str(self.runs.control.ask(question) or "").strip().casefold()
            except NobodyThere:
                raise NobodyThere(
                    f"Nobody is there to answer: {request} Start the sweep from a terminal, or give --prober a "
                    "function that moves the probes."
                ) from None
            if answer in ("", *_AGREEING):
                return next(iter(choices))
            if answer in ("q", "quit"):
                raise Aborted("The operator has taken a break.")
            for choice in choices:
                if answer in (choice, choice[:1]):
                    return choice
        raise LabrcError(f"{answer!r} is no answer to: {request} {prompt}")

    def _end_if_about_the_bench(self, point: SweepPoint, error: BaseException | None) -> None:
        """End the sweep if this error comes from the bench or its environment, and so says nothing of the device.

        After some such errors the outputs may not be at rest, so nobody is asked anything.
        """
        is_environment = any(isinstance(each, EnvironmentFailed) for each in (error, error and error.__cause__))
        if error and (is_environment or isinstance(error, InstrumentError | Overdue | OSError | NobodyThere)):
            with suppress(OSError):
                self.folder.add_to_note(point, set_aside=len(self.folder.tries(point)))
            raise LabrcError(f"At device {point.varied['device']!r}: {explain(error)}") from error
