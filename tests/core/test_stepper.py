"""The stepper and the routes, with members that only take time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labrc import Abilities, InstrumentError, Refused, Settings, Stimulus, Terminal, open_bench
from labrc.bench.bench_file import BenchFile


class Source:
    """Each call takes longer than it admits. It reads back the level, and it is the commutator too."""

    latency, switching_time = 0.001, 0.0
    abilities = Abilities(simulated=True, switches_routes=True)

    def __init__(self, setup):
        self.clock, self.log, self.levels, self.route, self.broken = setup.clock, [], {}, None, set()

    def open(self, terminals):
        self.terminals = terminals
        return {}

    def level(self, name):
        return self.levels.setdefault(self.terminals[name].drive, self.terminals[name].rest)

    def set(self, name, volts):
        self.clock.wait_until(self.clock.now() + 0.004)
        if name in self.broken:
            raise InstrumentError(f"{name} is gone.")
        self.levels[self.terminals[name].drive] = volts
        self.log.append((self.clock.now(), self.terminals[name].drive, volts))

    def select(self, route):
        assert route == self.route or self.levels[0] == 0.2 or self.broken, "switched away from rest"
        self.route = route

    def reading_time(self, senses):
        return 0.01

    def read(self, names):
        self.clock.wait_until(self.clock.now() + 0.013)
        assert all(self.terminals[name].route in (None, self.route) for name in names)
        return [(self.level(name), False) for name in names]

    def check(self, *_): ...

    configure = close = check


def wiring(slew="step", **changes):
    shared = {"instrument": "smu", "read": True, "range": (-1, 1), "slew": slew}
    tables = {name: {"drive": 0, "route": route, "rest": 0.2} for route, name in enumerate("ab", 1)}
    tables["gate"] = {"drive": 1}
    return {name: Terminal(**shared | table | changes.get(name, {})) for name, table in tables.items()}


def opened(terminals):
    """A bench whose one driver is a `Source`. It counts as simulated, so that it needs no guardian."""
    file = BenchFile.without_instruments("stepped", {"default": terminals})
    file.drivers, file.driver_names, file.settings = {"smu": Source}, {"smu": "source"}, {"smu": Settings()}
    bench = open_bench(file)
    return bench, bench.rack.drivers["smu"]


def play(stimulus, terminals):
    bench, source = opened(terminals)
    bench.check(stimulus)
    with bench:
        return bench.play(stimulus), source


def test_the_time_that_calls_take_does_not_add_up():
    response, source = play(Stimulus({"gate": np.resize([0.5, -0.5], 500)}, 0.1, "gate"), wiring())
    edges = np.array([time for time, *_ in source.log])
    assert np.abs(edges - edges[0] - 0.1 * np.arange(501)).max() < 0.005
    assert response.notes["durations"] == pytest.approx(np.diff(edges), abs=1e-6)


def test_a_terminal_on_another_route_reads_nan_and_a_sweep_keeps_its_route_through_rest():
    response, source = play(Stimulus({"a": [0.4, 0.2, 0.2, 0.2], "b": [0.2, 0.2, 0.6, 0.2]}, read=("a", "b")), wiring())
    np.testing.assert_array_equal(response.matrix(), [[0.4, np.nan], [0.2, np.nan], [np.nan, 0.6], [np.nan, 0.2]])
    assert not any(flags.any() for flags in response.flags.values())
    assert source.route is None


def test_a_terminal_that_is_read_at_rest_is_connected():
    response, _ = play(Stimulus({"a": [0.6, 0.2]}, 0.1, "b", [False, True]), wiring())
    assert list(response["b"]) == [0.2]


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.floats(-1, 1), st.floats(-1, 1)), min_size=1, max_size=5),
    st.sampled_from([2.0, 30.0, 1e4]),
)
def test_no_edge_is_too_fast_and_every_level_is_reached(steps, slew):
    levels = {name: [volts if name == own else 0.2 for own, volts, _ in steps] for name in "ab"}
    gate = [volts for *_, volts in steps]
    response, source = play(Stimulus(levels | {"gate": gate}, read="gate"), wiring(slew))
    assert list(response["gate"]) == gate
    assert source.levels == {0: 0.2, 1: 0.0}
    for channel, rest in source.levels.items():
        times, volts = np.array([(0.0, rest), *((t, v) for t, own, v in source.log if own == channel)]).T
        assert (np.abs(np.diff(volts)) <= slew * np.minimum(np.diff(times), 0.02) + 1e-9).all()


def test_a_source_that_fails_costs_no_reading_and_keeps_nothing_connected():
    (bench, source), seen = opened(wiring()), []

    def breaking(piece, _):
        source.broken = {"a", "b"}
        seen.extend(piece["a"])

    with pytest.raises(InstrumentError, match="is gone"), bench:
        bench.play(Stimulus({"a": [0.4, 0.5, 0.6]}, 0.1, "a"), breaking)
    assert seen == [0.4, 0.5]
    assert source.route is None


@pytest.mark.parametrize(
    ("changes", "stimulus", "message"),
    [
        ({}, Stimulus({"a": 0.4, "b": [0.2, 0.4]}), "Step 2 takes 'a' and 'b'"),
        ({}, Stimulus({"a": 0.4}, 0.005, "a"), "too short for these instruments"),
        ({"b": {"route": 1}}, Stimulus({}), "share channel 0"),
        ({"b": {"rest": 0.0}}, Stimulus({}), "share channel 0"),
        ({"gate": {"drive": 0}}, Stimulus({}), "share channel 0"),
    ],
)
def test_what_cannot_be_played_is_refused(changes, stimulus, message):
    with pytest.raises(Refused, match=message):
        play(stimulus, wiring(**changes))


def test_max_away_counts_the_time_that_the_instruments_take():
    terminals = wiring(gate={"max_away": 1.0})
    play(Stimulus({"gate": np.ones(50)}, read="gate"), terminals)
    with pytest.raises(Refused, match="max_away"):
        play(Stimulus({"gate": np.ones(150)}, read="gate"), terminals)
