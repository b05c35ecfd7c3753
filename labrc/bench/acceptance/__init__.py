"""The acceptance test: `labrc bench check --resistor`, with a resistor in place of the sample."""
