"""Fig. 4b of Emelyanov et al. (2016): the error as the paper's simulated rule trains three boards on the triangle."""

import sys
import tempfile

import numpy as np

import labrc

SYNAPSES = "x1h1", "x2h1", "x1h2", "x2h2", "x1h3", "x2h3", "h1y", "h2y", "h3y"
FULL_WEIGHT = 20  # of a fully oxidised memristor: 10 µS times 2 MΩ
RULE = {"rule": "gradient", "rate": 2, "max_steps": 500, "max_time": 1e6}

with tempfile.TemporaryDirectory() as folder:
    runs = []
    for seed in (1, 2, 3):
        weights = np.random.default_rng(seed).uniform(2, 8, len(SYNAPSES))  # the paper's start
        own = {f"{name}p": {"start": 0.3 + w / FULL_WEIGHT} for name, w in zip(SYNAPSES, weights, strict=True)}
        board = {"seed": seed, "start": 0.3, "own": own}
        runs.append(labrc.run("pani-train", task="triangle", sim=board, seed=seed, out=folder, **RULE))
        print(runs[-1].results["verdict"], "Share right:", runs[-1].results["right"])
    labrc.plot(runs, f"{sys.argv[1]}.png", panel="Learning", labels=["board 1", "board 2", "board 3"], width=140)
