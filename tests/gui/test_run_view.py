"""The run view as an operator uses it: overlays, the cursor, any columns, the table, pictures and verdicts."""

from pathlib import Path

import numpy as np
import pytest
from PyQt5.QtCore import QPointF, Qt
from PyQt5.QtWidgets import QApplication, QFileDialog

import labrc
from labrc import Line
from labrc.figures import api, named_runs, samples
from labrc.runfile import RunWriter
from labrc_gui.plots import numbers
from labrc_gui.plots.picture import drawing_of, suggested_path
from labrc_gui.runview import RunView

DRAIN = np.linspace(0.1, 1.0, 10)
CURVES = Line("curve", "drain", "current", "gate")


def sweep(name, gates=(1.0, 2.0), scale=1e-9, plots=(CURVES,), close=True, **facts):
    """A run whose current is `scale` times the gate's and the drain's volts."""
    writer = RunWriter(Path(f"{name}.h5"), {"procedure": "sweep", "plots": [p.to_json() for p in plots], **facts})
    table = writer.table("tables/curve", {"gate": "V", "drain": "V", "current": "A"})
    for gate in gates:
        table.append({"gate": np.full(10, gate), "drain": DRAIN, "current": scale * gate * DRAIN})
    if close:
        writer.close("finished")
    return labrc.open_run(writer.path) if close else writer


@pytest.fixture
def view(qtbot, dressed):
    qtbot.addWidget(view := RunView("live", ""))
    view.resize(1340, 620)
    view.show()
    yield view
    view.picture.worker.close()


def show(view, *runs):
    view.show_runs(named_runs(runs))
    for _ in range(2):  # the layout settles as it is painted
        QApplication.processEvents()
        view.grab()
    return view.board.panels[0]


def point_at(panel, x, y):
    panel.canvas.scene().sigMouseMoved.emit(panel.box.mapViewToScene(QPointF(x, y)))


def pick(choice, name):
    choice.choose(name)
    assert choice.chosen == name
    choice.activated.emit(choice.currentIndex())


def painted(view):
    return api._painted(drawing_of(*view._on_show())).axes


def test_an_overlay_keeps_each_gate_voltage_and_the_cursor_snaps_and_names_its_curve(view, qtbot):
    panel = show(view, sweep("b", scale=3e-9, device="D10"), sweep("a", device="D2"))
    assert [curve.label for curve in panel.item.curves] == [f"{d}, gate {g} V" for d in ("D2", "D10") for g in (1, 2)]
    assert len({(curve.colour.name(), curve.dashes) for curve in panel.item.curves}) == 4
    said = []
    view.pointed.connect(said.append)
    point_at(panel, 0.81, 4.6e-9)
    qtbot.keyClick(panel, Qt.Key_Right, Qt.ShiftModifier)
    assert said == [f"D10, gate 2 V: Drain = {v} mV,  Current = {i} nA" for v, i in ((800, 4.8), (900, 5.4))]
    panel.legend.linkActivated.emit("3")
    point_at(panel, 0.8, 2.9e-9)
    assert said[-1].startswith("D10, gate 1 V")


def test_many_overlaid_curves_get_a_legend_of_runs_and_gates_and_keep_their_names(view):
    runs = [sweep(f"{d}{t}", (1, 2, 3), meta={"device": d}) for t, d in enumerate("ABCDE")]
    panel = show(view, *runs)
    assert len({curve.name for curve in panel.item.curves}) == 15
    legend = [text.get_text() for text in painted(view)[0].get_legend().get_texts()]
    assert legend == [*"ABCDE", "gate 1 V", "gate 2 V", "gate 3 V"]
    panel.legend.linkActivated.emit("5")
    assert [curve.hidden for curve in panel.item.curves] == [True, False, False] * 5


