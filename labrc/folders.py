"""Where labrc keeps what is not a run. LABRC_HOME moves both folders, as the tests do."""

from __future__ import annotations

import os
from pathlib import Path

from platformdirs import user_cache_path, user_state_path


def state_folder() -> Path:
    """For locks, settings and what is known about the hardware. It exists."""
    home = os.environ.get("LABRC_HOME")
    folder = Path(home) / "state" if home else user_state_path("labrc")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_folder() -> Path:
    """For what can be fetched again."""
    home = os.environ.get("LABRC_HOME")
    return Path(home) / "cache" if home else user_cache_path("labrc")
