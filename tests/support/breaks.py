"""Cutting an emulated run short, with a sample that outlives the run as a real one does."""

from contextlib import contextmanager

import pytest

import labrc
import labrc_sim.specimen
from labrc.bench import BenchFile
from labrc.bench.live import Live


@contextmanager
def cut_after(readings):
    """Ctrl-C once the instruments have given so many more readings, or as the next shot that reads begins."""
    play, given = Live.play, []

    def cut(self, shot, listener, *more):
        if listener and shot.schedule.measured.any():
            if not readings:
                raise KeyboardInterrupt
            take = listener.take

            def counted(piece):
                take(piece.rows(slice(readings - len(given))))
                given.extend(piece.time[: readings - len(given)])
                if len(piece) and len(given) == readings:
                    raise labrc.InstrumentError("The cable was pulled.")

            listener.take = counted
        play(self, shot, listener, *more)

    with pytest.MonkeyPatch.context() as patch, pytest.raises((labrc.InstrumentError, KeyboardInterrupt)):
        patch.setattr(Live, "play", cut)
        yield


def keep_the_sample(monkeypatch, file, **sim):
    """Every run from here on has the same specimen, which is returned."""
    sample = labrc_sim.specimen.Specimen(BenchFile.load(file, sim).device, 0)
    monkeypatch.setattr(labrc_sim.specimen, "Specimen", lambda *_, **__: sample)
    return sample
