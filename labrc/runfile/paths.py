"""The paths of a run file and of the files beside it, and the rule that no run file is ever overwritten."""

from __future__ import annotations

import itertools
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from labrc.errors import Refused

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
JOURNAL_MAGIC = b"labrc journal 1\n"
EARLIER_SUMMARIES = "earlier"  # the folder in which a sweep that went on after a break keeps its old sweep.h5


def without_digest(name: str) -> str:
    """A path or a name without the twelve digits that a sweep adds to tell its points apart."""
    return re.sub(r"_[0-9a-f]{12}(?=(-\d+)?(\.h5)?$)", "", name)


def sidecar_path(run: Path, kind: Literal["journal", "lock", "control", "damaged", "corrections"]) -> Path:
    """The path of a file that is kept beside a run file, such as `run.h5.journal`."""
    return run.with_name(f"{run.name}.{kind}")


def starts_with(path: Path, magic: bytes) -> bool:
    """Whether the file begins with these bytes, or with as many of them as it has. True if there is no file."""
    if not path.is_file():
        return True
    with path.open("rb") as file:
        return magic.startswith(file.read(len(magic)))


def is_blank(path: Path) -> bool:
    """Whether a file has no header, as when its writer died or ran out of room before the first second had passed."""
    return starts_with(path, bytes(len(HDF5_MAGIC)))


def unused_path(path: Path) -> Path:
    """`path`, or the first of NAME-2, NAME-3 and so on that neither a file nor a run's journal has taken."""
    names = itertools.chain([path], (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2)))
    return next(name for name in names if not (os.path.lexists(name) or sidecar_path(name, "journal").exists()))


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, to write to and then rename. A file that is left there is removed."""
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def is_same_file(descriptor: int, path: Path) -> bool:
    """Whether this open file is still the one at `path`, so that nobody has moved, deleted or replaced it."""
    return path.exists() and os.path.samestat(os.fstat(descriptor), path.stat())


def refuse_what_is_no_run(path: Path) -> None:
    """Refuse a folder or a journal that was named in place of a run file."""
    if path.is_dir():
        newest = sorted(path.glob("*.h5"))[-1:]
        remedy = f"Name a run file in it, such as {newest[0]}." if newest else "It holds no run file."
        raise Refused(f"{str(path)!r} is a folder. {remedy}")
    if path.suffix == ".journal" and path.is_file() and starts_with(path, JOURNAL_MAGIC):
        raise Refused(f"{path} is a journal. Name its run, {path.with_suffix('')}, even if that file is gone.")


def new_run_path(out: str | Path | None, procedure: str, sample: str = "") -> Path:
    """The path for a new run: `out`, or a unique name that sorts by time if `out` is a folder or None."""
    if out is not None and not Path(out).is_dir() and not str(out).endswith(("/", os.sep)):
        path = Path(out)
        if os.path.lexists(path) or sidecar_path(path, "journal").exists():
            raise Refused(f"{path} already exists, and labrc never overwrites a run. Choose another name.")
        return path
    label = "_".join(re.sub(r"[^\w-]+", "-", text).strip("-")[:40] for text in (procedure, sample) if text)
    while True:
        path = Path(out or ".") / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z_{label}.h5"
        if not path.exists():
            return path


def check_export_path(out: str | Path) -> Path:
    """The path for a picture or a document. It may replace an earlier one, but never a run or its journal."""
    path = Path(out)
    if path.is_dir() or not path.parent.is_dir():
        raise Refused(f"Cannot write {path}: give the name of a file in a folder that exists.")
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(len(JOURNAL_MAGIC))
        if start.startswith((HDF5_MAGIC, JOURNAL_MAGIC)) or sidecar_path(path, "journal").exists():
            raise Refused(f"{path} holds a run, and labrc never overwrites one. Choose another name.")
    return path


def check_figure_path(out: str | Path) -> Path:
    """The path for a figure, whose ending says which kind of file it is."""
    if Path(out).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise Refused(
            f"A figure is a PNG, PDF or SVG file, so its name must end in .png, .pdf or .svg, not {str(out)!r}."
        )
    return check_export_path(out)


def check_data_path(out: str | Path) -> Path:
    """The path for a table, a report or a fitted bench, none of which ever replaces a file."""
    path = check_export_path(out)
    if path.is_file():
        raise Refused(f"{path} already exists, and is not replaced. Choose another name, or delete that file first.")
    return path
