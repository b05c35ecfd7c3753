"""Temperature, light and whatever else surrounds the sample: logged on a slow clock of its own, and set."""
