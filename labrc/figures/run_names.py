"""What overlaid runs are called: by what differs between them, such as the device and the temperature."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from labrc.figures.naming import label_order, short, spoken, told_apart
from labrc.runfile.run import Run

_MOST_SETTINGS = 2  # in one name, beside the sample, the device and the environment
_SAME_ENVIRONMENT = 0.01  # measured values that differ by a smaller share are taken for one


class _Trait(NamedTuple):
    """Something that a run may differ in. `name` is written before its value."""

    name: str
    values: list[Any]  # for each run, with None where it has none
    unit: str = ""

    @property
    def texts(self) -> list[str]:
        return [
            "" if value in (None, "", [], {}) else f"{self.name} {short(text)}".strip()
            for value, text in zip(self.values, told_apart(self.values, self.unit), strict=True)
        ]


def names_of(runs: Sequence[Run]) -> list[str]:
    """A different name for each run. Among measured runs, a simulated one says that it is one."""
    return [name for name, _ in _names_and_order(runs)]


def named_runs(runs: Sequence[Run]) -> dict[str, Run]:
    """The runs under their names, sorted by them. Those of the first run's procedure stay in front."""
    named = zip(_names_and_order(runs), runs, strict=True)
    in_order = sorted(named, key=lambda each: (each[1].procedure != runs[0].procedure, each[0][1]))
    return {name: run for (name, _), run in in_order}


def marked_if_simulated(labels: Sequence[str], runs: Sequence[Run]) -> list[str]:
    mixed = len({run.simulated for run in runs}) > 1
    marks = [" (simulated)" * (mixed and run.simulated) for run in runs]
    return [
        f"{label}{mark * (not str(label).endswith('simulated'))}" for label, mark in zip(labels, marks, strict=True)
    ]


def _names_and_order(runs: Sequence[Run]) -> list[tuple[str, list[Any]]]:
    traits = [trait for trait in _circumstances(runs) if len(set(trait.texts)) > 1]

    def names(*more: _Trait) -> list[str]:
        columns = [trait.texts for trait in (*traits, *more)]
        return [", ".join(filter(None, (texts[number] for texts in columns))) for number in range(len(runs))]

    def enough(*more: _Trait) -> bool:
        return all(found := names(*more)) and len(set(found)) == len(runs)

    most = len(traits) + _MOST_SETTINGS
    for trait in _settings(runs):
        if len(traits) == most or enough():
            break
        if len(set(names(trait))) > len(set(names())):
            traits.append(trait)
    if runs and not enough():
        traits.append(
            next((trait for trait in _origins(runs) if enough(trait)), _Trait("run", [*range(1, len(runs) + 1)]))
        )
    order = [[label_order(trait.values[number]) for trait in traits] for number in range(len(runs))]
    return list(zip(marked_if_simulated(names(), runs), order, strict=True))


def _circumstances(runs: Sequence[Run]) -> Iterator[_Trait]:
    """The samples, devices and environments of the runs. A run's name includes all of these that differ."""
    samples, devices = ([run.facts.get(fact) or run.meta.get(fact) for run in runs] for fact in ("sample", "device"))
    yield _Trait("", samples)
    yield _Trait("", [None if device == sample else device for sample, device in zip(samples, devices, strict=True)])
    logs = [run.environment for run in runs]
    units = {name: log.unit for each in logs for name, log in each.items()}
    for name, unit in units.items():
        set_points = [(run.facts.get("set") or {}).get(name) for run in runs]
        values = [
            float(f"{each[name].mean:.3g}") if point is None and name in each else point
            for point, each in zip(set_points, logs, strict=True)
        ]
        known = [value for value in values if value is not None and np.isfinite(value)]
        if known and (None not in set_points or np.ptp(known) > _SAME_ENVIRONMENT * np.abs(known).max()):
            is_clear = unit and list(units.values()).count(unit) == 1
            yield _Trait("" if is_clear else name, [value if value in known else None for value in values], unit)


def _settings(runs: Sequence[Run]) -> Iterator[_Trait]:
    """The procedures, facts, parameters and held levels of the runs. A name has only as many of these as it takes."""
    yield _Trait("", [run.procedure for run in runs])
    units = {name: unit for run in runs for name, unit in run.facts.get("parameter_units", {}).items()}
    for group in ("meta", "parameters", "hold"):
        settings = [run.facts.get(group) or {} for run in runs]
        for name in dict.fromkeys(name for each in settings for name in each):
            unit = (units.get(name) or "") if group == "parameters" else ""
            yield _Trait(spoken(name), [each.get(name) for each in settings], unit)


def _origins(runs: Sequence[Run]) -> Iterator[_Trait]:
    """Ways to name runs that differ in nothing else: as simulated or measured, or by their files.

    Their start times come before the files if those are only named for their dates.
    """
    if len({run.simulated for run in runs}) > 1:
        yield _Trait("", ["simulated" if run.simulated else "measured" for run in runs])
    if all(re.match(r"\d{4}-?\d\d-?\d\d", run.path.stem) for run in runs):
        yield _Trait("", [str(run.facts.get("started", ""))[11:19] for run in runs])
    yield _Trait("", [run.path.stem for run in runs])
    paths = [run.path.absolute().with_suffix("").parts for run in runs]
    shared = next((n for n, parts in enumerate(zip(*paths, strict=False)) if len(set(parts)) > 1), -1)
    yield _Trait("", ["/".join(parts[shared:]) for parts in paths])
