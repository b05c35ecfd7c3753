import time
from pathlib import Path

import numpy as np
import pandas
import pytest
from pymeasure.experiment import Procedure, Results, Worker
from pymeasure.units import ureg

import labrc
from labrc.procedure.remote_control import send_command
from support.processes import peek, started, wait_for
from support.stairs import Stairs
from support.tracer import read_trace, write_bench

ORDINARY = """
import logging, time
from pymeasure.experiment import Procedure, IntegerParameter, FloatParameter, Metadata, Parameter
log = logging.getLogger(__name__)

class Counter(Procedure):
    iterations = IntegerParameter("Loop Iterations", default=5)
    delay_time = FloatParameter("Delay", units="s", default=0)
    seed = Parameter("Random Seed", default="12345")
    serial = Metadata("Serial", fget=lambda: "A7")
    DATA_COLUMNS = ["Iteration", "Voltage (V)"]

    def execute(self):
        log.info("Seed %s", self.seed)
        for i in range(self.iterations):
            self.emit("results", {"Iteration": i, "Voltage (V)": i / 3})
            self.emit("progress", 100 * i / self.iterations)
            time.sleep(self.delay_time)
            if self.should_stop():
                open("left the loop by itself", "w").close()
                break

    def shutdown(self):
        open("shut down", "w").close()

if __name__ == "__main__":
    raise SystemExit("the window must not open")
"""


def test_an_ordinary_procedure_runs_unchanged(cli):
    Path("counter.py").write_text(ORDINARY)
    cli("run", "counter.py", "--iterations", 4, "--seed", 7, "--out", "run.h5")
    run = labrc.open_run("run.h5")
    assert run.table("results")["Voltage (V)"].tolist() == [0, 1 / 3, 2 / 3, 1]
    assert (run.table("results").units["Voltage (V)"], run.facts["metadata"]) == ("V", {"serial": "A7"})
    assert (run.simulated, run.table("log")["text"].tolist()) == (False, ["Seed 7"])
    assert "its own instruments" in cli("run", "counter.py", "--bench", "sim-dnpu", status=2).stderr
    assert "labrc bench" in cli("replay", "run.h5", "--procedure", "counter.py", status=2).stderr


@pytest.mark.parametrize("status", ["aborted", "interrupted"])
def test_its_rows_survive_a_stop_or_a_kill(status):
    Path("counter.py").write_text(ORDINARY)
    with started("run", "counter.py", "--iterations", 10**6, "--delay-time", 0.001, "--out", "run.h5") as process:
        seen = wait_for(
            lambda: (run := peek("run.h5")) and "results" in run.tables and run.table("results").rows, process
        )
        send_command(Path("run.h5"), "stop") if status == "aborted" else process.kill()
        process.wait(60)
    run = labrc.open_run("run.h5")
    rows = run.table("results")["Iteration"]
    assert (run.status, rows.tolist()) == (status, list(range(max(seen, len(rows)))))
    assert Path("shut down").exists() == Path("left the loop by itself").exists() == (status == "aborted")


def test_whatever_a_csv_cell_could_hold_is_kept():
    class Untidy(Procedure):
        DATA_COLUMNS = ["n", "I (A)", "state"]

        def execute(self):
            self.emit("results", pandas.Series({"I (A)": np.float32([0.5])}))
            self.emit("results", {"n": 1, "I (A)": 2 * ureg.mA, "state": "on"})
            self.emit("results", {"n": None, "I (A)": "overflow", "extra": 4})
            self.emit("batch results", {"n": [3, 4], "I (A)": np.array([1, 2], np.int16), "state": ["a", "b"]})

    table = labrc.run(Untidy).table("results")
    np.testing.assert_array_equal(table["n"], [np.nan, 1, np.nan, 3, 4])
    np.testing.assert_array_equal(table["I (A)"], [0.5, 0.002, np.nan, 1, 2])
    np.testing.assert_array_equal(table["extra"], [np.nan, np.nan, 4, np.nan, np.nan])
    assert (table["state"].tolist(), table["I (A) as text"][2]) == (["", "on", "", "a", "b"], "overflow")


@pytest.mark.parametrize(("given", "kept"), [("N/A", "N/A"), (2 * ureg.V, "2 volt")])
def test_a_value_in_another_unit_is_kept_as_text(given, kept):
    class Misfit(Procedure):
        DATA_COLUMNS = ["I (A)"]

        def execute(self):
            for value in ("1 mA", given):
                self.emit("results", {"I (A)": value})

    table = labrc.run(Misfit).table("results")
    assert (table["I (A)"][0], table["I (A) as text"][1]) == (0.001, kept)


def work(procedure, stop_when=None):
    results = Results(procedure, "results.csv")
    worker = Worker(results)
    worker.start()
    if stop_when:
        wait_for(stop_when)
        worker.stop()
    while worker.is_alive():
        time.sleep(0.01)
    return results


@pytest.mark.usefixtures("tracer")
class TestUnderPyMeasure:
    def test_the_worker_gets_the_rows(self):
        procedure = labrc.as_pymeasure(Stairs(shots=3), bench=write_bench())
        data = work(procedure).data
        assert procedure.status == Procedure.FINISHED
        np.testing.assert_allclose(data["current (A)"], labrc.open_run(procedure.run_file).table("totals")["current"])
        assert len(data) == 3

    def test_a_parameter_with_no_default_can_be_set(self):
        procedure = labrc.as_pymeasure("iv-sweep", points=3)
        procedure.stop = 0.1
        assert work(procedure).data["voltage (V)"].max() == 0.1

    def test_a_new_instance_leaves_to_the_bench_what_the_first_did(self):
        kind = type(labrc.as_pymeasure("ppf"))
        assert len(work(kind(repeats=1)).data) == 12

    def test_the_limits_hold(self):
        procedure = labrc.as_pymeasure(Stairs, bench=write_bench(), mishap="high")
        work(procedure)
        assert procedure.status == Procedure.FAILED
        assert read_trace()[:, 1].max() <= 2

    def test_the_worker_can_stop_a_long_shot(self):
        procedure = labrc.as_pymeasure(Stairs, bench=write_bench(settings="realtime = true"), dwell=400)
        work(procedure, stop_when=lambda: len(read_trace()))
        assert (procedure.status, read_trace()[-1, 1]) == (Procedure.ABORTED, 0.2)
