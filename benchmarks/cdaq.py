"""The figures of docs/speed.md, all on the emulator.

python benchmarks/cdaq.py [generation] [busy] [abort] [crash] [match]
"""

from __future__ import annotations

import logging
import os
import re
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import nidaqmx
import numpy as np
from nidaqmx.stream_readers import AnalogMultiChannelReader
from nidaqmx.stream_writers import AnalogMultiChannelWriter

import labrc
from labrc import registry
from labrc.bench.bench_file import BenchFile
from labrc.bench.control import Control
from labrc.bench.rack import Rack
from labrc.hardware.emulation import read_trace
from labrc.testing.crash import kill_mid_shot

TEMPLATE = registry.read_toml("templates", "dnpu")
WIRED = BenchFile(TEMPLATE, "dnpu")
UNWIRED = BenchFile(re.sub(r', readback = "ai\d+"', "", TEMPLATE), "dnpu")
DRIVEN = [f"e{number}" for number in range(12) if number != 3]
GENOMES, POINTS, RATE, PLATEAU, SLOPE = 25, 7, 10_000, 40, 40  # brains-py's hw.yaml, and the paper's population
LOGGED_OVERHEAD = 0.36  # s a shot, in the stored output of brainspy-tasks' notebook 2


def population(seed: int, genomes: int = GENOMES) -> np.ndarray:
    """Levels as (genomes, points, electrodes): the inputs e0 and e6 change with the point, the rest with the genome."""
    rng = np.random.default_rng(seed)
    levels = np.repeat(rng.uniform(-1.1, 1.1, (genomes, 1, len(DRIVEN))), POINTS, axis=1)
    levels[:, :, [DRIVEN.index("e0"), DRIVEN.index("e6")]] = rng.uniform(-1.1, 1.1, (POINTS, 2))
    return levels


def as_stimulus(levels: np.ndarray) -> labrc.Stimulus:
    return labrc.Stimulus(dict(zip(DRIVEN, levels.reshape(-1, len(DRIVEN)).T, strict=True)), read="e3")


def like_brainspy(levels: np.ndarray) -> float:
    """A write, start, read and stop for each genome, on tasks that are never committed, with fixed ramps."""
    rack = Rack(WIRED, emulate=True)
    assert rack.emulation
    samples = POINTS * (PLATEAU + SLOPE) + SLOPE
    corners = np.cumsum([0, *[SLOPE, PLATEAU] * POINTS, SLOPE - 1])
    with rack.emulation.running(rack.state_path, resume=False), nidaqmx.Task() as ao, nidaqmx.Task() as ai:
        began = rack.clock.now()
        for name in DRIVEN:
            ao.ao_channels.add_ao_voltage_chan(f"cDAQ1Mod1/ao{name[1:]}")
        ai.ai_channels.add_ai_voltage_chan("cDAQ1Mod2/ai3")
        ao.timing.cfg_samp_clk_timing(RATE, samps_per_chan=samples)
        ai.timing.cfg_samp_clk_timing(RATE, samps_per_chan=samples + 1)
        ao.triggers.start_trigger.cfg_dig_edge_start_trig("/cDAQ1/te0/StartTrigger")
        for genome in levels:
            paths = np.pad(np.repeat(genome, 2, axis=0), ((1, 1), (0, 0))).T
            wave = np.array([np.interp(np.arange(samples), corners, path) for path in paths])
            AnalogMultiChannelWriter(ao.out_stream, auto_start=False).write_many_sample(wave)
            ao.start()
            ai.start()
            AnalogMultiChannelReader(ai.in_stream).read_many_sample(np.empty((1, samples + 1)), samples + 1)
            ao.stop()
            ai.stop()
    return rack.clock.now() - began


def generation() -> None:
    levels = population(0)
    with labrc.open_bench(WIRED, emulate=True) as bench:
        response = bench.play(stimulus := as_stimulus(levels))
        ours, our_waves = bench.seconds - response.start, bench.limits().schedule(stimulus).seconds
    theirs, their_waves = like_brainspy(levels), GENOMES * (POINTS * (PLATEAU + SLOPE) + SLOPE) / RATE
    print(f"One generation, {GENOMES} genomes of {POINTS} points, emulated bench seconds")
    for label, one, each in [
        ("the emulator's overheads", ours, theirs),
        (f"{LOGGED_OVERHEAD} s a shot", our_waves + LOGGED_OVERHEAD, their_waves + GENOMES * LOGGED_OVERHEAD),
        ("no overhead", our_waves, their_waves),
    ]:
        print(f"  {label}: labrc {one:.2f}, a shot for each genome {each:.2f}, ratio {each / one:.1f}")


