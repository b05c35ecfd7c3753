"""A sweep over the devices of a chip: the list, the operator, the prober, the contact check and the report."""

from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import registry
from labrc.batch import RunStep
from labrc.batch.chips.contact import contact_job
from labrc.batch.chips.layout import layout_of
from labrc.batch.sweeps.device_list import device_list
from labrc.runfile import recorder
from labrc.shot.response import MISTIMED

CHIP = """device,x (um),y (um),area,sim.fault
A1,0,0,25,
A2,200,0,25,open
B1,0,300,100,short
B2,200,300,100,
C1,0,600,400,
"""
SMALL = {"bench": "sim-rram", "start": -0.4, "stop": 0.4, "points": 3}
SWEEP = ("sweep", "iv-sweep", *(f"--{key}={value}" for key, value in SMALL.items()), "--devices", "chip.csv")
FOLDER = Path("sweep-iv-sweep-chip")


@pytest.fixture(autouse=True)
def chip(monkeypatch):
    Path("chip.csv").write_text(CHIP)
    monkeypatch.setattr("labrc.commands.options.save_picture", lambda *_: None)


def verdicts(run=None):
    table = (run or labrc.open_run(FOLDER / "sweep.h5")).table("devices")
    return dict(zip(table["device"].tolist(), table["verdict"].tolist(), strict=True))


def runs(part="points"):
    return [labrc.open_run(path) for path in sorted((FOLDER / part).glob("*.h5"))]


def test_a_chip_reports_its_bad_devices_and_the_spread_of_the_others(cli):
    printed = cli(*SWEEP, "--sample", "W1", "--meta", "anneal=450").stdout
    assert verdicts() == {"A1": "pass", "A2": "open", "B1": "short", "B2": "pass", "C1": "pass"}
    assert "3 of 5 tested, 60.0%" in printed
    assert "  600  .\n  300  S .\n  0    . O\n" in printed
    report, peaks = labrc.open_run(FOLDER / "sweep.h5"), [run.results["peak_current"] for run in runs()]
    assert (report.results["open"], report.results["short"], report.results["yield"]) == (["A2"], ["B1"], 0.6)
    assert report.results["yield_interval"] == pytest.approx([0.2307, 0.8824], abs=1e-4)
    assert len(set(peaks)) == 3
    expected = {"median": np.median(peaks), "std": np.std(peaks, ddof=1), "min": min(peaks), "max": max(peaks)}
    assert report.results["peak_current"] == pytest.approx(expected, rel=1e-12, abs=0)
    assert all(set(plot.columns) <= set(report.table(plot.table_name)) for plot in report.plots)
    stored = {"anneal": 450, "device": "B2", "x": 200, "x_unit": "um", "y": 300, "y_unit": "um", "area": 100}
    assert (runs()[1].facts["sample"], runs()[1].facts["meta"]) == ("W1", stored)

    # Another condition or a corrected column needs no new measurement.
    Path("chip.csv").write_text(CHIP.replace("400", "900"))
    again = cli(*SWEEP, "--sample", "W1", "--meta", "anneal=450", "--pass", f"peak_current>{min(peaks) * 1e9 + 1e-9}nA")
    assert "5 done before" in again.stderr
    assert list(verdicts().values()).count("fail") == 1
    assert labrc.open_run(FOLDER / "sweep.h5").table("devices")["area"][-1] == 900
    assert (len(runs()), len(runs("contacts"))) == (3, 5)


def test_a_short_that_is_measured_without_a_contact_check_does_not_pass():
    Path("cells.csv").write_text("device,sim.fault\nA,none\nB,short\n")
    words = {"bench": "sim-rram", "devices": "cells.csv", "passes": "peak_current<1uA", "check_contact": False}
    results = labrc.run_sweep("iv-sweep", points=11, **words).results
    assert (results["short"], results["passed"], results["yield"]) == (["B"], 1, 0.5)


