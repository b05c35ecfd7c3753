"""Testing the sense leads before they are trusted.

With a sense lead open, the instrument sees no voltage. A voltage source then drives on until its compliance stops it,
and a current source has no voltage limit.
"""

from __future__ import annotations

from labrc import InstrumentError
from labrc_drivers.smu.outputs import Outputs, T
from labrc_drivers.smu.wire import Wire

_PROBE_VOLTS = 0.05
_PROBE_SHARE = 0.01  # of a current source's range
_LEAST_LIMIT = 1e-8  # A, that a compliance can be
_HEADROOM = 4.0  # the compliance with four wires, over what two wires have drawn
_LEAST_SHARE = 1 / 3  # of the resistance with two wires, that four wires have to find


def start_sensing(outputs: Outputs[T], smu: T, wire: Wire) -> None:
    """Compare the resistance with two wires and with four, under a compliance that keeps a runaway small."""
    farthest = max(wire.terminal.span, key=abs)
    if wire.forced == "VOLT":
        level, limit = farthest * min(_PROBE_VOLTS / abs(farthest), 1 / _HEADROOM), wire.compliance
    else:
        level, limit = farthest * _PROBE_SHARE, min(wire.compliance, _HEADROOM * _PROBE_VOLTS)
    volts, amperes = map(abs, outputs.spot(smu, wire, level, limit, False))
    if _HEADROOM * amperes < _LEAST_LIMIT:
        raise InstrumentError(
            f"Terminal {wire.name!r} drew only {amperes:.2g} A at {volts:.2g} V, so no compliance would protect it "
            "from an open sense lead. Check the probes, or remove remote_sense: such a sample needs only two wires."
        )
    if wire.forced == "VOLT":
        limit = min(limit, _HEADROOM * amperes)
    else:  # no more than has been seen to stay under the voltage limit
        level *= min(amperes / abs(level), 1.0)
    sensed_volts, sensed_amperes = map(abs, outputs.spot(smu, wire, level, limit, True))
    if not sensed_volts * amperes > _LEAST_SHARE * volts * sensed_amperes:
        raise InstrumentError(
            f"The sense leads of {wire.name!r} saw {sensed_volts:.2g} V at {sensed_amperes:.2g} A, and the force leads "
            f"{volts:.2g} V at {amperes:.2g} A, so one of them seems to be open. Connect both, or remove remote_sense."
        )
    outputs.use_four_wires(smu, wire, True)
