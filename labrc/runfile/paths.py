"""Where a run and its sidecars go, and the rule that no run file is ever overwritten."""

from __future__ import annotations

import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from labrc.errors import Refused

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
JOURNAL_MAGIC = b"labrc journal 1\n"


def sidecar(run: Path, kind: Literal["journal", "lock", "control", "damaged"]) -> Path:
    return run.with_name(f"{run.name}.{kind}")


def new_run_path(out: str | Path | None, procedure: str, sample: str = "") -> Path:
    """The path for a new run: `out`, or a unique name that sorts by time if `out` is a folder or None."""
    if out is not None and not Path(out).is_dir() and not str(out).endswith(("/", os.sep)):
        path = Path(out)
        if os.path.lexists(path) or sidecar(path, "journal").exists():
            raise Refused(f"{path} already exists, and labrc never overwrites a run. Choose another name.")
        return path
    label = "_".join(re.sub(r"[^\w-]+", "-", text).strip("-")[:40] for text in (procedure, sample) if text)
    while True:
        path = Path(out or ".") / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z_{label}.h5"
        if not path.exists():
            return path


def check_export_path(out: str | Path) -> Path:
    """The path for a picture, table or report. It may replace an earlier one, but never a run or its journal."""
    path = Path(out)
    if path.is_dir() or not path.parent.is_dir():
        raise Refused(f"Cannot write {path}: give the name of a file in a folder that exists.")
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(len(JOURNAL_MAGIC))
        if start.startswith((HDF5_MAGIC, JOURNAL_MAGIC)) or sidecar(path, "journal").exists():
            raise Refused(f"{path} holds a run, and labrc never overwrites one. Choose another name.")
    return path
