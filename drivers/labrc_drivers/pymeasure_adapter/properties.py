"""The properties of a PyMeasure instrument, set so that no value is changed in silence.

Many of PyMeasure's setters clamp a value or round it, and the instrument then has no error to report. So a value is
checked twice: before it is sent, against what the class would make of it, and afterwards, by reading it back.
"""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from labrc import InstrumentError, Refused
from labrc.errors import unknown

Value = bool | int | float | str
Test = Callable[[float], bool]  # whether a number will do in place of the one that was asked for
_RANGE_REACH = 1.21  # no range serves for more than so many times its name
_RANGE_STEP = 10.6  # a range that is so many times a value is not the nearest one that holds it


class Property:
    """One property of an instrument or of one of its channels, by its path. It reaches nothing else.

    label: the instrument's name in messages.
    """

    def __init__(self, label: str, instrument: Any, path: str, *, methods: bool = False) -> None:
        from pymeasure.instruments.common_base import CommonBase

        owner, (*channels, attribute) = instrument, path.split(".")
        for channel in channels:
            parent, owner = owner, getattr(owner, channel, None)
            # Older classes, such as the Keithley 2600's, have channels of their own making that point back to them.
            if not (isinstance(owner, CommonBase) or getattr(owner, "instrument", None) is parent):
                raise Refused(f"{label} has no channel {channel!r}. Correct {path!r} in the bench file.")
        found: Any = inspect.getattr_static(owner, attribute, None)
        if attribute.startswith("_") or not (isinstance(found, property) or (methods and inspect.isfunction(found))):
            known = [name for name, member in inspect.getmembers_static(owner) if isinstance(member, property)]
            raise unknown(f"property of {label} named", attribute, known)
        self.label, self.instrument, self.path = label, instrument, path
        self.owner, self.attribute, self.definition = owner, attribute, found
        self.is_method = not isinstance(found, property)
        self._getter, self._setter = self._declared("fget"), self._declared("fset")
        self.query = self._getter.get("get_command", "")
        self.is_readable = bool(getattr(found, "fget", None)) and self.query is not None
        self.is_settable = bool(getattr(found, "fset", None)) and self._setter.get("set_command", "") is not None

    def beside(self, attribute: str) -> Property | None:
        """Another property of the same channel, if there is one and it can be read."""
        if not isinstance(inspect.getattr_static(self.owner, attribute, None), property):
            return None
        other = Property(self.label, self.instrument, ".".join([*self.path.split(".")[:-1], attribute]))
        return other if other.is_readable else None

    def get(self) -> Any:
        return getattr(self.owner, self.attribute)

    def put(self, value: Value, check_errors: bool) -> None:
        """Set the property, or call the method, and raise if that is refused.

        Asking for errors also waits until the instrument has carried the setting out.
        """
        try:
            if self.is_method:
                self.get()()
            else:
                setattr(self.owner, self.attribute, value)
            errors = self.instrument.check_errors() if check_errors else []
        except ValueError as error:
            errors = [[error]]
        if errors:
            said = (" ".join(f"{part:g}" if isinstance(part, float) else str(part) for part in e) for e in errors)
            raise self._refusal(value, "; ".join(said))

    def check(self, value: Value, accepts: Test | None = None) -> None:
        """Refuse a value that the class would not send as it is. Nothing is sent."""
        if not self.is_settable:
            raise Refused(f"{self.path} of {self.label} can be read but not set. Name another in the bench file.")
        if isinstance(value, bool | str):
            return
        if not (accepts or self._usual_test(value))(sent := self.as_sent(value)):
            raise InstrumentError(
                f"PyMeasure's class for {self.label} would turn {self.path} = {value:g} into {sent:g}. Ask for a value "
                "that it can send, or use another instrument."
            )

    def as_sent(self, value: float) -> float:
        """A number after the class's validator has clamped it and its command has rounded it."""
        if "validator" not in (setter := self._setter):
            return value
        try:
            valid = setter["validator"](value, setter["values"])
            processed = setter["set_process"](valid)
        except (ValueError, TypeError) as error:
            raise self._refusal(value, str(error)) from error
        if not isinstance(valid, int | float):
            return value
        if setter["map_values"]:
            # A range that is mapped by mistake, as a 2600's `measure_nplc`: its ends are sent as 0 and 1.
            if setter["validator"].__name__.endswith("_range") and not isinstance(setter["values"], Mapping | range):
                raise self._refusal(value, "PyMeasure's class cannot send a number to it, so leave that property out")
        elif field := re.search(r"%[-+ 0-9.]*[deEfgGi]", setter["set_command"]):
            with suppress(TypeError, ZeroDivisionError):
                return float(valid * (float(field[0] % processed) / processed))
        return float(valid)

    def confirm(self, value: Value, accepts: Test | None = None) -> None:
        """Refuse if the instrument says that it has another value."""
        if self.is_readable and not self.means(found := self.get(), value, accepts):
            raise InstrumentError(
                f"{self.label} has {self.path} = {found!r}, where {value!r} was set. Ask for a value that it has, and "
                "check that no other setting and no reading undoes this one."
            )

    def means(self, found: Any, value: Value, accepts: Test | None = None) -> bool:
        """Whether a reply stands for this value. Many come in the instrument's spelling, as VOLT for "voltage"."""
        found, wanted = _plain(found), _plain(value)
        if isinstance(wanted, bool):
            return not isinstance(found, str) and bool(found) == wanted
        if not isinstance(wanted, str):
            return isinstance(found, int | float) and (accepts or self._usual_test(wanted))(found)
        table = self._setter.get("values")
        codes = {_plain(key): _plain(code) for key, code in table.items()} if isinstance(table, Mapping) else {}
        if found in codes:  # two of the class's own names, which may be for one code
            return bool(codes[found] == codes.get(wanted, wanted))
        if isinstance(found, int | float):
            with suppress(ValueError):
                return found == float(codes.get(wanted, wanted))
        text = str(found)
        return text == codes.get(wanted) or (bool(text) and (wanted.startswith(text) or text.startswith(wanted)))

    def _usual_test(self, value: float) -> Test:
        if "range" in self.attribute.casefold():
            return range_for(value)
        return near(value, 0.02 if "nplc" in self.attribute.casefold() else 1e-3)

    def _declared(self, accessor: str) -> dict[str, Any]:
        """What was given to PyMeasure's `control`, with an instrument's own changes to a dynamic property."""
        function = getattr(self.definition, accessor, None)
        if not (inspect.isfunction(function) and function.__qualname__.startswith("CommonBase.control.")):
            return {}
        defaults = function.__defaults__ or ()
        names = function.__code__.co_varnames[: function.__code__.co_argcount][-len(defaults) :]
        prefix = f"{getattr(self.definition, 'prefix', '___')}{self.attribute}_"
        return {name: vars(self.owner).get(prefix + name, usual) for name, usual in zip(names, defaults, strict=True)}

    def _refusal(self, value: Value, reason: str) -> InstrumentError:
        return InstrumentError(
            f"{self.label} refused {self.path} = {value!r}: {reason}. Correct the bench file or the run."
        )


def near(value: float, share: float = 1e-3, margin: float = 0.0) -> Test:
    return lambda found: math.isclose(found, value, rel_tol=share, abs_tol=margin)


def range_for(least: float, asked: float | None = None) -> Test:
    """A test of whether a range holds `least` and is near `asked`.

    An instrument takes its nearest range that holds a value, so that need not be the value itself.
    """
    return lambda found: abs(least) / _RANGE_REACH <= abs(found) <= abs(asked or least) * _RANGE_STEP


def _plain(value: Any) -> Any:
    if not isinstance(value, str):
        return tuple(value) if isinstance(value, list) else value
    text = value.strip().strip("\"'").casefold()
    return {"on": True, "off": False}.get(text, text)
