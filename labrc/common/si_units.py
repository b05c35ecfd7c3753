"""The SI unit behind a unit as people write it.

Pint is not used here: it misreads headings in one letter case (PA as petaamperes, MV as megavolts), does not know Volts
or UA, and would add 0.25 s to a `labrc import` of 0.3 s.
"""

from __future__ import annotations

import unicodedata

_POWERS = {"f": -15, "p": -12, "n": -9, "u": -6, "μ": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9}
_SPELT_POWERS = {"pico": -12, "nano": -9, "micro": -6, "milli": -3, "": 0, "kilo": 3}
_SYMBOLS = {"V": "V", "A": "A", "s": "s", "S": "S", "Hz": "Hz", "F": "F", "W": "W", "Ω": "ohm"}
_SYMBOLS |= dict.fromkeys(("ohm", "ohms", "Ohm", "Ohms"), "ohm")  # the prefix keeps its case: mOhm is not MOhm
_WORDS = {"volt": "V", "amp": "A", "ampere": "A", "second": "s", "sec": "s", "ohm": "ohm"}
# A unit as (SI unit, multiplier, divisor). Dividing by 1000 is exact where multiplying by 0.001 is not.
_Scale = tuple[str, float, float]


def _scales(powers: dict[str, int], bases: dict[str, str], endings: tuple[str, ...]) -> dict[str, _Scale]:
    return {
        prefix + name + ending: (base, 10.0 ** max(power, 0), 10.0 ** max(-power, 0))
        for prefix, power in powers.items()
        for name, base in bases.items()
        for ending in endings
    }


PREFIXED_SYMBOLS = _scales(_POWERS, _SYMBOLS, ("",))
_ANY_CASE = _scales(_SPELT_POWERS | {"m": -3, "u": -6, "μ": -6, "n": -9}, _WORDS, ("", "s"))
_ANY_CASE |= _scales({"k": 3, "meg": 6, "mega": 6, "g": 9, "giga": 9}, {"ohm": "ohm", "ω": "ohm"}, ("", "s"))
_ANY_CASE |= dict.fromkeys(("min", "mins", "minute", "minutes"), ("s", 60.0, 1.0))
_ANY_CASE |= dict.fromkeys(("h", "hr", "hour", "hours"), ("s", 3600.0, 1.0))
# For headings in capitals or small letters throughout. No bench gives megavolts, so MV is mV there.
_RECASED = _scales(
    {prefix: power for prefix, power in _POWERS.items() if power <= 0}, {"v": "V", "a": "A", "s": "s"}, ("",)
)


def si_scale(unit: str, wanted: str = "") -> _Scale | None:
    """The SI unit behind `unit`, with the multiplier and divisor that convert to it; None if it is unknown.

    `wanted` is the SI unit that is expected. It settles what letter case leaves open, as S against s.
    """
    unit = unicodedata.normalize("NFKC", unit).strip()
    if unit in ("MOHM", "MOHMS"):  # in capitals, milliohms and megohms look the same
        return None
    recased = _RECASED.get(unit.casefold())
    if recased and (recased[0] == wanted or recased[0] != "s"):
        return recased
    return PREFIXED_SYMBOLS.get(unit) or _ANY_CASE.get(unit.casefold())
