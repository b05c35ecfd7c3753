import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc.hardware.emulation import read_trace
from labrc.procedure import Job
from labrc_procedures.dnpu.electrodes import choose_electrodes
from support.runs import assert_same_run

NETWORK = "sim-dnpu-network"
DIE = Path(__file__).parents[1] / "support" / "die.py"
GATE = {"generations": 1, "attempts": 1, "fresh_sweeps": 20}
TWO_CHIPS = """
[instruments.daq]
driver = "cdaq"
outputs = "cDAQ1Mod1"
inputs = "cDAQ1Mod2"
[device]
model = "dnpu"
[defaults]
range = [-1.1, 1.1]
slew = 500.0
settle = 0.002
integration = 0.002
gain = 100e-9
full_scale = 400e-9
[terminals]
""" + "\n".join(
    f"{chip}{n} = {{ device = '{chip}', " + (f"read = 'ai{k}' }}" if n == 2 else f"drive = 'ao{5 * k + n}' }}")
    for k, chip in enumerate("AB")
    for n in range(5)
)
TRANSISTORS = """
[instruments.smu]
driver = "simulated"
[device]
model = "sefet"
noise = 0
[defaults]
drive = true
read = true
slew = "step"
range = [-5, 5]
compliance = 1e-3
[terminals]
gate = {}
drain1 = { device = 1 }
drain2 = { device = 2 }
"""


def written(text):
    Path("bench.toml").write_text(text, encoding="utf-8")
    return "bench.toml"


def test_a_search_on_one_chip_leaves_the_other_at_rest():
    run = labrc.run("dnpu-gate", bench=written(TWO_CHIPS), emulate=True, device="B", **GATE)
    trace = read_trace("bench.toml")
    assert run.results["electrodes"]["outputs"] == ["B2"]
    assert min(np.abs(trace[f"B{n}"][1]).max() for n in (0, 1, 3, 4)) > 0.9
    assert max(np.abs(trace[f"A{n}"][1]).max() for n in (0, 1, 3, 4)) < 1e-3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dnpu-gate", "has 5 devices (a, b, c, d, e)"),
        ("iv-sweep --device f", "no device 'f'"),
        ("iv-sweep --device a --device b", "one device"),
        ("iv-sweep --device b --terminal a_e0", "belongs to device 'a'"),
        ("iv-sweep --device b --read a_e2", "a_e2"),
        ("monitor --device b --hold a_e0=5", "outside the range"),
        ("dnpu-gate --device b --inputs a_e0,a_e4", "belongs to device 'a'"),
        ("dnpu-gate --device b --exclude e9", "no electrode 'e9'"),
        ("dnpu-gate --device b --exclude e0 --inputs e0,e4", "is excluded"),
    ],
)
def test_mistakes_are_refused_before_anything_is_applied(cli, words, message):
    assert message in cli("run", *words.split(), "--bench", NETWORK, status=2).stderr
    assert not list(Path().iterdir())


def test_a_bench_with_no_devices_refuses_the_choice():
    with pytest.raises(labrc.Refused, match="names no devices"):
        Job("iv-sweep", {"device": "a"})


def test_another_device_may_be_held_and_the_choice_survives_a_kill():
    flags = ["--bench", NETWORK, "--device", "c", "--terminal", "e1", "--hold", "a_e0=0.3,e3=0.2", "--meta", "die=007"]
    flags += ["--step-terminal", "e0", "--steps", "0.1,0.2", "--points", "5", "--seed", "1"]
    for fatal, out in (("1", "cut.h5"), ("9", "whole.h5")):
        subprocess.run([sys.executable, DIE, fatal, "run", "iv-sweep", *flags, "--out", out], check=False)
    resumed = labrc.resume("cut.h5")
    assert_same_run(resumed, labrc.open_run("whole.h5"))
    assert (resumed.facts["device"], resumed.meta) == ("c", {"die": "007"})
    assert resumed.shot(1).baseline == {"a_e0": 0.3}
    assert set(resumed.shot(1).stimulus.levels) == {"c_e0", "c_e1", "c_e3"}
    assert labrc.replay(resumed.path, bench=NETWORK).status == "finished"


