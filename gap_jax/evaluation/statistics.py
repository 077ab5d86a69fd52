"""Intervals for success rates and means."""

import math
from statistics import NormalDist, fmean, stdev


def wilson_interval(successes: int, episodes: int, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's score interval, which keeps a width at rates of 0 and 1."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (successes + z**2 / 2) / (episodes + z**2)
    half = z * math.sqrt(successes * (episodes - successes) / episodes + z**2 / 4) / (episodes + z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def mean_interval(values: list[float], confidence: float = 0.95) -> tuple[float, float] | None:
    """Student's interval of a mean, which one value does not give."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    half = float(stdtrit(len(values) - 1, (1 + confidence) / 2)) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - half, fmean(values) + half
