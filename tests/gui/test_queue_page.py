"""The page of the queue, with no run process."""

from pathlib import Path

import pytest
from PyQt5.QtCore import QEvent, QPoint, Qt
from PyQt5.QtGui import QMouseEvent
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QApplication

from labrc.batch.queue.file import read_queue
from labrc.batch.queue.steps import Ask, Repeat, RunStep, Wait, repeat_counts
from labrc.batch.queue.sweep_step import SweepStep
from labrc_gui.dispatcher import Entry


def test_a_queued_simulation_whose_file_became_hardware_is_not_run(desk, launched, hardware):
    desk.dispatcher.set_pending([Entry(RunStep(run="monitor", bench=str(hardware)), "simulated") for _ in range(2)])
    desk.dispatcher.set_going(True)
    assert not launched and len(desk.dispatcher.pending) == 1 and "now hardware" in desk.window.notice.text.text()


def test_a_queue_is_built_reordered_saved_and_loaded(desk, launched):
    page = desk.window.queue
    desk.set_up("iv-sweep", points=11)
    desk.type(desk.setup.settings.note, "finished")
    for last in ("0.1", "0.2", "0.3"):
        desk.type(desk.setup.form.fields["stop"].input, last)
        desk.click(desk.setup.add)
        desk.settle()
    desk.page(3)
    desk.select(page.list, 2)
    desk.key(Qt.Key_Up, Qt.ControlModifier)
    desk.select(page.list, 0)
    desk.key(Qt.Key_Delete)
    page.seconds.setValue(0)
    desk.click(page.wait)
    desk.select(page.list, 1, 2)
    desk.click(page.repeat)
    desk.click(page.save)
    desk.answer_dialog(Path("night.toml"))
    first, second, *rest = read_queue(Path("night.toml"))
    assert [first.parameters, second.parameters] == [{"points": 11, "stop": 0.3}, {"points": 11, "stop": 0.2}]
    assert rest == [Wait(wait=0), Repeat(repeat=2, steps=2)]

    desk.dispatcher.set_pending([])
    page.load(Path("night.toml"))
    desk.settle()
    assert not launched
    desk.click(page.go)
    desk.until(lambda: not desk.dispatcher.going)
    assert [words[words.index("--stop") + 1] for words in launched] == ["0.3", "0.2", "0.2"]
    assert [entry.status for entry in desk.dispatcher.done] == ["finished"] * 5


@pytest.mark.parametrize(
    ("kind", "outcome", "runs"),
    [("simulated", "failed", 2), ("simulated", "aborted", 1)]
    + [("hardware", outcome, 1) for outcome in ("failed", "aborted", "refused", "interrupted")]
    + [("own", "failed", 1), ("hardware", "finished", 2)],
)
def test_the_queue_waits_after_a_mishap_on_hardware(desk, launched, kind, outcome, runs):
    desk.dispatcher.set_pending([Entry(RunStep(run="monitor", note=note), kind) for note in (outcome, "finished")])
    desk.dispatcher.set_going(True)
    desk.until(lambda: not desk.dispatcher.going)
    assert len(launched) == runs and len(desk.dispatcher.pending) == 2 - runs


def drag(view, row, to_row, *, below):
    start = view.visualRect(view.model().index(row, 0)).center()
    end = view.visualRect(view.model().index(to_row, 0)).center() + QPoint(0, 6 if below else -6)
    QTest.mousePress(view.viewport(), Qt.LeftButton, pos=start)
    QApplication.sendEvent(
        view.viewport(), QMouseEvent(QEvent.MouseMove, end, Qt.NoButton, Qt.LeftButton, Qt.NoModifier)
    )
    QTest.mouseRelease(view.viewport(), Qt.LeftButton, pos=end)


def test_waiting_steps_are_dragged_but_never_above_those_that_are_done(desk):
    dispatcher, view = desk.dispatcher, desk.window.queue.list
    dispatcher.done = [Entry(Wait(wait=9), status="finished")]
    dispatcher.set_pending([Entry(Wait(wait=number)) for number in (1, 2, 3, 4)])
    desk.page(3)
    drag(view, 1, 3, below=True)
    assert [entry.step.wait for entry in dispatcher.pending] == [2, 3, 1, 4]
    desk.select(view, 2, 4)
    drag(view, 4, 0, below=False)
    assert [entry.step.wait for entry in view.rows.items] == [9, 3, 4, 2, 1]
    desk.select(view, 2)
    assert [entry.step.wait for entry in view.chosen] == [4]


def test_a_waiting_run_is_edited_in_its_place_and_does_not_start_meanwhile(desk, launched):
    dispatcher, page = desk.dispatcher, desk.window.queue
    step = RunStep(
        run="iv-sweep", bench="sim-cryostat", parameters={"points": 11, "when": "T<300"}, set={"T": 280}, seed=4
    )
    dispatcher.set_pending([Entry(step), Entry(Ask(ask="Look."))])
    desk.page(3)
    desk.select(page.list, 0)
    desk.key(Qt.Key_Return)
    dialog = page.dialog
    desk.until(lambda: dialog.checked)
    dispatcher.set_going(True)
    assert not launched and page.list.rows.cells(dispatcher.pending[0])[1] == "being edited"
    assert dialog.conditions["when"].text() == "T<300"
    dialog.conditions["when"].setText("T<299")
    for points, is_refused in (("1", True), ("21", False)):
        desk.type(dialog.form.fields["points"].input, points)
        desk.click(dialog.add)
        desk.settle()
        assert (page.dialog is dialog) == is_refused
    assert dispatcher.current.step.parameters == {"points": 21}
    assert dispatcher.current.step.when == "T<299"
    assert (dispatcher.current.step.seed, dispatcher.current.step.set, len(launched)) == (4, {"T": 280}, 1)

    desk.focus()
    desk.select(page.list, 1)
    desk.click(page.edit)
    page.dialog.setTextValue("Move the probes.")
    page.dialog.accept()
    assert [entry.step for entry in dispatcher.pending] == [Ask(ask="Move the probes.")]


