"""Intervals for success rates and means."""

import math
from statistics import NormalDist, fmean, stdev

import numpy as np
from jaxtyping import Float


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


def paired_difference(
    first: Float[np.ndarray, "seeds scenes"], second: Float[np.ndarray, "other_seeds scenes"], confidence: float = 0.95
) -> tuple[float, tuple[float, float] | None]:
    """The mean of `second` minus that of `first`, and an interval that takes both seeds and scenes as drawn at random.

    The variances of the two are added, which counts each rollout's own luck twice and so errs on the wide side. Where
    no outcome differs there is no variance, and the rule of three bounds the share of scenes in which one might.
    """
    from scipy.special import stdtrit

    by_scene = second.mean(axis=0) - first.mean(axis=0)
    difference, least = float(by_scene.mean()), -math.log(1 - confidence) / len(by_scene)
    samples = [values for values in (by_scene, first.mean(axis=1), second.mean(axis=1)) if len(values) > 1]
    if len(by_scene) < 2:
        return difference, None
    variances = np.array([values.var(ddof=1) / len(values) for values in samples])
    half = least
    if variances.any():
        freedom = variances.sum() ** 2 / (variances**2 / [len(values) - 1 for values in samples]).sum()  # Welch's
        half = max(least, float(stdtrit(freedom, (1 + confidence) / 2) * variances.sum() ** 0.5))
    return difference, (max(-1.0, difference - half), min(1.0, difference + half))
