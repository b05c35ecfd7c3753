"""The PANI model as one memristor, under the bench's own name for its terminal."""

import numpy as np
import pytest

import labrc
from labrc import Stimulus
from labrc.bench import BenchFile
from support.pani import NOMINAL, single_memristor


def bench_of(name, *edits, **sim):
    return labrc.open_bench(BenchFile.load(single_memristor("simulated", name, *edits), sim))


@pytest.mark.parametrize("name", ["top", "y", "x1", "silver", "h2yn"])
def test_it_is_the_boards_first_memristor_under_any_name(name):
    levels, seconds = [0.6, 0.4, -0.2, 0.4, 0.2], [100, 1, 20, 1, 500]
    with bench_of(name, noise=0) as one, labrc.open_bench("sim-pani", sim={"noise": 0}) as board:
        found = one.play(Stimulus({name: levels}, seconds, name))[name]
        np.testing.assert_allclose(found, board.play(Stimulus({"x1h1p": levels}, seconds, "x1h1p"))["x1h1p"], 1e-4)


def test_it_feels_the_compliance():
    with bench_of("top", **NOMINAL, start=0) as bench:
        write = bench.play(Stimulus({"top": 0.6}, 600, "top", compliance={"top": 1e-6}))
        assert write.in_compliance["top"].all()
        assert bench.play(Stimulus({"top": 0.4}, 1, "top"))["top"] / 0.4 < 2.5e-6  # 8 uS with no limit


@pytest.mark.parametrize(
    ("sim", "amperes"),
    [({"fault": "open"}, 0), ({"fault": "short"}, 1e-4), ({"dried": "top", "own": {"top": {"start": 1}}}, 4e-6)],
)
def test_its_faults_and_its_own_values(sim, amperes):
    with bench_of("top", **NOMINAL, **sim) as bench:
        response = bench.play(Stimulus({"top": [-0.2, 0.4]}, [200, 1], "top"))
    assert response.raw["top"][1] == pytest.approx(amperes, rel=1e-3)
