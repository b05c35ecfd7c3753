"""`labrc.analyse`: an analysis of stored runs, kept as a run file of its own."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from labrc.analysis.findings import Columns, Findings, stack_tables
from labrc.common.text import format_count
from labrc.errors import Refused, unknown
from labrc.reporting.comparison import Entry, Outcome, compare
from labrc.reporting.kinds import KINDS, Kind, checked_settings, refuse_unused
from labrc.reporting.report import VERDICT
from labrc.reporting.run_data import ROLES, NoSuchData, RunData
from labrc.reporting.run_files import GivenRuns
from labrc.runfile.declarations import Result
from labrc.runfile.paths import new_run_path, without_digest
from labrc.runfile.recording import Recording
from labrc.runfile.run import Run
from labrc.runfile.values import printable_text
from labrc.runfile.writer import RunWriter

Given = str | Path | Run
_MOST_COPIED = 1_000_000  # readings of loops. Of a longer table, only some loops are kept for the plot
_ABOUT_THE_DATA = (
    Result("columns", about="Where the readings were found; --column chooses others"),
    Result("unfinished", about="Runs that did not finish, analysed as far as they came"),
    Result("left_out", about="Runs that lack some or all of the readings, and forming runs among others"),
)


def analyse(
    analysis: str,
    *runs: Given | Iterable[Given],
    out: str | Path | None = None,
    by: str | None = None,
    columns: Mapping[str, str] | None = None,
    **settings: Any,
) -> Run:
    """Give the figures of merit of one run or many, as `labrc analyse` does. The run files are not changed.

    analysis: switching, endurance, retention, plasticity, ppf, stdp, transfer or conduction.
    runs:     runs, their paths, folders that hold them, or lists of these.
    out:      a new run file for the results, tables and plots. Without it they are only kept in memory.
    by:       what tells the devices apart: a column, one of the user's facts, a parameter, "sample" or "run".
    columns:  which column holds what, where labrc cannot tell, as in {"voltage": "U1", "current": "3"}.
    settings: the keywords of the analysis, such as `read_voltage`; and `temperature`, for all runs or for each.

    The result is a `Run`, so it has `results`, `table(name)` and the plots. Of several runs, the results are medians
    over the devices, with `device_to_device` and `runs` beside them.
    """
    if analysis not in KINDS:
        raise unknown("analysis", analysis, KINDS)
    for role in (chosen := {role: str(name) for role, name in (columns or {}).items()}).keys() - ROLES.keys():
        raise unknown("kind of column", role, ROLES)
    settings = checked_settings(analysis, settings)
    path = None if out is None else new_run_path(out, "analyse", analysis)
    given = GivenRuns(one for each in runs for one in ([each] if isinstance(each, Given) else each))
    names = [analysis, *KINDS[analysis].related]
    names = [name for name in names if any(KINDS[name].table_in(run) for run in given.runs)][:1] or names
    refusals = []
    for name in names:
        try:
            outcome = _outcome(KINDS[name], given, by, chosen, settings)
        except NoSuchData as refusal:
            refusals.append(refusal)
        else:
            refuse_unused(name, settings)
            return _store(outcome, name, given.runs, settings | {"by": by, "columns": chosen}, path)
    raise refusals[0]


def _outcome(
    kind: Kind, given: GivenRuns, by: str | None, chosen: Mapping[str, str], settings: dict[str, Any]
) -> Outcome:
    """Analyse every device in the given runs, and combine the findings into what the analysis file will hold."""
    found, temperatures = given.runs, settings.get("temperature") or [None]
    if len(temperatures) not in (1, len(found)):
        counts = f"{format_count(len(temperatures), 'temperature')} for {format_count(len(found), 'run')}"
        raise Refused(f"There are {counts}. Give one for each run, in their order.", parameter="temperature")
    stems = Counter(without_digest(run.path.stem) for run in found)
    entries: list[Entry] = []
    gathered: list[tuple[Entry, str, Columns]] = []
    left_out: dict[str, NoSuchData] = {}
    used: dict[str, dict[str, None]] = {}
    only_forming = all(run.procedure == "forming" for run in found)
    for number, run in enumerate(found):
        stem = without_digest(run.path.stem)
        label = printable_text(stem if stems[stem] == 1 else str(run.path.with_suffix("")))
        own = settings | {"temperature": temperatures[number % len(temperatures)]}
        if run.procedure == "forming" and kind is KINDS["switching"] and not only_forming:
            left_out[label] = NoSuchData(f"{run.path} formed its cell, which is no switching cycle.")
            continue
        try:
            if kind is KINDS["conduction"] and len(found) > 1 and run.status != "finished":
                raise NoSuchData(f"{run.path} did not finish, so its sweep may not have reached a low bias.")
            whole = RunData.of(run, kind.table_in(run), chosen)
            for data, device in _devices_in(whole, by, label):
                name = label if not data.part else data.part if len(found) == 1 else f"{label}, {data.part}"
                entry = Entry(str(run.path), name, device or name, Findings({}))
                fault = _contact_fault(data)
                if kind.readings and fault:
                    entry.findings = Findings(fault)
                elif kind.readings:
                    gathered.append((entry, device, kind.readings(data, _settings_of(kind, data, own))))
                else:
                    entry.findings = kind.analyse(data, _settings_of(kind, data, own))
                    entry.findings.results.update(fault)
                entries.append(entry)
                for role, column in data.used.items() if not data.is_own else ():
                    used.setdefault(role, {})[column] = None
        except NoSuchData as refusal:
            if run.path in given.named and run.status == "finished":
                raise
            left_out[label] = refusal
    if not entries:
        raise next(iter(left_out.values()))
    if len({entry.device for entry in entries}) == len(entries):  # a device's name is shorter than its file's
        for entry in entries:
            entry.label = entry.device
    entries += [
        Entry("", name, name, Findings({"verdict": verdict, "reason": cause}))
        for name, (verdict, cause) in given.bad_contacts.items()
    ]
    if gathered:
        faulty = [entry for entry in entries if entry.path and entry.findings.results]
        outcome = _together(kind, gathered, _settings_of(kind, whole, settings))
        for entry in faulty:
            outcome.results["reason"] += f" {entry.label} does not count: {entry.findings.results['verdict']}."
    else:
        outcome = Outcome.of(kind, entries[0].findings) if len(entries) == 1 else compare(kind, entries)
    if len(found) == len(entries) == 1 and whole.is_own and VERDICT[0] in whole.run.declared_results:
        _add_own_plots(outcome, whole.run, kind.report.declared_tables().keys() - {kind.table})
    analysed = {entry.path for entry in entries}
    about = {
        "columns": {role: ", ".join(names) for role, names in used.items()},
        "unfinished": [str(run.path) for run in found if run.status != "finished" and str(run.path) in analysed],
        "left_out": list(left_out),
    }
    outcome.results |= {name: value for name, value in about.items() if value}
    return outcome


def _contact_fault(data: RunData) -> dict[str, Any]:
    """The run's own verdict and reason if the verdict is "open" or "short", and else an empty dict.

    The procedure's verdict comes from a probing sweep that the table does not hold.
    """
    results = data.run.results if data.is_own else {}
    if results.get("verdict") not in ("open", "short"):
        return {}
    return {name: results[name] for name in ("verdict", "reason") if name in results}


def _settings_of(kind: Kind, data: RunData, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with which to analyse one run.

    A run of the analysis's own procedure is analysed with that run's parameters, unless the user gives others.
    """
    inherited = data.run.parameters if data.is_own else {}
    values = {name: inherited.get(name) if given.get(name) is None else given[name] for name in kind.settings}
    return {name: value for name, value in values.items() if value is not None}


