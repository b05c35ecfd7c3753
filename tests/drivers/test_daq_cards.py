"""One driver for every family of NI's cards and modules, and for several modules at once."""

from dataclasses import replace
from pathlib import Path

import nidaqmx
import numpy as np
import pytest

import labrc
from labrc import InstrumentError, Refused, Stimulus, registry
from labrc.bench.bench_file import BenchFile
from labrc.bench.checkup import check_bench
from labrc.bench.control import Control
from labrc.hardware.emulation import Emulation
from labrc.testing.contract import Contract
from labrc_drivers.daq import cards, channels
from labrc_sim.emulators.daqmx.profiles import PROFILES
from support import cdaq
from support.cdaq import assert_safe, connect_again, disconnect
from support.daq_cards import CARD, FAMILIES, NO_READBACK, bench_file, card, chassis, emulated, five_chips

STEPS = Stimulus({"source": [1.0, -0.5, 0.2]}, read="load")
NO_MODEL = ('model = "PCIe-6363"', "")
BRANCHES = ("capacitance = 1e-6", "capacitance = 1e-7\nbranches = 2")


def second_input(channel, keys=""):
    return f'\n[terminals.load2]\nread = "{channel}"\nquantity = "voltage"\nfull_scale = 0.5\nsettle = 0.01\n{keys}'


class TestContract(Contract):
    bench = registry.read_toml("templates", "daq")
    emulate = True
    sim = {"capacitance": 1e-12}  # or it would hide the shortest pulses from the trip
    cannot = ("compliance", "compliance for each step")


@pytest.mark.parametrize("rule_out", ["", "all"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_plays_steps(family, rule_out):
    with emulated(*FAMILIES[family], rule_out=rule_out) as bench:
        assert bench.play(STEPS)["load"] == pytest.approx([1.0, -0.5, 0.2], abs=2e-3)
        assert bench.identities["daq"]["shared_clock"]
    assert_safe(bench)


@pytest.mark.parametrize("model", PROFILES)
def test_a_dry_run_expects_what_the_device_then_says(model, tmp_path):
    with Emulation(BenchFile.load(bench_file(*card(model)))).running(tmp_path):
        found = cards.from_device("daq", "Dev1")
    sheet = cards.from_data_sheet("Dev1", found.model)
    assert replace(found, chassis=None, serial=None) == replace(sheet, chassis=None)


def test_a_card_with_no_data_sheet_is_asked(monkeypatch):
    monkeypatch.setattr(cards, "DATA_SHEETS", {})
    with emulated(*card("USB-6216"), ("full_scale = 5.0", "full_scale = 0.3")) as bench:
        assert bench.identities["daq"]["input_ranges"]["Dev1/ai0"] == {"range": 1.0, "mode": "DIFF"}
        assert bench.nearest_rate(44_100, "load") == pytest.approx(20e6 / 454, rel=1e-12)
        assert bench.play(STEPS)["load"] == pytest.approx([np.nan, np.nan, 0.2], abs=2e-3, nan_ok=True)


def test_five_chips_on_three_output_modules_play_in_one_shot():
    rng = np.random.default_rng(0)
    with labrc.open_bench(five_chips(), emulate=True, sim={"noise": 0}) as bench:
        stimulus = Stimulus({name: rng.uniform(-0.4, 0.4, 20) for name in bench.driven}, read=bench.readable)
        response = bench.play(stimulus)
    assert len(bench.driven) == 35 and bench.rack.resources["daq"] == tuple(f"cDAQ1Mod{n}" for n in (4, 1, 2, 3))
    trace = assert_safe(bench)
    assert len({trace[name][0][-1].round(2) for name in bench.driven}) <= 2
    with labrc.open_bench(five_chips(simulated=True), sim={"noise": 0}) as model:
        assert response.matrix() == pytest.approx(model.play(stimulus).matrix(), abs=0.3e-9)
    assert np.ptp(response.matrix(), axis=0).min() > 3e-9


def test_a_file_that_names_no_models_works_as_before():
    without = ('model = { cDAQ1Mod1 = "NI-9264", cDAQ1Mod2 = "NI-9202" }', "")
    with cdaq.emulated(without, ('drive = "ao5"', 'drive = "CDAQ1MOD3/ao5"')) as bench:
        assert bench.identities["daq"]["model"] == "NI 9264 and NI 9202 and NI 9264"
        assert len(bench.play(Stimulus({"e0": [0.1, 0.2], "e5": [0.3, 0.4]}, read="e3"))) == 2
    assert assert_safe(bench)["e5"][1].max() == pytest.approx(0.4, abs=1e-3)


@pytest.mark.parametrize(
    ("edits", "more", "message"),
    [
        ([], second_input("ai8", 'input_mode = "RSE"'), r"ai8 \(terminal 'load2'\) is the negative side of .*ai0"),
        ([], second_input("ai8"), r"ai8 \(terminal 'load2'\) is the negative side of .*ai0"),
        ([], second_input("ai9"), "ai9 .* cannot be a differential input"),
        ([('input_mode = "DIFF"', "")], "", r"Say how Dev1/ai0 \(terminal 'load'\) is wired"),
        ([*card("USB-6366"), ('mode = "DIFF"', 'mode = "rse"')], "", "has only DIFF"),
        ([("rate = 100000", "rate = 400000")], second_input("ai1"), "3 inputs .* share 1e\\+06 .* rate = 333333 or"),
        ([("source_resistance = 1000.0", "source_resistance = 1e6")], "", r"ghosting.*rate = 555 or less"),
        ([('drive = "ao0"', 'drive = "ao4"')], "", "no such channel.* ao0 to ao3"),
        ([*card("USB-6008"), NO_READBACK], "", "no sample clock"),
        (chassis("NI-9263", "NI-9215", 1000)[:3], "", "cDAQ1Mod1 .* cannot read its own outputs"),
        (chassis("NI-9264", "NI-9215", 50_000), "", "outputs of cDAQ1Mod1 take at most 25000"),
    ],
)
@pytest.mark.parametrize("connected", [False, True])
def test_what_a_device_cannot_do_is_refused_by_its_data_sheet_and_by_itself(
    edits, more, message, connected, monkeypatch
):
    if connected:
        monkeypatch.setattr(cards, "DATA_SHEETS", {})
    bench = emulated(*edits, BRANCHES, more=more)
    with pytest.raises(Refused, match=message):
        bench.open() if connected else bench.check(STEPS)


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([(CARD, "")], r"ao0 \(terminal 'source'\) names no device"),
        ([('read = "ai0"', 'read = "Dev2/ai0"')], "give the model of each"),
        ([('read = "ai0"', 'read = "Dev1/ai0:3"')], "give one input"),
        ([('read = "ai0"', 'read = "cDAQ2Mod1/ai0"'), ('"ao0"', '"cDAQ1Mod1/ao0"'), NO_MODEL], "no common clock"),
    ],
)
def test_mistakes_in_naming_devices_are_refused_with_no_connection(edits, message):
    with pytest.raises(Refused, match=message):
        emulated(*edits).check(STEPS)


