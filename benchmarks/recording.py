"""Recording and loading beside PyMeasure and QCoDeS, and the cost of a shot beside Bluesky's of a point.

    python benchmarks/recording.py [rows] [commands] [shots] [memory]

It needs the `peers` extra. A row is a time and eight floats. Times are CPU seconds of the whole process, from the start
of a run to its closed file, so labrc's include the thread that writes HDF5. Each is the median of three.
"""

from __future__ import annotations

import contextlib
import inspect
import io
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pymeasure.experiment import IntegerParameter, Procedure, Results, Worker

import labrc

COLUMNS = ["t", *(f"c{number}" for number in range(8))]
BLOCK = dict(zip(COLUMNS, np.random.default_rng(0).random((9, 1000)), strict=True))
ROWS = [dict(zip(COLUMNS, row, strict=True)) for row in np.column_stack(list(BLOCK.values())).tolist()]
MARKS: list[float] = []  # CPU seconds at every 20,000th shot


class Rows(Procedure):
    """An ordinary PyMeasure procedure, which both runners take unchanged."""

    DATA_COLUMNS = COLUMNS
    thousands = IntegerParameter("Thousands of rows", default=1)
    batch = IntegerParameter("In blocks", default=0)

    def execute(self) -> None:
        for _ in range(self.thousands):
            if self.batch:
                self.emit("batch results", BLOCK)
            else:
                for row in ROWS:
                    self.emit("results", row)


def timed(work: Callable[[Path], Any], repeats: int = 3) -> float:
    seconds = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            start = time.process_time()
            work(Path(folder))
            seconds.append(time.process_time() - start)
    return statistics.median(seconds)


def with_pymeasure(folder: Path, **parameters: int) -> Path:
    worker = Worker(Results(Rows(**parameters), str(folder / "rows.csv")))
    worker.start()
    while worker.is_alive():
        time.sleep(0.01)
    return folder / "rows.csv"


def with_qcodes(folder: Path, thousands: int) -> int:
    from qcodes import dataset

    dataset.initialise_or_create_database_at(folder / "rows.db", journal_mode="WAL")
    measurement = dataset.Measurement(exp=dataset.load_or_create_experiment("rows", "none"))
    for name in COLUMNS:
        measurement.register_custom_parameter(name, paramtype="array", setpoints=None if name == "t" else ["t"])
    with measurement.run(in_memory_cache=False) as saver:
        for _ in range(thousands):
            saver.add_result(*BLOCK.items())
    return saver.run_id


def compare(what: str, ours: float, theirs: float, peer: str, count: int, unit: str) -> None:
    rates = f"labrc {count / ours:12,.0f}  {peer} {count / theirs:12,.0f}"
    print(f"{what:22} {rates} {unit}/s   {theirs / ours:5.1f} times", flush=True)


def rows() -> None:
    from qcodes import dataset

    ours = timed(lambda folder: labrc.run(Rows, out=folder, thousands=200))
    theirs = timed(lambda folder: with_pymeasure(folder, thousands=200))
    compare("row by row", ours, theirs, "PyMeasure", 200_000, "rows")
    ours = timed(lambda folder: labrc.run(Rows, out=folder, thousands=3000, batch=1))
    compare("blocks of 1,000", ours, timed(lambda folder: with_qcodes(folder, 3000)), "QCoDeS", 3_000_000, "rows")
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(io.StringIO()):
        run = labrc.run(Rows, out=name, thousands=1000, batch=1).path
        csv, number = with_pymeasure(Path(name), thousands=1000, batch=1), with_qcodes(Path(name), 1000)
        ours = timed(lambda _: dict(labrc.open_run(run).table("results")))
        loads = {
            "PyMeasure": timed(lambda _: Results.load(str(csv), Rows).data),
            "QCoDeS": timed(lambda _: dataset.load_by_id(number).get_parameter_data()),
        }
    for peer, theirs in loads.items():
        compare("load a million rows", ours, theirs, peer, 1_000_000, "rows")


def commands() -> None:
    """Row by row again, as whole programs on the clock, with starting and ending Python on both sides."""
    from measure import measure

    imports = "import time\nfrom pathlib import Path\nimport numpy as np\nfrom pymeasure.experiment import *\n"
    data = f"COLUMNS = {COLUMNS}\nROWS = [dict(zip(COLUMNS, row)) for row in np.random.rand(1000, 9).tolist()]\n"
    for thousands in (100, 1000):
        seconds = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "rows.py").write_text(imports + data + inspect.getsource(Rows))
                script = f"from rows import *\n{inspect.getsource(with_pymeasure)}"
                ours = measure(["-m", "labrc", "run", "rows.py", f"--thousands={thousands}"], folder)
                theirs = measure(["-c", f"{script}\nwith_pymeasure(Path(), thousands={thousands})"], folder)
                assert ours.status == theirs.status == 0
                seconds.append((ours.seconds, theirs.seconds))
        compare(f"{thousands * 1000:,} as a command", *np.median(seconds, 0), "PyMeasure", thousands * 1000, "rows")


class Shots(labrc.Procedure):
    """One point a shot, through the limits and the journal."""

    count = IntegerParameter("Shots", default=1)
    default_bench = "sim-dnpu"

    def plan(self) -> labrc.Plan:
        return labrc.Plan(labrc.plateaus({"e0": 0.5}, read="e3"), self.count)

    def execute(self) -> None:
        for number in range(self.count):
            if number % 20_000 == 0:
                MARKS.append(time.process_time())
            self.bench.play(labrc.plateaus({"e0": 0.5}, read="e3"))


def with_bluesky(folder: Path, points: int) -> None:
    import msgpack
    from bluesky import RunEngine, plans
    from ophyd import Signal

    source, meter, engine = Signal(name="e0", value=0.0), Signal(name="e3", value=0.0), RunEngine()
    with (folder / "documents").open("wb", buffering=0) as file:
        engine(
            plans.scan([meter], source, 0, 0.5, points),
            lambda *document: file.write(msgpack.packb(document, default=str)),
        )


def shots() -> None:
    """Neither side computes a device: ophyd's signals hold a number, and labrc's instrument returns one."""
    from unittest.mock import patch

    from labrc_sim.instrument import SimulatedRack

    reading = labrc.Response(np.ones(1), {"e3": np.zeros(1)}, {"e3": np.zeros(1, np.uint8)})
    with patch.object(SimulatedRack, "fetch", lambda _: labrc.Progress(reading, finished=True)):
        ours = timed(lambda folder: labrc.run(Shots, out=folder, count=10_000)) / 10_000
        MARKS.clear()
        timed(lambda folder: labrc.run(Shots, out=folder, count=100_001), repeats=1)
    theirs = timed(lambda folder: with_bluesky(folder, 1000)) / 1000
    compare("set and read one point", ours, theirs, "Bluesky", 1, "shots")
    print("microseconds a shot, in each fifth of 100,000:", np.round(np.diff(MARKS) / 20_000 * 1e6))


def memory() -> None:
    from measure import measure

    for thousands in (1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            words = ["run", f"{__file__}:Rows", "--thousands", str(thousands), "--batch", "1", "--out", folder]
            print(f"{thousands * 1000:,} rows: peak memory {measure(['-m', 'labrc', *words]).megabytes:.0f} MB")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("rows", "commands", "shots", "memory"):
        {"rows": rows, "commands": commands, "shots": shots, "memory": memory}[part]()
