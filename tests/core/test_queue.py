"""Queue files, and `labrc queue`."""

import shlex
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import labrc
from labrc import registry
from labrc.batch import SweepStep, device_names
from labrc.batch.queue.file import read_queue, write_queue
from labrc.batch.queue.steps import Repeat, RunStep, Wait, repeat_counts, take_next_step
from labrc.commands import run_arguments, unattended_queue

NIGHT = """
bench = "sim-sefet"
sample = "A3"
out = "runs"

[[step]]
run = "iv-sweep"
parameters.points = 5
vary.stop = [0.5, 1.0]

[[step]]
wait = 0.01

[[step]]
repeat = 2

[[step]]
run = "monitor"
seed = 4
"""
MISHAP = """
from labrc_procedures.monitor import Monitor
import labrc

class Mishap(Monitor):
    def execute(self):
        super().execute()
        raise {}
"""


def runs_in(folder="."):
    return [labrc.open_run(path) for path in sorted(Path(folder).glob("*.h5"))]


def unrolled(steps):
    pending = list(steps)
    return list(iter(lambda: take_next_step(pending, lambda step: step, lambda _, step: step), None))


def with_mishap(error, top):
    Path("mishap.py").write_text(MISHAP.format(error))
    Path("lab.toml").write_text(registry.read_toml("templates", "sefet"), encoding="utf-8")
    steps = [f'[[step]]\nrun = "{run}"\nparameters.duration = 0.3\n' for run in ("mishap.py", "monitor")]
    Path("q.toml").write_text("\n".join([top, *steps]))


def test_a_queue_runs_in_order_from_its_own_folder(cli):
    Path("night").mkdir()
    Path("night/q.toml").write_text(NIGHT)
    assert "7 steps" in cli("queue", "night/q.toml", "--dry-run").output and not Path("night/runs").exists()
    assert "5 finished" in cli("queue", "night/q.toml").output
    runs = runs_in("night/runs")
    assert [run.parameters.get("stop") for run in runs] == [0.5, 1.0, 0.5, 1.0, None]
    assert {run.facts["sample"] for run in runs} == {"A3"} and runs[-1].facts["seed"] == 4
    cli("queue", "night/q.toml", "--start", 7)
    assert len(runs_in("night/runs")) == 6


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[0.5, 1.0]", "[0.5, 50]", "stop = 50: 50.0 V is outside"),
        ('"monitor"', '"moniter"', "Did you mean 'monitor'"),
        ("seed", "sead", "Did you mean 'seed'"),
        ("sample", "sampel", "Did you mean 'sample'"),
        ("wait = 0.01", "wait = -1", "wait = -1"),
        ("wait = 0.01", "pause = 1", "needs one of"),
        ("seed = 4", "repeat = 4", "step of its own"),
        ("repeat = 2", "repeat = 2\nsteps = 3", "only 2 steps"),
        ("repeat = 2", "repeat = 9999", "over 10,000"),
        ("vary.stop = [0.5, 1.0]", "".join(f"vary.p{n} = [1, 2]\n" for n in range(40)), "at most 10,000"),
        ("[0.5, 1.0]", "0.5", "lists of values"),
        ("[[step]]", "[step]", "not valid TOML"),
        (NIGHT, "", "no steps"),
    ],
)
def test_any_mistake_is_refused_before_the_first_run(cli, old, new, words):
    Path("q.toml").write_text(NIGHT.replace(old, new))
    assert words in cli("queue", "q.toml", status=2).output and not Path("runs").exists()


def test_a_failure_on_a_simulation_does_not_hold_the_queue_but_an_abort_does(cli):
    with_mishap("labrc.InstrumentError('Gone.')", 'bench = "sim-sefet"')
    assert "1 failed, 1 finished" in cli("queue", "q.toml", status=1).output
    with_mishap("labrc.Aborted('Stopped.')", 'bench = "sim-sefet"')
    assert "--start 2" in cli("queue", "q.toml", status=130).output
    assert [run.status for run in runs_in()] == ["failed", "finished", "aborted"]


