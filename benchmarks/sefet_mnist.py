"""Full MNIST on the simulated SE-FET. About six minutes and 3 GB in all.

python benchmarks/sefet_mnist.py [patches] [paper] [replayed] [variants] [slower] [digital] [linear]
"""

import sys
import tempfile
import time

import numpy as np

import labrc
from labrc.learning.mnist import read_mnist
from labrc.learning.patches import image_features, informative_components
from labrc_procedures.sefet.schemes import SCHEMES, fit_readout

# Each is another device with other noise. The encodings, penalties and numbers of recordings were chosen on others.
SEEDS = range(2000, 2003)


def score(seed: int, sim: dict[str, float] | None = None, **parameters: object) -> None:
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        run = labrc.run("sefet-mnist", out=folder, seed=seed, sim={"seed": seed, **(sim or {})}, **parameters)
        results = run.results
        print(
            f"{parameters | (sim or {})} device {seed}: accuracy {results['accuracy']:.4f}, "
            f"control {results['control_accuracy']:.4f}, beaten: {results['beats_control']}, "
            f"streamed row off by {results['stream_deviation']:.3f} (noise {results['recording_scatter']:.3f}), "
            f"{run.bench_seconds / 60:.1f} bench min, {time.process_time() - start:.0f} CPU s",
            flush=True,
        )


def patches() -> None:
    for seed in SEEDS:
        score(seed, scheme="patches")


def paper() -> None:
    for scheme in ("rows-columns", "rows3", "rows4"):
        for seed in SEEDS:
            score(seed, scheme=scheme)


def variants() -> None:
    score(SEEDS[0], scheme="rows3", one="2.5,3,3.5")
    score(SEEDS[0], scheme="rows4", reads="last")
    score(SEEDS[0], scheme="rows4", folds=7)


def slower() -> None:
    """A device that takes the paper's 11 s to decay under read pulses, where the usual one takes 6.8 s."""
    for scheme in ("patches", "rows4"):
        score(SEEDS[0], {"lifetime": 11.0}, scheme=scheme)


def recorded(name: str, seed: int) -> np.ndarray:
    """18 recordings of each pattern, as (words, repeats, reads)."""
    scheme, few = SCHEMES[name], {"recordings": 18, "train_images": 100, "test_images": 10}
    table = np.zeros((2**scheme.bits, 18, scheme.bits * scheme.devices))
    with tempfile.TemporaryDirectory() as folder:
        run = labrc.run("sefet-mnist", out=folder, seed=seed, sim={"seed": seed}, scheme=name, **few)
        taken = run.table("patterns")
        words, reads = (
            [int(word, 2) for word in taken["word"]],
            scheme.bits * (taken["device"] - 1) + taken["pulse"] - 1,
        )
        table[words, taken["repeat"] - 1, reads] = taken["conductance"]
    return table


def score_tables(name: str, seen: np.ndarray, unseen: np.ndarray) -> float:
    """The accuracy when the training and the test images are looked up in these tables of (words, repeats, reads)."""
    scheme, rng = SCHEMES[name], np.random.default_rng(0)
    (train, labels), (test, truth) = (
        read_mnist(part, lambda file: file.find().read_bytes(), 60_000) for part in ("train", "t10k")
    )
    readout = fit_readout(image_features(train, scheme.scans, scheme.pool, seen, rng), labels, scheme.penalty)
    return np.mean(readout.classify(image_features(test, scheme.scans, scheme.pool, unseen, rng)) == truth)


def replayed() -> None:
    """What sefet-mnist avoids: one noisy trace of each pattern, for training and test alike."""
    trace = recorded("rows3", SEEDS[0])[:, :1]
    table = informative_components(trace, trace)
    print(f"rows-columns, one trace replayed: accuracy {score_tables('rows-columns', table, table):.4f}", flush=True)


def digital() -> None:
    """No device: a one-hot code of each word of `patches`, with the same pooling and readout."""
    code = np.eye(16, dtype=np.float32)[:, None, 1:]
    print(f"digital code: accuracy {score_tables('patches', code, code):.4f}", flush=True)


def linear() -> None:
    """The device less its nonlinearity: the best linear fit of its reads to the bits, with the recorded noise."""
    table = recorded("patches", SEEDS[0])
    means = table.mean(axis=1)
    bits = np.column_stack([np.arange(16)[:, None] >> np.arange(4) & 1, np.ones(16)])
    table += (bits @ np.linalg.lstsq(bits, means, rcond=None)[0] - means)[:, None]
    seen, unseen = (informative_components(half, table[:, :9]) for half in (table[:, :9], table[:, 9:]))
    print(f"linear device: accuracy {score_tables('patches', seen, unseen):.4f}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (patches, paper, replayed, variants, slower, digital, linear)}
    print("Simulated, from recorded pulse patterns.")
    for name in sys.argv[1:] or parts:
        parts[name]()
