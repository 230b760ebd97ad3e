"""What the targets' ranks tell beyond their means: cohorts, confidence intervals, and whether two models differ."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.core.ragged import Ints
from seqrec_dist.evaluation.metrics import Floats, Ranked
from seqrec_dist.evaluation.results import ByProtocol, Comparison

_COHORT_STARTS = (0, 1, 2, 3, 4, 6, 11, 21, 51, 101, math.inf)
_Z_95 = 1.959964
# With fewer users than this, a mean is too far from normal for its interval to decide anything.
_FEWEST_TO_DECIDE = 30


def cohorts_by_events(events: Ints) -> dict[str, NDArray[np.bool_]]:
    """Which targets have each range of `events`, such as "4-5"."""
    cohorts = {}
    for first, stop in pairwise(_COHORT_STARTS):
        label = f"{first}+" if stop == math.inf else str(first) if stop == first + 1 else f"{first}-{stop - 1}"
        cohorts[label] = (events >= first) & (events < stop)
    return cohorts


def by_cohort(ranked: Ranked, cohorts: dict[str, NDArray[np.bool_]], cutoffs: list[int]) -> dict[str, ByProtocol]:
    """The metrics of each cohort's targets. Empty cohorts are left out."""
    return {label: ranked.where(members).summary(cutoffs) for label, members in cohorts.items() if members.any()}


def intervals(ranked: Ranked, cutoffs: list[int]) -> dict[str, dict[str, list[float]]]:
    """95% intervals for the sampling of users. They do not cover the variation between seeds."""
    users = ranked.list_users
    return {
        protocol: {
            name: [min(max(end, 0), 1) for end in _interval(values, users)]
            for name, values in ranked.per_list(protocol, cutoffs)
        }
        for protocol in ranked.ranks
    }


def compare(ours: Ranked, theirs: Ranked, cutoffs: list[int]) -> dict[str, dict[str, Comparison]]:
    """A paired test of each metric: both models ranked the same targets."""
    result: dict[str, dict[str, Comparison]] = {protocol: {} for protocol in ours.ranks}
    users = ours.list_users
    enough_users = len(np.unique(users)) >= _FEWEST_TO_DECIDE
    for protocol, metrics in result.items():
        for (name, a), (_, b) in zip(ours.per_list(protocol, cutoffs), theirs.per_list(protocol, cutoffs), strict=True):
            gap, error = float((a - b).mean()), _standard_error(a - b, users)
            p = math.erfc(abs(gap) / error / math.sqrt(2)) if error else float(gap == 0)
            real = p < 0.05 and enough_users
            metrics[name] = Comparison(float(b.mean()), gap, _interval(a - b, users), p, real)
    return result


def _standard_error(values: Floats, users: Ints) -> float:
    """Of the mean. One user's values are not independent, so their deviations from it are added up first."""
    deviations = np.add.reduceat(values - values.mean(), np.flatnonzero(np.diff(users, prepend=-1)))
    count = len(deviations)
    return math.sqrt((deviations**2).sum() * count / (count - 1)) / len(values) if count > 1 else 1.0


def _interval(values: Floats, users: Ints) -> list[float]:
    mean, margin = float(values.mean()), _Z_95 * _standard_error(values, users)
    return [mean - margin, mean + margin]
