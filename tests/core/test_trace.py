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
    assert "start of the trace has been discarded" in Trace(tmp_path).violations({})[0]


def judged(folder, terminals=GATE):
    return " ".join(Trace(folder).violations(terminals))


def test_an_empty_trace_is_not_safe(tmp_path):
    assert "gate is not in the trace" in judged(tmp_path)
    assert "trace is empty" in judged(tmp_path, {})
    assert Trace(tmp_path).away(GATE) == ["gate"]


def test_a_driven_terminal_that_was_never_traced_is_not_safe(writer, tmp_path):
    writer.write(0, {"drain": 0})
    assert "gate is not in the trace" in judged(tmp_path)


@pytest.mark.parametrize(("levels", "safe"), [([0, 1, 0], False), ([0, 0.5, 0], False), ([0, 0.25, 0], True)])
def test_an_output_with_no_clock_must_take_an_edge_in_stairs(writer, tmp_path, levels, safe):
    writer.write([0, 1, 2], {"gate": levels})
    assert ("over its slew limit" not in judged(tmp_path)) == safe


def test_a_slow_output_with_no_clock_cannot_save_up_for_a_step(writer, tmp_path):
    writer.write([0, 1, 2], {"gate": [0, 0.09, 0]})
    assert "stepped by 0.09 V" in judged(tmp_path, {"gate": GATE["gate"].model_copy(update={"slew": 1.0})})


def test_the_first_level_is_judged_unless_the_output_was_found_there(writer, tmp_path):
    writer.write(0, {"gate": 2})
    writer.write(0, {"drain": 2}, found=True)
    assert "out of range" in judged(tmp_path) and "stepped by 2 V" in judged(tmp_path)
    assert "drain" not in judged(tmp_path, {"drain": GATE["gate"]})


@pytest.mark.parametrize(("levels", "safe"), [([1.4, 1.2, 1.0], True), ([1.2, 1.4, 1.2], False), ([1.0, 1.2], False)])
def test_an_output_found_outside_its_range_may_only_head_into_it(writer, tmp_path, levels, safe):
    writer.write(range(len(levels)), {"gate": levels}, found=True)
    assert ("out of range" not in judged(tmp_path)) == safe


def test_a_level_that_is_not_a_number_is_neither_in_range_nor_at_rest(writer, tmp_path):
    writer.write([0, 1], {"gate": [0, float("nan")]})
    assert "out of range" in judged(tmp_path)
    assert Trace(tmp_path).away(GATE) == ["gate"]


def test_max_away_is_judged_for_an_output_that_never_came_back(tmp_path):
    writer = TraceWriter(tmp_path, clock := EmulatedClock(realtime=False))
    writer.write([0, 1], {"gate": [0, 0.1]})
    clock.sleep(7)
    writer.close()
    assert "away from rest for 6 s" in judged(tmp_path)


def test_max_away_gets_only_the_slack_of_the_clock_that_timed_it(writer, tmp_path):
    writer.write(0, {"gate": 0})
    writer.write([1, 6.01], {"gate": [0.01, 0]}, period=1e-3)
    assert "max_away" in judged(tmp_path)


def test_what_has_already_happened_is_never_erased(tmp_path):
    writer = TraceWriter(tmp_path, clock := EmulatedClock(realtime=False))
    clock.sleep(3)
    writer.write([0, 1, 2], {"gate": [0, 5, 0]})
    writer.write(0.5, {"gate": 0})
    writer.close()
    assert "out of range" in judged(tmp_path)


def test_a_terminal_that_only_an_earlier_wiring_drove_is_judged(writer, tmp_path):
    writer.write([0, 1], {"gate": [0, 1]})
    read_now = {"gate": GATE["gate"].model_copy(update={"drive": False, "read": 1})}
    assert "stepped by 1 V" in judged(tmp_path, read_now) and "out of range" not in judged(tmp_path, read_now)
    assert Trace(tmp_path).away(read_now) == ["gate"]


def test_a_block_that_could_not_be_written_is_not_passed_over(writer, tmp_path):
    class Full:
        closed = False

        def tell(self):
            raise OSError(28, "No space left on device")

    writer.write(0, {"gate": 0})
    file, writer._file = writer._file, Full()
    writer.write(1, {"gate": 5})
    writer._file = file
    writer.write(2, {"gate": 0})
    assert "could not be written" in judged(tmp_path)