def test_the_operator_retries_skips_and_goes_on_after_a_break(cli):
    said = cli(*SWEEP, "--ask", input="s\n\nwhat\n\ns\n\nm\nq\n", status=130).stderr
    assert "Move the probes to A2 (x = 200 um, y = 0 um, area = 25)" in said
    assert verdicts() == {"A1": "skipped", "A2": "open", "B1": "pass", "B2": "missing", "C1": "missing"}
    assert [run.results["contact"] for run in runs("contacts")] == ["open", "open", "short"]
    said = cli(*SWEEP, "--ask", input="\n", status=1)
    assert "probes to B2" in said.stderr
    assert "probes to A" not in said.stderr
    assert "Nobody is there" in said.stdout
    cli(*SWEEP, "--ask", "--again", "skipped,B2", input="\n\n\n")
    assert [run.facts["sample"] for run in runs()] == ["A1", "B1", "B2", "B2", "C1"]
    assert labrc.open_run(FOLDER / "sweep.h5").table("devices")["file"][3].endswith("-2.h5")


def test_a_prober_takes_the_operators_place(cli):
    Path("prober.py").write_text(
        "def move(device):\n"
        "    print(device.name, device['x'], device.attempt, device.simulated, file=open('moves', 'a'), flush=True)\n"
        "    assert device.name != 'C1', 'the stage is stuck'\n"
    )
    cli(*SWEEP, "--prober", "prober.py", "--dry-run")
    assert "the stage is stuck" in cli(*SWEEP, "--prober", "prober.py", status=1).stdout
    moves = ["A1 0 1", "A2 200 1", "A2 200 2", "B1 0 1", "B1 0 2", "B2 200 1", "C1 0 1"]
    assert Path("moves").read_text().splitlines() == [f"{move} True" for move in moves]
    assert verdicts()["C1"] == "missing"


def test_on_instruments_a_trip_ends_one_device_and_three_in_a_row_end_the_chip():
    Path("lab.toml").write_text(registry.read_toml("templates", "sefet"), encoding="utf-8")
    devices = [{"device": f"d{number}", "sim.fault": "short" if number != 1 else "none"} for number in range(6)]
    settings = {"bench": "lab.toml", "emulate": True, "points": 3, "start": 0, "stop": 0.5}
    report = labrc.run_sweep("iv-sweep", devices=devices, check_contact=False, **settings)
    assert list(verdicts(report).values()) == ["tripped", "pass", "tripped", "tripped", "tripped", "missing"]
    assert "3 devices in a row" in report.cause


def test_the_contact_check_stays_within_the_measurement_and_sees_past_a_threshold():
    devices = [{"name": "dead", "sim.fault": "open"}, *({"name": f"d{number}"} for number in range(4))]
    report = labrc.run_sweep("iv-sweep", devices=devices, points=3, start=-0.06, stop=1.0, out=FOLDER)
    assert list(verdicts(report).values()) == ["open", *["pass"] * 4]
    *sound, dead = (run.table("steps") for run in runs("contacts"))
    assert (np.nanmin(dead["e0"]), np.nanmax(dead["e0"])) == (-0.06, 0.5)
    assert "e1" not in dead
    assert any(np.nanmax(steps["e0"]) > 0.2 for steps in sound), "one of them needed more than the first look"


def test_the_contact_check_keeps_the_measurements_compliance():
    labrc.run_sweep("iv-sweep", devices=[{"id": 1, "sim.fault": "short"}], compliance=1e-6, out=FOLDER, **SMALL)
    assert np.abs(runs("contacts")[0].table("readings")["top"]).max() == pytest.approx(1e-6)


@pytest.mark.parametrize(("ohms", "verdict"), [(10, "short"), (50, "pass"), (1e11, "pass"), (2e12, "open")])
def test_the_resistance_tells_a_short_and_an_open_from_a_device(monkeypatch, ohms, verdict):
    model = registry.load("devices", "rram")
    monkeypatch.setattr(model, "faulty", lambda _self, _fault, levels, _healthy: {"top": levels["top"] / ohms})
    report = labrc.run_sweep("iv-sweep", devices=["a"], bench="sim-rram", sim={"fault": "short", "noise": 0}, points=3)
    assert verdicts(report) == {"a": verdict}


