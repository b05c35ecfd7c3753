"""Reading typed values whose type no parameter declares, such as those after --sim."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any


def parse_sim_value(text: str) -> Any:
    """Typed text as the value that it has in JSON, such as a number, a bool or a list. Other text stays text."""
    with suppress(ValueError):
        return json.loads(text)
    return text
