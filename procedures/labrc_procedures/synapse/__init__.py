"""A device as a synapse: potentiation and depression, paired pulses and spike timing."""
