"""What a bench file says of an NI source-measure unit."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, NonNegativeFloat

import labrc
from labrc_drivers.restart import AfterRestart


class Settings(labrc.Settings):
    """The keys of the instrument's table."""

    resource: str = Field(description="The module's name in NI MAX, such as PXI1Slot2.")
    model: Literal["PXI-4130", "PXIe-4138", "PXIe-4139"] = Field(
        description="The 4130 has no sequences, so the PC times its pulses."
    )
    latency: NonNegativeFloat = Field(0.001, description="What one call to the module is taken to cost, s.")
    after_restart: AfterRestart = None

    @property
    def is_4130(self) -> bool:
        """Whether it is a PXI-4130, which has no timer of its own: no sequences, and no aperture."""
        return self.model == "PXI-4130"
