"""A made-up table laid out like Hillenbrand's, and a small network, for tests that need no data set."""

import numpy as np

from labrc.learning.surrogate import SurrogateNetwork

VOWELS = ("ae", "ah", "aw", "eh", "ei", "er", "ih")
HEADER = ["(c) nobody", "", "col8:  F1 at 20% of vowel duration", "  ".join(map(str, range(1, 17)))]


def formant_rows(talkers=40):
    rng = np.random.default_rng(0)
    centres = rng.uniform(1000, 1400, (len(VOWELS), 15))
    return [
        [f"m{talker:02d}{vowel}", *(str(round(hertz)) for hertz in rng.normal(centre, 30))]
        for vowel, centre in zip(VOWELS, centres, strict=True)
        for talker in range(talkers)
    ]


def formant_table(rows=None, separator=" ", end="\r\n"):
    return end.join([*HEADER, *map(separator.join, rows or formant_rows())]).encode()


def small_network(activation="ReLU"):
    rng = np.random.default_rng(0)
    layers = ((rng.normal(size=(6, 3)), rng.normal(size=6)), (1e-8 * rng.normal(size=(2, 6)), np.zeros(2)))
    return SurrogateNetwork(
        layers, ("a", "b", "c"), ("x", "y"), np.array([[-1.2, 0.6], [-1.0, 1.0], [-0.7, 0.3]]), activation
    )
