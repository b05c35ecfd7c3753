"""Run at the start of every Python under Wine, which lacks a call that pyserial needs in order to list its ports."""

import sys
import types

no_ports = types.ModuleType("serial.tools.list_ports_windows")
no_ports.comports = lambda include_links=False: []
sys.modules[no_ports.__name__] = no_ports
