"""Where one bench file allows more than another: what the operator is asked about before it is saved."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from labrc.common import to_number
from labrc_gui.bench_editor.document import Place
from labrc_gui.bench_editor.schema import Section, text_of

_SPANS = ("range", "window")
# A higher value allows more, and so does none at all, or "step".
_CEILINGS = ("slew", "compliance", "max_away", "trip_current", "ramp")
# A higher value allows more, but none at all means a default, which may be higher or lower.
_WITH_DEFAULTS = ("probe", "cut_out", "patience", "tolerance")
# These give the limits their meaning, so any change may let more reach the sample.
_MEANINGS = ("force", "rest", "heater")
_SCALES = ("gain", "offset", "full_scale", "unit")


def loosened(before: dict[Place, Section], after: dict[Place, Section]) -> list[str]:
    """A line of text for each limit that is looser in `after` than in `before`.

    A terminal is compared with the earlier terminal of its name, and with any that had its channel.
    """
    old, new, lines = _sections_with_limits(before), _sections_with_limits(after), []
    for section in new:
        name = section.place[-1]
        alike = [each for each in old if _is_predecessor(each, section)]
        in_this_wiring = [each for each in alike if each.place[:-1] == section.place[:-1]]
        for earlier in in_this_wiring or alike:
            was = "" if earlier.place[-1] == name else f" (in place of {earlier.place[-1]})"
            lines += [f"{name}{was}: {change}" for change in _changes(earlier, section)]
    for section in old:
        if _guards(section) and not any(_is_predecessor(section, each) for each in new):
            lines.append(f"{section.place[-1]} is removed, and with it its {' and '.join(_guards(section))}")
    return list(dict.fromkeys(lines))


def _sections_with_limits(sections: dict[Place, Section]) -> list[Section]:
    wired = "wirings" if any(place[:1] == ("wirings",) for place in sections) else "terminals"
    return [section for place, section in sections.items() if place and place[0] in (wired, "environment")]


def _output(section: Section) -> Any:
    """The channel that drives this terminal or sets this quantity, or False if there is none."""
    return section.values.get("set" if section.place[0] == "environment" else "drive", False)


def _is_predecessor(old: Section, new: Section) -> bool:
    if (old.place[0] == "environment") != (new.place[0] == "environment"):
        return False
    channels = [(each.values.get("instrument"), _output(each), each.values.get("route")) for each in (old, new)]
    return old.place[-1] == new.place[-1] or (not isinstance(_output(new), bool) and channels[0] == channels[1])


def _guards(section: Section) -> list[str]:
    """The keys of the section's limits that protect the whole sample, whether this part is driven or not."""
    return [key for key in ("trip_current", "trip_clipping", "window") if section.values.get(key)]


def _changes(old: Section, new: Section) -> Iterator[str]:
    driven = _output(new) is not False
    if driven and _output(old) is False:
        yield "it is now driven"
    if _guards(old) and old.values.get("read", False) is not False and new.values.get("read", False) is False:
        yield "it is no longer read, so it cannot trip"
    keys = new.keys()
    for key in (*_SPANS, *_CEILINGS, "trip_clipping", *_WITH_DEFAULTS, *_MEANINGS, *_SCALES):
        matters = driven or key in (*_guards(old), "patience") or (key in _SCALES and _guards(old))
        if key in _SCALES and new.place[0] != "environment":
            matters = bool(_guards(old))
        if key in keys and matters:
            was, now = (each.values.get(key, keys[key].default) for each in (old, new))
            if _is_looser(key, _number(was, old.units.get(key)), _number(now, new.units.get(key))):
                yield f"{key} from {_in_words(was, old.units.get(key))} to {_in_words(now, new.units.get(key))}"


def _is_looser(key: str, was: Any, now: Any) -> bool:
    """Whether the value `now` of a key allows more than `was`. A value that cannot be compared counts as looser."""
    if was == now or (key in (*_SPANS, *_CEILINGS) and was in (None, "step")):
        return False
    with suppress(TypeError, IndexError):
        if key in _SPANS:
            return bool(now[0] < was[0] or now[1] > was[1])
        if key in (*_CEILINGS, *_WITH_DEFAULTS):
            return bool(now > was and not math.isclose(now, was))
    return key != "trip_clipping" or not now


def _number(value: Any, unit: str | None) -> Any:
    if isinstance(value, list):
        return [_number(each, unit) for each in value]
    with suppress(ValueError):
        return to_number(value, unit) if isinstance(value, str) else value
    return value


def _in_words(value: Any, unit: str | None) -> str:
    if isinstance(value, list):
        return " … ".join(_in_words(each, unit) for each in value)
    return f"{value:g} {unit or ''}".strip() if type(value) in (int, float) else text_of(value) or "none"
