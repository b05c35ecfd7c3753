"""Several devices on one bench: which terminals belong to which, and choosing one to work on.

A terminal with no `device` is common to all, as a lamp or a back gate is. It can be named by whoever works on any
device, but is never offered to a procedure that looks for an electrode.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from labrc.errors import Refused, WrongWiring, unknown
from labrc.shot.terminal import Terminal

Wirings = Mapping[str, Mapping[str, Terminal]]


def device_names(wirings: Wirings) -> list[str]:
    """The named devices, in the order of the bench file."""
    return list(dict.fromkeys(t.device for terminals in wirings.values() for t in terminals.values() if t.device))


class _SeenTerminals(dict[str, Terminal]):
    """The terminals that a run on one device may use, by name.

    Looking up another device's terminal raises a refusal that explains why, whichever procedure does it.
    """

    def __init__(self, terminals: Mapping[str, Terminal], refuse_others: Callable[[list[str]], None]) -> None:
        super().__init__(terminals)
        self._refuse_others = refuse_others

    def __missing__(self, name: str) -> Terminal:
        self._refuse_others([name])
        raise KeyError(name)


class DeviceChoice:
    """What is seen of a bench by someone who works on one device. With `device` None, that is everything.

    wirings: the device's own terminals and the common ones.
    """

    def __init__(self, wirings: Wirings, device: str | None, bench: str) -> None:
        self.device = None if device is None else str(device)
        self.wirings = wirings
        self._of_others: dict[str, str | None] = {}
        if self.device is None:
            return
        if not (names := device_names(wirings)):
            raise Refused(
                f"The bench {bench} names no devices, so there is no device {self.device!r} to choose. Give its "
                "terminals the key `device`, name another bench, or leave --device out.",
                parameter="device",
            )
        if self.device not in names:
            raise unknown("device", self.device, names, parameter="device")
        seen, every = (self.device, None), [pair for terminals in wirings.values() for pair in terminals.items()]
        self._of_others = {name: terminal.device for name, terminal in every if terminal.device not in seen}
        self.wirings = {
            wiring: _SeenTerminals({name: t for name, t in terminals.items() if t.device in seen}, self.refuse_others)
            for wiring, terminals in wirings.items()
        }

    def owns(self, terminal: Terminal) -> bool:
        """Whether a procedure may take this terminal without being given its name."""
        return self.device in (None, terminal.device)

    def refuse_others(self, names: Iterable[str]) -> None:
        """Refuse a terminal of another device."""
        for name in names if self._of_others else ():
            if other := self._of_others.get(name):
                raise WrongWiring(
                    f"Terminal {name!r} belongs to device {other!r}, and this run works on device {self.device!r}. "
                    f"Name one of its own terminals, or choose --device {other}."
                )
