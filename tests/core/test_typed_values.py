"""Decimal commas, units and NAME=LEVEL pairs, through every way in."""

import tomllib
from pathlib import Path

import pytest
from pymeasure.experiment import FloatParameter, IntegerParameter, ListParameter, VectorParameter
from pymeasure.units import ureg

import labrc
from labrc import NumbersParameter, Refused, registry
from labrc.batch.queue.file import read_queue, write_queue
from labrc.batch.queue.steps import RunStep
from labrc.procedure.job import Job
from labrc.procedure.parameters import convert_parameter, parameters_of, value_as_text
from labrc.procedure.typed_lists import parse_levels

VOLTS = NumbersParameter("Levels", units="V")
WITH_HOLD = ["iv-sweep", "monitor", "waveform", "parity", "reservoir-benchmark", "spoken-digits"]


@pytest.mark.parametrize(
    ("text", "spellings"),
    [
        ("0,5", "0.5 or 0.0,5.0"),
        ("1,5", "1.5 or 1.0,5.0"),
        ("-0,25", "-0.25 or -0.0,25.0"),
        ("0,5 V", "0.5 V or 0.0 V,5.0 V"),
        ("1,0 0,5", "0.5 or 0.0,5.0"),
        ("1,0, 0,5", "0.5 or 0.0,5.0"),
        ("100,200,300 mV", "100 mV,200 mV,300 mV or 100 V,200 V,300 mV"),
    ],
)
def test_a_list_that_may_mean_a_smaller_level_is_refused_with_both_spellings(text, spellings):
    with pytest.raises(Refused) as refusal:
        convert_parameter("levels", VOLTS, text)
    assert spellings in str(refusal.value)
    for spelling in spellings.split(" or "):
        assert convert_parameter("levels", VOLTS, spelling)


@pytest.mark.parametrize(
    ("given", "levels"),
    [
        ("-1,1", [-1, 1]),
        ("0.0,5.0", [0, 5]),
        ("5,0", [5, 0]),
        ("0,-3", [0, -3]),
        ("0, 5", [0, 5]),
        ("[0,5]", [0, 5]),
        ("0,2,3", [0, 2, 3]),
        ("-500 mV, 0 1V,20m", [-0.5, 0, 1, 0.02]),
        ("0.1,200 mV", [0.1, 0.2]),
        ([0, 5], [0, 5]),
        (["1 mV", 2 * ureg.mV], [0.001, 0.002]),
        (ureg.Quantity([1, 2], "mV"), [0.001, 0.002]),
        (ureg.Quantity(1, "mV"), [0.001]),
    ],
)
def test_a_list_that_is_clear_passes(given, levels):
    assert convert_parameter("levels", VOLTS, given) == levels
    assert convert_parameter("levels", VOLTS, value_as_text(levels)) == levels


def test_the_rule_is_for_typed_levels_alone():
    assert convert_parameter("lengths", NumbersParameter("Lengths", units="s"), "200,400") == [200, 400]
    assert NumbersParameter("Levels", units="V", default="0,5").value == [0, 5]


@pytest.mark.parametrize(
    ("parameter", "given", "value"),
    [
        (FloatParameter("Level", units="V"), "500 mV", 0.5),
        (FloatParameter("Level", units="V"), 500 * ureg.mV, 0.5),
        (IntegerParameter("Wait", units="ms"), "2 s", 2000),
        (ListParameter("Range", choices=[1e-6, 1e-3], units="A"), "1 mA", 1e-3),
        (VectorParameter("Ends", length=2, units="V"), "0,500 mV", [0, 0.5]),
    ],
)
def test_every_kind_of_number_takes_units(parameter, given, value):
    assert convert_parameter("x", parameter, given) == value
    with pytest.raises(Refused, match="x cannot be '1 kg'"):
        convert_parameter("x", parameter, "1 kg")


