"""Figs. 4D, 5B and 5C of van de Ven et al. (2023): the vowels with one to five clones, trained on a surrogate."""

import subprocess
import sys
import tempfile

import pandas as pd
from matplotlib.figure import Figure

import labrc

PANELS = {"accuracies": ("accuracy", "Accuracy on the test recordings"), "sizes": ("parameters", "Trained parameters")}
COLOURS = {"bench": "C0", "device": "C0", "surrogate": "C1", "small networks": "C2", "no device": "grey"}

figure = Figure(figsize=(9, 3.6), layout="constrained")
with tempfile.TemporaryDirectory() as folder:
    sample, twin = labrc.run("dnpu-sample", seed=1, out=folder), f"{folder}/twin.toml"
    subprocess.run([sys.executable, "-m", "labrc", "fit", sample.path, "--out", twin], check=True)
    paper = {"surrogate": twin, "method": "paper", "seed": 1, "out": folder}
    runs = {clones: labrc.run("dnpu-vowels", clones=clones, **paper) for clones in range(1, 6)}
    for axes, (table, (column, label)) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        whole = pd.concat(run.table(table).to_pandas().query(f"clones == {clones}") for clones, run in runs.items())
        for method, rows in whole.groupby("method", sort=False):
            axes.plot(rows["clones"], rows[column], "o-", color=COLOURS[method], label=method, fillstyle="none")
            print(method, rows[column].round(3).tolist())
        axes.set(xlabel="Clones", ylabel=label, xticks=list(runs))
        axes.legend(frameon=False)
figure.suptitle("dnpu-vowels on sim-dnpu (simulated)", fontsize=10)
figure.savefig(f"{sys.argv[1]}.png", dpi=150)
