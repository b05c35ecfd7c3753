"""What is known of an output that cannot be read, once the PC has restarted.

A power cut puts NI's outputs at 0 V, and a restart of the PC is the only sign of one that a program gets.
"""

from __future__ import annotations

import logging
from typing import Annotated, Literal

from pydantic import Field

from labrc import Refused, Setup

AfterRestart = Annotated[
    Literal["zero", "kept"] | None,
    Field(
        description="Whether its outputs are at 0 V after the PC restarts, or keep their level. labrc asks for it if "
        "it cannot read an output that has a slew rate and a rest other than 0 V."
    ),
]
_BOOT_JITTER = 30.0  # s by which the PC's time of starting seems to move when its clock is corrected

log = logging.getLogger("labrc.restart")


def boot_time() -> float:
    """When the PC started, in seconds since 1970."""
    import psutil

    return float(psutil.boot_time())


def same_boot(one: float, other: float) -> bool:
    return abs(one - other) < _BOOT_JITTER


def level_after_restart(setup: Setup, output: str, recorded: float, *, must_park: bool, unit: str = "V") -> float:
    """The level to ramp from, for an output that was left at the level `recorded` before the PC restarted.

    If the bench file's `after_restart` does not tell, it refuses. With `must_park` it warns instead, and assumes 0.
    """
    if recorded == 0 or setup.settings.after_restart:
        return recorded if setup.settings.after_restart == "kept" else 0.0
    said = f"{output} was left at {recorded:.3g} {unit}, and the PC has restarted since"
    if must_park:
        log.warning("%s. It is brought to rest from 0 %s, where a power cut leaves it.", said, unit)
        return 0.0
    raise Refused(
        f"{said}, so a ramp could begin with a jump. Measure the output, and add "
        f'after_restart = "zero" to [instruments.{setup.name}] if it is at 0 {unit}, or "kept" if it is at '
        f"{recorded:.3g} {unit}."
    )