def test_a_batch_varies_devices_a_set_point_and_a_parameter_and_is_saved_and_edited(desk):
    page = desk.window.queue
    Path("chip.csv").write_text("device,x,y\nlow,0,0\nhigh,0,5\n")
    desk.set_up("iv-sweep", "sim-cryostat", points=3)
    dialog = desk.open_batch()
    vary = dialog.vary
    desk.click(vary.load)
    desk.answer_dialog(Path("chip.csv"))
    desk.type(vary.set_points["T"].listed, "290, 9000")
    vary.rows[0].choice.setCurrentText("Points one way")
    values = vary.rows[0].values
    values.way.setCurrentText("Log range")
    desk.type(values.first, "2")
    desk.type(values.last, "10")
    values.count.setValue(3)
    desk.click(dialog.add)
    desk.settle()
    assert "9000" in dialog.remark.text() and not desk.dispatcher.pending
    desk.type(vary.set_points["T"].listed, "290, 280 K")
    desk.click(dialog.add)
    desk.settle()
    (entry,) = desk.dispatcher.pending
    assert page.isVisible() and page.batch.isVisible() and entry.outcomes.cells == {"low": (0, 1), "high": (0, 0)}
    assert [point.label for point in entry.outcomes.points[2:4]] == [
        "low, T = 290 K, points = 10",
        "low, T = 280 K, points = 2",
    ]

    page.save_as(Path("chip.toml"))
    assert read_queue(Path("chip.toml")) == [entry.step]
    desk.focus()
    desk.click(page.edit)
    dialog = page.dialog
    desk.until(lambda: dialog.checked)
    assert dialog.checked.step == entry.step and dialog.outlook.text().startswith("12 runs: 6 on each of 2 devices.")
    desk.type(dialog.vary.devices, "")
    desk.type(dialog.vary.set_points["T"].listed, "280")
    dialog.vary.rows[0].choice.setCurrentIndex(0)
    desk.click(dialog.add)
    desk.settle()
    (entry,) = desk.dispatcher.pending
    assert not entry.is_batch and float(entry.step.set["T"]) == 280


def test_a_resume_on_hardware_names_the_queued_bench_and_asks_if_the_probes_were_moved_since(desk, launched, hardware):
    dispatcher, page = desk.dispatcher, desk.window.queue
    step = RunStep(run="monitor", bench=str(hardware), sample="A1")
    stopped = Entry(step, "hardware", status="aborted", path=Path("cut.h5"), can_resume=True)
    dispatcher.done = [stopped, Entry(Ask(ask="Move the probes to A2."), status="finished")]
    dispatcher.set_pending([])
    desk.page(3)
    desk.select(page.list, 0)
    assert page.resume.text() == "Resu&me on hardware"
    desk.click(page.resume)
    assert "back where they were for monitor on A1" in desk.window.request.text.text() and not launched
    desk.key(Qt.Key_F9)
    assert launched[0][2:6] == ["resume", "cut.h5", "--bench", str(hardware)]


def test_a_pause_that_comes_too_late_for_its_run_holds_the_queue(desk, launched):
    dispatcher = desk.dispatcher
    dispatcher.set_pending([Entry(RunStep(run="monitor", note="finished")) for _ in range(2)])
    dispatcher.set_going(True)
    dispatcher.activity.send("pause")
    desk.finish()
    assert len(launched) == 1 and not dispatcher.going


@pytest.mark.parametrize("is_chip", [False, True])
def test_the_probes_are_asked_back_to_the_waiting_run_after_an_earlier_step_is_resumed(desk, monkeypatch, is_chip):
    dispatcher = desk.dispatcher
    step = SweepStep(run="monitor", devices=["A"]) if is_chip else RunStep(run="monitor", sample="A")
    stopped = Entry(step, "emulated", status="aborted", can_resume=True)
    dispatcher.done = [stopped, Entry(Ask(ask="Move the probes to B."), status="finished")]
    dispatcher.pending = [waiting := Entry(RunStep(run="monitor", sample="B"), "emulated")]
    monkeypatch.setattr(dispatcher, "set_going", lambda _: None)
    dispatcher.resume(stopped)
    *_, resumed, request, last = dispatcher.pending
    assert (resumed.step, last) == (step, waiting)
    assert "Return the probes" in request.title and "monitor on B" in request.title


@pytest.mark.parametrize(
    ("chosen", "button", "repeated"),
    [
        ([2], "remove", ["switching"]),
        ([0], "remove", ["switching", "retention"]),
        ([1, 2], "remove", []),
        ([1], "wait", ["switching", "Wait", "retention"]),
        ([0], "wait", ["switching", "retention"]),
        ([2], "up", ["retention", "switching"]),
        ([2], "down", ["switching"]),
        ([1], "up", ["retention"]),
    ],
)
def test_a_repeat_keeps_its_own_steps_when_the_queue_is_changed(desk, chosen, button, repeated):
    page, dispatcher = desk.window.queue, desk.dispatcher
    steps = [*(RunStep(run=name) for name in ("forming", "switching", "retention")), Repeat(repeat=2, steps=2)]
    dispatcher.set_pending([Entry(step) for step in steps])
    page.list.choose([dispatcher.pending[place] for place in chosen])
    getattr(page, button).click()
    steps = [entry.step for entry in dispatcher.pending]
    assert [step.title.split()[0] for step, n in zip(steps, repeat_counts(steps), strict=True) if n == 2] == repeated
