"""The run file: a journal while the run goes, and plain HDF5 that grows from it."""
