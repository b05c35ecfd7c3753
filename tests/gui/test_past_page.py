"""The page of past runs, with no run process."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from PyQt5.QtCore import QMimeData, QPoint, Qt, QUrl
from PyQt5.QtGui import QDragEnterEvent, QDropEvent, QImage
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QApplication, QLabel

import labrc
from labrc_gui.past.filters import search_for


def finished(desk):
    desk.until(lambda: desk.window.reader.idle and desk.window.past.tasks.idle)


def offered(desk, button):
    desk.click(button)
    finished(desk)
    assert desk.window.past.dialog.isVisible() and not desk.window.past.dialog.isModal()
    return desk.window.past.dialog


def save(desk, dialog, path):
    desk.click(dialog.go)
    desk.answer_dialog(Path(path))
    finished(desk)


def column(page, name):
    return [page.list.rows.text(run, name) for run in page.list.rows.runs]


def drop(desk, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(Path(path).absolute())) for path in paths])
    for kind in (QDragEnterEvent, QDropEvent):
        event = kind(QPoint(900, 400), Qt.CopyAction | Qt.MoveAction, data, Qt.LeftButton, Qt.ShiftModifier)
        QApplication.sendEvent(desk.window, event)
        assert event.isAccepted() and event.dropAction() == Qt.CopyAction
    finished(desk)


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
    assert page.caption.text() == "iv-sweep, 2 runs (1 simulated)"
    desk.select(page.list, 0, 2)
    desk.settle()
    assert "Not drawn: monitor" in page.remark.text()


def test_the_list_says_whether_each_task_beat_its_control(desk):
    page = desk.window.past
    labrc.run("iv-sweep", bench="sim-sefet", points=5)
    desk.page(5)
    desk.settle()
    assert "beats_control" not in page.list.rows.names
    for sim in ({}, {"fault": "ohmic"}):
        labrc.run("pulse-stream", sim=sim, seed=1)
    page.browse(page.folder)
    desk.settle()
    assert column(page, "beats_control") == ["NOT beaten", "beaten", ""]
    assert page.list.rows.names[3:5] == ["status", "beats_control"]


def test_past_runs_are_filtered_overlaid_exported_and_set_up_again(desk):
    for sample, stop in (("A", 0.5), ("B", 0.5), ("A", 1.0)):
        labrc.run("iv-sweep", bench="sim-sefet", sample=sample, stop=stop, points=5)
    Path("foreign.h5").write_text("not a run")
    page = desk.window.past
    desk.page(5)
    desk.settle()
    assert len(page.list.rows.runs) == 3
    desk.pick(page.filters.sample, "A")
    desk.settle()
    desk.select(page.list, 0, 1)
    desk.settle()
    assert {curve.label.split(",")[0] for curve in page.view.board.panels[0].item.curves} == {"stop 1 V", "stop 500 mV"}
    desk.click(page.view.picture.save)
    desk.answer_dialog(Path("both.png"))
    desk.until(lambda: page.view.picture.worker.idle)
    assert QImage("both.png").width() > 600

    desk.select(page.list, 1)
    desk.settle()
    save(desk, offered(desk, page.export), "curve.csv")
    assert np.loadtxt("curve.csv", delimiter=",", skiprows=1)[-1, 0] == 0.5
    Path("mine.csv").write_text("my notes")
    save(desk, dialog := offered(desk, page.export), "mine.csv")
    assert Path("mine.csv").read_text() == "my notes" and "already exists" in dialog.remark.text()
    dialog.close()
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


def test_a_tree_is_searched_by_conditions_and_sorted_by_any_column(desk):
    for folder, stop, wafer in (("a", 0.9, "=W1"), ("a/b", 0.05, "W2"), ("c/d/e", 0.2, "W2")):
        labrc.run("iv-sweep", bench="sim-sefet", stop=stop, points=5, meta={"wafer": wafer}, out=f"{folder}/")
    labrc.run("monitor", duration=1)
    page = desk.window.past
    desk.page(5)
    desk.settle()
    assert {"stop", "wafer", "mean"} <= set(page.list.rows.names) and "points" not in page.list.rows.names
    desk.select(page.list, 1)
    page.wide.setChecked(True)
    header, place = page.list.header(), page.list.rows.names.index("stop")
    for order in (["50 mV", "200 mV", "900 mV", ""], ["900 mV", "200 mV", "50 mV", ""]):
        QTest.mouseClick(header.viewport(), Qt.LeftButton, pos=QPoint(header.sectionViewportPosition(place) + 20, 9))
        assert column(page, "stop") == order and [run["parameters"]["stop"] for run in page.list.chosen] == [0.2]
    desk.type(page.filters.text, "stop > 100 mV points=5")
    desk.settle()
    assert column(page, "points") == ["5", "5"] and page.place.text().startswith("2 of 4 runs")
    page.list.setFocus()
    desk.key(Qt.Key_A, Qt.ControlModifier)
    desk.key(Qt.Key_C, Qt.ControlModifier)
    headings, first, _ = (line.split("\t") for line in QApplication.clipboard().text().splitlines())
    assert first[headings.index("stop (V)")] == "0.9" and "'=W1" in first
    desk.type(page.filters.text, "stpo>1")
    desk.settle()
    assert "stop" in page.filters.trouble.text()

    page.overlay(wanted := sorted(Path("a").rglob("*.h5")))
    desk.settle()
    assert page.folder == Path.cwd() and len(page.view.runs) == 2
    assert {run["path"] for run in page.list.chosen} == {str(path.absolute()) for path in wanted}
    page.list.menu.aboutToShow.emit()
    next(action for action in page.list.menu.actions() if action.text() == "seed").trigger()
    assert "seed" in page.list.rows.names and desk.window.preferences.get("run_columns", {}) == {"seed": True}


def test_a_selection_is_analysed_and_exported_in_every_format(desk):
    runs = [labrc.run("switching", cycles=2, seed=1, sim={"seed": n}, sample=f"cell{n}") for n in (1, 2)]
    page = desk.window.past
    desk.page(5)
    desk.settle()
    desk.select(page.list, 0, 1)
    desk.settle()
    Path("out").mkdir()
    for name, suffix in (("CSV", "csv"), ("Tab-separated text", "tsv"), ("Excel workbook", "xlsx"), ("MATLAB", "mat")):
        (dialog := offered(desk, page.export)).format.setCurrentText(name)
        save(desk, dialog, "out")
        assert len(list(Path("out").glob(f"*.{suffix}"))) == 2

    dialog = offered(desk, page.analyse)
    dialog.settings["read_voltage"].setText("much")
    desk.click(dialog.go)
    finished(desk)
    assert "read_voltage cannot be 'much'" in dialog.remark.text()
    dialog.settings["read_voltage"].setText("150 mV")
    dialog.settings["resistance_method"].setCurrentIndex(1)
    desk.click(dialog.go)
    finished(desk)
    (shown,) = page.view.runs.values()
    assert shown.path.parent.name == "analyses" and [run["path"] for run in page.list.chosen] == [str(shown.path)]
    expected = labrc.analyse("switching", runs, read_voltage=0.15, resistance_method="slope")
    assert shown.results["r_low"] == expected.results["r_low"]

    (dialog := offered(desk, page.export)).what.setCurrentIndex(1)
    save(desk, dialog, "out")
    (folder,) = [path for path in Path("out").iterdir() if path.is_dir()]
    assert {".csv", ".json"} <= {path.suffix for path in folder.iterdir()}


def test_dropped_files_are_imported_by_pointing_at_their_columns(desk):
    for name in ("one.csv", "two.csv"):
        Path(name).write_text("Time (s);U (V);x\n0;0,1;2\n1;0,2;4\n2;0,3;6\n")
    Path("bad.csv").write_bytes(b"\x1f\x8b")
    page = desk.window.past
    drop(desk, "one.csv", "bad.csv", "two.csv")
    dialog = page.dialog
    assert page.isVisible() and dialog.table.item(4, 1).text() == "0.2" and dialog.roles["Time"].currentText() == "Time"
    dialog.roles["U"].setCurrentText("Level applied")
    desk.click(dialog.go)
    assert "Mark the column that was measured" in dialog.remark.text()
    dialog.roles["x"].setCurrentText("Reading")
    dialog.units["x"].setText("uA")
    dialog.terminals["x"].setText("top")
    desk.click(dialog.go)
    finished(desk)
    assert "compressed" in dialog.remark.text() and not dialog.go.isEnabled() and len(page.list.chosen) == 2
    for run in page.view.runs.values():
        assert run.table("readings")["top"] == pytest.approx([2e-6, 4e-6, 6e-6])
    drop(desk, run.path)
    assert [each.path for each in page.view.runs.values()] == [run.path]


def test_a_refusal_names_the_inputs_of_the_dialog_that_mend_it(desk):
    Path("iv.csv").write_text("V (V),I (A)\n0.1,1\n0.2,broken\n0.3,3\n0.4,4\n0.5,5\n")
    drop(desk, "iv.csv")
    dialog = desk.window.past.dialog
    assert "“Stands for no value” 'broken'" in dialog.remark.text() and "--" not in dialog.remark.text()
    dialog.missing.setText("broken")
    dialog.last_line.setValue(4)
    finished(desk)
    desk.click(dialog.go)
    finished(desk)
    (run,) = desk.window.past.view.runs.values()
    np.testing.assert_array_equal(run.table("imported")["I"], [1, np.nan, 3])


def test_typed_temperatures_go_with_the_runs_in_the_order_of_the_list(desk, monkeypatch):
    for name in ("first", "second"):
        labrc.run("iv-sweep", points=3, out=f"{name}.h5")
    page, given = desk.window.past, []
    monkeypatch.setattr("labrc_gui.past.analysing.analyse", lambda _kind, paths, **_: given.extend(paths))
    desk.page(5)
    desk.settle()
    desk.select(page.list, 0, 1)
    desk.settle()
    dialog = offered(desk, page.analyse)
    dialog.kind.setCurrentIndex(dialog.kind.findData("conduction"))
    assert any("second, first" in label.text() for label in dialog.findChildren(QLabel))
    dialog.settings["temperature"].setText("300, 200")
    desk.click(dialog.go)
    finished(desk)
    assert [Path(path).stem for path in given] == ["second", "first"]


@pytest.mark.parametrize("typed", ["T<20 °C", "r_high>1 MOhm", "r_high>1 kΩ", "current<5 \u03bcA", "duration>2 min"])
def test_a_unit_after_a_space_belongs_to_its_condition(typed):
    assert str(search_for(f"{typed} W12").criterion) == typed.replace(" ", "")
