"""Fig. 2C of van de Ven et al. (2023): the capacity against the number of controls, for 6, 7 and 10 points."""

import sys
import tempfile

from matplotlib.figure import Figure

import labrc

SERIES = {6: "0,1,2,4,6,9", 7: "0,1,2,4,6,9", 10: "0,1,2,4,6"}  # the numbers of controls for each number of points

figure = Figure(figsize=(5.5, 3.6), layout="constrained")
axes = figure.subplots()
with tempfile.TemporaryDirectory() as folder:
    for points, controls in SERIES.items():
        run = labrc.run("dnpu-modes", points=points, controls=controls, sim={"noise": 0.03}, seed=1, out=folder)
        modes = run.table("capacities")
        (line,) = axes.plot(modes["controls"], modes["capacity"], "o-", label=f"{points} points", fillstyle="none")
        axes.axhline(run.results["control_capacity"], color=line.get_color(), linestyle=":")
        print(points, "points:", run.results["capacity"])
axes.plot([], [], ":", color="grey", label="the most that resistors can do")
axes.set(
    xlabel="Control electrodes", ylabel="Capacity on fresh sweeps", title="Simulated, with 3 % noise", ylim=(0, 1.05)
)
axes.legend(loc=(0.02, 0.53), frameon=False)
figure.savefig(f"{sys.argv[1]}.png", dpi=200)
