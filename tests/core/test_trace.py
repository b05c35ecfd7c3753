import pytest

from labrc import Terminal
from labrc.hardware import trace
from labrc.hardware.emulation import EmulatedClock
from labrc.hardware.trace import Trace, TraceWriter, where_left

GATE = {"gate": Terminal(instrument="smu", drive=1, range=(-1, 1), slew=100.0, max_away=5.0)}


@pytest.fixture
def writer(tmp_path):
    writer = TraceWriter(tmp_path, EmulatedClock(realtime=False))
    yield writer
    writer.close()


@pytest.mark.parametrize(
    ("times", "levels", "broken"),
    [
        ([0, 1, 1.01, 2, 2.01], [0, 0.5, 1, 0.5, 0], None),
        ([0, 1, 2, 3], [0, 0.6, 1.2, 0.6], "out of range"),
        ([0, 1, 1.001], [0, 0.5, 0], "over its slew limit"),
        ([0, 1, 2], [0, 1, -1], "stepped by 2 V"),
        ([0, 1, 7], [0, 0.5, 0], "max_away"),
    ],
)
def test_each_limit_is_judged(writer, tmp_path, times, levels, broken):
    writer.write(times, {"gate": levels}, period=0.01)
    found = Trace(tmp_path).violations(GATE)
    assert [broken in text for text in found] == ([True] if broken else [])
    assert Trace(tmp_path).away(GATE) == (["gate"] if levels[-1] else [])


def test_a_later_write_erases_what_was_still_to_come(writer, tmp_path):
    writer.write([0, 1, 2, 3], {"gate": [0, 1, -1, 0], "drain": [0, 0, 1, 0]})
    writer.write(1.5, {"gate": 1})
    found = Trace(tmp_path)
    assert (found.final("gate"), found.at("gate", 2.5), found.at("drain", 2.5)) == (1, 1, 1)


def test_half_a_block_is_ignored_and_a_long_run_keeps_its_end(writer, tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "FILE_BYTES", 1000)
    for second in range(100):
        writer.write(second, {"gate": second})
    *older, last = sorted(tmp_path.glob("trace.*"))
    assert len(older) == 1
    last.write_bytes(last.read_bytes()[:-3])
    assert Trace(tmp_path).final("gate") == where_left(tmp_path)[1]["gate"] == 98
