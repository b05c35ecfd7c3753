"""A Lake Shore's tables in a bench file, its readings and its set points."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

import labrc
from labrc import Abilities, InstrumentError, Refused, Setup, instrument
from labrc.instrument import Experiments, Finding, Measured, Resistor
from labrc_drivers.lakeshore.connection import FASTEST, INPUTS, SLOWEST, ZERO_OF_UNIT, Connection, Loop

_CUT_OUT_MARGIN = 5.0  # K above the highest set point
_HEATER = ("off", "low", "medium", "high")
_BAD_READINGS = {
    128: "is over its range, as if a wire had broken",
    64: "reads zero, as if it were shorted",
    32: "is above the temperatures of its curve",
    16: "is below the temperatures of its curve",
    1: "gives no valid reading",
}
_CLOSED_LOOP = 1  # an output's mode


class LakeShore:
    """The driver of the Lake Shore 335 and 336 temperature controllers.

    It reads with the status of each sensor, and ramps with the controller's own ramp. It leaves the PID alone.
    """

    ramps_by_itself = True
    abilities = Abilities(diagnoses=True, experiments=True)

    class Settings(labrc.Settings):
        address: str = Field(
            description="Its VISA address: ASRL3::INSTR, GPIB0::12::INSTR or TCPIP::HOST::7777::SOCKET."
        )
        backend: str = Field("", description='The VISA library: "@py" for pyvisa-py, or "" for whichever is installed.')
        baud_rate: PositiveInt = Field(57600, description="Of its USB port.")
        timeout: PositiveFloat = Field(2.0, description="How long to wait for an answer, s.")

    class Quantity(instrument.Quantity):
        heater: Literal["low", "medium", "high"] | None = Field(
            None, description="The heater range for reaching a set point. By default the one that is switched on."
        )
        cut_out: PositiveFloat | None = Field(
            None,
            description="Above this temperature the controller switches its heaters off by itself. By default 5 K "
            "above the top of `range`, or the controller's own limit if that is lower.",
        )

    def __init__(self, setup: Setup, quantities: Mapping[str, LakeShore.Quantity]) -> None:
        self._quantities, self._controller = quantities, Connection(setup, self._check_model)
        self._label = self._controller.label
        self.resources = (self._controller.link.resource,)
        self._loop_inputs: dict[str, str] = {}  # the sensor of each loop that has been set
        self._last_kelvin: dict[str, float] = {}  # of each input
        for name, quantity in quantities.items():
            _check(name, quantity)

    @property
    def identity(self) -> Mapping[str, Any]:
        return self._controller.link.identity

    def read(self) -> dict[str, Measured]:
        own = {name: _input_of(quantity) for name, quantity in self._quantities.items()}
        found = self._sensors(*dict.fromkeys([*own.values(), *self._loop_inputs.values()]))
        # A loop may regulate on another sensor than the sample's, and a run then depends on both.
        loops = {name: trouble for name, each in self._loop_inputs.items() if isinstance(trouble := found[each], str)}
        return {name: found[each] for name, each in own.items()} | loops

    def set(self, name: str, level: float) -> None:
        """Give the loop this set point in kelvin, with the bench file's ramp from the present temperature.

        It first checks the sensors and the heater, and sets the cut-out. Every setting is read back.
        """
        quantity = self._quantities[name]
        loop, sensor, zero = self._loop(name)
        found = self._sensors(*dict.fromkeys([sensor, _input_of(quantity)]))
        present = [value for value in found.values() if not isinstance(value, str)]
        if len(present) < len(found):
            trouble = next(value for value in found.values() if isinstance(value, str))
            raise InstrumentError(f"{name} cannot be set, since {trouble}. Check that sensor.")
        (switched_on,) = self._controller.ask(f"RANGE? {loop}")
        if not (heater := _HEATER.index(quantity.heater) if quantity.heater else int(switched_on)):
            raise Refused(
                f"The heater of loop {loop} of {self._label} is off, so {name} would not follow its set point. "
                f'Switch it on there, or give [environment.{name}] a range such as heater = "low".'
            )
        for each in found:
            self._set_cut_out(name, each, max(level, *present))
        # A ramp may start from the old set point, however far that is from the temperature. So that goes first.
        self._hold_at(name, present[0] - zero)
        rate = _kelvin_per_minute(quantity)
        self._controller.tell(
            f"RAMP {loop},{int(rate < math.inf)},{min(rate, FASTEST):.1f}",
            f"RANGE {loop},{min(heater, self._ranges(loop))}",
        )
        ramp, switched_on = self._controller.ask(f"RAMP? {loop}", f"RANGE? {loop}")
        is_on, speed = map(float, ramp.split(","))
        self._confirm(rate == math.inf or (is_on and abs(abs(speed) - rate) < 0.05), f"a ramp of {rate:g} K/min", ramp)
        self._confirm(int(switched_on) == min(heater, self._ranges(loop)), "its heater range", switched_on)
        self._loop_inputs[name] = sensor
        self._controller.tell(f"SETP {loop},{level - zero:.3f}")
        (moving,), (low, high) = self._controller.ask(f"SETP? {loop}"), sorted([present[0], level])
        self._confirm(low - 0.01 <= float(moving) + zero <= high + 0.01, f"the set point {level:g} K", moving)

    def stop(self, name: str) -> str:
        loop, sensor, zero = self._loop(name)
        if is_blind := isinstance(self._sensors(sensor)[sensor], str):
            self._controller.tell(f"RANGE {loop},0")
            (answer,) = self._controller.ask(f"RANGE? {loop}")
            self._confirm(not int(answer), "the order to stop heating", answer)
        if sensor in self._last_kelvin:
            self._hold_at(name, self._last_kelvin[sensor] - zero)
        return "Its heater is switched off, since the loop has lost its sensor." * is_blind

    def diagnosis(self, name: str) -> str:
        if (loop := self._quantities[name].set) not in (1, 2):
            return ""
        if fault := self._heater_fault(loop):
            return fault
        heater, percent = map(float, self._controller.ask(f"RANGE? {loop}", f"HTR? {loop}"))
        if not heater:
            return "The controller has switched its heater off, as it does above its cut-out."
        return f"The heater is at {percent:.0f} % of its {_HEATER[int(heater)]} range."

    def diagnose(self, terminals: Mapping[str, Any]) -> Iterator[Finding]:
        """Report a heater that is open or shorted. A controller only notices that while the heater is switched on."""
        for name, quantity in self._quantities.items():
            if quantity.has_set_point and quantity.set in (1, 2) and (fault := self._heater_fault(quantity.set)):
                yield Finding(name, "problem", f"{fault} Check the heater's wires.")

    def experiments(self, resistor: Resistor) -> Experiments:
        from labrc_drivers.lakeshore.experiments import experiments

        inputs = sorted(set(map(_input_of, self._quantities.values())))
        loops = (partial(self._loop, name) for name, quantity in self._quantities.items() if quantity.has_set_point)
        return experiments(self._controller, inputs, next(loops, None))

    def close(self) -> None:
        self._controller.link.close()

    def _heater_fault(self, loop: Any) -> str:
        """A sentence on the fault of this loop's heater, or "" if it has none. Asking clears the fault."""
        fault = int(self._controller.ask(f"HTRST? {loop}")[0])
        return f"The controller reports that its heater is {'open' if fault == 1 else 'shorted'}." * bool(fault)

    def _loop(self, name: str) -> Loop:
        loop = self._quantities[name].set
        if self._controller.model() == "335":
            self._controller.ask("EMUL 0,0", "*ESR?", answers=1)  # it may be answering as an older model
        mode, number = map(int, self._controller.ask(f"OUTMODE? {loop}")[0].split(",")[:2])
        if mode != _CLOSED_LOOP or not 1 <= number <= len(INPUTS[self._controller.model()]):
            raise Refused(
                f"Output {loop} of {self._label} does not regulate on one of its inputs, so {name} cannot be set. "
                "Choose Closed Loop PID and a control input in its Output Setup."
            )
        sensor = INPUTS[self._controller.model()][number - 1]
        if (unit := self._controller.unit_of(sensor)) not in ZERO_OF_UNIT:
            raise Refused(
                f"Input {sensor} of {self._label} prefers sensor units, so a set point would be taken for volts or "
                "ohms. Choose kelvin in its Input Setup."
            )
        return Loop(int(loop), sensor, ZERO_OF_UNIT[unit])

    def _set_cut_out(self, name: str, sensor: str, hottest: float) -> None:
        quantity = self._quantities[name]
        own = float(self._controller.ask(f"TLIMIT? {sensor}")[0]) or math.inf
        limit = quantity.cut_out or min(own, max(quantity.range or ()) + _CUT_OUT_MARGIN)
        if hottest >= limit:
            raise Refused(
                f"{name} is at or would go to {hottest:.5g} K, and input {sensor} of {self._label} switches the heater "
                f"off at {limit:g} K. If the sample can bear more, give [environment.{name}] a higher `cut_out`."
            )
        self._controller.tell(f"TLIMIT {sensor},{limit:.1f}")
        (answer,) = self._controller.ask(f"TLIMIT? {sensor}")
        self._confirm(abs(float(answer) - limit) <= 0.5, "its cut-out", answer)

    def _hold_at(self, name: str, set_point: float) -> None:
        """Switch the ramp off, and hold the loop at this set point.

        Both go in one message, because a set point whose ramp is switched off jumps to where it was going.
        """
        loop = self._quantities[name].set
        self._controller.tell(f"RAMP {loop},0,{SLOWEST}", f"SETP {loop},{set_point:.3f}")
        (answer,) = self._controller.ask(f"SETP? {loop}")
        self._confirm(abs(float(answer) - set_point) < 0.01, "a set point", answer)

    def _sensors(self, *inputs: str) -> dict[str, Measured]:
        answers = self._controller.ask(*(f"{query}? {each}" for each in inputs for query in ("KRDG", "RDGST")))
        found: dict[str, Measured] = {}
        for sensor, kelvin, status in zip(inputs, map(float, answers[::2]), map(int, answers[1::2]), strict=True):
            if status or kelvin <= 0:
                trouble = next((text for bit, text in _BAD_READINGS.items() if status & bit), _BAD_READINGS[1])
                found[sensor] = f"input {sensor} of {self._label} {trouble}"
            else:
                found[sensor] = self._last_kelvin[sensor] = kelvin
        return found

    def _ranges(self, loop: Any) -> int:
        """The number of this output's highest heater range. Outputs 3 and 4 give a voltage, and are only off or on."""
        return 1 if loop in (3, 4) else len(_HEATER) - 1

    def _confirm(self, is_right: Any, what: str, answer: str) -> None:
        if not is_right:
            raise InstrumentError(f"{self._label} did not take {what}, and answers {answer!r}. Check its set-up.")

    def _check_model(self, model: str) -> None:
        for name, quantity in self._quantities.items():
            if _input_of(quantity) not in INPUTS[model] or int(quantity.set) > len(INPUTS[model]):
                raise Refused(f"[environment.{name}]: a Lake Shore 335 has only inputs A and B, and loops 1 and 2.")


