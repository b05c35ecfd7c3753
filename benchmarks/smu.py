"""The B2902A driver on its emulator: a fast train against QCoDeS, and long or uneven work. It takes about 15 minutes.

python benchmarks/smu.py [train] [work] [compiling]
"""

import socket
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import labrc
from labrc import Sense, Stimulus, registry
from labrc.bench.bench_file import BenchFile
from labrc.hardware.emulation import Emulation, read_trace

TEMPLATE = BenchFile(registry.read_toml("templates", "sefet"), "sefet")
CYCLES, STEP, APERTURE = 10_000, 1e-3, 2e-4
WRITE, READ, ERASE = 1.5, 0.1, -1.5


def widths(name: str, *levels: float) -> np.ndarray:
    """How long a terminal stayed at these levels each time, by the emulator's trace of the last run."""
    times, taken = read_trace(TEMPLATE)[name]
    return np.diff(times)[np.isin(taken[:-1], levels)]


def cycles(count: int) -> Stimulus:
    sense = dict.fromkeys(("gate", "drain"), Sense(integration=APERTURE, settle=1e-4))
    levels, measured = np.tile([WRITE, READ, ERASE, READ], count), np.tile([False, True], 2 * count)
    return Stimulus({"drain": levels}, STEP, "drain", measured, sense=sense)


def with_labrc(*, realtime: bool) -> float:
    """From before the shot is checked and loaded until its last reading is in the run file's journal."""
    sim = {"realtime": realtime}
    with labrc.connect(TEMPLATE, emulate=True, sim=sim, out=FOLDER) as bench:
        bench.read("drain")  # the simulated device is loaded by its first use
        start = bench.rack.clock.now()
        response = bench.play(cycles(CYCLES))
        seconds = bench.rack.clock.now() - start
    pulses = widths("drain", WRITE, ERASE)
    assert len(response) == len(pulses) == 2 * CYCLES
    print(
        f"labrc, {'in real time' if realtime else 'on the fast clock'}: {seconds:.1f} s, busy "
        f"{4 * CYCLES * STEP / seconds:.1%}, {len(response.notes['gaps'])} gaps, pulses off by at most "
        f"{np.abs(pulses - STEP).max() * 1e6:.3f} us"
    )
    return seconds


def by_parameters(smu):
    """The driver's own parameters, and no waiting: each call takes longer than a step should."""

    def half_cycle(level):
        smu.ch2.source_voltage(level)
        smu.ch2.source_voltage(READ)
        return smu.ch2.current()

    return half_cycle


def by_triggers(smu):
    """A triggered level is set more quickly than the fixed one, and one line sets it, applies it and reads."""
    smu.write(":SOUR2:FUNC:TRIG:CONT ON;:TRIG2:ACQ:DEL 1e-4")

    def half_cycle(level):
        smu.ask(f":SOUR2:VOLT:TRIG {level};:READ:CURR? (@2)")
        return float(smu.ask(f":SOUR2:VOLT:TRIG {READ};:READ:CURR? (@2)"))

    return half_cycle


def by_pulses(smu):
    """The instrument times each pulse from the read level, and reads soon after it. The PC starts each."""
    smu.ch2.source_voltage(READ)
    smu.write(f":SOUR2:FUNC:SHAP PULS;:SOUR2:PULS:WIDT {STEP};:TRIG2:ACQ:DEL {STEP + 1e-4}")
    return lambda level: float(smu.ask(f":SOUR2:VOLT:TRIG {level};:READ:CURR? (@2)"))


