"""Resume and replay read a run in pieces, and resume knows its instruments by every serial number."""

import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc.runfile import journal
from labrc.runfile.writer import RunWriter
from support.runs import assert_same_table
from support.stairs import Stairs
from support.tracer import Hardware, write_bench

pytestmark = pytest.mark.usefixtures("tracer")


class Wide(Stairs):
    """A megabyte for each shot."""

    waves = labrc.Table(x="")

    def execute(self):
        for shot in range(self.shots):
            if shot == self.shots - 1 and not Path("cut.h5.journal").exists():
                shutil.copy("first.h5.journal", "cut.h5.journal")
            self.bench.play(self.stimulus([1.0]))
            self.record(self.waves, x=np.full(125_000, float(shot)))


def test_a_large_run_is_resumed_in_less_memory_than_it_takes_on_disk(monkeypatch):
    monkeypatch.setattr("labrc.runfile.indexed.CACHE_BYTES", 1 << 20)
    monkeypatch.setattr("labrc.replaying.changes._BLOCK_BYTES", 1 << 20)
    monkeypatch.setattr(journal, "BATCH_BYTES", 1 << 20)
    labrc.run(Wide, bench=write_bench(), out="first.h5", shots=40)
    tracemalloc.start()
    try:
        run = labrc.resume("cut.h5", procedure=Wide)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (run.shots, run.table("waves").rows) == (40, 5_000_000)
    assert peak < 30e6


def test_a_journal_read_on_demand_gives_what_its_file_does(monkeypatch):
    monkeypatch.setattr("labrc.runfile.indexed.CACHE_BYTES", 0)
    monkeypatch.setattr(journal, "BATCH_BYTES", 300)
    writer = RunWriter(Path("run.h5"), {"procedure": "test"})
    table = writer.table("tables/t", {"x": "V", "late": "", "text": "", "vector": "A", "never": ""})
    for row in range(60):
        late = {"late": 1.5} if 20 < row < 40 else {}
        table.append({"x": row if row < 30 else row / 2, "text": "µ" * row, "vector": np.full((1, 2), row), **late})
    shutil.copy("run.h5.journal", "cut.h5.journal")
    writer.close("finished")
    whole, cut = labrc.open_run("run.h5").table("t"), labrc.open_run("cut.h5", repair=False).table("t")
    assert_same_table(whole, cut)
    assert cut.read("x", 25, 33).tolist() == whole["x"][25:33].tolist()
    labrc.open_run("cut.h5")  # which rebuilds the file, and takes the journal away
    assert_same_table(whole, cut)


@pytest.mark.parametrize(
    "identity",
    [
        lambda serial: {"outputs": {"name": "Mod1", "serial": serial}},
        lambda serial: {"modules": [{"board": {"serial_number": serial}}]},
    ],
)
def test_resume_notices_a_serial_number_at_any_depth(monkeypatch, identity):
    opened, found = Hardware.open, identity(1234)
    monkeypatch.setattr(Hardware, "open", lambda self, terminals: opened(self, terminals) | found)
    with pytest.raises(ZeroDivisionError):
        labrc.run(Stairs, bench=write_bench(driver="hardware"), out="old.h5", mishap="bug")
    Path("mended").touch()
    found = identity(5678)
    with pytest.raises(labrc.Refused, match=r"serial.* 1234 in this run, and now has 5678"):
        labrc.resume("old.h5", procedure=Stairs, bench="bench.toml")
    found = identity(1234) | {"firmware": "newer"}
    assert labrc.resume("old.h5", procedure=Stairs, bench="bench.toml").status == "finished"
