"""What an export holds beside its tables, whatever its format: the facts, the files that made the run, and figures."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from labrc.runfile.columns import Columns
from labrc.runfile.corrections import read_corrections
from labrc.runfile.paths import sidecar_path
from labrc.runfile.run import Run

SHEET_ROWS = 1_048_575  # in Excel and LibreOffice, below the header
_FIRST_FACTS: tuple[str, ...] = (
    "file",
    "procedure",
    "simulated",
    "status",
    "cause",
    "sample",
    "note",
    "meta",
    "started",
    "ended",
)
_FIRST_FACTS += ("parameters", "parameter_units", "results", "result_units", "as_recorded", "corrections")
_NO_FACTS = ("NX_class", "default", "json_attributes", "paused", "prompt", "bench_file")


@dataclass
class ExportContents:
    """All that goes into one export. The tables are read only as they are written.

    texts:   the bench file and the procedure's source, by what they are.
    figures: PNG files, by their names.
    """

    tables: dict[str, Columns]
    facts: dict[str, Any]
    is_whole_run: bool = False
    texts: dict[str, str] = field(default_factory=dict)
    figures: dict[str, Path] = field(default_factory=dict)


def facts_of(run: Run) -> dict[str, Any]:
    """The facts as corrected, with the units of the results and the list of corrections. The main ones come first."""
    facts = {key: value for key, value in run.facts.items() if key not in _NO_FACTS}
    facts |= {"file": run.path.name, "simulated": run.simulated}
    facts["result_units"] = {result.name: result.unit for result in run.declared_results if result.unit}
    if "as_recorded" in facts:
        facts["corrections"] = read_corrections(sidecar_path(run.path, "corrections"))[1]
    return {key: facts[key] for key in _FIRST_FACTS if key in facts} | facts


def flat_facts(facts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its whole name, such as `parameters.points`."""
    for key, value in facts.items():
        if isinstance(value, Mapping):
            yield from flat_facts(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def source_of(run: Run) -> tuple[str, bytes] | None:
    """The name and the content of the procedure's file, if the run has it."""
    origin = run.facts.get("origin") or {}
    code = origin.get("sha256") and run.stored_file(origin["sha256"])
    stem = PureWindowsPath(origin["file"]).stem if origin.get("file") else run.procedure.replace("-", "_")
    return (f"{stem}.py", code) if code else None


def input_files_of(run: Run) -> dict[str, bytes | None]:
    """The files that the run read, by their names. One that was too large to be stored is None."""
    loads = (event.details for event in run.iter_events() if event.kind == "load")
    return {load["name"]: run.stored_file(load["sha256"]) for load in loads}


def unique_names(wanted: Iterable[str], longest: int, taken: Iterable[str] = (), joint: str = "_") -> list[str]:
    """The names, cut to a length and numbered where they would be alike in any letter case."""
    used, names = {name.casefold() for name in taken}, []
    for stem in wanted:
        name, turn = stem[:longest], 1
        while name.casefold() in used:
            ending = f"{joint}{(turn := turn + 1)}"
            name = stem[: longest - len(ending)] + ending
        used.add(name.casefold())
        names.append(name)
    return names


def file_name(text: str) -> str:
    """A user's text as the name of a file in one folder, on any system."""
    name = re.sub(r"[^\w .+=()-]", "_", text).strip(" .")[-100:] or "_"
    return f"_{name}" if re.match(r"(con|prn|aux|nul|com\d|lpt\d)($|\.)", name, re.I) else name