def test_a_pristine_cell_on_a_source_measure_unit_is_not_taken_for_open():
    Path("lab.toml").write_text(registry.read_toml("templates", "memristor"), encoding="utf-8")
    report = labrc.run_sweep("iv-sweep", devices=["a"], **SMALL | {"bench": "lab.toml"}, emulate=True)
    assert verdicts(report) == {"a": "pass"}


@pytest.mark.parametrize("check_contact", [True, False])
def test_no_device_is_blamed_for_a_dead_thermometer(check_contact):
    text = registry.read_toml("benches", "sim-cryostat")
    Path("lab.toml").write_text(text.replace("[environment.T]", "[environment.T]\nwindow = [77, 300]"), "utf-8")
    settings = {"bench": "lab.toml", "sim": {"T.dies_at": 0}, "points": 3, "check_contact": check_contact}
    report = labrc.run_sweep("iv-sweep", devices=["a", "b"], **settings)
    assert "T has had no reading" in report.cause
    assert verdicts(report) == {"a": "missing", "b": "missing"}


def test_each_device_is_visited_once_for_all_its_settings():
    asked, settings = [], {key: value for key, value in SMALL.items() if key != "stop"}
    devices = [{"device": "a"}, {"device": "b", "parameters.points": 5}]
    report = labrc.run_sweep(
        "iv-sweep", devices=devices, vary={"stop": np.array([0.2, 0.4])}, ask=asked.append, out=FOLDER, **settings
    )
    assert len(asked) == 2
    assert [run.readings for run in runs()] == [3, 3, 5, 5]
    assert report.table("spread")["setting"][:2].tolist() == ["stop=0.2", "stop=0.4"]


@pytest.mark.parametrize(
    ("text", "words", "cause"),
    [
        (CHIP, "--pass peak_curent>1", "Did you mean 'peak_current'"),
        (CHIP, "--pass peak_current>1V", "number in A"),
        (CHIP, "--again A9", "no device or verdict"),
        (CHIP, "--prober chip.csv", "no prober file"),
        (CHIP, "--jobs 2", "one point at a time"),
        (CHIP.replace("B2", "A1"), "", "line 5: device 'A1' is also in line 2"),
        (CHIP.replace("B2", ""), "", "line 5: the device has no"),
        (CHIP.replace("short", "shrot"), "", "device=B1"),
        ("device,parameters.stop (V)\na,0.1\nb,50\n", "", "At device=b"),
        ("A1\nA2\nA3\n", "", "no line of column names"),
        ("device,x\n", "", "no rows"),
    ],
)
def test_a_bad_chip_is_refused_before_anything_moves(cli, text, words, cause):
    Path("chip.csv").write_text(text)
    assert cause in cli(*SWEEP, *words.split(), status=2).stderr
    assert not FOLDER.exists()


@pytest.mark.parametrize(
    ("text", "names", "facts"),
    [
        ("Name\nleft\n", ["left"], {}),
        ("device,note\nA1,\nA2,cracked\nA3,\nA4,thin\n", ["A1", "A2", "A3", "A4"], {}),
        ("Wafer 7\n\nArea;Device ID\n0,5;1.10\n2,5;1.1\n;007\n", ["1.10", "1.1", "007"], {"Area": 0.5}),
        ("row,col,L\n1,1,5\n1,2,10\n", ["col1 row1", "col2 row1"], {"row": 1, "col": 1, "L": 5}),
        ("cell,lot\nnorth,007\n# west,1\nsouth,008\nTotal,15\n", ["north", "south"], {"lot": "007"}),
    ],
)
def test_a_list_is_read_as_people_write_it(text, names, facts):
    Path("chip.csv").write_text(text)
    devices = device_list("chip.csv").devices
    assert ([device.name for device in devices], devices[0].facts) == (names, facts)


