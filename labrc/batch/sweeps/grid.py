"""The points of a sweep, each with a name that says whether it has been run before."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from labrc.batch.sweeps.axes import JOB_KEYS, Vary, axis_values, check_count, named_values, normalised
from labrc.batch.sweeps.device_list import DeviceList, ListedDevice
from labrc.batch.sweeps.set_points import bench_for_quantities, fixed_set_points, set_point_units
from labrc.bench.bench_file import BenchFile
from labrc.common.meta import checked_meta
from labrc.errors import Refused
from labrc.procedure.catalogue import find_procedure, origin_of
from labrc.procedure.job import Job
from labrc.procedure.parameters import PathParameter, parameters_of, resolve_parameters, value_as_text
from labrc.procedure.procedure import Procedure, optional_parameters

_FILE = re.compile(r"(.*_([0-9a-f]{12}))(?:-\d+)?\.(?:h5|json)")  # a point's name, its digest, the number of the try


@dataclass(frozen=True)
class SweepPoint:
    """One run of a sweep, with all that a worker needs for it.

    `settings` are the other keywords of a `Job`, and `name` begins the name of its run file.
    """

    procedure: str | type
    parameters: Mapping[str, Any]
    settings: Mapping[str, Any]
    varied: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    typed: tuple[str, ...] | None = None  # the parameters that are the user's own, where defaults have been filled in
    for_job: Mapping[str, Any] = field(default_factory=dict)  # what the job takes for itself: `hold`, `set` and so on
    device: ListedDevice | None = None

    def job(self, **more: Any) -> Job:
        return Job(self.procedure, {**self.parameters, **self.for_job}, typed=self.typed, **self.settings, **more)

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value_as_text(value)}" for name, value in self.varied.items())

    @property
    def at(self) -> str:
        """The beginning of a message about this point."""
        return f"At {self.label}: " if self.varied else ""


class SweepGrid:
    """Every combination of the values in `vary`, on top of the `base` point, for each device. It opens no instrument.

    Set points change as seldom as they can, since a ramp is slow. But unless `devices_are_quick` to change, as with a
    prober, each device is visited only once.

    job:        the job of the first point that is not refused. On instruments, and with set points or a chip, no point
                may be refused, so that a sweep never stops halfway for that.
    set_points: the unit of each of the `axes` that is a quantity of the environment.
    follows:    for a series, the quantity whose changing it follows.
    """

    follows = ""

    def __init__(
        self, base: SweepPoint, vary: Vary, devices: DeviceList | None = None, *, devices_are_quick: bool = False
    ) -> None:
        self.procedure_class = find_procedure(base.procedure)
        self.declared, self.devices = parameters_of(self.procedure_class), devices
        self._paths = [name for name, each in self.declared.items() if isinstance(each, PathParameter)]
        named = named_values(vary)
        quantities = [name for name, _ in named if name not in (*self.declared, *JOB_KEYS, "seed")]
        bench = bench_for_quantities(self.procedure_class, base.settings.get("bench"), quantities)
        self._file = None if bench is None else BenchFile.load(bench)
        self.set_points = set_point_units(self._file, quantities)
        parameters, for_job = self._parted(base.parameters)
        settings = {**base.settings, "bench": bench, "meta": checked_meta(base.settings.get("meta"))}
        self.base = replace(base, parameters=parameters, for_job=for_job, settings=settings)
        self.axes: dict[str, list[Any]] = {"device": [each.name for each in devices.devices]} if devices else {}
        for name, given in named:
            values = axis_values(name, given, self.declared, self.set_points)
            self._refuse_given_twice(name)
            self.axes[name] = values
            check_count(math.prod(map(len, self.axes.values())))
        points = list(self._combinations(devices_are_quick))
        self.job = _first_job(points)
        self.simulated = not self.job.pymeasure_hosted and self.job.bench.rack.file.simulated
        self.points = self._named(points)
        if not self.simulated or self.set_points or devices:
            # Devices that differ only in their name and their facts need one check between them.
            for point in _distinct(self.points):
                checked_job(point)

    def adopt_names(self, *folders: Path) -> None:
        """Give each point that is in the folder already its name there, even if other `--vary` flags led to it."""
        matches = (_FILE.fullmatch(path.name) for folder in folders for path in sorted(folder.glob("*")))
        names = {match[2]: match[1] for match in matches if match}
        self.points = [replace(point, name=names.get(point.name[-12:], point.name)) for point in self.points]

    def _parted(self, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Split parameters into the procedure's own, and those that are meant for its job."""
        for_job = [name for name in JOB_KEYS if name in given and name not in self.declared]
        own = {name: value for name, value in given.items() if name not in for_job}
        return own, {name: given[name] for name in for_job if given[name]}

    def _refuse_given_twice(self, name: str) -> None:
        base = self.base
        fixed = [*base.parameters, *base.for_job, *(f"sim.{key}" for key in base.settings["sim"])]
        fixed += ["seed"] * (base.settings["seed"] is not None)
        if name in self.set_points:
            fixed += [f"{start}{key}" for key in fixed_set_points(base.for_job, self._file) for start in ("", "set.")]
        if name in (*self.axes, *fixed):
            raise Refused(f"{name} is given twice. Put all its values in one --vary.")
        for device in self.devices.devices if self.devices else ():
            if name in (*device.parameters, *(f"sim.{key}" for key in device.sim)):
                raise Refused(f"{name} is varied, and the list sets it for device {device.name!r}. Drop one of them.")

    def _combinations(self, devices_are_quick: bool) -> Iterator[SweepPoint]:
        listed = {each.name: each for each in self.devices.devices} if self.devices else {}
        slowest = ["device"] * bool(listed and not devices_are_quick)
        order = list(dict.fromkeys([*slowest, *self.set_points, *self.axes]))
        for row in itertools.product(*(self.axes[name] for name in order)):
            values = dict(zip(order, row, strict=True))
            device = listed[values["device"]] if listed else None
            try:
                yield self._point({name: values[name] for name in self.axes}, device)
            except Refused as refusal:
                if device and device.parameters:
                    raise Refused(f"For device {device.name!r}: {refusal}") from refusal
                raise

    def _point(self, varied: dict[str, Any], device: ListedDevice | None) -> SweepPoint:
        base = self.base
        chosen = {name: value for name, value in varied.items() if not (device and name == "device")}
        listed = {name: value for name, value in chosen.items() if name in (*self.declared, *JOB_KEYS)}
        given, for_job = self._parted(
            {**base.parameters, **base.for_job, **(device.parameters if device else {}), **listed}
        )
        parameters = resolve_parameters(self.procedure_class, given, optional_parameters(self.procedure_class))
        sim = {**base.settings["sim"], **{k[4:]: v for k, v in chosen.items() if k.startswith("sim.")}}
        meta = base.settings["meta"]
        if self.set_points:
            own = {name.removeprefix("set."): chosen[name] for name in self.set_points}
            for_job["set"] = fixed_set_points(for_job, self._file) | own
        if device and self.devices:
            sim, meta = self._simulated_device(device, sim), {**meta, **self.devices.meta_of(device)}
        seed = chosen.get("seed", base.settings["seed"])
        if seed is None:  # each point has its own noise, and the same noise whenever and wherever it runs
            others = [value for name, value in for_job.items() if name != "hold" or name in chosen]
            seed = int(_digest([_as_pairs(parameters), sim, *others])[:8], 16)
        parameters |= {name: str(Path(parameters[name]).absolute()) for name in self._paths if parameters[name]}
        procedure = base.procedure
        if isinstance(procedure, str) and ".py" in procedure:  # by its whole path, since a worker has another folder
            procedure = str(Path(procedure).absolute())
        sample = base.settings.get("sample") or (device.name if device else "")
        settings = {**base.settings, "sim": sim, "seed": seed, "meta": meta, "sample": sample}
        return SweepPoint(procedure, parameters, settings, varied, typed=tuple(given), for_job=for_job, device=device)

    def _simulated_device(self, device: ListedDevice, sim: dict[str, Any]) -> dict[str, Any]:
        """The `sim` settings for a listed device, whose name picks another simulated device of the same chip.

        Hardware ignores the columns `sim.NAME`.
        """
        file = self._file
        is_real = file is not None and not (file.simulated or self.base.settings["emulate"])
        if is_real or not issubclass(self.procedure_class, Procedure):
            return sim
        chip = sim.get("seed", file.device.get("seed", 0) if file else 0)
        return {**sim, "seed": int(_digest([chip, device.name])[:8], 16), **device.sim}

    def _named(self, points: Sequence[SweepPoint]) -> list[SweepPoint]:
        """Each point with a name that ends in a digest of all that decides its results."""
        file = self.job.bench.rack.file
        # The bench file as it is now goes with each point, so an edit during the sweep cannot change its limits.
        bench = None if self.job.pymeasure_hosted else BenchFile(file.text, file.source, path=file.path)
        origin = origin_of(self.procedure_class)
        shared = [origin["installed"] or origin["sha256"], tomllib.loads(file.text) if bench else None]
        if not (origin["installed"] or str(self.base.procedure).endswith(".py")):  # one class of several
            shared.append(origin["class"])
        checksum = cache(_checksum)
        loaded: dict[tuple[str, ...], list[str]] = {}
        named = []
        for point in points:
            paths = tuple(point.parameters[name] for name in self._paths)
            if not loaded.get(paths):
                loaded[paths] = _loaded(point) if any(path and Path(path).is_dir() for path in paths) else []
            files = [*map(checksum, paths), *loaded[paths]]
            if bench:
                files.append(checksum(point.settings["sim"].get("file", file.device.get("file"))))
            settings = {key: value for key, value in point.settings.items() if key not in ("bench", "note", "meta")}
            # Of a device's row only the name counts, so that correcting its area does not have it measured again.
            facts = {"meta": self.base.settings["meta"], "listed": point.device and point.device.name}
            settings |= {**point.for_job, **{key: value for key, value in facts.items() if value}}
            readable = re.sub(r"[^\w.=+-]+", "_", point.label, flags=re.ASCII)[:80]
            name = f"{readable}_{_digest([shared, files, _as_pairs(point.parameters), settings])[:12]}"
            named.append(replace(point, settings={**point.settings, "bench": bench}, name=name))
        return named


