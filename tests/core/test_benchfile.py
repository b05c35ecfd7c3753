from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import Refused, registry
from labrc.bench.bench_file import BenchFile

DNPU = registry.read_toml("benches", "sim-dnpu")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("\nslew =", "\nslwe =", "Did you mean 'slew'"),
        ("\nslew =", "\n# slew =", "needs its limits"),
        ("\nrange =", "\nrest = 5\nrange =", "hold the rest level"),
        ("\nslew = ", "\nslew = -", "positive rate"),
        ("\nrange =", "\nprobe = 300\nrange =", "Give volts"),
        ("\nrange =", "\ntrip_current = 100\nrange =", "Give amperes"),
        ("[-1.1, 1.1]", "[-1100, 1100]", "not millivolts"),
        ("[defaults]", "[default]", "Did you mean 'defaults'"),
        ('driver = "simulated"', 'driver = "simulate"', "Did you mean 'simulated'"),
        ("dac_step", "dac_steps", "Did you mean 'dac_step'"),
        ("\nnoise =", "\nnosie =", "Did you mean 'noise'"),
        ("[terminals]", "[terminals]\ntime = {}", "Rename terminal 'time'"),
        ("[defaults]", "[defaults", "not valid TOML"),
        ("noise = 0.01", "noise = 0,01", "decimal point"),
        ("[-1.1, 1.1]", "[-1100 mV, 1.1]", "SI units"),
    ],
)
def test_mistakes_are_named(old, new, words):
    assert old in DNPU
    Path("bench.toml").write_text(DNPU.replace(old, new))
    with pytest.raises(Refused, match=words):
        labrc.open_bench("bench.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_notepad_is_the_same_bench(encoding):
    Path("bench.toml").write_bytes(f"# 5 µA at -196 °C\n{DNPU}".replace("\n", "\r\n").encode(encoding))
    assert BenchFile.load("bench.toml").wirings == BenchFile.load("sim-dnpu").wirings


def test_a_name_wins_over_a_file():
    Path("sim-dnpu").write_text("not a bench")
    assert BenchFile.load("sim-dnpu").simulated


def test_the_bench_plays_only_while_open():
    bench = labrc.open_bench("sim-dnpu")
    with bench:
        assert len(bench.play(labrc.plateaus({"e0": [0.1, 0.2]}, read="e3"))["e3"]) == 2
    with pytest.raises(labrc.LabrcError, match="not open"):
        bench.play(labrc.plateaus({"e0": 0.1}))


def test_numpy_values_can_set_up_an_emulated_device():
    template = BenchFile(registry.read_toml("templates", "dnpu"), "dnpu")
    assert labrc.run("monitor", bench=template, emulate=True, sim={"seed": np.int64(3)}).facts["sim"] == {"seed": 3}


def test_a_file_that_is_named_without_its_ending_is_suggested_before_a_simulated_bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sefet.toml").touch()
    with pytest.raises(Refused, match=r"Did you mean 'sefet\.toml'"):
        BenchFile.load("sefet")
