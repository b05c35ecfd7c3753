"""The base class of device models, and their settings. A model is physics alone, with no instrument in it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt, field_validator, model_validator

from labrc.common import Settings
from labrc_sim.sources import Columns, Solution, Sources

__all__ = ["Columns", "Device", "DeviceSettings", "Solution", "Sources"]


class DeviceSettings(Settings):
    """The [device] table of a bench file, which --sim overrides. A model adds its own parameters."""

    model: str = Field(description="The device model.")
    seed: NonNegativeInt = Field(0, description="Which device: each seed is another sample.")
    noise: NonNegativeFloat = Field(0.01, description="Read noise as a share of the reading; 0.01 is 1 %.")
    fault: str = Field(
        "none",
        description="open, short or ohmic; "
        "`ohmic@600` sets in at bench second 600, and `open:e2` breaks only that electrode.",
    )

    @model_validator(mode="before")
    @classmethod
    def _leave_out_contacts(cls, table: Any) -> Any:
        """Drop the key `contacts` from the table.

        The bench file adds it, to say which terminal leads to which device. That concerns `Specimen`, and no model.
        """
        return {key: table[key] for key in table if key != "contacts"} if isinstance(table, Mapping) else table

    @field_validator("fault")
    @classmethod
    def _check_fault(cls, fault: str) -> str:
        if not re.fullmatch(r"none|(open|short|ohmic)(:\w+(,\w+)*)?(@\d+(\.\d*)?(e\d+)?)?", fault):
            raise ValueError("give open, short or ohmic, then any :ELECTRODE, and any @SECOND at which it sets in")
        return fault


class Device:
    """The model of one sample. Each kind of simulated device is a subclass.

    Building it must be cheap: import and compile kernels on first use, since a dry run builds it too.

    The random generator `make_up` draws the properties of this particular sample, and `rng` the noise of this run.
    """

    Settings: ClassVar[type[DeviceSettings]] = DeviceSettings
    has_memory: ClassVar[bool] = False  # if not, it is asked only about the steps that are read
    takes_limits: ClassVar[bool] = False  # set for a model that defines `respond_to_sources`
    batch: ClassVar[int] = 1000  # steps that it computes in 0.2 s or so; a stop is heard between batches
    floor: ClassVar[float] = 0.0  # readings smaller than this have the noise of one this large
    conductance: ClassVar[float] = 1e-6  # of the resistors that the `ohmic` fault leaves, S
    unwired: ClassVar[float] = 0.0  # the level that it is given for an input that the bench does not drive

    temperature: float | None = None  # K. Where the bench has a thermometer, it is set before each call
    inputs: tuple[str, ...]  # the terminals that take a voltage
    outputs: tuple[str, ...]  # the terminals that can be read

    def __init__(self, settings: Any, make_up: np.random.Generator, rng: np.random.Generator) -> None:
        self.settings, self.rng = settings, rng

    def __init_subclass__(cls) -> None:
        # A subclass that rewrites only `respond` must be asked through it, whatever its parent defines.
        for ancestor in cls.__mro__:
            if ancestor is Device or {"respond", "respond_to_sources"} & vars(ancestor).keys():
                cls.takes_limits = ancestor is not Device and "respond_to_sources" in vars(ancestor)
                break

    @cached_property
    def carries_current(self) -> frozenset[str]:
        """The inputs whose current the model gives. Any other draws none, and cannot take a current source."""
        return frozenset(self.inputs) & frozenset(self.outputs)

    def respond(self, levels: Columns, seconds: NDArray[np.float64], measured: NDArray[np.bool_]) -> Columns:
        """Hold each row of `levels` (every input) for its `seconds`. Gives every output at the end of measured rows."""
        values = self.respond_to_sources(Sources(levels, {}), seconds, measured).values
        return {name: values[name] for name in self.outputs}

    def respond_to_sources(
        self, sources: Sources, seconds: NDArray[np.float64], measured: NDArray[np.bool_]
    ) -> Solution:
        """Apply each row of `sources` for its `seconds`, and give the currents and voltages of the measured rows.

        A model with memory defines this in place of `respond`, to feel a compliance and to take current sources.

        It keeps each source within its limit throughout every row, and counts currents into the device. Which rows
        are `measured` must change neither its state nor what it draws from `rng`.
        """
        raise NotImplementedError("A device model must define `respond` or `respond_to_sources`.")

    def observe(self, values: Columns, time: NDArray[np.float64]) -> Columns:
        """Add the read noise to the outputs that are read, at these bench seconds."""
        noisy = {}
        for name, value in values.items():
            spread = self.settings.noise * np.hypot(value, self.floor_of(name))
            noisy[name] = value + spread * self.rng.standard_normal(value.shape)
        return noisy

    def floor_of(self, output: str) -> float:
        """The reading below which this output's noise stops shrinking: `floor`, unless it is read on another range."""
        return self.floor

    def faulty(self, fault: str, levels: Columns, healthy: Columns) -> Columns:
        """What is read in place of `healthy`, at the levels of the measured rows.

        `ohmic` and `short` join each output to every other input by a resistor, 100 000 times smaller for a short.
        This is asked again at other levels to solve for a compliance, so it must change no state. For an output that
        the fault leaves alone, give back the very array that `healthy` holds.
        """
        scale = self.conductance * {"open": 0.0, "ohmic": 1.0, "short": 1e5}[fault]
        draws = np.random.default_rng([self.settings.seed, 1])
        volts = np.column_stack([levels[name] for name in self.inputs])
        values = {}
        for name in self.outputs:
            links = scale * draws.uniform(0.1, 1.0, (len(self.inputs), *healthy[name].shape[1:]))
            values[name] = (volts - levels[name][:, None] if name in levels else volts) @ links
        return values
