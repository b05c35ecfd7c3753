"""The page of past runs, with no run process."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from PyQt5.QtGui import QImage

import labrc


def test_an_overlay_tells_simulation_from_measurement_and_names_what_it_leaves_out(desk):
    labrc.run("monitor", bench="sim-sefet", duration=1, out="other.h5")
    for name in ("model.h5", "real.h5"):
        labrc.run("iv-sweep", bench="sim-sefet", sample="A", points=5, out=name)
    with h5py.File("real.h5", "r+") as file:
        file.attrs.update(simulated="false")
    page = desk.window.past
    desk.page(5)
    desk.settle()
    desk.select(page.list, 1)
    desk.settle()
    assert page.caption.text() == "iv-sweep on sim-sefet (simulated), sample A"
    desk.select(page.list, 0, 1)
    desk.settle()
    assert list(page.view.runs) == ["measured", "simulated"] and page.remark.isHidden()
    desk.select(page.list, 0, 2)
    desk.settle()
    assert "Not drawn: monitor" in page.remark.text()


def test_past_runs_are_filtered_overlaid_exported_and_set_up_again(desk):
    for sample, stop in (("A", 0.5), ("B", 0.5), ("A", 1.0)):
        labrc.run("iv-sweep", bench="sim-sefet", sample=sample, stop=stop, points=5)
    Path("foreign.h5").write_text("not a run")
    page = desk.window.past
    desk.page(5)
    desk.settle()
    assert len(page.list.rows.items) == 3
    desk.pick(page.sample, "A")
    desk.select(page.list, 0, 1)
    desk.settle()
    assert {curve.label.split(",")[0] for curve in page.view.board.panels[0].item.curves} == {"stop 1 V", "stop 500 mV"}
    desk.click(page.view.picture.save)
    desk.answer_dialog(Path("both.png"))
    desk.until(lambda: page.view.picture.worker.idle)
    assert QImage("both.png").width() > 600

    desk.select(page.list, 1)
    desk.settle()
    page.csv.menu().actions()[0].trigger()
    desk.answer_dialog(Path("curve.csv"))
    desk.settle()
    assert np.loadtxt("curve.csv", delimiter=",", skiprows=1)[-1, 0] == 0.5
    Path("mine.csv").write_text("my notes")
    page.csv.menu().actions()[0].trigger()
    desk.answer_dialog(Path("mine.csv"))
    desk.settle()
    assert Path("mine.csv").read_text() == "my notes"
    assert "already exists" in page.remark.text()
    assert not page.resume.isEnabled()
    desk.click(page.settings)
    desk.settle()
    step = desk.setup.accepted.entry.step
    assert (step.run, step.bench, step.parameters) == ("iv-sweep", "sim-sefet", {"stop": 0.5, "points": 5})


def test_a_run_file_makes_the_window_execute_no_code(desk, launched):
    source = "import labrc, pathlib\npathlib.Path('loaded').touch()\nfrom labrc_procedures.monitor import Monitor\n"
    Path("own.py").write_text(
        source + "class Own(Monitor):\n    def execute(self):\n        raise labrc.Aborted('x')\n"
    )
    with pytest.raises(labrc.Aborted):
        labrc.run("own.py", out="own.h5")
    Path("loaded").unlink()
    desk.window.open(labrc.open_run(Path("own.h5").absolute()))
    desk.settle()
    for each in (desk.window.past.settings, desk.window.past.resume):
        desk.click(each)
        desk.settle()
        assert "Open that file" in desk.window.past.remark.text()
    assert not Path("loaded").exists() and not launched


def test_a_hardware_run_resumes_only_on_the_bench_that_is_chosen(desk, launched, hardware):
    with pytest.raises(labrc.LabrcError):
        labrc.run("monitor", bench=hardware, emulate=True, sim={"fault": "short"}, hold="gate=4", out="cut.h5")
    with h5py.File("cut.h5", "r+") as file:
        file.attrs.update(simulated="false", emulated="false")
    page = desk.window.past
    desk.window.open(labrc.open_run(Path("cut.h5").absolute()))
    desk.settle()
    desk.click(page.resume)
    assert "Choose its bench file first" in page.remark.text() and not launched
    desk.window.choice.choose(hardware)
    desk.settle()
    page.insist.setChecked(True)
    desk.click(page.resume)
    assert launched[0][2:7] == ["resume", str(Path("cut.h5").absolute()), "--insist", "--bench", str(hardware)]
    assert desk.window.banner.word.text() == "HARDWARE"
