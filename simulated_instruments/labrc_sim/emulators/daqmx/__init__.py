"""Stand-ins for NI-DAQmx and a CompactDAQ chassis."""
