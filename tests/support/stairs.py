"""A procedure for the tracer's bench that can be told to go wrong."""

import time
from pathlib import Path

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter, Parameter

import labrc


class Stairs(labrc.Procedure):
    """Three random levels a shot."""

    shots = IntegerParameter("Shots", default=4)
    dwell = FloatParameter("Dwell", units="s", default=0.01)
    gain = FloatParameter("Scales the result", default=1.0)
    mishap = Parameter("What happens after two shots", default="")
    totals = labrc.Table(shot="", current="A")
    plots = (labrc.Line(totals, "shot", "current"),)

    def plan(self):
        return labrc.Plan(self.stimulus([0.5, 1.0, 1.5]), self.shots)

    def stimulus(self, levels):
        return labrc.plateaus({"a": levels}, self.dwell, "a")

    def execute(self):
        total = 0.0
        for shot in range(self.shots):
            if shot == 2:
                self.go_wrong()
            current = self.bench.play(self.stimulus(self.rng.uniform(1.0, 1.5, 3)))["a"].sum()
            with Path("received").open("a") as received:
                received.write(f"{shot}\n")
            self.record(self.totals, shot=shot, current=current)
            total += current
        self.report(total=self.gain * total)

    def go_wrong(self):
        if self.mishap == "bug" and not Path("mended").exists():
            raise ZeroDivisionError("a bug")
        if self.mishap == "think":
            Path("thinking").touch()
            while True:
                time.sleep(0.01)
        if self.mishap == "ask":
            self.report(answer=self.ask("Top up the nitrogen."))
        if level := {"nan": np.nan, "high": 2.5, "pull": 1.75, "clip": 1.95}.get(self.mishap):
            self.bench.play(self.stimulus([1.0, level, 1.0]))
