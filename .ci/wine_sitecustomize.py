"""Run at the start of every Python under Wine, to make up for two ways in which Wine 8 differs from Windows."""

import ctypes
import sys
import types

# It lacks a call that pyserial needs in order to list its ports.
no_ports = types.ModuleType("serial.tools.list_ports_windows")
no_ports.comports = lambda include_links=False: []
sys.modules[no_ports.__name__] = no_ports

# It starts each program as if that had already asked to keep the PC awake.
NO_REQUEST = ctypes.c_uint32(0x80000000)
ctypes.windll.kernel32.SetThreadExecutionState(NO_REQUEST)
