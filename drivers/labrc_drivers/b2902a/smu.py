"""The B2900 as a PyMeasure instrument, which has none for this family."""

from __future__ import annotations

import re
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymeasure.instruments import Channel, Instrument, SCPIMixin

from labrc import InstrumentError
from labrc_drivers.b2902a.model import B2900Model, model_with
from labrc_drivers.smu import Quantity
from labrc_drivers.visa import clear_if_possible, connection_options

_IDLE = {1: 18, 2: 1152}  # bits of :STAT:OPER:COND? that are set while both trigger machines of a channel are idle
_UNKNOWN_HEADER = -113
_NOT_A_NUMBER = 9e37  # it sends 9.91e37 for no data
_STALE_LINES = 10_000  # a late binary block holds many line feeds


def channel_list(channels: Sequence[int]) -> str:
    return f"(@{','.join(map(str, channels))})"


class SourceMeasureChannel(Channel):
    """The queries of one channel, as PyMeasure properties."""

    aperture = Channel.measurement(":SENS{ch}:CURR:APER?", "Get the integration time in s.")
    holds_last = Channel.measurement(
        ":SOUR{ch}:FUNC:TRIG:CONT?", "Get whether the output stays at a list's last value.", get_process=bool
    )
    source_mode = Channel.measurement(":SOUR{ch}:FUNC:MODE?", "Get what it sources: VOLT or CURR.")
    off_mode = Channel.measurement(":OUTP{ch}:OFF:MODE?", "Get what an output that is off does: NORM, ZERO or HIZ.")
    low = Channel.measurement(":OUTP{ch}:LOW?", "Get whether the low terminal is grounded or floats: GRO or FLO.")
    filter_time = Channel.measurement(":OUTP{ch}:FILT:TCON?", "Get the time constant of the source's filter, in s.")
    timer = Channel.measurement(":TRIG{ch}:TRAN:TIM?", "Get the length of a list's steps, in s.")
    pulse_width = Channel.measurement(":SOUR{ch}:PULS:WIDT?", "Get the width of its pulses in pulse mode, in s.")
    senses_remotely = Channel.measurement(":SENS{ch}:REM?", "Get whether it uses four wires.", get_process=bool)
    is_on = Channel.measurement(":OUTP{ch}?", "Get whether the output is on.", get_process=bool)

    def compliance(self, sensed: Quantity) -> float:
        return float(self.ask(f":SENS{{ch}}:{sensed}:PROT?"))

    def in_compliance(self, sensed: Quantity) -> bool:
        """Whether that quantity is at its limit now."""
        return bool(float(self.ask(f":SENS{{ch}}:{sensed}:PROT:TRIP?")))

    def sense_range(self, sensed: Quantity) -> float:
        return float(self.ask(f":SENS{{ch}}:{sensed}:RANG?"))

    def source_range(self, forced: Quantity) -> float:
        return float(self.ask(f":SOUR{{ch}}:{forced}:RANG?"))

    def level(self, forced: Quantity) -> float:
        """The fixed level, which is a setting and no measurement."""
        return float(self.ask(f":SOUR{{ch}}:{forced}?"))

    def list_points(self, forced: Quantity) -> float:
        return float(self.ask(f":SOUR{{ch}}:LIST:{forced}:POIN?"))


