"""What the commands print about a run, and about a run that is only planned."""

from __future__ import annotations

from typing import TYPE_CHECKING

from labrc.common.text import count, duration, print_table, quantity

if TYPE_CHECKING:
    from labrc.procedure.plan import Estimate
    from labrc.runfile.run import Run


def print_run(run: Run, *, details: bool = False, with_path: bool = True) -> None:
    """How a run went and what it found; with `details`, also what it was given and what it holds."""
    facts = run.summary()
    where = f" on {facts['bench']}" if facts["bench"] else ""
    kind = " (simulated)" if run.simulated else ""
    rows = [("file", str(run.path))] if with_path else []
    if source := run.facts.get("source", {}).get("relation"):
        rows.append((f"{source} of", run.facts["source"]["path"]))
    rows += [(key, str(facts[key])) for key in ("cause", "sample", "note") if facts[key]]
    if len(run.facts.get("wirings", ())) > 1:
        rows.append(("wiring", run.facts["wiring"]))
    if run.readings or facts["shots"]:
        counts = f"{count(facts['shots'], 'shot')}, {count(run.readings, 'reading')}"
        rows.append(("bench time", f"{duration(facts['bench_seconds'])}, {counts}"))
    if details:
        rows += [(key, str(facts[key])) for key in ("started", "seed") if facts[key] is not None]
        rows.append(("parameters", ", ".join(f"{name}={value!r}" for name, value in run.parameters.items())))
        rows += run.facts.get("metadata", {}).items()
        rows.append(("tables", ", ".join(f"{name} ({length:,})" for name, length in facts["tables"].items())))
    print_table(rows, f"{run.procedure}{where}{kind}: {run.status}")
    if run.results:
        declared = {result.name: result for result in run.declared_results}
        units, abouts = ({name: getattr(result, key) for name, result in declared.items()} for key in ("unit", "about"))
        names = [name for name in {**declared, **run.results} if name in run.results]
        results = [(name, quantity(run.results[name], units.get(name, "")), abouts.get(name, "")) for name in names]
        print_table(results, f"Results{kind}")


def print_estimate(title: str, estimate: Estimate) -> None:
    bound = "at most " if estimate.search else ""
    rows = [
        ("bench time", bound + duration(estimate.seconds)),
        ("shots", f"{bound}{estimate.shots:,}, with {estimate.readings:,} readings"),
        ("file size", f"{bound or 'about '}{quantity(estimate.file_bytes, 'B', digits=2)}, and the procedure's tables"),
        ("reads", ", ".join(estimate.read) or "nothing"),
    ]
    rows += [(name, f"{low:+.4g} V to {high:+.4g} V") for name, (low, high) in estimate.spans.items()]
    print_table(rows, title)
