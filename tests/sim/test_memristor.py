"""The two-terminal model that stands behind the templates for one source-measure unit."""

import pytest

import labrc
from labrc import Stimulus
from labrc.bench.bench_file import BenchFile

BENCH = """
device = { model = "memristor", noise = 0 }
instruments.smu = { driver = "simulated" }
terminals.top = { drive = true, read = true, range = [-4.0, 4.0], slew = "step", compliance = 1e-3 }
"""


def test_a_positive_voltage_writes_it_and_a_negative_one_erases_it():
    with labrc.open_bench(BenchFile(BENCH, "memristor")) as bench:
        fresh, _, written, _, erased = bench.play(Stimulus({"top": [0.1, 3, 0.1, -3, 0.1]}, 2.0, "top"))["top"]
    assert fresh == pytest.approx(0.83e-7, rel=1e-3) == erased
    assert written > 10 * fresh


def test_a_compliance_limits_how_far_it_is_written():
    with labrc.open_bench(BenchFile(BENCH, "memristor")) as bench:
        response = bench.play(Stimulus({"top": [3, 0.1]}, [20.0, 0.1], "top", compliance={"top": [1e-5, 1e-3]}))
    assert list(response.in_compliance["top"]) == [True, False]
    assert response["top"][1] / 0.1 == pytest.approx(1e-5 / 0.9, rel=0.15)
