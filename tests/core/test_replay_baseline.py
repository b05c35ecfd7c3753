"""Holds, waits, conditions, compliances and refusals replay and resume like shots."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from pymeasure.experiment import FloatParameter

import labrc
from labrc import Above, Refused, Sense, Stimulus
from labrc.testing import assert_replays
from support.filebox import history, level, write_bench
from support.runs import assert_same_run


class Day(labrc.Procedure):
    """All that a bench can be asked, with a place to fail after each."""

    bias = FloatParameter("Bias", units="V", default=0.5)
    rows = labrc.Table(value="")
    fail_after = None
    terminal, pause = "drain", 2.0

    def plan(self):
        return labrc.Plan(Stimulus({self.terminal: [0.0, 1.5]}, read=self.terminal))

    def execute(self):
        for number, step in enumerate(self.steps()):
            self.record(self.rows, value=step)
            if number == self.fail_after:
                raise ZeroDivisionError

    def steps(self):
        bench, name = self.bench, self.terminal
        bench.hold({name: self.bias})
        yield 0.0
        yield (unit := bench.read(name))
        bench.wait(self.pause)
        yield 0.0
        try:
            bench.play(Stimulus({name: 99.0}))
        except Refused as refusal:
            yield float(len(str(refusal)))
        limits = {name: np.linspace(5e-4, 1e-3, 6)}
        sweep = labrc.sweep(name, 0.25, 1.5, 6, read=name, compliance=limits, until=Above(name, 1.75 * unit))
        response = bench.play(sweep)
        assert response.ended == "condition" and len(response) < 6
        yield float(len(response))
        yield float(len(self.ask("Top up.")))
        yield bench.read(name)


class OnTheBox(Day):
    terminal, pause = "a", 0.05

    def recover(self):
        self.log(f"recovered at {self.bench.read('a')}")


@pytest.mark.parametrize("fail_after", range(6))
def test_a_simulated_day_resumes_to_the_same_run(monkeypatch, fail_after):
    monkeypatch.setattr("builtins.input", lambda: "done")
    whole = labrc.run(Day, bench="sim-sefet", seed=3)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Day, "fail_after", fail_after)
        labrc.run(Day, bench="sim-sefet", seed=3, out="cut.h5")
    resumed = labrc.resume("cut.h5", procedure=Day)
    assert_same_run(resumed, whole)
    assert resumed.bench_seconds == whole.bench_seconds
    assert_replays(resumed.path, Day)


@pytest.mark.usefixtures("filebox")
@pytest.mark.parametrize("fail_after", [0, 2, 4])
def test_on_hardware_recover_runs_at_rest_and_the_baseline_returns(monkeypatch, fail_after):
    monkeypatch.setattr("builtins.input", lambda: f"at {level()}")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Day, "fail_after", fail_after)
        labrc.run(OnTheBox, bench=write_bench("compliance = 1e-3"), out="cut.h5")
    resumed = labrc.resume("cut.h5", procedure=OnTheBox, bench="box.toml")
    assert "recovered at 0.0" in resumed.table("log")["text"]
    assert resumed.table("rows")["value"][[1, 4, 6]].tolist() == [0.5e-6, 4, 0.5e-6]
    assert [event.details["answer"] for event in resumed.events if event.kind == "ask"] == ["at 0.0"]
    assert level() == 0.0 and np.abs(np.diff([volts for _, volts in history()])).max() < 0.41
    before = history()
    assert_replays(resumed.path, OnTheBox)
    assert history() == before


def test_a_changed_hold_diverges(monkeypatch):
    monkeypatch.setattr("builtins.input", lambda: "")
    run = labrc.run(Day, bench="sim-sefet")
    with pytest.raises(labrc.Diverged, match=r"hold before shot 0 differs.*0\.6"):
        labrc.replay(run.path, procedure=Day, bias=0.6)


@pytest.mark.usefixtures("filebox")
def test_a_refusal_by_an_instrument_replays_where_its_driver_is_not_installed(monkeypatch):
    class Probing(labrc.Procedure):
        def plan(self):
            return labrc.Plan(Stimulus({"a": 1.0}, read="a"))

        def execute(self):
            try:
                self.bench.play(Stimulus({"a": 1.0}, 1e-5, "a"))
            except Refused as refusal:
                self.report(why=str(refusal), current=self.bench.play(Stimulus({"a": 1.0}, read="a"))["a"][0])

    run = labrc.run(Probing, bench=write_bench())
    assert "too short for these instruments" in run.results["why"]
    monkeypatch.delitem(labrc.registry.entries("instruments"), "filebox")
    assert labrc.replay(run.path, procedure=Probing).results == run.results


def test_a_level_held_for_the_run_is_held_again_on_resume(monkeypatch):
    class Reads(Day):
        def steps(self):
            for _ in range(3):
                yield self.bench.play(Stimulus({"drain": 0.5}, 1.0, "drain"))["drain"][0]

    whole = labrc.run(Reads, bench="sim-sefet", seed=3, hold="gate=3V")
    assert whole.facts["hold"] == {"gate": 3.0} and (np.diff(whole.table("rows")["value"]) > 0).all()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Day, "fail_after", 0)
        labrc.run(Reads, bench="sim-sefet", seed=3, hold={"gate": 3}, out="cut.h5")
    assert_same_run(labrc.resume("cut.h5", procedure=Reads), whole)
    with pytest.raises(Refused, match="held for the whole run"):
        labrc.run(Reads, bench="sim-sefet", hold="drain=1")


def test_each_part_of_a_stimulus_keeps_its_compliance_in_the_file():
    limited = Stimulus({"drain": [1.0, 1.0]}, read="drain", sense={"drain": Sense(compliance=1e-7)})
    with labrc.connect("sim-sefet") as bench:
        response = bench.play(limited + Stimulus({"drain": 1.0}, read="drain"))
    for each in (response, (stored := bench.run.shot(0)).response):
        assert each.in_compliance["drain"].tolist() == [True, True, False] and not each.clipped["drain"].any()
        assert np.isnan(each["drain"][:2]).all() and each.unclipped("drain")[0] == 1e-7
    np.testing.assert_array_equal(stored.stimulus.compliance["drain"], [1e-7, 1e-7, np.nan])


def test_a_run_of_format_1_that_was_cut_short_resumes():
    for path in (Path(__file__).parents[2] / "data" / "format-1").glob("killed.h5*"):
        shutil.copy(path, path.name)
    before, resumed = labrc.open_run("killed.h5", repair=False), labrc.resume("killed.h5")
    assert (before.facts["labrc_format"], resumed.facts["labrc_format"], resumed.status) == (1, 2, "finished")
    assert resumed.shots > before.shots
