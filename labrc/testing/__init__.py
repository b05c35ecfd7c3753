"""For a lab's own tests: a procedure against a recording, and a driver against the contract. It needs pytest."""

from labrc.testing.recordings import assert_replays

__all__ = ["assert_replays"]
