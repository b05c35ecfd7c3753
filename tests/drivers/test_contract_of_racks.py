"""The contract on emulated benches with several instruments."""

import pytest

from labrc.testing import Contract
from support import witness
from support.random_benches import AMPLIFIED, CDAQ, on_cdaq, on_keithley
from support.witness import LIMITS, bench_text, keithley


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch, request):
    witness.install(tmp_path / "site", monkeypatch, request)


class Emulated(Contract):
    emulate, cannot = True, ()


class TestTwo2400s(Emulated):
    bench = bench_text(
        {"k": keithley("k"), "l": keithley("l")}, {"a": LIMITS | on_keithley("k"), "b": LIMITS | on_keithley("l")}
    )


class TestCompactDAQWithA2400(Emulated):
    terminal = "b"
    bench = bench_text(
        {"daq": CDAQ, "k": keithley("k")},
        {"a": LIMITS | on_cdaq(0) | {"slew": 500.0}, "b": LIMITS | on_keithley("k"), "out": AMPLIFIED},
    )
