"""A `HeatMap` or a `Confusion` as a grid of values with its three scales, for both matplotlib and the window."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from labrc.figures.colours import AROUND_A_CENTRE, COUNTS, VALUES, Palette, blend
from labrc.figures.naming import Scale, capitalised, natural_order, spoken, told_apart
from labrc.figures.sources import BLOCK_ROWS, Categories, Floats, Source, as_numbers, is_text
from labrc.runfile.declarations import Confusion, HeatMap

MOST_CELLS = 16_000_000


@dataclass(frozen=True)
class Cells:
    """A grid that is ready to be painted, with the scales of its two axes and of its colours.

    `values[column, row]` fill `rectangle` (left, bottom, width, height). `colours` run evenly through `levels`.
    """

    values: Floats
    rectangle: tuple[float, float, float, float]
    levels: tuple[float, float]
    colours: tuple[str, ...]
    x: Scale
    y: Scale
    z: Scale


class Grid:
    """Collects the rows of a table into the cells of a heat map or a confusion matrix, as the table grows.

    Where there is nothing to draw, `notice` says why.
    """

    def __init__(self, plot: HeatMap | Confusion, palette: Palette | None = None) -> None:
        self.plot, self._palette, self.notice = plot, palette or Palette(), "No data"
        self.counts = isinstance(plot, Confusion)  # the cells hold counts, which are worth writing into them
        self.y_down = isinstance(plot, Confusion) or plot.y_down
        x, y, z = (plot.predicted, plot.true, plot.count or "count") if isinstance(plot, Confusion) else plot.columns
        if isinstance(plot, Confusion):
            names = (plot.x_name or "Predicted class", plot.y_name or "True class", "Count")
        else:
            names = (plot.x_name or spoken(x), plot.y_name or spoken(y), plot.z_name or spoken(z))
        self._columns, self.scales = (x, y, z), [Scale(capitalised(name)) for name in names]
        self._taken, self._xs = 0, Categories()
        self._ys = self._xs if self.counts else Categories()
        self._values = np.empty((0, 0))

    def take(self, source: Source) -> bool:
        """Take in the rows that are new. False if there are none."""
        starts = range(self._taken, source.rows, BLOCK_ROWS)
        self._taken = source.rows
        self.scales = [
            replace(scale, unit=source.units.get(name, ""))
            for scale, name in zip(self.scales, self._columns, strict=True)
        ]
        for start in starts:
            stop = min(start + BLOCK_ROWS, self._taken)
            x, y, z = (
                source.read(name, start, stop) if name in self.plot.columns else np.ones(stop - start)
                for name in self._columns
            )
            if is_text(z) or max(x.ndim, y.ndim, z.ndim) > 1:
                self.notice = "A heat map needs one number in each row"
                break
            placed = slice(None) if self.counts else (x == x) & (y == y)
            cells = self._xs.encode(x[placed]), self._ys.encode(y[placed])
            shape = (len(self._xs.codes), len(self._ys.codes))
            if shape[0] * shape[1] > MOST_CELLS:
                self.notice = f"Too many cells to draw: {shape[0]:,} × {shape[1]:,}"
                break
            self.notice = "" if shape[0] else "Nothing to draw"
            if shape != self._values.shape:
                more = [(0, new - old) for new, old in zip(shape, self._values.shape, strict=True)]
                self._values = np.pad(self._values, more, constant_values=0.0 if self.counts else np.nan)
            if self.counts:
                np.add.at(self._values, cells, np.nan_to_num(as_numbers(z)))
            else:
                self._values[cells] = as_numbers(z)[placed]
        return bool(starts)

    def cells(self) -> Cells:
        """The values so far, in the order of the axes and with their range and colours."""
        across, left, width, x = self._lay_out(self._xs, self.scales[0])
        up, bottom, height, y = self._lay_out(self._ys, self.scales[1])
        values, z = self._values[np.ix_(across, up)], self.scales[2]
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
        colours: tuple[str, ...] = VALUES
        if isinstance(self.plot, Confusion):
            low, colours, z = 0.0, COUNTS, replace(z, whole=bool(np.all(finite % 1 == 0)))
        elif classes := self.plot.classes:
            given = self._palette.colours(classes)
            colours = tuple(
                blend((given[name], "#ffffff"), 0.65) for name in classes for _ in range(256 // len(classes) or 1)
            )
            values = values - self.plot.first_class
            low, high, z = -0.5, len(classes) - 0.5, replace(z, names=list(classes))
        elif (centre := self.plot.centre) is not None:
            reach = max(high - centre, centre - low) or 1.0
            low, high, colours = centre - reach, centre + reach, AROUND_A_CENTRE
        levels = (low, high if high > low else low + (abs(low) or 1.0))
        return Cells(values, (left, bottom, width, height), levels, colours, x, y, z)

    def _lay_out(self, categories: Categories, scale: Scale) -> tuple[NDArray[np.intp], float, float, Scale]:
        """The order of an axis's cells, where they start and how far they reach. Even steps get a true scale."""
        keys = list(categories.codes)
        if self.counts or not any(isinstance(key, str) for key in keys):
            keys.sort(key=lambda value: (isinstance(value, str), value != value, value))
        elif len({natural_order(key)[0] for key in keys} - {""}) == 1 and all(key[:1].isalpha() for key in keys):
            keys.sort(key=natural_order)  # numbered names, such as electrodes
        order, values = np.array([categories.codes[key] for key in keys]), np.array(keys)
        if values.dtype.kind in "iuf" and len(values) > 1 and not self.counts:
            steps = np.diff(values)
            if np.allclose(steps, step := float(steps.mean()), rtol=1e-3, atol=0):
                whole = values.dtype.kind != "f" and not scale.unit
                return order, float(values[0]) - step / 2, step * len(values), replace(scale, whole=whole)
        return order, -0.5, len(values), Scale(scale.title, names=told_apart(keys, scale.unit))
