"""The figures of docs/speed.md. With no screen, set QT_QPA_PLATFORM=offscreen.

python benchmarks/gui.py [refresh] [curves] [streaming] [memory] [start] [stop]
"""

from __future__ import annotations

import contextlib
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import labrc
from labrc import registry
from labrc_gui.start import application

SIZE, NEW_ROWS = (1000, 560), 100
START = """
import os, time
from labrc_gui import start
begin = start.application
def watched(**settings):
    from PyQt5.QtCore import QTimer
    app, marks = begin(**settings), []
    def look():
        (window,) = [each for each in app.topLevelWidgets() if hasattr(each, "setup")]
        if not marks or window.setup.accepted:
            marks.extend([time.time(), sum(os.times()[:4])])
        if len(marks) == 4:
            print(*marks, flush=True)
            os._exit(0)
    watched.timer = QTimer(timeout=look)
    watched.timer.start(10)
    return app
start.application = watched
from labrc.cli import cli
cli(["gui"])
"""


def signal(start: int, stop: int, phase: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """A slow wave with 5 % of noise on it, read once a millisecond."""
    time = np.arange(start, stop) * 1e-3
    return time, 1e-9 * (np.sin(np.sqrt(time) + phase) + np.random.default_rng(start).normal(0, 0.05, len(time)))


def timed(grow, take_in, widget, repeats: int) -> tuple[float, float]:
    """Median CPU milliseconds to take new rows in, and to do that and paint."""
    times = []
    for _ in range(repeats + 1):
        grow()
        began = time.thread_time()
        take_in()
        taken = time.thread_time()
        widget.grab()
        times.append((taken - began, time.thread_time() - began))
    return tuple(1e3 * statistics.median(each) for each in zip(*times[1:], strict=True))


def shown(widget):
    widget.resize(*SIZE)
    widget.show()
    application(screen=True).processEvents()
    return widget


def labrc_refresh(rows: int) -> tuple[float, float]:
    from labrc.runfile.writer import RunWriter
    from labrc_gui.plots.board import Board

    plot = labrc.Line("trace", "time", "current")
    writer = RunWriter(Path(f"{rows}.h5"), {"procedure": "benchmark", "plots": [plot.to_json()]})
    table = writer.table("tables/trace", {"time": "s", "current": "A"})

    def grow(count: int = NEW_ROWS) -> None:
        table.append(dict(zip(table.units, signal(table.rows, table.rows + count), strict=True)))

    grow(rows)
    run, board = labrc.open_run(writer.path), shown(Board(""))
    board.show_runs({"": run})
    application(screen=True).processEvents()
    times = timed(grow, lambda: (run.refresh(), board.show_runs({"": run})), board, 21)
    writer.close("finished")
    return times


def pymeasure_refresh(rows: int) -> tuple[float, float]:
    import pyqtgraph as pg
    from pymeasure.display.curves import ResultsCurve
    from pymeasure.experiment import Procedure, Results

    class Trace(Procedure):
        DATA_COLUMNS = ["time", "current"]

    results, written = Results(Trace(), f"{rows}.csv"), [0]

    def grow(count: int = NEW_ROWS) -> None:
        with Path(results.data_filename).open("a") as file:
            np.savetxt(file, np.column_stack(signal(written[0], written[0] + count)), "%.9g", ",")
        written[0] += count

    grow(rows)
    widget = shown(pg.PlotWidget())
    widget.addItem(curve := ResultsCurve(results, "time", "current", pen=pg.mkPen("b", width=1), antialias=False))
    times = timed(grow, curve.update_data, widget, 5)
    assert len(curve.xData) == written[0]
    return times


def refresh() -> None:
    """A live plot takes in 100 new rows from the run's file, and is painted."""
    application(screen=True)
    times = {(each, rows): each(rows) for rows in (10**4, 10**6) for each in (labrc_refresh, pymeasure_refresh)}
    for (each, rows), (taken, painted) in times.items():
        print(f"{each.__name__} at {rows:,} rows: {taken:.2f} ms to take in, {painted:.1f} ms with painting")
    ours, theirs, small = times[labrc_refresh, 10**6], times[pymeasure_refresh, 10**6], times[labrc_refresh, 10**4]
    for part, name in enumerate(("taking in", "with painting")):
        print(f"{name}: {theirs[part] / ours[part]:.0f} times PyMeasure; 1e6 over 1e4: {ours[part] / small[part]:.2f}")


def curves() -> None:
    """Eight curves of ten million points, whose rows are computed as they are read."""
    application(screen=True)
    from labrc_gui.plots.lines import LinePanel

    names = tuple("abcdefgh")

    def read(name: str, start: int, stop: int) -> np.ndarray:
        return np.arange(start, stop) * 1e-3 if name == "time" else signal(start, stop, names.index(name))[1]

    source = SimpleNamespace(rows=10**7, units={"time": "s", **dict.fromkeys(names, "A")}, read=read)
    panel = shown(LinePanel(labrc.Line("trace", "time", names)))
    panel.draw({"": source})

    def grow() -> None:
        source.rows += NEW_ROWS

    for view in ("whole", "a hundredth"):
        times = timed(grow, lambda: panel.draw({"": source}), panel, 9)
        print(f"8 curves of 1e7 points, {view} in view: {times[1]:.1f} ms")
        panel.box.setXRange(5000, 5100)


def carry_out(words: list[str]) -> None:
    from labrc.cli import cli

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        cli(words, standalone_mode=False)


def open_window():
    from labrc_gui.look import dress
    from labrc_gui.window import Window

    dress(application(screen=True))
    window = Window()
    window.resize(1366, 768)
    window.show()
    until(lambda: window.setup.procedure and window.checker.idle)
    return window


def until(condition) -> None:
    from PyQt5.QtTest import QTest

    while not condition():
        QTest.qWait(2)


def time_a_run(procedure: str, parameters: dict, folder: Path) -> float:
    """Wall seconds from the start of a run in the window until it has finished and is drawn."""
    application(screen=False)
    from PyQt5 import sip

    from labrc.batch.queue.steps import RunStep
    from labrc_gui import checks

    window = open_window()
    entry = checks.entry_for(RunStep(run=procedure, parameters=dict(parameters), seed=1, out=str(folder)))
    window.turn_to(window.live)
    began = time.perf_counter()
    window.dispatcher.start(entry, alone=True)
    until(lambda: not window.dispatcher.current)
    window.grab()
    seconds = time.perf_counter() - began
    window.close()
    sip.delete(window)
    assert entry.status == "finished", entry.cause
    return seconds


def memory() -> None:
    """The window's memory over 500 queued runs, of two procedures in turn, with the live plots on show.

    One resident process does the runs, to spare the time of starting 500. The window follows each through its file.
    """
    application(screen=True)
    import psutil

    from labrc.batch.queue.steps import Repeat, RunStep
    from labrc_gui import checks
    from labrc_gui.activity import Activity

    steps = [
        RunStep(run="iv-sweep", bench="sim-sefet", parameters={"points": 2000}, out="runs"),
        RunStep(run="pulse-stream", parameters={"bits": 2, "repeats": 2}, out="runs"),
        Repeat(repeat=250),
    ]
    with ProcessPoolExecutor(1, get_context("spawn")) as resident:

        def launch(path: Path, arguments: list[str]) -> Activity:
            activity, future = Activity(path), resident.submit(carry_out, arguments[2:])
            activity.process = SimpleNamespace(poll=lambda: 0 if future.done() else None)
            return activity

        launching, Activity.launch = vars(Activity)["launch"], launch
        window = open_window()
        window.turn_to(window.live)
        window.dispatcher.set_pending([checks.entry_for(step) for step in steps])
        window.dispatcher.set_going(True)
        for runs in (50, 500):
            until(lambda runs=runs: len(window.dispatcher.done) >= runs)
            print(f"after {runs} runs: {psutil.Process().memory_info().rss / 1e6:.1f} MB")
        Activity.launch = launching
    assert {entry.status for entry in window.dispatcher.done} == {"finished"}
    window.close()


def acquire(folder: str, seconds: int) -> None:
    """In a process of its own: 8 inputs at 1 MS/s each, as in benchmarks/streaming.py."""
    import streaming as card

    os.chdir(folder)
    card.Meter()
    Path("bench.toml").write_text(card.BENCH)
    with labrc.connect("bench.toml", emulate=True, out="run.h5") as bench:
        bench.play(labrc.sampled({}, card.RATE, card.LOADS, samples=seconds * card.RATE))


def lost_samples(run: labrc.Run, count: int) -> int:
    """How many of the samples that the card took are missing from the file, or are not in their places."""
    import streaming as card

    response, right = run.shot(0).response, 0
    for first in range(0, len(response), card.RATE):
        stored = np.array([response.raw[name][first : first + card.RATE] for name in card.LOADS])
        # A card that does not wait for a counter gives each level's reading at the next tick.
        right += np.count_nonzero(stored == card.repeated(first + 1, stored.shape[1]).astype(np.float32))
    return count * len(card.LOADS) - right


def streaming(seconds: int = 30) -> None:
    """The window follows 8 inputs at 1 MS/s from an emulated card in real time. They carry noise of full height.

    A refresh counts only if the plot is painted with samples that it did not have at the one before.
    """
    application(screen=True)
    from PyQt5.QtCore import QEventLoop, QTimer

    from labrc_gui.plots.curves import Curves

    window, paint, refreshes = open_window(), Curves.paint, []

    def counted(item: Curves, *arguments: object) -> None:
        paint(item, *arguments)
        if len(item.curves) == 8 and (latest := item.curves[0].x.values[-1]) > (refreshes[-1][0] if refreshes else 0):
            refreshes.append((latest, time.perf_counter(), time.process_time()))

    Curves.paint = counted
    for tab, name in ((window.live.board, "Plots"), (window.live.shot.parent(), "Raw shot")):
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as card:
            done, path = card.submit(acquire, folder, seconds), Path(folder, "run.h5")
            until(lambda done=done, path=path: done.done() or path.exists())
            refreshes.clear()
            window.open(labrc.open_run(path))
            window.live.tabs.setCurrentWidget(tab)
            loop = QEventLoop()  # which sleeps between events, as the window's own does
            while window.dispatcher.current:
                QTimer.singleShot(500, loop.quit)
                loop.exec()
            if error := done.exception():
                print(f"The acquisition failed: {error}")
            lost = lost_samples(labrc.open_run(path), seconds * 1_000_000)
            window.live.show_runs({})
        _, wall, cpu = np.array(refreshes).T
        thirds = [1e3 * np.median(each) for each in np.array_split(np.diff(cpu), 3)]
        print(
            f"{name}: {(len(wall) - 1) / np.ptp(wall):.1f} refreshes a second, at most {1e3 * np.diff(wall).max():.0f} "
            f"ms apart; the window's CPU time for each is {thirds[0]:.1f} ms in the first third and {thirds[2]:.1f} ms "
            f"in the last; {lost:,} samples lost"
        )
    Curves.paint = paint
    window.close()


def start() -> None:
    """From the command to the window on the screen, and to a checked form with its preview."""
    times = []
    for _ in range(5):
        began = time.time()
        marks = subprocess.run([sys.executable, "-c", START], capture_output=True, text=True, check=True).stdout
        times.append(np.array(marks.split(), float) - [began, 0, began, 0])
    print("window after {:.2f} s ({:.2f} s of CPU), ready to run after {:.2f} s ({:.2f})".format(*np.median(times, 0)))


def stop() -> None:
    """From a click on Stop to the end of the shot, at rest, with the drivers on emulators that keep real time."""
    application(screen=True)
    from labrc.batch.queue.steps import RunStep
    from labrc_gui import checks
    from labrc_gui.activity import in_shot

    window = open_window()
    for template in ("dnpu", "sefet", "pani"):
        Path(bench := f"{template}.toml").write_text(registry.read_toml("templates", template), encoding="utf-8")
        step = RunStep(run="monitor", parameters={"duration": 20}, bench=bench, emulate=True, sim={"realtime": True})
        dispatcher, times = window.dispatcher, []
        for _ in range(3):
            dispatcher.start(entry := checks.entry_for(step))
            until(lambda dispatcher=dispatcher: not dispatcher.current or (dispatcher.run and in_shot(dispatcher.run)))
            time.sleep(1.0)
            assert dispatcher.current and in_shot(dispatcher.run), entry.cause
            began = time.perf_counter()
            window.controls.stop.click()
            while in_shot(dispatcher.run):
                time.sleep(0.002)
                dispatcher.run.refresh()
            times.append(time.perf_counter() - began)
            until(lambda dispatcher=dispatcher: not dispatcher.current)
        print(f"{template}: at rest {max(times):.2f} s after Stop, at worst")
    window.close()


if __name__ == "__main__":
    parts = {each.__name__: each for each in (refresh, curves, streaming, memory, start, stop)}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["LABRC_HOME"] = folder
        for name in sys.argv[1:] or parts:
            parts[name]()
