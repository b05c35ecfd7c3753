"""`labrc.correct`, which corrects the sample's name, the note and the user's own facts of stored runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from labrc.common.meta import checked_meta
from labrc.errors import Refused
from labrc.runfile.corrections import add_correction
from labrc.runfile.run import Run
from labrc.runfile.values import printable_text


def correct(
    runs: str | Path | Run | Iterable[str | Path | Run],
    *,
    sample: str | None = None,
    note: str | None = None,
    add_note: str | None = None,
    meta: Mapping[str, Any] | None = None,
) -> list[Run]:
    """Correct the sample's name, the note or the user's own facts of some runs, and give them as they now read.

    The measured files stay as they are: each correction goes into RUN.h5.corrections. A fact of None is removed.
    """
    texts = {"sample": sample, "note": note, "add_note": add_note}
    change: dict[str, Any] = {key: printable_text(str(text)) for key, text in texts.items() if text is not None}
    if not (change := change | ({"meta": checked_meta(meta)} if meta else {})):
        raise Refused("Say what to correct: the sample, the note, or one of your own facts with meta.")
    given = [runs] if isinstance(runs, str | Path | Run) else list(runs)
    opened = [each if isinstance(each, Run) else Run(each, repair=False, follow=False) for each in given]
    for run in opened:
        try:
            add_correction(run.path, run.facts["id"], change)
        except OSError as error:
            raise Refused(f"Cannot write beside {run.path}: {error.strerror}. Make its folder writable.") from error
    return [Run(run.path, repair=False, follow=False) for run in opened]
