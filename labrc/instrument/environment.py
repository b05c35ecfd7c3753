"""What surrounds the sample, such as its temperature: how a bench file declares it, and what its driver implements."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Protocol, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from labrc.common.settings import Settings
from labrc.instrument.protocol import Setup

Measured = float | str  # a value in the quantity's unit, or the reason why there is none


class SimulatedQuantity(Settings):
    """How a simulation or --emulate makes a quantity behave. `--sim T.lag=60` sets a key of the quantity `T`."""

    start: float | None = Field(
        None,
        description="Its value at first. By default its `rest`, or room temperature, brought within its `range` and "
        "its `window`. `--sim T=200` is short for this key.",
    )
    drifts_to: float | None = Field(
        None,
        description="Where it goes by itself. By default nowhere, except that a thermometer at room temperature with "
        "no set point is a dipstick that is being lowered to 77 K.",
    )
    drift: PositiveFloat = Field(0.1, description="How fast it goes there, in its unit for each second.")
    lag: NonNegativeFloat | None = Field(
        None, description="Its time constant, s. By default 30 s for a temperature, and none for anything else."
    )
    noise: NonNegativeFloat | None = Field(
        None, description="Of one reading, in its unit. By default 2 mK for a temperature, and none for anything else."
    )
    dies_at: NonNegativeFloat | None = Field(None, description="The bench second from which its sensor fails, s.")


class Quantity(Settings):
    """One [environment.NAME] table. Its values are in its `unit`. A driver that needs more keys declares a subclass."""

    instrument: str = Field(description="The instrument that measures it.")
    read: bool | int | str = Field(description="That instrument's input or property; `true` on a simulated bench.")
    unit: str = Field(max_length=20, description='Any text, such as "K", "%" or "W/m²".')
    gain: float = Field(1.0, description="Its value is `gain` times what the instrument reads, plus `offset`.")
    offset: float = Field(0.0, description="See `gain`.")
    input: dict[str, Any] = Field(
        {}, description="For a spare input: further keys, as for a terminal. It reads up to 10 V by default."
    )
    interval: float = Field(1.0, ge=0.1, le=3600, description="The time between readings, s.")
    window: tuple[float, float] | None = Field(
        None, description="Its lowest and highest value at which anything may be applied to the sample."
    )
    patience: PositiveFloat = Field(
        10.0, description="How long readings may be overdue or missing before a run that depends on them stops, s."
    )

    set: bool | int | str = Field(
        False, description="The control loop or property that takes a set point; `true` on a simulated bench."
    )
    range: tuple[float, float] | None = Field(None, description="The lowest and highest set point.")
    ramp: float | Literal["step"] | None = Field(
        None, description='How fast the set point moves, in its unit for each second, or `"step"`.'
    )
    tolerance: PositiveFloat | None = Field(None, description="It is stable once it is this near to the set point ...")
    stable: NonNegativeFloat | None = Field(None, description="... and has been so for this long, s.")
    give_up: PositiveFloat = Field(
        1800.0, description="How much longer than its ramp and `stable` it may take to become stable, s."
    )
    rest: float | None = Field(
        None, description="The set point to which it returns when a run ends, as for a lamp. By default it stays."
    )
    simulated: SimulatedQuantity = Field(default_factory=lambda: SimulatedQuantity.model_validate({}), exclude=True)

    differences = ("tolerance",)

    @property
    def has_set_point(self) -> bool:
        return self.set is not False

    @property
    def rate(self) -> float:
        """How fast the set point moves, in the quantity's unit for each second; infinite for a step."""
        return self.ramp if isinstance(self.ramp, float) else math.inf

    def in_words(self, value: float) -> str:
        return f"{value:.6g} {self.unit}".strip()

    @classmethod
    def units_of_keys(cls, table: Mapping[str, Any]) -> Mapping[str, str]:
        unit = str(table.get("unit", ""))
        own = dict.fromkeys(("window", "range", "rest", "tolerance"), unit)
        return {**super().units_of_keys(table), **own, "ramp": f"{unit}/s"}

    @field_validator("ramp", mode="before")
    @classmethod
    def _check_ramp(cls, ramp: Any) -> Any:
        if ramp not in ("step", None) and not (type(ramp) in (int, float) and 0 < ramp < math.inf):
            raise ValueError('give a positive rate for each second, or "step"')
        return ramp

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.read is False:
            raise ValueError("it has to be read, so give `read` an input")
        if self.gain == 0:
            raise ValueError("gain cannot be 0")
        for key in ("window", "range"):
            if (ends := getattr(self, key)) and ends[0] >= ends[1]:
                raise ValueError(f"{key} = {list(ends)} must rise")
        lacking = [key for key in ("range", "ramp", "tolerance", "stable") if getattr(self, key) is None]
        if self.has_set_point and lacking:
            raise ValueError(f"a quantity with a set point needs its limits. Add {', '.join(lacking)}")
        if self.rest is not None and not (self.has_set_point and self.range):
            raise ValueError("rest is a set point, so it needs `set`")
        if self.rest is not None and self.range and not self.range[0] <= self.rest <= self.range[1]:
            raise ValueError(f"range = {list(self.range)} must hold the rest level, {self.in_words(self.rest)}")
        return self


