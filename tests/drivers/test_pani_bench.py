"""The PXI drivers under the real nidcpower and nidaqmx, judged by the emulators' trace."""

import nidcpower
import numpy as np
import pytest

import labrc
from labrc import InstrumentError, Refused, Sense, Stimulus, registry
from labrc.hardware.emulation import read_trace
from labrc.testing.contract import Contract
from labrc.testing.crash import kill_mid_shot
from support.cdaq import assert_safe
from support.pani import NOMINAL, emulated, stop_at, template

WRITE = Stimulus({"x1h1p": 0.6}, 400.0)
SLEWED = ('slew = "step"', "slew = 2.0")
ON_4130 = [
    ('resource = "<slot of the PXIe-4139>"\nmodel = "PXIe-4139"', 'resource = "<second 4130>"\nmodel = "PXI-4130"'),
    ("drive = 0\nread = 0", "drive = 1\nread = 1"),
    ('instrument = "ionic",', 'instrument = "ionic", read = 0,'),
]
EITHER = pytest.mark.parametrize("edits", [[], ON_4130], ids=["4139", "4130"])


class TestMemristor(Contract):
    bench, emulate, cannot = registry.read_toml("templates", "pani"), True, ()


class TestSlewedMemristor(Contract):
    bench, emulate = registry.read_toml("templates", "pani").replace(*SLEWED), True
    cannot = ()


class TestMemristorWithNothingAssumed(TestMemristor):
    sim = {"rule_out": "all"}


class TestSlewedMemristorWithNothingAssumed(TestSlewedMemristor):
    sim = {"rule_out": "all"}


def test_the_emulated_bench_reads_what_the_simulated_one_does():
    shots = [
        Stimulus({"x1h1p": [0.6, 0.4, 0.2, 0.2], "h2yn": [0.2, 0.2, -0.2, 0.4]}, [400, 1, 20, 1], ("x1h1p", "h2yn")),
        Stimulus({"x2h1n": [0.55, 0.05]}, 5.0, "silver"),
        Stimulus({"x1": [0.2, 0, 0.4, 0.1], "x2": [0.2, 0.4, 0, 0.3]}, read=("h1", "h2", "y")),
    ]
    with emulated("pani", **NOMINAL) as real, labrc.open_bench("sim-pani", sim=NOMINAL) as model:
        for shot in shots:
            np.testing.assert_allclose(real.play(shot).matrix(), model.play(shot).matrix(), rtol=0.01, atol=1e-10)
    times, codes = assert_safe(real)["address"]
    assert list(codes) == [8, 0, 19, 0, 11, 0, 1, 0]
    assert np.diff(times).min() >= 0.002


@EITHER
def test_a_long_write_lasts_as_asked_and_its_true_length_is_stored(edits):
    with emulated("pani", *edits) as bench:
        notes = bench.play(WRITE).notes
    times, levels = assert_safe(bench)["x1h1p"]
    assert list(levels) == [0.2, 0.6, 0.2]
    assert times[2] - times[1] == pytest.approx(400, abs=0.002)
    assert notes["durations"] == pytest.approx([times[2] - times[1]], abs=0.002)
    assert notes["timed_by"] == ["PC" if edits else "instrument"]


@EITHER
@pytest.mark.parametrize("slewed", [[], [SLEWED]], ids=["step", "slewed"])
def test_a_stop_ends_a_write_at_once(edits, slewed):
    with emulated("pani", *edits, *slewed) as bench:
        stop_at(bench, 200.0)
        with pytest.raises(labrc.Aborted):
            bench.play(WRITE)
    trace = assert_safe(bench)
    assert trace["x1h1p"][0][-1] < trace["address"][0][-1] < 200.5
    assert trace.final("address") == 0


@EITHER
def test_compliance_is_flagged_and_can_be_lowered(edits):
    with emulated("pani", *edits, start=1, g_max=2e-5, spread=0) as bench:
        levels = {"x1h1p": [0.21, 0.4]}
        assert not bench.play(Stimulus(levels, 1.0, "x1h1p")).flags["x1h1p"].any()
        response = bench.play(Stimulus(levels, 1.0, "x1h1p", sense={"x1h1p": Sense(compliance=6e-6)}))
    assert list(response.flags["x1h1p"]) == [False, True]
    assert response.raw["x1h1p"][1] == 6e-6


@EITHER
@pytest.mark.parametrize("fault", ["glitch", "unplug"])
def test_a_failure_during_a_write_leaves_the_device_at_rest(edits, fault):
    with pytest.raises(InstrumentError, match="did not answer"), emulated("pani", *edits, inject=f"{fault}@5") as bench:
        bench.play(Stimulus({"x1h1p": [0.6, 0.5]}, [10, 400]))
    trace = assert_safe(bench)
    assert trace["x1h1p"][0][-1] < 11
    assert trace.final("address") == 0


@pytest.mark.parametrize(("edits", "guardian"), [([], True), ([], False), (ON_4130, True)])
def test_a_kill_during_a_write_ends_at_rest(edits, guardian):
    file = template("pani", *edits)
    trace = kill_mid_shot(
        file, WRITE, after=1.5, guardian=guardian, sim={} if guardian else {"rule_out": "sequence-dies"}
    )
    times, levels = trace["x1h1p"]
    assert list(levels) == [0.2, 0.6, 0.2]
    assert times[2] - times[1] < (100 if guardian else 400.01)
    assert trace.final("address") == (0 if guardian else 8)
    assert trace.violations(labrc.open_bench(file, emulate=True).terminals) == []


