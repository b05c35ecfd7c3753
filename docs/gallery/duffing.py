"""Figs. 5 and 6 of Coulombe et al. (2017), with a panel for each parameter: python docs/gallery/duffing.py NAME"""

import sys
import tempfile

import numpy as np
from matplotlib.figure import Figure

import labrc

TEST_BITS = 500
PARAMETERS = {"amplitude": "A", "quality": "Q", "nonlinearity": "β", "frequency": "ω0", "coupling": "ω1", "input": "Δ"}
COLOURS = {"3": "#0072b2", "4": "#009e73", "5": "#d55e00"}
LINEAR_LIMITS = {"best linear readout, P3": (3 / 4, "-."), "best linear readout, P4 and P5": (11 / 16, ":")}
VALIDATED = ("penalty by validation", "o-", None)
# The model's setting, its values, and each readout's label, line and ridge penalty.
FIGURES = {
    "duffing-5": ("scatter", [0.01, 0.1, 0.3, 1], [VALIDATED]),
    "duffing-6": ("drift", [1e-4, 1e-3, 0.01, 0.1], [VALIDATED, ("penalty 1e-4", "s--", 1e-4)]),
}


def accuracies(penalty: float | None, **sim: object) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        run = labrc.run("parity", readout="paper", test_bits=TEST_BITS, penalty=penalty, sim=sim, seed=1, out=folder)
        print(penalty, sim, run.results["accuracy"], flush=True)
        return dict(run.results["accuracy"])


def draw(name: str) -> None:
    setting, spreads, readouts = FIGURES[name]
    figure = Figure(figsize=(9, 5.8), layout="constrained")
    panels = figure.subplots(2, 3, sharex=True, sharey=True).ravel()
    for panel, (parameter, symbol) in zip(panels, PARAMETERS.items(), strict=True):
        panel.set(title=f"{symbol} ({parameter})", xscale="log", ylim=(0.4, 1.03))
        for label, (limit, line) in LINEAR_LIMITS.items():
            panel.axhline(limit, color="grey", linestyle=line, linewidth=1, label=label)
        for label, line, penalty in readouts:
            runs = [accuracies(penalty, scattered=parameter, **{setting: spread}) for spread in spreads]
            for order, colour in COLOURS.items():
                share = np.array([run[order] for run in runs])
                error = 1.96 * np.sqrt(share * (1 - share) / TEST_BITS)
                panel.errorbar(spreads, share, error, fmt=line, color=colour, ms=4, label=f"P{order}, {label}")
    figure.suptitle("parity on sim-duffing (simulated), with 95 % intervals. Chance is 0.5", fontsize=10)
    for panel in panels[3:]:
        panel.set_xlabel(f"Relative {setting} σ")
    for panel in panels[::3]:
        panel.set_ylabel("Accuracy on fresh bits")
    handles, labels = panels[0].get_legend_handles_labels()
    controls = len(LINEAR_LIMITS)  # they go last, so that each readout fills a column
    handles, labels = handles[controls:] + handles[:controls], labels[controls:] + labels[:controls]
    figure.legend(handles, labels, loc="outside lower center", ncols=len(readouts) + 1)
    figure.savefig(f"{name}.png", dpi=150)


if __name__ == "__main__":
    draw(sys.argv[1])