class EnvironmentInstrument(Protocol):
    """The class that an entry point in `labrc.environment` names: a thermometer, a controller, a lamp.

    It is read from a thread of its own, and only one of its methods is called at a time. Any of them may be slow, and
    may raise `InstrumentError`. It connects when it is first used, and again after a lost link. It may have a
    method `check_rehearsal()`, to refuse mistakes that the model which stands in for it under --emulate would hide.
    Its `abilities` may give it `diagnose` and `experiments`, which a bench check calls beside the reading thread.
    """

    Settings: ClassVar[type[Settings]]  # validates its table in the bench file
    Quantity: ClassVar[type[Quantity]]  # validates the tables of its quantities
    ramps_by_itself: ClassVar[bool]  # if not, labrc moves its set point a little before each reading
    resources: tuple[str, ...]  # the names of the physical things that it locks

    def __init__(self, setup: Setup, quantities: Mapping[str, Any]) -> None:
        """Build the driver without touching hardware. Refuse an input or a ramp that the instrument cannot have."""

    @property
    def identity(self) -> Mapping[str, Any]:
        """What the instrument has said of itself, as JSON values."""

    def read(self) -> Mapping[str, Measured]:
        """Take a reading of each of its quantities, by name, before `gain` and `offset` are applied."""

    def set(self, name: str, level: float) -> None:
        """Move the set point to this level. One that `ramps_by_itself` starts its ramp from the present reading."""

    def stop(self, name: str) -> str:
        """Leave the set point where its ramp has got to, and stop heating if the sensor has failed.

        It returns a sentence on anything that it did besides stopping the ramp, or "".
        """

    def diagnosis(self, name: str) -> str:
        """A sentence on why this quantity may not be reaching its set point, or ""."""

    def close(self) -> None:
        """Disconnect, and leave the set points as they are."""


class Surroundings(Protocol):
    """One model of all the environment's quantities on a bench: the entry point `simulated` in `labrc.environment`.

    It stands in for their instruments, lies behind their emulators, and gives the simulated device its temperature.
    """

    def begin(self, values: Mapping[str, float], memory: Any = None, trace: Any = None) -> None:
        """Start the model, with the quantities that `values` names at those values.

        Under --emulate, `memory` is a record that keeps the set points between runs, and `trace` gets the true values.
        """

    def value(self, name: str) -> float:
        """The true value of this quantity now, without its sensor's noise."""

    def readings(self, name: str, times: Any) -> Any:
        """What its sensor shows at these times on the bench's clock, as an array; NaN once the sensor has died."""

    def set(self, name: str, level: float, rate: float) -> None: ...

    def stop(self, name: str) -> None: ...
