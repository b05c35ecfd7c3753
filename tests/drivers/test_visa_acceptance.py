"""The acceptance test finds how the switches of the VISA instruments' emulators are set, and names their faults."""

import random

import pytest

from labrc.bench import check_bench
from support.acceptance import assert_finds_switches, only_problem, switches_of
from support.pani import template

# For each template: its resistor, and the switches that a resistor cannot tell on that bench.
BENCHES = {
    "sefet": (1e3, {"narrow_bl_models"}),
    "keithley2400": (1e3, {"sweep_keeps_level"}),
    "keithley2450": (1e3, {"emulation_hides_model"}),
    "keithley2600": (1e3, set()),
    "cryostat": (2e6, {"lakeshore-shows-stale-reading", "long-filter", "no-terminal-names", "fixed-scan-delay"}),
}
FOUR_WIRES = ("# remote_sense = true", "remote_sense = true")


def accept(name, part, *edits, **sim):
    return check_bench(template(name, *edits), emulate=True, resistor=BENCHES[name][0], only=[part], sim=sim)


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("name", BENCHES)
def test_it_finds_exactly_the_assumptions_that_are_ruled_out(name, share):
    switches = switches_of(template(name)) - BENCHES[name][1]
    ruled_out = random.Random(0).sample(sorted(switches), round(share * len(switches)))
    report = accept(name, "assumptions", rule_out=",".join(ruled_out))
    assert_finds_switches(report, template(name), switches, ruled_out)


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        *((name, "drop@0.3", "lost its connection") for name in BENCHES),
        *((name, "unplug", "Check its power, its cable") for name in BENCHES if name != "cryostat"),
        ("sefet", "late@0.3", "the reply is late"),
        ("sefet", "protection@1", "switched off, by its protection"),
        ("keithley2600", "protection@0.3", "switched off, by its protection"),
    ],
)
def test_it_names_the_cause_of_each_fault(name, fault, cause):
    assert cause in only_problem(accept(name, "second-shot", inject=fault)).text


@pytest.mark.parametrize("name", ["sefet", "keithley2400", "keithley2450", "keithley2600"])
def test_it_names_an_open_sense_lead(name):
    assert accept(name, "second-shot", FOUR_WIRES).passed
    assert "sense lead" in only_problem(accept(name, "second-shot", FOUR_WIRES, inject="open_sense")).text


@pytest.mark.parametrize(
    ("name", "instrument", "sent"),
    [("keithley2450", "smu", "*IDN?"), ("keithley2600", "smu", "smua."), ("cryostat", "cryostat", "KRDG?")],
)
def test_the_report_holds_both_sides_of_the_conversation(name, instrument, sent):
    own = [(kind, text) for _, who, kind, text in accept(name, "second-shot").conversation if who == instrument]
    assert any(kind == "sent" and sent in text for kind, text in own)
    assert any(kind == "received" for kind, _ in own)
