"""Testing that a procedure still does what a recording of it shows."""

from __future__ import annotations

import tempfile
from pathlib import Path

from labrc.replaying.api import replay
from labrc.replaying.changes import changes
from labrc.replaying.tape import Diverged
from labrc.runfile.run import open_run


def assert_replays(path: str | Path, procedure: str | Path | type | None = None, *, tolerance: float = 1e-6) -> None:
    """Fail unless the procedure asks for every recorded shot, and its results and tables agree within this share."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            again = replay(path, out=scratch, procedure=procedure)
        except Diverged as divergence:
            raise AssertionError(str(divergence)) from None
        if found := changes(open_run(path, repair=False), again, tolerance):
            raise AssertionError("The shots match the recording, but " + "; ".join(found))
