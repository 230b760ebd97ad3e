"""What the users' ranks tell beyond their means: cohorts, confidence intervals, and whether two models differ."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.core.ragged import Ints
from seqrec_dist.evaluation.evaluator import Ranks, summarise
from seqrec_dist.evaluation.metrics import per_user
from seqrec_dist.evaluation.results import ByProtocol, Comparison

_COHORT_STARTS = (0, 1, 2, 3, 4, 6, 11, 21, 51, 101, math.inf)
_Z_95 = 1.959964
# With fewer users than this, a mean is too far from normal for its interval to decide anything.
_FEWEST_TO_DECIDE = 30


def by_cohort(ranks: Ranks, events: Ints, cutoffs: list[int]) -> dict[str, ByProtocol]:
    """The metrics of the users with each range of `events`, such as "4-5". Empty ranges are left out."""
    cohorts = {}
    for first, stop in pairwise(_COHORT_STARTS):
        label = f"{first}+" if stop == math.inf else str(first) if stop == first + 1 else f"{first}-{stop - 1}"
        if (members := (events >= first) & (events < stop)).any():
            cohorts[label] = summarise({protocol: ranked[members] for protocol, ranked in ranks.items()}, cutoffs)
    return cohorts


def intervals(ranks: Ranks, cutoffs: list[int]) -> dict[str, dict[str, list[float]]]:
    """95% intervals for the sampling of users. They do not cover the variation between seeds."""
    return {
        protocol: {
            name: [min(max(end, 0), 1) for end in _interval(values)] for name, values in per_user(ranked, cutoffs)
        }
        for protocol, ranked in ranks.items()
    }


def compare(ours: Ranks, theirs: Ranks, cutoffs: list[int]) -> dict[str, dict[str, Comparison]]:
    """A paired test of each metric: both models ranked the same users against the same negatives."""
    result: dict[str, dict[str, Comparison]] = {protocol: {} for protocol in ours}
    for protocol, metrics in result.items():
        for (name, a), (_, b) in zip(
            per_user(ours[protocol], cutoffs), per_user(theirs[protocol], cutoffs), strict=True
        ):
            gap, error = float((a - b).mean()), _standard_error(a - b)
            p = math.erfc(abs(gap) / error / math.sqrt(2)) if error else float(gap == 0)
            real = p < 0.05 and len(a) >= _FEWEST_TO_DECIDE
            metrics[name] = Comparison(float(b.mean()), gap, _interval(a - b), p, real)
    return result


def _standard_error(values: NDArray[np.float64]) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else 1.0


def _interval(values: NDArray[np.float64]) -> list[float]:
    return [float(values.mean()) + sign * _Z_95 * _standard_error(values) for sign in (-1, 1)]
