"""Current sources, readings in compliance and several instruments, in the procedures that run on any bench."""

from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import Refused, registry
from labrc.bench import check_bench
from labrc.procedure import Job
from labrc.testing import assert_replays
from support.sources import OHMIC, current_source_bench, two_instrument_bench


def forced(procedure, **parameters):
    return labrc.run(procedure, bench=current_source_bench(), sim=OHMIC, read="drain", **parameters)


def test_a_sweep_keeps_its_plateau_in_compliance_and_no_result_uses_it():
    run = labrc.run(
        "iv-sweep", bench="sim-sefet", sim=OHMIC, terminal="drain", read="drain", start=0, points=5, compliance="6 uA"
    )
    curve = run.table("curve")
    assert curve["current"] == pytest.approx([0, 2.5e-6, 5e-6, 6e-6, 6e-6], abs=1e-12)
    assert curve["in_compliance"].tolist() == [False, False, False, True, True]
    assert run.plots[0].marks_by_column == {"current": "in_compliance"}
    assert run.results == {"peak_current": pytest.approx(5e-6), "flagged": 2}
    assert np.isnan(run.shot(0).response["drain"][3:]).all()
    assert_replays(run.path)


def test_a_transfer_curve_keeps_its_plateau_and_its_figures_leave_it_out():
    free = labrc.run("transfer", gate_voltages="", seed=0)
    limit = float(free.table("transfer")["magnitude"].max()) / 2
    run = labrc.run("transfer", gate_voltages="", seed=0, compliance=limit)
    table = run.table("transfer")
    marked = table["in_compliance"]
    assert marked.any() and table["magnitude"][marked] == pytest.approx(limit)
    unmarked = table["magnitude"][~marked]
    assert run.results["on_off_ratio"] <= unmarked.max() / unmarked.min()


def test_a_monitor_in_compliance_has_a_trace_and_no_mean():
    run = forced("monitor", hold="drain=100 uA", duration=1)
    assert run.table("trace")["voltage"] == pytest.approx(2.0)
    assert run.table("trace")["in_compliance"].all() and np.isnan(run.results["mean"])


def test_a_current_is_swept_in_amperes():
    run = forced("iv-sweep", terminal="drain", start="0 nA", stop="15 uA", points=4, compliance="1200 mV")
    curve = run.table("curve")
    assert list(curve.units.items())[:3] == [("current", "A"), ("voltage", "V"), ("in_compliance", "")]
    assert curve["voltage"] == pytest.approx([0, 0.5, 1.0, 1.2], abs=1e-4)
    assert (run.plots[0].x, run.results["peak_voltage"]) == ("current", pytest.approx(1.0, abs=1e-4))
    assert_replays(run.path)


@pytest.mark.parametrize("procedure", ["iv-sweep", "waveform"])
def test_the_default_current_is_gentle(procedure):
    job = Job(procedure, {"terminal": "drain"}, bench=current_source_bench())
    assert job.estimate.spans["drain"] == (-1e-6, 1e-6)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"terminal": "drain", "stop": "1 mV"}, "forces a current, so its level is in A"),
        ({"terminal": "drain", "compliance": "1 A"}, "its compliance is in V"),
        ({"terminal": "gate", "stop": "10 uA"}, "forces a voltage"),
        ({"terminal": "gate", "hold": "drain=0.1 mV"}, "forces a current"),
        ({"terminal": "gate", "step_terminal": "drain", "steps": "1 uA, 1 mV"}, "forces a current"),
    ],
)
def test_volts_are_never_taken_for_amperes(parameters, cause):
    with pytest.raises(Refused, match=cause):
        Job("iv-sweep", parameters, bench=current_source_bench())


def test_a_sweep_over_currents_keeps_their_unit(cli):
    words = ["sweep", "iv-sweep", "--bench", current_source_bench(), "--terminal", "drain", "--points", 3, "--jobs", 1]
    assert "forces a current" in cli(*words, "--vary", "stop=0.1mV..0.2mV:2", status=2).output
    cli(*words, "--vary", "stop=1uA..2uA:2", "--out", "swept")
    points = labrc.open_run("swept/sweep.h5").table("points")
    assert (points["stop"].tolist(), points.units["stop"]) == ([1e-6, 2e-6], "A")


@pytest.mark.parametrize("heading", ["drain (uA)", "drain_uA", "current (uA)"])
def test_a_waveform_of_currents(heading):
    Path("wave.csv").write_text(f"time,{heading}\n0,10\n0.1,30\n")
    trace = forced("waveform", table="wave.csv", terminal="drain").table("trace")
    assert (trace.units["drain"], trace["drain_in_compliance"].tolist()) == ("A", [False, True])
    assert trace["drain_voltage"] == pytest.approx([1, 2], abs=1e-4)


@pytest.mark.parametrize("heading", ["drain (mV)", "drain_mV", "voltage"])
def test_a_waveform_of_voltages_is_not_played_as_currents(heading):
    Path("wave.csv").write_text(f"time,{heading}\n0,0.0001\n0.1,0\n")
    with pytest.raises(Refused, match="current"):
        forced("waveform", table="wave.csv", terminal="drain")


@pytest.mark.parametrize("procedure", ["transfer", "retention", "pulse-train", "pulse-stream", "reservoir-benchmark"])
def test_a_procedure_that_computes_volts_refuses_a_current_source(procedure):
    with pytest.raises(Refused, match="applies voltages, and terminal 'drain' forces a current"):
        Job(procedure, bench=current_source_bench())


@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [("ohmic", "ok", "V/A"), ("open", "problem", "Open"), ("short", "problem", "Shorted")],
)
def test_the_bench_check_judges_a_current_source(fault, verdict, words):
    report = check_bench(current_source_bench(), sim={"fault": fault})
    finding = [each for each in report.findings if each.subject == "drain"][-1]
    assert finding.verdict == verdict and words in finding.text
    if fault == "ohmic":
        assert report.passed and finding.values["drain"] == pytest.approx(1e5, rel=0.02)


@pytest.mark.parametrize("procedure", ["iv-sweep", "monitor", "waveform", "transfer", "pulse-train", "retention"])
def test_two_instruments_play_one_shot(procedure):
    parameters = dict(registry.load("procedures", procedure).quick)
    if procedure in ("iv-sweep", "monitor", "waveform"):
        parameters = {"hold": "drain=-1", "read": "drain"}
    run = labrc.run(procedure, bench=two_instrument_bench(), seed=0, **parameters)
    assert run.readings and (run.table("readings")["drain"] < 0).mean() > 0.3


def test_a_current_source_is_read_beside_the_outputs():
    text = Path(bench := current_source_bench()).read_text()
    Path(bench).write_text(text.replace("insulated = true", "drive = false"))
    assert Job("iv-sweep", bench=bench).estimate.read == ("drain", "gate")
