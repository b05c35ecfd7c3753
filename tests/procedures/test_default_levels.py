"""On hardware, a default that is larger than every level typed for its terminal is refused."""

import re
from pathlib import Path

import pytest
from pymeasure.experiment import FloatParameter

import labrc
from labrc import Refused, registry
from labrc.procedure.job import Job
from labrc.procedure.parameters import parameters_of, sets_a_level
from support.sefet import bench_file

GENTLE = {"start": 0, "stop": 0.8, "gate_voltages": "0.4,0.8", "reset_voltage": -0.8}


def flags(refusal):
    return set(re.findall(r"--[a-z-]+", str(refusal)))


@pytest.mark.parametrize("emulate", [False, True])
@pytest.mark.parametrize(
    ("procedure", "typed", "named"),
    [
        ("transfer", {"start": 0, "stop": 0.8}, "--reset-voltage --gate-voltages"),
        ("transfer", {"drain_voltages": -0.1}, "--drain-stop"),
        ("pulse-train", {"potentiation": 0.8, "depression": -0.8}, "--reset-voltage --mixed --amplitude"),
        ("pulse-train", {"amplitude": 1, "mixed": "", "reset_width": 0, "potentiation": 2, "depression": None}, ""),
        ("pulse-stream", {"one": 0.8}, "--reset-voltage"),
        ("pulse-stream", {"one": 0.8, "reset_width": 0}, ""),
        ("pulse-stream", {"one": 0.8, "reset_voltage": -3}, ""),
        ("pulse-stream", {"read_voltage": -0.1}, ""),
        ("pulse-stream", {"gate_terminal": "drain", "one": 0.5, "reset_voltage": -0.5}, "--read-voltage"),
        ("retention", {"reset_voltage": -0.5}, "--amplitude"),
        ("sefet-mnist", {"zero": -0.5}, "--reset-voltage --one"),
        ("iv-sweep", {"stop": 0.2}, "--start"),
        ("reservoir-benchmark", {"low": -0.2, "steps": 400}, "--high"),
        ("parity", {"low": -0.2, "train_bits": 100, "test_bits": 60}, "--high"),
    ],
)
def test_each_larger_default_is_named(procedure, typed, named, emulate):
    try:
        Job(procedure, typed, bench=bench_file(), emulate=emulate)
    except Refused as refusal:
        assert named and flags(refusal) == set(named.split())
    else:
        assert not named


def test_the_logic_tasks_are_held_to_it():
    Path("dnpu.toml").write_text(registry.read_toml("templates", "dnpu"), encoding="utf-8")
    with pytest.raises(Refused, match="--low"):
        Job("logic-gates", {"high": 0.2}, bench="dnpu.toml")


@pytest.mark.parametrize("name", registry.entries("procedures"))
def test_a_procedure_declares_the_levels_that_share_a_terminal(name):
    kind = registry.load("procedures", name)
    in_volts = {key for key, each in parameters_of(kind).items() if sets_a_level(each) and each.units == "V"}
    # Each of these is alone on its terminal, so no default stands beside it.
    alone = {"hold", "steps", "levels", "gain", *(["amplitude"] if name == "parity" else [])}
    if in_volts - alone:
        procedure = Job(kind, {"zero": 0} if "zero" in in_volts else {}).procedure
        assert {level.parameter for level in procedure.applied_levels()} == in_volts - alone


def test_nothing_is_clamped_and_a_simulation_is_left_alone():
    assert Job("transfer", GENTLE, bench=bench_file()).estimate.spans["gate"] == (-0.8, 0.8)
    assert Job("transfer", {"start": 0, "stop": 0.8}).estimate.spans["gate"] == (-3, 4)


def test_every_way_in_is_held_to_it(cli):
    bench = ("--bench", bench_file(), "--dry-run")
    Path("q.toml").write_text('bench = "sefet.toml"\n[[step]]\nrun = "pulse-stream"\nvary.one = [0.5, 0.8]\n')
    for words in (
        ("run", "pulse-stream", "--one", "800 mV", *bench),
        ("sweep", "pulse-stream", "--vary", "one=0.5,0.8", *bench),
        ("queue", "q.toml", "--dry-run"),
    ):
        assert "--reset-voltage" in cli(*words, status=2).stderr
    under_pymeasure = labrc.as_pymeasure("pulse-stream", bench="sefet.toml", emulate=True)
    under_pymeasure.one = 0.8
    with pytest.raises(Refused, match="--reset-voltage"):
        under_pymeasure.execute()


class Bias(labrc.Procedure):
    first = FloatParameter("First level", units="V", default=1.0)
    second = FloatParameter("Second level", units="V", default=2.0)

    def plan(self):
        return labrc.Plan(labrc.plateaus({"gate": [self.first, self.second]}, 0.1, read="drain"))

    def applied_levels(self):
        return [labrc.Level("gate", "first", self.first), labrc.Level("gate", "second", self.second)]


def test_a_lab_declares_its_own():
    with pytest.raises(Refused, match=r"'gate' is 0\.5 V.* 2 V from --second") as refusal:
        labrc.run(Bias, first=0.5, bench=bench_file(), emulate=True)
    assert refusal.value.parameter == "second"
