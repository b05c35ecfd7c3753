"""Outputs come to rest after a lost link and under an owner that hangs, and instruments have one user at a time."""

import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import labrc
from labrc import InstrumentError, Overdue, Refused, Stimulus
from labrc.hardware import deadline
from labrc.hardware.ownership import Ownership
from support.cdaq import assert_safe, emulated
from support.filebox import history, level, write_bench
from support.pani import template
from support.processes import peek, started, wait_for

pytestmark = pytest.mark.usefixtures("filebox")


def note():
    return Ownership([str(Path.cwd())], emulated=False).notes()[0]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def largest_step():
    return np.abs(np.diff([volts for _, volts in history()])).max()


def lose_the_link_at_two_volts():
    with pytest.raises(InstrumentError, match="guardian keeps trying"), labrc.open_bench(write_bench()) as bench:
        bench.play(Stimulus({"a": [2.0] * 3}, read="a"), lambda *_: Path("unplugged").touch())
    assert level() == 2.0


def wait_for_more_attempts():
    before = len(Path("attempts").read_text())
    wait_for(lambda: len(Path("attempts").read_text()) > before + 2)


def test_the_guardian_outlasts_a_lost_link_and_leaves_another_instrument_alone():
    lose_the_link_at_two_volts()
    wait_for_more_attempts()
    Path("replaced").touch()
    Path("unplugged").unlink()
    wait_for(lambda: "the one that answers now has other" in note()["failure"])
    assert level() == 2.0
    Path("replaced").unlink()
    wait_for(lambda: not is_alive(note()["guardian"]))
    assert (level(), note()["wiring"]) == (0.0, None)
    assert largest_step() < 0.41


def test_the_guardian_yields_to_a_new_owner_and_one_that_cannot_connect_passes_the_task_on():
    lose_the_link_at_two_volts()
    first = note()["guardian"]
    with pytest.raises(InstrumentError, match="does not answer"):
        labrc.open_bench("box.toml").__enter__()
    wait_for(lambda: not is_alive(first))
    wait_for_more_attempts()
    Path("replaced").touch()  # so that only the operator's own word can end the matter
    Path("unplugged").unlink()
    second = note()["guardian"]
    with labrc.open_bench("box.toml"):
        wait_for(lambda: not is_alive(second))
        assert level() == 0.0


def test_a_callback_that_blocks_does_not_hold_a_level_past_max_away():
    with labrc.open_bench(write_bench("max_away = 1.0")) as bench:
        with pytest.raises(Overdue, match="stood still"):
            bench.play(Stimulus({"a": [3.0] * 3}, read="a"), lambda *_: wait_for(lambda: level() == 0.0))
        assert [volts for _, volts in history()].count(3.0) == 1
        assert level() == 0.0 and largest_step() < 0.41
        assert bench.play(Stimulus({"a": 0.5}, read="a"))["a"] == [0.5e-6]


def test_a_shot_that_is_overdue_fails_even_with_no_max_away_and_no_guardian(monkeypatch):
    monkeypatch.setattr(deadline, "MARGIN_SECONDS", 0.3)
    with labrc.open_bench(write_bench()) as bench:
        os.kill(note()["guardian"], 9)
        with pytest.raises(Overdue):
            bench.play(Stimulus({"a": 1.0}, read="a"), lambda *_: time.sleep(1.0))
        assert level() == 0.0


def test_a_shot_that_is_slower_than_planned_or_a_pause_at_rest_is_not_overdue(monkeypatch):
    monkeypatch.setattr(deadline, "MARGIN_SECONDS", 2.0)
    with labrc.open_bench(write_bench()) as bench:
        assert len(bench.play(Stimulus({"a": [1.0] * 30}, read="a"), lambda *_: time.sleep(0.1))) == 30
        time.sleep(2.5)
        assert len(bench.play(Stimulus({"a": 1.0}, read="a"))) == 1


def test_a_frozen_run_is_parked_and_then_fails():
    words = ("monitor", "--bench", write_bench("max_away = 3.0"), "--hold", "a=3", "--duration", 2.5, "--interval", 0.1)
    with started("run", *words, "--out", "run.h5") as process:
        wait_for(lambda: level() == 3.0, process)
        owner = psutil.Process(note()["pid"])
        owner.suspend()
        wait_for(lambda: level() == 0.0)
        parked = len(history())
        owner.resume()
        assert process.wait() == 1
    assert {volts for _, volts in history()[parked - 1 :]} == {0.0}
    assert peek("run.h5").status == "failed" and "stood still" in peek("run.h5").cause


HOLDING = """
import labrc, os, time
bench = labrc.connect("box.toml", out="run.h5")
bench.hold(a=1.0)
while not os.path.exists("go"):
    time.sleep(0.001)
bench.close()
"""


def test_a_program_that_was_frozen_while_holding_does_not_finish():
    write_bench("max_away = 4.0")
    with subprocess.Popen([sys.executable, "-c", HOLDING], stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: level() == 1.0)
        time.sleep(0.3)
        owner = psutil.Process(note()["pid"])
        owner.suspend()
        Path("go").touch()
        wait_for(lambda: level() == 0.0)
        owner.resume()
        assert process.wait() == 1
    assert peek("run.h5").status == "failed" and "stood still" in peek("run.h5").cause


