"""Using a stored run again: replay, resume, comparison with another bench, and scoring."""
