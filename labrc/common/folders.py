"""The folders for labrc's own settings, locks and downloads. LABRC_HOME moves them all, as the tests do."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path, user_state_path


def state_folder() -> Path:
    """The folder for this account's settings and logs. It is created if it is missing."""
    home = os.environ.get("LABRC_HOME")
    folder = Path(home) / "state" if home else user_state_path("labrc")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def shared_folder(name: str) -> Path:
    """A folder that every account of this PC may write in, for locks and the last known state of instruments.

    It is created if it is missing.
    """
    parent = state_folder().absolute() if os.environ.get("LABRC_HOME") else _for_all_accounts() / "labrc"
    for folder in (parent, parent / name):
        with suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o777)
    return parent / name


def cache_folder() -> Path:
    """The folder for downloads, which can be deleted and fetched again."""
    home = os.environ.get("LABRC_HOME")
    return Path(home) / "cache" if home else user_cache_path("labrc")


def _for_all_accounts() -> Path:
    """A system folder that all accounts share and that outlasts a restart.

    Windows's ProgramData would not do: there one account cannot change what another has created.
    """
    return Path(os.environ.get("PUBLIC", r"C:\Users\Public") if sys.platform == "win32" else "/var/tmp")
