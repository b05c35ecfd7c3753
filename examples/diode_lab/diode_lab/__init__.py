"""A diode on a made-up, one-channel SCPI source and ammeter."""
