"""The environment in a series of runs: which names are set points, and where each run leaves them for the next."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labrc import registry
from labrc.bench.bench_file import BenchFile
from labrc.errors import LabrcError, Refused
from labrc.procedure.typed_lists import parse_levels
from labrc.runfile.run import open_run

if TYPE_CHECKING:
    from labrc.instrument.environment import Quantity


def quantities_of(file: BenchFile | None) -> Mapping[str, Quantity]:
    return file.environment.quantities if file else {}


def bench_for_quantities(procedure: type, bench: Any, names: Sequence[str], *, with_set_points: bool = True) -> Any:
    """The bench to use: the one that is named, or else a simulated one that has the quantities in `names`.

    That one has the procedure's usual simulated device. It returns None if `names` call for no such bench, or if there
    is none.
    """
    wanted = [name.removeprefix("set.") for name in names if not name.startswith("sim.")]
    if bench is not None or not wanted or not (usual := getattr(procedure, "default_bench", None)):
        return bench
    model = BenchFile.load(usual).device.get("model")
    for name in (usual, *registry.entries("benches")):
        with suppress(Refused):
            quantities = quantities_of(file := BenchFile.load(name))
            fits = all(each in quantities and quantities[each].has_set_point == with_set_points for each in wanted)
            if fits and file.simulated and file.device.get("model") == model:
                return name
    return None


def set_point_units(file: BenchFile | None, names: Iterable[str]) -> dict[str, str]:
    """The unit of each of these names that is a quantity of the environment.

    `set.T` counts as `T`. That spelling is for a procedure that has a parameter `T` of its own.
    """
    units = {}
    for name in names:
        if quantity := quantities_of(file).get(own := name.removeprefix("set.")):
            if not quantity.has_set_point:
                raise Refused(
                    f"{own} has no set point on this bench, so it cannot be varied. To measure while it changes, as "
                    f'in a dipstick, give --every {own}=10 --until "{own}<78".'
                )
            units[name] = quantity.unit
    return units


def fixed_set_points(for_job: Mapping[str, Any], file: BenchFile | None) -> dict[str, float]:
    """The set points that --set gives, as numbers in the units of their quantities."""
    units = {name: quantity.unit for name, quantity in quantities_of(file).items()}
    try:
        return parse_levels(for_job.get("set") or {}, lambda name: units.get(name, ""))
    except ValueError as error:
        raise Refused(f"set cannot be {for_job['set']!r}: {error}. Give NAME=VALUE.", parameter="set") from None


class LastEnvironment:
    """Where the last run left the environment. A simulated one goes on from there, and a dry run counts from there."""

    def __init__(self, *, exists: bool = False) -> None:
        self.values: dict[str, float] = {}
        self._exists = exists

    @property
    def keywords(self) -> dict[str, Any]:
        """The keywords that tell the next `Job` where the environment stands."""
        return {"environment_at": dict(self.values)} if self.values else {}

    def follow(self, path: Path) -> None:
        """Take the last readings of this run, if it is there."""
        if self._exists:
            with suppress(LabrcError, OSError):
                lasts = {name: log.last for name, log in open_run(path, repair=False).environment.items()}
                self.values |= {name: last for name, last in lasts.items() if math.isfinite(last)}
