"""What emulated SCPI instruments share: the grammar, the registers of IEEE 488.2, and a server on loopback."""
