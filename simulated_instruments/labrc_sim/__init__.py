"""Device models, the simulated instrument, emulators and the sim-* benches."""
