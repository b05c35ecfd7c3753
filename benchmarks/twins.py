"""How well a fitted twin predicts another stimulus on a hidden simulated device, and the fit to a real transistor.

python benchmarks/twins.py [--first 101] [--devices 20]        The real transistor needs LABRC_DATA.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import labrc
from labrc.files.importing.importer import import_file
from labrc.files.importing.roles import ColumnFlags
from labrc_sim.twins.twin import Twin

REPEATS = 8  # measurements of the other stimulus, each on a fresh device with fresh noise
TRANSIENT = "measured/oect-uw/transient/03_400um_-0.8V_cycles.txt"


def gate_pulses(rng, low=-1.5, high=3.5):
    """Random heights and lengths. They reach about the currents that pulse-stream does."""
    return labrc.Stimulus({"gate": rng.uniform(low, high, 200), "drain": -1.0}, rng.uniform(0.2, 2, 200), "drain")


def ten_times_further(rng):
    """With nothing to erase it, the device half saturates."""
    return gate_pulses(rng, 0, 4)


def memristor_pulses(rng):
    """Sixty writes of random sign and length, each followed by a reading at 0.4 V and a rest."""
    volts = np.column_stack([rng.choice([0.6, 0.6, -0.2], 60), np.full(60, 0.4), np.full(60, 0.2)]).ravel()
    seconds = np.column_stack([rng.uniform(2, 20, 60), np.full(60, 0.05), np.full(60, 1.0)]).ravel()
    return labrc.Stimulus({"x1h1p": volts}, seconds, "x1h1p", volts == 0.4)


CASES = (
    ("sefet", "pulse-stream", gate_pulses, {"noise": 0}),
    ("sefet", "pulse-stream", ten_times_further, {"noise": 0}),
    ("sefet", "pulse-train", gate_pulses, {"noise": 0}),
    ("sefet", "pulse-train", ten_times_further, {"noise": 0}),
    ("sefet", "transfer", gate_pulses, {"noise": 0}),
    ("sefet", "transfer", ten_times_further, {"noise": 0}),
    ("pani", "pani-kinetics", memristor_pulses, {"noise": 0, "pulse_noise": 0}),
)


def play(bench, stimulus, sim, seed=0):
    with labrc.open_bench(bench, sim=sim, seed=seed) as opened:
        return opened.play(stimulus)[stimulus.read[0]]


def rms(values):
    return np.sqrt(np.nanmean(np.square(values)))


def hidden_device(folder, model, procedure, other, quiet, seed):
    """The twin's error, the unfitted model's and the noise, as shares of the readings; the verdict; the CPU time."""
    bench, path = f"sim-{model}", folder / f"{procedure}-{other.__name__}-{seed}.toml"
    run = labrc.run(procedure, bench=bench, sim={"seed": seed}, seed=seed, out=path.with_suffix(".h5"))
    began = time.process_time()
    twin = Twin.of(run, model)
    seconds = time.process_time() - began
    twin.write(path)
    stimulus = other(np.random.default_rng(seed))
    measured = np.array([play(bench, stimulus, {"seed": seed}, 1000 * seed + repeat) for repeat in range(REPEATS)])
    models = ((path, quiet), (bench, quiet | {"spread": 0}), (bench, quiet | {"seed": seed}))
    shares = [rms(play(name, stimulus, sim) - measured) / rms(measured) for name, sim in models]
    return (*shares, twin.fit.trial.verdict == "good", seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=101, help="the seed of the first device")
    parser.add_argument("--devices", type=int, default=20)
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.devices)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(f"{'Simulated':<33}error   noise  ratio (worst)  within 2  unfitted/noise  called good  CPU s")
        for case in CASES if seeds else ():
            error, unfitted, noise, good, seconds = np.array([hidden_device(folder, *case, seed) for seed in seeds]).T
            ratio = error / noise
            print(
                f"{case[1]:<14}{case[2].__name__:<18}{np.median(error):6.1%}{np.median(noise):8.1%}"
                f"{np.median(ratio):7.2f} ({ratio.max():5.2f}){np.sum(ratio <= 2):7}/{len(seeds)}"
                f"{np.median(unfitted / noise):13.1f}{good.sum():13.0f}"
                f"{np.median(seconds):12.1f}"
            )
        if (source := Path(os.environ.get("LABRC_DATA", "")) / TRANSIENT).exists():
            asked = ColumnFlags("Time", drive=("gate=V_G",), read=("drain=I_DS",), hold=("drain=-0.6",))
            print("", *Twin.of(import_file(source, folder / "transient.h5", asked), "sefet").lines(), sep="\n")


if __name__ == "__main__":
    main()
