"""Procedures for the polyaniline perceptron."""
