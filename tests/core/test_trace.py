import pytest

from labrc import Terminal
from labrc.common import VirtualClock
from labrc.hardware import trace
from labrc.hardware.trace import Trace, TraceWriter, where_left

GATE = {"gate": Terminal(instrument="smu", drive=1, range=(-1, 1), slew=100.0, max_away=5.0)}


@pytest.fixture
def writer(tmp_path):
    writer = TraceWriter(tmp_path, VirtualClock())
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
    writer = TraceWriter(tmp_path, clock := VirtualClock())
    writer.write([0, 1], {"gate": [0, 0.1]})
    clock.sleep(7)
    writer.close()
    assert "away from rest for 6 s" in judged(tmp_path)


def test_max_away_gets_only_the_slack_of_the_clock_that_timed_it(writer, tmp_path):
    writer.write(0, {"gate": 0})
    writer.write([1, 6.01], {"gate": [0.01, 0]}, period=1e-3)
    assert "max_away" in judged(tmp_path)


def test_what_has_already_happened_is_never_erased(tmp_path):
    writer = TraceWriter(tmp_path, clock := VirtualClock())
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


def current_source(**keys):
    limits = {"range": (-2e-9, 2e-9), "slew": 1e-6, "compliance": 2.0, "max_away": 5.0}
    return {"drain": Terminal(instrument="smu", drive=1, force="current", **limits | keys)}


@pytest.mark.parametrize(
    ("keys", "levels", "broken"),
    [
        ({}, [0, 0.4e-9, 0], ""),
        ({"slew": "step"}, [0, 2e-9, 0], ""),
        ({"slew": "step"}, [0, 2.1e-9, 0], "2.1e-09 A, out of range"),
        ({}, [0, 0.9e-9, 0], "stepped by 9e-10 A"),
        ({"slew": 1e-9}, [0, 0.4e-9, 0], "stepped by 4e-10 A"),
        ({}, [0, 0.1e-9, 0.1e-9, 0], "max_away"),
    ],
)
def test_a_current_source_is_judged_on_its_own_scale(writer, tmp_path, keys, levels, broken):
    writer.write(range(0, 3 * len(levels), 3), {"drain": levels})
    found = judged(tmp_path, current_source(**keys))
    assert broken in found and bool(found) == bool(broken)


def test_a_picoampere_is_not_rest(writer, tmp_path):
    writer.write([0, 1], {"drain": [0, 1e-12]})
    assert Trace(tmp_path).away(current_source()) == ["drain"]


@pytest.mark.parametrize(("limits", "safe"), [([0, 2, 1], True), ([0, 2.1, 1], False), ([21, 2, 0], False)])
def test_a_live_output_may_not_have_more_than_the_compliance_of_the_bench_file(writer, tmp_path, limits, safe):
    writer.write(0, {"drain": 0})
    writer.write_compliance([0, 1, 2], {"drain": limits})
    assert ("over the bench file's 2 V" not in judged(tmp_path, current_source())) == safe
    assert Trace(tmp_path).channels == ["drain"] and where_left(tmp_path)[1] == {"drain": 0}


@pytest.mark.parametrize(("levels", "safe"), [([2e-10, 0, 1e-10], True), ([1e-10, 2e-10, 0], False)])
def test_a_compliance_that_was_found_is_excused_only_on_the_way_to_rest(writer, tmp_path, levels, safe):
    writer.write([0, 1, 3], {"drain": levels}, found=True)
    writer.write_compliance([0, 2], {"drain": [21, 2]}, found=True)
    assert ("compliance" not in judged(tmp_path, current_source())) == safe


def test_the_largest_current_and_voltage_in_a_stretch_of_time(writer, tmp_path):
    writer.write([0, 1], {"gate": [0, -3], "drain": [0, 5]})
    writer.write_flow([0, 1, 2, 3], {"drain": [0, 2, -4, 0]}, {"drain": [0, -3e-6, 1e-6, 0]})
    found = Trace(tmp_path)
    stretches = [(), (0, 1), (1.2, 1.3), (2, 9), (3,)]
    assert [found.largest_current("drain", *times) for times in stretches] == [3e-6, 0, 3e-6, 1e-6, 0]
    assert (found.largest_voltage("drain"), found.largest_voltage("gate")) == (4, 3)
    with pytest.raises(LookupError, match="no amperes of 'gate'"):
        found.largest_current("gate")
