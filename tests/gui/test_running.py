"""Whole runs through the window, each in a process of its own."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from PyQt5.QtCore import Qt

import labrc
from labrc_gui.plots.lines import LinePanel
from labrc_gui.plots.maps import GridPanel
from support.processes import peek, started, wait_for
from support.runs import assert_same_run

ASKS = '''
import labrc

class Asks(labrc.Procedure):
    """Waits for the operator between two shots."""
    default_bench = "sim-sefet"

    def plan(self):
        return labrc.Plan(labrc.plateaus({"drain": -1.0}, 0.1, "drain"), 2)

    def execute(self):
        self.bench.play(self.plan().parts[0].stimulus)
        self.log("Before the <b>question</b>")
        self.report(answer=self.ask("Top up the <nitrogen>."))
        self.bench.play(self.plan().parts[0].stimulus)
'''
PLAIN = '''
import time
from pymeasure.experiment import BooleanParameter, FloatParameter, Procedure

class Ohm(Procedure):
    """A resistor."""
    scaled = BooleanParameter("Scaled", default=False)
    step = FloatParameter("Step", units="V", default=0.1, group_by="scaled")
    DATA_COLUMNS = ["Voltage (V)", "Current (A)"]

    def execute(self):
        for number in range(5):
            self.emit("results", {"Voltage (V)": number * self.step, "Current (A)": number * 1e-6})
        while not self.should_stop():
            time.sleep(0.02)
'''
WINDOW = """
from PyQt5.QtCore import Qt
from PyQt5.QtTest import QTest
from labrc_gui.start import application
app = application(screen=False)
from labrc_gui.window import Window
window = Window()
window.show()
while not window.setup.accepted:
    QTest.qWait(20)
