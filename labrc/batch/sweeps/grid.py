"""The points of a sweep, each with a name that says whether it has been run before."""

from __future__ import annotations

import csv
import hashlib
import itertools
import json
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from labrc.bench.bench_file import BenchFile
from labrc.common.quantities import UNIT, UnitError, normalised_text
from labrc.common.typed_values import parse_sim_value
from labrc.errors import Refused, unknown
from labrc.procedure.catalogue import find_procedure, origin_of
from labrc.procedure.job import Job
from labrc.procedure.parameters import (
    PathParameter,
    convert_parameter,
    parameters_of,
    resolve_parameters,
    unit_of,
    value_as_text,
    without_hold,
)
from labrc.procedure.procedure import optional_parameters
from labrc.procedure.typed_lists import parse_numbers, refuse_ambiguous

MAX_POINTS = 100_000
SEEDS = ("seed", "sim.seed")  # these repeat a setting; the means are taken over them
_NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?"
_FILE = re.compile(r"(.*_([0-9a-f]{12}))(?:-\d+)?\.h5")  # a point's name, its digest, and the number of the try
_RANGE = re.compile(rf"({_NUMBER}(?: ?{UNIT})?)\.\.({_NUMBER}(?: ?{UNIT})?)(?::(\d+))?")


@dataclass(frozen=True)
class SweepPoint:
    """One run of a sweep, with all that a worker needs for it.

    `settings` are the other keywords of a `Job`, and `name` begins the name of its run file.
    """

    procedure: str
    parameters: Mapping[str, Any]
    settings: Mapping[str, Any]
    varied: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    typed: tuple[str, ...] | None = None  # the parameters that are the user's own, where defaults have been filled in

    def job(self) -> Job:
        return Job(self.procedure, self.parameters, typed=self.typed, **self.settings)

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value_as_text(value)}" for name, value in self.varied.items())


class SweepGrid:
    """Every combination of the values in `vary`, on top of the `base` point. It opens no instrument.

    `job` is the first point that is not refused. On hardware none may be, so that a sweep never stops halfway for that.
    """

    def __init__(self, base: SweepPoint, vary: Sequence[str]) -> None:
        self.procedure_class = find_procedure(base.procedure)
        self.declared = parameters_of(self.procedure_class)
        parameters, hold = without_hold(self.procedure_class, base.parameters)
        base = replace(base, parameters=parameters, settings={**base.settings, **({"hold": hold} if hold else {})})
        self._paths = [name for name, each in self.declared.items() if isinstance(each, PathParameter)]
        self.axes: dict[str, list[Any]] = {}
        for text in vary:
            name, values = self._axis(text)
            fixed = [*base.parameters, *(f"sim.{key}" for key in base.settings["sim"])]
            fixed += ["hold"] if hold else []
            if name in (*self.axes, *fixed) or (name == "seed" and base.settings["seed"] is not None):
                raise Refused(f"{name} is given twice. Put all its values in one --vary.")
            self.axes[name] = values
            _check_count(math.prod(map(len, self.axes.values())))
        self.base = base
        points = [self._point(dict(zip(self.axes, row, strict=True))) for row in itertools.product(*self.axes.values())]
        self.job = _first_job(points)
        file = self.job.bench.rack.file
        self.simulated = not self.job.pymeasure_hosted and file.simulated
        # The bench file as it is now goes with each point, so an edit during the sweep cannot change its limits.
        bench = None if self.job.pymeasure_hosted else BenchFile(file.text, file.source, path=file.path)
        origin = origin_of(self.procedure_class)
        shared = [origin["installed"] or origin["sha256"], tomllib.loads(file.text) if bench else None]
        checksum = cache(_checksum)
        loaded: dict[tuple[str, ...], list[str]] = {}
        self.points = []
        for point in points:
            paths = tuple(point.parameters[name] for name in self._paths)
            if not loaded.get(paths):
                loaded[paths] = _loaded(point) if any(path and Path(path).is_dir() for path in paths) else []
            files = [*map(checksum, paths), *loaded[paths]]
            if bench:
                files.append(checksum(point.settings["sim"].get("file", file.device.get("file"))))
            settings = {key: value for key, value in point.settings.items() if key not in ("bench", "note")}
            readable = re.sub(r"[^\w.=+-]+", "_", point.label, flags=re.ASCII)[:80]
            name = f"{readable}_{_digest([shared, files, _as_pairs(point.parameters), settings])[:12]}"
            self.points.append(replace(point, settings={**point.settings, "bench": bench}, name=name))
        if not self.simulated:
            for point in self.points:
                try:
                    point.job()
                except Refused as refusal:
                    raise Refused(f"At {point.label}: {refusal}") from refusal

    def adopt_names(self, folder: Path) -> None:
        """Give each point that is in the folder already its name there, even if other `--vary` flags led to it."""
        matches = (_FILE.fullmatch(path.name) for path in sorted(folder.glob("*.h5")))
        names = {match[2]: match[1] for match in matches if match}
        self.points = [replace(point, name=names.get(point.name[-12:], point.name)) for point in self.points]

    def _axis(self, text: str) -> tuple[str, list[Any]]:
        name, _, listed = (part.strip() for part in text.partition("="))
        name = name.lstrip("-").replace("-", "_")
        words = [word.strip() for word in next(csv.reader([" ".join(listed.splitlines())], skipinitialspace=True), [])]
        if not (words and all(words)):
            raise Refused(f"--vary takes NAME=A,B,C, NAME=1..20 or NAME=0.5..2:7, not {text!r}.")
        declared = self.declared
        if name not in ("seed", "hold") and name not in declared and not name.startswith("sim."):
            raise unknown("parameter to vary named", name, [*declared, *SEEDS, "sim.NAME"])
        items: list[str] = []
        unit = unit_of(declared.get(name))
        try:
            if '"' not in listed:
                refuse_ambiguous(normalised_text(listed), unit)
            for word in words:
                items += _expand(word, unit)
                _check_count(len(items))
        except UnitError as error:
            raise Refused(f"{name} cannot be varied over {listed!r}: {error}.", parameter=name) from None
        values = [
            convert_parameter(name, declared[name], item) if name in declared else parse_sim_value(item)
            for item in items
        ]
        if name == "seed" and not all(type(value) is int and 0 <= value < 2**53 for value in values):
            raise Refused(f"Seeds are whole numbers from 0 to 2**53 - 1, not {listed!r}.")
        return name, list({json.dumps(_normalised(value), default=str): value for value in values}.values())

    def _point(self, varied: dict[str, Any]) -> SweepPoint:
        declared = self.declared
        given = {**self.base.parameters, **{k: v for k, v in varied.items() if k in declared}}
        parameters = resolve_parameters(self.procedure_class, given, optional_parameters(self.procedure_class))
        sim = {**self.base.settings["sim"], **{k[4:]: v for k, v in varied.items() if k.startswith("sim.")}}
        held = {"hold": varied["hold"]} if "hold" in varied and "hold" not in declared else {}
        seed = varied.get("seed", self.base.settings["seed"])
        if seed is None:  # each point has its own noise, and the same noise whenever and wherever it runs
            seed = int(_digest([_as_pairs(parameters), sim, *held.values()])[:8], 16)
        parameters |= {name: str(Path(parameters[name]).absolute()) for name in self._paths if parameters[name]}
        # Files by their whole paths, since a worker has another folder.
        procedure = str(Path(self.base.procedure).absolute()) if ".py" in self.base.procedure else self.base.procedure
        settings = {**self.base.settings, "sim": sim, "seed": seed, **held}
        return SweepPoint(procedure, parameters, settings, varied, typed=tuple(given))


