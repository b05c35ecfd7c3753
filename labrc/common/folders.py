"""Where labrc keeps what is not a run. LABRC_HOME moves all these folders, as the tests do."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path, user_state_path


def state_folder() -> Path:
    """For this account's settings and logs. It exists."""
    home = os.environ.get("LABRC_HOME")
    folder = Path(home) / "state" if home else user_state_path("labrc")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def shared_folder(name: str) -> Path:
    """A folder in which every account of this PC may write, for locks and what is known of the hardware. It exists."""
    parent = state_folder().absolute() if os.environ.get("LABRC_HOME") else _for_all_accounts() / "labrc"
    for folder in (parent, parent / name):
        with suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o777)
    return parent / name


def cache_folder() -> Path:
    """For what can be fetched again."""
    home = os.environ.get("LABRC_HOME")
    return Path(home) / "cache" if home else user_cache_path("labrc")


def _for_all_accounts() -> Path:
    """Both outlast a restart. In Windows's ProgramData, one account could not change what another has created."""
    return Path(os.environ.get("PUBLIC", r"C:\Users\Public") if sys.platform == "win32" else "/var/tmp")