@pytest.mark.parametrize(
    ("devices", "last"),
    [
        (["A1", "A2", "B1", "B3"], (3, "B")),
        (["w_R1C1", "w_R2C4"], (4, 2)),
        ([{"name": "p", "position": "A1"}, {"name": "q", "position": "C2"}], (2, "C")),
        (["D1", "D2", "D3", "D4", "D5"], (2, 2)),
    ],
)
def test_a_chip_with_no_coordinates_has_a_map_too(devices, last):
    assert list(layout_of(device_list(devices)).places.values())[-1] == last


def test_a_contact_check_is_not_named_as_its_point_and_no_search_finds_a_digest(cli):
    cli(*SWEEP)
    points = {run.path.name for run in runs()}
    assert not points & {run.path.name for run in runs("contacts")}
    digest = min(points).removesuffix(".h5").rpartition("_")[2]
    assert labrc.find(FOLDER, text=digest).empty and len(labrc.find(FOLDER, text="device=A1")) == 2


def test_the_contact_check_takes_the_lower_of_two_compliances():
    job = RunStep(run="switching", bench="sim-rram", parameters={"set_compliance": 2e-4}).job()
    assert contact_job(job, {}).procedure.limits == {"top": pytest.approx(2e-4)}


def test_a_device_that_has_failed_stays_in_the_yield_when_it_is_skipped_later():
    answers = iter(["", "", "s", "s"])
    words = {"vary": {"T": [295, 294.9]}, "revisit": True, "check_contact": False, "ask": lambda _: next(answers)}
    report = labrc.run_sweep("iv-sweep", devices=["a", "b"], points=3, passes="peak_current>1", **words)
    assert report.table("points")["status"].tolist().count("skipped")
    assert (report.results["fail"], report.results["tested"]) == (["a", "b"], 2)


def test_a_short_is_left_out_of_the_means():
    devices = [{"device": "a"}, {"device": "b", "sim.fault": "short"}]
    report = labrc.run_sweep("iv-sweep", bench="sim-rram", devices=devices, points=11, check_contact=False)
    means = report.table("means")
    assert (means["runs"][0], means["peak_current"][0]) == (1, report.table("points")["peak_current"][0])


def test_a_source_of_current_in_compliance_shows_an_open_device():
    Path("lab.toml").write_text(
        '[instruments.sim]\ndriver = "simulated"\n[device]\nmodel = "rram"\n[terminals.top]\ndrive = true\n'
        'read = true\nforce = "current"\nrange = [-1e-3, 1e-3]\nslew = "step"\ncompliance = 2\n'
    )
    words = {"bench": "lab.toml", "start": 1e-6, "stop": 1e-5, "points": 5, "check_contact": False}
    assert verdicts(labrc.run_sweep("iv-sweep", devices=[{"id": "a", "sim.fault": "open"}], **words)) == {"a": "open"}


def test_mistimed_readings_do_not_make_a_short(monkeypatch):
    def mistimed(piece, *where):
        status = np.full(len(piece), MISTIMED, np.uint8)
        return columns(piece, *where) | {"top_flag": status > 0, "top.status": status}

    columns = recorder.reading_columns
    monkeypatch.setattr(recorder, "reading_columns", mistimed)
    report = labrc.run_sweep("iv-sweep", devices=["a"], check_contact=False, out=FOLDER, **SMALL | {"points": 5})
    assert runs()[0].table("readings")["top_flag"].all() and verdicts(report) == {"a": "pass"}


def test_the_unit_of_a_simulated_setting_is_converted_or_refused(cli):
    Path("chip.csv").write_text("device,sim.series_resistance (kohm)\na,2\n")
    assert device_list("chip.csv").devices[0].sim == {"series_resistance": "2 kohm"}
    cli(*SWEEP, "--dry-run")
    Path("chip.csv").write_text("device,sim.noise (%)\na,3\n")
    assert "noise = '3 %'" in cli(*SWEEP, status=2).stderr
