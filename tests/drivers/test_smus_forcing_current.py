"""The B2902A and a Keithley 2400 as current sources, on their emulators."""

import numpy as np
import pytest

from labrc import InstrumentError, Refused, Stimulus
from labrc.testing.contract import Contract
from support.smus import AMPERES, OHMS, emulated, keithley, on_keithley, one_b2902a, one_keithley, safe_trace, text_of

BENCHES = {"b2902a": one_b2902a(limits=AMPERES), "2400": one_keithley(AMPERES)}


class TestB2902A(Contract):
    bench, emulate = BENCHES["b2902a"], True
    cannot = ("watching",)


class TestKeithley(Contract):
    bench, emulate = one_keithley(AMPERES, slew=0.01), True
    cannot = ()


@pytest.mark.parametrize("rule_out", ["", "all"])
@pytest.mark.parametrize("name", BENCHES)
def test_it_reads_ohms_law_up_to_the_voltage_compliance(name, rule_out):
    amperes = [1e-5, -1e-4, 5e-4, 1e-4]
    with emulated(BENCHES[name], rule_out=rule_out) as bench:
        response = bench.play(Stimulus({"drain": amperes}, 0.5, "drain", compliance={"drain": [2, 2, 2, 0.5]}))
    assert response.unclipped("drain") == pytest.approx([1e-5 * OHMS, -1e-4 * OHMS, 2.0, 0.5], rel=1e-3)
    assert list(response.in_compliance["drain"]) == [False, False, True, True]
    assert not response.clipped["drain"].any()
    trace = safe_trace(bench)
    assert trace.largest_voltage("drain") == pytest.approx(2.0)
    assert trace.series("drain", "compliance")[1][-1] == 0, "the output is off, where it holds 0 V"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"drive": "source_voltage"}, "amperes for volts"),
        ({"compliance_property": "compliance_current"}, "that of the voltage"),
        ({"range_property": "current_range"}, "that of the voltage"),
        ({"read": "current"}, "stored as a voltage"),
    ],
)
def test_a_property_of_the_wrong_quantity_is_refused(keys, cause):
    with pytest.raises(Refused, match=cause):
        emulated(one_keithley(AMPERES, **keys)).check(Stimulus({"drain": 1e-6}))


def test_a_keithley_that_was_left_as_a_voltage_source_is_not_switched_on():
    text = text_of({"smu": keithley()}, {"drain": on_keithley(limits=AMPERES)})
    with pytest.raises(InstrumentError, match=r'left as a voltage source.*"current"'), emulated(text):
        pass


@pytest.mark.parametrize(
    ("keys", "cause"), [({"compliance": 500.0}, "compliance in volts"), ({"range": [-5.0, 5.0]}, "range in amperes")]
)
def test_limits_beyond_a_b2902a_are_refused(keys, cause):
    with pytest.raises(Refused, match=cause):
        emulated(one_b2902a(limits=AMPERES, **keys))


@pytest.mark.parametrize("name", BENCHES)
def test_a_held_current_stays_on_between_shots(name):
    with emulated(BENCHES[name]) as bench:
        bench.hold(drain=5e-5)
        bench.wait(5)
        assert bench.read("drain") == pytest.approx(5e-5 * OHMS, rel=1e-3)
    assert safe_trace(bench)["drain"][1] == pytest.approx(np.array([0, 5e-5, 0]))
