"""The window's side of a run by hand: starting it, and passing instructions to it. It has no widget."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from PyQt5.QtCore import QObject

from labrc.batch import RunStep
from labrc.runfile import Run
from labrc_gui.dispatcher import BY_HAND, Dispatcher, Entry, Kind

if TYPE_CHECKING:
    from labrc_gui.hand.presence import Presence


class Steering(QObject):
    """Starts a run by hand, and sends it the operator's instructions.

    `entry` and `run` are those of the present run by hand, or else of the last one.
    """

    def __init__(self, dispatcher: Dispatcher, parent: QObject) -> None:
        super().__init__(parent)
        self._dispatcher = dispatcher
        self.entry: Entry | None = None
        self.run: Run | None = None
        self._presence: Presence | None = None
        self._unsent: list[str] = []  # a run that is still starting cannot hear them yet
        self._number = 0
        self.queue_waits = False  # whether a request was put off for this run
        dispatcher.grown.connect(self._attend)
        dispatcher.ticked.connect(self._attend)
        dispatcher.ended.connect(self._ended)

    @property
    def is_going(self) -> bool:
        return self.entry is not None and self._dispatcher.current is self.entry

    @property
    def queue_is_asking(self) -> bool:
        """Whether the queue or a batch waits for the operator between two runs, and so has no instrument open."""
        return self._dispatcher.waits_for_probes

    @property
    def can_start(self) -> bool:
        return self._dispatcher.current is None or self.queue_is_asking

    @property
    def state(self) -> dict[str, Any]:
        """What the run last said of itself; see `ByHand`."""
        return dict(self.run.facts.get("by_hand", {})) if self.run else {}

    def start(self, kind: Kind, bench_name: str, keys: dict[str, Any]) -> None:
        """Open the bench, at rest. `keys` are those of a `RunStep`. A question of the queue is put off."""
        from labrc_gui.hand.presence import Presence

        self.let_go()
        self._presence, self.queue_waits = Presence(), self.queue_is_asking
        self.run, self._unsent, self._number = None, [], 0
        self.entry = Entry(RunStep(run=BY_HAND, parameters={"window": self._presence.token}, **keys), kind, bench_name)
        self._dispatcher.cut_in(self.entry)

    def instruct(self, **instruction: Any) -> None:
        if self.entry and (self.is_going or not self.entry.status):  # a batch takes a moment to give way
            self._number += 1
            self._unsent.append(json.dumps({"number": self._number, **instruction}))
            self._attend()

    def let_go(self) -> None:
        """Release the lock that shows that the window is there. The run then stops, even if no Stop reaches it."""
        if self._presence:
            self._presence.end()
            self._presence = None

    def _attend(self) -> None:
        """Show the run that the window is still there, and send it the instructions that are waiting."""
        if self.is_going and self._presence and (activity := self._dispatcher.activity):
            self._presence.show_life()
            self.run = activity.run
            while self._unsent and not activity.stopping and activity.send("instruct", self._unsent[0]):
                del self._unsent[0]

    def _ended(self, entry: Entry) -> None:
        if entry is self.entry:
            self.let_go()
            if self.queue_waits and entry.status == "finished":
                self._dispatcher.set_going(True)
