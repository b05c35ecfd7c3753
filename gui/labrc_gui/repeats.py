"""Which steps each repeat of the queue has to cover, after the operator has added, removed or moved some."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import pairwise

from labrc.batch import Repeat
from labrc_gui.entry import Entry


def _steps_above_repeats(entries: Sequence[Entry]) -> dict[Entry, Sequence[Entry]]:
    """For each repeat, the steps between it and the repeat before."""
    places = [place for place, entry in enumerate(entries) if isinstance(entry.step, Repeat)]
    return {entries[end]: entries[last + 1 : end] for last, end in pairwise([-1, *places])}


def sizes_of_repeats(old: Sequence[Entry], new: Sequence[Entry], moved: Collection[Entry]) -> dict[Entry, int]:
    """For each repeat that is in both queues, how many steps it has to cover in the new one."""
    was_above, sizes = _steps_above_repeats(old), {}
    for repeat, above in _steps_above_repeats(new).items():
        if isinstance(repeat.step, Repeat) and repeat in was_above:
            own = set(was_above[repeat][-(repeat.step.steps or 0) :])
            first = next((n for n, entry in enumerate(above) if entry in own and entry not in moved), len(above))
            while first and above[first - 1] in own:  # moved, but only to the head of the repeat
                first -= 1
            sizes[repeat] = len(above) - first
    return sizes