def test_the_command_line_and_a_sweep(cli):
    assert "0.5 or 0.0,5.0" in cli("run", "transfer", "--gate-voltages", "0,5", "--dry-run", status=2).stderr
    for vary in ("stop=0,5", 'gate_voltages="0,5","1"'):
        assert "0.5 or 0.0,5.0" in cli("sweep", "transfer", "--vary", vary, "--dry-run", status=2).stderr
    assert "converted to V" in cli("sweep", "transfer", "--vary", "stop=1mA..2mA:3", "--dry-run", status=2).stderr
    varied = ("--vary", "stop=100 mV..300 mV:3,0.4V", "--vary", "hold=e1=100m,e1=0.2")
    cli("sweep", "iv-sweep", "--points", 2, "--dwell", "10 ms", *varied, "--jobs", 1, "--out", "s")
    points = labrc.open_run("s/sweep.h5").table("points")
    assert sorted(set(points["stop"])) == [0.1, 0.2, 0.3, 0.4]
    assert set(points["hold"]) == {"e1=0.1", "e1=0.2"}


def test_a_queue_file(cli):
    Path("q.toml").write_text('[[step]]\nrun = "transfer"\nparameters.gate_voltages = "0,5"\n')
    assert "0.5 or 0.0,5.0" in cli("queue", "q.toml", "--dry-run", status=2).stderr
    Path("q.toml").write_text(
        '[[step]]\nrun = "monitor"\nparameters.hold = { e1 = "200 mV" }\n[[step]]\nwait = "2 min"\n'
    )
    run, wait = read_queue(Path("q.toml"))
    assert (run.job().parameters["hold"], wait.wait) == ({"e1": 0.2}, 120)
    steps = [RunStep(run="monitor", parameters={"hold": hold, "duration": 1}) for hold in ({"e1": 0.2}, {})]
    write_queue(Path("saved.toml"), steps)
    assert read_queue(Path("saved.toml")) == steps
    assert set(tomllib.loads(Path("saved.toml").read_text())) == {"step"}


@pytest.mark.parametrize(
    "given", ["e1=0.2,e2=-1", "e1 = 200 mV e2=-1 V", ["e1=0.2", "e2=-1"], {"e1": "200m", "e2": -1}]
)
def test_pairs_in_every_spelling(given):
    assert parse_levels(given) == {"e1": 0.2, "e2": -1}


def test_each_name_may_have_its_own_unit():
    assert parse_levels("a=1 mV,b=2 uA", {"a": "V", "b": "A"}.get) == {"a": 1e-3, "b": 2e-6}


@pytest.mark.parametrize(
    ("hold", "cause"),
    [("e1=0,5", "decimal point"), ("e1=1,e1=0", "twice"), ("e1=1 mA", "forces a voltage"), ({"e1": None}, "finite")],
)
def test_bad_pairs_are_refused(hold, cause):
    with pytest.raises(Refused, match=cause):
        Job("monitor", {"hold": hold})


@pytest.mark.parametrize("name", WITH_HOLD)
def test_hold_may_be_a_dict(name):
    job = Job(name, {"hold": {"e1": 0.2}}, bench="sim-dnpu")
    assert job.estimate.spans["e1"] == (0.2, 0.2)


def test_a_run_with_a_dict_replays():
    run = labrc.run("monitor", hold={"e1": 200 * ureg.mV}, duration="500 ms")
    assert labrc.replay(run.path, hold=["e1=0.2"]).parameters == run.parameters


@pytest.mark.parametrize("name", registry.entries("procedures"))
def test_extreme_values_are_refused_or_planned(name):
    kind = registry.load("procedures", name)
    for key, parameter in parameters_of(kind).items():
        if getattr(parameter, "units", None) and isinstance(parameter, FloatParameter | NumbersParameter):
            for value in (1e-300, -1e-300, 1e300):
                with pytest.raises(Refused, match=key):
                    Job(kind, {key: value})


def test_a_bias_that_is_imported_takes_a_unit(cli):
    Path("iv.csv").write_text("time,V,I\n0,0,0\n1,1,1e-6\n")
    roles = ("--drive", "gate=V", "--read", "drain=I", "--hold", "drain=-600 mV")
    cli("import", "iv.csv", *roles, "--out", "iv.h5")
    assert labrc.open_run("iv.h5").shot(0).stimulus["drain"].tolist() == [-0.6, -0.6]
