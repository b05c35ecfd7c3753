"""Keeping the PC from going to sleep, which would leave the outputs wherever they are."""

from __future__ import annotations

import ctypes
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_UNTIL_FURTHER_NOTICE, _SYSTEM_REQUIRED = 0x80000000, 0x00000001


@contextmanager
def kept_awake() -> Iterator[None]:
    """Keep the PC from sleeping during the `with` block. The screen may still go dark.

    The request also ends if the process is killed.
    """
    with ExitStack() as stack:
        if sys.platform == "win32":
            request = ctypes.windll.kernel32.SetThreadExecutionState
            request.argtypes, request.restype = [ctypes.c_uint32], ctypes.c_uint32
            before = request(_UNTIL_FURTHER_NOTICE | _SYSTEM_REQUIRED)
            stack.callback(request, _UNTIL_FURTHER_NOTICE | before)
        else:
            # It holds for as long as `cat` runs, and that ends when this process closes the pipe.
            command = ["systemd-inhibit", "--what=sleep:idle", "--who=labrc", "--why=A sample is connected", "cat"]
            quiet = subprocess.DEVNULL
            with suppress(OSError):  # a Linux with no systemd has no desktop that would put it to sleep either
                helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0)
                stack.enter_context(helper)
                stack.callback(helper.terminate)
        yield
