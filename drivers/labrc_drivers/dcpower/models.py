"""What NI's source-measure units can do, so that a wiring is refused with no connection."""

from __future__ import annotations

from collections.abc import Mapping

from labrc import Refused, Sense, Terminal
from labrc.stepping import channels_of

RATINGS = {  # the most that each can source or limit
    "PXI-4130": {"V": 20.0, "A": 2.0},
    "PXIe-4138": {"V": 60.0, "A": 3.0},
    "PXIe-4139": {"V": 60.0, "A": 3.0},
}
SUPPLY_VOLTS, _SUPPLY_LIMITS = 6.0, (0.02, 1.0)  # V and A, of channel 0 of the 4130
LEAST_APERTURE = 1e-4  # s
SAMPLE_RATE_OF_4130, _MOST_SAMPLES = 3000.0, 511  # it averages samples, and has no aperture
LEVEL_DELAY_OF_4130 = 0.001  # s from the call until the output has a new level: three of its updates
_ADVICE = {"V": "Give volts, not millivolts", "A": "Give amperes, as in 100e-6"}


def limit_of(instrument: str, terminal: Terminal) -> float:
    """The limit of this instrument's channel, or 0 if the bench file gives none. An ammeter's may be just its range."""
    drives, _ = channels_of(instrument, terminal)
    return terminal.compliance or (0.0 if drives else terminal.sense_range or 0.0)


def aperture_for(model: str, sense: Sense | None) -> float:
    """The seconds for which this model really integrates, with these settings or for a step that is not read."""
    seconds = max((sense and sense.integration) or 0.0, LEAST_APERTURE)
    if model != "PXI-4130":
        return seconds
    if (samples := max(round(seconds * SAMPLE_RATE_OF_4130), 1)) > _MOST_SAMPLES:
        longest = _MOST_SAMPLES / SAMPLE_RATE_OF_4130
        raise Refused(f"A PXI-4130 averages for at most {longest:.2f} s. Shorten integration.")
    return samples / SAMPLE_RATE_OF_4130


def check_wiring(instrument: str, model: str, terminals: Mapping[str, Terminal]) -> None:
    forces: dict[str | None, str] = {}
    for name, terminal in terminals.items():
        drive, read = channels_of(instrument, terminal)
        problem = _problem(model, terminal, drive, read, limit_of(instrument, terminal))
        if not problem and forces.setdefault(drive or read, terminal.force) != terminal.force:
            problem = f"forces a {terminal.force}, and another terminal on its channel does not. Give it its own"
        if problem:
            raise Refused(f"Terminal {name!r} on {instrument!r} {problem}.")


def _problem(model: str, terminal: Terminal, drive: str | None, read: str | None, limit: float) -> str | None:
    numbers, most = ("0", "1") if model == "PXI-4130" else ("0",), RATINGS[model]
    level_unit, limit_unit = terminal.level_unit, terminal.compliance_unit
    if {drive, read} - {None, *numbers} or (drive and read and drive != read):
        return f"needs one channel of the {model}, {' or '.join(numbers)}, as its `drive` and `read`"
    if not drive and (terminal.quantity == "voltage" or terminal.force == "current"):
        return "reads a voltage, which a source-measure unit does here only on a terminal that it drives"
    if read and terminal.gain not in ((1,) if drive else (1, -1)):
        return "is read with no amplifier. Remove its `gain`, which may only be -1, for an ammeter in the return lead"
    if not limit:
        return (
            "needs a `compliance`, the current limit in A"
            if drive
            else "needs a `sense_range`, its largest current in A"
        )
    if limit > most[limit_unit]:
        return f"has a `compliance` above the {most[limit_unit]:g} {limit_unit} of a {model}. {_ADVICE[limit_unit]}"
    if drive and max(map(abs, terminal.span)) > most[level_unit]:
        return f"has a `range` beyond the {most[level_unit]:g} {level_unit} of a {model}. {_ADVICE[level_unit]}"
    return _supply_problem(terminal, bool(drive), limit) if model == "PXI-4130" and "0" in (drive, read) else None


def _supply_problem(terminal: Terminal, drives: bool, limit: float) -> str | None:
    if not drives:
        return "is only read, and channel 0 of a PXI-4130 is a supply that cannot sink. Use channel 1"
    if terminal.force == "current":
        return "forces a current, and channel 0 of a PXI-4130 is a supply that cannot go below 20 mA. Use channel 1"
    if not 0 <= terminal.span[0] <= terminal.span[1] <= SUPPLY_VOLTS:
        return "has a `range` beyond channel 0 of a PXI-4130, a positive supply of 0 to 6 V. Use channel 1"
    if not _SUPPLY_LIMITS[0] <= limit <= _SUPPLY_LIMITS[1]:
        return "has a `compliance` outside the 20 mA to 1 A of channel 0 of a PXI-4130. Use channel 1"
    return None
