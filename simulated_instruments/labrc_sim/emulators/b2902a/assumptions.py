"""What the emulator takes to be true where Keysight's manuals are silent, and the limits of each model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from labrc.hardware import Emulation

CHANNEL_SKEW = 0.001  # s. Keysight gives no figure
ASSUMPTIONS = {
    "abort_holds_level": "After an abort a B2900 holds the level of its list, whatever level is then set, until the "
    "next source trigger or until its output is switched.",
    "held_level_is_no_setting": "When a B2900 holds the last value of a list, its fixed level stays as it was, and the "
    "output returns to that at the next start.",
    "buffer_waits_for_list": "A B2900 gives its readings or its trace buffer only once its list has ended.",
    "one_compliance": "A B2900 has one compliance for both polarities, and no :PROT:POS or :PROT:NEG.",
    "list_start_survives": "A B2900 begins a list at the value that its last user chose with :LIST:VOLT:STARt.",
    "off_mode_needs_output_off": "A B2900 refuses a new off mode while its output is on.",
    "floor_blocks_compliance": "A B2900 refuses a compliance below its lowest automatic range.",
    "auto_range_skews_channels": "If a channel of a B2900 ranges automatically, channel 2 starts 1 ms after channel 1.",
    "measuring_switches_on": "A measuring query switches a B2900's output on, unless automatic output-on is off.",
    "open_sense_runs_away": "With four wires and an open sense lead, a B2900 sees 0 V: a voltage source goes to the "
    "end of its range, and a current source has no voltage limit.",
    "narrow_bl_models": "The timers of the BL models start at 200 us, and a B2901BL has no range under 1 uA and none "
    "over 21 V or 1.5 A.",
}


@dataclass(frozen=True)
class Model:
    """The limits of one model of the B2900 family.

    `ranges` and `tops` have an entry for VOLT and one for CURR.
    """

    channels: int
    ranges: Mapping[str, tuple[float, ...]]
    tops: dict[str, float]
    shortest_timer: float = 20e-6


def assumed_by(emulation: Emulation) -> set[str]:
    return {name for name, statement in ASSUMPTIONS.items() if emulation.assumes(name, statement)}


def model_of(identity: str, assumed: Collection[str]) -> Model:
    name = identity.split(",")[1]
    volts, amperes = (0.2, 2.0, 20.0, 200.0), (1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 1.5, 3.0)
    ranges = {"VOLT": volts, "CURR": amperes if name.startswith("B291") else amperes[1:]}
    model = Model(2 if name[4:5] == "2" else 1, ranges, {"VOLT": 210.0, "CURR": 3.03})
    if name == "B2910BL":
        model = Model(1, {"VOLT": volts, "CURR": amperes[:-1]}, {"VOLT": 210.0, "CURR": 1.515})
    if name.endswith("BL") and "narrow_bl_models" in assumed:
        if name == "B2901BL":
            model = Model(1, {"VOLT": volts[:-1], "CURR": amperes[2:-1]}, {"VOLT": 21.0, "CURR": 1.515})
        model = replace(model, shortest_timer=200e-6)
    return model
