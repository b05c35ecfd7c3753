"""labrc in another process."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import labrc


def _roomy_pipe():
    """A Windows pipe holds 4 kB by default, and a process that prints more hangs until the test reads it."""
    if sys.platform != "win32":
        return os.pipe()
    import _winapi
    import msvcrt

    return [msvcrt.open_osfhandle(end, os.O_NOINHERIT) for end in _winapi.CreatePipe(None, 2**20)]


@contextmanager
def started(*words, program=("-m", "labrc"), **options):
    command = [sys.executable, *program, *map(str, words)]
    reading, writing = _roomy_pipe()
    pipes = {"stdin": subprocess.DEVNULL, "stdout": writing, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes | options) as process:
        os.close(writing)
        process.stdout = os.fdopen(reading, errors="replace")
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, process=None, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert process is None or process.poll() is None or condition(), process.stdout.read()
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return value


def peek(path):
    """The run as it stands, or None before there is one."""
    try:
        return labrc.open_run(path, repair=False)
    except labrc.Refused:
        return None
