"""The contract on every simulated bench. The emulated ones are among the drivers' tests."""

import numpy as np
import pytest

from labrc.testing import Contract
from labrc_sim.specimen import Specimen

NO_COMPLIANCE = {"compliance", "compliance for each step"}


class Simulated(Contract):
    """A simulated bench keeps no trace, so these tests note what its device is given."""

    cannot = ()

    @pytest.fixture(autouse=True)
    def given_to_the_device(self, monkeypatch):
        self.given, self.outcomes, apply = {}, {}, Specimen.apply

        def noting(specimen, levels, seconds, *others, **options):
            self.given.setdefault(specimen, []).append((specimen.seconds + seconds.cumsum() - seconds, levels))
            outcome = apply(specimen, levels, seconds, *others, **options | {"every_row": True})
            self.outcomes.setdefault(specimen, []).append(outcome)
            return outcome

        monkeypatch.setattr(Specimen, "apply", noting)

    def changes(self, bench, name):
        (instrument,) = bench.rack.instruments.values()
        given = [([-1.0], {name: [bench.terminals[name].rest]}), *self.given.get(instrument.specimen, ())]
        times, levels = np.hstack([(times, levels[name]) for times, levels in given])
        changed = np.append(True, np.diff(levels) != 0)
        return times[changed], levels[changed]

    def largest_felt(self, bench, name):
        (instrument,) = bench.rack.instruments.values()
        forces_voltage, outcomes = bench.terminals[name].force == "voltage", self.outcomes[instrument.specimen]
        return max(np.abs((each.volts if forces_voltage else each.amperes)[name]).max() for each in outcomes)

    def judge(self, bench, trace=None):
        for name in bench.driven:
            terminal, (_, levels) = bench.terminals[name], self.changes(bench, name)
            assert terminal.span[0] <= levels.min() and levels.max() <= terminal.span[1]
            assert levels[-1] == terminal.rest, f"{name} is not at rest"


class TestDopantNetwork(Simulated):
    bench, cannot = "sim-dnpu", NO_COMPLIANCE


class TestTransistor(Simulated):
    bench = "sim-sefet"


class TestPolyanilineBoard(Simulated):
    bench = "sim-pani"


class TestOscillators(Simulated):
    bench, cannot = "sim-duffing", {*NO_COMPLIANCE, "conditions"}


class TestNanowires(Simulated):
    bench, cannot = "sim-nanowire", {*NO_COMPLIANCE, "conditions"}


class TestTwoInstruments(Simulated):
    terminal = "drain"
    bench = """
        device = { model = "sefet" }
        instruments = { a = { driver = "simulated" }, b = { driver = "simulated", overhead = 0.01 } }
        defaults = { drive = true, read = true, range = [-2.0, 2.0], slew = 20.0, settle = 0.002, integration = 0.02 }
        terminals.gate = { instrument = "a", compliance = 1e-5 }
        terminals.drain = { instrument = "b", compliance = 1e-3 }
    """


class TestCurrentSource(Simulated):
    bench = """
        device = { model = "sefet" }
        instruments.smu = { driver = "simulated" }
        defaults = { drive = true, read = true, settle = 0.002, integration = 0.02 }
        terminals.drain = { force = "current", range = [-1e-7, 1e-7], slew = 1e-6, compliance = 2.0 }
        terminals.gate = { range = [-2.0, 2.0], slew = "step", compliance = 1e-5 }
    """


def test_a_class_that_emulates_has_the_kill_tests_though_its_base_does_not():
    class Mine(Contract):
        bench = "mine.toml"

    class Emulated(Mine):
        emulate = True

    assert Mine.test_a_killed_owner_leaves_the_outputs_at_rest is None
    assert callable(Emulated.test_a_killed_owner_leaves_the_outputs_at_rest)
