"""The reservoir measures of a recorded run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused, unknown
from labrc.learning.readout import RIDGE_PENALTIES
from labrc.learning.reservoir_scores import (
    FEWEST_TEST_ROWS,
    memory_capacity,
    narma_delay_line,
    narma_error,
    squared_correlation,
)
from labrc.runfile.run import Run

MAX_VALUES = 100_000_000  # rows times features and delays
NARMA_ORDER = 10


def score_run(
    run: Run,
    *,
    delays: int = 30,
    train: float = 0.8,
    terminal: str | None = None,
    read: Sequence[str] = (),
    ridge: bool | None = None,
) -> dict[str, Any]:
    """The memory capacity of a recorded run and, if it is long enough, its NARMA error, each beside its control.

    The readout is least squares, as is usual in the literature, unless the run itself was scored with ridge.
    """
    ridge = run.procedure == "reservoir-benchmark" if ridge is None else ridge
    name, inputs, states, starts = _stream(run, terminal, read, delays)
    flagged = int(np.isnan(states).any(axis=1).sum())
    for start in starts[1:]:  # the device rested before each shot, so it cannot remember the one before
        states[start : start + delays] = np.nan
    skipped = np.where(np.isnan(states).any(axis=1, keepdims=True), np.nan, 0.0)
    terms, alone = (
        memory_capacity(inputs, x, delays=delays, train=train, penalty=RIDGE_PENALTIES if ridge else 0.0)
        for x in (states, inputs[:, None] + skipped)
    )
    scores = {
        "memory_capacity": float(terms.sum()),
        "delays": list(range(1, delays + 1)),
        "terms": terms.tolist(),
        "input_alone": float(alone.sum()),
        "input_correlation": float(squared_correlation(inputs[1:, None], inputs[:-1, None])[0]),
    }
    if np.isfinite(skipped[3 * NARMA_ORDER :]).sum() * min(train, 1 - train) > FEWEST_TEST_ROWS:
        line = narma_delay_line(inputs, NARMA_ORDER) + skipped
        scores["narma_nrmse"] = narma_error(inputs, states, order=NARMA_ORDER, train=train)
        scores["control_narma_nrmse"] = narma_error(inputs, line, order=NARMA_ORDER, train=train)
    facts = {"terminal": name, "rows": len(inputs), "features": states.shape[1], "flagged": flagged, "train": train}
    return scores | facts | {"readout": "ridge" if ridge else "least squares", "simulated": run.simulated}


def _stream(
    run: Run, terminal: str | None, read: Sequence[str], delays: int
) -> tuple[str, NDArray[np.float64], NDArray[np.float64], NDArray[np.intp]]:
    """The input's terminal and levels, the states, and the row at which each shot starts."""
    if not run.readings:
        raise Refused(f"{run.path} holds no readings. If it was imported, import it again with --drive and --read.")
    table = run.table("readings" if run.table("readings").rows else "samples")
    values = run.readings * (delays + sum(table.read(name, 0, 1).size for name in table if f"{name}_flag" in table))
    if values > MAX_VALUES:
        raise Refused(f"Scoring {run.path} takes {values:,} values, and the limit is {MAX_VALUES:,}. Use fewer delays.")
    shots = [shot for shot in run.iter_shots() if len(shot.response)]
    shots = [shot for shot in shots if shot.complete or shot is shots[-1]]  # a resume has played the others again
    # The delays count steps, so a shot that left steps unread is used only if there is no other.
    shots = [shot for shot in shots if shot.stimulus.measured.all()] or shots
    longest = max(shots, key=lambda shot: len(shot.response))
    driven, measured = list(longest.stimulus.levels), list(longest.response.raw)
    shots = [s for s in shots if (list(s.stimulus.levels), list(s.response.raw)) == (driven, measured)]
    if any(shot.baseline != longest.baseline for shot in shots):
        raise Refused(
            f"{run.path} held other levels during some of its shots, so they are not one stream into one reservoir. "
            "Play the input as the steps of a shot, and keep the held levels the same."
        )
    levels = {n: np.concatenate([s.stimulus.at_reads(n)[: len(s.response)] for s in shots]) for n in driven}
    varied = [name for name in driven if np.ptp(levels[name])]
    if terminal is None and len(varied) != 1:
        found = (
            f"varies {', '.join(varied)}. Name the input with --terminal" if varied else "varies no level as it reads"
        )
        raise Refused(f"A score needs one driven terminal, and {run.path} {found}.")
    if (terminal := terminal or varied[0]) not in driven:
        raise unknown("driven terminal", terminal, driven)
    frames = int(run.parameters.get("frames", 1))  # readings of each input
    blocks = [shot.response.matrix(read or measured) for shot in shots]
    if any(len(block) % frames for block in blocks):
        raise Refused(f"{run.path} was cut short within an input. Resume it first.")
    states = np.concatenate(blocks, dtype=float).reshape(len(levels[terminal]) // frames, -1)
    if not (usable := ~np.isnan(states).all(axis=0)).any():
        raise Refused(f"Every reading of {run.path} is empty or clipped. Read other terminals.")
    starts = np.cumsum([0, *map(len, blocks[:-1])]) // frames
    return terminal, levels[terminal][::frames], states[:, usable], starts
