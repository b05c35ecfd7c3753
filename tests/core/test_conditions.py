"""Conditions at the limits of what a meter can show, and values that are typed with their units."""

import re
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import Above, Below, Refused, Response, Sense, Stimulus
from labrc.shot.response import CLIPPED, IN_COMPLIANCE
from support import plugins


@pytest.mark.parametrize(
    ("condition", "value", "status", "met"),
    [
        (Above("a", 2e-5), 1e-5, CLIPPED, True),
        (Above("a", 2e-5), -1e-5, CLIPPED, False),
        (Above("a", 2e-5, magnitude=True), -1e-5, CLIPPED, True),
        (Below("a", -2e-5), -1e-5, CLIPPED, True),
        (Below("a", 2e-5), 1e-5, CLIPPED, False),
        (Above("a", 1e-4), 0.9999e-4, IN_COMPLIANCE, True),
        (Above("a", 1e-4), 0.9999e-4, 0, False),
        (Above("a", 2e-4), 1e-4, IN_COMPLIANCE, False),
        (Above("a", 1e-4), np.nan, 0, False),
    ],
)
def test_what_a_flagged_reading_meets(condition, value, status, met):
    readings = Response(np.zeros(1), {"a": np.array([value])}, {"a": np.array([status], np.uint8)})
    assert condition.met(readings).tolist() == [met]


def test_a_sweep_stops_when_its_meter_saturates_below_the_threshold():
    sense = {"drain": Sense(range=1e-7)}
    with labrc.open_bench("sim-sefet") as bench:
        response = bench.play(labrc.sweep("drain", 0, 2, 21, read="drain", sense=sense, until=Above("drain", 1e-6)))
    assert response.ended == "condition" and response.clipped["drain"].sum() == 1


def test_single_values_take_units_and_the_wrong_one_is_refused():
    bench = labrc.open_bench("sim-sefet")
    sweep = labrc.sweep("drain", 0, "500 mV", 3, dwell="100 ms", read="drain", until=Above("drain", "100 uA"))
    assert (sweep["drain"].tolist(), sweep.until[0].threshold, bench.check(sweep)) == (
        [0, 0.25, 0.5],
        1e-4,
        pytest.approx(0.3),
    )
    for wrong in (
        lambda: labrc.sweep("drain", 0, "1 mA", 3),
        lambda: Stimulus({"drain": "1 uA"}),
        lambda: Stimulus({"drain": "much"}),
        lambda: Stimulus({"drain": 1}, read="drain", until=Above("drain", "1 V")),
    ):
        with pytest.raises(Refused):
            bench.check(wrong())
    with bench, pytest.raises(Refused, match="no level"):
        bench.hold(gate=True)


def test_a_repeated_hold_adds_up(cli):
    words = ("--hold", "e5=0.1", "--hold", "e7=0.2", "--dry-run")
    for procedure in ("monitor", "dnpu-gate"):
        said = cli("run", procedure, *words).output
        assert "+0.1 V to +0.1 V" in said and "+0.2 V to +0.2 V" in said


def test_the_manuals_driver_plays_and_stops_on_a_condition(tmp_path, monkeypatch, request):
    page = (Path(__file__).parents[2] / "docs" / "how-to" / "extending.md").read_text(encoding="utf-8")
    Path("timed.py").write_text("import labrc\n" + re.search(r"```python\n(from labrc.shot.*?)```", page, re.S)[1])
    plugins.install(
        tmp_path / "site", monkeypatch, request, {"labrc.instruments": {"timed": "timed:TimedResistor"}}, tmp_path
    )
    terminal = 'drive = true\nread = true\nrange = [-2, 2]\nslew = "step"'
    Path("bench.toml").write_text(f'[instruments.r]\ndriver = "timed"\n[terminals.a]\n{terminal}')
    assert labrc.run("iv-sweep", bench="bench.toml", points=3).table("curve")["current"].tolist() == [-1e-6, 0, 1e-6]
    with labrc.open_bench("bench.toml") as bench:
        assert len(bench.play(labrc.sweep("a", 0, 2, 5, dwell=1.0, read="a", until=Above("a", 7e-7)))) == 3
        assert bench.seconds == 3.0