def test_runs_are_named_by_device_and_temperature_and_only_then_by_their_settings():
    cold, warm = (
        labrc.run("iv-sweep", bench="sim-cryostat", set={"T": t}, sample=d, meta={"device": d}, points=n)
        for t, d, n in ((290, "A", 3), (295, "B", 4))
    )
    assert list(named_runs([warm, cold])) == ["A, 290 K", "B, 295 K"]
    stops = [sweep(f"s{n}", parameters={"stop": v}, parameter_units={"stop": "V"}) for n, v in enumerate((1.0, 0.5))]
    assert list(named_runs(stops)) == ["stop 500 mV", "stop 1 V"]
    assert list(named_runs([sweep("again"), sweep("once")])) == ["again", "once"]


def test_a_picture_has_the_zoom_the_log_axis_and_the_hidden_curve_of_the_screen(view, qtbot):
    panel = show(view, sweep("a", (1, 2, 3)))
    qtbot.mouseClick(panel.log_y_tool, Qt.LeftButton)
    panel.box.setRange(xRange=(0.3, 0.6), yRange=(-9.5, -8.5), padding=0)
    panel.legend.linkActivated.emit("1")
    (ax,) = painted(view)
    assert ax.get_yscale() == "log" and ax.get_xlim() == pytest.approx((0.3, 0.6))
    assert np.log10(ax.get_ylim()) == pytest.approx((-9.5, -8.5))
    shown = [(curve.label, curve.colour.name()) for curve in panel.item.curves if not curve.hidden]
    assert [(line.get_label(), line.get_color()) for line in ax.lines] == shown and len(shown) == 2
    view.show_runs({})  # as between two runs of a queue
    assert show(view, sweep("next")).log_y_tool.isChecked()


def test_a_picture_is_saved_as_its_name_says_or_copied(view, qtbot):
    show(view, sweep("a"))
    for name in ("fig.pdf", "fig.svg", "fig.jpg"):
        view.picture.save.click()
        (dialog,) = [each for each in view.findChildren(QFileDialog) if each.isVisible()]
        assert Path(dialog.selectedFiles()[0]).name == ("a.svg" if name == "fig.jpg" else "a.pdf")
        dialog.fileSelected.emit(str(Path(name).absolute()))
        dialog.close()
        qtbot.waitUntil(lambda: view.picture.worker.idle, timeout=120_000)
    pdf = Path("fig.pdf").read_bytes()
    assert (
        pdf.startswith(b"%PDF")
        and b"/Subtype /Image" not in pdf
        and "Current (nA)" in Path("fig.svg").read_text("utf-8")
    )
    assert ".png, .pdf or .svg" in view.remark.text() and not Path("fig.jpg").exists()
    view.picture.copy.click()
    qtbot.waitUntil(lambda: view.picture.worker.idle, timeout=120_000)
    assert QApplication.clipboard().image().width() > 1000 and view.remark.isHidden()
    QApplication.clipboard().clear()


def test_the_overlay_of_a_batch_is_offered_beside_its_summary():
    runs = [labrc.run("iv-sweep", points=3, out=f"batch/points/{name}.h5") for name in "ab"]
    assert suggested_path(runs) == Path("batch/points/iv-sweep_overlay.pdf").absolute()
    Path("batch/sweep.h5").touch()
    assert suggested_path(runs) == Path("batch/iv-sweep_overlay.pdf").absolute()


def test_any_column_is_drawn_against_any_other_and_the_choice_is_kept(view):
    show(view, sweep("a"))
    view.tabs.setCurrentWidget(columns := view.columns)
    for choice, name in ((columns.across, "gate"), (columns.by, "drain")):
        pick(choice, name)
    view.show_runs({"": sweep("b", scale=2e-9)})
    curves = columns.board.panels[0].item.curves
    assert len(curves) == 10 and curves[-1].label == "1 V"
    np.testing.assert_allclose([curves[-1].x.values, curves[-1].y.values], [[1, 2], [2e-9, 4e-9]])
    assert painted(view)[0].get_xlabel() == "Gate (V)"


