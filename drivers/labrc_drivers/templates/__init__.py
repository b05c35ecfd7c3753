"""The hardware bench files that `labrc bench new` prints."""
