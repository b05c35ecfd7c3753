"""Full MNIST on the simulated SE-FET. About seven minutes and 3 GB in all.

python benchmarks/sefet_mnist.py [patches] [paper] [variants] [digital]
"""

import sys
import tempfile
import time

import numpy as np

import labrc
from labrc.learning.mnist import read_part
from labrc.learning.patches import look_up
from labrc_procedures.sefet.schemes import SCHEMES, fit_readout


def score(seed: int, **parameters: object) -> None:
    """`seed` picks the device and the noise. The encoding and the penalties were chosen with seed 100."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        run = labrc.run("sefet-mnist", out=folder, seed=seed, sim={"seed": seed}, **parameters)
        results = run.results
        print(
            f"{parameters} device {seed}: accuracy {results['accuracy']:.4f}, "
            f"control {results['control_accuracy']:.4f}, "
            f"streamed row off by {results['stream_deviation']:.3f} (noise {results['recording_scatter']:.3f}), "
            f"{run.bench_seconds / 60:.1f} bench min, {time.process_time() - start:.0f} CPU s",
            flush=True,
        )


def patches() -> None:
    for seed in range(1, 6):
        score(seed, scheme="patches")


def paper() -> None:
    for scheme in ("rows4", "rows3", "rows-columns"):
        for seed in range(5):
            score(seed, scheme=scheme)


def variants() -> None:
    score(0, scheme="rows3", recordings=100)
    score(0, scheme="rows3", one="2.5,3,3.5")
    score(0, scheme="rows4", reads="last")
    score(0, scheme="rows4", folds=7)
    score(1, scheme="patches", reads="last")


def digital() -> None:
    """No device: a one-hot code of each word of `patches`, with the same pooling and readout."""
    scheme, rng = SCHEMES["patches"], np.random.default_rng(0)
    code = np.eye(16, dtype=np.float32)[:, None, 1:]
    (train, labels), (test, truth) = (
        read_part(p, lambda file: file.find().read_bytes(), 60_000) for p in ("train", "t10k")
    )
    readout = fit_readout(look_up(train, scheme.scans, scheme.pool, code, rng), labels, scheme.penalty)
    answers = readout.classify(look_up(test, scheme.scans, scheme.pool, code, rng))
    print(f"digital code of the same patches: accuracy {np.mean(answers == truth):.4f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (patches, paper, variants, digital)}
    print("Simulated, from recorded pulse patterns.")
    for name in sys.argv[1:] or parts:
        parts[name]()
