import numpy as np
from pymeasure.experiment import FloatParameter

import labrc


class Ideality(labrc.Procedure):
    """A diode's ideality factor at room temperature, from the slope of its forward current."""

    stop = FloatParameter("Highest voltage", units="V", minimum=0.3, default=0.55)
    default_bench = "sim-diode"
    curve = labrc.Table(voltage="V", current="A")
    plots = (labrc.Line(curve, x="voltage", y="current", log_y=True),)
    results = (labrc.Result("ideality"),)

    def plan(self) -> labrc.Plan:
        self.sweep = labrc.sweep("anode", 0.2, self.stop, 21, read="anode")
        return labrc.Plan(self.sweep)

    def execute(self) -> None:
        voltage, current = self.sweep["anode"], self.bench.play(self.sweep)["anode"]
        self.record(self.curve, voltage=voltage, current=current)
        good = current > 0  # a reading in compliance is NaN
        slope = np.polyfit(voltage[good], np.log(current[good]), 1)[0]
        self.report(ideality=1 / (0.02585 * slope))
