import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labrc
from labrc import Refused, Sense, Stimulus, Terminal, plateaus
from labrc.shot.limits import Limits
from labrc.shot.time_away import TimeAway


def limits(**changes):
    source = {"instrument": "x", "drive": True, "read": True, "range": (-1.0, 2.0), "rest": 0.2, "slew": 10.0}
    return Limits(
        {
            "a": Terminal(**source | changes),
            "b": Terminal(instrument="x", drive=True, range=(-3.0, 3.0), slew=100.0),
            "sharp": Terminal(instrument="x", drive=True, range=(-5.0, 5.0), slew="step"),
            "out": Terminal(instrument="x", read=True, settle=0.002, integration=0.003),
        }
    )


near_limits = st.sampled_from([-1.0, 2.0, np.nextafter(2.0, 3), np.nextafter(-1.0, -2), 0.2])
levels = st.one_of(st.floats(-1, 2), st.floats(-1, 2), near_limits, st.floats())


@settings(max_examples=300)
@given(
    rows=st.lists(st.tuples(levels, st.floats(-3, 3), st.one_of(st.floats(0, 1), st.floats())), min_size=1, max_size=4),
    second=st.sampled_from(["b", "b", "b", "out", "nowhere"]),
)
def test_no_stimulus_gets_past_the_limits(rows, second):
    a, b, duration = np.array(rows).T
    in_range = all(-1 - 2**-21 <= level <= 2 + 2**-21 for level in a)  # the range, and rounding
    legal = second == "b" and in_range and all(0 <= d < np.inf for d in duration)
    try:
        schedule = limits().schedule(Stimulus({"a": a, second: b}, duration))
    except Refused:
        assert not legal
        return
    assert legal
    assert (schedule.levels[-1] == [0.2, 0, 0]).all()
    np.testing.assert_array_equal(schedule["a"][:-1], np.clip(a, -1, 2))
    np.testing.assert_array_equal(schedule.hold[:-1], duration)
    for name, rest, slew in (("a", 0.2, 10), ("b", 0, 100)):
        assert (np.abs(np.diff(schedule[name], prepend=rest)) <= slew * schedule.edge * (1 + 1e-12) + 1e-300).all()


def test_settling_is_paid_once_a_point_and_nothing_rests_between_points():
    schedule = limits().schedule(plateaus({"a": [1.0, 1.1, 1.2]}, read="out"))
    np.testing.assert_allclose(schedule.hold, [0.005, 0.005, 0.005, 0])
    np.testing.assert_allclose(schedule.edge, [0.08, 0.01, 0.01, 0.1])


def test_a_sharp_pulse_keeps_its_length_beside_a_ramp():
    schedule = limits().schedule(Stimulus({"a": [1.2, 0.2], "sharp": [4.0, 0.0]}, 1.0))
    halfway = schedule.along_edges(np.array([0, 0, 1]), np.array([0.5, 1.0, 0.5]))
    np.testing.assert_allclose(halfway[:, [0, 2]], [[0.7, 0], [1.2, 4], [0.7, 0]])


@pytest.mark.parametrize(
    ("stimulus", "words"),
    [
        (plateaus({"a": 500}), "500.0 V is outside the range of terminal 'a'"),
        (plateaus({"shrap": 1}), "Did you mean 'sharp'"),
        (plateaus({"a": 1}, read="b"), "not wired to a meter"),
        (plateaus({"a": 1}, 0.004, "out"), "too short to be read"),
        (plateaus({"a": 1}, sense={"a": Sense(compliance=2e-3)}), "may only lower it"),
        (plateaus({"a": 1}, sense={"a": Sense(integration=np.nan)}), "positive number"),
    ],
)
def test_refusals_name_the_cause(stimulus, words):
    with pytest.raises(Refused, match=words):
        limits(compliance=1e-3, max_away=1.0).schedule(stimulus)


def test_time_away_starts_again_after_a_rest():
    def longest(stimulus):
        schedule = limits(max_away=1.0).schedule(stimulus)
        return TimeAway(schedule.terminals).check(schedule, schedule.edge, schedule.hold, 0.0, 0.0)["a"]

    assert 0.8 <= longest(Stimulus({"a": [1, 0.2, 1]}, 0.8)) <= 1.0
    with pytest.raises(Refused, match="max_away"):
        longest(plateaus({"a": [1, 1, 1]}, 0.4))


def test_a_stimulus_cannot_be_changed_after_it_was_checked():
    source = np.zeros(3)
    stimulus = plateaus({"a": source})
    source[0] = 99
    assert stimulus["a"][0] == 0
    with pytest.raises(ValueError, match="read-only"):
        stimulus["a"][0] = 99


def test_builders():
    np.testing.assert_array_equal(labrc.sweep("a", 0, 1, 3, cycles=2)["a"], [0, 0.5, 1, 0.5, 0, 0.5, 1, 0.5, 0])
    stream = labrc.pulse_stream({"g": [3, 0], "d": 0}, {"g": 0, "d": -1}, width=1.5, gap=1, read="d", split=[0, 1])
    both = stream + stream
    assert both["g"].tolist() == [3, 0, 0, 0] * 2
    assert both.at_reads("d").tolist() == [-1] * 4
    assert both.duration.tolist() == [1.5, 1] * 4
    assert np.flatnonzero(both.split).tolist() == [3, 7]
    with pytest.raises(Refused, match="at most 1,000,000 steps"):
        labrc.sweep("a", 0, 1, 10**12)
    with pytest.raises(Refused, match="equally long"):
        plateaus({"a": [1, 2], "b": [1, 2, 3]})


def test_units_are_converted_and_never_dropped():
    from pymeasure.units import ureg

    stimulus = plateaus({"a": ureg.Quantity([0.0, 1.0], "mV")}, dwell=20 * ureg.ms)
    assert (stimulus["a"].tolist(), stimulus.duration[0]) == ([0, 0.001], 0.02)
    for levels in (ureg.Quantity([1.0], "mA"), np.ma.array([1.0, 2.0], mask=[False, True])):
        with pytest.raises(Refused):
            limits().schedule(plateaus({"a": levels}))
