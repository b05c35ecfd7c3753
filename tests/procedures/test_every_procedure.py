"""What holds for every installed procedure, with its quick parameters."""

import os
import platform
import random
import subprocess
import sys
from pathlib import Path

import pytest

import labrc
from labrc import registry
from labrc.commands.options import flag_of
from labrc.procedure.job import Job
from labrc.procedure.parameters import value_as_text
from support.runs import assert_same_run

PROCEDURES = sorted(registry.entries("procedures"))
DATA_SETS = {"dnpu-vowels": "hillenbrand", "sefet-mnist": "mnist", "spoken-digits": "fsdd"}
DIE = Path(__file__).parents[1] / "support" / "die.py"


def required(name):
    return {"source": labrc.run("dnpu-gate", seed=0).path.resolve()} if name == "dnpu-validate" else {}


def quick(name):
    return registry.load("procedures", name).quick | required(name)


@pytest.fixture(scope="session")
def recordings():
    return {}


@pytest.fixture
def recorded(recordings, dataset, tmp_path):
    """A procedure's quick run, made once."""

    def record(name):
        if name in DATA_SETS:
            dataset(DATA_SETS[name])
        if name not in recordings:
            recordings[name] = labrc.run(name, seed=1, out=tmp_path, **quick(name))
        return recordings[name]

    return record


@pytest.mark.parametrize(
    "name", [name for name in PROCEDURES if name != "log-environment"]
)  # which has no shot to die in
def test_a_killed_run_resumes_to_the_uninterrupted_result(name, recorded):
    whole = recorded(name)
    fatal = random.Random(name).randrange(whole.shots)
    flags = [f"{flag_of(key)}={value_as_text(value)}" for key, value in whole.parameters.items() if value is not None]
    subprocess.run([sys.executable, DIE, str(fatal), "run", name, "--seed=1", "--out=cut.h5", *flags], check=False)
    cut = labrc.open_run("cut.h5", repair=False)
    assert (cut.status, cut.shots) == ("interrupted", fatal)
    assert_same_run(labrc.resume("cut.h5"), whole)


@pytest.mark.parametrize("name", PROCEDURES)
def test_a_replay_gives_the_same_run(name, recorded):
    whole = recorded(name)
    assert_same_run(labrc.replay(whole.path), whole)


def test_rounding_on_another_machine_does_not_break_a_replay(recorded):
    paths = [recorded(name).path for name in PROCEDURES]
    code = "import sys, labrc.testing as t\nfor run in sys.argv[1:]: print(run); t.assert_replays(run, tolerance=1e-3)"
    # A kernel with no fused multiply-add, which every PC can run, for this one child process.
    kernel = "Nehalem" if platform.machine().lower() in ("x86_64", "amd64") else "ARMV8"
    environment = os.environ | {"OPENBLAS_CORETYPE": kernel}
    child = subprocess.run([sys.executable, "-c", code, *paths], env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stdout + child.stderr


@pytest.mark.parametrize("name", PROCEDURES)
def test_the_plan_bounds_the_run(name, recorded):
    run = recorded(name)
    estimate = Job(name, run.parameters, seed=1).estimate
    assert run.shots <= estimate.shots
    if estimate.search:
        assert run.bench_seconds <= estimate.seconds
    else:
        assert run.bench_seconds == pytest.approx(estimate.seconds, rel=0.1)
    for shot in run.iter_shots():
        for terminal, levels in shot.stimulus.levels.items():
            rest = run.facts["wirings"][shot.wiring][terminal]["rest"]
            low, high = estimate.spans.get(terminal, (rest, rest))
            assert min(low, rest) - 1e-9 <= levels.min() <= levels.max() <= max(high, rest) + 1e-9, terminal


@pytest.mark.parametrize("name", PROCEDURES)
def test_it_plans_with_no_flags(name):
    job = Job(name, required(name))
    assert job.bench.rack.simulated
    assert job.estimate.seconds > 0


@pytest.mark.parametrize("name", PROCEDURES)
def test_its_plots_can_be_drawn(name, recorded):
    axes = recorded(name).plot().axes
    assert axes and all(ax.get_xlabel() and ax.get_ylabel() and (ax.lines or ax.images) for ax in axes)
    assert not any("_" in ax.get_xlabel() + ax.get_ylabel() for ax in axes)
    main, *others = (ax.get_window_extent().size.prod() for ax in axes)
    assert main > 1.3 * max(others, default=0)


def test_a_refused_request_is_not_moved_to_another_wiring():
    with pytest.raises(labrc.Refused, match="test_bits is at most"):
        Job("parity", {"test_bits": 20_000})
