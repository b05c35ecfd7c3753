"""What stands behind a bench: instruments, a recording, or a recording and then instruments."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from labrc.bench.environment.goals import Goal, Wait
from labrc.bench.player import Listener
from labrc.bench.rack import Rack
from labrc.bench.seam import Seam
from labrc.bench.session import Session
from labrc.bench.tracks import CompiledShot
from labrc.errors import Refused
from labrc.shot.schedule import Levels, Schedule
from labrc.shot.stimulus import Stimulus


@dataclass
class Request:
    """One thing that is asked of the bench. Its `kind` is "shot", "wait", "hold", "rewire", "mount" or "ask".

    A request about the environment has the kind "set", "wait_until" or "read_environment".
    """

    kind: str
    details: Mapping[str, Any] = field(default_factory=dict)
    stimulus: Stimulus | None = None  # for a shot, what it plays; for a wait, the one step that it amounts to


class Backend(Protocol):
    """What carries out a bench's requests, either on instruments or from a recording.

    The bench checks and stores, and its backend does the rest. After an error in the backend, the outputs are at rest.
    """

    rack: Rack

    @property
    def seconds(self) -> float:
        """The bench's clock."""

    @property
    def applied(self) -> bool:
        """Whether any level has reached the instruments."""

    @property
    def failed_to_park(self) -> bool:
        """Whether the last attempt to reach rest has failed."""

    @property
    def identities(self) -> Mapping[str, Any]:
        """What each instrument said of itself when it was opened."""

    def compile(self, wiring: str, schedule: Schedule, *, waiting: bool = False) -> CompiledShot:
        """The shot with its true timing, or `Refused`. A schedule that is only `waiting` needs no instrument."""

    def nearest_rate(self, wiring: str, schedule: Schedule) -> float:
        """The rate nearest to that of a sampled schedule at which it can be played, or `Refused`."""

    def opened(self, wiring: str, session: Session) -> AbstractContextManager[None]: ...

    def refusal(self, found: Refused | None) -> Refused | None:
        """The refusal that a request gets: the one that the checks `found`, or the one that it got in the recording."""

    def break_before(self, request: Request) -> Seam | None:
        """In a resumed run, the break that comes before this request. With None, the request is to be done next."""

    def mended(self) -> None:
        """Note that the procedure has dealt with the break that `break_before` returned."""

    def play(self, shot: CompiledShot, listener: Listener) -> None: ...

    def ramp(self, baseline: Levels) -> None:
        """Move the outputs from wherever they stand to these levels."""

    def wait(self, seconds: float) -> float:
        """Let bench time pass. Returns the seconds that are left, which is 0 unless the operator has paused."""

    def reach(self, goal: Goal, wait: Wait) -> bool:
        """Bring the environment to its set points, or wait for a condition on it. False if its timeout came first."""

    def environment_value(self, name: str, wait: Wait) -> float: ...

    def check_held(self) -> None:
        """Raise if what is held has used up its `max_away`, or the program has missed its deadline."""

    def watch(self) -> None:
        """Do as `check_held` does, and also look once at the trips. It is called from another thread."""

    def park(self) -> None: ...

    def rewire(self, wiring: str) -> None: ...

    def mount(self, number: int) -> None: ...

    def ask(self, text: str) -> str: ...
