"""Putting the readings of several instruments side by side, step by step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from labrc.bench.tracks import CompiledShot, in_doubt_from_drift, reading_window
from labrc.shot.response import MISTIMED, Response


class Pairing:
    """Joins the readings that several instruments take in one shot into rows.

    A row is given out once every instrument that reads has read it.

    starts:    how late each instrument started. That is its skew, unless the PC is later still with one of its levels.
    set_by_pc: the instrument whose levels the PC sets, if one moves.
    """

    def __init__(self, shot: CompiledShot, starts: Mapping[str, float], set_by_pc: str | None) -> None:
        self._shot, self._starts, self._set_by_pc = shot, starts, set_by_pc
        self._skew: dict[str, float] = {}
        self._names = {name: program.track.read for name, program in shot.programs.items() if program.track.read}
        self._waiting: dict[str, list[Response]] = {name: [] for name in self._names}
        self._notes: dict[str, object] = {}
        self._said: dict[str, dict[str, Any]] = {}  # for each note, the latest value from each instrument
        self._note_skew(starts)
        self._rows = np.flatnonzero(shot.schedule.measured)
        self._mistimed = np.full(len(shot.schedule), bool(set_by_pc))  # until the PC has set the row in time
        self._drifted = in_doubt_from_drift(shot.schedule, max(starts.values()))
        self._given = 0

    def add(self, instrument: str, piece: Response) -> None:
        for key, note in piece.notes.items():
            said = self._said.setdefault(key, {})
            said[instrument] = note
            self._notes[key] = _together(list(said.values()))
        if "skew" in piece.notes:  # a group of instruments may have a skew of its own to tell
            self._note_skew(piece.notes["skew"])
        if len(piece) and instrument in self._waiting:
            self._waiting[instrument].append(piece)

    def arrived(self, instrument: str, row: int, seconds: float) -> None:
        """Note that the PC set this row's levels `seconds` after the start. If too late, its readings are mistimed."""
        if instrument == self._set_by_pc:
            schedule = self._shot.schedule
            self._mistimed[row] = seconds > schedule.ends[row] - reading_window(schedule) - schedule.guard / 2
            if (late := float(seconds - schedule.ends[row] + schedule.hold[row])) > self._skew[instrument] + 1e-6:
                self._note_skew({instrument: late})

    def take(self, *, everything: bool = False) -> Response:
        """Give out the rows that every instrument has read.

        With `everything` it gives the other rows too, flagged as mistimed and NaN where a reading is missing.
        """
        counts = [sum(map(len, pieces)) for pieces in self._waiting.values()]
        rows = (max if everything else min)(counts, default=0)
        notes, self._notes = self._notes, {}
        if not rows:
            return Response(notes=notes)
        given = self._rows[self._given : self._given + rows]
        doubt = (self._mistimed[given] | self._drifted[given]) * np.uint8(MISTIMED)
        raw, status, times, self._given = {}, {}, {}, self._given + rows
        for instrument, names in self._names.items():
            whole = Response.join(self._waiting[instrument], names)
            self._waiting[instrument] = [replace(whole.rows(slice(rows, None)), notes={})]
            for name in names:
                width = self._shot.schedule.terminals[name].width
                raw[name] = np.full((rows, width) if width > 1 else rows, np.nan)
                status[name], times[name] = np.full(rows, MISTIMED, np.uint8), np.full(rows, np.nan)
                if have := min(len(whole), rows):
                    raw[name][:have], status[name][:have] = whole.raw[name][:have], whole.status[name][:have]
                    times[name][:have] = whole.times.get(name, whole.time)[:have] + self._starts[instrument]
                status[name] |= doubt
        order = self._shot.schedule.read
        return Response(
            np.fmax.reduce(list(times.values())),
            {name: raw[name] for name in order},
            {name: status[name] for name in order},
            notes,
            times=times if len(self._names) > 1 else {},
        )

    def _note_skew(self, found: Mapping[str, float]) -> None:
        self._skew |= {name: round(max(seconds, self._skew.get(name, 0.0)), 6) for name, seconds in found.items()}
        self._notes["skew"] = dict(self._skew)


def _together(notes: list[Any]) -> Any:
    """One note from those of the same name. Tables are merged, lists are joined, and otherwise the last counts."""
    if all(isinstance(note, Mapping) for note in notes):
        return {key: value for note in notes for key, value in note.items()}
    return [entry for note in notes for entry in note] if all(isinstance(note, list) for note in notes) else notes[-1]
