"""What a bench can tell without being open: its terminals, and whether and how it would play a stimulus."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from labrc.bench.backend import Backend
from labrc.bench.baseline import checked_levels
from labrc.bench.cabling import Cables
from labrc.bench.devices import DeviceChoice
from labrc.bench.environment.goals import checked_condition
from labrc.bench.rates import at_nearest_rate, outline
from labrc.bench.tracks import CompiledShot
from labrc.errors import Refused, unknown
from labrc.instrument.environment import Quantity
from labrc.shot.limits import Limits, TooShortToRead
from labrc.shot.sampled import Sampled
from labrc.shot.schedule import Levels
from labrc.shot.stimulus import Stimulus
from labrc.shot.terminal import Terminal


class Checks:
    """The part of a `Bench` that moves nothing."""

    def __init__(self, backend: Backend, wiring: str | None, hold: Levels | None, device: str | None) -> None:
        self._backend, self.rack = backend, backend.rack
        self.name = self.rack.file.name
        self.choice = DeviceChoice(self.rack.file.offered_wirings, device, self.name)
        self.device, self.wirings = self.choice.device, self.choice.wirings
        self._limits = {name: Limits(terminals) for name, terminals in self.rack.file.wirings.items()}
        self.wiring = self._known(wiring or Cables(self.rack).wiring or next(iter(self.wirings)))
        self.held_for_the_run = checked_levels(self.limits(), hold or {})

    @property
    def terminals(self) -> Mapping[str, Terminal]:
        """The terminals of the present wiring."""
        return self.wirings[self.wiring]

    @property
    def driven(self) -> list[str]:
        """The terminals that a stimulus may drive."""
        return self.driven_in(self.wiring)

    @property
    def readable(self) -> list[str]:
        """The terminals that a stimulus may read."""
        return [name for name, terminal in self.terminals.items() if terminal.is_read and self.choice.owns(terminal)]

    @property
    def environment(self) -> Mapping[str, Quantity]:
        """What the bench file declares of the temperature and the like. `read`, `set` and `wait_until` use these."""
        return self.rack.file.environment.quantities

    @property
    def baseline(self) -> dict[str, float]:
        """The levels from which a shot would start."""
        return self._away(self.held_for_the_run)

    def driven_in(self, wiring: str) -> list[str]:
        """The terminals that a stimulus may drive in this wiring.

        It raises `Refused` if that wiring cannot hold the levels that are held for the run.
        """
        checked_levels(self.limits(wiring), self.held_for_the_run)
        own = [name for name, t in self.wirings[wiring].items() if t.is_driven and self.choice.owns(t)]
        return [name for name in own if name not in self.held_for_the_run]

    def limits(self, wiring: str | None = None) -> Limits:
        """The limits of a wiring, by default the present one."""
        return self._limits[self._known(wiring or self.wiring)]

    def compile(self, stimulus: Stimulus, wiring: str | None = None, baseline: Levels | None = None) -> CompiledShot:
        """A stimulus as it would be played from the present baseline or a given one, or `Refused`. Nothing moves."""
        self.refuse_held_for_the_run(stimulus.levels)
        self.choice.refuse_others(stimulus.read)
        baseline = self.baseline if baseline is None else baseline

        def compiled(steps: Stimulus) -> CompiledShot:
            return self._backend.compile(wiring or self.wiring, self.limits(wiring).schedule(steps, baseline))

        try:
            return compiled(self.as_played(stimulus, wiring))
        except TooShortToRead as refusal:  # the instruments are asked too, so that a step of the length named is played
            try:
                shot = compiled(Stimulus(stimulus.levels, np.zeros(len(stimulus)), stimulus.read, sense=stimulus.sense))
            except Refused:
                raise refusal from None
            where = " in a shot with several instruments" * (len(shot.programs) > 1)
            raise Refused(
                f"A step of {stimulus.duration[refusal.step]:.4g} s is too short to be read{where}: settling, "
                f"integration and the instruments' own time take {shot.hold[refusal.step]:.6g} s. "
                "Lengthen the step, or shorten the first two."
            ) from None

    def nearest_rate(
        self, rate: Any, read: str | Iterable[str] = (), drive: str | Iterable[str] = (), wiring: str | None = None
    ) -> float:
        """The rate nearest to this one at which these terminals can be sampled, or `Refused` if they cannot be."""
        return self._backend.nearest_rate(wiring or self.wiring, outline(self.limits(wiring), rate, read, drive))

    def as_played(self, stimulus: Stimulus, wiring: str | None = None) -> Stimulus:
        """The stimulus itself; or, if it is sampled and asks to be resampled, at the nearest rate that there is."""
        if not (isinstance(stimulus, Sampled) and stimulus.resample):
            return stimulus
        return at_nearest_rate(stimulus, self.baseline, self.limits(wiring), partial(self.nearest_rate, wiring=wiring))

    def check(self, stimulus: Stimulus, wiring: str | None = None) -> float:
        """The bench seconds that a stimulus takes, or `Refused`. It applies nothing."""
        return self.compile(stimulus, wiring).seconds

    def check_condition(self, condition: str) -> None:
        """Refuse a condition on the environment that `wait_until` would refuse."""
        checked_condition(self.environment, condition)

    def refuse_held_for_the_run(self, names: Mapping[str, Any]) -> None:
        """Refuse to move a terminal that is held for the run, or that belongs to another device."""
        self.choice.refuse_others(names)
        for name in self.held_for_the_run:
            if name in names:
                raise Refused(
                    f"Terminal {name!r} is held for the whole run, and the procedure drives it too. Hold another "
                    "terminal, or set this one with the procedure's own parameter.",
                    parameter="hold",
                )

    def _away(self, levels: Levels) -> dict[str, float]:
        return {name: level for name, level in levels.items() if level != self.limits().terminals[name].rest}

    def _known(self, wiring: str) -> str:
        if wiring not in self.wirings:
            raise unknown("wiring", wiring, self.wirings)
        return wiring