def _first_job(points: Sequence[SweepPoint]) -> Job:
    """A few hundred refusals from all over the grid show that the fault is not in any one point."""
    refusals = []
    for point in [*points[:100], *points[100 :: len(points) // 200 + 1]]:
        try:
            return point.job()
        except Refused as refusal:
            refusals.append(str(refusal))
    raise Refused(refusals[0])


def _expand(word: str, unit: str | None) -> list[str]:
    """`1..4` is the whole numbers from 1 to 4, and `0..1:5` is five numbers from 0 to 1."""
    if not (match := _RANGE.fullmatch(word)):
        return [word]
    first, last = parse_numbers(f"{match[1]}, {match[2]}", unit)
    if not (math.isfinite(first) and math.isfinite(last)):
        raise UnitError("its ends are not finite numbers")
    if not match[3] and not (first.is_integer() and last.is_integer()):
        raise Refused(f"{word} has no whole ends, so say how many values it has, as in {word}:5.")
    count = float(match[3] or abs(last - first) + 1)
    if count < 2 and first != last:
        raise Refused(f"{word} needs at least 2 values, as in {match[1]}..{match[2]}:5.")
    _check_count(count)
    rounding = 1e-12 * max(abs(first), abs(last))
    values = np.linspace(first, last, max(1, int(count))).tolist()
    texts = [f"{value:.{12 if match[3] else 17}g}" if abs(value) > rounding else "0" for value in values]
    typed = {getattr(end, "unit", "") for end in (first, last)} - {""}  # for a level that may be in V or in A
    if len(typed) > 1:
        raise UnitError("one end is in volts and the other in amperes")
    return [text + "".join(typed) for text in texts]


def _check_count(points: float) -> None:
    if points > MAX_POINTS:
        raise Refused(f"A sweep has at most {MAX_POINTS:,} points, and this one has {points:.4g}. Vary fewer values.")


def _normalised(value: Any) -> Any:
    """A value with its whole floats as integers, so that 1 and 1.0 are the same point."""
    if isinstance(value, Mapping):
        return {key: _normalised(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normalised(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _as_pairs(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """NAME=LEVEL pairs as lists of text, the form from which the seeds and names in existing folders are computed."""
    return {
        name: [f"{key}={_normalised(level)}" for key, level in value.items()] if isinstance(value, dict) else value
        for name, value in parameters.items()
    }


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(_normalised(value), sort_keys=True, default=str).encode()).hexdigest()


def _loaded(point: SweepPoint) -> list[str]:
    """The checksums of what a point reads, since only its procedure knows which files of a folder those are."""
    with suppress(Refused):  # the point says so when it runs
        job = point.job()
        job.prepare(download=False)
        return [each.sha256 for each in job.procedure._input_files.loaded.values()]
    return []


def _checksum(path: object) -> str:
    if not (isinstance(path, str) and Path(path).is_file()):
        return ""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
