"""The sim-* bench files."""
