"""The window's panels and their decimation."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PyQt5.QtCore import QPointF, Qt
from PyQt5.QtGui import QImage

from labrc import Confusion, HeatMap, Line
from labrc.figures import Arrays
from labrc_gui.plots.board import panel_for
from labrc_gui.plots.decimation import Column, per_pixel, view_of


def column(values, pieces=1):
    grown = Column()
    for piece in np.array_split(values, pieces):
        grown.extend(piece)
    return grown


def pixels(image):
    image = image.convertToFormat(QImage.Format_RGB32)
    return np.frombuffer(image.bits().asstring(image.sizeInBytes()), np.uint32).reshape(image.height(), -1)


@pytest.fixture
def show(qtbot):
    def shown(plot, units=None, **columns):
        panel = panel_for(plot)
        qtbot.addWidget(panel)
        panel.add_tools()
        panel.resize(800, 500)
        panel.show()
        panel.draw({"": Arrays({name: np.asarray(values) for name, values in columns.items()}, units or {})})
        panel.grab()
        return panel

    return shown


@given(st.integers(1, 20_000), st.integers(1, 9), st.integers(0, 2**31), st.booleans())
def test_every_pixel_keeps_its_extremes_however_the_rows_came(rows, pieces, seed, looping):
    rng = np.random.default_rng(seed)
    x = np.sin(np.arange(rows) / 900) if looping else np.cumsum(rng.exponential(size=rows) ** 3)
    y = np.where(rng.random(rows) < 0.01, np.nan, rng.normal(size=rows))
    low, high = np.sort(rng.choice(x, 2))
    pixel = (high - low) / 40
    picked_x, picked_y = view_of(column(x, pieces), low, high, pixel).points(column(y, pieces))
    for row in rng.choice(np.flatnonzero((x >= low) & (x <= high)), 20):
        near = picked_y[np.abs(picked_x - x[row]) <= pixel]
        assert np.isnan(y[row]) or np.nanmin(near) <= y[row] <= np.nanmax(near)
    real = set(zip(x, y, strict=True))
    assert all(point in real for point in zip(picked_x, picked_y, strict=True) if not np.isnan(point[1]))


def test_a_line_that_leaves_the_view_is_not_joined_across_it():
    x = np.concatenate([np.arange(1000.0), np.arange(1000.0)[::-1]])
    picked, _ = view_of(column(x), 10.2, 10.8, 0.001).points(column(x))
    np.testing.assert_array_equal(picked, [10, 11, np.nan, 11, 10])


def test_a_pulse_within_one_pixel_leaves_the_level_after_it_flat():
    x, y = per_pixel(np.array([0, *np.linspace(50.1, 50.9, 28), 100]), np.repeat([0.0, 5, 0], 10))
    assert len(x) < 15 and y.max() == 5 and not np.interp([25, 75], x, y).any()


def test_a_spike_and_a_flag_among_a_million_are_drawn_and_zooming_reaches_samples(show, qtbot):
    x, y = np.arange(1e6), np.zeros(1_000_000)
    y[654_321], y[123_457] = 1e-9, np.nan
    panel = show(Line("t", "x", "y"), x=x, y=y)
    qtbot.waitUntil(lambda: len(panel.item.curves[0].y.values) == len(y), timeout=60_000)
    for _ in range(3):  # the layout settles as it is painted
        qtbot.wait(1)
        panel.grab()
    upper = pixels(panel.canvas.grab().toImage())[:150]
    red, blue = (upper >> 16 & 255).astype(int), (upper & 255).astype(int)
    spike, mark = np.flatnonzero((blue - red > 90).any(axis=0)), np.flatnonzero((red - blue > 90).any(axis=0))
    for columns, at in ((spike, 654_321), (mark, 123_457)):
        assert abs(columns.mean() - panel.box.mapViewToScene(QPointF(at, 0)).x()) < 2
    assert len(panel.item.visible()[0][1]) < 20_000 and "flagged" in panel.legend.text()
    panel.box.setXRange(654_311, 654_331, padding=0)
    _, shown_x, shown_y = panel.item.visible()[0]
    np.testing.assert_array_equal(shown_x, x[654_310:654_333])
    np.testing.assert_array_equal(shown_y, y[654_310:654_333])


def test_axes_have_prefixes_a_log_scale_a_read_out_and_keys(show, qtbot):
    panel = show(Line("t", "gate", "i"), {"gate": "V", "i": "A"}, gate=[0, 0.02, 0.04], i=[-1e-12, 1e-9, 3e-8])
    assert (panel.x_axis.labelText, panel.y_axis.labelText) == ("Gate (mV)", "i (nA)")
    assert panel.y_axis.tickStrings([1e-8, 2e-8], 1, 1e-8) == ["10", "20"]
    with qtbot.waitSignal(panel.pointed) as pointed:
        panel.canvas.scene().sigMouseMoved.emit(panel.box.mapViewToScene(QPointF(0.021, 4e-9)))
    assert pointed.args == ["Gate = 20 mV,  i = 1 nA"]
    qtbot.mouseClick(panel.log_y_tool, Qt.LeftButton)
    np.testing.assert_allclose(panel.item.curves[0].y.values, np.log10([1e-12, 1e-9, 3e-8]))
    assert panel.y_axis.labelText == "|i|" and panel.y_axis.tickStrings([-12, -8], 1, 1) == ["1 pA", "10 nA"]
    panel.grab()
    width = np.ptp(panel.box.viewRange()[0])
    qtbot.keyClick(panel.log_y_tool, Qt.Key_Plus)
    assert np.ptp(panel.box.viewRange()[0]) == pytest.approx(width / 2)


def test_groups_grow_by_text_or_number_and_their_names_stay_text(show):
    words = np.array(["<b>", "01", "<b>", "01", "1"], object)
    panel = show(Line("t", "x", "y", by="word"), x=[0, 1], y=[5.0, 6.0], word=words[:2])
    panel.draw({"": Arrays({"x": np.arange(5), "y": np.arange(5.0, 10), "word": words}, {})})
    assert {c.label: list(c.y.values) for c in panel.item.curves} == {"<b>": [5, 7], "01": [6, 8], "1": [9]}
    assert "&lt;b&gt;" in panel.legend.text()
    panel = show(Line("t", "x", "y", by="v"), {"v": "V"}, x=np.arange(900), y=np.ones(900), v=np.arange(900) / 1e3)
    assert [curve.label for curve in panel.item.curves][1::398] == ["1 mV", "the rest"]


def test_a_heat_map_takes_the_later_row_and_a_confusion_matrix_adds_up(show):
    panel = show(HeatMap("t", "x", "y", "z"), {"z": "A"}, x=[0.2, 0.1, 0.2], y=["b", "a", "b"], z=[1e-9, 2e-9, 3e-9])
    np.testing.assert_array_equal(panel.cells.image, [[np.nan, 2e-9], [3e-9, np.nan]])
    assert panel.text_at(0.21, 0.1) == "x = 0.2,  y = b,  z = 3 nA"
    panel = show(Confusion("t", count="n"), true=["ih", "ah", "ih"], predicted=["ah", "ah", "ah"], n=[2, 5, 1])
    assert panel.y_axis.names == ["ah", "ih"] and panel.cells.image.T.tolist() == [[5, 0], [3, 0]]


@pytest.mark.parametrize(
    "values", [[], [np.nan], [0.0, 0.0], [1e308, 1e-308], [1j], [True], ["a", "b"], [[1, 2], [3, 4]]]
)
def test_odd_columns_are_drawn_without_an_error(show, values):
    for plot in (Line("t", "a", "b"), Line("t", "a", "b", log_x=True, log_y=True, style="both"), HeatMap("t", *"aab")):
        panel = show(plot, a=values, b=values)
        assert (panel.notice == "No data") == (not values)


@pytest.mark.linux
@pytest.mark.parametrize("fault", ["library", "platform"])
def test_where_qt_cannot_start_the_packages_are_named(fault):
    environment = os.environ | {"QT_QPA_PLATFORM": "absent"}
    if fault == "library":
        Path("PyQt5.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    ended = subprocess.run([sys.executable, "-m", "labrc", "gui"], env=environment, capture_output=True, text=True)
    assert ended.returncode == 2 and "apt install libgl1" in ended.stderr
    assert ("libGL.so.1" if fault == "library" else "absent") in ended.stderr


@pytest.mark.usefixtures("dressed")
def test_points_that_coincide_can_both_be_seen(show):
    panel = show(Line("t", "x", ("score", "control"), style="points"), x=[0.0, 1], score=[1.0, 1], control=[1.0, 1])
    drawn = pixels(panel.item.getViewWidget().grab().toImage())
    assert min([(drawn == curve.colour.rgb()).sum() for curve in panel.item.curves]) > 20


def test_dense_traces_are_painted_with_their_spikes_and_their_gaps(show, monkeypatch):
    x, y = np.arange(40_000.0), np.tile([-1.0, 1.0], 20_000)
    y[30_001], y[10_000:14_000] = 3.0, np.nan
    panel, pictures = show(Line("t", "x", "y"), x=x, y=y), []
    for most in (np.inf, 0):
        monkeypatch.setattr("labrc_gui.plots.curves._MOST_STROKED_PIXELS", most)
        panel.grab()
        pictures.append(pixels(panel.canvas.grab().toImage()) == panel.item.curves[0].colour.rgb())
    stroked, banded = (each.sum(axis=0) for each in pictures)
    assert stroked.max() > 1.9 * np.median(stroked) > 200
    assert abs(banded.max() - stroked.max()) <= 2 and np.count_nonzero(np.abs(banded - stroked) > 2) <= 6
