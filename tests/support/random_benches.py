"""Strategies for benches in front of the witness, and for what a user might ask of them."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import labrc
from support.witness import LIMITS, OHMS, ON_KEITHLEY, keithley

SIMULATED = {"driver": "simulated"}
BOTH = {"drive": True, "read": True}
B2902A = {"driver": "b2902a", "address": "<address of the B2902A>"}
CDAQ = {"driver": "cdaq", "outputs": "cDAQ1Mod1", "inputs": "cDAQ1Mod2", "rate": 10000, "loopback": ["ao15", "ai15"]}
ON_CDAQ = {"instrument": "daq", "settle": 0.002, "integration": 0.002}
AMPLIFIED = ON_CDAQ | {"read": "ai3", "gain": 1e-7, "full_scale": 9e-7}
PXI = {"driver": "nidcpower", "resource": "<slot>", "model": "PXIe-4139"}
COMMUTATOR = {"driver": "daqmx", "device": "<board>", "lines": "port0/line0:4", "idle": 0, "switch_settle": 0.002}


def on(instrument, channel, **keys):
    return {"instrument": instrument, "drive": channel, "read": channel, **keys}


def on_keithley(instrument):
    return {"instrument": instrument} | ON_KEITHLEY


def on_cdaq(number):
    return ON_CDAQ | {"drive": f"ao{number}", "readback": f"ai{number}", "compliance": None}


# The instruments, and how the terminals are wired to them.
SIMULATED_RIGS = {
    "one": ({"smu": SIMULATED}, dict.fromkeys("abc", BOTH)),
    "two": ({"x": SIMULATED, "y": SIMULATED | {"overhead": 0.02}}, {"a": on("x", True), "b": on("y", True)}),
    "routes": ({"smu": SIMULATED}, {"a": BOTH, "b": BOTH | {"route": 1}, "c": BOTH | {"route": 2}}),
}
EMULATED_RIGS = {
    "2400": ({"k": keithley("k")}, {"a": on_keithley("k")}),
    "two 2400s": ({"k": keithley("k"), "l": keithley("l")}, {"a": on_keithley("k"), "b": on_keithley("l")}),
    "B2902A": ({"smu": B2902A}, {"a": on("smu", 1, slew="step"), "b": on("smu", 2, slew="step")}),
    "B2902A and 2400": ({"smu": B2902A, "k": keithley("k")}, {"a": on("smu", 1, slew="step"), "b": on_keithley("k")}),
    "cDAQ": ({"daq": CDAQ}, {"a": on_cdaq(0), "b": on_cdaq(1), "out": AMPLIFIED}),
    "cDAQ and 2400": ({"daq": CDAQ, "k": keithley("k")}, {"a": on_cdaq(0), "b": on_keithley("k"), "out": AMPLIFIED}),
    "PXI": ({"smu": PXI}, {"a": on("smu", 0)}),
    "PXI with routes": ({"smu": PXI, "daq": COMMUTATOR}, {"a": on("smu", 0, route=8), "b": on("smu", 0, route=9)}),
}


class Action(NamedTuple):
    """A call of the bench. A shot has one compliance for the steps below rest and one for those above."""

    method: str
    arguments: tuple
    stop_after: float | None
    compliances: dict


def as_current_source(table, driver):
    """The same terminal, forcing the currents that its voltages would cause."""
    table = table | {
        "force": "current",
        "compliance": 1.5,
        "trip_current": None,
        "rest": round(table["rest"] / OHMS, 12),
    }
    table["range"] = [level / OHMS for level in table["range"]]
    table["slew"] = "step" if table["slew"] == "step" else table["slew"] / OHMS
    if driver["driver"] == "pymeasure":
        table |= {key: table[key].replace("current", "voltage") for key in ON_KEITHLEY} | {"drive": "source_current"}
        driver = driver | {
            "setup": {"source_mode": "current", "source_current_range": 1e-3, "auto_zero_enabled": False}
        }
    return table, driver


@st.composite
def benches(draw, rig):
    """The tables of the instruments and of the terminals."""
    instruments, terminals, rest = dict(rig[0]), {}, draw(st.sampled_from([0.0, 0.2]))
    for name, wired in rig[1].items():
        if "drive" not in wired:
            terminals[name] = wired | {"trip_current": draw(st.sampled_from([None, 1e-7]))}
            continue
        limited, slews = "compliance" not in wired, ["step", 20.0, 2.0]
        table = LIMITS | {
            "range": draw(st.sampled_from([[-2.0, 2.0], [-0.5, 1.0]])),
            "rest": rest,
            "slew": draw(st.sampled_from(slews if limited else [500.0, *slews[1:]])),
            "max_away": draw(st.sampled_from([5.0, None, 2.0])),
            "trip_current": draw(st.sampled_from([None, None, 6e-5])) if limited else None,
            **wired,
        }
        instrument = wired.get("instrument", next(iter(instruments)))
        if limited and "route" not in wired and draw(st.integers(0, 3)) == 3:
            table, instruments[instrument] = as_current_source(table, instruments[instrument])
        terminals[name] = table
    return instruments, terminals


def levels_of(table):
    """Mostly within the range, often at rest or at an end, and sometimes beyond."""
    (low, high), rest = table["range"], table["rest"]
    inside = st.integers(0, 20).map(lambda part: round(low + (high - low) * part / 20, 12))
    return st.one_of(st.sampled_from([high, low, rest] * 8 + [1.2 * high]), inside)


@st.composite
def shots(draw, terminals):
    driven = [name for name, table in terminals.items() if "drive" in table]
    readable = [name for name, table in terminals.items() if "read" in table]
    steps = draw(st.integers(1, 4))

    def column(values):
        return np.array(draw(st.lists(values, min_size=steps, max_size=steps)))

    names = draw(st.lists(st.sampled_from(driven), min_size=1, max_size=2, unique=True))
    levels = {name: column(levels_of(terminals[name])) for name in names}
    read, compliances, each_step = draw(st.lists(st.sampled_from(readable), max_size=2, unique=True)), {}, {}
    for name in names:
        if (most := terminals[name].get("compliance")) and draw(st.booleans()):
            below, above = compliances[name] = [most * draw(st.sampled_from([0.02, 0.1, 1.0])) for _ in range(2)]
            each_step[name] = np.where(levels[name] > terminals[name]["rest"], above, below)
    measured, until = column(st.sampled_from([True, True, False])), None
    if read and measured.any():
        until = draw(st.sampled_from([None, labrc.Above(read[0], 3e-5), labrc.Below(read[0], 1e-5)]))
    duration = column(st.sampled_from([0.2, 0.0, 0.2, 0.7, 1.9, 4.0]))
    return labrc.Stimulus(levels, duration, read, measured, compliance=each_step, until=until), compliances


@st.composite
def actions(draw, terminals, methods):
    method = draw(st.sampled_from(methods))
    arguments, compliances = {"ask": ("Touch it.",), "mount": (0,)}.get(method, ()), {}
    if method == "play":
        *arguments, compliances = draw(shots(terminals))
    elif method == "hold":
        name = draw(st.sampled_from([name for name, table in terminals.items() if "drive" in table]))
        arguments = ({name: draw(levels_of(terminals[name]))},)
    elif method == "wait":
        arguments = (draw(st.sampled_from([4.0, 0.1, 1.0, 1.9])),)
    elif method == "read":
        arguments = (draw(st.sampled_from([name for name, table in terminals.items() if "read" in table])),)
    stop_after = draw(st.sampled_from([None] * 9 + [0.0, 0.03, 0.25, 0.9]))
    return Action(method, tuple(arguments), stop_after, compliances)


@st.composite
def days(draw, rig):
    """A bench, and a few things to do with it."""
    instruments, terminals = draw(benches(rig))
    first = draw(actions(terminals, ["hold", "play"]))
    methods = ["wait", "play", "play", "hold"] * 3 + ["read", "rest", "ask", "mount"]
    return instruments, terminals, [first, *draw(st.lists(actions(terminals, methods), min_size=3, max_size=7))]
