"""Values that are typed with no parameter to say what they are, as after --sim."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any


def parse_sim_value(text: str) -> Any:
    """A number, true, false or a list as such; anything else as text."""
    with suppress(ValueError):
        return json.loads(text)
    return text
