"""What a procedure is told when a run goes on after a break."""

from __future__ import annotations

from dataclasses import dataclass

from labrc.runfile.stored_shots import Shot
from labrc.shot.stimulus import Stimulus


@dataclass(frozen=True)
class Seam:
    """The point at which a resumed run passes from its recording to the live device.

    `recover` is called from inside the `bench.play` that reaches the end of the recording.

    When it returns, `pending` is played. To skip that, as for a write that may have half happened, raise an exception
    of the procedure's own and catch it around the `play`. Its shots are stored, and a replay calls it again.
    """

    pending: Stimulus  # the shot that the procedure is asking for
    last: Shot | None  # the last whole shot before the break
    cut: Shot | None  # the shot that the break cut short, with the readings that it had given
    insist: bool  # the user wants to go on even if the device has changed
    # The seconds by the wall clock from the last reading before the break until now. The bench's clock leaves them out.
    # It is None in the replay of a break whose length was not stored, as in run files of format 1.
    gap: float | None = 0.0
