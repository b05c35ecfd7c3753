"""Held levels, current sources and readings in compliance, in the window and its pictures."""

from pathlib import Path

import numpy as np
import pytest
from PyQt5.QtWidgets import QApplication

import labrc
from labrc import Line
from labrc.batch import RunStep
from labrc.figures import Arrays
from labrc_gui import checks
from labrc_gui.pages.setup import _outlook
from labrc_gui.plots.board import Board, panel_for
from labrc_gui.plots.shots import recorded_traces
from labrc_gui.runview import describe
from labrc_gui.terminals import Terminals, limits_of
from support.sources import OHMIC, current_source_bench


def test_marked_points_get_rings_as_they_come(qtbot):
    qtbot.addWidget(panel := panel_for(Line("t", "x", "y", marks="limited")))
    columns = {"x": np.arange(6.0), "y": np.arange(6.0), "limited": np.array([0, 0, 1, 1, 0, 0], bool)}
    panel.show()
    for rows in (2, 4, 6):
        panel.draw({"": Arrays({name: values[:rows] for name, values in columns.items()}, {})})
        panel.grab()
        assert ("in compliance" in panel.legend.text()) == (rows > 2)
    panel.item.getViewBox().setXRange(0, 5)
    ((curve, x, _),) = panel.item.rings()
    assert (x.tolist(), curve.y.values.tolist()) == ([2, 3], [0, 1, 2, 3, 4, 5])


def test_raw_readings_in_compliance_are_drawn_and_not_crossed_out(qtbot):
    with labrc.connect("sim-sefet", sim=OHMIC) as bench:
        bench.play(labrc.sweep("drain", 0, 1, 5, read="drain", compliance={"drain": 6e-6}))
    qtbot.addWidget(board := Board(""))
    board.show_runs({"": bench.run})
    (panel,) = board.panels
    assert panel.item.curves[0].y.values[-2:] == pytest.approx(6e-6)
    assert "in compliance" in panel.legend.text() and "flagged" not in panel.legend.text()


def test_a_level_that_is_held_between_shots_is_not_called_rest(qtbot):
    with labrc.connect(current_source_bench(), sim=OHMIC) as bench:
        qtbot.addWidget(table := Terminals(bench.terminals))
        bench.hold(drain="1 uA")
        table.show_run(bench.run)
        assert [label.text() for label in table.levels.values()] == ["rest, 0 V", "held, 1 µA"]
        assert "Holding drain = 1 µA" in describe(bench.run)
    table.show_run(bench.run)
    assert table.levels["drain"].text() == "rest, 0 A"
    assert limits_of(bench.terminals["drain"]) == "-1 mA to 1 mA, sharp edges, compliance 2 V"


def test_a_shot_is_drawn_from_its_baseline_and_only_as_far_as_it_went():
    with labrc.connect(current_source_bench(), sim=OHMIC) as bench:
        bench.hold(gate=1)
        bench.play(labrc.sweep("drain", 0, 1e-5, 11, read="drain", until=labrc.Above("drain", 0.45)))
    levels = recorded_traces(bench.run, bench.run.shot(0)).levels
    assert (levels.units["drain"], levels.read("drain").max()) == ("A", pytest.approx(5e-6))
    assert (levels.read("gate") == 1).all()


def test_the_outlook_has_the_units_and_the_remarks_of_the_dry_run():
    with Path(bench := current_source_bench()).open("a") as file:
        file.write("trip_clipping = true\n")
    outlook = _outlook(checks.check(RunStep(run="iv-sweep", bench=bench, parameters={"terminal": "drain"})))
    assert "drain: -1 µA to 1 µA" in outlook and "trip of drain: noticed" in outlook


def test_the_field_hold_reaches_the_preview_the_command_and_the_run(desk):
    desk.set_up("dnpu-sample", points=50)
    desk.type(desk.setup.settings.hold, "e7=200 mV")
    desk.settle()
    assert (desk.setup.accepted.traces.levels.read("e7") == 0.2).all()
    desk.click(desk.setup.copy)
    desk.settle()
    assert "--hold e7=0.2" in QApplication.clipboard().text()
    desk.run()
    assert desk.finish().shot(0).baseline == {"e7": 0.2}
    desk.set_up("iv-sweep")
    assert not desk.setup.settings.hold.isEnabled() and "e7" not in desk.setup.accepted.estimate.spans


def test_the_window_follows_a_connection_and_does_not_pretend_to_stop_it(desk):
    with labrc.connect("sim-sefet") as bench:
        bench.hold(gate=0.3)
        desk.dispatcher.follow(bench.run)
        desk.until(lambda: desk.window.controls.state.text() == "connect: holding gate = 300 mV")
        desk.click(desk.window.controls.stop)
        assert "Nothing was stopped" in desk.window.notice.text.text()
        assert "holding" in desk.window.controls.state.text() and not desk.window.controls.pause.isEnabled()
    assert desk.finish().status == "finished"
