"""A list of runs, waits and repeats, which the window and `labrc queue` both carry out."""
