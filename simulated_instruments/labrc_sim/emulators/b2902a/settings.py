"""The B2902A's settings, with their bounds, their defaults after *RST, and the ties between them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from labrc_sim.emulators.b2902a.channel import ACTION_NODES, SOURCE_REACH
from labrc_sim.emulators.b2902a.instrument import EmulatedB2902A
from labrc_sim.emulators.b2902a.readings import REACH
from labrc_sim.emulators.b2902a.triggers import ENDLESS, MAX_ACTIONS
from labrc_sim.emulators.scpi.grammar import Choice, Kind, Number, Range, ScpiError, Switch, Text, only, short

MAX_LIST = 2500
FUNCTIONS = ("VOLTage", "CURRent", "RESistance")
SOURCE_SECONDS = 0.019  # a level, range, mode or short list, in a log of a B2912A's USB traffic
_APERTURES = 8e-6, 2.0
_LINES = (*(f"EXT{pin}" for pin in range(1, 15)), "INT1", "INT2", "LAN")
_SIGNALS, _TRIGGER_SOURCES = Choice(*_LINES), Choice("AINT", "TIMer", "BUS", *_LINES)


class _Count(Number):
    def parse(self, text: str) -> float:
        return ENDLESS if text.upper() in ("INF", "INFINITY", str(ENDLESS)) else super().parse(text)


def declare_settings(smu: EmulatedB2902A) -> None:
    """Declare all the settings of the B2900 on an emulator."""
    for quantity in FUNCTIONS[:2]:
        _source(smu, quantity)
        _staircase(smu, quantity)
        _sense(smu, quantity)
    _apertures(smu)
    _triggers(smu)
    for side, root in (("source", "[:SOURce#]"), ("sense", ":SENSe#")):
        smu.setting(f"{root}:WAIT[:STATe]", f"{side}.wait.on", Switch(True))
        smu.setting(f"{root}:WAIT:AUTO", f"{side}.wait.auto", Switch(True))
        smu.setting(f"{root}:WAIT:GAIN", f"{side}.wait.gain", Number(1.0, 0, 100))
        smu.setting(f"{root}:WAIT:OFFSet", f"{side}.wait.offset", Number(0.0, 0, 1))

    def only_when_off(channel: int, low: str) -> None:
        if smu.values[channel]["output"] and low != smu.values[channel]["low"]:
            raise ScpiError(-221)

    def check_off_mode(channel: int, mode: str) -> None:
        values = smu.values[channel]
        if values["output"] and mode != values["off_mode"] and "off_mode_needs_output_off" in smu.assumed:
            raise ScpiError(-221)

    def only_when_stopped(channel: int, _points: int) -> None:
        if smu.values[channel]["trace.control"] != "NEV":
            raise ScpiError(-221)

    smu.setting("[:SOURce#]:FUNCtion:MODE", "source", Choice(*FUNCTIONS[:2]), smu.change_source, SOURCE_SECONDS)
    smu.setting(":OUTPut#[:STATe]", "output", Switch(False), smu.switch, 0.042)
    smu.setting(":OUTPut#:LOW", "low", Choice("GROund", "FLOat"), only_when_off)
    smu.setting(":OUTPut#:OFF:MODE", "off_mode", Choice("NORMal", "ZERO", "HIZ"), check_off_mode)
    smu.setting(":TRACe#:POINts", "trace.points", Number(MAX_ACTIONS, 1, MAX_ACTIONS), only_when_stopped)
    for pattern, (key, kind) in _PLAIN.items():
        smu.setting(pattern, key, kind)
    for pattern, kind in _IDLE.items():
        smu.setting(pattern, pattern, kind)


_PLAIN: dict[str, tuple[str, Kind]] = {
    "[:SOURce#]:FUNCtion[:SHAPe]": ("shape", Choice("DC", "PULSe")),
    "[:SOURce#]:FUNCtion:TRIGgered:CONTinuous": ("continuous", Switch(False)),
    "[:SOURce#]:PULSe:WIDTh": ("pulse.width", Number(50e-6, 50e-6, 1e5)),
    "[:SOURce#]:PULSe:DELay": ("pulse.delay", Number(0.0, 0, 99999.9)),
    "[:SOURce#]:SWEep:POINts": ("sweep.points", Number(1, 1, MAX_LIST)),
    "[:SOURce#]:SWEep:RANGing": ("sweep.ranging", Choice("BEST", "FIXed", "AUTO")),
    "[:SOURce#]:SWEep:SPACing": ("sweep.spacing", Choice("LINear", "LOGarithmic")),
    "[:SOURce#]:SWEep:STAir": ("sweep.stair", Choice("SINGle", "DOUBle")),
    "[:SOURce#]:SWEep:DIRection": ("sweep.direction", Choice("UP", "DOWN")),
    ":SENSe#:REMote": ("remote", Switch(False)),
    ":OUTPut#:ON:AUTO": ("auto_on", Switch(True)),
    ":OUTPut#:OFF:AUTO": ("auto_off", Switch(False)),
    ":OUTPut#:FILTer[:LPASs][:STATe]": ("filter", Switch(True)),
    ":OUTPut#:FILTer[:LPASs]:TCONstant": ("filter.seconds", Number(5e-6, 5e-6, 5e-3, clamp=True)),
    ":FORMat:SREGister": ("register_format", Choice("ASCii", "BINary", "OCTal", "HEXadecimal")),
    ":OUTPut#:PROTection[:STATe]": ("protection", Switch(False)),
    ":FORMat:BORDer": ("byte_order", Choice("NORMal", "SWAPped")),
    ":TRACe#:FEED:CONTrol": ("trace.control", Choice("NEVer", "NEXT")),
    ":TRACe#:TSTamp:FORMat": ("trace.stamps", Choice("ABSolute", "DELTa")),
    ":SYSTem:TIME:TIMer:COUNt:RESet:AUTO": ("zero_at_start", Switch(True)),
}
# These are kept and reported, and change no reading.
_IDLE: dict[str, Kind] = {
    ":SENSe#:RESistance:MODE": Choice("MANual", "AUTO"),
    ":SENSe#:RESistance:OCOMpensated": Switch(False),
    ":SENSe#:RESistance:RANGe[:UPPer]": Number(2.0, 0, 2e8),
    ":SENSe#:RESistance:RANGe:AUTO": Switch(True),
    ":OUTPut#:HCAPacitance[:STATe]": Switch(False),
    ":OUTPut#:FILTer[:LPASs]:AUTO": Switch(False),
    ":OUTPut#:FILTer[:LPASs]:FREQuency": Number(31830.0, 31.83, 31830, clamp=True),
    "[:SOURce#]:TOUTput[:STATe]": Switch(False),
    "[:SOURce#]:TOUTput:SIGNal": _SIGNALS,
    ":SENSe#:TOUTput[:STATe]": Switch(False),
    ":SENSe#:TOUTput:SIGNal": _SIGNALS,
    ":TRACe#:FEED": Choice("SENSe"),
    ":CALCulate#:MATH:STATe": Switch(False),
    ":SYSTem:BEEPer:STATe": Switch(True),
    ":DISPlay:ENABle": Switch(True),
    ":DISPlay:VIEW": Choice("DUAL", "SINGle1", "SINGle2", "GRAPh", "ROLL"),
    ":DISPlay:DIGits": Number(7, 4, 7),
    ":DISPlay[:WINDow#]:TEXT:DATA": Text(),
    ":DISPlay[:WINDow#]:TEXT:STATe": Switch(False),
    ":STATus:OPERation:ENABle": Number(0, 0, 65535),
    ":STATus:QUEStionable:ENABle": Number(0, 0, 65535),
}


def _also_set(smu: EmulatedB2902A, key: str, value: Any) -> Callable[[int, Any], None]:
    return lambda channel, _: smu.values[channel].update({key: value})


def _source(smu: EmulatedB2902A, quantity: str) -> None:
    q, root = short(quantity), f"[:SOURce#]:{quantity}"
    level = Number(0.0, -smu.model.tops[q], smu.model.tops[q])
    ranges = Range(2.0 if q == "VOLT" else 1e-4, smu.model.ranges[q], SOURCE_REACH)

    def set_level(channel: int, value: float) -> None:
        values = smu.values[channel]
        if values[f"{q}.auto"]:
            values[f"{q}.range"] = ranges.holding(value)
        elif abs(value) > values[f"{q}.range"] * SOURCE_REACH:
            raise ScpiError(-222)
        if values["source"] == q:
            smu.set_level(channel, value)

    def set_range(channel: int, value: float) -> None:
        values = smu.values[channel]
        if abs(values[f"{q}.level"]) > value * SOURCE_REACH:
            raise ScpiError(-221)
        if values["output"] and q == values["source"] == "VOLT" and value != values["VOLT.range"]:
            smu.warn(channel, "changed its voltage range with the output on, which can overshoot by 250 mV")
        values[f"{q}.auto"] = False

    def store(channel: int, kept: list[float], arguments: list[str]) -> None:
        if not arguments or len(kept) + len(arguments) > MAX_LIST:
            raise ScpiError(-223 if arguments else -109)
        smu.values[channel][f"{q}.list"] = kept + [level.parse(text) for text in arguments]

    def listed(channel: int) -> list[float]:
        return smu.values[channel][f"{q}.list"]

    smu.setting(f"{root}[:LEVel][:IMMediate][:AMPLitude]", f"{q}.level", level, set_level, SOURCE_SECONDS)
    smu.setting(f"{root}[:LEVel]:TRIGgered[:AMPLitude]", f"{q}.triggered", level)
    smu.setting(f"{root}:MODE", f"{q}.mode", Choice("FIXed", "LIST", "SWEep"), seconds=SOURCE_SECONDS)
    smu.setting(f"{root}:RANGe", f"{q}.range", ranges, set_range, SOURCE_SECONDS)
    smu.setting(f"{root}:RANGe:AUTO", f"{q}.auto", Switch(True))
    smu.setting(f"{root}:RANGe:AUTO:LLIMit", f"{q}.floor", Range(smu.model.ranges[q][0], smu.model.ranges[q]))
    root = f"[:SOURce#]:LIST:{quantity}"
    smu.command(root, lambda c, given: store(c, [], given), lambda c, _: listed(c), SOURCE_SECONDS)
    smu.command(f"{root}:APPend", lambda c, given: store(c, listed(c), given), seconds=SOURCE_SECONDS)
    smu.command(f"{root}:POINts", query=lambda c, _: len(listed(c)))
    if "list_start_survives" in smu.assumed:
        smu.setting(f"{root}:STARt", f"{q}.list.start", Number(1, 1, MAX_LIST))


def _staircase(smu: EmulatedB2902A, quantity: str) -> None:
    """Declare the settings of a staircase sweep.

    Start, stop and points are kept. The step, centre and span are other ways to give them.
    """
    q, root = short(quantity), f"[:SOURce#]:{quantity}"
    level, width = (
        Number(0.0, -smu.model.tops[q], smu.model.tops[q]),
        Number(0.0, -2 * smu.model.tops[q], 2 * smu.model.tops[q]),
    )

    def span(channel: int) -> float:
        return smu.values[channel][f"{q}.stop"] - smu.values[channel][f"{q}.start"]

    def centre(channel: int) -> float:
        return smu.values[channel][f"{q}.start"] + span(channel) / 2

    def step(channel: int) -> float:
        points = smu.values[channel]["sweep.points"]
        return span(channel) / (points - 1) if points > 1 else 0.0

    def place(channel: int, middle: float, size: float) -> None:
        if abs(middle) + abs(size) / 2 > smu.model.tops[q]:
            raise ScpiError(-222)
        smu.values[channel].update({f"{q}.start": middle - size / 2, f"{q}.stop": middle + size / 2})

    def set_step(channel: int, arguments: list[str]) -> None:
        size = width.parse(only(arguments))
        if not size or not 0 <= (steps := span(channel) / size + 1e-9) < MAX_LIST:
            raise ScpiError(-221)
        values = smu.values[channel]
        values.update({"sweep.points": int(steps) + 1, f"{q}.stop": values[f"{q}.start"] + int(steps) * size})

    smu.setting(f"{root}:STARt", f"{q}.start", level)
    smu.setting(f"{root}:STOP", f"{q}.stop", level)
    smu.setting(f"{root}:POINts", "sweep.points", Number(1, 1, MAX_LIST))
    smu.command(f"{root}:STEP", set_step, lambda c, _: step(c))
    smu.command(f"{root}:CENTer", lambda c, given: place(c, level.parse(only(given)), span(c)), lambda c, _: centre(c))
    smu.command(f"{root}:SPAN", lambda c, given: place(c, centre(c), width.parse(only(given))), lambda c, _: span(c))


def _sense(smu: EmulatedB2902A, quantity: str) -> None:
    q, root = short(quantity), f":SENSe#:{quantity}[:DC]"
    usual, floor, least = (2.0, 0.2, 0.02) if q == "VOLT" else (1e-4, 1e-6, 1e-8)
    ranges = Range(usual, smu.model.ranges[q], REACH)

    def set_range(channel: int, arguments: list[str]) -> None:
        values = smu.values[channel]
        capped = min(ranges.parse(only(arguments)), ranges.holding(values[f"{q}.limit"]))
        values.update({f"sense.{q}.range": capped, f"sense.{q}.auto": False})

    def set_limit(channel: int, limit: float) -> None:
        values = smu.values[channel]
        if ranges.holding(limit) < values[f"sense.{q}.floor"] and "floor_blocks_compliance" in smu.assumed:
            raise ScpiError(-221)
        values[f"sense.{q}.range"] = min(values[f"sense.{q}.range"], ranges.holding(limit))
        values[f"{q}.sides"] = None

    def sides(channel: int) -> list[float]:
        values = smu.values[channel]
        return list(values.get(f"{q}.sides") or 2 * [values[f"{q}.limit"]])

    def set_side(side: int, channel: int, arguments: list[str]) -> None:
        """Set the compliance for one polarity. The ranges go by the larger of the two compliances."""
        both = sides(channel)
        both[side] = Number(usual, least, smu.model.tops[q]).parse(only(arguments))
        set_limit(channel, max(both))
        smu.values[channel].update({f"{q}.limit": max(both), f"{q}.sides": both})

    def check_floor(channel: int, lowest: float) -> None:
        if lowest > ranges.holding(smu.values[channel][f"{q}.limit"]):
            raise ScpiError(-221)

    smu.command(f"{root}:RANGe[:UPPer]", set_range)  # found before the setting below, which then serves the query
    smu.setting(f"{root}:RANGe[:UPPer]", f"sense.{q}.range", ranges)
    smu.setting(f"{root}:RANGe:AUTO", f"sense.{q}.auto", Switch(True))
    smu.setting(f"{root}:RANGe:AUTO:LLIMit", f"sense.{q}.floor", Range(floor, smu.model.ranges[q], REACH), check_floor)
    smu.setting(f"{root}:RANGe:AUTO:MODE", f"sense.{q}.manner", Choice("NORMal", "RESolution", "SPEed"))
    smu.setting(f"{root}:RANGe:AUTO:THReshold", f"sense.{q}.threshold", Number(90.0, 11, 100))
    smu.setting(f"{root}:PROTection[:LEVel][:BOTH]", f"{q}.limit", Number(usual, least, smu.model.tops[q]), set_limit)
    for side, node in enumerate(("POSitive", "NEGative") if "one_compliance" not in smu.assumed else ()):
        ask = partial(lambda side, channel, _: sides(channel)[side], side)
        smu.command(f"{root}:PROTection[:LEVel]:{node}", partial(set_side, side), ask)
    smu.command(f"{root}:PROTection:TRIPped", query=lambda c, _: smu.values[c]["source"] != q and smu.in_compliance(c))


def _apertures(smu: EmulatedB2902A) -> None:
    """Declare the settings of the integration time. One aperture serves all the functions of a channel."""
    mains = {"hertz": 50}  # which *RST leaves alone

    def set_mains(_channel: int, arguments: list[str]) -> None:
        if (hertz := Number(50, 50, 60).parse(only(arguments))) not in (50, 60):
            raise ScpiError(-224)
        mains["hertz"] = int(hertz)

    def parse_cycles(arguments: list[str]) -> float:
        low, high = (bound * mains["hertz"] for bound in _APERTURES)
        return Number(0.1, low, high, clamp=True).parse(only(arguments))

    def set_cycles(channel: int, arguments: list[str]) -> None:
        smu.values[channel].update({"aperture": parse_cycles(arguments) / mains["hertz"], "aperture.auto": False})

    def cycles(channel: int, arguments: list[str]) -> float:
        return parse_cycles(arguments) if arguments else smu.values[channel]["aperture"] * mains["hertz"]

    smu.command(":SYSTem:LFRequency", set_mains, lambda *_: mains["hertz"])
    for function in FUNCTIONS:
        root = f":SENSe#:{function}[:DC]"
        smu.setting(
            f"{root}:APERture", "aperture", Number(0.002, *_APERTURES, True), _also_set(smu, "aperture.auto", False)
        )
        smu.command(f"{root}:NPLCycles", set_cycles, cycles)
        for node in ("APERture", "NPLCycles"):
            smu.setting(f"{root}:{node}:AUTO", "aperture.auto", Switch(True))


def _triggers(smu: EmulatedB2902A) -> None:
    kinds: dict[str, tuple[str, Kind]] = {
        ":SOURce[:SIGNal]": ("source", _TRIGGER_SOURCES),
        ":TIMer": ("timer", Number(smu.model.shortest_timer, smu.model.shortest_timer, 1e5)),
        ":COUNt": ("count", _Count(1, 1, MAX_ACTIONS)),
        ":DELay": ("delay", Number(0.0, 0, 1e5)),
        ":BYPass": ("bypass", Choice("OFF", "ONCE")),
        ":TOUTput[:STATe]": ("out", Switch(False)),
        ":TOUTput:SIGNal": ("line", _SIGNALS),
    }

    def declare(pattern: str, keys: list[str], kind: Kind) -> None:
        def before(channel: int, value: Any) -> None:
            if keys[0].endswith("source") and smu.channel[channel].end > smu.now:
                raise ScpiError(-221)
            smu.values[channel].update(dict.fromkeys(keys, value))

        smu.setting(pattern, keys[0], kind, before)

    for layer, root in (("arm", ":ARM#"), ("trigger", ":TRIGger#")):
        for node, actions in ACTION_NODES.items():
            for leaf, (key, kind) in kinds.items():
                pattern = root + node + ("[:LAYer]" if layer == "arm" else "") + leaf
                declare(pattern, [f"{layer}.{action}.{key}" for action in actions], kind)
