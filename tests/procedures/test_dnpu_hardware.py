"""The DNPU procedures on the cDAQ template, emulated: recabling, and going on after a break."""

from pathlib import Path

import pytest

import labrc
from labrc import registry
from labrc.runfile.recorder import FileRecorder
from labrc_sim.devices.dnpu import DopantNetwork


@pytest.fixture
def options():
    Path("bench.toml").write_text(registry.read_toml("templates", "dnpu"), encoding="utf-8")
    return {"bench": "bench.toml", "emulate": True, "seed": 1}


@pytest.fixture
def cut(options, monkeypatch):
    """A run of dnpu-gate that broke off in its first generation."""
    end_shot = FileRecorder.end_shot

    def end_or_break(self, *arguments):
        if self.shots == 1:
            raise OSError("The power has gone.")
        end_shot(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="power"):
        patch.setattr(FileRecorder, "end_shot", end_or_break)
        labrc.run("dnpu-gate", out="cut.h5", gate="and", fresh_sweeps=20, **options)
    return "cut.h5"


def test_an_unchanged_device_is_resumed(cut):
    run = labrc.resume(cut, bench="bench.toml")
    assert run.results["solved"]
    assert any("Over the break" in text for text in run.table("log")["text"])
    assert labrc.replay(run.path).results == run.results


def test_a_device_that_has_drifted_is_refused_unless_the_user_insists(cut, monkeypatch):
    respond = DopantNetwork.respond
    monkeypatch.setattr(DopantNetwork, "respond", lambda *a: {name: 0.7 * i for name, i in respond(*a).items()})
    with pytest.raises(labrc.Refused, match=r"times their noise.*--insist"):
        labrc.resume(cut, bench="bench.toml")
    assert labrc.resume(cut, bench="bench.toml", insist=True).results["solved"]


def test_modes_rewires(options):
    run = labrc.run("dnpu-modes", controls="0,2", points=4, samples=20, **options)
    assert [event.details["wiring"] for event in run.events if event.kind == "rewire"] == ["tuneable"]
    assert run.results["capacity"] == {"0": 1, "2": 1}
