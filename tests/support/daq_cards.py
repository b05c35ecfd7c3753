"""A resistor and a capacitor on each family of NI's cards and modules."""

from pathlib import Path

import labrc
from labrc import registry

TEMPLATE = registry.read_toml("templates", "daq")
CARD = 'device = "Dev1"'
NO_READBACK = ('readback = "internal"', "")


def card(model):
    return [('model = "PCIe-6363"', f'model = "{model}"')]


def chassis(outputs, inputs, rate):
    return [
        (CARD, 'outputs = "cDAQ1Mod1"\ninputs = "cDAQ1Mod2"'),
        ('model = "PCIe-6363"', f'model = {{ cDAQ1Mod1 = "{outputs}", cDAQ1Mod2 = "{inputs}" }}'),
        ("rate = 100000", f"rate = {rate}"),
        ('readback = "internal"', 'readback = "ai1"'),
    ]


FAMILIES = {
    "PCIe-6363": card("PCIe-6363"),
    "USB-6216": card("USB-6216"),
    "USB-6366": card("USB-6366"),
    "NI-9264 and NI-9202": chassis("NI-9264", "NI-9202", 10_000),
    "NI-9263 and NI-9215": chassis("NI-9263", "NI-9215", 50_000),
    "NI-9264 and NI-9205": chassis("NI-9264", "NI-9205", 25_000),
    "NI-9263 and NI-9239": chassis("NI-9263", "NI-9239", 25_000),
}


def bench_file(*edits, more=""):
    text = TEMPLATE
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    Path("daq.toml").write_text(text + more, encoding="utf-8")
    return Path("daq.toml")


def emulated(*edits, more="", control=None, **sim):
    return labrc.open_bench(bench_file(*edits, more=more), emulate=True, sim=sim, control=control)


def five_chips(simulated=False):
    """Five DNPUs of eight electrodes, of which seven are driven: 35 outputs on three modules, and one input module."""
    lines = [
        '[device]\nmodel = "dnpu"\n[instruments.daq]',
        'driver = "simulated"' if simulated else 'driver = "daq"\ninputs = "cDAQ1Mod4"',
        "[defaults]\nrange = [-1.1, 1.1]\nslew = 500.0\nsettle = 0.002\nintegration = 0.002",
        "gain = 100e-9\nfull_scale = 1000e-9\n[terminals]",
    ]
    for chip in range(5):
        for electrode in range(8):
            module, output = divmod(7 * chip + electrode, 16)
            key, channel = ("drive", f"cDAQ1Mod{module + 1}/ao{output}") if electrode < 7 else ("read", f"ai{chip}")
            value = "true" if simulated else f'"{channel}"'
            lines.append(f'c{chip}_e{electrode} = {{ device = "c{chip}", {key} = {value} }}')
    Path("five.toml").write_text("\n".join(lines), encoding="utf-8")
    return Path("five.toml")
