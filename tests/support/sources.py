"""Simulated benches with a current source, a spare terminal or two instruments."""

from pathlib import Path

_TRANSISTOR = """
[device]
model = "sefet"
noise = 0.01
[instruments.smu]
driver = "simulated"
{second}
[defaults]
instrument = "smu"
drive = true
read = true
slew = "step"
settle = 0.002
integration = 0.02
[terminals.gate]
range = [-5.0, 5.0]
compliance = 10e-6
insulated = true
[terminals.drain]
{drain}
"""
FORCED = 'force = "current"\nrange = [-1e-3, 1e-3]\ncompliance = 2.0'
OHMIC = {"fault": "ohmic", "noise": 0}  # the channel is then a resistor of 100 kΩ


def current_source_bench() -> str:
    Path("forced.toml").write_text(_TRANSISTOR.format(second="", drain=FORCED))
    return "forced.toml"


def two_instrument_bench() -> str:
    second = '[instruments.other]\ndriver = "simulated"'
    drain = 'instrument = "other"\nrange = [-2.0, 2.0]\ncompliance = 1e-3'
    Path("two.toml").write_text(_TRANSISTOR.format(second=second, drain=drain))
    return "two.toml"
