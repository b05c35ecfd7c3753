import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import labrc
from labrc import Refused, Stimulus, registry
from labrc.bench.bench_file import BenchFile
from labrc.bench.cabling import Cables
from labrc.bench.rack import Rack
from labrc.common.record import CrashSafeRecord
from labrc.hardware.emulation import read_trace
from labrc.testing.crash import kill_mid_shot
from support.cdaq import assert_safe, bench_file, emulated, scramble


def test_with_read_back_wires_a_kill_in_a_search_costs_no_step(caplog):
    bench = emulated()
    trace = kill_mid_shot(bench.rack.file, scramble(5000), after=1.5)
    assert trace["e0"][0][-1] > trace["killed"][0][0]
    assert_safe(bench)
    with bench:
        assert "its guardian brought the outputs to rest" in caplog.text


def test_if_both_died_the_next_open_says_so_and_parks_from_the_record(caplog):
    bench = emulated(readback=False)
    trace = kill_mid_shot(bench.rack.file, Stimulus({"e9": 0.9}, 30.0), after=1.5, guardian=False)
    assert trace.away(bench.terminals) == ["e9"]
    with emulated(readback=False, wiring="fixed"):
        assert "died, and its guardian too" in caplog.text
        assert assert_safe(bench).largest_step("e9") < 0.051
    caplog.clear()
    with bench:
        assert not caplog.text


OWNER = """
import labrc, os
with labrc.open_bench("dnpu.toml", emulate=True, sim={"realtime": True}) as bench:
    bench.play(labrc.Stimulus({"e0": [0.9] * 600}, 0.1, read="e3"), lambda *_: print(os.getpid(), flush=True))
"""


def test_a_second_process_is_refused_and_the_guardian_outlives_the_owners_whole_group(cli):
    bench = emulated()
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE, start_new_session=True) as owner:
        try:
            pid = int(owner.stdout.readline())  # on Windows, `owner` may be only a launcher
            refusal = cli("run", "iv-sweep", "--bench", "dnpu.toml", "--emulate", status=2).output
        finally:
            owner.kill() if sys.platform == "win32" else os.killpg(owner.pid, signal.SIGKILL)
    assert f"is in use by -c (process {pid}" in refusal
    deadline = time.monotonic() + 120
    while not bench.rack.ownership().notes()[0].get("rescued") and time.monotonic() < deadline:
        time.sleep(0.05)
    assert read_trace("dnpu.toml").largest_step("e0") > 0
    assert_safe(bench)


def test_a_refusal_names_the_run_that_owns_the_instrument_whatever_the_letter_case():
    class Nosy(labrc.Procedure):
        def plan(self):
            return labrc.Plan(scramble(1))

        def execute(self):
            other = bench_file(("cDAQ1Mod1", "CDAQ1MOD1"), ("cDAQ1Mod2", "cDAQ1Mod3"), name="other.toml")
            with pytest.raises(Refused, match=r"CDAQ1MOD1 is in use by Nosy, writing .*first\.h5"):
                labrc.open_bench(other, emulate=True).__enter__()

    assert labrc.run(Nosy, bench=bench_file(), emulate=True, out="first.h5").status == "finished"


def test_no_guardian_is_left_after_a_clean_end():
    with emulated() as bench:
        guardian = psutil.Process(bench.rack.ownership().notes()[0]["guardian"])
        assert guardian.is_running()
    assert not guardian.is_running()


def test_emulated_locks_are_not_the_real_ones_but_a_process_cannot_mix_them():
    real = Rack(BenchFile.load(bench_file()))
    with real.ownership(), emulated():
        pass
    with emulated(), pytest.raises(Refused, match="cannot share a process"):
        labrc.open_bench(real.file).open()


def test_the_cables_of_hardware_are_remembered_and_a_rehearsal_does_not_move_them():
    file = BenchFile.load(bench_file())
    Cables(Rack(file)).wiring = "fixed"
    with emulated(wiring="tuneable"):
        pass
    assert labrc.open_bench(file).wiring == "fixed"
    assert Cables(Rack(BenchFile.load(bench_file(('read = "ai7"', 'read = "ai13"'))))).wiring is None


def test_a_driver_with_no_emulator_is_refused(monkeypatch):
    monkeypatch.delitem(registry.entries("emulators"), "cdaq")
    with pytest.raises(Refused, match="has no emulator"):
        emulated()


@pytest.mark.parametrize(
    ("sim", "message"),
    [
        ({"inject": "underflw"}, "Did you mean 'underflow'"),
        ({"inject": "stall@soon"}, "its bench second"),
        ({"realtime": "maybe"}, "realtime"),
        ({"nose": 1}, "Did you mean 'noise'"),
    ],
)
def test_wrong_settings_of_the_emulation_are_refused(sim, message):
    with pytest.raises(Refused, match=message), emulated(**sim):
        pass


def test_mount_reaches_the_emulated_device():
    with emulated(noise=0) as bench:
        first = bench.play(scramble(5, reach=0.3))["e3"]
        bench.mount(1)
        second = bench.play(scramble(5, reach=0.3))["e3"]
    assert np.abs(first - second).max() > 1e-9


@given(cut=st.integers(1, 20))
def test_a_record_whose_write_was_cut_short_gives_the_one_before(tmp_path_factory, cut):
    record = CrashSafeRecord(path := tmp_path_factory.mktemp("record") / "levels")
    for level in (0.125, 0.5):
        record.write({"ao0": level})
    before = path.with_suffix(".b").read_bytes()
    record.write({"ao0": 0.75})
    after = path.with_suffix(".b").read_bytes()
    assert CrashSafeRecord(path).read() == {"ao0": 0.75}
    path.with_suffix(".b").write_bytes(after[:cut] + before[cut:])
    assert CrashSafeRecord(path).read() == {"ao0": 0.5}
