"""Finding runs by what they were: their sample, procedure, date, parameters, results and temperature."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from fnmatch import translate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labrc.common.criteria import Comparison, Criterion
from labrc.common.text import format_count
from labrc.errors import Refused, unknown
from labrc.runfile.index import Entry, RunListing, list_runs
from labrc.runfile.paths import without_digest

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)
STATUSES = ("running", "finished", "aborted", "failed", "interrupted")
LABELS = ("path", "started", "procedure", "sample", "status", "bench", "device", "simulated", "note", "seed")
_GROUPS = ("results", "meta", "environment", "parameters")  # a plain name means the first of these that has it
_AGO = {"min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_NEAR = 0.01  # as a share: how near to a value a quantity of the environment counts as equal to it
When = str | date | timedelta | None


@dataclass(frozen=True)
class Search:
    """What runs must match. The names may have the wildcards * and ?, and their case does not matter.

    since, until: a date, a date and time, "today", "yesterday", or how long ago, as in "7d" or "12h".
    where:        comparisons, such as "accuracy>0.9", "T<100" or "wafer=W12".
    text:         words that must each occur in a run's path, names, note or own facts.
    """

    sample: str | None = None
    procedure: str | None = None
    status: str | None = None
    bench: str | None = None
    since: When = None
    until: When = None
    where: str | Sequence[str] = ()
    text: str = ""

    @property
    def criterion(self) -> Criterion:
        return Criterion(self.where or (), "--where")

    def check(self) -> None:
        """Refuse a search that is wrong whatever runs there are, before any folder is read."""
        self.among([])

    def among(self, runs: Iterable[Entry]) -> list[Entry]:
        """The runs that match, the oldest first."""
        if self.status is not None and self.status.casefold() not in STATUSES:
            raise unknown("status", self.status, STATUSES)
        every = found = list(runs)
        for key in ("sample", "procedure", "status", "bench"):
            if (pattern := getattr(self, key)) is not None:
                fits = re.compile(translate(str(pattern).replace("[", "[[]")), re.IGNORECASE).match
                found = [run for run in found if fits(run[key])]
        for word in self.text.casefold().split():
            found = [run for run in found if word in _text_of(run)]
        first, last = _moment(self.since, "since", time.min), _moment(self.until, "until", time.max)
        for comparison in self.criterion.comparisons:
            found = _meeting(comparison, found, every)
        timed = sorted(((_started(run), run["path"], run) for run in found), key=lambda each: each[:2])
        return [run for at, _, run in timed if (first is None or at >= first) and (last is None or at <= last)]


def value_of(run: Entry, name: str) -> tuple[Any, str]:
    """What a name stands for in a run, and its unit; None if nothing.

    `T` is the mean of that quantity, and `T.low` its lowest value. `parameters.cycles` says which `cycles` is meant.
    """
    if name in LABELS:
        return run[name], ""
    head, _, rest = name.partition(".")
    for group, key in [(head, rest)] if head in _GROUPS and rest else [(group, name) for group in _GROUPS]:
        values = run[group]
        if group == "environment":
            quantity, _, part = key.partition(".")
            if quantity in values:
                return values[quantity].get(part or "mean"), values[quantity]["unit"] * (part != "missing")
        elif key in values:
            return values[key], run["units"].get(f"{group}.{key}", "")
        elif isinstance(inner := values.get(outer := key.partition(".")[0]), dict):
            return inner.get(key[len(outer) + 1 :]), run["units"].get(f"{group}.{outer}", "")
    return None, ""


def columns_of(run: Entry) -> Iterator[tuple[str, Any, str]]:
    """Each of a run's values, with its unit, under the shortest name by which `value_of` gives it."""
    taken = set(LABELS)
    yield from ((label, run[label], "") for label in LABELS)
    for group in _GROUPS:
        for key, value in run[group].items():
            name, unit = f"{group}.{key}" if key in taken else key, run["units"].get(f"{group}.{key}", "")
            taken.add(key)
            if group == "environment":
                yield name, value["mean"], value["unit"]
                yield from ((f"{name}.{end}", value[end], value["unit"]) for end in ("low", "high"))
            elif isinstance(value, dict):
                yield from ((f"{name}.{part}", each, unit) for part, each in value.items())
            else:
                yield name, value, unit


def warnings_of(listing: RunListing) -> list[str]:
    """The warnings that a search should give: of the files that it skipped, and the listing's other remarks."""
    if not listing.skipped:
        return listing.remarks
    path, why = next(iter(listing.skipped.items()))
    files = format_count(len(listing.skipped), "file")
    return [f"Stepped over {files} that could not be read as a run, such as {path}: {why}", *listing.remarks]


