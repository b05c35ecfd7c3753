"""The acceptance test finds how the NI emulators' switches are set, names their faults, and hears every call."""

import random

import nidaqmx
import pytest

from labrc.bench import check_bench
from labrc_drivers import overheard_calls
from labrc_drivers.daqmx import nidaqmx_for
from labrc_sim.emulators import dcpower
from labrc_sim.emulators.daqmx import backplane, library
from support import cdaq, daq_cards, pani
from support.acceptance import assert_finds_switches, only_problem

OF_ANY_DAQ = {"kept-queue", "stale-count", "coarse-count", "late-samples", "no-overrange"}
OF_THE_PXI = {"no-idle-reading", "silent-limits", "waits-for-delay", "silent-inputs", "no-overrange"}


def family(name):
    return lambda: daq_cards.bench_file(*daq_cards.FAMILIES[name])


# Each bench's file, its resistor, the fault that it needs, and the switches that make a difference to it.
BENCHES = {
    "dnpu": (cdaq.bench_file, 2e6, "", OF_ANY_DAQ | {"delay-needs-units"}),
    "silent module": (cdaq.bench_file, 2e6, "no-delay", OF_ANY_DAQ | {"long-filter"}),
    "M Series": (family("USB-6216"), 1e3, "", OF_ANY_DAQ | {"no-terminal-names"}),
    "NI-9205": (family("NI-9264 and NI-9205"), 1e3, "", OF_ANY_DAQ | {"fixed-scan-delay"}),
    "simultaneous": (family("USB-6366"), 1e3, "", OF_ANY_DAQ),
    "pani": (lambda: pani.template("pani"), 1e4, "", OF_THE_PXI),
    "slewed pani": (lambda: pani.template("pani", ('slew = "step"', "slew = 0.5")), 1e4, "", OF_THE_PXI),
}


def accept(bench, only="assumptions", **sim):
    make_file, ohms, fault, _ = BENCHES[bench]
    return check_bench(make_file(), emulate=True, resistor=ohms, only=[only], sim={"inject": fault} | sim)


def assert_finds(bench, ruled_out):
    make_file, _, _, switches = BENCHES[bench]
    report = accept(bench, rule_out=",".join(ruled_out))
    assert_finds_switches(report, make_file(), switches, ruled_out)


@pytest.mark.parametrize("share", [0, 1])
@pytest.mark.parametrize("bench", ["dnpu", "silent module", "M Series", "NI-9205", "pani", "slewed pani"])
def test_it_finds_that_every_assumption_holds_or_that_none_does(bench, share):
    assert_finds(bench, sorted(BENCHES[bench][3]) * share)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("bench", ["dnpu", "pani"])
def test_it_finds_exactly_those_that_are_ruled_out(bench, seed):
    assert_finds(bench, random.Random(seed).sample(sorted(BENCHES[bench][3]), 3))


def test_a_resistor_can_tell_every_assumption_but_one_on_some_bench():
    told = set().union(*(switches for *_, switches in BENCHES.values()))
    assert {*backplane.ASSUMPTIONS, *dcpower.ASSUMPTIONS} - told == {"sequence-dies"}


def test_a_module_that_applies_its_own_level_in_order_to_measure_is_not_believed(monkeypatch):
    measure = dcpower.Channel.measure

    def start_and_measure(channel):
        channel.initiate(again=True)
        return measure(channel)

    monkeypatch.setattr(dcpower.Channel, "measure", start_and_measure)
    seen = accept("pani", rule_out="no-idle-reading").assumptions["writer"]["no-idle-reading"]
    assert seen.holds and "applied its own level" in seen.evidence


FAULTS = [
    ("dnpu", "underflow", "problem", "did not supply samples in time"),
    ("dnpu", "overflow", "problem", "did not fetch readings in time"),
    ("dnpu", "stall", "problem", "sample clock stopped"),
    ("dnpu", "dropout@1", "problem", "no longer answers"),
    ("dnpu", "unplug", "problem", "no longer answers"),
    ("dnpu", "reserved", "problem", "another program has reserved it"),
    ("dnpu", "missing", "problem", "knows no such device"),
    ("dnpu", "no-route", "note", "cannot share the inputs' clock"),
    ("dnpu", "no-delay", "note", "does not report its filter delay"),
    ("dnpu", "loose-wire", "problem", "cDAQ1Mod2/ai0 reads back"),
    ("dnpu", "loose-loopback", "problem", "No pulse came from"),
    ("dnpu", "no-start", "problem", "another program has reserved it"),
    ("dnpu", "no-input-start", "problem", "another program has reserved it"),
    ("dnpu", "max-simulated", "problem", "test pattern"),
    ("simultaneous", "busy-counter", "note", "its first counter: another program has reserved it"),
    ("pani", "glitch", "problem", "'writer'): The module did not answer in time"),
    ("pani", "unplug", "problem", "'writer'): The module did not answer in time"),
    ("pani", "reserved", "problem", "'daq'): another program has reserved it"),
    ("pani", "stuck-line", "problem", "Look for a short on those lines"),
]


@pytest.mark.parametrize(("bench", "fault", "verdict", "cause"), FAULTS)
def test_it_names_the_cause_of_each_fault(bench, fault, verdict, cause):
    report = accept(bench, only="gain-and-sign", inject=fault)
    if verdict == "problem":
        assert cause in only_problem(report).text
    else:
        assert report.passed and [each.verdict for each in report.findings if cause in each.text] == [verdict]


def test_no_fault_of_a_chassis_is_left_untried():
    assert {fault.partition("@")[0] for _, fault, *_ in FAULTS} >= backplane.FAULTS.keys()


@pytest.mark.parametrize(
    ("bench", "expected"),
    [
        (
            "dnpu",
            ["=AcquisitionType.CONTINUOUS", "write_many_sample(array(12, 20000) of [0 to 0.03, 0 to 0"],
        ),
        ("pani", ["Session('Emulated_writer/0', reset=False)", "Measurement(voltage=0.2,", "port_uint32(8)"]),
    ],
)
def test_each_call_to_the_c_libraries_is_part_of_a_message(bench, expected, monkeypatch):
    under_way, unheard, heard = [], [], []

    def marking(method):
        def marked(*arguments):
            under_way.append(method)
            try:
                return method(*arguments)
            finally:
                under_way.pop()

        return marked

    def counting(call):
        return lambda self, name, *more: (heard if under_way else unheard).append(name) or call(self, name, *more)

    for name in ("_send", "_look_up"):
        monkeypatch.setattr(overheard_calls._Overheard, name, marking(getattr(overheard_calls._Overheard, name)))
    for stand_in in (library.Library, dcpower.Library):
        monkeypatch.setattr(stand_in, "_call", counting(stand_in._call))
    report = accept(bench, rule_out="all")
    assert heard and not unheard
    for words in expected:
        assert any(words in text for *_, text in report.conversation)
    assert {instrument for _, instrument, _, _ in report.conversation} == {"", *report.assumptions}
    assert any(kind == "error" and "Status Code: -200" in text for _, _, kind, text in report.conversation)


def test_when_nobody_listens_the_drivers_have_the_package_itself():
    assert nidaqmx_for("daq") is nidaqmx
