"""labrc in another process."""

import subprocess
import sys
import time
from contextlib import contextmanager

import labrc


@contextmanager
def started(*words, **options):
    command = [sys.executable, "-m", "labrc", *map(str, words)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes | options) as process:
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
