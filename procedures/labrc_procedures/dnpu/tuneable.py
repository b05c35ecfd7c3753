"""What the procedures for the tuneable mode share: two inputs, a few controls and many outputs."""

from __future__ import annotations

from pymeasure.experiment import IntegerParameter

from labrc import NamesParameter
from labrc_procedures.dnpu.electrodes import Electrodes, best_electrodes, choose_electrodes
from labrc_procedures.dnpu.reference import ReferencedProcedure

CONTROLS = 2  # the paper's best mode
HOPELESS = 0.95  # of the points. With more of them clipped, going on would only keep a short under voltage


class TuneableProcedure(ReferencedProcedure):
    inputs = NamesParameter("Input electrodes", default="", description="Two opposite ones if empty")
    controls = IntegerParameter(
        "Control electrodes", minimum=0, description="If not given, two, and any other source that cannot be read"
    )

    optional = ("controls",)

    def choose(self) -> Electrodes:
        count = self.controls
        if count is None:
            usual = best_electrodes(self.bench, self.inputs, CONTROLS)
            count = len(usual.terminals) - len(usual.inputs) - len(usual.outputs)
        return choose_electrodes(self.bench, self.inputs, count)