def test_a_model_may_be_a_bare_number_and_a_read_back_have_nis_own_name():
    with emulated(('"PCIe-6363"', "6216"), ('"internal"', '"Dev1/_ao0_vs_aognd"')) as bench:
        assert bench.identities["daq"]["model"] == "USB-6216"
        assert "Dev1/_ao0_vs_aognd" in bench.identities["daq"]["input_ranges"]


def test_single_ended_inputs_may_be_neighbours_and_each_has_its_own_range():
    with emulated(BRANCHES, ('mode = "DIFF"', 'mode = "RSE"'), more=second_input("ai8")) as bench:
        found = bench.identities["daq"]["input_ranges"]
        response = bench.play(Stimulus({"source": [0.3, 0.6]}, read=["load", "load2"]))
    assert (found["Dev1/ai0"], found["Dev1/ai8"]) == ({"range": 5, "mode": "RSE"}, {"range": 0.5, "mode": "RSE"})
    assert response.flags["load2"].tolist() == [False, True] and not response.flags["load"].any()


def test_a_weak_source_shows_no_ghost_at_the_rate_that_is_allowed_and_would_above_it(monkeypatch):
    def error(rate):
        slow = ("capacitance = 1e-6", "capacitance = 1e3")  # so the load stays at 0 V beside the read-back's 2 V
        edits = ("source_resistance = 1000.0", "source_resistance = 1e5"), ("rate = 100000", f"rate = {rate}"), slow
        with emulated(*edits, noise_density=0) as bench:
            return abs(bench.play(Stimulus({"source": 2.0}, read="load"))["load"][0])

    assert error(5555) < 5e-4
    monkeypatch.setattr(channels, "SETTLING_SECONDS_PER_OHM", 0.0)
    assert error(50_000) > 0.1


@pytest.mark.parametrize("model", ["PCIe-6363", "USB-6216", "USB-6366"])
def test_a_card_finds_where_its_output_was_left_with_no_wire(model):
    with emulated(*card(model), NO_READBACK, ("slew = 1e5", "slew = 10.0")) as bench:
        disconnect(bench)
        with nidaqmx.Task() as task:
            task.ao_channels.add_ao_voltage_chan("Dev1/ao0")
            task.write(np.linspace(0, 1.5, 400), auto_start=True)
        connect_again(bench)
    assert assert_safe(bench)["source"][1].max() == pytest.approx(1.5, abs=2e-3)


def test_two_bench_files_agree_on_where_a_shared_module_is(tmp_path):
    with labrc.open_bench(five_chips(), emulate=True) as bench:
        bench.hold(c4_e0=0.25)
        record = labrc.common.CrashSafeRecord(
            bench.rack.records["daq"].path.with_name(f"{labrc.hardware.file_name('cDAQ1Mod2')}.levels")
        )
        assert record.read()["spans"]["ao12"] == [0.25, 0.25]


def test_a_model_that_differs_from_the_files_is_a_problem(monkeypatch):
    monkeypatch.setitem(PROFILES, "PCIe-6363", PROFILES["PCIe-6343"])
    assert "is a PCIe-6343, and the file says" in check_bench(bench_file(), emulate=True).problems[0].text


def test_a_device_simulated_in_ni_max_runs_and_is_marked():
    """Without --emulate, so that only the device can tell."""
    file = bench_file()
    sim = {"inject": "max-simulated", "realtime": True}
    with Emulation(BenchFile.load(file, sim)).running(Path("max")):
        with labrc.connect(file, out="max.h5") as bench:
            assert len(bench.play(STEPS)) == 3
            assert np.ptp(bench.play(labrc.sampled({"source": 0.1}, 1e4, "load", samples=1000)).raw["load"]) > 9
        report = check_bench(file, control=Control(lambda _: ""))
    assert labrc.open_run("max.h5").simulated and not labrc.open_run("max.h5").facts["emulated"]
    assert report.passed and report.facts["simulated"] and "test pattern" in report.findings[-1].text


def test_an_overloaded_output_fails_the_shot(monkeypatch):
    from labrc_sim.emulators.daqmx.wires import Wires

    with emulated() as bench, pytest.raises(InstrumentError, match=r"_ao0_vs_aognd reads back .* look for a short"):
        monkeypatch.setattr(Wires, "_outputs_at_inputs", lambda _: {})
        bench.play(STEPS)