@pytest.mark.parametrize(("terminal", "answer", "runs"), [(False, "go", 1), (True, "", 1), (True, "go", 2)])
def test_after_a_failure_on_hardware_only_the_operator_lets_it_go_on(cli, monkeypatch, terminal, answer, runs):
    with_mishap("labrc.InstrumentError('Gone.')", 'bench = "lab.toml"\nemulate = true')
    monkeypatch.setattr(unattended_queue, "_at_terminal", lambda: terminal)
    output = cli("queue", "q.toml", status=1, input=answer + "\n").output
    assert len(runs_in()) == runs and ("--start 2" in output) == (runs == 1)


def test_a_wait_takes_its_time(cli):
    Path("q.toml").write_text("[[step]]\nwait = 0.2")
    began = time.monotonic()
    cli("queue", "q.toml")
    assert time.monotonic() - began >= 0.2


TEXT = st.text(st.characters(codec="utf-8"), max_size=8)
STEPS = st.one_of(
    st.builds(
        RunStep,
        run=st.sampled_from(["a", "b"]),
        sample=st.sampled_from(["", "A"]),
        note=TEXT,
        parameters=st.dictionaries(TEXT, TEXT | st.lists(st.floats(-1, 1), max_size=3), max_size=2),
    ),
    st.builds(Wait, wait=st.floats(0, 9)),
    st.builds(Repeat, repeat=st.integers(1, 4), steps=st.none() | st.integers(1, 4)),
)


@given(st.lists(STEPS, max_size=8))
def test_a_saved_queue_does_the_same_as_the_one_in_the_window(tmp_path_factory, steps):
    path, steps = tmp_path_factory.getbasetemp() / "queue.toml", [Wait(wait=1), *steps]
    write_queue(path, steps)
    assert unrolled(read_queue(path)) == unrolled(steps)
    assert len(unrolled(steps)) == sum(repeat_counts(steps))


def test_a_parameter_given_as_a_key_is_shown_its_place(cli):
    Path("q.toml").write_text('[[step]]\nrun = "iv-sweep"\nstop = 1\n')
    assert "write parameters.stop" in cli("queue", "q.toml", status=2).output


def test_the_command_that_goes_on_can_be_pasted(cli, monkeypatch):
    Path("my night.toml").write_text('[[step]]\nrun = "iv-sweep"\n' * 2)
    monkeypatch.setattr(unattended_queue._Queue, "_do", lambda queue, item: "aborted")
    line = cli("queue", "my night.toml", status=130).output.partition("Go on with: ")[2].splitlines()[0]
    assert shlex.split(line) == ["labrc", "queue", "my night.toml", "--start", "2"]


def test_a_queue_is_not_saved_over_a_bench_file():
    (path := Path("lab.toml")).write_text(text := registry.read_toml("templates", "sefet"), encoding="utf-8")
    with pytest.raises(labrc.Refused, match="is a bench file"):
        write_queue(path, [RunStep(run="monitor")])
    assert path.read_text(encoding="utf-8") == text


def test_a_plan_that_lacks_its_data_set_is_refused(cli):
    Path("needy.py").write_text(
        "import labrc\n"
        "from labrc.common.input_files import DataFile\n"
        "class Needy(labrc.Procedure):\n"
        "    default_bench = 'sim-dnpu'\n"
        "    def plan(self):\n"
        "        self.load(DataFile('nowhere', 'absent.csv', '', None))\n"
    )
    Path("needy.toml").write_text('[[step]]\nrun = "needy.py"\n')
    assert "absent.csv" in cli("queue", "needy.toml", "--dry-run", status=2).stderr


ASKING = """
meta.wafer = "007"

[[step]]
run = "monitor"
sample = "first"

[[step]]
ask = "Move the probes to the second device."

[[step]]
run = "{}"
sample = "second"
meta.area = 25
"""


def test_a_queue_asks_the_operator_and_goes_on_where_it_stopped(cli):
    Path("queue.toml").write_text(ASKING.format("mishap.py"))
    Path("mishap.py").write_text(MISHAP.format("labrc.Aborted('Stopped.')"))
    assert "Move the probes" in cli("queue", "queue.toml", "--meta", "lot=3", input="\n", status=130).stderr
    Path("queue.toml").write_text(ASKING.format("monitor"))
    assert "beginning anew" in cli("queue", "queue.toml", "--meta", "lot=4", "--dry-run").stderr
    said = cli("queue", "queue.toml", "--meta", "lot=3", input="\n").stderr
    assert "going on at step 3" in said
    assert "as it was after the request: Move the probes" in said
    assert [run.facts["sample"] for run in runs_in()] == ["first", "second", "second"]
    assert runs_in()[-1].facts["meta"] == {"lot": 3, "wafer": "007", "area": 25}
    assert "Step 1 of 3" in cli("queue", "queue.toml", "--meta", "lot=3", input="\n").stderr


