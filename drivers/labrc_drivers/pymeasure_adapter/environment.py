"""Any PyMeasure instrument as a thermometer, a hygrometer, a lamp or a magnet: an instrument of the environment."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from labrc import Refused, Setup, instrument
from labrc.errors import unknown
from labrc.instrument import Measured
from labrc_drivers.pymeasure_adapter.connection import Connection
from labrc_drivers.pymeasure_adapter.driver import OVERFLOW, PyMeasureInstrument
from labrc_drivers.pymeasure_adapter.properties import near


class PyMeasureEnvironment:
    """A PyMeasure instrument that measures or sets a quantity of the environment.

    A quantity's `read` and `set` are names of its properties, which may lead through a channel.
    """

    Settings = PyMeasureInstrument.Settings
    Quantity = instrument.Quantity
    ramps_by_itself = False

    def __init__(self, setup: Setup, quantities: Mapping[str, instrument.Quantity]) -> None:
        self._connection, self._quantities = Connection(setup), quantities
        self.resources = (self._connection.link.resource,)
        for name, quantity in quantities.items():
            for given in [quantity.read, quantity.set][: 1 + quantity.has_set_point]:
                if not (isinstance(given, str) and all(part.isidentifier() for part in given.split("."))):
                    raise Refused(f'In [environment.{name}]: give a property of {setup.name!r}, such as "temperature".')

    def check_rehearsal(self) -> None:
        """Refuse a property that the class does not have, without connecting.

        Under --emulate a model stands in, so the names are looked for in the class. Only PyMeasure's own is imported.
        """
        connection = self._connection
        if connection.settings.class_name.startswith("pymeasure.instruments."):
            members = inspect.getmembers_static(connection.instrument_class())
            known = [name for name, member in members if isinstance(member, property)]
            for path in [each for q in self._quantities.values() for each in (q.read, q.set) if each]:
                if "." not in str(path) and path not in known:  # a channel may exist only once it is connected
                    raise unknown(f"property of {connection.name!r} named", str(path), known)

    @property
    def identity(self) -> Mapping[str, Any]:
        return self._connection.link.identity

    def read(self) -> dict[str, Measured]:
        connection, found = self._connection, dict[str, Measured]()
        with connection.talking():
            self._prepare()
            for name, quantity in self._quantities.items():
                value = connection.find(str(quantity.read)).get()
                is_number = isinstance(value, int | float) and abs(value) < OVERFLOW
                found[name] = float(value) if is_number else f"{quantity.read} of {connection.name!r} is {value!r}"
        return found

    def set(self, name: str, level: float) -> None:
        quantity = self._quantities[name]
        # An instrument may round a set point, by no more than half of what counts as having reached it.
        accepts = near(level, 1e-9, (quantity.tolerance or 0.0) / abs(quantity.gain) / 2)
        with self._connection.talking():
            self._prepare()
            self._connection.put(str(quantity.set), level, accepts)
            self._connection.find(str(quantity.set)).confirm(level, accepts)

    def stop(self, name: str) -> str:
        return ""  # the set point moves only when labrc moves it

    def diagnosis(self, name: str) -> str:
        return ""

    def close(self) -> None:
        self._connection.link.close()

    def _prepare(self) -> None:
        if not self._connection.is_set_up:
            for quantity in self._quantities.values():
                if quantity.has_set_point:
                    self._connection.find(str(quantity.set))
            self._connection.set_up()
