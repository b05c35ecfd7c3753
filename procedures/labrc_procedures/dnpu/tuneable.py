"""What the procedures for the tuneable mode share: two inputs, a few controls and many outputs."""

from __future__ import annotations

from contextlib import suppress
from typing import ClassVar

from pymeasure.experiment import IntegerParameter

from labrc import NamesParameter, WrongWiring
from labrc_procedures.dnpu.electrodes import Electrodes
from labrc_procedures.dnpu.reference import ReferencedProcedure
from labrc_procedures.terminals import in_any_wiring

CONTROLS = 2  # the paper's best mode
# A run gives up if more than this share of its points clip. Going on would only keep a short under voltage.
HOPELESS = 0.95


class TuneableProcedure(ReferencedProcedure):
    """The base of dnpu-sample and dnpu-vowels, which use two inputs, a few controls and many outputs."""

    inputs = NamesParameter("Input electrodes", default="", description="Two opposite ones if empty")
    controls = IntegerParameter(
        "Control electrodes", minimum=0, description="If not given, two, and any other source that cannot be read"
    )

    optional: ClassVar[tuple[str, ...]] = ("controls",)

    def choose(self) -> Electrodes:
        """The electrodes' roles in the present wiring, with the user's number of controls or else the usual one."""
        count = self.controls
        if count is None:
            usual = self.usual_electrodes()
            count = len(usual.terminals) - len(usual.inputs) - len(usual.outputs)
        return self.choose_electrodes(self.inputs, count)

    def usual_electrodes(self) -> Electrodes:
        """The roles with two controls, in whichever wiring suits best.

        There are fewer controls if the source of one is taken up by an electrode that is held or excluded.
        """
        taken = {*self.bench.held_for_the_run, *self.exclude} & {*in_any_wiring(self.bench)}
        fewest = max(CONTROLS - len(taken), 0)
        for count in range(CONTROLS, fewest, -1):
            with suppress(WrongWiring):
                return self.best_electrodes(self.inputs, count)
        return self.best_electrodes(self.inputs, fewest)
