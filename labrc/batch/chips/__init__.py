"""A sweep over the devices of a chip: their list, their contact, the visits of the probes, and the report."""