def with_qcodes(loop) -> float:
    """On the fast clock, so that the PC's time costs it nothing. Its set-up is not counted, and it stores nothing."""
    from qcodes.instrument_drivers.Keysight import KeysightB2962A

    with Emulation(TEMPLATE).running(Path(FOLDER)) as emulation:
        smu = KeysightB2962A("smu", emulation.replaced["smu"]["address"], visalib="@py")
        link = smu.visa_handle.visalib.sessions[smu.visa_handle.session].interface
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as labrc does
        smu.write(":SOUR2:VOLT:RANG 2;:SOUR2:WAIT OFF;:SENS2:WAIT OFF;:SENS2:CURR:PROT 1e-3;RANG 1e-3")
        smu.write(f':SENS2:FUNC:OFF:ALL;:SENS2:FUNC "CURR";:SENS2:CURR:APER {APERTURE};:OUTP2 ON')
        half_cycle = loop(smu)
        assert smu.ask(":SYST:ERR?").startswith("+0")
        start = emulation.clock.now()
        readings = [half_cycle(level) for level in (WRITE, ERASE) * CYCLES]
        seconds = emulation.clock.now() - start
        smu.close()
    pulses = widths("drain", WRITE, ERASE)
    assert len(pulses) == 2 * CYCLES and 0 < np.median(readings) < 1e-3
    print(f"QCoDeS, {loop.__name__.replace('_', ' ')}: {seconds:.1f} s, pulses of {np.median(pulses) * 1e3:.2f} ms")
    return seconds


def train() -> None:
    ours = [with_labrc(realtime=realtime) for realtime in (False, True)]
    best = min(map(with_qcodes, (by_parameters, by_triggers, by_pulses)))
    print(
        f"labrc's time over the best loop's: {ours[0] / best:.2f} on the fast clock, {ours[1] / best:.2f} in real time"
    )


def work() -> None:
    """Whole runs on the fast clock. Each names the pulses on its gate and their width."""
    only_pulses = {"mixed": "", "frequencies": ""}
    runs = [
        ("iv-sweep", {"cycles": 100, "points": 101}, (), 0),
        ("monitor", {"duration": 300, "interval": 0.1}, (), 0),
        ("pulse-train", {"width": 1e-3, "gap": 0.05} | only_pulses, (1, -1), 1e-3),
        ("pulse-train", {"steps_each_way": 1, "width": 1e-3, "gap": 10} | only_pulses, (1, -1), 1e-3),
        ("retention", {"duration": 43_200, "interval": 10, "read_voltages": "-1"}, (4,), 1.5),
        ("parity", {}, (), 0),
    ]
    for name, options, levels, width in runs:
        run = labrc.run(name, bench=TEMPLATE, emulate=True, out=FOLDER, seed=1, **options)
        responses = [shot.response for shot in run.iter_shots()]
        gaps, late = (sum(len(each.notes.get(key, ())) for each in responses) for key in ("gaps", "late_steps"))
        error = f", pulses off by {np.abs(widths('gate', *levels) - width).max() * 1e6:.3f} us" if levels else ""
        print(
            f"{name} {options}: {run.status}, {run.bench_seconds:.1f} s (estimate {run.facts['planned']['seconds']:.1f}"
            f"), {sum(map(len, responses))} readings, {gaps} gaps, {late} late steps{error}",
            flush=True,
        )
    ends = np.geomspace(0.1, 39_600, 24)
    with labrc.open_bench(TEMPLATE, emulate=True) as bench:
        response = bench.play(Stimulus({"drain": -1.0}, np.diff(ends, prepend=0), "drain"))
    print(
        f"24 log-spaced readings over 11 h: at most {np.abs(response.time - ends).max() * 1e3:.1f} ms off their times"
    )


def compiling() -> None:
    bench, rng = labrc.open_bench(TEMPLATE, emulate=True), np.random.default_rng(1)
    shots = {
        "train": lambda steps: cycles(steps // 4),
        "monitor": lambda steps: Stimulus({"drain": 0.1}, np.full(steps, 0.1), "drain"),
        "random levels": lambda steps: Stimulus({"gate": rng.random(steps)}, STEP),
    }
    for name, make in shots.items():
        for steps in (100_000, 1_000_000):
            stimulus, start = make(steps), time.process_time()
            bench.compile(stimulus)
            seconds = time.process_time() - start
            tracemalloc.start()
            bench.compile(stimulus)
            print(f"{name}, {steps:,} steps: {seconds:.2f} CPU s, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
            tracemalloc.stop()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (train, work, compiling)}
    print("On the emulator.")
    with tempfile.TemporaryDirectory() as FOLDER:
        for part in sys.argv[1:] or parts:
            parts[part]()
