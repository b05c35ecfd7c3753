"""What the emulator takes to be true where Keithley's manuals are silent, and the limits of each model."""

from __future__ import annotations

from dataclasses import dataclass

from labrc.hardware import Emulation

LONGEST_MESSAGE, LONGEST_LIST, RANGING_SECONDS = 1024, 2500, 0.01
ASSUMPTIONS = {
    "abort_holds_sweep_level": "After an abort a 2600B holds the level of its list, whatever level is then set, until "
    "its next sweep or until its output is switched.",
    "sweep_level_is_no_setting": "When a 2600B holds the last value of a sweep, its level setting stays as it was, and "
    "the output returns to that at the next start or change of limit.",
    "timers_outlive_abort": "The timers of a 2600B go on after an abort, until they are reset.",
    "passthrough_is_counted": "The event that a timer of a 2600B passes through is one of its count.",
    "short_messages": f"A 2600B drops a message of more than {LONGEST_MESSAGE} characters.",
    "short_lists": f"A source list or a delay list of a 2600B holds at most {LONGEST_LIST} values.",
    "overflow_has_no_sign": "A reading beyond the range of a 2600B is +9.91e37, whichever way it overflowed.",
    "ranging_delays_readings": "Each reading of a 2600B on an automatic range begins 10 ms late.",
    "prompts_add_lines": "With localnode.prompts or showerrors on, a 2600B sends lines that nobody has asked for.",
    "open_sense_runs_away": "With four wires and an open sense lead, a 2600B sees 0 V: a voltage source goes to the "
    "end of its range, and a current source has no voltage limit.",
}
_DECADES = 1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0


@dataclass(frozen=True)
class Model:
    """The limits of one model of the 2600B series.

    `ranges` and `least_limits` have an entry for "v" and one for "i".

    corner: beyond so many volts, it gives at most so many amperes.
    """

    name: str
    channels: str
    ranges: dict[str, tuple[float, ...]]
    least_limits: dict[str, float]
    corner: tuple[float, float]


def assumed_by(emulation: Emulation) -> set[str]:
    return {name for name, statement in ASSUMPTIONS.items() if emulation.assumes(name, statement)}


def model_of(identity: str) -> Model:
    name = identity.split(",")[1].split()[-1]
    channels = "a" if name[3] in "15" else "ab"
    if name.startswith("260"):
        ranges = {"v": (0.1, 1.0, 6.0, 40.0), "i": (*_DECADES[2:], 3.0)}
        return Model(name, channels, ranges, {"v": 0.01, "i": 1e-8}, (6.0, 1.0))
    is_sensitive = name.startswith("263")
    ranges = {"v": (0.2, 2.0, 20.0, 200.0), "i": (*_DECADES[0 if is_sensitive else 2 :], 1.5)}
    return Model(name, channels, ranges, {"v": 0.02, "i": 1e-10 if is_sensitive else 1e-8}, (20.0, 0.1))
