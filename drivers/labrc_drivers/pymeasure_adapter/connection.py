"""The connection to an instrument through the PyMeasure class that the bench file names.

The class is imported on connecting and nowhere else: run files store bench files, and reading one must import nothing.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from labrc import Refused, Sense, Setup
from labrc_drivers.pymeasure_adapter.keithley import Meter
from labrc_drivers.pymeasure_adapter.properties import Property, Test, Value
from labrc_drivers.visa import Link, parse_identity


class Connection:
    """The link to an instrument, through its PyMeasure class.

    While a link was lost the instrument may have been restarted, so what was set is forgotten with each new one.

    has_errors: whether it is asked for its errors after every setting.
    is_set_up:  whether it has been given the bench file's `setup`.
    senses:     what each terminal has been configured for.
    """

    def __init__(self, setup: Setup) -> None:
        self.name, self.settings = setup.name, setup.settings
        self.link: Link[Any] = Link(repr(self.name), setup, self._opener, self._identify)
        self.meter = Meter(self.link.label, None, {}, False)
        self.has_errors = self.is_set_up = False
        self.senses: dict[str, Sense] = {}

    @contextmanager
    def talking(self) -> Iterator[None]:
        with self.link.talking() as instrument:
            if self.meter.instrument is not instrument:
                self.meter = Meter(self.link.label, instrument, self.settings.setup, self.has_errors)
                self.forget()
            yield

    def forget(self) -> None:
        self.senses, self.is_set_up = {}, False

    def find(self, path: str, *, methods: bool = False) -> Property:
        return Property(self.link.label, self.link.instrument, path, methods=methods)

    def put(self, path: str, value: Value, accepts: Test | None = None) -> None:
        """Set a property, unless the class would change the value."""
        setting = self.find(path)
        setting.check(value, accepts)
        setting.put(value, self.has_errors)

    def set_up(self) -> None:
        self.meter.prepare()
        for path, value in self.settings.setup.items():
            self.put(path, value)
        for path, value in self.settings.setup.items():  # only now, since one setting may undo another
            self.find(path).confirm(value)
        self.is_set_up = True

    def instrument_class(self) -> Any:
        from pymeasure.instruments import Instrument

        settings = self.settings
        module, _, class_name = settings.class_name.rpartition(".")
        try:
            kind = getattr(importlib.import_module(module), class_name, None)
        except ImportError:
            kind = None
        if not (isinstance(kind, type) and issubclass(kind, Instrument)):
            raise Refused(f"[instruments.{self.name}]: {settings.class_name} is no PyMeasure instrument. Correct it.")
        return kind

    def _opener(self) -> Callable[[str], Any]:
        kind, settings = self.instrument_class(), self.settings
        options = {"timeout": round(1000 * settings.timeout), **settings.options}
        return lambda library: kind(settings.address, **{"visa_library": library, **options})

    def _identify(self, instrument: Any) -> dict[str, str]:
        from pymeasure.instruments import SCPIMixin

        asks = self.settings.check_errors
        self.has_errors = asks and bool(instrument.SCPI or isinstance(instrument, SCPIMixin))
        if not (self.has_errors or (asks and Property(self.link.label, instrument, "id").query == "*IDN?")):
            return {"model": instrument.name}
        instrument.write("*IDN?")
        # An answer that came too late for an earlier question must not be taken for the next one's.
        answer = next(filter(_is_identity, (instrument.read().strip() for _ in range(3))), "")
        if self.has_errors:
            instrument.check_errors()
        serial = parse_identity(answer).get("serial", "")
        return {"model": answer} | ({"serial": serial} if serial.strip("0") else {})  # 0 stands for none


def _is_identity(answer: str) -> bool:
    return answer[:1].isalpha() and "," in answer
