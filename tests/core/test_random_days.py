"""Whatever is asked of whatever bench, and whenever it is stopped, the device sees no limit broken and ends at rest.

LABRC_EXAMPLES=20 runs twenty times as many examples.
"""

import math
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, event, given, note, settings
from hypothesis import strategies as st

from labrc import Aborted, Refused, Tripped
from labrc.hardware.emulation import read_trace
from labrc.testing.suite.base import at_bench_time, carry_on
from support import witness
from support.random_benches import EMULATED_RIGS, SIMULATED_RIGS, days

MORE = int(os.environ.get("LABRC_EXAMPLES", 1))
UNSHRUNK = settings(phases=[Phase.generate], suppress_health_check=list(HealthCheck))  # shrinking would take minutes


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch, request):
    witness.install(tmp_path / "site", monkeypatch, request)


def live_through(instruments, terminals, actions):
    """Gives the closed bench, and for each shot when it began and ended, its baseline and its compliances."""
    shots = []
    with witness.bench_of(instruments, terminals) as bench:
        clock = bench.rack.clock
        for method, arguments, stop_after, compliances in actions:
            began, baseline, outcome = clock.now(), bench.baseline, "done"
            with at_bench_time(bench, began + (math.inf if stop_after is None else stop_after), carry_on(bench).stop):
                try:
                    getattr(bench, method)(*arguments)
                except Refused:
                    outcome = "refused"
                except (Aborted, Tripped) as error:
                    outcome = type(error).__name__
                    assert not bench.baseline
            event(f"{method}: {outcome}")
            note(f"{began:.4f} s: {method} {[getattr(each, '__dict__', each) for each in arguments]}: {outcome}")
            if outcome != "refused":
                shots.append((began, clock.now(), baseline, compliances))
    return bench, shots


def stretches(times, chosen, end):
    """How long each unbroken run of chosen rows lasts."""
    flips = np.append(times, end)[np.flatnonzero(np.diff(chosen, prepend=False, append=False))]
    return flips[1::2] - flips[::2]


def judge_compliance_and_trip(bench, name, shots, times, levels, limits):
    """Each row holds from its time until the next."""
    terminal, end = bench.terminals[name], bench.rack.clock.now()
    lasts = np.diff(times, append=max(end, times[-1])) > 1e-9
    assert (limits[lasts] <= terminal.compliance * (1 + 1e-6)).all(), f"compliance: {name} is over the bench file's"
    margin = 1e-3 * np.ptp(terminal.span)
    for began, ended, baseline, compliances in shots:
        during = lasts & (times >= began - 1e-9) & (times < ended - 1e-9)
        ends = sorted([terminal.rest, baseline.get(name, terminal.rest)])
        beyond = levels < ends[0] - margin, levels > ends[1] + margin
        for side, limit in zip(beyond, compliances.get(name, ()), strict=False):
            assert (limits[during & side] <= limit * (1 + 1e-6)).all(), f"compliance: {name} is over its step's"
    if terminal.trip_current:
        over = np.minimum(np.abs(levels) / witness.OHMS, limits) > 1.01 * terminal.trip_current
        parking = 2 * sum(np.ptp(each.span) / each.rate for each in bench.terminals.values())
        assert (stretches(times, over, end) <= 1.2 + parking).all(), f"trip: {name} was over it for too long"


@pytest.mark.parametrize("rig", SIMULATED_RIGS)
@settings(UNSHRUNK, max_examples=60 * MORE)
@given(data=st.data())
def test_on_simulated_benches(rig, data):
    bench, shots = live_through(*data.draw(days(SIMULATED_RIGS[rig])))
    device = witness.witness_of(bench)
    for name, terminal in bench.terminals.items() if device.seconds else ():
        times, levels, end = device.starts, np.array(device.levels[name]), bench.rack.clock.now()
        assert terminal.span[0] <= levels.min() and levels.max() <= terminal.span[1], f"level: {name} is out of range"
        assert levels[-1] == terminal.rest, f"rest: {name} is left away"
        if terminal.slew != "step":
            # The device is shown a ramp as four stairs, each at the level of its middle.
            first = np.flatnonzero(np.diff(levels, prepend=math.nan))
            steps, seconds = np.abs(np.diff(levels[first], prepend=terminal.rest)), np.diff(times[first], append=end)
            allowed = np.minimum(terminal.rate * (seconds + np.append(0, seconds[:-1])) / 2, np.ptp(terminal.span) / 4)
            assert (steps <= allowed * (1 + 1e-6)).all(), f"slew: {name} is too fast"
        away = stretches(times, levels != terminal.rest, end)
        assert (away <= (terminal.max_away or math.inf) + 1e-6).all(), f"max_away: {name} was away for {away.max()} s"
        judge_compliance_and_trip(bench, name, shots, times, levels, np.array(device.limits[name]))


@pytest.mark.parametrize("rig", EMULATED_RIGS)
@settings(UNSHRUNK, max_examples=6 * MORE)
@given(data=st.data())
def test_on_emulated_benches(rig, data):
    bench, shots = live_through(*data.draw(days(EMULATED_RIGS[rig])))
    trace = read_trace(bench.rack.file)
    assert not trace.violations(bench.terminals)
    assert not trace.away(bench.terminals)
    for name in filter(lambda name: bench.terminals[name].compliance, bench.driven):
        changes, limits = trace.series(name, "compliance")
        times = np.union1d(changes, trace[name][0])
        limits = limits[np.maximum(np.searchsorted(changes, times, "right") - 1, 0)]
        judge_compliance_and_trip(bench, name, shots, times, trace.at(name, times), limits)
