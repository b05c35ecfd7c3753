"""Choosing terminals and biases for the procedures that run on any bench."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from labrc import Bench, Refused, Sense, Terminal, WrongWiring

_GENTLE_VOLTS, _GENTLE_AMPERES = 0.1, 1e-6


def in_any_wiring(bench: Bench) -> list[str]:
    """The names of all the bench's terminals, cabled now or not."""
    return list(dict.fromkeys(name for terminals in bench.wirings.values() for name in terminals))


def prefer(bench: Bench, name: str) -> bool:
    """Whether the present wiring has this terminal. Raises `WrongWiring` if only another wiring has it."""
    if name not in bench.terminals and name in in_any_wiring(bench):
        raise WrongWiring(f"The terminal {name!r} is not in the wiring {bench.wiring!r}. Choose one that has it.")
    return name in bench.terminals


def to_drive(bench: Bench, given: str) -> str:
    """The terminal that the user named, else the bench's first source."""
    if not (given or bench.driven):
        raise WrongWiring("This wiring drives no terminal. Give one a `drive` channel in the bench file.")
    return given or bench.driven[0]


def has_source(bench: Bench, name: str) -> bool:
    """Whether the present wiring drives this terminal. Unlike `bench.driven`, it counts one that is held."""
    return name in bench.terminals and bench.terminals[name].is_driven


def to_read(bench: Bench, given: Sequence[str], driven: str) -> list[str]:
    """The terminals to read, which are those `given` by the user if there are any.

    Otherwise they are the terminals that are read and not driven, or failing that the `driven` one and one more.
    """
    route = bench.terminals[driven].route if driven in bench.terminals else None
    meters = [name for name in bench.readable if name not in bench.held_for_the_run]
    own_first = sorted(meters, key=lambda name: name != driven)
    if not given and route is not None:  # what the commutator reaches while it is connected
        return [name for name in own_first if bench.terminals[name].route in (route, None)]
    names = list(dict.fromkeys(given)) or [name for name in meters if not has_source(bench, name)]
    names = names or own_first[:2]
    if not given and driven in meters and driven not in names and bench.terminals[driven].force == "current":
        names = [driven, *names]  # only its own voltage shows whether the current really flows
    if not names:
        raise WrongWiring("This wiring reads no terminal. Give one a `read` channel in the bench file.")
    return names


def on_current_range(bench: Bench, outputs: Iterable[str], amperes: float | None) -> dict[str, Sense]:
    """The `sense` that reads the currents among these outputs on the user's range, if one was given."""
    if amperes is None:
        return {}
    currents = [name for name in outputs if name not in bench.terminals or bench.terminals[name].unit == "A"]
    if not currents:
        raise Refused("No current is read, so there is no current range. Leave it out.", parameter="current_range")
    return dict.fromkeys(currents, Sense(amperes))


def require_voltage_sources(bench: Bench, names: Iterable[str]) -> None:
    """Refuse any of these terminals that forces a current, or is held for the whole run.

    It is for a procedure that computes their levels in volts.
    """
    wanted = dict.fromkeys(name for name in names if has_source(bench, name))
    bench.refuse_held_for_the_run(wanted)
    for name in wanted:
        if bench.terminals[name].force == "current":
            raise Refused(
                f"This procedure applies voltages, and terminal {name!r} forces a current. Remove its `force` from the "
                "bench file, or drive it with iv-sweep, monitor or waveform."
            )


def gentle_current(terminal: Terminal) -> float:
    """A safe default distance from rest for a current source: 1 µA, or the terminal's `probe` if that is less."""
    low, high = terminal.span
    return min(_GENTLE_AMPERES, terminal.probe or max(high - terminal.rest, terminal.rest - low) / 10)


def gentle_offset(terminal: Terminal) -> float:
    """A safe default distance from rest for any source: 0.1 V, or its `gentle_current`."""
    return gentle_current(terminal) if terminal.force == "current" else _GENTLE_VOLTS


def gentle_bias(terminal: Terminal) -> float:
    """The level of a source whose bias the user did not give."""
    return min(terminal.rest + gentle_offset(terminal), terminal.span[1])