def test_a_request_that_nobody_answers_ends_a_queue_on_instruments(cli):
    Path("lab.toml").write_text(registry.read_toml("templates", "dnpu"), encoding="utf-8")
    Path("queue.toml").write_text('bench = "lab.toml"\nemulate = true\n' + ASKING.format("monitor"))
    assert "--start 3" in cli("queue", "queue.toml", status=1).stderr
    assert [run.facts["sample"] for run in runs_in()] == ["first"]


def test_the_window_gives_a_step_its_facts_and_set_points(cli):
    step = RunStep(run="monitor", bench="sim-cryostat", set={"T": 294}, meta={"lot": "12", "area": 2.5})
    cli(*run_arguments(step))
    assert (runs_in()[0].facts["meta"], runs_in()[0].facts["set"]) == (step.meta, step.set)


CHIP = """
bench = "lab.toml"
emulate = true

[[step]]
sweep = "iv-sweep"
parameters = { points = 3, start = 0, stop = 0.1 }
vary.stop = "0.2..0.3:2"
devices = ["A1", "A2"]
check_contact = false
always_ask = true
"""


def test_a_sweep_in_a_queue_shares_its_reservation_and_goes_on_in_its_folder(cli, monkeypatch):
    Path("lab.toml").write_text(registry.read_toml("templates", "memristor"), encoding="utf-8")
    Path("chip.toml").write_text(CHIP)
    answers = iter(["", "q", ""])
    monkeypatch.setattr("labrc.commands.console.ask_at_terminal", lambda text: next(answers))
    cli("queue", "chip.toml", status=130)
    cli("queue", "chip.toml")
    (folder,) = Path.cwd().glob("*_sweep_iv-sweep")
    measured = [(run.meta["device"], run.parameters["stop"]) for run in runs_in(folder / "points")]
    assert measured == [("A1", 0.2), ("A1", 0.3), ("A2", 0.2), ("A2", 0.3)]


def test_a_sweep_takes_the_place_of_a_fixed_set_point_and_can_revisit_its_devices():
    step = SweepStep(run="iv-sweep", bench="sim-cryostat", set={"T": 100}, vary={"T": [290, 280]}, devices=["a", "b"])
    for revisit, order in ((False, "aabb"), (True, "abab")):
        points = step.model_copy(update={"revisit": revisit}).sweep(Path("new")).grid.points
        assert "".join(point.device.name for point in points) == order
        assert [point.for_job["set"] for point in points[::3]] == [{"T": 290}, {"T": 280}]


def test_a_range_in_equal_ratios_has_no_stray_digits():
    def values(text):
        return SweepStep(run="iv-sweep", bench="sim-sefet", vary={"stop": text}).sweep(Path("new")).grid.axes["stop"]

    assert values("1 mV..100 mV:3:log") == [0.001, 0.01, 0.1] and values("1e-15..0.1:2:log") == [1e-15, 0.1]
    with pytest.raises(labrc.Refused, match="neither may be 0"):
        values("0..1:3:log")


def test_names_of_devices_may_be_spans():
    assert device_names("A1..B2, top left; D08..10,") == ["A1", "A2", "B1", "B2", "top left", "D08", "D09", "D10"]
    for text in ("D5..D1", "left..right", "A1..Z99999"):
        with pytest.raises(labrc.Refused):
            device_names(text)


@pytest.mark.parametrize(
    ("name", "typed", "values"),
    [
        ("stop", "100mV..500mV:3", ["0.1 V", "0.3 V", "0.5 V"]),
        ("points", "10..1000:4:log", [10, 46, 215, 1000]),
        ("T", "80K..290K:3", [80, 185, 290]),
    ],
)
def test_a_range_in_a_run_is_read_as_in_a_sweep(cli, name, typed, values):
    Path("q.toml").write_text(f'[[step]]\nrun = "iv-sweep"\nvary.{name} = "{typed}"')
    assert [step.parameters[name] for step in read_queue(Path("q.toml"))] == values
    cli("queue", "q.toml", "--dry-run")