def find(
    folder: str | Path = ".",
    *,
    sample: str | None = None,
    procedure: str | None = None,
    status: str | None = None,
    bench: str | None = None,
    since: When = None,
    until: When = None,
    where: str | Sequence[str] = (),
    text: str = "",
) -> pandas.DataFrame:
    """A table of the runs under a folder that match, the oldest first, as in `find("data", sample="X", where="T<100")`.

    It has a column for `path`, for each label, and for each result, fact, quantity of the environment and parameter.
    The units are in `attrs["units"]`. `since` and `until` take a date, or how long ago, as in "7d".
    """
    import pandas

    (search := Search(sample, procedure, status, bench, since, until, where, text)).check()
    listing = list_runs(folder)
    for warning in warnings_of(listing):
        log.warning(warning)
    rows, units = [], {}
    for run in search.among(listing.runs):
        columns = list(columns_of(run))
        rows.append({name: value for name, value, _ in columns})
        units.update({name: unit for name, _, unit in columns if unit})
    frame = pandas.DataFrame(rows) if rows else pandas.DataFrame(columns=list(LABELS))
    started = pandas.to_datetime(frame["started"], format="ISO8601", utc=True, errors="coerce")
    frame["started"] = started.dt.tz_convert(datetime.now().astimezone().tzinfo)
    frame.attrs["units"] = units
    return frame


def _meeting(comparison: Comparison, runs: list[Entry], every: list[Entry]) -> list[Entry]:
    """Those of `runs` that meet the comparison. A name is refused if no run in `every`, the whole listing, has it."""
    name, found = comparison.name, []
    if every and not any(value_of(run, name)[0] is not None for run in (*runs, *every)):
        known = {column: None for run in every for column, _, _ in columns_of(run)}
        if name not in known:
            raise unknown("parameter, result or fact in these runs called", name, known)
    tests: dict[tuple[str, bool], Callable[[Any], bool] | Refused] = {}
    for run in runs:
        value, unit = value_of(run, name)
        if value is None:
            continue
        if isinstance(value, str):
            found += [run] * comparison.holds(value)
            continue
        if (kind := (unit, name in run["environment"])) not in tests:
            tests[kind] = _test_for(comparison, *kind)
            if isinstance(tests[kind], Refused) and _compares_labels(comparison, runs):
                tests[kind] = lambda _: comparison.sign == "!="
        if not isinstance(test := tests[kind], Refused) and isinstance(value, int | float) and test(value):
            found.append(run)
    if tests and all(isinstance(test, Refused) for test in tests.values()):
        raise next(test for test in tests.values() if isinstance(test, Refused))
    return found


def _compares_labels(comparison: Comparison, runs: list[Entry]) -> bool:
    """Whether it asks for a label, such as a wafer's, which may be a word in one run and a number in another."""
    return comparison.sign in ("=", "!=") and any(isinstance(value_of(run, comparison.name)[0], str) for run in runs)


def _test_for(comparison: Comparison, unit: str, is_environment: bool) -> Callable[[Any], bool] | Refused:
    """A function that tells whether a number in this unit meets the comparison, or the refusal if the unit is wrong.

    The refusal is returned and not raised, since the same name may have another unit in other runs.
    """
    try:
        limit = comparison.limit(unit)
    except Refused as refusal:
        return refusal
    if comparison.sign in ("=", "!="):
        margin = abs(limit) * (_NEAR if is_environment else 1e-9)
        return lambda value: (abs(value - limit) <= margin) == (comparison.sign == "=")
    return lambda value: comparison.compare(value, limit)


def _text_of(run: Mapping[str, Any]) -> str:
    kind = "emulated" if run["emulated"] else "simulated" * run["simulated"]
    labels = [
        without_digest(run["path"]),
        *(run[key] for key in ("procedure", "sample", "status", "bench", "device", "note")),
    ]
    return " ".join([*labels, run["started"][:16].replace("T", " "), kind, *map(str, run["meta"].values())]).casefold()


def _started(run: Entry) -> float:
    try:
        return datetime.fromisoformat(run["started"]).timestamp()
    except ValueError:
        return 0.0


def _moment(given: When, flag: str, of_a_day: time) -> float | None:
    """The value of `since` or `until` as a Unix time. A date alone stands for the local time `of_a_day` on that day."""
    if given is None:
        return None
    try:
        moment = _parsed(given.strip().casefold()) if isinstance(given, str) else given
        moment = datetime.now() - moment if isinstance(moment, timedelta) else moment
        return (moment if isinstance(moment, datetime) else datetime.combine(moment, of_a_day)).timestamp()
    except (ValueError, TypeError, OverflowError, OSError):
        raise Refused(
            f"{flag} cannot be {given!r}. Give a date such as 2027-01-31, a time such as 2027-01-31T14:00, today, "
            "yesterday, or how long ago, as in 30min, 12h, 7d or 2w."
        ) from None


def _parsed(text: str) -> date | timedelta:
    if text in ("today", "yesterday"):
        return date.today() - timedelta(days=text == "yesterday")
    if ago := re.fullmatch(r"(\d+\.?\d*) ?(min|h|d|w)", text):
        return timedelta(seconds=float(ago[1]) * _AGO[ago[2]])
    return date.fromisoformat(text) if len(text) <= len("2027-01-31") else datetime.fromisoformat(text.upper())
