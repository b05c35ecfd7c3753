"""The parts of an acceptance test in their order: the trials, the drivers' own experiments, and a killed program."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from labrc.bench import baseline
from labrc.bench.acceptance.killing import kill_an_owner
from labrc.bench.acceptance.trials import NotTheResistor, Trials
from labrc.bench.bench import Bench
from labrc.bench.control import Control
from labrc.common.text import format_quantity
from labrc.errors import InstrumentError, Refused, Tripped, unknown
from labrc.hardware import takeover
from labrc.instrument.conversation import tell
from labrc.instrument.experiments import Experiments, Observation, Resistor
from labrc.instrument.findings import Finding
from labrc.instrument.protocol import abilities_of
from labrc.shot.stimulus import Stimulus

KILLED_OWNER, ASSUMPTIONS = "killed owner", "assumptions"
KILL_AFTER_SECONDS = 1.0
_FAILED = "The experiment failed."


class AcceptanceTest:
    """Runs the parts of the acceptance test on a bench that has a resistor in place of its sample.

    `opened()` opens the bench for a `with` block. `only` names the parts to run, by default all.

    left_out:    the parts that `only` has not named.
    assumptions: for each instrument, how each assumption of its emulator has turned out so far.
    """

    def __init__(
        self,
        bench: Bench,
        resistor: Resistor,
        control: Control,
        opened: Callable[[], AbstractContextManager[Any]],
        only: Sequence[str] = (),
    ) -> None:
        self._bench, self._resistor, self._opened = bench, resistor, opened
        self._trials = Trials(bench, resistor, control)
        always, *others = self._trials.all().keys()
        others += [ASSUMPTIONS, KILLED_OWNER]
        known = {name.replace(" ", "-"): name for name in (always, *others)}
        for name in only:
            if name not in known:
                raise unknown("part of the acceptance test called", name, known)
        self._chosen = {always, *([known[name] for name in only] or others)}
        self.left_out = [word for word, name in known.items() if name not in self._chosen]
        self.assumptions: dict[str, dict[str, Observation]] = {}

    def on_the_open_bench(self) -> Iterator[Finding]:
        """Run the trials that are ordinary shots, and yield their findings. The bench must be open."""
        for name, trial in self._trials.all().items():
            yield from self._tried(name, trial)

    def on_the_closed_bench(self) -> Iterator[Finding]:
        """Run the drivers' own experiments and the trial of a killed program, and yield their findings.

        The bench must be closed. Each of these parts opens it anew, since it leaves the instruments in a state of its
        own.
        """
        if not self._bench.rack.has_hardware:
            return
        for instrument in self._drivers() if ASSUMPTIONS in self._chosen else ():
            for name, experiment in self._experiments(instrument).items():
                seen = experiment if isinstance(experiment, Observation) else self._observe(instrument, name)
                self.assumptions.setdefault(instrument, {})[name] = seen
                if seen.evidence.startswith(_FAILED):
                    yield Finding(ASSUMPTIONS, "note", f"{name} of {instrument} is not known. {seen.evidence}")
        yield from self._tried(KILLED_OWNER, self._killed_owner)

    def _tried(self, name: str, trial: Callable[[], Finding]) -> Iterator[Finding]:
        if name not in self._chosen:
            return
        tell("", "trial", name)
        try:
            with _without_expected_warnings():
                finding = trial()
            yield replace(finding, subject=name)
        except Refused as refusal:
            if trial == self._trials.gain:
                raise
            yield Finding(name, "note", f"Not tried. {refusal}")
        except (NotTheResistor, Tripped) as error:
            raise CannotGoOn(name, str(error)) from error
        except InstrumentError as error:
            raise CannotGoOn(name if name == KILLED_OWNER else "an instrument", str(error)) from error

    def _drivers(self) -> dict[str, Any]:
        return self._bench.rack.drivers | self._bench.rack.reachable_environment_drivers

    def _experiments(self, instrument: str) -> Experiments:
        driver = self._drivers()[instrument]
        return driver.experiments(self._resistor) if abilities_of(driver).experiments else {}

    def _observe(self, instrument: str, name: str) -> Observation:
        tell("", "trial", name)
        try:
            with self._opened():
                experiment = self._experiments(instrument)[name]  # an emulated bench builds its drivers as it opens
                try:
                    with self._bench.session.shielded() as control:
                        control.checkpoint()
                        return experiment if isinstance(experiment, Observation) else experiment()
                except (InstrumentError, Refused) as error:
                    failure = error
            with self._opened():  # it may have left a level that parking does not know of, and opening finds that
                return Observation(None, f"{_FAILED} {failure}")
        except InstrumentError as error:  # of opening or parking
            raise CannotGoOn(name, str(error)) from error

    def _killed_owner(self) -> Finding:
        bench, resistor = self._bench, self._resistor
        shot = Stimulus({resistor.source: resistor.part_way(np.resize([1.0, 0.9], 20))}, 0.5, resistor.meter)
        bench.check(shot)
        seconds = kill_an_owner(bench.rack.file, bench.wiring, shot, KILL_AFTER_SECONDS, emulate=bench.rack.emulate)
        with self._opened():
            is_at_rest = self._trials.is_at_rest()
        text = f"A program was killed in mid-shot, and its guardian saw rest {format_quantity(seconds, 's', 2)} later"
        if not is_at_rest:
            return Finding("", "problem", f"{text}, but the next reading does not show rest. Do not mount a sample.")
        return Finding("", "ok", f"{text}.", {"seconds": seconds})


@contextmanager
def _without_expected_warnings() -> Iterator[None]:
    """Hide labrc's usual warnings about a held level and a killed program during the block.

    The trials do both on purpose, so the warnings would only alarm.
    """

    def is_unexpected(record: logging.LogRecord) -> bool:
        return not getattr(record, "expected_in_acceptance_test", False)

    for log in (loggers := (baseline.log, takeover.log)):
        log.addFilter(is_unexpected)
    try:
        yield
    finally:
        for log in loggers:
            log.removeFilter(is_unexpected)


class CannotGoOn(InstrumentError):
    """The acceptance test cannot go on safely after this part."""

    def __init__(self, part: str, cause: str) -> None:
        super().__init__(f"{cause} The test ended here.")
        self.part = part