def _devices_in(data: RunData, by: str | None, label: str) -> list[tuple[RunData, str]]:
    """The devices of a run with their names. A run that names no sample and no device has the name ""."""
    run = data.run
    facts = {**run.parameters, **run.meta, "sample": run.facts.get("sample"), "run": label}
    if by is not None and by in facts:
        return [(data, printable_text(str(facts[by] if facts[by] is not None else "")))]
    column = (
        data.find("device")
        if by is None
        else data.sheet.find(by) or (data.sheet.name_of(int(by) - 1) if by.isdecimal() else None)
    )
    if by is not None and column is None:
        raise unknown(f"column, fact or parameter of {run.path} named", by, [*data.sheet.names, *facts])
    names = [run.facts.get("sample"), run.facts.get("device"), run.meta.get("device")]
    parts = data.split(column) if column else []
    if parts and (by is not None or 1 < len(parts) < data.sheet.rows):  # a column `Sample` may only count the rows
        return [(part, " ".join(filter(None, (names[0], part.part)))) for part in parts]
    return [(data, " ".join(dict.fromkeys(printable_text(str(name)) for name in names if name)))]


def _together(kind: Kind, gathered: Sequence[tuple[Entry, str, Columns]], settings: Mapping[str, Any]) -> Outcome:
    """Analyse the readings of all runs at once, as retention and conduction need: each run may have one temperature."""
    everything = [readings for _, _, readings in gathered]
    if kind is KINDS["conduction"]:
        devices: dict[str, list[Columns]] = {}
        for entry, device, readings in gathered:
            has_range = np.ptp(readings["temperature"]) > 10 if len(readings["temperature"]) else False
            devices.setdefault(device or entry.label * bool(has_range), []).append(readings)
        stacked = {device: stack_tables(own) for device, own in devices.items()}
        enough = {name: own for name, own in stacked.items() if len(np.unique(own["temperature"].round())) >= 3}
        if not enough:  # each temperature may have been given a name of its own
            return Outcome.of(kind, kind.analyse(stack_tables(everything), settings))
        paths = {device or entry.label: entry.path for entry, device, _ in gathered}
        entries = [Entry(paths.get(name, ""), name, name, kind.analyse(own, settings)) for name, own in enough.items()]
        outcome = compare(kind, entries) if len(entries) > 1 else Outcome.of(kind, entries[0].findings)
        if too_few := [name or "The runs with no name" for name in stacked if name not in enough]:
            outcome.results["reason"] += f" Left out, with fewer than three temperatures: {', '.join(too_few)}."
        return outcome
    outcome = Outcome.of(kind, kind.analyse(stack_tables(everything), settings))
    if len(gathered) > 1:
        for entry, _, readings in gathered:
            entry.findings = Findings(kind.analyse(readings, settings).results)
        compared = compare(kind, [entry for entry, _, _ in gathered])
        outcome.results["runs"] = compared.results["runs"]
        outcome.tables["runs"], outcome.units["runs"] = compared.tables["runs"], compared.units["runs"]
        kelvin = np.concatenate([readings["temperature"] for readings in everything])
        if not np.fmax.reduce(kelvin) - np.fmin.reduce(kelvin) > 5:  # else the spread would come from the temperatures
            outcome.results |= {name: compared.results[name] for name in ("devices", "device_to_device")}
            outcome.declared.append(Result("devices"))
    return outcome


