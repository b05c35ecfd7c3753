"""The window of the operator, and the one renderer of plots."""
