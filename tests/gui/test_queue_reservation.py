import os
import subprocess
import sys

from labrc.batch.queue.steps import Ask, RunStep, Wait
from labrc.bench import BenchFile
from labrc.commands.command_lines import run_arguments
from labrc_gui.checks import ownership_of
from labrc_gui.dispatcher import Entry
from support.pani import template


def test_the_windows_queue_keeps_its_bench_through_a_wait_and_until_it_is_stopped(desk):
    bench, elsewhere = str(template("keithley2400")), dict(os.environ)
    run = RunStep(run="iv-sweep", bench=bench, emulate=True, parameters={"points": 3})
    dispatcher = desk.dispatcher
    dispatcher.set_pending([Entry(run, "emulated"), Entry(Wait(wait=600)), Entry(run, "emulated")])
    dispatcher.set_going(True)
    desk.until(lambda: dispatcher.done)
    assert dispatcher.done[0].status == "finished"

    def another_program():
        return subprocess.run([sys.executable, "-m", "labrc", *run_arguments(run)], env=elsewhere, capture_output=True)

    assert b"is in use by the queue of a labrc window" in another_program().stderr
    dispatcher.stop()
    assert another_program().returncode == 0


def test_a_request_holds_the_queue_until_it_is_answered_and_comes_again_after_a_stop(desk):
    dispatcher, page, strip = desk.dispatcher, desk.window.queue, desk.window.request
    page.request.setText("Move the probes to B2.")
    page.ask.click()
    dispatcher.set_pending([*dispatcher.pending, Entry(Wait(wait=0))])
    dispatcher.set_going(True)
    dispatcher.tick()
    assert (strip.text.text(), strip.isHidden(), len(dispatcher.pending)) == ("Move the probes to B2.", False, 1)
    assert Entry.from_json(dispatcher.preferences.get("queue", [])[0]).step == dispatcher.current.step
    dispatcher.stop()
    assert strip.isHidden()
    dispatcher.set_going(True)
    strip.done.click()
    desk.until(lambda: len(dispatcher.done) == 3)
    assert [entry.status for entry in dispatcher.done] == ["aborted", "finished", "finished"]


def test_nobody_is_asked_to_touch_a_sample_whose_outputs_may_be_away_from_rest(desk, hardware):
    run = RunStep(run="monitor", bench=str(hardware), emulate=True)
    ownership_of(BenchFile.load(hardware), emulate=True).sign("a killed script", wiring="default")
    desk.dispatcher.set_pending([Entry(Ask(ask="Move the probes.")), Entry(run, "emulated")])
    desk.dispatcher.set_going(True)
    assert desk.window.request.isHidden() and "a killed script took" in desk.window.notice.text.text()
    assert len(desk.dispatcher.pending) == 2 and not desk.dispatcher.going
