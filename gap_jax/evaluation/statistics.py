"""Intervals for success rates."""

import math
from statistics import NormalDist


def wilson_interval(successes: int, episodes: int, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's score interval, which keeps a width at rates of 0 and 1."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (successes + z**2 / 2) / (episodes + z**2)
    half = z * math.sqrt(successes * (episodes - successes) / episodes + z**2 / 4) / (episodes + z**2)
    return max(0.0, centre - half), min(1.0, centre + half)
