"""Starting the guardian, the process that brings the outputs to rest if this one cannot."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from labrc.errors import InstrumentError
from labrc.hardware.ownership import Ownership, needs_rescue

_PROGRAM = "labrc.bench.guardian"


@contextmanager
def guarding(ownership: Ownership) -> Iterator[int]:
    """Run a guardian for these instruments during the `with` block, and give its process id.

    The guardian stays on afterwards if the outputs are not at rest.
    """
    token, kind = ownership.note["token"], "emulated" if ownership.emulated else "hardware"
    command = [sys.executable, "-P", "-m", _PROGRAM, kind, str(os.getpid()), token, *ownership.resources]
    # It must find the drivers that this process found, from another working folder.
    env = os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}
    if home := env.get("LABRC_HOME"):
        env["LABRC_HOME"] = str(Path(home).absolute())
    if sys.platform == "win32" and sys.prefix != sys.base_prefix:
        # A virtual environment's python.exe only launches Python. This starts Python itself, as multiprocessing does.
        env["__PYVENV_LAUNCHER__"], command[0] = sys.executable, str(Path(sys.base_prefix, "python.exe"))
    try:
        with (ownership.own_folder / "guardian.log").open("ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = start_detached(command, env=env, cwd=ownership.own_folder, **streams)
    except OSError as error:
        raise InstrumentError(
            f"The guardian, which parks the bench after a crash, cannot start: {error}. Correct that and try again."
        ) from error
    try:
        yield process.pid
    finally:
        if ownership.note["token"] == token and needs_rescue(ownership.note):
            threading.Thread(target=process.wait, name="labrc-guardian", daemon=True).start()
        else:
            process.kill()
            process.wait()


def start_detached(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a process that neither Ctrl-C nor closing the terminal ends. `options` are those of `Popen`."""
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        # An IDE's job object may forbid leaving it. And a start can fail for no lasting reason, as is seen under Wine.
        for tried in (flags | subprocess.CREATE_BREAKAWAY_FROM_JOB,) * 2 + (flags,):
            with suppress(OSError):
                return subprocess.Popen(command, creationflags=tried, **options)
        return subprocess.Popen(command, creationflags=flags, **options)
    return subprocess.Popen(command, start_new_session=True, **options)
