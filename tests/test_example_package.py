"""A lab adds its own instrument, device and procedure from a separate package, with no change to labrc."""

import runpy
import tomllib
from pathlib import Path

import pytest

import labrc
from support import plugins

EXAMPLE = Path(__file__).parents[1] / "examples" / "diode_lab"
globals().update({k: v for k, v in runpy.run_path(str(EXAMPLE / "test_diode_lab.py")).items() if "test" in k.lower()})


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch, request):
    entry_points = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    plugins.install(tmp_path / "site", monkeypatch, request, entry_points, EXAMPLE)


def test_the_commands_know_it(cli):
    assert "sim-diode" in cli("list").stdout
    cli("bench", "new", "diode", "--out", "diode.toml")
    cli("run", "ideality", "--bench", "diode.toml", "--emulate", "--out", "run.h5")
    assert labrc.open_run("run.h5").results["ideality"] == pytest.approx(1.6, rel=0.02)


def test_it_takes_few_lines():
    lines = {path.stem: len(path.read_text().splitlines()) for path in (EXAMPLE / "diode_lab").glob("*.py")}
    assert lines["ideality"] < 30
    assert lines["biasbox"] < 60
