"""The bench, through which every shot goes: it is checked, played and stored before its readings are returned."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from labrc.bench.backend import Backend, Request
from labrc.bench.baseline import Baseline, checked_levels, checked_seconds, in_words
from labrc.bench.bench_file import BenchFile
from labrc.bench.checks import Checks
from labrc.bench.control import AT_ONCE, Control
from labrc.bench.environment.goals import Goal, checked_condition, checked_set_points, facts_of
from labrc.bench.live import Live
from labrc.bench.rack import Rack
from labrc.bench.seam import Seam
from labrc.bench.session import Session
from labrc.bench.stored_shot import StoredShot, Watcher, cause_of_cut
from labrc.bench.tracks import CompiledShot
from labrc.errors import LabrcError, Refused
from labrc.shot.response import Response
from labrc.shot.sampled import Sampled
from labrc.shot.schedule import Levels
from labrc.shot.stimulus import Stimulus


class Bench(Checks):
    """Terminals with limits, and instruments behind them. Until it is opened, as by `with`, it can only `check`.

    held_for_the_run: levels that are held from opening to closing. A procedure is not offered those terminals.
    device:           the named device that it works on, or None for all. The others stay at their baseline, unseen.
    goals:            set points and conditions of the environment that opening it waits for, at rest.
    seconds:          bench time at the end of the last shot, hold or wait.
    """

    def __init__(
        self,
        backend: Backend,
        wiring: str | None = None,
        *,
        hold: Levels | None = None,
        session: Session | None = None,
        device: str | None = None,
        goals: Sequence[Goal] = (),
    ) -> None:
        super().__init__(backend, wiring, hold, device)
        self.session = session or Session()
        self._baseline = self._baseline_when_closed()
        self.goals, self.seconds = goals, 0.0
        self._open: ExitStack | None = None

    @property
    def baseline(self) -> dict[str, float]:
        """The levels of the terminals that are held away from rest."""
        return dict(self._baseline.levels)

    @property
    def applied(self) -> bool:
        """Whether any level has reached the instruments."""
        return self._backend.applied

    @property
    def identities(self) -> Mapping[str, Any]:
        """What each instrument said of itself when it was opened."""
        return self._backend.identities

    def facts(self) -> dict[str, Any]:
        """What a run file says of this bench."""
        return (
            self.rack.facts()
            | {"wiring": self.wiring, "device": self.device, "hold": self.held_for_the_run}
            | facts_of(self.goals)
        )

    def play(self, stimulus: Stimulus, on_readings: Watcher | None = None) -> Response:
        """Play one shot, from the baseline to the baseline. It is in the run file before it is returned.

        `on_readings(piece, rows)` sees the readings of a slow shot as they come, to record them for a live plot. It
        must be quick, and must not depend on how they are cut into pieces.
        """
        if isinstance(stimulus, Sampled):  # resample before taking the lock, so that held levels are still watched
            with suppress(Refused):  # the check below meets it again, and stores it
                stimulus = self.as_played(stimulus)
        with self._turn() as control:
            shot = self._accepted(Request("shot", stimulus=stimulus), lambda: self.compile(stimulus))
            self.session.compare_with_plan(shot.schedule)
            if isinstance(stimulus, Sampled) and stimulus.varying:
                self._baseline.watch_during(self.session.recorder.storing_levels(stimulus, shot.schedule), control)
                shot = self.compile(stimulus) if self._baseline.levels else shot  # that time counts towards max_away
            backend = self._backend
            stored = StoredShot(self.session.recorder, stimulus, shot.schedule, self.wiring, self.seconds, on_readings)
            try:
                backend.play(shot, stored)
            except BaseException as error:
                self.seconds = backend.seconds
                stored.end(self.seconds, cut_by=error)
                self._baseline.drop(error)
                raise
            self.seconds = backend.seconds
            return stored.end(self.seconds)

    def read(self, terminal: str) -> Any:
        """One reading at the baseline, as a float in A or V; NaN if it is flagged. A vector terminal gives an array.

        The name of a quantity of the environment gives its latest value.
        """
        if terminal in self.environment:
            return self._read_environment(terminal)
        (value,) = self.play(Stimulus({}, read=[terminal]))[terminal]
        return value if value.ndim else float(value)

    def hold(self, levels: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Ramp terminals to these levels and leave them there, also between shots, as in `hold(gate=0.3)`.

        Other terminals stay as they are. None lets a terminal rest.
        """
        with self._turn():
            asked, details = {**(levels or {}), **more}, dict[str, Any]()

            def check() -> CompiledShot:
                self.refuse_held_for_the_run(asked)
                details["levels"] = self._away(self._baseline.levels | checked_levels(self.limits(), asked))
                return self._backend.compile(self.wiring, self.limits().ramp(self._baseline.levels, details["levels"]))

            self.session.compare_with_plan(self._accepted(Request("hold", details), check).schedule)
            self._move_baseline(details["levels"])

    def rest(self) -> None:
        """Let every terminal that `hold` has moved go back to rest."""
        self.hold(dict.fromkeys(self._baseline.levels.keys() - self.held_for_the_run.keys()))

    def wait(self, seconds: float) -> None:
        """Let bench time pass at the baseline, with the trips watching. A simulation takes no real time for it."""
        seconds = checked_seconds(seconds)
        request = Request("wait", {"seconds": seconds}, step := Stimulus({}, seconds))
        with self._turn() as control:
            limits, backend = self.limits(), self._backend
            self._accepted(
                request,
                lambda: backend.compile(self.wiring, limits.schedule(step, self._baseline.levels), waiting=True),
            )
            with self._stored_as(request):
                while seconds := backend.wait(seconds):
                    self._baseline.wait_out_pause(control)

    def set(self, set_points: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Ramp the environment to these set points, as in `set(T=80)`, and wait at the baseline until it is stable."""
        goal = checked_set_points(self.environment, {**(set_points or {}), **more})
        with self._turn():
            self._reach(goal)

    def start_ramp(self, set_points: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Send the environment on its way to these set points, like `set`, but do not wait for it to get there."""
        goal = checked_set_points(self.environment, {**(set_points or {}), **more})
        with self._turn():
            self._reach(Goal(goal.set_points, timeout=0.0))

    def wait_until(self, condition: str, timeout: float | None = None) -> bool:
        """Wait at the baseline for a condition on the environment, such as "T<78".

        It gives False if `timeout` seconds pass first. With no timeout, it raises an error after 12 hours.
        """
        goal = checked_condition(self.environment, condition, None if timeout is None else checked_seconds(timeout))
        with self._turn():
            return self._reach(goal)

    def rewire(self, wiring: str) -> None:
        """Change to another wiring, at rest. On hardware the operator is told which cables to move."""
        if self._known(wiring) != self.wiring:
            with self._turn():
                request = Request("rewire", {"wiring": wiring})
                self._accepted(
                    request, lambda: self._backend.compile(wiring, self.limits(wiring).ramp({}, self._baseline.levels))
                )
                self.session.recorder.event("rewire", wiring=wiring)
                with self._baseline.at_rest():
                    self._backend.rewire(wiring)
                    self.wiring = wiring

    def mount(self, number: int) -> None:
        """Change to device `number`, with the instruments disconnected. The first device is number 0."""
        with self._turn():
            self._backend.break_before(Request("mount", {"number": number}))
            self.session.recorder.event("mount", number=number)
            with self._baseline.at_rest():
                self._backend.mount(number)

    def ask(self, text: str) -> str:
        """Put a request to the operator, at rest, and give their answer. An emulated run gives no answer."""
        with self._turn():
            self._backend.break_before(Request("ask"))
            with self._baseline.at_rest():
                answer = self._backend.ask(text)
                self.session.recorder.event("ask", text=text, answer=answer)
        return answer

    def open(self, session: Session | None = None) -> Self:
        """Connect to the instruments. Close it again with `close`, or by using it in a `with` block."""
        if self._open is not None:
            raise LabrcError(f"The bench {self.name} is open already. Close it first.")
        self.session = session or self.session
        self._baseline = self._baseline_when_closed()
        self._baseline.levels = {}
        self._open = stack = ExitStack()
        try:
            with self.session.shielded():
                stack.enter_context(self._backend.opened(self.wiring, self.session))
                for goal in self.goals:
                    self._reach(goal)
                if levels := self._away(self.held_for_the_run):
                    self._backend.break_before(Request("hold", {"levels": levels}))
                    self._move_baseline(levels)
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def close(self) -> Any:
        """Bring the outputs to rest, and disconnect."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self if self._open is not None else self.open()

    def __exit__(self, *error: Any) -> None:
        baseline = self._baseline
        with baseline.lock, self.session.shielded():
            stack, self._open = self._open, None
            if stack is None:
                return
            unreported = None
            try:
                baseline.raise_what_the_watch_met()
            except Exception as met:
                unreported = met
            held, baseline.levels = baseline.levels, {}
            self._baseline = self._baseline_when_closed()
            baseline.stop_watching()
            stack.__exit__(*error)
            if held:
                baseline.say_at_rest(held, "The bench was closed.", aloud=self.session.planned is None)
            if unreported and not any(error):
                raise unreported

    def __repr__(self) -> str:
        held = in_words(self.limits().terminals, self._baseline.levels)
        state = "closed" if self._open is None else f"holding {held}" if held else "at rest"
        return f"<Bench {self.name}{' (simulated)' if self.rack.simulated else ''}, {state}>"

    def _baseline_when_closed(self) -> Baseline:
        """A new `Baseline` with the levels that will be held for the run. A closed bench checks shots from these."""
        baseline = Baseline(
            self._backend, self.session, lambda: self.limits().terminals, needed=bool(self.held_for_the_run)
        )
        baseline.levels = self._away(self.held_for_the_run)
        return baseline

    @contextmanager
    def _turn(self) -> Iterator[Control]:
        """Take the bench for one call. A stop, an interrupt or a failure in the block leaves the outputs at rest."""
        with self._baseline.lock:
            if self._open is None:
                raise LabrcError(
                    "The bench is not open. Use it inside its `with` block, or in a procedure's `execute`."
                )
            self._baseline.raise_what_the_watch_met()
            try:
                with self.session.shielded() as control:
                    self._baseline.wait_out_pause(control)
                    yield control
            except (LabrcError, OSError, KeyboardInterrupt) as error:
                if not isinstance(error, Refused):
                    self._baseline.drop(error)
                raise

    def _accepted(self, request: Request, check: Callable[[], CompiledShot]) -> CompiledShot:
        """Check a request, deal with any break that comes before it in a resumed run, and return it compiled.

        A refusal is stored in the run file, since the procedure may catch it.
        """
        while True:
            found = None
            try:
                shot = check()
            except Refused as error:
                found = error
            if refusal := self._backend.refusal(found):
                self.session.recorder.event("refused", text=str(refusal))
                raise refusal
            if not (seam := self._backend.break_before(request)):
                return shot
            self._mend(seam)

    def _mend(self, seam: Seam) -> None:
        """Let the procedure recover from a break in a resumed run. The held levels are given up meanwhile."""
        session, skipping = self.session, None
        session.recorder.event("seam", insist=seam.insist, gap=seam.gap)
        with self._baseline.at_rest(), session.shielded() as control:
            try:
                with control.interruptible(AT_ONCE):
                    session.recover(seam)
            except (LabrcError, OSError):
                raise
            except Exception as error:  # the procedure's own way of skipping the pending shot
                skipping = error
            self._backend.mended()
            session.recorder.event("recovered")
        if skipping:
            raise skipping

    def _reach(self, goal: Goal) -> bool:
        """Bring the environment to a goal, store that as an event, and return whether the goal was met.

        A resumed run puts a goal off until its first shot, unless the procedure needs to know how it ends.
        """
        request = Request(goal.kind, details := goal.details, None if goal.timeout is None else Stimulus({}, 0.0))
        while seam := self._backend.break_before(request):
            self._mend(seam)
        with self._stored_as(request):
            details["met"] = met = self._backend.reach(goal, self._wait_for_the_environment)
        return met

    def _read_environment(self, name: str) -> float:
        with self._turn():
            while seam := self._backend.break_before(Request("read_environment", {"name": name}, Stimulus({}, 0.0))):
                self._mend(seam)
            value = self._backend.environment_value(name, self._wait_for_the_environment)
            self.seconds = self._backend.seconds
            self.session.recorder.timed_event("read_environment", self.seconds, name=name, value=value)
        return value

    def _wait_for_the_environment(self, seconds: float) -> None:
        with self.session.shielded() as control:
            while seconds:
                seconds = self._backend.wait(seconds)
                self._baseline.wait_out_pause(control)
            self._backend.check_held()

    def _move_baseline(self, levels: dict[str, float]) -> None:
        with self._stored_as(Request("hold", {"levels": levels})):
            self._baseline.move_to(levels)

    @contextmanager
    def _stored_as(self, request: Request) -> Iterator[None]:
        """Store a hold or a wait as an event, once it has ended."""
        cause: dict[str, object] = {}
        try:
            yield
        except BaseException as error:
            cause = cause_of_cut(error)
            self._baseline.drop(error)
            raise
        finally:
            self.seconds = self._backend.seconds
            self.session.recorder.timed_event(request.kind, self.seconds, **request.details, **cause)


def open_bench(
    bench: str | Path | BenchFile,
    *,
    wiring: str | None = None,
    device: str | None = None,
    seed: int = 0,
    sim: Mapping[str, Any] | None = None,
    emulate: bool = False,
    control: Control | None = None,
) -> Bench:
    """A bench for a `with` block, by name or from a file. Its shots pass the limits, and are not stored."""
    rack = Rack(BenchFile.load(bench, sim), seed=seed, emulate=emulate)
    return Bench(Live(rack), wiring, session=Session(control=control), device=device)