def test_the_table_is_paged_and_copied_with_every_digit(view, qtbot, monkeypatch):
    monkeypatch.setattr(numbers, "PAGE_ROWS", 15)
    show(view, run := sweep("a"))
    view.tabs.setCurrentWidget(table := view.numbers)
    assert table.page.headings == ["gate (V)", "drain (V)", "current (A)"] and table.page.rowCount() == 15
    table.copy.click()
    copied = np.loadtxt(QApplication.clipboard().text().splitlines(), delimiter="\t", skiprows=1)
    np.testing.assert_array_equal(copied[:, 2], run.table("curve")["current"])
    table.go_to.setText("20")
    qtbot.keyClick(table.go_to, Qt.Key_Return)
    assert table.grid.currentIndex().siblingAtColumn(2).data() == "2e-09"
    qtbot.keyClick(table.grid, Qt.Key_C, Qt.ControlModifier)
    assert QApplication.clipboard().text() == "2.0\n"
    QApplication.clipboard().clear()


def test_a_zoom_outlasts_new_results_and_many_plots_get_pages(view):
    marked = Line("curve", "drain", "current", events={"onset": "onset"})
    writer = sweep("a", plots=[marked, *(Line("curve", "gate", "current", title=n) for n in "BCDEF")], close=False)
    panel = show(view, run := labrc.open_run(writer.path))
    assert [each.isVisible() for each in view.board.panels] == [True] * 3 + [False] * 3
    panel.box.setXRange(0.2, 0.4, padding=0)
    writer.update(results={"onset": 0.3})
    run.refresh()
    assert show(view, run).zoom(0) == (0.2, 0.4) and [each.positions for each in panel.item.guides] == [(0.3,)]
    view.board.pager.setCurrentIndex(1)
    assert [ax.get_title("left") for ax in painted(view)] == [*"DEF"]
    writer.close("finished")


def test_while_a_run_waits_for_its_temperature_that_is_the_main_plot_with_a_read_out(view):
    writer = sweep("a", (), close=False, environment={"T": {"interval": 1.0}}, waiting_for="T = 80 K")
    writer.table("environment.T", {"time": "s", "value": "K"}).append({"time": [0.0, 1, 2], "value": [290.0, 280, 270]})
    assert show(view, labrc.open_run(writer.path)).y_axis.labelText == "Temperature T (K)"
    assert "T = 270 K\nwaiting for T = 80 K" in view.summary.toPlainText()
    writer.close("finished")


def test_a_device_that_does_not_beat_its_control_is_flagged_on_screen_and_on_paper(view):
    good, dead = (sweep(name, sample=name, results={"beats_control": name == "good"}) for name in ("good", "dead"))
    show(view, good)
    assert view.verdict.isVisible() and view.verdict.text() == good.verdict
    assert "NOT" not in good.plot().get_suptitle() and "NOT beat" in dead.plot(title="").get_suptitle()
    show(view, good, dead)
    assert view.verdict.text() == f"dead: {dead.verdict}"
    assert "1 of these 2 runs" in painted(view)[0].figure.get_suptitle()
    show(view, sweep("plain"))
    assert view.verdict.isHidden()


def test_a_zoom_into_a_long_recording_reaches_its_samples_on_screen_and_on_paper(view, qtbot, monkeypatch):
    monkeypatch.setattr(samples, "MOST_VALUES", 3000)
    levels = np.full(60_000, -0.1)
    levels[50_001] = -2.0
    with labrc.connect("sim-sefet", out="run.h5") as bench:
        response = bench.play(labrc.sampled({"drain": levels}, 1e5, "drain"))
    panel = show(view, run := labrc.open_run("run.h5"))
    overview, at = len(panel.item.curves[0].x.values), run.table("samples").read("time", 50_001, 50_002)[0]
    panel.box.setXRange(at - 1e-4, at + 1e-4)
    qtbot.waitUntil(lambda: at in panel.item.curves[0].x.values, timeout=60_000)
    (line,) = painted(view)[0].lines
    assert line.get_ydata()[line.get_xdata() == at] == response["drain"][50_001]
    panel.fit()
    qtbot.waitUntil(lambda: len(panel.item.curves[0].x.values) == overview, timeout=60_000)
