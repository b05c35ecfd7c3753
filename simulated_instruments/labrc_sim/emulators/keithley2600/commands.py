"""Every name of TSP that the emulator has, with its default and the values that it takes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from labrc_sim.emulators.keithley2600 import events
from labrc_sim.emulators.keithley2600.assumptions import LONGEST_LIST
from labrc_sim.emulators.keithley2600.buffers import COLUMNS, Buffer, Column
from labrc_sim.emulators.keithley2600.channel import MAINS_HERTZ, SOURCE_REACH, Channel
from labrc_sim.emulators.keithley2600.instrument import Emulated2600
from labrc_sim.emulators.keithley2600.lua import Names, RunTimeError, number
from labrc_sim.emulators.keithley2600.values import Check, between, one_of, truth
from labrc_sim.emulators.scpi.grammar import ScpiError

_MOST_COUNT, _DELAYS, _LEAST_MEAN_DELAY = 1_048_575, (8e-6, 1e5), 50e-6
_SWEEPING, _OVERRUN = 1 << 3, 1 << 10  # bits of a channel's operation status
_CHANNEL_CONSTANTS = {
    0: "OUTPUT_OFF OUTPUT_DCAMPS OUTPUT_NORMAL AUTORANGE_OFF AUTOZERO_OFF SENSE_LOCAL DISABLE SOURCE_IDLE DELAY_OFF "
    "LIMIT_AUTO FILTER_OFF REL_OFF FILL_ONCE",
    1: "OUTPUT_ON OUTPUT_DCVOLTS OUTPUT_ZERO AUTORANGE_ON AUTOZERO_ONCE SENSE_REMOTE ENABLE SOURCE_HOLD FILTER_ON",
    2: "OUTPUT_HIGH_Z AUTOZERO_AUTO ASYNC",
    -1: "DELAY_AUTO",
}
_SWITCH, _EVENT = one_of(0, 1), one_of(*events.EVENT_IDS)


def declare_commands(smu: Emulated2600) -> tuple[Names, dict[str, Any]]:
    """All the names that the instrument knows, and the value of each setting after a reset."""
    commands = _Commands(smu)
    return commands.names, commands.defaults


class _Commands:
    def __init__(self, smu: Emulated2600) -> None:
        self.smu, self.names, self.defaults = smu, Names(), dict[str, Any]()
        self._declare_common()
        self._declare_triggers()
        for channel in smu.channel.values():
            self._declare_source(channel)
            self._declare_meter(channel)
            self._declare_sweep(channel)
            for buffer in channel.buffers.values():
                self._declare_buffer(buffer)

    def _setting(self, name: str, default: Any, check: Check, then: Callable[[], object] | None = None) -> None:
        values = self.smu.settings

        def write(value: Any) -> None:
            values[name] = check(value)
            if then:
                then()

        self.defaults[name] = default
        self.names.getters[name], self.names.setters[name] = partial(values.__getitem__, name), write

    def _own(
        self, channel: Channel, key: str, default: Any, check: Check, then: Callable[[], Any] | None = None
    ) -> None:
        """Declare a setting of one channel, which cannot be changed while that channel sweeps."""

        def unless_sweeping(value: Any) -> Any:
            self.smu.require_idle(channel)
            return check(value)

        self._setting(f"{channel.name}.{key}", default, unless_sweeping, then)

    def _list(self, table: Any, check: Check) -> list[float]:
        if not (isinstance(table, list) and table):
            raise RunTimeError("a table of numbers was expected")
        if len(table) > LONGEST_LIST and "short_lists" in self.smu.assumed:
            raise ScpiError(-223)
        return list(map(check, table))

    def _declare_common(self) -> None:
        smu, names = self.smu, self.names

        def next_error() -> tuple[Any, ...]:
            error = smu.errors.pop(0) if smu.errors else None
            return (error.code, str(error), 20, 1) if error else (0, "Queue Is Empty", 0, 1)

        def delay(seconds: Any) -> None:
            end = smu.now + between(0, 1e5)(seconds)
            smu.wait(lambda: end)

        def length(table: Any) -> int:
            if not isinstance(table, list):
                raise RunTimeError("a table was expected")
            return len(table)

        names.functions |= {
            "print": smu.print,
            "printbuffer": smu.print_buffer,
            "reset": smu.reset,
            "delay": delay,
            "waitcomplete": lambda: smu.wait(smu.busy_until),
            "table.getn": length,
            "errorqueue.next": next_error,
            "errorqueue.clear": lambda: smu.errors.clear(),
            "display.clear": lambda: None,
            "display.settext": lambda _text: None,
        }
        names.getters["errorqueue.count"] = lambda: len(smu.errors)
        _, _, serial, revision = map(str.strip, smu.identity.split(","))
        names.constants("localnode", model=smu.model.name, serialno=serial, revision=revision, linefreq=MAINS_HERTZ)
        names.constants("format", ASCII=1, SREAL=2, REAL32=2, REAL=3, REAL64=3)
        names.constants("format", NORMAL=0, BIGENDIAN=0, NETWORK=0, SWAPPED=1, LITTLEENDIAN=1)
        self._setting("format.data", 1, one_of(1, 2, 3))
        self._setting("format.byteorder", 1, _SWITCH)
        self._setting("format.asciiprecision", 6, one_of(*range(1, 17)))
        self._setting("localnode.prompts", 0, _SWITCH)
        self._setting("localnode.showerrors", 0, _SWITCH)

    def _declare_triggers(self) -> None:
        smu, names = self.smu, self.names
        names.constants("trigger", EVENT_ID=events.BUS)
        names.getters["status.operation.instrument.trigger_timer.trigger_overrun.condition"] = lambda: (
            smu.events.overruns(smu.now)
        )
        for n, event in events.GENERATORS.items():
            names.constants(f"trigger.generator[{n}]", EVENT_ID=event)
            names.functions[f"trigger.generator[{n}].assert"] = partial(smu.fire, event)
        for n, event in events.BLENDERS.items():
            root = f"trigger.blender[{n}]"
            names.constants(root, EVENT_ID=event)
            names.functions[f"{root}.reset"] = partial(smu.restore_defaults, root)
            self._setting(f"{root}.orenable", False, truth)
            for place in range(1, 5):
                self._setting(f"{root}.stimulus[{place}]", 0, _EVENT)
        for n in events.TIMERS:
            self._declare_timer(n)

    def _declare_timer(self, n: int) -> None:
        smu, names, root = self.smu, self.names, f"trigger.timer[{n}]"

        def delays(table: Any) -> list[float]:
            if len(seconds := self._list(table, between(*_DELAYS))) > 1 and np.mean(seconds) < _LEAST_MEAN_DELAY:
                raise ScpiError(1102, "Parameter too small")
            return seconds

        def reset() -> None:
            smu.restore_defaults(root)
            smu.events.stop(n, smu.now)
            smu.plan()

        names.constants(root, EVENT_ID=events.TIMERS[n])
        self._setting(f"{root}.count", 1, between(0, _MOST_COUNT))
        self._setting(f"{root}.passthrough", False, truth)
        self._setting(f"{root}.stimulus", 0, _EVENT)
        self._setting(f"{root}.delaylist", [10e-6], delays, partial(smu.events.rewind, n))
        names.getters[f"{root}.delaylist"] = lambda: list(smu.settings[f"{root}.delaylist"])
        names.getters[f"{root}.delay"] = lambda: smu.settings[f"{root}.delaylist"][0]
        names.setters[f"{root}.delay"] = lambda seconds: names.setters[f"{root}.delaylist"]([seconds])
        names.functions |= {f"{root}.reset": reset, f"{root}.clear": partial(smu.events.clear, n)}

    def _declare_source(self, channel: Channel) -> None:
        smu, names, own = self.smu, self.names, partial(self._own, channel)
        names.constants(channel.name, **{n: value for value, text in _CHANNEL_CONSTANTS.items() for n in text.split()})
        names.functions[f"{channel.name}.reset"] = partial(smu.reset_channel, channel)
        follow = partial(smu.follow_settings, channel)
        own("source.func", 1, _SWITCH, follow)
        own("source.offmode", 0, one_of(0, 1, 2))
        own("source.offfunc", 1, _SWITCH)
        own("source.delay", 0.0, between(-1, 1e5))
        own("sense", 0, _SWITCH, follow)
        for fixed in ("source.highc", "source.limitp", "source.settling"):
            own(fixed, 0, one_of(0))
        self._setting(f"{channel.name}.source.output", 0, _SWITCH)
        names.setters[f"{channel.name}.source.output"] = lambda value: smu.switch(channel, one_of(0, 1, 2)(value))
        names.getters[f"{channel.name}.source.compliance"] = partial(smu.in_compliance, channel)
        names.getters[f"status.measurement.instrument.{channel.name}.condition"] = lambda: (
            smu.in_compliance(channel) << (channel.limited == "i")
        )

        def level(quantity: str, value: Any) -> float:
            channel.range_for(quantity, value := number(value))
            if quantity == channel.forced and channel["source.output"]:
                channel.check_level(abs(value))
            return value

        for quantity, steps in smu.model.ranges.items():
            limit = between(smu.model.least_limits[quantity], steps[-1] * SOURCE_REACH)
            own(f"source.level{quantity}", 0.0, partial(level, quantity), follow)
            own(f"source.limit{quantity}", {"v": 20.0, "i": 0.1}[quantity], limit, follow)
            own(f"source.offlimit{quantity}", {"v": 40.0, "i": 1e-3}[quantity], limit)
            own(f"trigger.source.limit{quantity}", 0.0, between(0, steps[-1] * SOURCE_REACH))
            for side in ("source", "measure"):
                automatic, holding = f"{side}.autorange{quantity}", partial(_range, channel, quantity)
                own(automatic, 1, _SWITCH)
                own(f"{side}.range{quantity}", steps[0], holding, partial(channel.__setitem__, automatic, 0))
                own(f"{side}.lowrange{quantity}", steps[0], holding)

    def _declare_meter(self, channel: Channel) -> None:
        smu, own = self.smu, partial(self._own, channel)

        def zero_once() -> None:
            if channel["measure.autozero"] == 1:
                channel["measure.autozero"], end = 0, smu.now + 2 * channel["measure.nplc"] / MAINS_HERTZ
                smu.wait(lambda: end)

        own("measure.nplc", 1.0, between(0.001, 25))
        own("measure.autozero", 2, one_of(0, 1, 2), zero_once)
        own("measure.delay", -1.0 if smu.model.name.startswith("263") else 0.0, between(-1, 1e5))
        own("measure.count", 1, between(1, events.ENDLESS))
        own("measure.interval", 0.0, between(0, 1e5))
        own("measure.filter.enable", 0, _SWITCH)
        own("measure.filter.count", 1, between(1, 100))
        for quantity in "vi":
            own(f"measure.rel.enable{quantity}", 0, one_of(0))
        self.defaults[f"{channel.name}.trigger.measure.targets"] = []

        def targets(quantities: str, buffers: tuple[Any, ...]) -> list[tuple[str, str]]:
            smu.require_idle(channel)
            if len(buffers) > len(quantities) or not all(isinstance(each, Column) for each in buffers):
                raise RunTimeError("a reading buffer was expected")
            return list(zip(quantities, [*(each.buffer.name for each in buffers), "", ""], strict=False))

        def measure(quantities: str, *buffers: Any) -> tuple[float, ...]:
            return smu.measure(channel, targets(quantities, buffers))

        def configure(quantities: str, *buffers: Any) -> None:
            channel["trigger.measure.targets"] = targets(quantities, buffers)

        for quantities in ("v", "i", "r", "iv"):
            self.names.functions[f"{channel.name}.measure.{quantities}"] = partial(measure, quantities)
            self.names.functions[f"{channel.name}.trigger.measure.{quantities}"] = partial(configure, quantities)

    def _declare_sweep(self, channel: Channel) -> None:
        smu, names, own = self.smu, self.names, partial(self._own, channel)
        root, letter = f"{channel.name}.trigger", channel.line[1]
        names.constants(root, ARMED_EVENT_ID=events.ARMED[letter], SWEEPING_EVENT_ID=events.SWEEPING[letter])
        own("trigger.count", 1, between(0, _MOST_COUNT))
        own("trigger.arm.count", 1, one_of(1))
        own("trigger.autoclear", 0, one_of(0))
        for layer in ("arm", "source", "measure", "endpulse"):
            own(f"trigger.{layer}.stimulus", 0, _EVENT)
        for layer, default in (("source", 0), ("endpulse", 1), ("endsweep", 0)):
            own(f"trigger.{layer}.action", default, _SWITCH)
        own("trigger.measure.action", 0, one_of(0, 1, 2))
        self.defaults[f"{root}.source.list"] = ["", []]

        def listed(quantity: str, table: Any) -> None:
            smu.require_idle(channel)
            most = smu.model.ranges[quantity][-1] * SOURCE_REACH
            channel["trigger.source.list"] = [quantity, self._list(table, between(-most, most))]

        def linear(quantity: str, first: Any, last: Any, points: Any) -> None:
            count = int(between(1, events.ENDLESS)(points))
            listed(quantity, np.linspace(number(first), number(last), count).tolist())

        for quantity in "vi":
            names.functions[f"{root}.source.list{quantity}"] = partial(listed, quantity)
            names.functions[f"{root}.source.linear{quantity}"] = partial(linear, quantity)
        names.functions[f"{root}.initiate"] = partial(smu.initiate, channel)
        names.functions[f"{channel.name}.abort"] = partial(smu.abort, channel)
        names.getters[f"status.operation.instrument.{channel.name}.condition"] = lambda: (
            _SWEEPING * channel.is_sweeping + _OVERRUN * (channel.overrun_at <= smu.now)
        )

    def _declare_buffer(self, buffer: Buffer) -> None:
        names, root = self.names, buffer.name

        def while_empty(key: str, default: Any, check: Check) -> None:
            def checked(value: Any) -> Any:
                if len(buffer.rows):
                    raise ScpiError(4900, "The reading buffer must be empty to change this attribute")
                return check(value)

            self._setting(f"{root}.{key}", default, checked)

        def tick(seconds: Any) -> float:
            return float(1e-6 * 2 ** math.ceil(math.log2(between(1e-6, 1e3)(seconds) * 1e6) - 1e-9))

        for key in ("appendmode", "collecttimestamps", "collectsourcevalues"):
            while_empty(key, 0, _SWITCH)
        while_empty("fillmode", 0, one_of(0))
        while_empty("timestampresolution", 1e-6, tick)
        self._setting(f"{root}.cachemode", 1, _SWITCH)
        names.getters |= {
            root: partial(Column, buffer, "readings"),
            **{f"{root}.{column}": partial(Column, buffer, column) for column in COLUMNS},
            f"{root}.n": lambda: len(buffer.rows),
            f"{root}.capacity": lambda: buffer.capacity,
        }
        names.functions[f"{root}.clear"] = buffer.clear
        names.functions[f"{root}.clearcache"] = buffer.clear_cache


def _range(channel: Channel, quantity: str, value: Any) -> float:
    return channel.range_for(quantity, number(value))
