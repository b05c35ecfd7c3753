"""Arrays in, arrays out: optimisers, readouts, scores and task data. Nothing here knows a bench."""
