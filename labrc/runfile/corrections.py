"""Corrections to what a run says of its sample, kept in a file beside it, so that the measured file never changes."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from labrc.runfile.paths import draft_of, sidecar_path

log = logging.getLogger(__name__)


def read_corrections(file: Path) -> tuple[str, list[dict[str, Any]]]:
    """The identifier of the run that a file of corrections is about, and its corrections, the oldest first."""
    try:
        stored = json.loads(file.read_bytes())
        changes = [dict(change) for change in stored["corrections"]]
        for change in changes:
            dict(change.get("meta", {}))
        return str(stored["run"]), changes
    except FileNotFoundError:
        return "", []
    except (OSError, ValueError, KeyError, TypeError):
        log.warning("%s is damaged, so its run shows what was first recorded. Delete it, and correct again.", file)
        return "", []


def corrected(path: Path, facts: Mapping[str, Any]) -> dict[str, Any]:
    """The corrected `sample`, `note` and `meta` of the run at `path`; empty if it has no corrections.

    The further key `as_recorded` has the run file's own value of each one that was changed.
    """
    run, changes = read_corrections(sidecar_path(path, "corrections"))
    if not changes or run != facts.get("id"):  # another run may have had this name before
        return {}
    recorded = {"sample": facts.get("sample") or "", "note": facts.get("note") or "", "meta": facts.get("meta") or {}}
    now: dict[str, Any] = dict(recorded)
    for change in changes:
        now |= {key: str(change[key]) for key in ("sample", "note") if key in change}
        if "add_note" in change:
            now["note"] = f"{now['note']}\n{change['add_note']}".strip()
        now["meta"] = {key: v for key, v in {**now["meta"], **change.get("meta", {})}.items() if v is not None}
    return now | {"as_recorded": {key: value for key, value in recorded.items() if value != now[key]}}


def add_correction(path: Path, run: str, change: Mapping[str, Any]) -> None:
    """Add to the corrections of the run with this identifier. Earlier ones stay in the file."""
    file = sidecar_path(path, "corrections")
    about, earlier = read_corrections(file)
    stamped = {"time": datetime.now().astimezone().isoformat(timespec="seconds"), **change}
    if file.exists() and about != run:
        file.replace(file.with_name(f"{file.name}.{about[:8] or 'damaged'}"))
    with draft_of(file) as draft:
        changes = [*(earlier if about == run else ()), stamped]
        draft.write_text(json.dumps({"run": run, "corrections": changes}, indent=1) + "\n", encoding="utf-8")
        draft.replace(file)
