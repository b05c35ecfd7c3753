"""Testing the sense leads before they are trusted.

With a sense lead open, the instrument sees no voltage. A voltage source then drives on until its compliance stops it,
and a current source has no voltage limit.
"""

from __future__ import annotations

from collections.abc import Callable

from labrc import InstrumentError, Terminal

_PROBE_VOLTS = 0.05
_PROBE_SHARE = 0.01  # of a current source's range
_LEAST_LIMIT = 1e-8  # A, that a compliance can be
_HEADROOM = 4.0  # the compliance with four wires, over what two wires have drawn
_LEAST_SHARE = 1 / 3  # of the resistance with two wires, that four wires have to find


def check_testable(terminal: Terminal) -> None:
    """Raise `ValueError` if this terminal's sense leads cannot be tested safely.

    It is for the validator of a terminal with `remote_sense`.
    """
    if terminal.insulated:
        raise ValueError("no compliance protects an insulator from an open sense lead: remove remote_sense")
    if terminal.rest != 0:
        raise ValueError("the sense leads are switched in at 0: give rest = 0, or remove remote_sense")


def try_sense_leads(name: str, terminal: Terminal, spot: Callable[[float, float, bool], tuple[float, float]]) -> None:
    """Compare the resistance with two wires and with four, under a compliance that keeps a runaway small.

    `spot(level, compliance, four_wire)` gives the volts and the amperes there, and goes back to 0 and to two wires.
    """
    farthest, compliance = max(terminal.span, key=abs), terminal.compliance or 0.0
    if terminal.force == "voltage":
        level, limit = farthest * min(_PROBE_VOLTS / abs(farthest), 1 / _HEADROOM), compliance
    else:
        level, limit = farthest * _PROBE_SHARE, min(compliance, _HEADROOM * _PROBE_VOLTS)
    volts, amperes = map(abs, spot(level, limit, False))
    if _HEADROOM * amperes < _LEAST_LIMIT:
        raise InstrumentError(
            f"Terminal {name!r} drew only {amperes:.2g} A at {volts:.2g} V, so no compliance would protect it "
            "from an open sense lead. Check the probes, or remove remote_sense: such a sample needs only two wires."
        )
    if terminal.force == "voltage":
        limit = min(limit, _HEADROOM * amperes)
    else:  # no more than has been seen to stay under the voltage limit
        level *= min(amperes / abs(level), 1.0)
    sensed_volts, sensed_amperes = map(abs, spot(level, limit, True))
    if not sensed_volts * amperes > _LEAST_SHARE * volts * sensed_amperes:
        raise InstrumentError(
            f"The sense leads of {name!r} saw {sensed_volts:.2g} V at {sensed_amperes:.2g} A, and the force leads "
            f"{volts:.2g} V at {amperes:.2g} A, so one of them seems to be open. Connect both, or remove remote_sense."
        )
