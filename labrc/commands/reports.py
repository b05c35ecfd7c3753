"""What the commands print about a run, and about a run that is only planned."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from labrc.common.text import format_count, format_duration, format_quantity, print_table

if TYPE_CHECKING:
    from labrc.procedure.plan import Estimate
    from labrc.runfile.run import Run


def print_run(run: Run, *, details: bool = False, with_path: bool = True) -> None:
    """Print how a run went and what it found; with `details`, also what it was given and what it holds."""
    from labrc.runfile.timeline import describe_levels, describe_waiting, held_now

    facts = run.summary()
    kind = " (simulated)" if run.simulated else ""
    rows = [("file", str(run.path))] if with_path else []
    if source := run.facts.get("source", {}).get("relation"):
        rows.append((f"{source} of", run.facts["source"]["path"]))
    rows += [(key, str(facts[key])) for key in ("cause", "sample", "note") if facts[key]]
    if meta := run.facts.get("meta"):
        rows.append(("meta", ", ".join(f"{key}={value}" for key, value in meta.items())))
    if was := run.facts.get("as_recorded"):
        rows.append(("corrected", "; ".join(f"its {key} was recorded as {value!r}" for key, value in was.items())))
    if len(run.facts.get("wirings", ())) > 1:
        rows.append(("wiring", run.facts["wiring"]))
    if run.readings or facts["shots"]:
        counts = f"{format_count(facts['shots'], 'shot')}, {format_count(run.readings, 'reading')}"
        rows.append(("bench time", f"{format_duration(facts['bench_seconds'])}, {counts}"))
    if late := facts["late_steps"]:
        text = f"{format_count(late, 'step')} ran markedly longer than asked"
        if (first := run.facts.get("first_late_step")) and first["seconds"]:
            where = f"step {first['step'] + 1} of shot {first['shot'] + 1}"
            text += f", first {where} with {format_duration(first['seconds'])}"
        rows.append(("late", f"{text}; the file has the true times"))
    rows += [(name, log.in_words()) for name, log in run.environment.items()]
    if waiting := describe_waiting(run):
        rows.append(("now", waiting))
    if held := run.facts.get("hold"):
        rows.append(("held", describe_levels(run, held)))
    if (holding := held_now(run)) and holding != held:
        rows.append(("holding", describe_levels(run, holding)))
    if details:
        rows += [(key, str(facts[key])) for key in ("started", "seed") if facts[key] is not None]
        rows.append(("parameters", ", ".join(f"{name}={value!r}" for name, value in run.parameters.items())))
        rows += run.facts.get("metadata", {}).items()
        rows.append(("tables", ", ".join(f"{name} ({length:,})" for name, length in facts["tables"].items())))
    print_table(rows, run.headline)
    if run.results:
        declared = {result.name: result for result in run.declared_results}
        units, abouts = ({name: getattr(result, key) for name, result in declared.items()} for key in ("unit", "about"))
        names = [name for name in {**declared, **run.results} if name in run.results]
        results = [
            (name, format_quantity(run.results[name], units.get(name, "")), abouts.get(name, "")) for name in names
        ]
        print_table(results, f"Results{kind}")
    if verdict := run.verdict:
        click.secho(verdict, bold=True, fg="green" if run.results["beats_control"] else "red")


def print_estimate(title: str, estimate: Estimate) -> None:
    """Print what a dry run has found: the time, the size of the file and the range of each terminal."""
    bound = "at most " if estimate.search else ""
    rows = [
        ("bench time", bound + format_duration(estimate.seconds)),
        ("shots", f"{bound}{estimate.shots:,}, with {estimate.readings:,} readings"),
        (
            "file size",
            f"{bound or 'about '}{format_quantity(estimate.file_bytes, 'B', digits=2)}, and the procedure's tables",
        ),
        ("reads", ", ".join(estimate.read) or "nothing"),
    ]
    for name, (low, high) in estimate.spans.items():
        rows.append((name, f"{low:+.4g} {estimate.units[name]} to {high:+.4g} {estimate.units[name]}"))
    rows += estimate.remarks.items()
    print_table(rows, title)
