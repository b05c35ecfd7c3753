"""A run in words: its verdict, its state, its environment, its results and its settings."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping
from typing import Any

from labrc.common import format_count, format_duration, format_quantity
from labrc.figures import spoken, with_prefix
from labrc.runfile import Run, describe_levels, describe_waiting, held_now
from labrc_gui import theme
from labrc_gui.dispatcher import kind_of
from labrc_gui.widgets import STATUS_COLOURS


def verdict_of(runs: Mapping[str, Run]) -> tuple[str, bool]:
    """A sentence on whether the devices beat their controls, and whether that sentence is a warning.

    If any run has failed to beat its control, the sentence is about that.
    """
    judged = {label: run for label, run in runs.items() if run.verdict}
    beaten = {label: run for label, run in judged.items() if not run.results["beats_control"]}
    if not (meant := beaten or judged):
        return "", False
    which = "" if len(runs) == 1 else f"All {len(runs)} runs: " if len(meant) == len(runs) else f"{'; '.join(meant)}: "
    return which + next(iter(meant.values())).verdict, bool(beaten)


def _fits_a_line(result: Any) -> bool:
    """Whether a result belongs in the summary.

    An empty group of results does not, since it says nothing. Nor does a list of groups, which is one of the run's
    tables.
    """
    return result != {} and not (isinstance(result, list) and any(isinstance(each, dict) for each in result))


def describe(run: Run) -> str:
    """The run's state, results and settings, as rich text."""

    def block(text: Any, style: str = "", top: int = 0) -> str:
        return f"<div style='margin-top:{top}px; {style}'>{html.escape(str(text))}</div>" if text != "" else ""

    small, facts = f"color:{theme.MUTED}; font-size:11px", run.facts
    where = f"on {facts['bench']}" if facts.get("bench") else ""
    parts = [
        block(run.procedure, "font-size:15px; font-weight:600"),
        block(f"{where} {f'({kind_of(run)})' * run.simulated}".strip(), f"color:{theme.MUTED}"),
        block(run.state, f"font-weight:600; color:{STATUS_COLOURS.get(run.state, theme.INK)}", 4),
        block(run.cause),
        block(f"Holding {describe_levels(run, held)}" if (held := held_now(run)) else "", f"color:{theme.ACCENT}"),
    ]
    for name, log in run.environment.items() if run.status == "running" else ():
        if log.rows:
            now = float(log.read("value", -1)[0])
            reading = f"{now:.5g} {log.unit}" if now == now else "unknown"
            parts.append(block(f"{name} = {reading}", "font-size:22px; font-weight:600", 4))
    parts.append(block(describe_waiting(run).partition("; ")[0], f"color:{theme.ACCENT}"))
    if run.readings:
        totals = [
            format_count(run.shots, "shot"),
            format_count(run.readings, "reading"),
            f"{format_duration(run.bench_seconds)} of bench time",
        ]
        parts.append(block(", ".join(totals), small, 2))
    parts += [block(f"{name}: {log.in_words()}", small, 2) for name, log in run.environment.items()]
    declared, results = {result.name: result for result in run.declared_results}, run.results
    for name in [name for name in {**declared, **results} if name in results and _fits_a_line(results[name])]:
        unit, about = (declared[name].unit, declared[name].about) if name in declared else ("", "")
        value = format_quantity(None if results[name] == [] else results[name], unit)
        if isinstance(number := results[name], float):
            value = with_prefix(number, unit) if number == number else "NaN"
        if isinstance(results[name], dict | list):  # a line breaks between items, never inside one
            value = re.sub(r"(?<=[\d:]) ", "\N{NO-BREAK SPACE}", value)
        parts += [block(spoken(name), "", 9), block(value[:400], "font-size:16px; font-weight:600" * (len(value) < 22))]
        parts.append(block(about, small))
    settings = ", ".join(
        f"{name} = {value}" for name, value in run.parameters.items() if value not in (None, "", [], {})
    )
    labels = (
        {key: facts.get(key) for key in ("sample", "device", "note", "seed")}
        | run.meta
        | {
            "parameters": settings,
            "held for the run": describe_levels(run, facts.get("hold") or {}),
            "file": run.path.name,
        }
    )
    for number, (key, label) in enumerate((key, label) for key, label in labels.items() if label not in (None, "")):
        parts.append(block(f"{key}: {str(label)[:1500]}", small, 4 if number else 14))
    return "".join(parts)
