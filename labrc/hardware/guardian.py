"""The process that parks a hardware bench when its owner dies.

    python -m labrc.hardware.guardian FOLDER TOKEN RESOURCE...

It waits for the owner's lock, which the system frees whatever killed the owner. It imports little until the owner has
lived for a while, and then loads the drivers, so that they are ready when needed.
"""

from __future__ import annotations

import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from labrc.errors import InstrumentError, Refused, explain
from labrc.hardware.ownership import Ownership

WARM_UP_SECONDS = 5.0
RETRY_SECONDS = 10.0  # a vendor's driver takes a moment to free what a dead process had reserved

log = logging.getLogger("labrc.hardware.guardian")


@contextmanager
def guarding(ownership: Ownership) -> Iterator[int]:
    """Keep a guardian over what this process owns. Gives its process id."""
    command = [sys.executable, "-P", "-m", __name__, str(ownership.folder), ownership.note["token"]]
    # It must find the drivers that this process found, from another working folder.
    env = os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}
    if home := env.get("LABRC_HOME"):
        env["LABRC_HOME"] = str(Path(home).absolute())
    try:
        with (ownership.folder / "guardian.log").open("ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = detached([*command, *ownership.resources], env=env, cwd=ownership.folder, **streams)
    except OSError as error:
        raise InstrumentError(
            f"The guardian, which parks the bench after a crash, cannot start: {error}. Correct that and try again."
        ) from error
    try:
        yield process.pid
    finally:
        process.kill()
        process.wait()


def detached(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Out of reach of Ctrl-C and of the terminal closing."""
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        with suppress(PermissionError):  # an IDE's job object may forbid leaving it
            return subprocess.Popen(command, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, **options)
        return subprocess.Popen(command, creationflags=flags, **options)
    return subprocess.Popen(command, start_new_session=True, **options)


def watch(ownership: Ownership, token: str) -> None:
    def own_note() -> dict[str, Any] | None:
        return next((note for note in ownership.notes() if note["token"] == token), None)

    warm = False
    while not ownership.wait_until_free(WARM_UP_SECONDS):
        if not (note := own_note()):
            return
        if not warm:
            warm = True
            with suppress(Exception):  # it is tried again, and reported, if it is ever needed
                _rack_of(note)
    # A refusal means that a new owner came first, and that one parks before it does anything else.
    with suppress(Refused), ownership:
        if (note := own_note()) and note.get("wiring"):
            ownership.leave(note | {"parking": True})
            ownership.leave(note | _park(note))


def _park(note: Mapping[str, Any]) -> dict[str, Any]:
    """Gives what to change in the note."""
    log.warning("%s (process %s) died. Parking %s.", note["owner"], note["pid"], ", ".join(note["resources"]))
    start = time.monotonic()
    while True:
        try:
            _rack_of(note).rescue(note["wiring"])
        except Exception as error:
            if time.monotonic() - start > RETRY_SECONDS:
                log.error("Parking failed: %s", explain(error))
                return {"failure": explain(error)}
            time.sleep(0.25)
        else:
            log.warning("At rest after %.2f s.", time.monotonic() - start)
            return {"wiring": None, "rescued": time.strftime("%Y-%m-%d %H:%M:%S")}


def _rack_of(note: Mapping[str, Any]) -> Any:
    from labrc.rack import Rack

    return Rack.from_note(note)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    watch(Ownership(Path(sys.argv[1]), sys.argv[3:]), sys.argv[2])
