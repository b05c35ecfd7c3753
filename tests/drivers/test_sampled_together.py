"""A sampled shot on one emulated instrument, beside another that holds a level; and resuming one on hardware."""

from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc.hardware.emulation import read_trace
from support import daq_cards, witness
from support.random_benches import AMPLIFIED, CDAQ, on_cdaq, on_keithley
from support.witness import LIMITS, bench_text, keithley

LEVELS = 0.1 * np.sin(np.arange(2000) / 50)


@pytest.fixture
def bench(tmp_path, monkeypatch, request):
    witness.install(tmp_path / "site", monkeypatch, request)
    terminals = {"a": LIMITS | on_cdaq(0) | {"slew": 500.0}, "b": LIMITS | on_keithley("k"), "out": AMPLIFIED}
    terminals["b"] |= {"trip_current": terminals["b"]["compliance"] / 2}
    Path("bench.toml").write_text(bench_text({"daq": CDAQ, "k": keithley("k")}, terminals))
    with labrc.connect("bench.toml", emulate=True, out="run.h5") as opened:
        yield opened
    assert not read_trace(opened.rack.file).violations(opened.terminals)


def test_another_instrument_holds_its_level_and_watches_its_trip_meanwhile(bench, monkeypatch):
    bench.hold(b=0.1)
    stimulus = labrc.sampled({"a": LEVELS, "b": 0.1}, 1000, "out")
    response = bench.play(stimulus)
    assert (len(response), list(response.raw), bench.baseline) == (2000, ["out"], {"b": 0.1})
    onset = bench.rack.clock.now() + 0.6

    def trips(schedule, readings):
        return labrc.Tripped("b") if "b" in readings.raw and bench.rack.clock.now() > onset else None

    monkeypatch.setattr("labrc.bench.player.find_trip", trips)
    with pytest.raises(labrc.Tripped):
        bench.play(stimulus)
    assert 0 < len(bench.run.shot(-1).response) < 1600
    assert bench.baseline == {}


@pytest.mark.parametrize(("levels", "read"), [({"b": 0.1}, "out"), ({}, ["out", "b"])])
def test_samples_on_two_clocks_are_refused(bench, levels, read):
    with pytest.raises(labrc.Refused, match="one instrument's clock"):
        bench.play(labrc.sampled({"a": LEVELS} | levels, 1000, read))
    assert not bench.applied


class Twice(labrc.Procedure):
    def plan(self):
        self.stimulus = labrc.sampled({"source": LEVELS}, 10e3, "load")
        return labrc.Plan(self.stimulus, 2)

    def execute(self):
        def fail_once(piece, rows):
            if not Path("failed").exists():
                Path("failed").touch()
                raise labrc.InstrumentError("The cable came loose.")

        self.bench.play(self.stimulus)
        self.report(count=len(self.bench.play(self.stimulus, fail_once)))

    def recover(self):
        self.log(f"{len(self.seam.cut.response)} samples were read")


def test_a_cut_shot_is_kept_and_played_again_whole_after_the_seam():
    with pytest.raises(labrc.InstrumentError):
        labrc.run(Twice, bench=daq_cards.bench_file(), emulate=True, out="cut.h5")
    cut = labrc.open_run("cut.h5").shot(1).response
    run = labrc.resume("cut.h5", procedure=Twice)
    assert [(shot.complete, len(shot.response)) for shot in run.iter_shots()] == [
        (True, 2000),
        (False, len(cut)),
        (True, 2000),
    ]
    np.testing.assert_array_equal(run.shot(1).response.raw["load"], cut.raw["load"])
    assert labrc.replay(run.path, procedure=Twice).results == run.results == {"count": 2000}
