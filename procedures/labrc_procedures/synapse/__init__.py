"""A device as a synapse: potentiation and depression, paired pulses, spike timing and retention."""
