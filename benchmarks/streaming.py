"""Streaming 8 inputs at 1 MS/s each to a file, from an emulated USB-6366 in real time, under the real `nidaqmx`.

python benchmarks/streaming.py [--seconds 30] [--rounds 3] [labrc] [labrc-sine] [bare] [qcodes]

labrc-sine also plays a sine on an output. bare is a loop of `nidaqmx` and h5py that only reads and writes, and so the
limit. qcodes hands that loop's blocks to a QCoDeS `Measurement`, and needs `pip install qcodes`. All store single
precision, and each has a process of its own. Each file is closed, read back and checked, and takes 1 GB for a moment.

The emulator repeats one block of samples, and its own CPU time is measured and left out. It still overflows if a reader
falls behind.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil

RATE, BLOCK = 1_000_000, 50_000
LOADS = ["load", *(f"load{number}" for number in range(2, 9))]
BENCH = "\n".join(
    [
        '[device]\nmodel = "rc"\nbranches = 8\nrealtime = true',
        '[instruments.daq]\ndriver = "daq"\ndevice = "Dev1"\nmodel = "USB-6366"',
        '[terminals]\nsource = { drive = "ao0", range = [-2.0, 2.0], slew = 1e5 }',
        *(f'{name} = {{ read = "ai{n}", quantity = "voltage", full_scale = 5.0 }}' for n, name in enumerate(LOADS)),
    ]
)
PATTERN = np.random.default_rng(0).uniform(-1, 1, (len(LOADS), 100_003))


class Meter:
    """The CPU time of this process without the emulator's, and its peak memory."""

    def __init__(self) -> None:
        from labrc_sim.emulators.daqmx import chassis
        from labrc_sim.emulators.daqmx.inputs import Inputs
        from labrc_sim.emulators.daqmx.library import Library
        from labrc_sim.emulators.daqmx.wires import Wires

        self._emulator = 0.0
        Inputs._samples = lambda inputs, first, count: inputs_read(len(inputs.task.lines), first, count)
        # No sample comes from the circuit, so it need not follow the outputs.
        Wires.put, chassis.TICK_SECONDS = lambda *_: None, 1.0
        Wires.listen = lambda wires, *_, **__: wires._emulation.clock.now()
        Library._call = self._left_out(Library._call)

    def _left_out(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            start = time.thread_time()
            try:
                return function(*arguments)
            finally:
                self._emulator += time.thread_time() - start

        return timed

    @contextmanager
    def measuring(self) -> Iterator[None]:
        cpu, self._emulator = time.process_time(), 0.0
        yield
        self.result = {
            "cpu": time.process_time() - cpu - self._emulator,
            "megabytes": peak_bytes() / 1e6,
        }


def repeated(first: int, count: int) -> np.ndarray:
    """What the inputs read, as (inputs, samples)."""
    start = first % PATTERN.shape[1]
    if start + count <= PATTERN.shape[1]:
        return PATTERN[:, start : start + count]
    return PATTERN.take(np.arange(start, start + count), axis=1, mode="wrap")


def inputs_read(inputs: int, first: int, count: int) -> np.ndarray:
    """A task with fewer inputs reads the output back, and finds it at rest."""
    return repeated(first, count).T if inputs == len(LOADS) else np.zeros((count, inputs))


def peak_bytes() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def check(last_of_each: Any, count: int) -> None:
    assert np.array_equal(last_of_each, repeated(count - 1, 1)[:, 0].astype(np.float32)), "samples were lost"


def with_labrc(meter: Meter, count: int, sine: bool = False) -> None:
    import labrc

    Path("bench.toml").write_text(BENCH)
    period = np.sin(2 * np.pi * np.arange(1000) / 1000)
    signal = labrc.Signal(lambda first, stop: np.resize(np.roll(period, -first), stop - first), count)
    stimulus = labrc.sampled({"source": signal} if sine else {}, RATE, LOADS, samples=count)
    bench = labrc.connect("bench.toml", emulate=True, out="run.h5")
    with meter.measuring():
        bench.play(stimulus)
        run = bench.close()
    response = run.shot(0).response
    assert len(response) == count
    # A card that does not wait for a counter gives each level's reading at the next tick.
    check([response[name][count - 1 : count][0] for name in LOADS], count + (not sine))


@contextmanager
def blocks_from_the_card(count: int) -> Iterator[Iterator[np.ndarray]]:
    import nidaqmx
    from nidaqmx.constants import AcquisitionType
    from nidaqmx.stream_readers import AnalogMultiChannelReader

    from labrc.bench.bench_file import BenchFile
    from labrc.hardware import Emulation

    def blocks() -> Iterator[np.ndarray]:
        task.start()
        for _ in range(count // BLOCK):
            reader.read_many_sample(volts, BLOCK)
            yield volts.astype(np.float32)
        task.stop()

    with Emulation(BenchFile(BENCH, "bench")).running(Path("emulation")), nidaqmx.Task() as task:
        task.ai_channels.add_ai_voltage_chan("Dev1/ai0:7")
        task.timing.cfg_samp_clk_timing(RATE, sample_mode=AcquisitionType.CONTINUOUS)
        task.in_stream.input_buf_size = 2**26  # labrc's is 2**22, which QCoDeS overflows on a busy disk
        reader, volts = AnalogMultiChannelReader(task.in_stream), np.empty((len(LOADS), BLOCK))
        yield blocks()


def bare(meter: Meter, count: int) -> None:
    import h5py

    with blocks_from_the_card(count) as blocks, meter.measuring(), h5py.File("bare.h5", "w") as file:
        stored = file.create_dataset("volts", (count // BLOCK, len(LOADS), BLOCK), np.float32)
        for number, block in enumerate(blocks):
            stored[number] = block
    with h5py.File("bare.h5") as file:
        check(file["volts"][-1, :, -1], count)


def with_qcodes(meter: Meter, count: int) -> None:
    from qcodes import dataset

    dataset.initialise_or_create_database_at("qcodes.db")
    measurement = dataset.Measurement(dataset.load_or_create_experiment("streaming", "rc"))
    for name in LOADS:
        measurement.register_custom_parameter(name, unit="V", paramtype="array")
    # Without its cache, which would keep every block in memory.
    with blocks_from_the_card(count) as blocks, meter.measuring(), measurement.run(in_memory_cache=False) as saver:
        for block in blocks:
            saver.add_result(*zip(LOADS, block, strict=True))
    last = {name: saver.dataset.get_parameter_data(name, start=count // BLOCK)[name][name] for name in LOADS}
    check([values[-1, -1] for values in last.values()], count)


WAYS: dict[str, Callable[[Meter, int], None]] = {
    "labrc": with_labrc,
    "labrc-sine": lambda meter, count: with_labrc(meter, count, sine=True),
    "bare": bare,
    "qcodes": with_qcodes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", metavar="|".join(WAYS))
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3, help="The cost of writing a file varies from run to run.")
    parser.add_argument("--here", action="store_true", help="Run one way in this process and folder, as for a profile.")
    options = parser.parse_args()
    if options.here:
        WAYS[options.ways[0]](meter := Meter(), options.seconds * RATE)
        print(json.dumps(meter.result))
        return
    results: dict[str, list[dict[str, float]]] = {}
    for way in (options.ways or list(WAYS)) * options.rounds:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, str(Path(__file__).resolve()), way, "--here", f"--seconds={options.seconds}"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            print(f"{way}: failed: {done.stderr.strip().splitlines()[-1]}")
        else:
            results.setdefault(way, []).append(json.loads(done.stdout.splitlines()[-1]))
    cpu = {way: statistics.median(each["cpu"] for each in rounds) for way, rounds in results.items()}
    for way, rounds in results.items():
        every = ", ".join(f"{each['cpu']:.2f}" for each in rounds)
        print(
            f"{way}: {cpu[way]:.2f} s of CPU (the median of {every}), "
            f"{cpu[way] / options.seconds:.1%} of a core, peak {max(each['megabytes'] for each in rounds):.0f} MB"
        )
    for other in ("bare", "qcodes"):
        if {"labrc", other} <= cpu.keys():
            print(f"labrc takes {cpu['labrc'] / cpu[other]:.2f} times the CPU of {other}")


if __name__ == "__main__":
    main()
