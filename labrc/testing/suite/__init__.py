"""The tests of `labrc.testing.Contract`, with one module for each subject."""
