"""What `labrc bench check` has to say about one thing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal["ok", "note", "problem"]


@dataclass(frozen=True)
class Finding:
    """One result of `labrc bench check`: a verdict on an instrument or a terminal.

    A driver's optional `diagnose(terminals)` yields these, while its instrument is open and at rest.

    subject: an instrument or a terminal.
    text:    one sentence, with the remedy if it is a problem.
    values:  the numbers behind it, as JSON values in SI units.
    keys:    what to set in the bench file because of it, as in {"terminals.e3.settle": 0.01}.
    """

    subject: str
    verdict: Verdict
    text: str
    values: Mapping[str, Any] = field(default_factory=dict)
    keys: Mapping[str, Any] = field(default_factory=dict)
