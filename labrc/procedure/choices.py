"""The names on a bench that a parameter can take, so that a form can list them.

The parameter's own name, such as `read` or `hold`, decides which terminals suit it.
"""

from __future__ import annotations

from pymeasure.experiment import Parameter

from labrc.bench.bench_file import BenchFile
from labrc.common.text import format_quantity
from labrc.procedure.parameters import LevelsParameter, NamesParameter
from labrc.shot.terminal import Terminal

_SOURCES, _METERS = ("terminals", "inputs", "hold", "tones"), ("read", "outputs", "read_terminal", "output_terminal")
_EITHER, _ROUTED = ("exclude", "drain_terminal"), ("device", "conductances")


def names_on_bench(name: str, parameter: Parameter, file: BenchFile, device: str | None = None) -> dict[str, str]:
    """The terminals or wirings that the parameter `name` can take, each with a few words. Empty if it takes none.

    With a `device`, only that device's terminals and the common ones are listed. `hold` is the exception, since the
    terminals of any device can be held.
    """
    if not (type(parameter) is Parameter or isinstance(parameter, NamesParameter | LevelsParameter)):
        return {}
    if name == "wirings":
        return dict.fromkeys(file.wirings, "")
    roles: dict[str, list[Terminal]] = {}  # a terminal may be driven in one wiring and read in another
    for terminals in file.offered_wirings.values():
        for each, terminal in terminals.items():
            if _suits(name, terminal) and (name == "hold" or not device or terminal.device in (None, device)):
                roles.setdefault(each, []).append(terminal)
    usual = next(iter(file.offered_wirings.values()), {})
    others_last = sorted(
        (each for each in {**usual, **roles} if each in roles), key=lambda each: roles[each][0] is not usual.get(each)
    )
    return {
        each: _in_words(roles[each][0]) + ("" if roles[each][0] is usual.get(each) else ", in another wiring")
        for each in others_last
    }


def _suits(name: str, terminal: Terminal) -> bool:
    """Whether the parameter called `name` can take this terminal."""
    if name in _METERS:
        return terminal.is_read
    if name in _ROUTED:
        return terminal.is_driven and terminal.route is not None
    return name in _EITHER or (terminal.is_driven and (name in _SOURCES or name.endswith("terminal")))


def _in_words(terminal: Terminal) -> str:
    span = " to ".join(format_quantity(end, terminal.level_unit) for end in terminal.span) if terminal.is_driven else ""
    return ", ".join(filter(None, [span, f"reads {terminal.quantity}" * terminal.is_read]))
