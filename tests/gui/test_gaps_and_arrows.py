"""A `Line`'s gaps, arrowheads and other signs."""

import numpy as np
import pytest

from labrc import Line
from labrc.figures import Arrays
from labrc_gui.plots.board import panel_for


def drawn(qtbot, plot, stops, **columns):
    panel = panel_for(plot)
    qtbot.addWidget(panel)
    panel.resize(800, 500)
    panel.show()
    for stop in stops:
        panel.draw({"": Arrays({name: np.asarray(values)[:stop] for name, values in columns.items()}, {})})
    return panel


@pytest.mark.parametrize("stops", [[6], [2, 4, 6], [1, 3, 5, 6]])
def test_a_gap_breaks_its_own_curve_however_the_rows_came(qtbot, stops):
    columns = {"t": [1, 2, 9, 10, 1, 2], "y": [6.0, 5, 4, 3, 2, 1], "gap": [0, 0, 7, 0, 0, 0], "v": [0] * 4 + [1] * 2}
    plot = Line("table", "t", "y", "v", marks="ring", gaps="gap")
    panel = drawn(qtbot, plot, stops, **columns, ring=[0, 0, 0, 1, 0, 0])
    broken, whole = panel.item.curves
    np.testing.assert_array_equal(broken.y.values, [6, 5, np.nan, 4, 3])
    np.testing.assert_array_equal(broken.ringed.values, [np.nan] * 4 + [3])
    assert (broken.gaps, whole.gaps, whole.y.values.tolist()) == ([(2, 9)], [], [2, 1])
    assert "gap" in panel.legend.text() and "flagged" not in panel.legend.text()
    shaded = panel.grab().toImage()
    broken.gaps.clear()
    assert panel.grab().toImage() != shaded


def test_arrowheads_are_drawn_only_when_asked_for(qtbot):
    angle = np.linspace(0, 2 * np.pi, 50)
    plain, same, with_arrows = (
        drawn(qtbot, Line("table", "x", "y", arrows=arrows), [50], x=np.cos(angle), y=np.sin(angle)).grab().toImage()
        for arrows in (False, False, True)
    )
    assert plain == same != with_arrows


def test_the_window_shows_fits_error_bars_thresholds_and_events(qtbot):
    plot = Line("t", "x", "y", style="points", fits="f", errors="e", thresholds={"goal": 50.0}, events={"alarm": "a"})
    panel = drawn(qtbot, plot, [1, 3], x=[0, 1, 2], y=[1.0, 2, 3], f=[1.0, 2, 4], e=[0.5] * 3, a=[0, 1, 0])
    panel.grab()
    data, fit = panel.item.curves
    assert (fit.style, fit.colour, data.bars[2].tolist()) == ("fit", data.colour, [2, 2.5, 3.5])
    assert [guide.positions for guide in panel.item.guides] == [(50,), (1,)] and panel.box.viewRange()[1][1] > 50
    assert all(word in panel.legend.text() for word in ("goal", "alarm", "fit", "standard deviation"))
