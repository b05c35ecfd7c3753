"""What a B2902A still holds after a kill or a pulled cable reaches the run file."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc.bench.acceptance.killing import PATIENCE_SECONDS
from labrc.bench.bench_file import BenchFile
from labrc.bench.rack import Rack
from support.smus import OHMS, one_b2902a, safe_trace

STEP = 0.05
LEVELS = np.linspace(1, 3, 400)
OWNER = f"""
import os, sys, threading, numpy, labrc
after, ending = float(sys.argv[1]), sys.argv[2]
bench = labrc.connect("smu.toml", emulate=True, sim={{"realtime": True, "rule_out": sys.argv[3]}}, out="cut.h5")
bench.read("drain")
began = bench.seconds

def end():
    print(began + after, flush=True)  # bench.seconds stands still until a shot ends
    if ending == "unplug":
        return bench.rack.emulation.inject("unplug")
    if ending == "power cut":
        os.kill(bench.rack.ownership().notes()[0]["guardian"], 9)
    os.kill(os.getpid(), 9)

threading.Timer(after, end).start()
bench.play(labrc.Stimulus({{"drain": numpy.linspace(1, 3, 400)}}, {STEP}, "drain"))
"""


@pytest.mark.parametrize(
    ("ending", "seed", "rule_out", "keys"),
    [
        ("kill", 1, "", {}),
        ("kill", 2, "", {}),
        ("kill", 4, "all", {}),
        ("kill", 3, "", {"max_away": 60.0}),
        ("unplug", 5, "", {}),
        ("power cut", 6, "", {}),
        ("power cut", 7, "all", {"max_away": 60.0}),
    ],
)
def test_at_most_two_seconds_of_readings_are_lost(ending, seed, rule_out, keys):
    Path("smu.toml").write_text(one_b2902a(**keys), encoding="utf-8")
    after = np.random.default_rng(seed).uniform(0.8, 4)
    words = [sys.executable, "-c", OWNER, str(after), ending, rule_out]
    owner = subprocess.run(words, capture_output=True, text=True)
    assert owner.returncode and owner.stdout, owner.stderr
    rack, deadline = Rack(BenchFile.load("smu.toml"), emulate=True), time.monotonic() + PATIENCE_SECONDS
    while ending != "power cut" and not rack.ownership().notes()[0].get("rescued"):
        assert time.monotonic() < deadline, "the guardian did not park the bench"
        time.sleep(0.05)
    rack.ownership().wait_until_free(PATIENCE_SECONDS)
    response = labrc.open_run("cut.h5").shot(-1).response
    assert response["drain"] == pytest.approx(LEVELS[: len(response)] / OHMS, rel=1e-3)
    assert (np.diff(response.time) > 0.9 * STEP).all()
    lost = float(owner.stdout) - response.start - response.time.max(initial=0)
    if ending == "power cut":
        assert lost < 2
        return
    safe_trace(labrc.open_bench("smu.toml", emulate=True))
    assert lost < 0.5, "the instrument had the readings up to the end, or stood between two lists"
