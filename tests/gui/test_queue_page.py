"""The page of the queue, with no run process."""

from pathlib import Path

import pytest
from PyQt5.QtCore import Qt

import labrc
from labrc.batch.queue.file import read_queue
from labrc.batch.queue.steps import Repeat, RunStep, Wait
from labrc_gui.dispatcher import Entry
from labrc_gui.ranges import RangeDialog, spaced


def test_a_queued_simulation_whose_file_became_hardware_is_not_run(desk, launched, hardware):
    desk.dispatcher.set_pending([Entry(RunStep(run="monitor", bench=str(hardware)), "simulated") for _ in range(2)])
    desk.dispatcher.set_going(True)
    assert not launched and len(desk.dispatcher.pending) == 1 and "now hardware" in desk.window.notice.text.text()


def test_a_queue_is_built_reordered_saved_and_loaded(desk, launched):
    page = desk.window.queue
    desk.set_up("iv-sweep", points=11)
    desk.type(desk.setup.settings.note, "finished")
    desk.click(desk.setup.add_range)
    dialog = desk.window.findChild(RangeDialog)
    desk.pick(dialog.parameter, "Last level (V or A)")
    dialog.count.setValue(3)
    for last in ("3", "0.3"):
        desk.type(dialog.first, "0.1")
        desk.type(dialog.last, last)
        desk.click(dialog.add)
        desk.settle()
        assert len(desk.dispatcher.pending) == 3 or "stop = 1.55" in dialog.remark.text()
    desk.focus()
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


def test_ranges_have_no_stray_digits():
    assert spaced("-0.3", "0.3", 7, log=False, whole=False) == [-0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3]
    assert spaced("1e-15", "1", 2, log=True, whole=False) == [1e-15, 1.0]
    assert spaced("1", "3", 9, log=False, whole=True) == [1, 2, 3]
    for first, log in (("0", True), ("1,5", False), ("inf", False)):
        with pytest.raises(labrc.Refused):
            spaced(first, "2", 3, log=log, whole=False)
