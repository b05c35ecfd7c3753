"""Where the resistor goes, which levels it may be given, and the model that stands for it in a rehearsal."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Sequence
from typing import Any

import tomli_w

from labrc import registry
from labrc.bench.bench import Bench
from labrc.bench.bench_file import BenchFile
from labrc.bench.probing import meters_for
from labrc.common.quantities import to_number
from labrc.common.text import format_quantity
from labrc.errors import Refused, unknown
from labrc.instrument.experiments import Resistor
from labrc.shot.terminal import Terminal

MOST_WATTS = 0.1  # well within what a small wired resistor stands
MOST_VOLTS = 10.0  # so that a bare resistor is safe to touch
LEAST_VOLTS = 0.01  # less would drown in the sources' offsets
SHARE_OF_LIMIT = 0.5  # the largest reading may reach this share of the compliance, the trip or the full scale
LEAST_SHARE_OF_LIMIT = 1e-3


def place_resistor(bench: Bench, ohms: Any, between: Sequence[str] = ()) -> Resistor:
    """Choose the terminals and the largest level. A resistor that does not suit the bench raises `Refused`."""
    try:
        ohms = to_number(ohms, "ohm")
    except ValueError as error:
        raise Refused(f"Cannot read the resistance: {error}. Write it as in 1000, 4.7k or 10M.") from error
    if not 0 < ohms < math.inf:
        raise Refused(f"A resistor cannot have {ohms:g} Ω. Give its value in ohms, as in 1000, 4.7k or 10M.")
    source_name, meter_name = _terminals(bench, between)
    source, meter = bench.terminals[source_name], bench.terminals[meter_name]
    slope = Resistor(ohms, source_name, meter_name, source.rest, bench.terminals).slope
    volts_per_level = ohms if source.force == "current" else 1.0
    limit = largest_reading(source, meter)
    most = min(SHARE_OF_LIMIT * limit / slope, min(MOST_VOLTS, math.sqrt(MOST_WATTS * ohms)) / volts_per_level)
    low, high = max(source.span[0], -most), min(source.span[1], most)
    level = high if high - source.rest >= source.rest - low else low
    swing = abs(level - source.rest) if low <= source.rest <= high else 0.0
    too_faint = limit < math.inf and swing * slope < LEAST_SHARE_OF_LIMIT * limit
    if swing * volts_per_level < LEAST_VOLTS or too_faint:
        names, fitting = " and ".join(dict.fromkeys([source_name, meter_name])), _fitting_ohms(source, limit)
        raise Refused(
            f"{format_quantity(ohms, 'Ω')} is too {'small' if ohms < fitting else 'large'} to be measured well within "
            f"the limits of {names}. Use a resistor of about {format_quantity(fitting, 'Ω', 1)}."
        )
    return Resistor(ohms, source_name, meter_name, level, bench.terminals)


def largest_reading(source: Terminal, meter: Terminal) -> float:
    """The size of reading at which the compliance, the meter's range or a trip is reached; infinity if none is."""
    limited = source.compliance if source.compliance_unit == meter.unit else None
    return min(each or math.inf for each in (limited, meter.full_scale, meter.sense_range, meter.trip_current))


def where_it_is(resistor: Resistor) -> str:
    """The resistor and its place in words, as in "1 kΩ between gate and drain"."""
    other_end = "the LO socket of its instrument" if resistor.meter == resistor.source else resistor.meter
    return f"{format_quantity(resistor.ohms, 'Ω')} between {resistor.source} and {other_end}"


def with_simulated_resistor(file: BenchFile, resistor: Resistor) -> BenchFile:
    """The same bench with the resistor in place of its simulated device, unless --sim names a model."""
    if "model" in file.sim:
        return file
    tables = tomllib.loads(file.text)
    device = tables.get("device", {})
    of_the_sample = registry.load("devices", device["model"]).Settings.model_fields if "model" in device else ()
    tables["device"] = {key: value for key, value in device.items() if key not in of_the_sample} | {
        "model": "resistor",
        "ohms": resistor.ohms,
        "source": resistor.source,
        "meter": resistor.meter,
        "reads_voltage": resistor.terminals[resistor.source].compliance_unit != resistor.terminals[resistor.meter].unit,
        "unconnected": list(tables["terminals"]),
    }
    changes = [table for wiring in tables.get("wirings", {}).values() for table in wiring.values()]
    for table in [tables.get("defaults", {}), *tables["terminals"].values(), *changes]:
        for key in ("device", "electrode"):
            table.pop(key, None)
    return BenchFile(tomli_w.dumps(tables), file.source, path=file.path, sim=file.sim)


def _terminals(bench: Bench, between: Sequence[str]) -> tuple[str, str]:
    """The names of the terminals that drive and read the resistor. One that is not given is the first that suits."""
    if len(between) > 2:
        raise Refused("A resistor has two ends. Name the terminal that drives it, and then the one that reads it.")
    movable = [name for name in bench.driven if len(set(bench.terminals[name].span)) > 1]
    usual = [name for name in movable if not bench.terminals[name].insulated and bench.terminals[name].probe != 0]
    if not (between or movable):
        raise Refused(f"No terminal of {bench.name} can be driven, so a resistor shows nothing. Drop --resistor.")
    source = between[0] if between else (usual or movable)[0]
    if source not in movable and between[-1] in movable:
        raise Refused(f"{source} is not driven. Name the driven terminal first: --between {between[-1]},{source}.")
    if source not in movable:
        raise unknown("driven terminal", source, movable)
    forces_current = bench.terminals[source].force == "current"
    meters = [
        name
        for name in meters_for(bench, source)
        if bench.terminals[name].width == 1 and (name == source or not (forces_current or name in bench.driven))
    ]
    if not meters:
        raise Refused(f"Nothing in this wiring can read a resistor on {source}. Name another terminal with --between.")
    meter = between[1] if len(between) > 1 else source if source in meters else meters[0]
    if meter not in meters:
        places = " or ".join(f"--between {source}" + f",{name}" * (name != source) for name in meters)
        low_side = " With one name, the other end goes to the instrument's LO socket." * (source in meters)
        wiring = " Or choose another wiring with --wiring." * (len(bench.wirings) > 1)
        raise Refused(f"No terminal {meter!r} can read a resistor on {source} here. Give {places}.{low_side}{wiring}")
    return source, meter


def _fitting_ohms(source: Terminal, limit: float) -> float:
    """The resistance to recommend for this source.

    With it, the source's range just reaches past the limit of the reading, so that the limit can be tested too.
    """
    reach = max(map(abs, source.span))
    if limit == math.inf:
        return 1e3
    return min(limit, MOST_VOLTS) / reach if source.force == "current" else min(reach, MOST_VOLTS) / (1.5 * limit)
