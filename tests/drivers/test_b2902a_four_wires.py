"""Four-wire sensing on the B2902A, and what an open sense lead can do."""

import pytest

from labrc import InstrumentError, Refused, Stimulus
from labrc.hardware.emulation import read_trace
from labrc_sim.emulators.b2902a.instrument import EmulatedB2902A
from support.smus import AMPERES, OHMS, VOLTS, emulated, one_b2902a, safe_trace

either_source = pytest.mark.parametrize(("limits", "level", "reading"), [(VOLTS, 1.0, 1 / OHMS), (AMPERES, 1e-4, 1.0)])


@pytest.fixture
def starts(monkeypatch):
    """Whether the emulator had four wires at each start."""
    found, initiate = [], EmulatedB2902A.initiate

    def noting(self, actions, arguments):
        found.append(self.values[1]["remote"])
        initiate(self, actions, arguments)

    monkeypatch.setattr(EmulatedB2902A, "initiate", noting)
    return found


@either_source
@pytest.mark.parametrize("sim", [{}, {"rule_out": "all", "inject": "open_sense"}])
def test_shots_are_played_with_four_wires_and_the_bench_opens_with_two(limits, level, reading, sim, starts):
    with emulated(one_b2902a(limits=limits, remote_sense=True), **sim) as bench:
        for _ in range(2):
            assert bench.play(Stimulus({"drain": level}, 0.1, "drain"))["drain"] == pytest.approx([reading], rel=1e-3)
    assert starts[-3:] == [False, True, True] and sum(starts) == 2
    safe_trace(bench)


@either_source
def test_an_open_sense_lead_is_found_before_it_can_do_harm(limits, level, reading):
    bench = emulated(one_b2902a(limits=limits, remote_sense=True), inject="open_sense")
    with bench, pytest.raises(InstrumentError, match=r"sense leads of 'drain'.*open"):
        bench.play(Stimulus({"drain": level}, 0.1, "drain"))
    trace = read_trace(bench.rack.file)
    assert trace.largest_voltage("drain") < 0.21 and trace.final("drain") == 0


def test_the_leads_are_tested_again_after_someone_has_touched_the_sample(monkeypatch):
    with emulated(one_b2902a(remote_sense=True)) as bench:
        bench.play(pulse := Stimulus({"drain": 0.1}, 0.1, "drain"))
        monkeypatch.setattr(bench.session, "request", lambda *_, **__: bench.rack.emulation.inject("open_sense") or "")
        bench.ask("Move the probes.")
        with pytest.raises(InstrumentError, match="sense leads"):
            bench.play(pulse)
    assert read_trace(bench.rack.file).largest_voltage("drain") < 0.21


def test_a_sample_that_no_compliance_would_protect_gets_no_four_wires(starts):
    bench = emulated(one_b2902a(remote_sense=True), fault="open")
    with bench, pytest.raises(InstrumentError, match="remove remote_sense"):
        bench.play(Stimulus({"drain": 1.0}, 0.1, "drain"))
    assert not any(starts)


@pytest.mark.parametrize("keys", [{"insulated": True}, {"rest": 0.5}])
def test_a_terminal_whose_sense_leads_cannot_be_tested_is_refused(keys):
    with pytest.raises(Refused, match="remove remote_sense"):
        emulated(one_b2902a(remote_sense=True, **keys))
