"""A queue as a TOML file: keys at the top hold for every run, and a [[step]] is one thing to do."""

from __future__ import annotations

import itertools
import math
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from labrc.batch.queue.steps import MOST_QUEUE_RUNS, Ask, QueueStep, Repeat, RunStep, Wait, repeat_counts
from labrc.batch.queue.sweep_step import SweepStep
from labrc.common.quantities import Amperes, Volts
from labrc.errors import Refused, unknown
from labrc.runfile.paths import check_export_path

MAX_BYTES = 20_000_000
_SHARED = [key for key in RunStep.model_fields if key not in ("run", "parameters")]
_HEADER = "# A queue for `labrc queue` or the window. Relative paths start from this file's folder.\n"


def read_queue(path: Path) -> list[QueueStep]:
    """The steps of a file, with one run for each value of a `vary`. Only a range there loads its procedure."""
    if not path.is_file():
        raise unknown("queue file", str(path), map(str, path.parent.glob("*.toml")))
    if path.stat().st_size > MAX_BYTES:
        raise Refused(f"{path} is over {MAX_BYTES:,} bytes, too large for a queue. Is it the right file?")
    try:
        shared = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise Refused(f"Cannot read {path}: {error}. A queue is text, saved as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise Refused(f"{path} is not valid TOML: {error}. Correct that line.") from error
    tables = shared.pop("step", [])
    for key in shared.keys() - _SHARED:
        raise Refused(f"In {path}: {unknown('key', key, [*_SHARED, 'step'])}")
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise Refused(f'{path} has no steps. Begin each with a line [[step]], and then one such as run = "iv-sweep".')
    steps: list[QueueStep] = []
    sizes: list[int] = []  # how many steps each table since the last repeat became
    for number, table in enumerate(tables, 1):
        where = f"step {number} of {path}"
        if "sweep" in table:
            steps.append(_sweep(_merged(shared, table), where))
            sizes.append(1)
        elif "run" in table:
            steps += (runs := _runs(_merged(shared, table), where, path.parent, MOST_QUEUE_RUNS - len(steps)))
            sizes.append(len(runs))
        elif "wait" in table or "ask" in table:
            steps.append((Wait if "wait" in table else Ask).parse(table, where))
            sizes.append(1)
        elif "repeat" in table:
            repeat = Repeat.parse(table, where)
            if not sizes or (repeat.steps or 0) > len(sizes):
                raise Refused(f"In {where}: only {len(sizes)} steps stand between it and the start or the last repeat.")
            steps.append(Repeat(repeat=repeat.repeat, steps=sum(sizes[-(repeat.steps or len(sizes)) :])))
            sizes = []
        else:
            raise Refused(f"In {where}: a step needs one of the keys run, sweep, wait, ask and repeat.")
    if sum(repeat_counts(steps)) > MOST_QUEUE_RUNS:
        raise Refused(f"With its repeats, {path} has over {MOST_QUEUE_RUNS:,} steps. Repeat less often.")
    return steps


def _merged(shared: dict[str, Any], table: dict[str, Any]) -> dict[str, Any]:
    """A step's table together with the keys at the top of the file.

    The step's own keys replace those at the top, but its facts and set points are added to theirs.
    """
    both = [key for key in ("meta", "set") if isinstance(shared.get(key), dict) and isinstance(table.get(key), dict)]
    return shared | table | {key: shared[key] | table[key] for key in both}


def _listed(name: str, values: Any, step: RunStep, folder: Path, where: str) -> list[Any]:
    """The values of one name in `vary`: a list as it is, and a range such as "80..290:8" written out as a list."""
    if isinstance(values, str) and ".." in values:
        try:
            return _range(name, values, step.anchored(folder))
        except Refused as refusal:
            raise Refused(f"In {where}: {refusal}") from refusal
    if not (isinstance(values, list) and values):
        raise Refused(f'In {where}: vary gives lists of values, as in vary.stop = [0.5, 1.0] or vary.T = "80..290:8".')
    return values


def _range(name: str, text: str, step: RunStep) -> list[Any]:
    """A range as --vary reads it. A level that was typed in V or A stays text, so that it keeps that unit."""
    # Only now, since they load PyMeasure, which the window starts without.
    from labrc.batch.sweeps.axes import axis_values
    from labrc.batch.sweeps.set_points import bench_for_quantities, quantities_of
    from labrc.bench.bench_file import BenchFile
    from labrc.procedure.catalogue import find_procedure
    from labrc.procedure.parameters import parameters_of

    declared, units = parameters_of(procedure := find_procedure(step.run)), {}
    if name not in declared and (bench := bench_for_quantities(procedure, step.bench, [name])):
        units = {key: quantity.unit for key, quantity in quantities_of(BenchFile.load(bench)).items()}
    values = axis_values(name, text, declared, units)
    return [f"{value} {value.unit}" if isinstance(value, Volts | Amperes) else value for value in values]


def _sweep(table: dict[str, Any], where: str) -> SweepStep:
    if table.keys() & {"run", "repeat", "wait", "ask"}:
        raise Refused(f"In {where}: a sweep is a step of its own. Put it under its own [[step]].")
    table["run"] = table.pop("sweep")
    if isinstance(vary := table.get("vary"), dict):  # TOML reads vary.sim.seed as a table in a table
        nested = {f"{name}.{k}": v for name, inner in vary.items() if isinstance(inner, dict) for k, v in inner.items()}
        table["vary"] = {name: values for name, values in vary.items() if not isinstance(values, dict)} | nested
    step = SweepStep.parse(table, where)
    if not (step.vary or step.devices):
        raise Refused(f'In {where}: say what to sweep, as in vary.T = [290, 250] or devices = ["A1", "A2"].')
    return step


def _runs(table: dict[str, Any], where: str, folder: Path, room: int) -> list[RunStep]:
    if table.keys() & {"repeat", "wait", "ask"}:
        raise Refused(f"In {where}: a wait, an ask or a repeat is a step of its own. Put it under its own [[step]].")
    given = table.pop("vary", {})
    for key in table.keys() - RunStep.model_fields.keys():
        refusal = unknown("key", key, [*RunStep.model_fields, "vary"])
        if key in SweepStep.model_fields:
            raise Refused(f"In {where}: {key} is a key of a sweep. Write sweep = in place of run =.")
        raise Refused(f"In {where}: {refusal} If it is a parameter, write parameters.{key}.")
    step = RunStep.parse(table, where)
    pairs = given.items() if isinstance(given, dict) else [("", None)]
    vary = {name: _listed(name, values, step, folder, where) for name, values in pairs}
    if math.prod(map(len, vary.values())) > room:
        raise Refused(f"In {where}: a queue holds at most {MOST_QUEUE_RUNS:,} runs. Vary fewer values.")
    return [
        step.model_copy(update={"parameters": step.parameters | dict(zip(vary, values, strict=True))})
        for values in itertools.product(*vary.values())
    ]


def write_queue(path: Path, steps: Sequence[QueueStep]) -> None:
    """Save steps as a queue file. What all runs have in common is written once, at the top."""
    if _is_bench_file(path):
        raise Refused(f"{path} is a bench file, which a queue must not replace. Choose another name.")
    times = repeat_counts(steps)
    tables, above = [], 0
    for step, multiple in zip(steps, times, strict=True):
        table = step.model_dump(exclude_defaults=True)
        if isinstance(step, SweepStep):
            table = {"sweep": table.pop("run"), **table}
        elif isinstance(step, Repeat):  # steps above it may have been moved away
            table["steps"], above = min(step.steps or above, above), 0
        above += bool(multiple)
        if table.get("steps") != 0:
            tables.append(table)
    runs = [table for table in tables if "run" in table or "sweep" in table]
    shared = {
        key: runs[0][key]
        for key in _SHARED
        if runs and key in runs[0] and all(run.get(key) == runs[0][key] for run in runs)
    }
    parts = [_HEADER + _lines(shared)]
    parts += ["[[step]]\n" + _lines({k: v for k, v in table.items() if k not in shared}) for table in tables]
    check_export_path(path).write_text("\n".join(parts), encoding="utf-8")


def _is_bench_file(path: Path) -> bool:
    """Whether this is a bench file. Like a queue it ends in .toml, so a dialog for saving a queue lists it."""
    return path.is_file() and re.search(rb"(?m)^\s*\[instruments\b", path.read_bytes()) is not None


def _lines(table: dict[str, Any], prefix: str = "") -> str:
    """A table as lines of TOML, with dotted keys in place of sub-tables, so that each step stays in one piece."""
    lines = []
    for key, value in table.items():
        if isinstance(value, dict):
            name = prefix + tomli_w.dumps({key: 0}).removesuffix(" = 0\n")  # in quotes, if it needs them
            lines.append(_lines(value, f"{name}.") or f"{name} = {{}}\n")
        else:
            lines.append(prefix + tomli_w.dumps({key: value}))
    return "".join(lines)
