import pytest

import labrc
from labrc import registry, testing


class TestBiasBox(testing.Contract):
    emulate = True

    @property
    def bench(self):
        return registry.read_toml("templates", "diode")


def test_the_ideality_is_found_and_replays(tmp_path):
    run = labrc.run("ideality", out=tmp_path, sim={"ideality": 1.3})
    assert run.results["ideality"] == pytest.approx(1.3, rel=0.01)
    testing.assert_replays(run.path)
