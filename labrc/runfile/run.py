"""Reading a run: finished, cut short, or still going."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.common.text import format_count, format_duration, format_quantity, html_rows
from labrc.errors import Refused, unknown
from labrc.runfile.block_index import BlockIndex
from labrc.runfile.columns import Columns
from labrc.runfile.contents import MemoryTable, RunContents
from labrc.runfile.corrections import corrected
from labrc.runfile.declarations import Plot, Result, plot_from_json
from labrc.runfile.environment import PREFIX, EnvironmentLog, WithEnvironment
from labrc.runfile.hdf5 import Hdf5Reader
from labrc.runfile.indexed import IndexedJournal
from labrc.runfile.journal import JournalReader
from labrc.runfile.paths import refuse_what_is_no_run, sidecar_path
from labrc.runfile.sample_table import SampleTable
from labrc.runfile.stored_samples import StoredSamples
from labrc.runfile.stored_shots import Event, Shot, read_shots

CORE_TABLES = ("readings", "samples", "blocks", "steps", "shots", "events", "log")
_VERDICTS = {
    True: "The device beats its control by more than the sampling error.",
    False: "The device does NOT beat its control by more than the sampling error. Do not credit it with this score.",
}
_EVENT_ROWS = 1 << 14  # read at a time


class Run:
    """A run file. It holds no file open, and never writes to one that is whole or still being written.

    With `repair`, the file of a run that died is rebuilt from its journal; without, the journal is only read.
    A run that is still going is kept in memory, for `refresh` to add to. Without `follow` it is taken as it stands,
    and read on demand like any other. `data` is the file's content, if it has been read already.
    """

    def __init__(
        self, path: str | Path, *, repair: bool = True, follow: bool = True, data: bytes | None = None
    ) -> None:
        self.path, self._repair = Path(path), repair
        self._journal: JournalReader | None = None
        self._source: RunContents | Hdf5Reader | IndexedJournal = RunContents()
        self._followed_blocks = BlockIndex()
        self._sample_table: tuple[tuple[int, ...], SampleTable] | None = None
        self._corrected: dict[str, Any] | None = None if data is None else {}
        if data is not None:
            self._source = Hdf5Reader(self.path, data)
            return
        refuse_what_is_no_run(self.path)
        if not sidecar_path(self.path, "journal").is_file():
            try:
                self._open_file()
                if "ended" in self.facts or not _journal_returns(self.path):
                    return
            except Refused:
                if not _journal_returns(self.path):
                    raise
        self._begin(follow)

    def refresh(self) -> bool:
        """Read what a running run has written since the last call. False if there was nothing.

        Tables that were fetched before must be fetched again.
        """
        if self._journal is None:
            return False
        from labrc.runfile.lock import moved_to

        if moved := moved_to(self.path):
            self.path, self._journal.path = moved, sidecar_path(moved, "journal")
        return self._read(self._journal, follow=True)

    @property
    def facts(self) -> Mapping[str, Any]:
        """All that is stored beside the tables: `seed`, `sample`, `note`, `started`, `versions` and so on.

        Where `labrc correct` has changed one, `as_recorded` has the original.
        """
        stored = self._source.facts
        if self._corrected is None and "id" in stored:
            self._corrected = corrected(self.path, stored)
        return {**stored, **self._corrected} if self._corrected else stored

    @property
    def procedure(self) -> str:
        """The name of the procedure that made it."""
        return str(self.facts["procedure"])

    @property
    def status(self) -> str:
        """The run's status: "running", "finished", "aborted", "failed" or "interrupted"."""
        return str(self.facts["status"])

    @property
    def state(self) -> str:
        """The status as it is shown to the operator: the same, except that a run that has been paused is "paused"."""
        return "paused" if self.status == "running" and self.facts.get("paused") else self.status

    @property
    def cause(self) -> str:
        """Why the run did not finish; "" if it did, or is still going."""
        return str(self.facts.get("cause", ""))

    @property
    def simulated(self) -> bool:
        """Whether its readings come from a model, on a simulated or an emulated bench."""
        return bool(self.facts.get("simulated", False))

    @property
    def parameters(self) -> dict[str, Any]:
        """What the procedure was given, with the defaults filled in."""
        return dict(self.facts.get("parameters", {}))

    @property
    def meta(self) -> dict[str, Any]:
        """The user's own facts, as given with --meta."""
        return dict(self.facts.get("meta") or {})

    @property
    def results(self) -> dict[str, Any]:
        """The figures that the procedure reported, by name and in SI units."""
        return dict(self.facts.get("results", {}))

    @property
    def declared_results(self) -> list[Result]:
        """The unit and the meaning of each result."""
        return [Result(**result) for result in self.facts.get("declared_results", ())]

    @property
    def plots(self) -> list[Plot]:
        """The plots that the procedure declared."""
        return [plot_from_json(plot) for plot in self.facts.get("plots", ())]

    @property
    def shots(self) -> int:
        """How many shots were played to their end."""
        return int(np.count_nonzero(self._core("shots").get("complete", ())))

    @property
    def readings(self) -> int:
        """How many steps and samples were read."""
        return self._core("readings").rows + (self._samples().rows if "blocks" in self._source.tables else 0)

    @property
    def sample_rates(self) -> list[float]:
        """The rates of its sampled shots."""
        return sorted({each["sampled"]["rate"] for each in self._settings() if "sampled" in each})

    @property
    def bench_seconds(self) -> float:
        """How long it took at the instruments."""
        lasts = [(self._core("shots"), "end"), (self._core("readings"), "time"), (self._core("blocks"), "end")]
        times = [float(table.read(name, -1)[0]) for table, name in lasts if table.rows]
        return max([*times, float(self.facts.get("last_event_seconds", 0.0))])

    @property
    def tables(self) -> list[str]:
        """The names of all its tables: the procedure's, then labrc's own, and then those of the environment."""
        own, stored = self.own_tables, [*self._source.tables, *(["samples"] if "blocks" in self._source.tables else [])]
        core = [name for name in CORE_TABLES if name in stored and name not in own]
        return own + core + [name for name in stored if name.startswith(PREFIX)]

    @property
    def own_tables(self) -> list[str]:
        """The names of the procedure's tables."""
        return [name.removeprefix("tables/") for name in self._source.tables if name.startswith("tables/")]

    @property
    def environment(self) -> dict[str, EnvironmentLog]:
        """The log of each quantity, such as `run.environment["T"]`, with the columns `time` and `value`."""
        declared = self.facts.get("environment", {})
        return {
            name: EnvironmentLog(table, name, self._times_of_shots, quantity["interval"])
            for name, quantity in declared.items()
            if (table := self._source.tables.get(PREFIX + name))
        }

    def table(self, name: str) -> Columns:
        """The table with this name, as a mapping from column names to arrays.

        `readings` and `samples` also have a column for each quantity of the environment, at the time of each row.
        """
        if own := self._source.tables.get(f"tables/{name}"):
            return Columns(own, name)
        if name not in CORE_TABLES and not (name.startswith(PREFIX) and name in self._source.tables):
            raise unknown("table", name, self.tables)
        table = Columns(self._samples(), name) if name == "samples" else self._core(name)
        logs = self.environment if name in ("readings", "samples") and table.rows else {}
        return Columns(WithEnvironment(table, logs), name) if logs else table

    def stored_file(self, checksum: str) -> bytes | None:
        """The content of the input file with this SHA-256 checksum, or None unless it was small enough to be stored."""
        table = self._source.tables.get(f"files/{checksum}")
        return None if table is None else table.read("bytes").tobytes()

    @property
    def events(self) -> list[Event]:
        """What happened beside the shots, such as holds, waits and refusals."""
        return list(self.iter_events())

    def iter_events(self) -> Iterator[Event]:
        """The events in order, without holding them all: an instrument may leave notes on every shot."""
        table = self._core("events")
        for start in range(0, table.rows, _EVENT_ROWS):
            columns = [table.read(name, start, start + _EVENT_ROWS) for name in ("shot", "kind", "json")]
            for shot, kind, details in zip(*columns, strict=True):
                yield Event(int(shot), kind, json.loads(details))

    def iter_shots(self, start: int = 0) -> Iterator[Shot]:
        """The shots from number `start` on; a negative one counts from the end. One that was cut is not `complete`."""
        tables = {name: self._core(name) for name in ("shots", "steps", "readings")}
        return read_shots(
            tables, self._settings, self._samples, self.iter_events(), self._opened, lambda: self.bench_seconds, start
        )

    def shot(self, number: int) -> Shot:
        """The shot with this number, counted from 0. A negative number counts from the end."""
        for shot in self.iter_shots(number):
            if number >= -1 or shot.number == self.shot(-1).number + 1 + number:
                return shot
            break
        raise IndexError(f"{self.path} has no shot {number}.")

    def plot(self, out: str | Path | None = None, *, label: str | None = None, **options: Any) -> Any:
        """Its plots as a matplotlib figure, or with `ax=` its main plot on your axes. See `labrc.plot` for the rest."""
        from labrc.figures.api import plot

        return plot(self, out, **{"labels": [label] if label else None, **options})

    def summary(self) -> dict[str, Any]:
        """What `labrc show --json` prints."""
        keys = ("procedure", "bench", "simulated", "status", "cause", "sample", "note", "seed", "started", "ended")
        with self._opened():
            return {
                **{key: self.facts.get(key) for key in keys},
                "device": self.facts.get("device"),
                "meta": self.meta,
                "parameters": self.parameters,
                "shots": self.shots,
                "readings": self.readings,
                "bench_seconds": self.bench_seconds,
                "late_steps": self.facts.get("late_steps", 0),
                "results": self.results,
                **(
                    {"environment": {n: log.summary() for n, log in logs.items()}} if (logs := self.environment) else {}
                ),
                "tables": {name: self.table(name).rows for name in self.tables},
            }

    def __repr__(self) -> str:
        return f"<Run {str(self.path)!r}: {self.procedure}, {self.status}>"

    def _repr_html_(self) -> str:
        facts, units = self.summary(), {result.name: result.unit for result in self.declared_results}
        rows = [
            ("file", str(self.path)),
            *((key, str(facts[key])) for key in ("cause", "sample", "note") if facts[key]),
        ]
        rows += [(key, str(value)) for key, value in self.meta.items()]
        counts = f"{format_count(facts['shots'], 'shot')}, {format_count(facts['readings'], 'reading')}"
        rows.append(("bench time", f"{format_duration(facts['bench_seconds'])}, {counts}"))
        rows += [(name, log.in_words()) for name, log in self.environment.items()]
        rows.append(("tables", ", ".join(f"{name} ({length:,})" for name, length in facts["tables"].items())))
        rows += [(name, format_quantity(value, units.get(name, ""))) for name, value in self.results.items()]
        rows += [("verdict", verdict)] if (verdict := self.verdict) else []
        return html_rows(self.headline, rows)

    @property
    def headline(self) -> str:
        """What ran where, whether it was simulated, and how it ended."""
        where = f" on {self.facts['bench']}" if self.facts.get("bench") else ""
        where += f", device {self.facts['device']}" if self.facts.get("device") else ""
        return f"{self.procedure}{where}{' (simulated)' if self.simulated else ''}: {self.state}"

    @property
    def verdict(self) -> str:
        """The result `beats_control` as a sentence, or "" for a run that has none."""
        beats = self.results.get("beats_control")
        return _VERDICTS[beats] if isinstance(beats, bool) else ""

    def _times_of_shots(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """When each shot began and ended. One that is still playing, or was cut short by a crash, counts too."""
        shots, readings = self._core("shots"), self._core("readings")
        starts, ends = (shots.read(name, 0, shots.rows) if shots.rows else np.empty(0) for name in ("start", "end"))
        if readings.rows and readings.read("shot", -1)[0] >= shots.rows:
            end, length = (readings.read(name, -1)[0] for name in ("time", "shot_time"))
            return np.append(starts, end - length), np.append(ends, end)
        blocks = self._core("blocks")
        if blocks.rows and len(unfinished := np.flatnonzero(blocks["shot"] >= shots.rows)):
            return np.append(starts, blocks["start"][unfinished[0]]), np.append(ends, blocks.read("end", -1))
        return starts, ends

    def _core(self, name: str) -> Columns:
        return Columns(self._source.tables.get(name) or MemoryTable(), name)

    def _settings(self) -> list[dict[str, Any]]:
        return [json.loads(text) for text in self._core("settings").get("json", ())]

    def _samples(self) -> SampleTable:
        """The table of the samples of all sampled shots. It is made anew only when the run has grown."""
        source = self._source
        state = (id(source), self._core("blocks").rows, self._core("steps").rows)
        if not self._sample_table or self._sample_table[0] != state:
            path, run_id = self.path.absolute(), self.facts.get("id", "")
            index = source.block_index if isinstance(source, IndexedJournal) else self._followed_blocks
            stored = StoredSamples(lambda: path, run_id, source if isinstance(source, Hdf5Reader) else index)
            with self._opened():
                table = SampleTable(stored, self._core("blocks"), self._core("steps"), self._settings())
            self._sample_table = state, table
        return self._sample_table[1]

    def _opened(self) -> AbstractContextManager[Any]:
        return self._source.opened() if isinstance(self._source, Hdf5Reader) else nullcontext()

    def _begin(self, follow: bool) -> None:
        self._source, self._journal = RunContents(), JournalReader(sidecar_path(self.path.absolute(), "journal"))
        self._read(self._journal, follow)

    def _open_file(self) -> None:
        if not self.path.is_file():
            nearby = [str(path) for path in self.path.parent.glob("*.h5")]
            raise unknown("run file", str(self.path), nearby[-20:])
        self._settle_on(Hdf5Reader(self.path))

    def _settle_on(self, source: Hdf5Reader | IndexedJournal) -> None:
        self._source, self._journal = source, None
        if self.status == "running":
            cause = f"The run was cut short, and without the whole of {self.path.name}.journal its end is missing."
            self._source.facts.update(status="interrupted", cause=cause)

    def _read(self, journal: JournalReader, follow: bool) -> bool:
        from labrc.runfile import recovery  # filelock is slow to import, and a finished run has no use for it

        running = False
        try:
            if not (running := recovery.has_writer(self.path)):
                self._settle_on(recovery.most_complete_source(self.path, repair=self._repair))
                return True
            news = False
            if follow:
                assert isinstance(self._source, RunContents)
                while journal.read_into(self._source):
                    self._followed_blocks.take(self._source.samples)
                    self._source.samples, news = {}, True
            else:
                self._source, self._journal = IndexedJournal(self.path), None
        except FileNotFoundError:
            if running and self.facts:  # it is just ending, or its writer is about to put the journal back
                return False
            self._open_file()
            return True
        if "procedure" not in self.facts:
            raise recovery.empty_run_refusal(self.path)
        return news


def _journal_returns(path: Path) -> bool:
    from labrc.runfile.lock import wait_for_journal

    return wait_for_journal(path)


def open_run(path: str | Path, *, repair: bool = True) -> Run:
    """Open a run file, also one that another process is writing or that a crash cut short."""
    return Run(path, repair=repair)
