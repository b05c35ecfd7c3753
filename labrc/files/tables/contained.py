"""Unpacking a binary file in a process of its own.

A few kilobytes of a workbook or a MAT file can ask for all the memory there is, and a damaged one can crash the
compiled code that reads it. In another process, either ends as a refusal.
"""

from __future__ import annotations

import io
import subprocess
import sys
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from labrc.common.input_files import MAX_BYTES
from labrc.errors import Refused
from labrc.files.tables.form import TableSource

_REFUSED = 3  # the exit status with which the other process gives a reason
_BASE_BYTES, _BYTES_PER_BYTE, _MOST_BYTES = 500e6, 100, 8e9  # of memory
_BASE_SECONDS, _SECONDS_PER_BYTE = 10.0, 5e-6  # of processor time


def unpack(module: str, data: bytes, source: TableSource, what: str) -> bytes:
    """Run `module` on the file in another process, within limits of memory and time, and return its output.

    The module must call `serve`. `what` names the kind of file for the messages.
    """
    import psutil

    most_bytes = min(_BASE_BYTES + _BYTES_PER_BYTE * len(data), _MOST_BYTES)
    most_seconds = _BASE_SECONDS + _SECONDS_PER_BYTE * len(data)
    command, pipe = [sys.executable, "-P", "-m", module], subprocess.PIPE  # -P: import nothing from the data's folder
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    with psutil.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, creationflags=flags) as process:
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(process.communicate, data)
            try:
                while not wait([answer], 0.03).done:
                    with suppress(psutil.Error):  # it has just ended
                        workers = [process, *process.children()] if sys.platform == "win32" else [process]
                        memory = sum(worker.memory_info().rss for worker in workers)
                        if memory > most_bytes or sum(sum(w.cpu_times()[:2]) for w in workers) > most_seconds:
                            raise source.refusal(_too_large(what))
            except BaseException:
                with suppress(psutil.Error):
                    for worker in (*process.children(), process):  # on Windows, a launcher starts the real Python
                        worker.kill()
                raise
        output, errors = answer.result()
    if process.returncode == 0:
        return bytes(output)
    reason = errors.decode(errors="replace").strip()
    if any(words in reason for words in ("memory allocation", "MemoryError", "limit exceeded")):
        raise source.refusal(_too_large(what))
    if process.returncode == _REFUSED:
        raise source.refusal(output.decode(errors="replace"))
    reason = reason.splitlines()[-1][:200] if reason else "its reader crashed"
    raise source.refusal(f"this {what} cannot be read ({reason}). Copy it again, or save it as CSV.")


def _too_large(what: str) -> str:
    return f"this {what} unpacks to far more than its size. Save only the part that holds the data."


def serve(convert: Callable[[bytes], bytes]) -> None:
    """Convert standard input to standard output, in the process that `unpack` has started. A refusal is passed back."""
    try:
        sys.stdout.buffer.write(convert(sys.stdin.buffer.read()))
    except Refused as refusal:
        sys.stdout.buffer.write(str(refusal).encode(errors="replace"))
        sys.exit(_REFUSED)


def zip_members(data: bytes, source: TableSource) -> list[str]:
    """The names in a zip file, unless it is damaged or unpacks to more than a table may hold."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
    except Exception as error:  # a damaged directory raises many kinds
        raise source.refusal("it is a workbook or an archive that is damaged or cut short. Copy it again.") from error
    if (size := sum(member.file_size for member in members)) > MAX_BYTES:
        raise source.refusal(f"it unpacks to {size / 1e9:.1f} GB, and the limit is {MAX_BYTES / 1e9:g} GB. Split it.")
    return [member.filename for member in members]
