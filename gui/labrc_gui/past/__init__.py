"""The parts of the page Past runs."""
