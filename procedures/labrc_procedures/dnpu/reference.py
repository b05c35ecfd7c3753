"""The base of the procedures that repeat a reference shot, to know the noise and whether the device has changed."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar

from pymeasure.experiment import FloatParameter

import labrc
from labrc import Line, NamesParameter, Plan, Response, Result, Stimulus, Table
from labrc.learning import NoiseModel
from labrc.tuning import DriftReference
from labrc_procedures.dnpu.electrodes import Electrodes, Names, best_electrodes, choose_electrodes

NONLINEAR = Result("nonlinear", about="The currents are not those of plain resistors, or of an open circuit")


class ReferencedProcedure(labrc.Procedure):
    """A procedure that repeats a reference shot, to measure the noise and to notice if its device changes.

    Add `plan_reference` to the plan and `drift_plot` to the plots. Call `start_reference` first and after rewiring,
    use `self.play` for `self.bench.play`, and call `check_reference` before reporting. `recover` comes with it.
    """

    exclude = NamesParameter(
        "Electrodes to leave out", default="", description="Such as dead ones. They get no role, and stay at rest"
    )
    reference_interval = FloatParameter(
        "Time between reference shots", units="s", minimum=0, default=10.0, description="0 puts one after every shot"
    )
    tolerance = FloatParameter(
        "Change that stops the run",
        minimum=0,
        default=0.2,
        description="As a share of an output's rms reference current",
    )

    default_bench = "sim-dnpu"
    made_for = "dnpu"
    rarely_set: ClassVar[tuple[str, ...]] = ("exclude", "reference_interval", "tolerance")
    drift = Table(time="s", output="", change="", noise="", tolerance="")  # of the output that has changed most
    drift_plot = Line(
        drift,
        "time",
        ("change", "noise"),
        title="Drift of the reference shot",
        style="both",
        y_name="Share of the RMS current",
        labels={"change": "drift"},
        thresholds={"tolerance": "tolerance"},
    )

    electrodes: Electrodes
    reference: DriftReference
    noise: NoiseModel  # of the outputs, from the first reference shot
    first_repeats: int | None = None  # of the first reference shot's points, if not the usual number
    _is_watching = False

    def defaults_taken(self) -> dict[str, Any]:
        roles = self.electrodes.roles
        return super().defaults_taken() | roles | {"controls": len(roles["controls"])}

    def choose_electrodes(
        self, inputs: Names, controls: int | None, outputs: Names = (), input_count: int = 2
    ) -> Electrodes:
        """The roles in the present wiring, or `WrongWiring` if another suits better."""
        return choose_electrodes(self.bench, inputs, controls, outputs, exclude=self.exclude, input_count=input_count)

    def best_electrodes(
        self, inputs: Names, controls: int | None, outputs: Names = (), input_count: int = 2
    ) -> Electrodes:
        """The roles in whichever wiring suits best."""
        return best_electrodes(self.bench, inputs, controls, outputs, exclude=self.exclude, input_count=input_count)

    def plan_reference(self, electrodes: Electrodes, seconds: float) -> Plan:
        """The reference shots of a run whose own shots take up to `seconds`."""
        return self._reference_for(electrodes).plan(seconds)

    def start_reference(self, electrodes: Electrodes) -> int:
        """Play the first reference shot, and return the number of readings that it took.

        It measures the noise, and the currents with which later reference shots are compared.
        """
        self.reference, self._is_watching = self._reference_for(electrodes), True
        self.reference.start()
        self.noise = self.reference.noise
        return self.reference.readings

    def play(self, stimulus: Stimulus) -> Response:
        """Play a shot, and then a reference shot if one is due."""
        return self.reference.play(stimulus)

    def rewire(self, wiring: str) -> None:
        """Change to another wiring. A reference shot belongs to one wiring, so call `start_reference` again."""
        self._is_watching = False
        self.bench.rewire(wiring)

    def check_reference(self) -> None:
        """Play the reference shot, and raise `DeviceChanged` if an output is off by more than noise and tolerance."""
        self.reference.check()

    def recover(self) -> None:
        """Repeat the last reference shot, and go on only if the device still answers as it did."""
        if self._is_watching and self.reference.started:
            self.log(self.reference.recover(self.seam.insist))

    def _reference_for(self, electrodes: Electrodes) -> DriftReference:
        return DriftReference(
            self.bench,
            electrodes.spans,
            electrodes.outputs,
            wiring=electrodes.wiring,
            interval=self.reference_interval,
            tolerance=self.tolerance,
            first_repeats=self.first_repeats,
            on_check=partial(self.record, self.drift),
        )
