"""Holding a procedure to a recording."""

from __future__ import annotations

import tempfile
from pathlib import Path

from labrc.replaying.api import changed_results, replay
from labrc.replaying.tape import Diverged
from labrc.runfile.run import open_run


def assert_replays(path: str | Path, procedure: str | Path | type | None = None, *, tolerance: float = 1e-6) -> None:
    """Fail unless the procedure still asks for every recorded shot, and gets the results within this share."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            results = replay(path, out=scratch, procedure=procedure).results
        except Diverged as divergence:
            raise AssertionError(str(divergence)) from None
    if changes := list(changed_results(open_run(path, repair=False).results, results, tolerance)):
        raise AssertionError("The shots match the recording, but " + "; ".join(changes))
