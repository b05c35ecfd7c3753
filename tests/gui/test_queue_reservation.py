import os
import subprocess
import sys

from labrc.batch.queue.steps import RunStep, Wait
from labrc.commands.command_lines import run_arguments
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
