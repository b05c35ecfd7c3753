"""Benches of one or two emulated source-measure units on a resistor or a transistor."""

import pytest
import tomli_w

import labrc
from labrc.bench.bench_file import BenchFile
from labrc.bench.control import Control
from labrc.hardware.emulation import read_trace

OHMS = 1e4
TRANSISTOR = {"model": "sefet", "noise": 0}
RESISTOR = TRANSISTOR | {"g_off": 1 / OHMS, "rate": 1e-15, "spread": 0}  # a channel that nothing writes
_TIMES = {"slew": "step", "settle": 0.002, "integration": 0.02}
VOLTS = _TIMES | {"range": [-4.0, 4.0], "compliance": 1e-3}
AMPERES = _TIMES | {"force": "current", "range": [-1e-3, 1e-3], "compliance": 2.0}


def b2902a(number=1):
    return {"driver": "b2902a", "address": f"GPIB0::{number}::INSTR", "timeout": 30.0}


def keithley(number=24, **setup):
    table = {"driver": "pymeasure", "class_name": "pymeasure.instruments.keithley.Keithley2400", "timeout": 30.0}
    return table | {"address": f"GPIB0::{number}::INSTR", "setup": {"auto_zero_enabled": False} | setup}


def on_b2902a(instrument="smu", channel=1, limits=VOLTS, **keys):
    return {"instrument": instrument, "drive": channel, "read": channel} | limits | keys


def on_keithley(instrument="smu", limits=VOLTS, **keys):
    forced, sensed = ("current", "voltage") if "force" in limits else ("voltage", "current")
    properties = {
        "enable_property": "source_enabled",
        "compliance_property": f"compliance_{sensed}",
        "range_property": f"{sensed}_range",
        "auto_range_property": f"{sensed}_range_auto_enabled",
        "nplc_property": f"{sensed}_nplc",
    }
    return {"instrument": instrument, "drive": f"source_{forced}", "read": sensed} | properties | limits | keys


def text_of(instruments, terminals, device=RESISTOR):
    return tomli_w.dumps({"instruments": instruments, "terminals": terminals, "device": device})


def one_b2902a(**keys):
    return text_of({"smu": b2902a()}, {"drain": on_b2902a(**keys)})


def one_keithley(limits=VOLTS, **keys):
    mode = limits.get("force", "voltage")
    return text_of({"smu": keithley(source_mode=mode)}, {"drain": on_keithley(limits=limits, **keys)})


def emulated(text, **sim):
    return labrc.open_bench(BenchFile(text, "source-measure units", sim=sim), emulate=True, control=Control())


def safe_trace(bench):
    trace = read_trace(bench.rack.file)
    assert trace.violations(bench.terminals) == []
    assert trace.away(bench.terminals) == []
    return trace


def assert_same_results(found, expected):
    """Within 5 %. A residue and an uncertainty are small differences of large numbers."""
    assert len(expected) > 2
    for key, value in expected.items():
        if key.startswith(("steepest", "subthreshold")):  # these hang on the meter's resolution of tiny currents
            continue
        margin = 1e-3 if key.endswith(("residue", "uncertainty")) else 0.0
        parts = value.items() if isinstance(value, dict) else [(None, value)]
        for part, wanted in parts:
            got = found[key] if part is None else found[key][part]
            is_number = isinstance(wanted, float | int)
            assert got == (pytest.approx(wanted, rel=0.05, abs=margin, nan_ok=True) if is_number else wanted), key
