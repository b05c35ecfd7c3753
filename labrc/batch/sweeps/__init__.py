"""One procedure over a grid of settings: the points, who runs them, and the table of their results."""