class KeysightB2900(SCPIMixin, Instrument):
    """A B2901, B2902, B2910, B2911 or B2912 that sources lists. `timeout` is in seconds."""

    ch_1 = Instrument.ChannelCreator(SourceMeasureChannel, 1)
    ch_2 = Instrument.ChannelCreator(SourceMeasureChannel, 2)
    line_frequency = Instrument.measurement(":SYST:LFR?", "Get the mains frequency that it assumes, in Hz.")
    seconds_since_start = Instrument.measurement(":SYST:TIME:TIM:COUN?", "Get the time since the last start, in s.")
    interlock_open = Instrument.measurement(
        ":SYST:INT:TRIP?", "Get whether the interlock holds the outputs under 42 V.", get_process=bool
    )

    def __init__(self, adapter: Any, name: str = "Keysight B2900", backend: str = "", timeout: float = 3.0) -> None:
        super().__init__(adapter, name, **connection_options(adapter, backend, timeout))

    def identify(self) -> str:
        """The reply to *IDN?.

        The query follows a random number that the instrument has to repeat, so that replies to earlier queries are
        passed over.
        """
        link = self.adapter.connection
        clear_if_possible(self)
        mark = 1 + secrets.randbelow(255)
        self.write(f"*ESE {mark};*ESE?;*IDN?")
        for _ in range(_STALE_LINES):
            if reply := re.fullmatch(rb"\+?%d;(.*?)\s*" % mark, link.read_raw()):
                return reply[1].decode("latin-1")
        raise ValueError("it never answered *IDN?")

    def ask_if_known(self, query: str) -> str:
        """The reply to a query, or "" if the query is rejected.

        A rejected query gets no reply, so it is sent after one that is always answered.
        """
        return str(self.ask(f"*ESE?;{query}")).partition(";")[2].strip()

    def ask_model(self, name: str) -> B2900Model:
        """Ask for its limits, which differ within the family. For one that it does not tell, a B2902A's is taken."""
        queries = {
            "most_volts": ":SOUR1:VOLT? MAX",
            "most_amperes": ":SENS1:CURR:PROT? MAX",
            "lowest_range": ":SENS1:CURR:RANG? MIN",
            "shortest_timer": ":TRIG1:TRAN:TIM? MIN",
        }
        replies = {key: self.ask_if_known(query) for key, query in queries.items()}
        return model_with(name, **{key: float(reply) for key, reply in replies.items() if reply})

    def apply(self, *commands: str, unless_unknown: bool = False) -> None:
        """Send settings, and raise if the error queue then holds anything.

        The query goes in the same packet, which saves a round trip, but on its own line, which an error cannot void.
        `unless_unknown` lets a command pass that this model does not have.
        """
        errors = self.ask("\n".join([*commands, ":SYST:ERR:ALL?"])).strip()
        if int(errors.partition(",")[0]) not in (0, _UNKNOWN_HEADER if unless_unknown else 0):
            sent = "; ".join(command if len(command) < 60 else f"{command[:56]} ..." for command in commands)
            raise InstrumentError(f"The B2900 reported {errors} after: {sent}. Check the bench file against its model.")

    def is_idle(self, channels: Sequence[int]) -> bool:
        mask = sum(_IDLE[channel] for channel in channels)
        return int(self.ask(":STAT:OPER:COND?")) & mask == mask

    def fetch(self, channels: Sequence[int]) -> NDArray[np.float64]:
        """The last run as (readings, channels, 4): voltage, current, time stamp, status. It blocks unless idle."""
        return _as_table(self._ask_block(f":FETC:ARR? {channel_list(channels)}"), len(channels))

    def fetch_and_start(self, channels: Sequence[int], commands: Sequence[str]) -> NDArray[np.float64]:
        """Send these commands, `fetch`, and start the next run. It is all one line, which is carried out whole."""
        listed = channel_list(channels)
        return _as_table(
            self._ask_block(";".join([*commands, f":FETC:ARR? {listed};:INIT:ALL {listed}"])), len(channels)
        )

    def fetch_from(self, channels: Sequence[int], first: int) -> NDArray[np.float64]:
        """As `fetch`, but from the reading `first` on, as far as every channel has got. It may block unless idle.

        An offset past the last reading is an error, so it asks from the one before, which it has had already.
        """
        tables = [self._ask_block(f":SENS{c}:DATA? {max(first - 1, 0)}") for c in channels]
        rows = [table[: len(table) // 4 * 4].reshape(-1, 4) for table in tables]
        count = min(int(np.isfinite(each[:, 2]).sum()) for each in rows)
        return np.stack([each[bool(first) : count] for each in rows], axis=1)

    def gives_readings_while_busy(self, channels: Sequence[int]) -> bool:
        """Whether each of these busy channels gives its readings so far, and is still busy afterwards.

        It may also wait, give nothing, or reject the query and send no reply. So the query stands between two that are
        always answered, and the reply is text, which has no length to be waited for.
        """
        self.apply(":FORM ASC")
        try:
            for channel in channels:
                _, *data = self.ask(f"*ESE?;:SENS{channel}:DATA? 0;*ESE?").split(";")
                stamps = data[0].split(",")[2::4] if len(data) == 2 else []
                if not (stamps and abs(float(stamps[0])) < _NOT_A_NUMBER and not self.is_idle([channel])):
                    return False
            return True
        finally:
            self.write(":FORM REAL,64")

    def measure(self, quantity: Quantity, channel: int) -> float:
        """What is really at the output now. It erases the readings of the last run."""
        return float(self._ask_block(f":MEAS:{quantity}? (@{channel})")[0])

    def _ask_block(self, query: str) -> NDArray[np.float64]:
        self.write(query)
        mark, digits = self.read_bytes(2).decode("latin-1")
        if mark != "#":
            raise ValueError("its readings were not a binary block")
        payload = self.read_bytes(int(self.read_bytes(int(digits))) + 1)[:-1]
        return np.frombuffer(payload, ">f8").astype(float)


def _as_table(numbers: NDArray[np.float64], channels: int) -> NDArray[np.float64]:
    table = numbers.reshape(-1, channels, 4)
    return table[: np.isfinite(table[:, :, 2]).all(axis=1).sum()]  # it pads with NaN after an abort
