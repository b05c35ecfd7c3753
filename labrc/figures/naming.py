"""What axes, curves and runs are called in a picture."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from labrc.common.text import format_quantity
from labrc.runfile.declarations import Confusion, HeatMap, Line, Plot
from labrc.runfile.run import Run

MEASURES = {"A": "current", "V": "voltage", "S": "conductance", "s": "time", "Hz": "frequency", "K": "temperature"}


@dataclass(frozen=True)
class Scale:
    """What an axis shows. `names` label the positions 0, 1, 2 and so on, and `whole` means whole numbers only."""

    title: str
    unit: str = ""
    log: bool = False
    whole: bool = False
    names: Sequence[str] = ()


def spoken(column: str) -> str:
    return column.replace("_", " ")


def capitalised(text: str) -> str:
    """The text with a capital, if its first word is a plain one. A symbol such as `e3`, `ln` or `pH` stays as it is."""
    word = text.partition(" ")[0].rstrip(",")
    return (
        text[0].upper() + text[1:] if len(word) > 2 and word.isascii() and word.isalpha() and word.islower() else text
    )


def short(text: str, length: int = 24) -> str:
    """Shorten a text to `length` by leaving out its middle, since long names mostly differ at one of their ends."""
    return text if len(text) <= length else f"{text[: length // 2]}…{text[length // 2 + 1 - length :]}"


def prefixed(magnitude: float, unit: str) -> tuple[float, str]:
    """The factor and the unit in which values up to `magnitude` read best: (1e9, "nA") for 3e-8 A."""
    if "/" in unit and unit[0] in "AVS" and unit[1] == "/":  # as for a gain or a noise density
        factor, shown = prefixed(magnitude, unit[0])
        return factor, shown + unit[1:]
    if unit == "s" and magnitude >= 1:
        return 1.0, unit
    number, _, shown = format_quantity(float(magnitude), unit, digits=12).partition(" ")
    if shown == unit or not float(number):
        return 1.0, unit
    return 10.0 ** round(math.log10(float(number) / magnitude)), shown


def with_prefix(value: float, unit: str, digits: int = 4) -> str:
    """A number and its unit as a paper prints them, as in "1.5 pA/√Hz" or "10 kΩ"."""
    if "/" not in unit or not math.isfinite(value):
        return format_quantity(value, unit, digits).replace("ohm", "Ω")
    factor, shown = prefixed(abs(value), unit)
    return f"{value * factor:.{digits}g} {typeset(shown)}"


def typeset(unit: str) -> str:
    """A unit as a paper prints it, and so that it is not broken across lines."""
    return unit.replace("ohm", "Ω").replace("sqrt(Hz)", "√Hz").replace("^2", "²").replace(" ", "\u00a0")


def natural_order(name: str) -> tuple[str, int]:
    """A key that sorts e2 before e10."""
    stem = name.rstrip("0123456789")
    return stem, int(name[len(stem) :][:18] or -1)


def label_order(value: Any) -> tuple[int, list[Any], str]:
    """A key that sorts numbers before text, 5nm before 10nm, W2 before W10, and what is not given last."""
    if isinstance(value, int | float):
        return 0, [value], ""
    parts = re.split(r"((?:^-)?\d+(?:\.\d+)?)", str(value))
    words = [float(part) if place % 2 else part.casefold() for place, part in enumerate(parts)]
    return 1 + (value in (None, "")), words, str(value)


def told_apart(values: list[Any], unit: str, fewest_digits: int = 4) -> list[str]:
    """The values as text, with as many digits as it takes for different ones to read differently."""
    for digits in (fewest_digits, 6, 9, 15):
        texts = [format_quantity(value, unit, digits) for value in values]
        if len(set(texts)) >= len(set(map(repr, values))):
            break
    return texts


def shared_title(columns: Sequence[str], units: Sequence[str]) -> str:
    """The title of an axis for these columns: the words they share, else what their unit measures, else their names."""
    words = [spoken(column).split() for column in columns]
    common = " ".join(word for word in words[0] if all(word in other for other in words))
    return common or (len(units) == 1 and MEASURES.get(units[0])) or short(", ".join(map(spoken, columns)))


def title_of_plot(plot: Plot) -> str:
    """The plot's own title, or else one that is made of the names of its columns."""
    if isinstance(plot, Line):
        ys = plot.y_name or ", ".join(map(spoken, plot.ys))
        return plot.title or capitalised(f"{short(ys, 60)} against {spoken(plot.x)}")
    if isinstance(plot, HeatMap):
        return plot.title or capitalised(f"{plot.z_name or spoken(plot.z)} over {spoken(plot.x)} and {spoken(plot.y)}")
    assert isinstance(plot, Confusion)
    return plot.title or "Confusion matrix"


def title_of(run: Run) -> str:
    """The heading for a run: what ran where, whether it was simulated, and how it ended unless it finished."""
    bench, sample = run.facts.get("bench"), run.facts.get("sample")
    where = f"{run.procedure}{f' on {bench}' if bench else ''}{' (simulated)' if run.simulated else ''}"
    return where + (f", sample {sample}" if sample else "") + ("" if run.status == "finished" else f": {run.status}")