def checked_job(point: SweepPoint, **more: Any) -> Job:
    """The job of a point, or a refusal that says which point it is."""
    try:
        return point.job(**more)
    except Refused as refusal:
        raise Refused(f"{point.at}{refusal}") from refusal


def _distinct(points: Sequence[SweepPoint]) -> Iterable[SweepPoint]:
    first: dict[str, SweepPoint] = {}
    for point in points:
        own = [point.device.parameters, point.device.sim] if point.device else []
        varied = {name: value for name, value in point.varied.items() if not (point.device and name == "device")}
        first.setdefault(_digest([varied, own]), point)
    return first.values()


def _first_job(points: Sequence[SweepPoint]) -> Job:
    """The job of the first point that is not refused. If there is none, the first refusal is raised.

    Only a few hundred points are tried: so many refusals from all over the grid show that the fault is not in any one
    point.
    """
    refusals = []
    for point in [*points[:100], *points[100 :: len(points) // 200 + 1]]:
        try:
            return point.job()
        except Refused as refusal:
            refusals.append(str(refusal))
    raise Refused(refusals[0])


def _as_pairs(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """NAME=LEVEL pairs as lists of text, the form from which the seeds and names in existing folders are computed."""
    return {
        name: [f"{key}={normalised(level)}" for key, level in value.items()] if isinstance(value, dict) else value
        for name, value in parameters.items()
    }


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(normalised(value), sort_keys=True, default=str).encode()).hexdigest()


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
