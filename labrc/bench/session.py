"""What a bench is opened with: where it stores, who steers it, and whom it asks."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from labrc.bench.control import NEVER, Control
from labrc.bench.seam import Seam
from labrc.runfile.recorder import Recorder
from labrc.shot.schedule import Floats, Schedule

log = logging.getLogger(__name__)


@dataclass
class Session:
    """What a bench is opened with: where it stores its data, what can stop it, and how it asks the operator."""

    recorder: Recorder = field(default_factory=Recorder)  # by default it stores nothing
    control: Control | None = None  # with none, the bench handles signals by itself during each call
    owner: str = field(
        default_factory=lambda: Path(sys.argv[0]).name or "a Python prompt"
    )  # who is using the bench, as told to whoever finds it taken
    slow_motion: float | None = None  # bench seconds for each real one, if a simulation is to be watched
    planned: dict[str, tuple[float, float]] | None = None  # the spans that the dry run showed
    recover: Callable[[Seam], None] = lambda seam: None  # brings the device to a known state after a break
    waiting: Callable[[], str] = str  # set by the open bench; describes any wait for the environment in words
    _bounds: dict[tuple[str, ...], tuple[Floats, Floats]] = field(default_factory=dict)  # the planned spans, as arrays

    def compare_with_plan(self, schedule: Schedule) -> None:
        """Warn, once for each terminal, if a shot goes beyond the span that the user was shown in the dry run."""
        if self.planned is None:
            return
        if schedule.driven not in self._bounds:
            rests = zip(schedule.driven, schedule.rest.tolist(), strict=True)
            spans = np.array([(rest, *self.planned.get(name, (rest, rest))) for name, rest in rests]).reshape(-1, 3)
            rounding = 1e-9 * np.abs(spans).max(axis=1)
            self._bounds[schedule.driven] = spans.min(axis=1) - rounding, spans.max(axis=1) + rounding
        lows, highs = self._bounds[schedule.driven]
        if np.count_nonzero(beyond := (schedule.levels < lows) | (schedule.levels > highs)):
            for column in np.flatnonzero(beyond.any(axis=0)):
                name, levels = schedule.driven[column], schedule.levels[:, column]
                span = f"{levels.min():g} to {levels.max():g} {schedule.terminals[name].level_unit}"
                log.warning("Terminal %r goes from %s, beyond what plan() declared.", name, span)
                lows[column], highs[column] = -np.inf, np.inf

    @contextmanager
    def shielded(self) -> Iterator[Control]:
        """Keep signals out of the instruments' code. They stop the shot, and are raised once that is safe."""
        if control := self.control:
            outer, control.patience = control.patience, NEVER
            try:
                yield control
            finally:
                control.patience = outer
            return
        control = self.control = Control()
        try:
            with control.on_signals():
                yield control
        finally:
            self.control = None
        control.checkpoint()

    def request(self, text: str, *, emulated: bool) -> str:
        """Put a request to the operator, and give their answer. An emulated run answers itself, with nothing."""
        if emulated:
            log.warning("On hardware the run would wait here: %s", text)
            return ""
        with self.shielded() as control:
            prompt = {"text": text, "at_terminal": control.asker is not None}
            try:
                return control.ask(text, lambda: self.recorder.update(prompt=prompt))
            finally:
                self.recorder.update(prompt=None)
