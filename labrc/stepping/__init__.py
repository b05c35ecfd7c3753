"""The software-timed stepper, which joins drivers that only set and read into one instrument."""