def test_the_emulator_notes_an_address_change_away_from_rest_or_past_idle():
    with emulated("pani") as bench:
        writer, board = bench.rack.drivers["writer"], bench.rack.drivers["daq"]
        writer.set("x1h1p", 0.6)
        board.select(8)
        writer.set("x1h1p", 0.2)
        board._code = 0  # as a driver would that skips the idle code
        board.select(9)
    first, second = read_trace(bench.rack.file).noted
    assert "at 0.6 V" in first
    assert "not through the idle code" in second


def test_the_address_keeps_its_place_in_the_port():
    with emulated("pani", ("line0:4", "line3:7")) as bench:
        bench.play(Stimulus({"x1h1n": 0.4}, 1.0))
    assert list(assert_safe(bench)["address"][1]) == [9, 0]


@pytest.mark.parametrize(
    ("resource", "misuse"),
    [
        ("inputs/1", lambda session: setattr(session, "source_mode", nidcpower.SourceMode.SEQUENCE)),
        ("inputs/0", lambda session: (setattr(session, "voltage_level", -0.2), session.initiate())),
        ("writer/0", lambda session: session.measure_multiple()),
        ("writer/0", lambda session: (session.initiate(), session.fetch_multiple(1))),
        ("writer/0", lambda session: (session.initiate(), setattr(session, "aperture_time", 0.1))),
        ("writer/0", lambda session: (setattr(session, "source_delay", 200.0), session.commit())),
        ("writer/0", lambda session: setattr(session, "voltage_level_range", 100.0)),
        ("writer/0", lambda session: (setattr(session, "voltage_level", 10.0), session.current_limit)),
        ("writer/1", None),
        ("nothing/0", None),
    ],
)
def test_the_emulator_refuses_what_the_modules_do(resource, misuse):
    with (
        emulated("pani", rule_out="silent-limits"),
        pytest.raises(nidcpower.errors.DriverError),
        nidcpower.Session(f"Emulated_{resource}") as own,
    ):
        misuse(own)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("x1h1p = { route = 8", "x1h1p = { route = 0"), "not the idle one"),
        (("x1h1p = { route = 8", "x1h1p = { route = 32"), "from 0 to 31"),
        (("x1h1p = { route = 8", "x1h1p = { route = 9"), "share channel 0"),
        (('lines = "port0/line0:4"', ""), "no instrument has commutator"),
        (("compliance = 100e-6", ""), "needs a `compliance`"),
        (("range = [0.0, 0.4], compliance", "range = [-0.1, 0.4], compliance"), "positive supply"),
        (("compliance = 0.02,", "compliance = 1e-4,"), "20 mA to 1 A"),
        (("compliance = 0.02,", "compliance = 1.5,"), "20 mA to 1 A"),
        (("range = [0.0, 0.4], compliance", "range = [0.0, 7.0], compliance"), "0 to 6 V"),
        (('model = "PXIe-4138"', 'model = "PXI-4130"'), "cannot sink"),
        (('read = "ai0"', "read = 0"), '"ai0"'),
        (('read = "ai1"', 'read = "ai0"'), "both read ai0"),
        (("rest = 0.2 ", "# "), "rests at 0 V.*Set rest = 0.2"),
        (("range = [-0.3, 0.8]", "range = [-300, 800]"), "not millivolts"),
        (("compliance = 100e-6", "compliance = 100"), "Give amperes"),
    ],
)
def test_a_wrong_bench_file_is_refused_with_no_connection(edit, message):
    with pytest.raises(Refused, match=message):
        labrc.open_bench(template("pani", edit)).check(WRITE)


def test_a_missing_vendor_driver_is_named_with_the_remedy(monkeypatch):
    def absent():
        raise nidcpower.errors.DriverNotInstalledError

    monkeypatch.setattr(nidcpower._library_singleton, "get", absent)
    bench = labrc.open_bench(template("pani"))
    with pytest.raises(InstrumentError, match=r"NI-DCPower is missing.*--emulate"):
        bench.rack.drivers["writer"].open({"x1h1p": bench.terminals["x1h1p"]})


@pytest.mark.parametrize("bench", ["sim-pani", None])
def test_two_memristors_at_once_are_refused_on_either_bench(bench):
    with pytest.raises(Refused, match="one route at a time"):
        labrc.open_bench(bench or template("pani")).check(Stimulus({"x1h1p": 0.4, "x1h1n": 0.4}))


@pytest.mark.parametrize("name", ["pani", "keithley2400", "pymeasure"])
def test_a_template_passes_its_check_emulated_and_is_refused_as_hardware(cli, tmp_path, name):
    (tmp_path / "new.toml").write_text(cli("bench", "new", name).stdout, encoding="utf-8")
    assert "No problem found" in cli("bench", "check", "new.toml", "--emulate").output
    assert "placeholder" in cli("run", "iv-sweep", "--bench", "new.toml", status=2).output


@pytest.mark.parametrize(
    ("name", "edits", "terminal"),
    [("pani", ON_4130, "x1h1p"), ("keithley2400", [], "drain")],
    ids=["dcpower", "pymeasure"],
)
def test_a_record_that_cannot_be_written_does_not_keep_a_source_from_rest(name, edits, terminal, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    def fill_the_disk(*_):
        for driver in bench.rack.drivers.values():
            if hasattr(driver, "record"):
                monkeypatch.setattr(driver.record, "write", full)
        bench.session.control.stop()

    with emulated(name, SLEWED, *edits) as bench, pytest.raises(labrc.Aborted):
        bench.play(Stimulus({terminal: [0.5, 0.5]}, read=terminal), fill_the_disk)
    assert_safe(bench)
