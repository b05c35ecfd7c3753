"""Device models: physics alone, one model to a file."""
