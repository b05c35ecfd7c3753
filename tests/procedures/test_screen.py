"""Screening a DNPU's electrodes."""

import tomllib

import numpy as np
import pytest

import labrc
from labrc import Refused, registry
from labrc.analysis import electrodes_to_blame
from labrc.bench import BenchFile
from support import cdaq

KINDS = ("dead", "leaky", "shorted", "untested")


def findings(run):
    return {kind: run.results[kind] for kind in KINDS if run.results[kind]}


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("none", {}),
        ("open:e2", {"dead": ["e2"]}),
        ("open:e3,e6", {"dead": ["e3", "e6"]}),
        ("short:e0", {"shorted": ["e0"]}),
        ("ohmic:e6", {"leaky": ["e6"]}),
    ],
)
def test_it_names_the_broken_electrodes_and_no_other(fault, expected):
    run = labrc.run("dnpu-screen", seed=0, sim={"fault": fault}, wirings="direct,tuneable,six_controls", points=21)
    assert findings(run) == expected
    assert run.results["exclude"] == ",".join(name for names in expected.values() for name in names)


def test_with_one_dead_output_nothing_is_said_of_the_sources():
    run = labrc.run("dnpu-screen", seed=0, sim={"fault": "open:e3"}, wirings="direct", points=9)
    assert run.results["dead"] == ["e3"] and len(run.results["untested"]) == 11


def test_a_shorted_electrode_is_swept_no_further_than_the_probe():
    run = labrc.run("dnpu-screen", seed=0, sim={"fault": "short:e0"}, wirings="direct", points=9)
    assert np.nanmax(np.abs(run.table("steps")["e0"])) == pytest.approx(0.055)


def test_the_printed_ranges_keep_fresh_points_out_of_saturation():
    text = registry.read_toml("benches", "sim-dnpu").replace("full_scale = 400e-9", "full_scale = 60e-9")
    run = labrc.run("dnpu-screen", bench=(file := BenchFile(text, "tight")), seed=0, wirings="direct", points=15)
    narrower = tomllib.loads(run.results["range_lines"])["wirings"]["direct"]

    def clipped(ranges):
        with labrc.open_bench(file) as bench:
            spans = {name: ranges.get(name, {"range": (-1.1, 1.1)})["range"] for name in bench.driven}
            rng = np.random.default_rng(5)
            stimulus = labrc.plateaus({name: rng.uniform(*span, 500) for name, span in spans.items()}, read="e3")
            return bench.play(stimulus).flags["e3"].mean()

    assert clipped(narrower) == 0 and clipped({}) > 0.1


def test_on_the_card_it_measures_every_pair_that_the_wirings_allow():
    run = labrc.run("dnpu-screen", bench=(file := cdaq.bench_file()), emulate=True, points=9, sim={"fault": "open:e5"})
    wirings = BenchFile.load(file).wirings.values()
    allowed = {(s, o) for own in wirings for s in own for o in own if own[s].is_driven and own[o].is_read}
    assert sorted(zip(run.table("pairs")["swept"], run.table("pairs")["read"], strict=True)) == sorted(allowed)
    assert findings(run) == {"dead": ["e5"]}


def test_of_one_shorted_pair_both_are_named():
    assert electrodes_to_blame({("a", "c"): True, ("b", "c"): False, ("a", "d"): False}) == ["a", "c"]


def test_an_electrode_that_the_model_lacks_cannot_be_broken():
    with pytest.raises(Refused, match="electrode to break"):
        labrc.run("dnpu-screen", sim={"fault": "open:e12"})


def test_a_fault_that_a_later_wiring_shows_has_no_part_in_the_ranges():
    run = labrc.run("dnpu-screen", seed=1, sim={"fault": "ohmic:e2"}, wirings="direct,tuneable", points=15)
    assert run.results["exclude"] == "e2" and "e2" not in list(run.table("ranges")["electrode"])
    assert tomllib.loads(run.results["range_lines"])["wirings"]["direct"] == {}


@pytest.mark.parametrize("narrow", ["direct", "tuneable"])
def test_each_wiring_is_swept_over_its_own_ranges(narrow):
    before, heading, after = registry.read_toml("benches", "sim-dnpu").partition(f"[wirings.{narrow}]")
    text = before + heading + after.replace("e0 = {", "e0 = { range = [-0.7, 0.7],", 1)
    run = labrc.run("dnpu-screen", bench=BenchFile(text, "narrow"), seed=0, wirings="direct,tuneable", points=9)
    for wiring, output in (("direct", "e3"), ("tuneable", "e2")):
        curves = run.table(f"curves_{output}")
        assert curves["voltage"][curves["swept"] == "e0"].max() == (0.7 if wiring == narrow else 1.1)