def _input_of(quantity: instrument.Quantity) -> str:
    return str(quantity.read).upper()


def _kelvin_per_minute(quantity: instrument.Quantity) -> float:
    """The controller's nearest ramp that is no faster than the bench file's."""
    if quantity.rate == math.inf:
        return math.inf
    return min(math.floor(60 * quantity.rate / SLOWEST + 1e-6) * SLOWEST, FASTEST)


def _check(name: str, quantity: instrument.Quantity) -> None:
    if _input_of(quantity) not in list(INPUTS["336"]):
        problem = 'give `read` one of the inputs "A", "B", "C" or "D"'
    elif quantity.unit != "K" or quantity.gain != 1:
        problem = 'a Lake Shore gives kelvin, so give unit = "K" and no gain'
    elif quantity.has_set_point and not (type(quantity.set) is int and 1 <= quantity.set <= 4):
        problem = "give `set` the number of the control loop, from 1 to 4"
    elif quantity.has_set_point and _kelvin_per_minute(quantity) < 0.9 * 60 * quantity.rate:
        problem = (
            f"ramp = {quantity.rate:g} K/s is {60 * quantity.rate:.3g} K/min, and a Lake Shore ramps at "
            f"{SLOWEST:g} to {FASTEST:g} K/min, in steps of {SLOWEST:g}. Give one of those, in K/s"
        )
    else:
        return
    raise Refused(f"In [environment.{name}]: {problem}.")
