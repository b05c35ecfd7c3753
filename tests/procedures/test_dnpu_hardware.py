"""The DNPU procedures on the cDAQ template, emulated: recabling, and going on after a break."""

from pathlib import Path

import pytest

import labrc
from labrc import registry
from labrc.runfile.recorder import FileRecorder
from labrc_sim.devices.dnpu import DopantNetwork
from support.cdaq import bench_file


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


def test_after_a_refill_the_run_goes_on_from_when_the_device_was_last_sound(monkeypatch):
    settings = {"bench": bench_file(), "emulate": True, "seed": 1, "reference_interval": 1, "margin": 1000}
    with pytest.raises(labrc.DeviceChanged) as changed:
        labrc.run("dnpu-gate", out="warm.h5", sim={"fault": "ohmic@4"}, generations=8, attempts=1, **settings)
    monkeypatch.setattr("labrc_sim.device.Device.faulty", lambda self, fault, levels, healthy: healthy)
    run = labrc.resume("warm.h5")
    assert run.status == "finished"
    assert [event.kind for event in run.events if event.kind != "notes"] == ["unsound", "seam", "recovered"]
    assert run.table("evolution")["generation"].tolist() == list(range(1, 9))
    assert run.table("drift")["change"].max() < 0.2
    assert 0 < changed.value.sound_until < 4.5
    assert labrc.replay(run.path).results == run.results


def test_a_mistake_in_one_wiring_is_not_hidden_by_another():
    path = Path(bench_file())
    path.write_text(path.read_text().replace('drive = "ao1"', 'drive = "ao0"'))
    with pytest.raises(labrc.Refused, match="ao0"):
        labrc.run("iv-sweep", bench=path, emulate=True)
