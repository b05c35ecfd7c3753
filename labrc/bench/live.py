"""The backend that plays on a rack's instruments, whether real, emulated or simulated."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import TIMEOUT_MAX, Event
from typing import Any

from labrc.bench.access import Access
from labrc.bench.backend import Request
from labrc.bench.cabling import Cables
from labrc.bench.control import DURING_SHOT, Control, not_suspended
from labrc.bench.environment.goals import Goal, Wait
from labrc.bench.player import Listener, Player
from labrc.bench.rack import Rack
from labrc.bench.rates import nearest_rate
from labrc.bench.seam import Seam
from labrc.bench.session import Session
from labrc.bench.slow_motion import SlowMotion
from labrc.bench.tracks import CompiledShot, compile_shot
from labrc.errors import Aborted, Refused, Tripped
from labrc.instrument.protocol import WATCH_SECONDS
from labrc.shot.limits import Limits
from labrc.shot.routes import held_route
from labrc.shot.schedule import Levels, Schedule
from labrc.shot.stimulus import Stimulus
from labrc.shot.time_away import TimeAway

_WATCHED_PART_SECONDS = 1.0
_REACTION_SECONDS = (
    0.75  # how late a held terminal may start back to rest: one round of the watch, and one look at the trips
)


class Live:
    """The backend that plays on a rack's instruments. `Backend` describes its methods."""

    _session: Session

    def __init__(self, rack: Rack) -> None:
        self.rack, self.cables, self._access = rack, Cables(rack), Access(rack)
        self._environment = self._access.environment
        self.applied = False
        self._has_measured = False
        self.identities: Mapping[str, Any] = {}
        reaction = _REACTION_SECONDS * rack.has_hardware
        self._time_away = {name: TimeAway(terminals, reaction) for name, terminals in rack.file.wirings.items()}
        self._wiring = ""
        self._levels: Levels = {}  # where the outputs stand between shots
        self._looked = -math.inf  # when the trips of a held level were last looked at

    @property
    def seconds(self) -> float:
        return self.rack.clock.now() - self._access.origin

    @property
    def failed_to_park(self) -> bool:
        return self._access.failure is not None

    def compile(self, wiring: str, schedule: Schedule, *, waiting: bool = False) -> CompiledShot:
        idle = CompiledShot(schedule, {}, schedule.edge, schedule.hold) if waiting else None
        shot = idle or compile_shot(self.rack, wiring, schedule)
        if (time_away := self._time_away[wiring]).limits:
            shot.longest_away = time_away.check(schedule, shot.edge, shot.hold, shot.overhead, self.rack.clock.now())
            if schedule.until and (standstill := sum(each.standstill_seconds for each in shot.programs.values())):
                time_away.check_early_end(shot.longest_away, standstill)
        return shot

    def nearest_rate(self, wiring: str, schedule: Schedule) -> float:
        return nearest_rate(self.rack, wiring, schedule)

    @contextmanager
    def opened(self, wiring: str, session: Session, seconds: float | None = None) -> Iterator[None]:
        """Keep the instruments connected during the block.

        `seconds` sets the bench's clock, for a run that goes on after a break.
        """
        self._session, environment = session, self._environment
        session.waiting = lambda: environment.activity
        with ExitStack() as stack:
            if self.rack.has_hardware:
                stack.enter_context(not_suspended())
            stack.enter_context(self._access.taken(session.owner))
            stack.enter_context(environment.opened())
            stack.callback(self._disconnect)
            self._connect(wiring)
            environment.await_first_readings()
            if seconds is not None:
                self._access.origin = self.rack.clock.now() - seconds
            self._store_clock_origin()
            environment.store_in(session.recorder, self._access.origin)
            yield

    def refusal(self, found: Refused | None) -> Refused | None:
        return found

    def break_before(self, request: Request) -> Seam | None:
        return None

    def mended(self) -> None:
        """Do nothing, since only a resumed run has a break."""

    def play(self, shot: CompiledShot, listener: Listener | None, control: Control | None = None) -> None:
        control = control or self._control
        slow = None
        if self._session.slow_motion and self.rack.file.simulated and listener:
            listener = slow = SlowMotion(listener, self._session.slow_motion, control.stopped)
        environment, sift = self._environment, None
        if environment.gauges:
            shot, sift = self._with_the_environment(shot, control, is_stored=listener is not None)
        self.applied, self._levels = True, {}
        try:
            Player(shot, self._access, self._time_away[self._wiring], control, listener, sift).play()
            self._levels = shot.schedule.held
        finally:
            environment.guarding = bool(self._levels and environment.gauges)
        if slow:
            slow.finish(self.seconds)

    def ramp(self, baseline: Levels) -> None:
        if baseline == self._levels:
            return
        terminals = self._limits.terminals
        with self._parking_on_error(self._control):
            if held_route(terminals, self._levels) not in (None, held_route(terminals, baseline)):
                unrouted = {name: level for name, level in self._levels.items() if terminals[name].route is None}
                self._play(self._limits.ramp(self._levels, unrouted))  # the commutator only switches at rest
            self._play(self._limits.ramp(self._levels, baseline))
            self._look(self._control)

    def wait(self, seconds: float) -> float:
        clock, control = self.rack.clock, self._control
        end = clock.now() + seconds
        if self.rack.file.simulated:  # the model has to live through that time
            overhead = compile_shot(self.rack, self._wiring, self._limits.ramp(self._levels, self._levels)).overhead
            # A held level is watched for leaving the environment's window, so then that time passes in parts.
            part = min(seconds, _WATCHED_PART_SECONDS) if self._environment.guarding else seconds
            step = self._limits.schedule(Stimulus({}, max(part - overhead, 0.0)), self._levels)
            self.play(compile_shot(self.rack, self._wiring, step), None)
            if self._session.slow_motion:
                control.stopped.wait(min(part / self._session.slow_motion, TIMEOUT_MAX))
            return max(end - clock.now(), 0.0) if part < seconds else 0.0
        looking = bool(self._environment.spare_inputs or (self._levels and self._limits.look(self._levels)))
        with self._parking_on_error(control):
            while (left := end - clock.now()) > 0 and not control.paused:
                turn = min(left, WATCH_SECONDS / 2) if looking or clock.realtime else left
                with control.interruptible(DURING_SHOT):
                    self._access.wait_until(clock.now() + turn, control.stopped)
                if control.cause:
                    raise Aborted(control.cause)
                # A look near the end would lengthen the wait, but a run of short waits must not go unwatched.
                if turn < left - WATCH_SECONDS / 2 or clock.now() - self._looked >= WATCH_SECONDS:
                    self._look(control)
        return max(left, 0.0)

    def reach(self, goal: Goal, wait: Wait) -> bool:
        def waiting(seconds: float) -> None:
            self.applied = True  # from now on the run is worth keeping, for its log of the environment
            wait(seconds)

        with self._parking_on_error(self._control):
            return self._environment.reach(goal, waiting)

    def environment_value(self, name: str, wait: Wait) -> float:
        with self._parking_on_error(self._control):
            self._read_spare_inputs(self._control)
            return self._environment.value(name, wait)

    def check_held(self) -> None:
        with self._parking_on_error(Control()):
            self._access.wait_until(self.rack.clock.now(), Event())
            self._time_away[self._wiring].check_held(self._levels, self.rack.clock.now())

    def watch(self) -> None:
        self.check_held()
        with self._parking_on_error(control := Control()):
            self._look(control)

    def park(self) -> None:
        self._at_rest()
        self._access.park({})

    def rewire(self, wiring: str) -> None:
        self._disconnect()
        self._connect(wiring)

    def mount(self, number: int, *, ask: bool = True) -> None:
        """Disconnect, change to device `number`, and connect again.

        With `ask` false the operator is not asked, since the probes are known to be on that device already.
        """
        self._disconnect()
        if ask and self.rack.has_hardware:
            self.ask(f"The outputs are at rest. Move the probes to device {number + 1}.")
        self._access.mount(number)
        self._connect(self._wiring)

    def ask(self, text: str) -> str:
        return self._session.request(text, emulated=self.rack.emulate)

    @property
    def _control(self) -> Control:
        assert self._session.control, "the bench shields every call"
        return self._session.control

    def _play(self, schedule: Schedule, control: Control | None = None) -> None:
        """Play a shot that the bench itself needs, such as a ramp. Its readings are only checked for trips."""
        self.play(self.compile(self._wiring, schedule), None, control)

    def _with_the_environment(self, shot: CompiledShot, control: Control, *, is_stored: bool) -> tuple[Any, Any]:
        """Make sure that the environment allows this shot. Gives the shot to play, and a `sift` for its player."""
        environment, longer, sift = self._environment, None, None
        if is_stored or shot.schedule.held:
            if spare := environment.spare_inputs:
                if is_stored:
                    longer = spare.read_during(shot, partial(compile_shot, self.rack, self._wiring))
                    sift = longer and partial(spare.take, asked=shot.schedule.read)
                if (is_stored and not longer) or any(gauge.quantity.window for gauge in spare.gauges.values()):
                    self._read_spare_inputs(control)
            with self._parking_on_error(control):
                environment.before_applying(partial(self._sleep, control), first=not self._has_measured)
            environment.guarding = self._has_measured = True
        else:
            environment.guarding = False  # going to rest is always allowed
        return longer or shot, sift

    def _sleep(self, control: Control, seconds: float) -> None:
        self._access.wait_until(self.rack.clock.now() + seconds, control.stopped)
        if control.cause:
            raise Aborted(control.cause)
        self._read_spare_inputs(control)

    def _read_spare_inputs(self, control: Control) -> None:
        if (spare := self._environment.spare_inputs) and spare.is_due:
            levels, step = self._levels, Stimulus({}, read=list(spare.terminals.values()))
            shot = compile_shot(self.rack, self._wiring, self._limits.schedule(step, levels))
            self._levels, sift = {}, partial(spare.take, asked=())
            Player(shot, self._access, self._time_away[self._wiring], control, None, sift).play()
            self._levels = levels

    def _look(self, control: Control) -> None:
        self._read_spare_inputs(control)
        if self._levels and (look := self._limits.look(self._levels)):
            self.play(compile_shot(self.rack, self._wiring, look), None, control)
            self._looked = self.rack.clock.now()

    @contextmanager
    def _parking_on_error(self, control: Control) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if isinstance(error, Tripped):
                control.fail(error)
            self.park()
            raise

    def _store_clock_origin(self) -> None:
        """Store the time of day of bench second 0, if the bench is hardware.

        With it a bench second can be turned into a time of day, and a resume knows how long the break was.
        """
        if self.rack.has_hardware:
            self._session.recorder.update(clock_origin=time.time() - self.seconds)

    def _at_rest(self) -> None:
        self._levels, self._environment.guarding = {}, False
        for time_away in self._time_away.values():
            time_away.at_rest()

    def _connect(self, wiring: str) -> None:
        rack, cables = self.rack, self.cables
        self._wiring, self._limits = wiring, Limits(rack.file.wirings[wiring])
        cables.ask_for(wiring, self.ask)
        self.identities = self._access.open(wiring)
        cables.wiring = wiring
        self._session.recorder.update(instruments=self.identities)
        if any(isinstance(each, Mapping) and each.get("simulated") for each in self.identities.values()):
            self._session.recorder.update(simulated=True)  # such as a card that NI MAX simulates

    def _disconnect(self) -> None:
        self._at_rest()
        self._access.close()
