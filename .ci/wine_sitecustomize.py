"""Run at the start of every Python under Wine, to make up for the ways in which Wine 8 differs from Windows."""

import ctypes
import functools
import ntpath
import os
import sys
import types
from importlib import _bootstrap_external as importing

# It takes fifty times as long as Linux to look at a file. Installed packages do not change, so one look is enough.
look, look_once = importing._path_stat, functools.cache(importing._path_stat)
importing._path_stat = lambda path: look_once(path) if path.startswith(sys.base_prefix) else look(path)

import psutil  # noqa: E402

# It lacks a call that pyserial needs in order to list its ports.
no_ports = types.ModuleType("serial.tools.list_ports_windows")
no_ports.comports = lambda include_links=False: []
sys.modules[no_ports.__name__] = no_ports

# It starts each program as if that had already asked to keep the PC awake.
NO_REQUEST = ctypes.c_uint32(0x80000000)
ctypes.windll.kernel32.SetThreadExecutionState(NO_REQUEST)

# Asked for the processor time of another process, it gives that of the one which asks.
own_times = psutil.Process.cpu_times


def cpu_times(process):
    times = own_times(process)
    return times if process.pid == os.getpid() else times._replace(user=0.0, system=0.0)


psutil.Process.cpu_times = cpu_times

# It cannot give the true name of a file whose path is very long. No test puts a link in such a path.
ERROR_MORE_DATA, true_name = 234, ntpath._getfinalpathname


def true_name_of_any_length(path):
    try:
        return true_name(path)
    except OSError as error:
        if error.winerror != ERROR_MORE_DATA:
            raise
        return ntpath.abspath(path)


ntpath._getfinalpathname = true_name_of_any_length
