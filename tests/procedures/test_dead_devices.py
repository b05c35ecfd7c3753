"""No task credits a device that is open, shorted or a plain resistor, and each one credits a device that computes."""

import pytest

import labrc
from labrc import registry
from labrc.errors import LabrcError, Refused

# Small settings at which a healthy device beats its control.
TASKS = {
    "dnpu-gate": {"generations": 8, "attempts": 1, "fresh_sweeps": 20},
    "dnpu-vc": {"points": 5, "max_sweeps": 20},
    "dnpu-modes": {"controls": "0,2", "points": 5, "samples": 20, "max_sweeps": 20},
    "dnpu-classify": {"max_readings": 1500, "test_share": 0.04},
    "dnpu-validate": {"grid": 3, "fresh_sweeps": 20},
    "dnpu-vowels": {"clones": 1, "generations": 0, "copies": 0},
    "pulse-stream": {"bits": 2, "repeats": 2},
    "sefet-mnist": {"train_images": 400, "test_images": 200, "recordings": 4},
    "pani-train": {},
    "parity": {"train_bits": 100, "test_bits": 100, "frames": 2, "washout": 20, "sim": {"oscillators": 40}},
    "spoken-digits": {"takes": 2, "folds": 2, "segments": 2},
    "logic-gates": {"steps": 40},
    "fault-recovery": {"windows": 4, "steps": 300},
    "reservoir-benchmark": {
        "order": 2,
        "steps": 400,
        "streams": 3,
        "hold": "in1=1",
        "sim": {"weights": "normal", "radius": 0.5, "input_scale": 0.3},
    },
}
NEVER_BEATS_ITS_CONTROL = {"dnpu-vowels"}  # a linear readout with no device does as well, as the results say
DATA_SETS = {"dnpu-vowels": "hillenbrand", "sefet-mnist": "mnist", "spoken-digits": "fsdd"}
WORDS_OF_SUCCESS = ("beats_control", "solved", "recovered", "still_works", "working", "trained")


@pytest.fixture
def run_task(dataset):
    def run(name, fault):
        if name in DATA_SETS:
            dataset(DATA_SETS[name])
        settings = TASKS[name] | {"sim": TASKS[name].get("sim", {}) | {"fault": fault}}
        return labrc.run(name, seed=1, out="task.h5", **settings)

    return run


def test_every_procedure_with_a_score_is_listed_and_gives_a_verdict():
    scores = ("accuracy", "capacity", "solved", "recovered", "memory_capacity", "beats_control")
    declared = {
        name: {result.name for result in registry.load("procedures", name).results}
        for name in registry.entries("procedures")
    }
    assert {name for name, results in declared.items() if results.intersection(scores)} == TASKS.keys()
    assert all("beats_control" in declared[name] for name in TASKS)


@pytest.mark.parametrize("fault", ["open", "short", "ohmic"])
@pytest.mark.parametrize("name", TASKS)
def test_a_dead_device_is_not_credited(name, fault, run_task):
    try:
        run = run_task(name, fault)
    except LabrcError as error:
        run = labrc.open_run("task.h5")  # it was measured, and found dead: not merely refused
        assert run.status == "failed" and str(error) in run.cause and not isinstance(error, Refused)
    else:
        assert run.results["beats_control"] is False and "NOT" in run.verdict
    assert not [word for word in WORDS_OF_SUCCESS if run.results.get(word) is True]


@pytest.mark.parametrize("name", [name for name in TASKS if name not in NEVER_BEATS_ITS_CONTROL])
def test_a_healthy_device_is_credited_with_the_same_settings(name, run_task):
    assert run_task(name, "none").results["beats_control"] is True


def test_the_terminal_gives_the_verdict(cli):
    assert "does NOT beat its control" in cli("run", "logic-gates", "--steps", 40, "--sim", "fault=ohmic").stdout
    assert "beats its control" in cli("run", "logic-gates", "--steps", 40, "--seed", 1).stdout