QTest.mouseClick(window.setup.run, Qt.LeftButton)
app.exec()
"""


def drawn(board):
    """How many points each line plot holds."""
    panels = [panel for panel in board.panels if isinstance(panel, LinePanel)]
    return [sum(len(curve.y.values) for curve in panel.item.curves) for panel in panels]


def test_a_genetic_algorithm_gives_what_its_copied_command_gives(desk, qapp, cli):
    desk.set_up("dnpu-gate", generations=4, attempts=1, fresh_sweeps=20)
    desk.pick(desk.setup.form.fields["gate"].input, "and")
    desk.type(desk.setup.settings.seed, 7)
    desk.type(desk.setup.settings.sample, "-B7 <left> it's")
    desk.type(desk.setup.settings.sim, "noise=0.02")
    desk.click(desk.setup.copy)
    desk.settle()
    assert desk.setup.preview.panels and "bench time" in desk.setup.estimate.text()
    desk.run()
    assert desk.window.live.isVisible()
    run = desk.finish()
    assert (run.status, run.parameters["gate"], run.facts["sample"]) == ("finished", "and", "-B7 <left> it's")
    assert all(drawn(desk.window.live.board))
    assert "-B7 <left> it's" in desk.window.live.summary.toPlainText()

    cli(*shlex.split(qapp.clipboard().text())[1:])
    (again,) = set(Path.cwd().glob("*.h5")) - {run.path}
    assert_same_run(run, labrc.open_run(again))


def test_a_pulse_stream_is_watched_paused_aborted_and_resumed(desk):
    window = desk.window
    desk.set_up("pulse-stream", "sim-sefet", "10 × real time", bits=3, repeats=20)
    desk.type(desk.setup.settings.seed, 3)
    desk.click(desk.setup.add)
    desk.settle()
    desk.run()
    desk.until(lambda: desk.dispatcher.run and any(drawn(window.live.board)))
    assert desk.dispatcher.run.status == "running"

    desk.key(Qt.Key_F8)
    desk.until(lambda: "paused at rest" in window.controls.state.text())
    shots = desk.dispatcher.run.shots
    assert window.queue.list.rows.cells(desk.dispatcher.current)[1] == desk.dispatcher.run.state == "paused"
    desk.key(Qt.Key_W, Qt.AltModifier)
    desk.until(lambda: window.live.shot.panels)
    assert window.live.shot.panels[0].title.text() == f"Levels of shot {shots - 1}"
    levels, readings = window.live.shot.panels
    window.grab()
    assert levels.box.viewRange()[0][0] <= 0 < readings.item.curves[0].x.values[0]
    desk.page(1)
    assert window.bench.overview.table.levels["gate"].text() == "rest, 0 V"
    desk.click(window.controls.pause)
    desk.until(
        lambda: desk.dispatcher.run.shots > shots and "rest" not in window.bench.overview.table.levels["gate"].text()
    )

    desk.click(window.controls.stop)
    run = desk.finish()
    assert run.status == "aborted" and len(desk.dispatcher.pending) == 1 and not desk.dispatcher.going

    desk.page(3)
    desk.select(window.queue.list, 1)
    desk.key(Qt.Key_Delete)
    desk.click(window.queue.resume)
    resumed = desk.finish()
    assert resumed.path != run.path
    assert_same_run(resumed, labrc.run("pulse-stream", bits=3, repeats=20, seed=3))


def test_a_pani_training_runs_from_the_queue(desk):
    desk.set_up("pani-train", "sim-pani", max_steps=3)
    desk.click(desk.setup.add)
    desk.settle()
    assert not desk.dispatcher.current
    desk.page(3)
    desk.click(desk.window.queue.go)
    desk.page(4)
    run = desk.finish()
    assert run.status == "finished" and "verdict" in desk.window.live.summary.toPlainText()
    panels = desk.window.live.board.panels
    assert len(panels) == len(run.plots) and drawn(desk.window.live.board)[0]
    assert all(np.isfinite(panel.cells.image).any() for panel in panels if isinstance(panel, GridPanel))


def test_a_killed_window_costs_no_reading_and_the_next_one_finds_the_run(open_desk):
    Path("asks.py").write_text(ASKS)
    first = open_desk()
    first.set_up("iv-sweep", "sim-sefet")
    first.setup.procedures.add_file("asks.py")
    first.settle()
    first.close()
    with subprocess.Popen([sys.executable, "-c", WINDOW]) as window:
        try:
            wait_for(lambda: [path for path in Path.cwd().glob("*.h5") if peek(path)] or window.poll())
        finally:
            window.kill()

    desk = open_desk()
    assert desk.window.live.isVisible()
    desk.until(desk.window.request.isVisible)
    assert desk.window.request.text.text() == "Top up the <nitrogen>."
    desk.key(Qt.Key_G, Qt.AltModifier)
    desk.until(lambda: "Before the <b>question</b>" in desk.window.live.log.toPlainText())
    desk.type(desk.window.request.answer, "full")
    desk.key(Qt.Key_F9)
    run = desk.finish()
    assert (run.status, run.shots, run.results) == ("finished", 2, {"answer": "full"})


def test_it_follows_a_script_and_asks_before_closing(desk):
    with started("run", "monitor", "--bench", "sim-sefet", "--duration", 600, "--pace", 1, "--out", "a.h5") as script:
        desk.window.open(wait_for(lambda: peek(Path("a.h5").absolute()), script))
        desk.until(lambda: any(drawn(desk.window.live.board)))
        for answer, closes in (("Cancel", False), ("&Stop it and close", True)):
            assert not desk.window.close()
            desk.click(next(each for each in desk.window.question.buttons() if each.text().endswith(answer)))
            desk.until(lambda closes=closes: desk.window.isHidden() == closes and not desk.window.question)
        assert script.wait() == 130
    assert labrc.open_run("a.h5").status == "aborted"


def test_an_ordinary_pymeasure_procedure_is_plotted_live_and_counts_as_hardware(desk):
    Path("ohm.py").write_text(PLAIN)
    desk.page(2)
    desk.settle()
    desk.click(desk.setup.browse)
    desk.answer_dialog(Path("ohm.py"))
    desk.settle()
    assert desk.window.banner.word.text() == "HARDWARE" and "hardware" in desk.setup.run.text()
    fields = desk.setup.form.fields
    assert not fields["step"].input.isEnabled()
    fields["scaled"].input.setFocus()
    desk.key(Qt.Key_Space)
    desk.type(fields["step"].input, "0.25")
    desk.run()
    desk.until(lambda: drawn(desk.window.live.board) == [5])
    (panel,) = desk.window.live.board.panels
    assert panel.item.curves[0].x.values[-1] == 1.0 and panel.y_axis.title == "Current"
    desk.key(Qt.Key_F12)
    assert desk.finish().status == "aborted"


def test_stop_while_the_process_starts_applies_nothing(desk):
    desk.set_up("monitor", pace="Real time", duration=600)
    desk.setup.started.connect(desk.window.controls.stop.click)
    desk.key(Qt.Key_F5)
    desk.until(lambda: desk.dispatcher.done)
    assert desk.dispatcher.done[0].status == "aborted" and not list(Path.cwd().glob("*.h5*"))


def test_a_refusal_that_only_the_run_meets_is_shown(desk):
    Path("late.py").write_text(ASKS + "\n    def prepare(self):\n        raise labrc.Refused('No data. Fetch it.')\n")
    desk.set_up("monitor", "sim-sefet")
    desk.setup.procedures.add_file("late.py")
    desk.settle()
    desk.run()
    desk.finish()
    assert desk.window.notice.isVisible() and desk.window.notice.text.text() == "late.py refused. No data. Fetch it."


def test_the_bench_is_checked(desk):
    page = desk.window.bench.overview
    desk.set_up("monitor", "sim-sefet")
    desk.page(1)
    desk.click(page.check)
    desk.finish()
    assert desk.dispatcher.done[-1].status == "finished" and "drain" in page.findings.toPlainText()
