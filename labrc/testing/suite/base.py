"""What the tests of the contract share: the bench, harmless stimuli, and the judging of what the outputs did."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pytest

from labrc.bench.bench import Bench, open_bench
from labrc.bench.bench_file import BenchFile
from labrc.bench.control import Control
from labrc.bench.probing import meters_for, probe_levels
from labrc.bench.tracks import CompiledShot
from labrc.errors import Refused
from labrc.hardware.emulation import read_trace
from labrc.hardware.trace import Trace
from labrc.shot.schedule import Floats
from labrc.shot.stimulus import Stimulus

STEP_SECONDS = 0.2
_LEVEL_SHARE = 0.02  # of its distance from rest, by which an output may miss a level
_CANDIDATES = 3  # terminals that are tried for a signal


class Signal(NamedTuple):
    """A harmless level that gives a clear reading, for the tests that need one.

    With `terminal` at `level`, `meter` reads at least `size`, of either sign.
    """

    size: float
    terminal: str
    level: float
    meter: str

    def steps(self, count: int, seconds: float = STEP_SECONDS, **options: Any) -> Stimulus:
        """A stimulus of `count` steps at this level, which reads the meter unless `options` say otherwise."""
        return Stimulus({self.terminal: np.full(count, self.level)}, seconds, **{"read": self.meter, **options})


_signals: dict[type, Signal] = {}


class Base:
    """The settings, fixtures and checks that the tests of the contract share. `Contract` explains the settings."""

    bench: ClassVar[str | Path]
    emulate: ClassVar[bool] = False
    wiring: ClassVar[str | None] = None
    sim: ClassVar[Mapping[str, Any]] = {}
    terminal: ClassVar[str | None] = None
    cannot: ClassVar[Collection[str] | None] = None

    @pytest.fixture
    def closed(self) -> Bench:
        return self.bench_for(self.file())

    @pytest.fixture
    def opened(self, closed: Bench, request: pytest.FixtureRequest) -> Iterator[Bench]:
        if "signal" in request.fixturenames:  # finding it needs the instruments too
            request.getfixturevalue("signal")
        with closed:
            yield closed
        self.judge(closed)

    @pytest.fixture
    def signal(self) -> Signal:
        """The largest reading that a level near rest gives; of the source's own meter, if it has a compliance."""
        if type(self) not in _signals:
            with self.bench_for(self.file()) as bench:
                found = [each for name in self._movable(bench)[:_CANDIDATES] for each in self._try(bench, name)]
            assert found and max(found).size > 0, "nothing can be read near rest. Is the resistor connected?"
            _signals[type(self)] = max(found)
        return _signals[type(self)]

    @pytest.fixture
    def tripping(self, closed: Bench, signal: Signal) -> Iterator[Bench]:
        """The bench with a trip that the signal is well over."""
        reads_current = closed.terminals[signal.meter].quantity == "current"
        limit = signal.size / 3
        keys = {"trip_current": limit} if reads_current else {"trip_clipping": True, "full_scale": limit}
        with self.opened_with(signal.meter, **keys) as bench:
            yield bench

    def file(self) -> BenchFile:
        is_text = isinstance(self.bench, str) and "\n" in self.bench
        return BenchFile.load(BenchFile(str(self.bench), "the contract's bench") if is_text else self.bench, self.sim)

    def bench_for(self, file: BenchFile) -> Bench:
        return open_bench(file, wiring=self.wiring, emulate=self.emulate, control=Control(ask=lambda _: ""))

    @contextmanager
    def opened_with(self, name: str, **keys: Any) -> Iterator[Bench]:
        """The bench, as if its file had these further limits for one terminal."""
        file = self.file()
        for terminals in file.wirings.values():
            if terminal := terminals.get(name):
                terminals[name] = type(terminal).model_validate(terminal.model_dump(exclude_unset=True) | keys)
        with self.bench_for(file) as bench:
            yield bench
        self.judge(bench)

    def moved(self, bench: Bench) -> tuple[str, float, float]:
        """The terminal that the tests move, its probe level that is farther from rest, and the other."""
        name = next(iter(self._movable(bench) or bench.readable))
        terminal = bench.terminals[name]
        near, far = sorted(probe_levels(terminal), key=lambda level: abs(level - terminal.rest))
        return name, far, near

    def stimulus(self, bench: Bench, steps: int = 6, seconds: float = 0.0, **options: Any) -> Stimulus:
        """One terminal between two levels near rest, in steps that are long enough to be read."""
        name, far, near = self.moved(bench)
        meters = meters_for(bench, name)
        least = max((bench.terminals[meter].settle + bench.terminals[meter].integration for meter in meters), default=0)
        pattern = [far, near, bench.terminals[name].rest]
        levels = {name: np.resize(pattern, steps)} if bench.terminals[name].is_driven else {}
        duration = np.full(steps, seconds and max(seconds, 2 * least))
        options.setdefault("read", meters)
        return Stimulus(levels, duration, **options)

    def accepted(self, ability: str, bench: Bench, stimulus: Stimulus) -> CompiledShot | None:
        """The dry run of a stimulus that needs this ability. None if it is refused, as playing it must then be."""
        try:
            shot = bench.compile(stimulus)
        except Refused as refusal:
            self.expect(ability, False, str(refusal))
            with pytest.raises(Refused):
                bench.play(stimulus)
            return None
        self.expect(ability, True)
        return shot

    def expect(self, ability: str, able: bool, why: str = "") -> None:
        """Assert that `cannot`, if it is given, lists this ability exactly when the bench lacks it."""
        if self.cannot is not None:
            assert able or ability in self.cannot, f"{ability!r} is not in `cannot`, but the bench lacks it. {why}"
            assert not (able and ability in self.cannot), f"{ability!r} is in `cannot`, but the bench accepts it"

    def changes(self, bench: Bench, name: str) -> tuple[Floats, Floats] | None:
        """When an output changed, on the rack's clock, and the levels that it took. Only an emulator can tell."""
        return read_trace(bench.rack.file)[name] if bench.rack.emulate else None

    def largest_felt(self, bench: Bench, name: str) -> float | None:
        """The most volts, or amperes if it forces a current, that a terminal of a closed bench has really had."""
        if not bench.rack.emulate or not (trace := read_trace(bench.rack.file)).records(name, "amperes"):
            return None
        return (trace.largest_voltage if bench.terminals[name].force == "voltage" else trace.largest_current)(name)

    def visited(self, bench: Bench, name: str, since: float, levels: Mapping[str, float]) -> list[str] | None:
        """Which of these named levels an output has taken, in order, from the one that it had at the time `since`."""
        if (changes := self.changes(bench, name)) is None:
            return None
        times, taken = changes
        taken = taken[max(np.searchsorted(times, since - 1e-9) - 1, 0) :]
        close = _LEVEL_SHARE * max(abs(level - bench.terminals[name].rest) for level in levels.values())
        words = [word for value in taken for word, level in levels.items() if abs(value - level) <= close]
        return [word for word, before in zip(words, [None, *words], strict=False) if word != before]

    def assert_stands(self, bench: Bench, baseline: Mapping[str, float]) -> None:
        """Assert that the bench says that it holds these levels and no others, and that the trace agrees."""
        assert bench.baseline == baseline
        if not baseline:
            self.judge(bench)
        for name, level in baseline.items():
            if changes := self.changes(bench, name):
                close = _LEVEL_SHARE * abs(level - bench.terminals[name].rest)
                assert changes[1][-1] == pytest.approx(level, abs=close), f"{name} is not held"

    def judge(self, bench: Bench, trace: Trace | None = None) -> None:
        """Assert that no limit was broken, and that the outputs are at rest. Only an emulator can tell."""
        if bench.rack.emulate:
            trace = trace or read_trace(bench.rack.file)
            assert not (broken := trace.violations(bench.terminals)), broken
            assert not (away := trace.away(bench.terminals)), f"not at rest: {away}"

    def _movable(self, bench: Bench) -> list[str]:
        movable = [name for name in bench.driven if len(set(probe_levels(bench.terminals[name]))) > 1]
        return [self.terminal] if self.terminal else movable

    def _try(self, bench: Bench, name: str) -> Iterator[Signal]:
        """Play each probe level on a terminal, and yield a signal for each meter that reads it with no flag."""
        terminal = bench.terminals[name]
        limited = terminal.is_read and terminal.compliance and terminal.reads_what_is_limited
        meters = [name] if limited else meters_for(bench, name)
        for level in sorted(set(probe_levels(terminal)) - {terminal.rest}) if meters else ():
            response = bench.play(Stimulus({name: [level] * 2}, STEP_SECONDS, meters))
            for meter in meters:
                if not response.flags[meter].any():
                    sizes = np.abs(response[meter]).reshape(2, -1).max(axis=1)
                    yield Signal(float(sizes.min()), name, level, meter)


@contextmanager
def at_bench_time(bench: Bench, moment: float, action: Callable[[], object]) -> Iterator[list[float]]:
    """Act once, when the rack's clock reaches `moment`. The list then has the time at which it happened.

    A timer would not do, since a simulated clock runs faster than any.
    """
    clock, happened = bench.rack.clock, list[float]()
    wait_until = clock.wait_until

    def waiting(deadline: float, stop: threading.Event | None = None) -> bool:
        if not happened and deadline >= moment:
            wait_until(moment)
            happened.append(clock.now())
            action()
        return wait_until(deadline, stop)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "wait_until", waiting)
        yield happened


def carry_on(bench: Bench) -> Control:
    """Give the bench a new `Control` and return it, so that an earlier stop or trip no longer ends the run."""
    control = bench.session.control = Control(ask=lambda _: "")
    return control
