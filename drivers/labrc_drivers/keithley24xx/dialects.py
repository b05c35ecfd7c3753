"""All that differs between the 2400 and the 2450: their ranges, their commands, and what their status bits mean."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from labrc import InstrumentError
from labrc_drivers.smu.wire import Model, Quantity

if TYPE_CHECKING:
    from labrc_drivers.keithley24xx.connection import Connection, Value

OTHER: dict[Quantity, Quantity] = {"VOLT": "CURR", "CURR": "VOLT"}
REACH = 1.05  # a range serves up to so many times its name
QUICK_RANGE = 1e-6  # A. The 2450's lower ones take 50 ms or more to settle
MOST_VOLTS, MOST_AMPERES = 210.0, 1.05
_VOLTS = 0.2, 2.0, 20.0, 200.0
_AMPERES = 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0
_SWITCH_TO_SCPI = "Choose SCPI under MENU > System Settings > Command Set, and let it restart."


class Status(NamedTuple):
    """What the instrument says of one reading. `fault` is a reason to end the run."""

    over_range: bool
    in_compliance: bool
    fault: str = ""


class Dialect(ABC):
    """The commands of one model, for a voltage source or a current source.

    `forced` is the quantity that the instrument sources. It limits and measures the other.
    """

    model: ClassVar[Model]
    least_limits: ClassVar[Mapping[Quantity, float]]
    read_query: ClassVar[str]
    zero_once: ClassVar[str]  # measures the references that auto-zero would measure with every reading
    limit_reach: ClassVar[float] = REACH  # a compliance of up to so many times a range is set with that range fixed

    def range_for_limit(self, quantity: Quantity, limit: float) -> float:
        return replace(self.model, reach=self.limit_reach).range_holding(quantity, limit)

    @abstractmethod
    def check_model(self, smu: Connection, model: str) -> None:
        """Refuse an instrument that does not speak this dialect. It changes nothing."""

    @abstractmethod
    def limit_header(self, forced: Quantity) -> str: ...

    @abstractmethod
    def off_state_header(self, forced: Quantity) -> str: ...

    @abstractmethod
    def auto_zero_header(self, forced: Quantity) -> str: ...

    @abstractmethod
    def sensing(self, forced: Quantity, remote_sense: bool) -> dict[str, Value]:
        """The settings whose change switches the output off, or may disturb it."""

    @abstractmethod
    def plain_readings(self, forced: Quantity) -> dict[str, Value]:
        """The settings with which `read_query` gives one plain reading of the limited quantity, at once."""

    @abstractmethod
    def parse(self, answer: str, forced: Quantity) -> tuple[float, Status]:
        """The value and the status in a reply to `read_query`."""

    @abstractmethod
    def read_both(self, smu: Connection, forced: Quantity) -> tuple[float, float]:
        """Measure the volts and the amperes, and then go back to the settings of `plain_readings`."""

    @abstractmethod
    def live_level(self, smu: Connection, forced: Quantity) -> float | None:
        """Where an output that is on stands, found without moving it. None if the instrument cannot tell."""

    def prepare_live_reading(self, smu: Connection, forced: Quantity) -> None:
        """Give `plain_readings` to an output that must stay on."""
        smu.put_each(self.plain_readings(forced))

    def most_volts(self, smu: Connection) -> tuple[float, str]:
        """The voltage beyond which it will not go as it is set up, and the remedy."""
        answer = smu.ask(":SOUR:VOLT:PROT?").strip().upper().removeprefix("PROT")
        return float("inf" if answer == "NONE" else answer), "Raise its overvoltage protection"


class Dialect2400(Dialect):
    """The commands of the 2400 and the 2401."""

    model = Model("2400", MOST_VOLTS, MOST_AMPERES, _VOLTS, _AMPERES, REACH)
    least_limits = {"VOLT": 2e-4, "CURR": 1e-9}
    read_query = ":READ?"  # never :MEAS?, which puts the compliance back to its default
    zero_once = ":SYST:AZER:STAT ONCE"
    _OVER_RANGE, _COMPLIANCE, _OVERVOLTAGE, _RANGE_COMPLIANCE = 1, 8, 16, 1 << 16

    def check_model(self, smu: Connection, model: str) -> None:
        if model.partition("-")[0] not in ("2400", "2401"):
            remedy = 'Give driver = "keithley2450".' if model == "2450" else "Correct the address or the driver."
            raise InstrumentError(f"{smu.name} answers as a {model}, not as a 2400 or 2401. {remedy}")

    def limit_header(self, forced: Quantity) -> str:
        return f":SENS:{OTHER[forced]}:PROT"

    def off_state_header(self, forced: Quantity) -> str:
        return ":OUTP:SMOD"

    def auto_zero_header(self, forced: Quantity) -> str:
        return ":SYST:AZER:STAT"

    def sensing(self, forced: Quantity, remote_sense: bool) -> dict[str, Value]:
        return {":SYST:RSEN": remote_sense, ":SYST:GUAR": "CABL"}

    def plain_readings(self, forced: Quantity) -> dict[str, Value]:
        return {
            ":TRAC:FEED:CONT": "NEV",
            ":SENS:RES:MODE": "MAN",  # automatic ohms would take the source over
            ":SENS:FUNC:CONC": False,
            ":SENS:FUNC": f'"{OTHER[forced]}"',
            ":SENS:AVER:STAT": False,
            f":SOUR:{forced}:MODE": "FIX",
            ":SOUR:CLE:AUTO": False,
            ":SOUR:DEL": 0.0,
            ":SOUR:DEL:AUTO": False,
            ":ARM:SOUR": "IMM",
            ":ARM:COUN": 1,
            ":TRIG:SOUR": "IMM",
            ":TRIG:COUN": 1,
            ":TRIG:DEL": 0.0,
            ":FORM:DATA": "ASC",
            ":FORM:ELEM": "VOLT,CURR,STAT",
        }

    def parse(self, answer: str, forced: Quantity) -> tuple[float, Status]:
        """The value and the status in a reply to `read_query`.

        A fixed range under the compliance limits the source too, so such a reading has both flags.
        """
        volts, amperes, status = map(float, answer.split(","))
        bits = int(status)
        return amperes if forced == "VOLT" else volts, Status(
            bool(bits & (self._OVER_RANGE | self._RANGE_COMPLIANCE)),
            bool(bits & (self._COMPLIANCE | self._RANGE_COMPLIANCE)),
            "was held back by its overvoltage protection" * bool(bits & self._OVERVOLTAGE),
        )

    def read_both(self, smu: Connection, forced: Quantity) -> tuple[float, float]:
        smu.send(":SENS:FUNC:CONC ON", ':SENS:FUNC "VOLT"', ':SENS:FUNC "CURR"')
        volts, amperes, _ = map(float, smu.ask(self.read_query).split(","))
        smu.put_each({":SENS:FUNC:CONC": False, ":SENS:FUNC": f'"{OTHER[forced]}"'})
        return volts, amperes

    def live_level(self, smu: Connection, forced: Quantity) -> float | None:
        """The level setting, or None unless the source is in its fixed mode.

        After a sweep it may stand at any point of that, and every reading would begin by setting a level.
        """
        is_fixed = smu.has({":SOUR:FUNC": forced, f":SOUR:{forced}:MODE": "FIX"})
        return smu.number(f":SOUR:{forced}") if is_fixed else None


class Dialect2450(Dialect):
    """The commands of the 2450, in its SCPI command set."""

    model = Model("2450", MOST_VOLTS, MOST_AMPERES, (0.02, *_VOLTS), (1e-8, 1e-7, *_AMPERES), REACH)
    limit_reach = 1.06  # a compliance may be no less than 10.6 % of a fixed range
    least_limits = {"VOLT": 0.02, "CURR": 1.1e-9}
    read_query = ':READ? "defbuffer1",READ,SOURSTAT'
    zero_once = ":SENS:AZER:ONCE"
    _OVERVOLTAGE, _OVERHEATED, _LIMITED = 4, 16, 32
    _OVERFLOW, _INTERLOCK_VOLTS = 9.9e37, 21.0
    _LEVEL_SHARE = 1e-3  # of the source's range, by which a measured level may differ from its setting

    def check_model(self, smu: Connection, model: str) -> None:
        if model == "2400":
            raise InstrumentError(
                f'{smu.name} answers as a 2400. If it is one, give driver = "keithley2400". If it is a 2450, it is '
                f"emulating a 2400. {_SWITCH_TO_SCPI}"
            )
        if model != "2450":
            raise InstrumentError(f"{smu.name} answers as a {model}, not as a 2450. Correct the address or the driver.")
        if (language := smu.ask("*LANG?").strip()) != "SCPI":
            raise InstrumentError(
                f"{smu.name} has the command set {language}, and a new one takes a restart, which switches its output "
                f"off. Bring the output to 0 if it is on. {_SWITCH_TO_SCPI}"
            )

    def limit_header(self, forced: Quantity) -> str:
        return f":SOUR:{forced}:{'ILIM' if forced == 'VOLT' else 'VLIM'}"

    def off_state_header(self, forced: Quantity) -> str:
        return f":OUTP:{forced}:SMOD"

    def auto_zero_header(self, forced: Quantity) -> str:
        return f":SENS:{OTHER[forced]}:AZER"

    def sensing(self, forced: Quantity, remote_sense: bool) -> dict[str, Value]:
        return {f":SENS:{OTHER[forced]}:RSEN": remote_sense, f":SOUR:{forced}:HIGH:CAP": False}

    def plain_readings(self, forced: Quantity) -> dict[str, Value]:
        sensed = OTHER[forced]
        return {
            ":SENS:FUNC": f'"{sensed}"',
            f":SENS:{sensed}:UNIT": "AMP" if sensed == "CURR" else "VOLT",
            f":SENS:{sensed}:AVER": False,
            f":SENS:{sensed}:REL:STAT": False,
            f":CALC:{sensed}:MATH:STAT": False,
            ":SENS:COUN": 1,
            f":SOUR:{forced}:DEL": 0.0,
            f":SOUR:{forced}:DEL:AUTO": False,
            f":SOUR:{forced}:READ:BACK": False,  # it takes a second conversion
            ":FORM:DATA": "ASC",
            ":FORM:ASC:PREC": 9,
        }

    def parse(self, answer: str, forced: Quantity) -> tuple[float, Status]:
        value, status = map(float, answer.split(","))
        bits = int(status)
        faults = {self._OVERVOLTAGE: "was held back by its overvoltage protection", self._OVERHEATED: "is too hot"}
        fault = next((text for bit, text in faults.items() if bits & bit), "")
        return value, Status(not abs(value) < self._OVERFLOW, bool(bits & self._LIMITED), fault)

    def read_both(self, smu: Connection, forced: Quantity) -> tuple[float, float]:
        smu.put({f":SOUR:{forced}:READ:BACK": True})
        source, reading = map(float, smu.ask(':READ? "defbuffer1",SOUR,READ').split(","))
        smu.put({f":SOUR:{forced}:READ:BACK": False})
        return (source, reading) if forced == "VOLT" else (reading, source)

    def live_level(self, smu: Connection, forced: Quantity) -> float | None:
        """Measure the level by source read-back, since the setting need not show where a sweep has left the output."""
        self.prepare_live_reading(smu, forced)
        smu.put({f":SOUR:{forced}:READ:BACK": True})
        measured, setting = float(smu.ask(':READ? "defbuffer1",SOUR')), smu.number(f":SOUR:{forced}")
        smu.put({f":SOUR:{forced}:READ:BACK": False})
        margin = self._LEVEL_SHARE * smu.number(f":SOUR:{forced}:RANG")
        return setting if abs(measured - setting) <= margin else measured

    def prepare_live_reading(self, smu: Connection, forced: Quantity) -> None:
        """Give `plain_readings` to an output that must stay on, with the same number of wires as it has now.

        Each function has its own choice of two or four wires, and a change of that switches the output off.
        """
        active = smu.ask(":SENS:FUNC?").strip().strip('"').removesuffix(":DC")
        if active != OTHER[forced]:
            smu.put({f":SENS:{OTHER[forced]}:RSEN": smu.number(f":SENS:{active}:RSEN")})
        super().prepare_live_reading(smu, forced)

    def most_volts(self, smu: Connection) -> tuple[float, str]:
        protection = super().most_volts(smu)
        is_closed = smu.number(":OUTP:INT:TRIP")
        return protection if is_closed else min(protection, (self._INTERLOCK_VOLTS, "Close its interlock"))
