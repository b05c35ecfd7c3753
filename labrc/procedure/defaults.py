"""What a run takes for the parameters that were left empty, once it has been planned on a bench."""

from __future__ import annotations

from typing import Any

import numpy as np

from labrc.procedure.job import Job

_RANGES = {0.0: "automatic", None: "the meter's own"}


def true_defaults(job: Job) -> dict[str, Any]:
    """The value of each empty parameter, as far as it is known before the run. A text may stand for a value.

    It comes from the procedure's `defaults_taken`, else from what `plan` has filled in, else from `applied_levels`.
    The parameters `read`, `integration`, `current_range` and `compliance` are looked up in the first stimulus.
    """
    if job.pymeasure_hosted:
        return {}
    procedure, levels = job.procedure, dict[str, list[float]]()
    for level in procedure.applied_levels():
        levels.setdefault(level.parameter, []).extend(np.ravel(level.value).tolist())
    applied = {name: each[0] if len(set(each)) == 1 else each for name, each in levels.items()}
    filled = {name: getattr(procedure, name) for name in job.parameters}
    found: dict[str, Any] = {}
    for values in (_of_the_first_stimulus(job), applied, filled, procedure.defaults_taken()):
        plain = {name: each.tolist() if hasattr(each, "tolist") else each for name, each in values.items()}
        found |= {name: value for name, value in plain.items() if value not in (None, "", [], (), {})}
    return {name: value for name, value in found.items() if name in job.parameters}


def _of_the_first_stimulus(job: Job) -> dict[str, Any]:
    """The terminals that the plan's first stimulus reads, and the meter settings with which it reads them."""
    first = job.estimate.parts[0]
    stimulus, terminals = first.stimulus, job.bench.limits(first.wiring).terminals
    senses = {name: terminals[name].sense for name in stimulus.read}
    senses |= {name: stimulus.sense[name].over(senses[name]) for name in senses if name in stimulus.sense}
    ranges = {name: sense.range for name, sense in senses.items() if terminals[name].unit == "A"}
    return {
        "read": list(stimulus.read),
        "integration": _one_or_each({name: sense.integration or 0.0 for name, sense in senses.items()}),
        "current_range": _one_or_each({name: _RANGES.get(each, each) for name, each in ranges.items()}),
        "compliance": next((sense.compliance for sense in senses.values()), None),
    }


def _one_or_each(by_terminal: dict[str, Any]) -> Any:
    """The value that all the terminals share, or the whole dict if they differ."""
    return next(iter(by_terminal.values())) if len(set(by_terminal.values())) == 1 else by_terminal
