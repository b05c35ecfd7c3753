"""How the rows of a run file become a stimulus and a response again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.shot.conditions import condition_from_json
from labrc.shot.response import Response
from labrc.shot.sampled import Sampled
from labrc.shot.signals import Signal
from labrc.shot.stimulus import Sense, Stimulus


def stimulus_of(
    steps: Mapping[str, NDArray[Any]], setting: Mapping[str, Any], varying: Mapping[str, Signal] | None = None
) -> Stimulus:
    """Rows of the table `steps`. A sampled shot has one, with its constants, and the levels that are `varying`."""
    sense = {name: Sense(**sense) for name, sense in setting["sense"].items()}
    until = map(condition_from_json, setting.get("until", ()))
    if varying is not None:
        levels = {name: varying[name] if name in varying else steps[name][0] for name in setting["driven"]}
        rate, count = setting["sampled"]["rate"], setting["sampled"]["count"]
        return Sampled(levels, rate, setting["asked"], samples=count, sense=sense, until=until)
    return Stimulus(
        {name: steps[name] for name in setting["driven"]},
        *(steps["duration"], setting["asked"], steps["measured"], steps["split"]),
        sense=sense,
        compliance={name: steps[f"{name}.compliance"] for name in setting.get("compliance", ())},
        until=until,
    )


def response_of(rows: Mapping[str, NDArray[Any]], names: list[str], notes: Mapping[str, Any], start: float) -> Response:
    """Rows of the table `readings`. A flag with no status, as in format 1, counts as clipping."""
    status, times = {}, {}
    for name in names:
        flags, bits = rows[f"{name}_flag"] > 0, np.nan_to_num(rows.get(f"{name}.status", 0))
        status[name] = np.where(bits, bits, flags).astype(np.uint8)
        if f"{name}.time" in rows and np.isfinite(rows[f"{name}.time"]).any():
            times[name] = rows[f"{name}.time"]
    return Response(rows["shot_time"], {name: rows[name] for name in names}, status, notes, start, times)