def busy() -> None:
    """At real speed. The gate's margin is out of reach, so that the search takes all its generations."""
    bench = labrc.open_bench(WIRED, emulate=True)
    for procedure, parameters in [
        ("dnpu-gate", {"generations": 25, "attempts": 1, "margin": 1e6}),
        ("iv-sweep", {}),
        ("dnpu-sample", {"points": 2000}),
    ]:
        run = labrc.run(procedure, bench=WIRED, emulate=True, sim={"realtime": True}, seed=1, **parameters)
        shots, planned = list(run.iter_shots()), run.facts["planned"]
        seconds = shots[-1].end - shots[0].response.start
        playing = sum(bench.limits(shot.wiring).schedule(shot.stimulus).seconds for shot in shots)
        estimate = sum(bench.check(shot.stimulus, shot.wiring) for shot in shots)
        print(
            f"{procedure}: opened in {shots[0].response.start:.2f} s, then {seconds:.2f} s, "
            f"busy {playing / seconds:.1%}; "
            f"dry run {planned['seconds'] / seconds - 1:+.1%} for {planned['shots']} shots; "
            f"estimate of the {len(shots)} that were played {estimate / seconds - 1:+.1%}"
        )


def abort(stops: int = 5) -> None:
    def stop_once(after: float) -> float:
        control, search = Control(), as_stimulus(population(1, genomes=200))
        with labrc.open_bench(WIRED, emulate=True, sim={"realtime": True}, control=control) as bench:
            moment = bench.rack.clock.now() + after
            threading.Timer(after, control.stop).start()
            with suppress(labrc.Aborted):
                bench.play(search)
        trace = read_trace(WIRED)
        assert not trace.violations(bench.terminals) + trace.away(bench.terminals)
        return max(trace[name][0][-1] for name in DRIVEN) - moment

    worst = max(stop_once(0.5 + 0.0137 * number) for number in range(stops))
    print(f"From a stop to rest, the worst of {stops}: {worst:.2f} s")


def crash(kills: int = 5) -> None:
    search = as_stimulus(population(1, genomes=200))
    sweep = labrc.Stimulus({"e0": np.linspace(0, 1.1, 500)}, 0.01, read="e3")
    print(f"kill -9 mid-shot, the worst of {kills}")
    for label, bench, stimulus in [
        ("search, read-back wires", WIRED, search),
        ("search, no wires", UNWIRED, search),
        ("sweep at 0.22 V/s, no wires", UNWIRED, sweep),
        ("constant 1.1 V, no wires", UNWIRED, labrc.Stimulus({"e0": 1.1}, 30.0)),
    ]:
        steps, seconds = [], []
        for number in range(kills):
            trace = kill_mid_shot(bench, stimulus, after=1.0 + 0.0137 * number)
            assert not trace.away(bench.wirings["direct"])
            steps.append(max(map(trace.largest_step, stimulus.levels)))
            seconds.append(max(trace[name][0][-1] for name in stimulus.levels) - trace["killed"][0][0])
        print(f"  {label}: largest step {max(steps):.3f} V, at rest after {max(seconds):.2f} s")


def match(seeds: range = range(1, 4)) -> None:
    for procedure, results in [("dnpu-gate", ("fresh_accuracy", "margin")), ("dnpu-vowels", ("accuracy",))]:
        for label, options in [("sim-dnpu", {}), ("emulated", {"bench": WIRED, "emulate": True})]:
            runs = [labrc.run(procedure, seed=seed, **options) for seed in seeds]
            print(procedure, label, {name: [round(run.results[name], 3) for run in runs] for name in results})
        # The searches part ways at the first noisy choice, so the readings are compared on one run's own stimuli.
        with labrc.open_bench("sim-dnpu", wiring=runs[0].facts["wiring"], sim={"noise": 0}) as bench:
            pairs = [(s.response.matrix(), bench.play(s.stimulus).matrix()) for s in runs[0].iter_shots()]
        emulated, exact = (np.concatenate(side).ravel() for side in zip(*pairs, strict=True))
        scores = (emulated - exact) / (0.01 * np.hypot(exact, 10e-9))
        print(
            f"  {np.isfinite(scores).sum()} emulated readings less the noiseless sim-dnpu's, in s.d. of its noise: "
            f"mean {np.nanmean(scores):+.3f}, rms {np.sqrt(np.nanmean(scores**2)):.3f}"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (generation, busy, abort, crash, match)}
    logging.disable(logging.WARNING)
    home = Path.cwd()
    if "LABRC_DATA" in os.environ:
        os.environ["LABRC_DATA"] = str(Path(os.environ["LABRC_DATA"]).resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or parts:
            parts[name]()
        os.chdir(home)
