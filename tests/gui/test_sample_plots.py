"""Sampled shots in the window."""

import numpy as np

import labrc
from labrc.figures import samples
from labrc_gui.plots import shots
from labrc_gui.plots.board import Board


def test_a_recording_is_drawn_as_it_grows_from_few_points_that_keep_its_extremes(qtbot, monkeypatch):
    monkeypatch.setattr(samples, "MOST_VALUES", 3000)
    monkeypatch.setattr(shots, "MOST_STEPS", 500)
    board, scope, drawn = Board(""), shots.ShotBoard(""), []
    for widget in (board, scope):
        qtbot.addWidget(widget)
    levels = np.full(250_000, -0.1)
    levels[200_001] = -2.0

    def look(piece, rows):
        run.refresh()
        board.show_runs({"": run})
        scope.show_traces(traces := shots.recorded_traces(run, run.shot(-1)))
        np.testing.assert_array_equal(traces.readings.read("drain"), piece.raw["drain"][-500:])
        drawn.append(len(board.panels[0].item.curves[0].y.values))

    with labrc.connect("sim-sefet", out="run.h5") as bench:
        run = bench.run
        response = bench.play(labrc.sampled({"drain": levels}, 1e5, "drain"), look)
    (curve,) = board.panels[0].item.curves
    assert len(drawn) > 3
    assert (np.diff(drawn) > 0).all()
    assert drawn[-1] < 4000
    assert curve.y.bounds() == (response["drain"].min(), response["drain"].max())
    assert abs(curve.x.values[np.argmin(curve.y.values)] - 2.0) < 0.011
    assert "samples 249,500 to 250,000" in scope.panels[0].title.text()
