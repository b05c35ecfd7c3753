"""The B2902A and the 2600B on their emulators: a fast train against QCoDeS, and long or uneven work. About 20 minutes.

python benchmarks/smu.py [train] [keithley] [work] [compiling]
"""

import socket
import sys
import tempfile
import time
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np

import labrc
from labrc import Sense, Stimulus, registry
from labrc.bench.bench_file import BenchFile
from labrc.hardware.emulation import Emulation, read_trace

TEMPLATE = BenchFile(registry.read_toml("templates", "sefet"), "sefet")
KEITHLEY = BenchFile(
    registry.read_toml("templates", "keithley2600")
    .replace("terminals.top", "terminals.drain")
    .replace("rram", "sefet"),
    "keithley2600",
)
ANSWERS = "buffer_waits_for_list"  # ruled out, the B2902A answers mid-list
CYCLES, STEP, APERTURE = 10_000, 1e-3, 2e-4
WRITE, READ, ERASE = 1.5, 0.1, -1.5


def widths(name: str, *levels: float, file: BenchFile = TEMPLATE) -> np.ndarray:
    """How long a terminal stayed at these levels each time, by the emulator's trace of the last run."""
    times, taken = read_trace(file)[name]
    return np.diff(times)[np.isin(taken[:-1], levels)]


def cycles(count: int, file: BenchFile = TEMPLATE) -> Stimulus:
    sense = dict.fromkeys(file.wirings["default"], Sense(integration=APERTURE, settle=1e-4))
    levels, measured = np.tile([WRITE, READ, ERASE, READ], count), np.tile([False, True], 2 * count)
    return Stimulus({"drain": levels}, STEP, "drain", measured, sense=sense)


def with_labrc(file: BenchFile = TEMPLATE, *, realtime: bool, rule_out: str = "") -> float:
    """From before the shot is checked and loaded until its last reading is in the run file's journal."""
    sim = {"realtime": realtime, "rule_out": rule_out}
    with labrc.connect(file, emulate=True, sim=sim, out=FOLDER) as bench:
        bench.read("drain")  # the simulated device is loaded by its first use
        start = bench.rack.clock.now()
        response = bench.play(cycles(CYCLES, file))
        seconds = bench.rack.clock.now() - start
    pulses = widths("drain", WRITE, ERASE, file=file)
    assert len(response) == len(pulses) == 2 * CYCLES
    print(
        f"labrc on {file.name}{', answering mid-list' * bool(rule_out)}, {'real' if realtime else 'fast'} clock: "
        f"{seconds:.1f} s, busy {4 * CYCLES * STEP / seconds:.1%}, {len(response.notes['gaps'])} gaps, "
        f"pulses off by at most {np.abs(pulses - STEP).max() * 1e6:.3f} us"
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


def connected(driver, emulation):
    smu = driver("smu", emulation.replaced["smu"]["address"], visalib="@py")
    link = smu.visa_handle.visalib.sessions[smu.visa_handle.session].interface
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as labrc does
    return smu


def with_qcodes(loop) -> float:
    """On the fast clock, so that the PC's time costs it nothing. Its set-up is not counted, and it stores nothing."""
    from qcodes.instrument_drivers.Keysight import KeysightB2962A

    with Emulation(TEMPLATE).running(Path(FOLDER)) as emulation:
        smu = connected(KeysightB2962A, emulation)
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
    with_labrc(realtime=False, rule_out=ANSWERS)
    best = min(map(with_qcodes, (by_parameters, by_triggers, by_pulses)))
    print(
        f"labrc's time over the best loop's: {ours[0] / best:.2f} on the fast clock, {ours[1] / best:.2f} in real time"
    )


def keithley() -> None:
    """The same train on a 2600B. The PC times the pulses of the loops, whose messages take 1 ms on the emulator."""
    from qcodes.instrument_drivers.Keithley import Keithley2636B

    def by_its_parameters(smu, level):
        smu.smua.volt(level)
        smu.smua.volt(READ)
        return smu.smua.curr()

    def in_two_messages(smu, level):
        smu.write(f"smua.source.levelv={level}")
        return float(smu.ask_raw(f"smua.source.levelv={READ} print(smua.measure.i())"))

    ours, loops = [with_labrc(KEITHLEY, realtime=realtime) for realtime in (False, True)], []
    for half_cycle in (by_its_parameters, in_two_messages):
        with Emulation(KEITHLEY).running(Path(FOLDER)) as emulation:
            smu = connected(Keithley2636B, emulation)
            a = smu.smua
            a.sourcerange_v(2), a.limiti(1e-3), a.measurerange_i(1e-3), a.nplc(APERTURE * 50), a.output(True)
            smu.write("smua.measure.autozero = 0 smua.measure.delay = 1e-4")
            start = emulation.clock.now()
            readings = [half_cycle(smu, level) for level in (WRITE, ERASE) * CYCLES]
            loops.append(emulation.clock.now() - start)
            smu.close()
        pulses = widths("drain", WRITE, ERASE, file=KEITHLEY)
        assert len(pulses) == 2 * CYCLES and 0 < np.median(readings) < 1e-3
        name = half_cycle.__name__.replace("_", " ")
        print(f"QCoDeS, {name}: {loops[-1]:.1f} s, pulses of {np.median(pulses) * 1e3:.2f} ms")
    print(f"labrc's time over the best loop's: {ours[0] / min(loops):.2f}, and {ours[1] / min(loops):.2f} in real time")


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
    for (name, options, levels, width), rule_out in product(runs, ("", ANSWERS)):
        run = labrc.run(name, bench=TEMPLATE, emulate=True, sim={"rule_out": rule_out}, out=FOLDER, seed=1, **options)
        responses = [shot.response for shot in run.iter_shots()]
        gaps, late = (sum(len(each.notes.get(key, ())) for each in responses) for key in ("gaps", "late_steps"))
        error = f", pulses off by {np.abs(widths('gate', *levels) - width).max() * 1e6:.3f} us" if levels else ""
        print(
            f"{name} {options}{', answering mid-list' * bool(rule_out)}: {run.status}, {run.bench_seconds:.1f} s "
            f"(estimate {run.facts['planned']['seconds']:.1f}), {sum(map(len, responses))} readings, {gaps} gaps, "
            f"{late} late steps{error}",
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
    parts = {part.__name__: part for part in (train, keithley, work, compiling)}
    print("On the emulator.")
    with tempfile.TemporaryDirectory() as FOLDER:
        for part in sys.argv[1:] or parts:
            parts[part]()
