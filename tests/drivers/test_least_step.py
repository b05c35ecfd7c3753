"""A step that is too short to be read is refused once, with a length that is then accepted."""

import re

import pytest

import labrc
from labrc import Refused, Stimulus, registry
from labrc.bench.bench_file import BenchFile
from support.smus import TRANSISTOR, b2902a, on_b2902a, text_of

TWO = text_of({"smu": b2902a(), "other": b2902a(2)}, {"gate": on_b2902a("other"), "drain": on_b2902a()}, TRANSISTOR)


@pytest.mark.parametrize("name", ["sefet", "keithley2400", "keithley2600", "daq", "two instruments"])
def test_the_least_time_in_the_refusal_is_enough(name):
    text = TWO if name == "two instruments" else registry.read_toml("templates", name)
    bench = labrc.open_bench(BenchFile(text, name), emulate=True)
    levels = {terminal: [0.1, 0.2] for terminal in bench.driven}
    with pytest.raises(Refused, match="too short to be read") as refusal:
        bench.check(Stimulus(levels, 1e-6, bench.readable))
    bench.check(Stimulus(levels, float(re.search(r"take (\S+) s", str(refusal.value))[1]), bench.readable))
