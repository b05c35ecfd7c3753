"""The commands `fit` and `emulate`."""
