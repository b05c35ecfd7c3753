"""Capacity: the share of the labellings of a few points that a device gets right on fresh measurements."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter

from labrc import HeatMap, NamesParameter, PathParameter, Plan, Refused, Table
from labrc.learning import (
    FEWEST_CHECK_SWEEPS,
    LARGEST_SEARCH_BATCH,
    SEARCH_BATCH_GROWTH,
    SHARE_TO_PASS,
    SMALLEST_SEARCH_BATCH,
    Classifiers,
    SharedSearch,
    binary_labellings,
    output_correlations,
    parted_by_a_line,
)
from labrc_procedures.dnpu.electrodes import Array
from labrc_procedures.dnpu.sweeps import SweepProcedure
from labrc_procedures.terminals import in_any_wiring

# The corners, then points that are in line with no two others. The paper shows its own only as a plot.
POINTS = np.array(
    [
        [-1, 1, -1, 1, -0.5, 0.55, 0.15, -0.15, -0.7, 0.8],
        [-1, -1, 1, 1, 0.1, 0.3, -0.45, 0.75, -0.5, -0.35],
    ]
).T
AVERAGED = 4  # sweeps, to train the device that is not tuned and to confirm a setting
# In a search of more sweeps than this, the best settings are measured again: they may owe their place to lucky noise,
# and a few more sweeps add little to the cost.
LONG_SEARCH = 200


@dataclass(frozen=True)
class Checked:
    """The outcome of checking the classifiers on fresh sweeps.

    `right` counts the sweeps that each tuned classifier got right, and is NaN for one that was not checked. `example`
    holds the sweeps of the classifier that is plotted.
    """

    right: Array
    capacity: float
    untuned_capacity: float
    example: Array | None


def correlation_plot(table: Table, title: str) -> HeatMap:
    names: dict[str, Any] = {"x_name": "Output electrode", "y_name": "Output electrode"}
    return HeatMap(table, "output", "other_output", "correlation", title, True, square=True, centre=0.0, **names)


class CapacityProcedure(SweepProcedure):
    """The base of dnpu-vc and dnpu-modes: their input points, the shared search, and the check on fresh sweeps."""

    points = IntegerParameter(
        "Points", minimum=2, maximum=len(POINTS), description="If not given 7, or all of the file"
    )
    points_file = PathParameter(
        "Own points", default="", description="A table with a row for each point and the two input voltages as columns"
    )
    inputs = NamesParameter("Input electrodes A,B", default="", description="Two opposite ones if empty")
    margin = FloatParameter(
        "Margin at which a labelling is done", minimum=0, default=5.0, description="In standard deviations of the noise"
    )
    fresh_sweeps = IntegerParameter(
        "Sweeps of the check",
        minimum=FEWEST_CHECK_SWEEPS,
        maximum=10_000,
        default=FEWEST_CHECK_SWEEPS,
        description="At each setting",
    )

    rarely_set: ClassVar[tuple[str, ...]] = ("points_file", "margin", "fresh_sweeps")

    def choose_points(self) -> None:
        """Set `volts`, the input points, and `labels`, their labellings.

        It also sets `control_capacity`, the share of the labellings that a straight line can part.
        """
        self.remarks: list[str] = []
        self.volts = self._own_points() if self.points_file else self.electrodes.input_volts(POINTS[: self.points or 7])
        self.labels = binary_labellings(len(self.volts))
        self.control_capacity = float(parted_by_a_line(self.volts, self.labels).mean())
        if self.points_file:
            self.electrodes = self.electrodes.within(self.volts)

    def plan_check(self, search_sweeps: int) -> Plan:
        settings = min(len(self.labels), search_sweeps) + 1 if self.electrodes.controls else 1
        return self.plan_sweeps(AVERAGED + settings * self.fresh_sweeps, settings * self.fresh_sweeps)

    def plan_shared(self, budget: int) -> Plan:
        if not self.electrodes.controls:
            return self.plan_check(budget)
        largest = int(np.clip(budget // SEARCH_BATCH_GROWTH, SMALLEST_SEARCH_BATCH, LARGEST_SEARCH_BATCH))
        early = min(budget, SEARCH_BATCH_GROWTH * LARGEST_SEARCH_BATCH)  # while the batches still grow
        late = self.plan_sweeps(max(budget - early, largest), largest)
        return self.plan_sweeps(early, SMALLEST_SEARCH_BATCH) + late + self.plan_check(budget)

    def begin_search(self) -> tuple[SharedSearch, Classifiers]:
        """Measure the noise and the device with its controls at rest, which is where the search starts."""
        self.start()
        rest, outputs = self.electrodes.rest[None], len(self.electrodes.outputs)
        search = SharedSearch(self.labels, self.electrodes.bounds, outputs, self.noise, self.margin, self.rng)
        search.tell(rest, self.averaged(rest))
        return search, Classifiers.join(search.best)

    def search_step(self, search: SharedSearch, limit: int) -> bool:
        """Play one more batch of the search, and return whether there was one to play.

        There is none if nothing is left to find, or if `swept` has reached the limit.
        """
        left = limit - self.swept
        if not self.electrodes.controls or left <= 0:
            return False
        if len(search.open):
            settings = search.ask(left)
            search.tell(settings, self.trial(settings))
            return True
        if self.swept > LONG_SEARCH and 0 < AVERAGED * len(settings := search.to_confirm()) <= left:
            search.confirm(settings, self.averaged(settings))
            return True
        return False

    def averaged(self, settings: Array) -> Array:
        """The mean of a few sweeps at each setting. Their scatter improves the noise model."""
        repeats = np.split(self.trial(settings, AVERAGED), len(settings))
        self.noise.add(np.concatenate(repeats, axis=1))
        return np.mean(repeats, axis=1)

    def check(self, found: Classifiers, untuned: Classifiers, example: int | None = None) -> Checked:
        """Check on fresh sweeps every classifier, tuned or untuned, that was right in training.

        There is only one check, so a labelling that fails gets no second chance to be lucky. `example` is the row of
        the classifier whose sweeps are kept for the plots.
        """
        both = Classifiers.join(found, untuned)
        wanted = (both.margin > 0) | ((np.arange(len(both.margin)) == example) & np.isfinite(both.margin))
        right, shown = np.full(len(wanted), np.nan), None
        for row, readings in self.fresh(both, np.flatnonzero(wanted), self.fresh_sweeps):
            right[row] = both.right(row, readings).sum()
            shown = readings if row == example else shown
        self.check_reference()
        tuned, control = (right / self.fresh_sweeps >= SHARE_TO_PASS).reshape(2, -1).mean(axis=1)
        return Checked(right[: len(self.labels)], float(tuned), float(control), shown)

    def record_correlations(self, table: Table, readings: Array) -> None:
        names = self.electrodes.outputs
        rows, columns = np.repeat(names, len(names)).tolist(), list(names) * len(names)
        self.record(table, output=rows, other_output=columns, correlation=output_correlations(readings).ravel())

    def _own_points(self) -> Array:
        """The input points in the user's `points_file`, in volts, with a row for each point."""
        from labrc.files import read_table
        from labrc_procedures.dnpu.examples_file import column_of

        sheet = read_table(self.load(self.points_file), self.points_file, parameter="points_file")
        self.remarks = list(sheet.remarks)
        columns = [column_of(sheet, name) for name in self.electrodes.inputs]
        known = in_any_wiring(self.bench)
        if None in columns and any(column_of(sheet, name) for name in known):
            raise Refused(
                f"{self.points_file} has the columns {', '.join(sheet.names)}, and the inputs are "
                f"{' and '.join(self.electrodes.inputs)}. Rename the columns, or name their electrodes with --inputs.",
                parameter="points_file",
            )
        if None in columns:
            columns = [name for name in sheet.names if name != sheet.find("point")]
        if len(columns) != 2:
            raise Refused(
                f"{self.points_file} has the columns {', '.join(sheet.names)}. Give two, or name the two "
                f"{' and '.join(self.electrodes.inputs)}.",
                parameter="points_file",
            )
        count = self.points or sheet.rows
        if not 2 <= count <= min(sheet.rows, len(POINTS)):
            raise Refused(
                f"{self.points_file} holds {sheet.rows} point(s). Give 2 to {len(POINTS)}, and no fewer than --points.",
                parameter="points_file",
            )
        volts = np.column_stack([sheet.numbers(str(column), "V") for column in columns])[:count]
        for row, point in enumerate(volts):
            if (volts[:row] == point).all(axis=1).any():
                raise sheet.refusal("repeats an earlier point, which cannot have another label.", row=row)
        return volts