def test_a_script_plays_all_devices_in_one_shot_and_each_is_its_own():
    outputs = [f"{name}_e2" for name in "abcde"]
    with labrc.open_bench(NETWORK, sim={"noise": 0}) as bench:
        together = bench.play(labrc.plateaus({f"{name}_e1": [0.8] for name in "abcde"}, read=outputs)).matrix(outputs)
        alone = bench.play(labrc.plateaus({"b_e1": [0.8]}, read=outputs)).matrix(outputs)
    assert len(set(together[0])) == 5
    np.testing.assert_allclose(alone[0], [0, together[0, 1], 0, 0, 0], atol=1e-14)


def test_a_connection_to_one_device_reaches_no_other():
    with labrc.connect(NETWORK, device="b", meta={"wafer": 3}) as bench:
        assert bench.readable == ["b_e2"]
        for attempt in (lambda: bench.hold(a_e0=0.1), lambda: bench.read("a_e2")):
            with pytest.raises(labrc.Refused, match="belongs to device 'a'"):
                attempt()
    assert bench.run.meta == {"wafer": 3}


def test_a_common_terminal_reaches_every_device_and_is_never_chosen_unasked():
    assert list(Job("iv-sweep", {"device": 2}, bench=written(TRANSISTORS)).estimate.spans) == ["drain2"]
    with labrc.open_bench("bench.toml") as bench:
        levels = {"gate": [0.0, 3.0], "drain1": -1.0, "drain2": -1.0}
        currents = bench.play(labrc.Stimulus(levels, 2.0, ["drain1", "drain2"])).matrix(["drain1", "drain2"])
    assert (np.abs(currents[1]) > 2 * np.abs(currents[0])).all()
    assert currents[1, 0] != currents[1, 1]


def test_pani_kinetics_keeps_its_own_device_parameter():
    text = (
        TRANSISTORS.replace("sefet", "memristor")
        .replace("[terminals]\ngate = {}", "rest = 0.2\n[terminals]")
        .replace("drain", "top")
    )
    job = Job("pani-kinetics", {"device": "top2"}, bench=written(text))
    assert (job.bench.device, job.parameters["device"], list(job.estimate.spans)) == ("2", "top2", ["top2"])
    assert list(Job("pani-kinetics", {"bench_device": 1}, bench="bench.toml").estimate.spans) == ["top1"]
    with pytest.raises(labrc.Refused, match="--bench-device 1"):
        Job("pani-kinetics", bench="bench.toml")


def test_a_device_in_two_spellings_is_refused():
    with pytest.raises(labrc.Refused, match="'a' and 'A' differ only in letter case"):
        labrc.open_bench(written(TWO_CHIPS.replace("device = 'A'", "device = 'a'", 1)))


def test_a_terminal_cannot_change_its_device_with_the_wiring():
    with pytest.raises(labrc.Refused, match="another `device`"):
        labrc.open_bench(written(TRANSISTORS + "[wirings.a]\n[wirings.b]\ndrain1 = { device = 2 }"))


@pytest.mark.parametrize("name", ["dnpu-gate", "dnpu-vc", "dnpu-modes", "dnpu-sample", "dnpu-vowels"])
@pytest.mark.parametrize("excluded", [["e2", "e5"], ["e0", "e1"], ["e3"]])
def test_excluded_electrodes_are_neither_driven_nor_read(name, excluded):
    estimate = Job(name, {"exclude": excluded}).estimate
    assert not {*estimate.spans, *estimate.read} & {*excluded}
    assert len({*estimate.spans, *estimate.read}) == 12 - len(excluded)


def test_validation_refuses_to_exclude_a_control_of_its_source():
    with pytest.raises(labrc.Refused, match="a control of the source"):
        Job("dnpu-validate", {"exclude": "e2"})


@pytest.mark.parametrize(("count", "inputs"), [(1, ("e0",)), (3, ("e0", "e6", "e9")), (4, ("e0", "e6", "e9", "e2"))])
def test_any_number_of_inputs_is_spread_round_the_ring(count, inputs):
    electrodes = choose_electrodes(labrc.open_bench("sim-dnpu"), outputs=["e3"], input_count=count)
    assert (electrodes.inputs, len(electrodes.controls)) == (inputs, 11 - count)


def test_excluding_the_only_electrode_that_is_read_is_named_as_the_cause():
    with pytest.raises(labrc.Refused, match="--exclude removes b_e"):
        labrc.run("dnpu-gate", bench=NETWORK, device="b", exclude="e2,e5")
