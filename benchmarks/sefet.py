"""The simulated SE-FET against its paper, and the B2902A driver on its emulator. `realtime` takes about a minute.

python benchmarks/sefet.py [device] [agreement] [realtime] [qcodes]
"""

import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import labrc
from labrc import registry
from labrc.bench.bench_file import BenchFile
from labrc.bench.control import Control
from labrc.hardware.emulation import Emulation

TEMPLATE = BenchFile(registry.read_toml("templates", "sefet"), "sefet")


def run(procedure: str, **options: object) -> labrc.Run:
    return labrc.run(procedure, out=FOLDER, **{"seed": 1} | options)


def device() -> None:
    times = run("retention").table("times")
    for volts, tau, error in zip(times["read_voltage"], times["decay_seconds"], times["uncertainty"], strict=True):
        print(f"decay with {volts:g} V held: {tau:.2f} +- {error:.2f} s")
    for width, sim in ((1.0, {}), (0.05, {}), (1.0, {"lifetime": 11.0})):
        tau = run("retention", read_voltages=[-1], read_width=width, interval=2.5, sim=sim).results["decay_seconds"]
        print(f"decay with a {width:g} s read pulse of -1 V every 2.5 s, {sim or 'as fitted'}: {tau:.2f} s")
    print("pulse-train:", run("pulse-train").results)
    print("transfer:", run("transfer").results)
    for reads in ("all", "last"):
        for fault in ("none", "ohmic"):
            stream = run("pulse-stream", reads=reads, repeats=20, sim={"fault": fault})
            print(
                f"reads {reads}, fault {fault}: peak {-stream.table('currents')['current'].min():.3g} A,",
                stream.results,
            )


def agreement() -> None:
    """One shot of 160 words, with and without noise."""
    for noise in (0, 0.02):
        options = {"repeats": 10, "shot_seconds": 1e4, "sim": {"noise": noise}}
        real, ideal = run("pulse-stream", bench=TEMPLATE, emulate=True, **options), run("pulse-stream", **options)
        a, b = (each.table("states")["conductance"] for each in (real, ideal))
        line = f"noise {noise}: the words' mean readings differ by at most {np.abs(a / b - 1).max():.2%}"
        if noise:
            error = np.hypot(*(each.table("states")["spread"] for each in (real, ideal))) / np.sqrt(10)
            line += f", {np.sqrt(np.mean(((a - b) / error) ** 2)):.2f} standard errors rms"
        print(f"{line}, {len(real.shot(real.shots - 1).response.notes['gaps'])} gaps")


def realtime() -> None:
    hardware = {"bench": TEMPLATE, "emulate": True, "sim": {"realtime": True}}
    for options in ({"words": "1011,0110,1111", "repeats": 1}, {"width": 0.06, "gap": 0.06, "repeats": 2}):
        stream = run("pulse-stream", **hardware, **options)
        busy, seconds = sum(shot.stimulus.duration.sum() for shot in stream.iter_shots()), stream.bench_seconds
        estimate = stream.facts["planned"]["seconds"]
        print(f"{options}: {seconds:.1f} s, busy {busy / seconds:.1%}, estimate {estimate / seconds - 1:+.1%}")
    control = Control()
    with labrc.open_bench(**hardware, control=control) as bench:
        asked = time.perf_counter() + 1.1
        threading.Timer(1.1, control.stop).start()
        try:
            bench.play(labrc.Stimulus({"gate": 3.0}, 100.0, "drain"))
        except labrc.Aborted:
            print(f"a stop took {time.perf_counter() - asked:.3f} s, up to the readings being fetched")


def qcodes() -> None:
    """A gate sweep of 1,000 points, both currents read for 2 ms, in the emulator's seconds."""
    from qcodes.instrument_drivers.Keysight import KeysightB2962A

    volts = np.linspace(0, 1, 1000)
    with Emulation(TEMPLATE).running(Path(FOLDER)) as emulation:
        smu = KeysightB2962A("smu", emulation.replaced["smu"]["address"], visalib="@py")
        smu.ch2.source_voltage(-1)
        start = emulation.clock.now()
        for level in volts:
            smu.ch1.source_voltage(level)
            smu.ch1.current(), smu.ch2.current()
        theirs = emulation.clock.now() - start
        smu.close()
    sense = dict.fromkeys(("gate", "drain"), labrc.Sense(integration=0.002))
    with labrc.open_bench(TEMPLATE, emulate=True) as bench:
        start = bench.play(labrc.plateaus({"gate": volts, "drain": -1.0}, read=sense, sense=sense)).start
        print(f"QCoDeS, point by point: {theirs:.1f} s. labrc, as lists: {bench.seconds - start:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (device, agreement, realtime, qcodes)}
    print("Simulated, or on the emulator.")
    with tempfile.TemporaryDirectory() as FOLDER:
        for name in sys.argv[1:] or parts:
            parts[name]()