def _add_own_plots(outcome: Outcome, run: Run, derived: Collection[str]) -> None:
    """Show the plots that the run's procedure has declared, from its own readings and the new `derived` tables."""
    for name in {plot.table_name for plot in run.plots}:
        if name not in derived and (table := run.table(name)).rows and (name != "loops" or table.rows < _MOST_COPIED):
            outcome.tables[name], outcome.units[name] = table, table.units
    outcome.plots = [plot for plot in run.plots if set(plot.columns) <= set(outcome.tables.get(plot.table_name, ()))]


def _store(outcome: Outcome, analysis: str, runs: list[Run], settings: Mapping[str, Any], path: Path | None) -> Run:
    """Write the outcome as a run file at `path`, and open it. With no path, the returned run is only in memory."""
    if path is None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            stored = _store(outcome, analysis, runs, settings, Path(folder, "analysis.h5"))
            return Run(f"{analysis}.h5", data=stored.path.read_bytes())
    samples = {run.facts.get("sample", "") for run in runs}
    facts = {
        "procedure": f"analyse {analysis}",
        "parameters": {"analysis": analysis, "runs": [printable_text(str(run.path)) for run in runs], **settings},
        "bench": "",
        "simulated": any(run.simulated for run in runs),
        "sample": samples.pop() if len(samples) == 1 else "",
        "note": "",
        "declared_results": [asdict(result) for result in (*outcome.declared, *_ABOUT_THE_DATA)],
        "plots": [plot.to_json() for plot in outcome.plots],
    }
    units = {
        name: {column: outcome.units[name].get(column, "") for column in table}
        for name, table in outcome.tables.items()
    }
    writer = RunWriter(path, facts)
    try:
        recording = Recording(writer, units, ())
        for name, table in outcome.tables.items():
            recording.record(name, dict(table.items()))
        recording.report(outcome.results)
    except BaseException:
        writer.discard()
        raise
    writer.close("finished")
    return Run(path)
