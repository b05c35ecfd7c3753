"""iv-sweep's loops, its compliance for each polarity, its current range and its columns."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import Refused
from labrc.bench import BenchFile
from labrc.hardware.emulation import read_trace
from labrc.procedure import Job
from labrc.testing import assert_replays
from support.pani import template
from support.sources import OHMIC, current_source_bench

RESISTOR = {"bench": "sim-sefet", "sim": OHMIC, "terminal": "drain", "read": "drain"}  # of 100 kΩ


@pytest.mark.parametrize(
    ("first", "second", "points", "rest", "levels"),
    [
        (2, -1, 4, 0, [0, 1, 2, 1, 0, -1, 0]),
        (-1, 2, 4, 0, [0, -1, 0, 1, 2, 1, 0]),
        (0.6, 0, 4, 0.2, [0.2, 0.4, 0.6, 0.4, 0.2, 0, 0.2]),
        (2, 0, 3, 0, [0, 1, 2, 1, 0]),
        (0, -2, 2, 0, [0, -2, 0]),
        (2, -0.001, 4, 0, [0, 1, 2, 1, 0, -0.001, 0]),
    ],
)
def test_a_loop_reaches_both_limits_and_passes_through_rest(first, second, points, rest, levels):
    found = labrc.loops("a", first, second, points, cycles=2, rest=rest)["a"]
    assert found == pytest.approx(levels + levels[1:])
    assert (found == rest).tolist() == [level == rest for level in levels + levels[1:]]


@pytest.mark.parametrize("given", [(2, 1, 5), (0, 0, 5), (np.nan, 1, 5), (np.inf, -1, 5), (1, -1, 2), (1, -1, 10**6)])
def test_what_is_no_loop_is_refused(given):
    with pytest.raises(Refused):
        labrc.loops("a", *given)


def test_loops_have_their_cycle_direction_and_time():
    run = labrc.run("iv-sweep", **RESISTOR, loops=2, high=2, low=-1, points=4, dwell=0.5)
    curve = run.table("curve")
    assert curve["voltage"].tolist() == [0] + [1, 2, 1, 0, -1, 0] * 2
    assert curve["cycle"].tolist() == [1] * 7 + [2] * 6
    assert curve["direction"].tolist() == [1] + [1, 1, -1, -1, -1, 1] * 2
    assert curve["time"] == pytest.approx(0.5 * np.arange(1, 14))
    assert [(plot.by, plot.log_y, plot.arrows) for plot in run.plots] == [("cycle", False, True), ("cycle", True, True)]
    assert_replays(run.path)


def test_plain_sweeps_have_those_columns_after_the_others():
    curve = labrc.run("iv-sweep", points=3, cycles=2, start=1, stop=-1).table("curve")
    assert list(curve) == ["voltage", "current", "cycle", "direction", "time"]
    assert curve["cycle"].tolist() == [1] * 5 + [2] * 4
    assert curve["direction"].tolist() == [-1] + [-1, -1, 1, 1] * 2


def test_a_loop_goes_round_the_rest_level_and_may_begin_downwards():
    curve = labrc.run("iv-sweep", bench="sim-pani", loops=1, high=0.6, low=0, points=4, low_first=True).table("curve")
    assert curve["voltage"] == pytest.approx([0.2, 0, 0.2, 0.4, 0.6, 0.4, 0.2])


def test_a_current_source_loops_with_a_voltage_limit_for_each_polarity():
    forced = RESISTOR | {"bench": current_source_bench(), "loops": 1, "points": 4}
    curve = labrc.run("iv-sweep", **forced, high="10 uA", low="-5 uA", negative_compliance="0.3 V").table("curve")
    assert curve["voltage"] == pytest.approx([0, 0.5, 1, 0.5, 0, -0.3, 0], abs=1e-6)
    assert Job("iv-sweep", {"terminal": "drain", "loops": 1}, bench="forced.toml").estimate.spans["drain"][1] == 1e-6
    for wrong in ({"high": "1 V"}, {"positive_compliance": "1 mA"}, {"current_range": 1e-6}):
        with pytest.raises(Refused) as refusal:
            labrc.run("iv-sweep", **forced, **wrong)
        assert refusal.value.parameter in wrong


@pytest.mark.parametrize("shape", [{"loops": 2}, {"cycles": 2}])
@pytest.mark.parametrize("other", ["compliance", "negative_compliance"])
def test_each_polarity_has_its_compliance_on_an_instrument(shape, other):
    file, limits = template("keithley2400"), {"positive_compliance": 3e-6, other: 6e-6}
    curve = labrc.run("iv-sweep", bench=file, emulate=True, sim=OHMIC, points=5, **shape, **limits).table("curve")
    assert curve["current"] == pytest.approx(np.clip(curve["voltage"] / 1e5, -6e-6, 3e-6), abs=1e-8)
    amperes = read_trace(BenchFile.load(file)).series("drain", "amperes")[1]
    assert (amperes.min(), amperes.max()) == pytest.approx((-6e-6, 3e-6), rel=0.01)


def test_the_current_range_reaches_the_instrument():
    def clipped(current_range):
        given = {"emulate": True, "sim": OHMIC, "points": 5, "start": 0, "stop": 1.8, "current_range": current_range}
        return labrc.run("iv-sweep", bench=template("keithley2400"), **given).results["flagged"]

    assert (clipped(0), clipped(1e-4), clipped(1e-5)) == (0, 0, 2)


@pytest.mark.parametrize(
    ("given", "parameter"),
    [
        ({"high": 0.0}, "high"),
        ({"low_first": True}, "low_first"),
        ({"loops": 1, "stop": 0.5}, "stop"),
        ({"loops": 1, "cycles": 2}, "cycles"),
        ({"loops": 1, "low": 0.5}, "low"),
        ({"loops": 1, "high": -0.5}, "high"),
        ({"loops": 1, "points": 2}, "points"),
    ],
)
def test_a_level_that_would_be_ignored_or_makes_no_loop_is_refused(given, parameter):
    with pytest.raises(Refused) as refusal:
        Job("iv-sweep", given)
    assert refusal.value.parameter == parameter


@pytest.mark.parametrize("limit", [0, 1.0])
def test_a_polaritys_compliance_is_held_to_the_bench_files(limit):
    with pytest.raises(Refused, match="compliance"):
        labrc.run("iv-sweep", **RESISTOR, negative_compliance=limit)


@pytest.mark.parametrize(
    ("given", "flag"), [({"high": 0.3}, "--low"), ({"low": -0.3}, "--high"), ({"low": 0}, "--high")]
)
def test_on_hardware_a_loops_larger_default_is_refused(given, flag):
    with pytest.raises(Refused, match=flag):
        Job("iv-sweep", {"loops": 1} | given, bench=template("keithley2400"))
    job = Job("iv-sweep", {"loops": 1, "high": 0.3, "low": -0.2}, bench="keithley2400.toml")
    assert job.estimate.spans["drain"] == (-0.2, 0.3)


def test_sweeps_of_format_1_still_replay():
    shutil.copytree(Path(__file__).parents[2] / "data" / "format-1", ".", dirs_exist_ok=True)
    assert_replays("finished.h5")
