"""The plot widgets, which the window and `--plot` share."""