HUNG = """
import labrc, time
with labrc.open_bench("dnpu.toml", emulate=True, sim={"realtime": True}) as bench:
    bench.play(labrc.Stimulus({"e0": [0.9] * 30}, 0.1, read="e3"), lambda *_: time.sleep(300))
"""


def test_an_owner_that_hangs_on_a_reserved_module_is_ended(caplog):
    bench = emulated()
    assert abs(subprocess.run([sys.executable, "-c", HUNG], timeout=200).returncode) == 9
    wait_for(lambda: bench.rack.ownership().notes()[0].get("rescued"))
    assert assert_safe(bench)["e0"][1].max() > 0.89
    with bench:
        assert "hung and was ended" in caplog.text


def test_an_emulated_owner_that_wakes_up_finds_the_outputs_where_the_guardian_left_them(monkeypatch):
    monkeypatch.setattr(deadline, "MARGIN_SECONDS", 1.5)
    with labrc.open_bench(template("keithley2400"), emulate=True, sim={"realtime": True}) as bench:
        bench.play(Stimulus({"drain": 0.1}, read="drain"))
        log = bench.rack.ownership().own_folder / "guardian.log"
        with pytest.raises(Overdue):
            bench.play(
                Stimulus({"drain": 1.0}, read="drain"), lambda *_: wait_for(lambda: "At rest" in log.read_text())
            )
    assert (assert_safe(bench)["drain"][1] == 1.0).sum() == 1


def test_a_driver_is_real_unless_it_says_otherwise_and_a_bench_is_not_half_simulated():
    run = labrc.run("iv-sweep", bench=write_bench(), points=3)
    assert not run.simulated and note()["guardian"]
    simulated = '[device]\nmodel = "sefet"\n[instruments.model]\ndriver = "simulated"\n[defaults]\ninstrument = "box"\n'
    Path("mixed.toml").write_text(simulated + Path("box.toml").read_text())
    with pytest.raises(Refused, match="'model' is simulated and 'box' is real"):
        labrc.run("iv-sweep", bench="mixed.toml")


def test_one_instrument_under_two_addresses_has_one_owner():
    Path("alias").mkdir()
    Path("alias.toml").write_text(
        Path(write_bench()).read_text().replace(str(Path.cwd()), str(Path.cwd() / "alias/.."))
    )
    with labrc.open_bench("box.toml") as bench:
        bench.hold(a=1.0)
        with pytest.raises(Refused, match="serial first is in use by"):
            labrc.open_bench("alias.toml").open()
        assert level() == 1.0
    with labrc.open_bench("alias.toml") as bench:
        assert bench.read("a") == 0.0


def test_a_queue_keeps_its_instruments_while_it_waits(cli):
    step = f'[[step]]\nrun = "iv-sweep"\nbench = "{write_bench()}"\nparameters = {{points = 3}}\n'
    Path("night.toml").write_text(f"{step}[[step]]\nwait = 600\n{step}")
    Path("other.toml").write_text(step)
    with started("queue", "night.toml") as first:
        wait_for(lambda: any((run := peek(path)) and run.status == "finished" for path in Path().glob("*.h5")), first)
        before = history()
        for words in (("queue", "other.toml"), ("run", "iv-sweep", "--bench", "box.toml")):
            assert "is in use by the queue" in cli(*words, status=2).output
        assert history() == before
    wait_for(lambda: not is_alive(note()["pid"]))
    cli("queue", "other.toml")


@pytest.fixture
def account(monkeypatch, tmp_path):
    """Become this account of a PC that has no LABRC_HOME."""
    monkeypatch.delenv("LABRC_HOME")
    monkeypatch.setattr("labrc.common.folders._for_all_accounts", lambda: tmp_path)
    return lambda name: monkeypatch.setattr("labrc.common.folders.user_state_path", lambda _: tmp_path / name)


def test_two_accounts_share_locks_and_notes_but_not_the_bench_file_that_names_code(account, tmp_path):
    account("ada")
    with Ownership(["GPIB0::24"], emulated=False) as first:
        first.sign("a cool-down", bench={"text": "a driver to load"}, wiring="default")
        account("ben")
        second = Ownership(["GPIB0::24"], emulated=False)
        with pytest.raises(Refused, match="is in use by a cool-down"):
            second.__enter__()
        shared = [tmp_path / "labrc", *(tmp_path / "labrc").rglob("*")]
        assert all(path.stat().st_mode & stat.S_IWOTH for path in shared) and len(shared) > 3
    assert (second.notes()[0]["wiring"], second.notes()[0]["bench"]) == ("default", None)
    assert first.notes()[0]["bench"] == {"text": "a driver to load"}


def test_the_pc_is_kept_awake_while_hardware_is_open(monkeypatch, tmp_path):
    if sys.platform == "win32":
        import ctypes

        def is_kept_awake():
            state = ctypes.windll.kernel32.SetThreadExecutionState(0x80000000)
            ctypes.windll.kernel32.SetThreadExecutionState(state)
            return bool(state & 1)
    else:
        Path("systemd-inhibit").write_text(f'#!/bin/sh\necho $$ "$@" > {tmp_path}/inhibitor\nexec cat\n')
        Path("systemd-inhibit").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

        def is_kept_awake():
            words = Path("inhibitor").read_text().split() if Path("inhibitor").exists() else []
            return "--what=sleep:idle" in words and is_alive(int(words[0]))

    with labrc.open_bench(write_bench()):
        wait_for(is_kept_awake)
    assert not is_kept_awake()
