"""The levels that a bench holds between shots: moving them, watching over them, and giving them up."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from labrc.bench.backend import Backend
from labrc.bench.control import Control
from labrc.bench.session import Session
from labrc.common.background import repeating_every
from labrc.common.quantities import to_number
from labrc.common.text import format_quantity
from labrc.errors import Aborted, LabrcError, Refused, explain
from labrc.instrument.protocol import WATCH_SECONDS
from labrc.shot.limits import Limits
from labrc.shot.schedule import Levels
from labrc.shot.terminal import Terminal

log = logging.getLogger(__name__)


class Baseline:
    """The levels that an open bench holds between shots, and the thread that watches over them.

    It lasts for one opening of a bench.

    levels: the level of each terminal that is held away from rest.
    lock:   is held by whoever uses the backend, since the watch over the levels has a thread of its own.
    needed: whether losing the levels ends the run, even if the procedure catches the error that lost them.
    """

    def __init__(
        self, backend: Backend, session: Session, terminals: Callable[[], Mapping[str, Terminal]], *, needed: bool
    ) -> None:
        self._backend, self._session, self._terminals, self._needed = backend, session, terminals, needed
        self.levels: dict[str, float] = {}
        self.lock = threading.RLock()
        self._watch: ExitStack | None = None
        self._unreported: Exception | None = None
        self._parked_for_pause = False  # the watch has parked; the levels return with the bench's next call
        self._told_of_dead_pc = False

    def move_to(self, levels: dict[str, float]) -> None:
        backend = self._backend
        backend.ramp(levels)
        self.levels = levels
        if levels and backend.rack.has_hardware and backend.applied and not self._told_of_dead_pc:
            self._told_of_dead_pc = True
            log.warning(
                "No timer ends a held level. If the whole PC dies, the instrument leaves it on.",
                extra={"expected_in_acceptance_test": True},
            )
        if levels and backend.rack.clock.realtime and not self._watch:
            self._watch = ExitStack()
            self._watch.enter_context(repeating_every(WATCH_SECONDS / 2, self._look, "labrc-baseline"))

    @contextmanager
    def at_rest(self) -> Iterator[None]:
        """Keep the outputs at rest during the block, as is needed whenever hands may touch the sample.

        The levels return afterwards, unless the block fails.
        """
        levels = self.levels
        try:
            self._backend.ramp({})
            self._backend.park()  # an instrument may have more to undo, such as trusting its sense leads
            self.levels = {}
            yield
            self._backend.ramp(levels)
        except BaseException as error:
            self.levels = levels
            self.drop(error)
            raise
        self.levels = levels

    def wait_out_pause(self, control: Control) -> None:
        """Wait for as long as the run is paused, with hardware at rest. Raises `Aborted` if it has been stopped."""
        if control.paused and self._backend.rack.has_hardware:
            with self.at_rest():
                control.checkpoint()
        control.checkpoint()
        if self._parked_for_pause:
            self._parked_for_pause = False
            self._backend.ramp(self.levels)

    def watch_during(self, work: Iterable[None], control: Control) -> None:
        """Do a long job of the PC's in short parts, and between them check for a stop and watch over the levels."""
        looked = time.monotonic()
        for _ in work:
            if control.cause:
                raise Aborted(control.cause)
            if self._watch and self.levels and time.monotonic() - looked > WATCH_SECONDS / 2:
                self._backend.watch()
                looked = time.monotonic()

    def drop(self, error: BaseException) -> None:
        """Go to rest because of this error, and forget the levels."""
        held, self.levels = self.levels, {}
        if held:
            with self._session.shielded() as control:
                if self._needed and isinstance(error, LabrcError):
                    control.fail(error)
                self._backend.park()
            self.say_at_rest(held, explain(error))

    def say_at_rest(self, held: Levels, why: str, *, aloud: bool = True) -> None:
        levels = in_words(self._terminals(), held)
        if self._backend.failed_to_park:
            log.warning(
                "The outputs may still hold %s. Close the bench, so that its guardian takes over. %s", levels, why
            )
            return
        if aloud:
            log.warning("The outputs are at rest, and no longer hold %s. %s", levels, why)
        with suppress(OSError):  # a full disk is the run's to report
            self._session.recorder.event("rest", why=why)

    def raise_what_the_watch_met(self) -> None:
        """Raise the error, if any, that the watch has met since the bench's last call.

        A trip between two calls has nobody to be raised to, so the next call raises it, once.
        """
        if self._watch and self.levels:  # the whole program may have stood still, and the watch with it
            self._attempt(self._backend.check_held)
        if error := self._unreported:
            self._unreported = None
            raise error

    def stop_watching(self) -> None:
        if self._watch:
            self._watch.close()

    def _look(self) -> None:
        """Check the trips and the `max_away` of what is held, or park if the operator has pressed Pause.

        The watch calls this between the bench's calls.
        """
        if not self.lock.acquire(blocking=False):
            return
        control = self._session.control
        try:
            if self.levels and control and control.paused and not self._parked_for_pause:
                self._parked_for_pause = True
                self._attempt(self._backend.park)
            elif self.levels:
                self._attempt(self._backend.watch)
        finally:
            self.lock.release()

    def _attempt(self, action: Callable[[], None]) -> None:
        """Call a method of the backend, and keep any error for the bench's next call to raise.

        If the method fails, the backend has already parked, so the levels are forgotten.
        """
        try:
            action()
        except Exception as error:
            held, self.levels, self._unreported = self.levels, {}, error
            self.say_at_rest(held, explain(error))
            if self._session.control and isinstance(error, LabrcError):
                self._session.control.fail(error)


def checked_seconds(given: Any) -> float:
    """The length of a wait, or `Refused`."""
    with suppress(ValueError, TypeError):
        if 0 <= (seconds := to_number(given, "s")) < math.inf:
            return seconds
    raise Refused(f"The bench cannot wait for {given!r}. Give a time in seconds, from 0 up.")


def checked_levels(limits: Limits, given: Mapping[str, Any]) -> dict[str, float]:
    """Convert numbers, texts such as "300 mV" or Pint quantities to levels within the limits, or raise `Refused`.

    A value of None stands for the terminal's rest level.
    """
    levels = {}
    for name, value in given.items():
        limits.span(name)
        terminal = limits.terminals[name]
        try:
            if isinstance(value, bool):
                raise TypeError("that is no level")
            level = terminal.rest if value is None else to_number(value, terminal.level_unit)
        except (ValueError, TypeError) as error:
            raise Refused(
                f"Terminal {name!r} cannot be held at {value!r}: {error}. Give one level, in {terminal.level_unit}.",
                parameter="hold",
            ) from None
        levels[name] = limits.check_level(name, level)
    return levels


def in_words(terminals: Mapping[str, Terminal], levels: Levels) -> str:
    return ", ".join(f"{name} = {format_quantity(level, terminals[name].level_unit)}" for name, level in levels.items())
