"""The runs in data/: today's code still replays them, and every released format still opens whole."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import registry
from labrc.testing import assert_replays

DATA = Path(__file__).parents[1] / "data"
CURRENTS = [
    *(-3.6577207961281956e-08, -2.9747234780706046e-08, -1.1630138169379142e-08, -2.794081387614651e-09),
    *(-9.957272938853117e-11, -1.3233558693967088e-08, -1.3030490440030018e-09, 7.496951787801477e-09),
    *(2.1772280794162224e-08, 3.2218821715220557e-08),
]


@pytest.mark.parametrize("bench", [name for name in registry.entries("benches") if name.startswith("sim-")])
def test_the_recording_replays(bench):
    assert_replays(DATA / "replay" / f"{bench}.h5", tolerance=1e-3)


def test_a_changed_result_fails_the_check():
    class Doubled(registry.load("procedures", "monitor")):
        def report(self, **results):
            super().report(**{name: 2 * value for name, value in results.items()})

    with pytest.raises(AssertionError, match="mean was"):
        assert_replays(labrc.run("monitor").path, Doubled)


def test_a_result_that_the_procedure_has_gained_is_no_change():
    class Gained(registry.load("procedures", "monitor")):
        def plan(self):
            plan = super().plan()
            self.results = (*self.results, labrc.Result("mood"))
            return plan

        def execute(self):
            super().execute()
            self.report(mood="fine")

    assert_replays(labrc.run("monitor").path, Gained)
    with pytest.raises(AssertionError, match="mood was 'fine'"):
        assert_replays(labrc.run(Gained).path, registry.load("procedures", "monitor"))


@pytest.mark.parametrize(("then", "words"), [("table", "table 'more' is gone"), ("column", "column 'y' of table")])
def test_a_table_or_a_column_that_the_procedure_has_lost_is_a_change(then, words):
    def procedure(**tables):
        class Recording(registry.load("procedures", "monitor")):
            def execute(self):
                super().execute()
                for table in tables.values():
                    self.record(table, **dict.fromkeys(table.units, 1.0))

        return type("Recording", (Recording,), tables)

    path = labrc.run(procedure(more=labrc.Table(x="", y=""))).path
    with pytest.raises(AssertionError, match=words):
        assert_replays(path, procedure() if then == "table" else procedure(more=labrc.Table(x="")))


class TestFormat1:
    @pytest.fixture(autouse=True)
    def copies(self):
        shutil.copytree(DATA / "format-1", ".", dirs_exist_ok=True)

    def test_a_finished_run(self):
        run = labrc.open_run("finished.h5")
        assert (run.procedure, run.status, run.facts["sample"], run.shots) == ("iv-sweep", "finished", "chip 7", 2)
        assert (run.parameters["steps"], run.results["peak_current"]) == ([-0.5, 0.5], -CURRENTS[0])
        assert run.table("curve")["current"].tolist() == CURRENTS
        assert run.shot(1).response["e3"].tolist() == CURRENTS[5:]
        assert run.shot(-2).number == 0
        with pytest.raises(IndexError):
            run.shot(-3)
        assert run.shot(1).stimulus["e0"].tolist() == [-1, -0.5, 0, 0.5, 1]
        assert (run.plots[0].by, run.declared_results[0].unit) == ("step", "A")

    @pytest.mark.parametrize("repair", [False, True])
    def test_a_killed_run(self, repair):
        run = labrc.open_run("killed.h5", repair=repair)
        assert (run.status, [shot.complete for shot in run.iter_shots()]) == ("interrupted", [True, False])
        assert run.table("readings")["e3"].tolist() == CURRENTS

    def test_every_type_of_column(self):
        run = labrc.open_run("columns.h5")
        table = run.table("a/b")
        assert (run.cause, run.results) == ("Stopped by Ctrl-C.", {"nested": {"3": [0.1, None]}, "solved": True})
        assert (table["count"].tolist(), table["label"].tolist()) == ([1, 2**60 + 1], ["µ", "=1"])
        assert (table["ok"].tolist(), table["z"].tolist(), table.units["z"]) == ([True, False], [1j, 2.5], "ohm")
        np.testing.assert_array_equal(table["rate (V/s)"], np.float32([0.1, np.nan]), strict=True)
        np.testing.assert_array_equal(table["vector"], np.arange(6.0).reshape(2, 3))
        assert run.stored_file("input") == b"\x00\xff"
