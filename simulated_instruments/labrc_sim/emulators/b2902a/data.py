"""The B2902A's commands that choose, take and send readings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from labrc_sim.emulators.b2902a.channel import ACTIONS
from labrc_sim.emulators.b2902a.instrument import EmulatedB2902A
from labrc_sim.emulators.b2902a.readings import ELEMENTS, Floats
from labrc_sim.emulators.b2902a.settings import FUNCTIONS
from labrc_sim.emulators.b2902a.triggers import MAX_ACTIONS
from labrc_sim.emulators.scpi.grammar import Choice, Number, ScpiError, Text, only, short
from labrc_sim.emulators.scpi.instrument import Handler

_COLUMNS = [short(element) for element in ELEMENTS]
_NAMES = [short(function) for function in FUNCTIONS]
_TIME = _COLUMNS.index("TIME")
_STATISTICS: dict[str, Callable[..., Floats]] = {
    "MEAN": np.mean,
    "SDEV": np.std,
    "MIN": np.min,
    "MAX": np.max,
    "PKPK": np.ptp,
}
_NOT_A_NUMBER, _INFINITY = 9.91e37, 9.9e37  # in ASCII. Binary formats carry the real ones


class DataCommands:
    """Declares these commands on an emulator, and carries them out."""

    def __init__(self, smu: EmulatedB2902A) -> None:
        self.smu = smu
        self._declare_functions()
        smu.command(":FORMat[:DATA]", self._set_format, lambda *_: smu.values[1]["format"])
        smu.command(":FORMat:ELEMents:SENSe", self._set_elements, lambda *_: smu.values[1]["elements"])
        for element in (None, *ELEMENTS):
            node, name = (f":{element}[:DC]", short(element)) if element else ("", None)
            for shape, whole in (("[:SCALar]", False), (":ARRay", True)):
                smu.command(f":FETCh{shape}{node}", query=partial(self._fetch, name, whole))
                smu.command(f":READ{shape}{node}", query=partial(self._read, name, whole))
            if element is None or element in FUNCTIONS:
                smu.command(f":MEASure{node}", query=partial(self._measure, name))
        buffers: dict[str, Handler] = {
            ":SENSe#:DATA": self._part_of_run,
            ":SENSe#:DATA:LATest": lambda c, _: self._send([smu.channel[c].data(smu.now)[-1:]]),
            ":TRACe#:DATA": lambda c, given: self._part(self._trace(c), given),
            ":TRACe#:POINts:ACTual": lambda c, _: len(smu.channel[c].trace),
        }
        for pattern, answer in buffers.items():
            smu.command(pattern, query=partial(self._from_buffer, answer))
        smu.command(":TRACe#:CLEar", self._clear_trace)
        smu.setting(
            ":TRACe#:STATistic:FORMat", "trace.statistic", Choice("MEAN", "SDEViation", "MINimum", "MAXimum", "PKPK")
        )
        smu.command(":TRACe#:STATistic:DATA", query=self._statistic)

    def _declare_functions(self) -> None:
        smu = self.smu

        def named(arguments: list[str]) -> set[str]:
            if not arguments:
                raise ScpiError(-109)
            return {Choice(*FUNCTIONS).parse(Text().parse(text).upper().removesuffix(":DC")) for text in arguments}

        def change(new: Callable[[set[str], list[str]], Any]) -> Callable[[int, list[str]], None]:
            def write(channel: int, arguments: list[str]) -> None:
                chosen = new(set(smu.values[channel]["functions"]), arguments)
                smu.values[channel]["functions"] = [name for name in _NAMES if name in chosen]

            return write

        def on(channel: int) -> list[str]:
            return smu.values[channel]["functions"]

        def quoted(channel: int, state: bool) -> str:
            return ",".join(f'"{name}"' for name in _NAMES if (name in on(channel)) == state) or '""'

        root = ":SENSe#:FUNCtion"
        smu.command(f"{root}[:ON]", change(lambda was, given: was | named(given)), lambda c, _: quoted(c, True))
        smu.command(f"{root}:OFF", change(lambda was, given: was - named(given)), lambda c, _: quoted(c, False))
        smu.command(f"{root}[:ON]:ALL", change(lambda *_: _NAMES))
        smu.command(f"{root}:OFF:ALL", change(lambda *_: ()))
        smu.command(f"{root}[:ON]:COUNt", query=lambda c, _: len(on(c)))
        smu.command(f"{root}:STATe", query=lambda c, given: named([only(given)]) <= set(on(c)))

    def _set_format(self, _channel: int, arguments: list[str]) -> None:
        kind = Choice("ASCii", "REAL").parse(only(arguments[:1]))
        if (chosen := ",".join([kind, *arguments[1:]])) not in ("ASC", "REAL,32", "REAL,64"):
            raise ScpiError(-224)
        self.smu.values[1]["format"] = chosen

    def _set_elements(self, _channel: int, arguments: list[str]) -> None:
        if not arguments:
            raise ScpiError(-109)
        chosen = set(map(Choice(*ELEMENTS).parse, arguments))
        self.smu.values[1]["elements"] = [name for name in _COLUMNS if name in chosen]

    def _fetch(self, element: str | None, whole: bool, _channel: int, arguments: list[str]) -> bytes:
        smu = self.smu
        channels = [smu.channel[number] for number in smu.listed(arguments)]
        smu.wait(lambda: max(channel.machines["ACQ"].end for channel in channels))
        tables = [channel.data(smu.now)[0 if whole else -1 :] for channel in channels]
        return self._send(tables, [element] if element else [])

    def _read(self, element: str | None, whole: bool, channel: int, arguments: list[str]) -> bytes:
        self.smu.initiate(ACTIONS, arguments)
        self.smu.changed()
        return self._fetch(element, whole, channel, arguments)

    def _measure(self, element: str | None, channel: int, arguments: list[str]) -> bytes:
        smu = self.smu
        for number in smu.listed(arguments):
            if "measuring_switches_on" in smu.assumed:
                smu.switch_on_by_itself(number)
            functions = [*smu.values[number]["functions"], element or ""]
            smu.channel[number].measure_once(smu.now, smu.zero, functions)
        smu.changed()
        return self._fetch(element, False, channel, arguments)

    def _from_buffer(self, answer: Handler, channel: int, arguments: list[str]) -> Any:
        if "buffer_waits_for_list" in self.smu.assumed:
            self.smu.wait(lambda: self.smu.channel[channel].end)
        return answer(channel, arguments)

    def _trace(self, channel: int) -> Floats:
        table = np.array(self.smu.channel[channel].trace).reshape(-1, len(ELEMENTS))
        stamps = table[:, _TIME] - table[:1, _TIME]
        table[:, _TIME] = stamps if self.smu.values[channel]["trace.stamps"] == "ABS" else np.diff(stamps, prepend=0.0)
        return table

    def _statistic(self, channel: int, _arguments: list[str]) -> bytes:
        """The chosen statistic of the trace buffer, for each chosen element but the time and the status."""
        values, table = self.smu.values, self._trace(channel)
        chosen = [name for name in values[1]["elements"] if name not in ("TIME", "STAT")]
        if len(table):
            with np.errstate(invalid="ignore"):
                table = _STATISTICS[values[channel]["trace.statistic"]](table, axis=0)[None]
        return self._send([table], chosen)

    def _clear_trace(self, channel: int, _arguments: list[str]) -> None:
        if self.smu.values[channel]["trace.control"] != "NEV":
            raise ScpiError(-221)
        self.smu.channel[channel].trace = []

    def _part(self, table: Floats, arguments: list[str]) -> bytes:
        return self._send([table[slice(*_span(len(table), arguments))]])

    def _part_of_run(self, channel: int, arguments: list[str]) -> bytes:
        if not (run := self.smu.channel[channel].readings):
            return self._part(np.empty((0, len(ELEMENTS))), arguments)
        return self._send([run.table(*_span(run.done(self.smu.now), arguments))])

    def _send(self, tables: Sequence[Floats], elements: Sequence[str] = ()) -> bytes:
        """Format readings as a reply: the channels point by point, the shorter one padded with not-a-number."""
        values = self.smu.values[1]
        joined = np.full((max(1, *map(len, tables)), len(tables), len(ELEMENTS)), np.nan)
        for number, table in enumerate(tables):
            joined[: len(table), number] = table
        numbers = joined[..., [_COLUMNS.index(name) for name in elements or values["elements"]]].ravel()
        if values["format"] == "ASC":
            numbers = np.nan_to_num(numbers + 0.0, nan=_NOT_A_NUMBER, posinf=_INFINITY, neginf=-_INFINITY)
            return ",".join(f"{number:+.6E}" for number in numbers).encode()
        order, size = ">" if values["byte_order"] == "NORM" else "<", 4 if values["format"] == "REAL,32" else 8
        payload = numbers.astype(f"{order}f{size}").tobytes()
        return b"#%d%d%s" % (len(str(len(payload))), len(payload), payload)


def _span(length: int, arguments: list[str]) -> tuple[int, int]:
    """The start and the end of the readings that the optional arguments `offset,size` ask for in a buffer."""
    if len(arguments) > 2:
        raise ScpiError(-108)
    offset, *size = ["0" if text.upper() in ("STAR", "START") else text for text in arguments] or ["0"]
    first = int(Number(0, 0, max(length - 1, 0)).parse(offset))
    count = int(Number(1, 1, MAX_ACTIONS).parse(size[0])) if size else MAX_ACTIONS
    return first, min(first + count, length)
