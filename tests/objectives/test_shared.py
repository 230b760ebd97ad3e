from types import SimpleNamespace

import numpy as np
import pytest

from seqrec_dist.distributed.group import Group
from seqrec_dist.objectives.settings import LossSettings
from seqrec_dist.objectives.shared import SharedSampler

COUNTS = np.arange(1, 201) ** 2


def sampler(kind, negatives, group=None, **settings):
    catalog = SimpleNamespace(size=len(COUNTS), train_counts=lambda: COUNTS)
    return SharedSampler(LossSettings("sampled_softmax", negatives, kind, **settings), catalog, group or Group())


@pytest.mark.parametrize(
    ("kind", "negatives"), [("shared", 10), ("shared", 60), ("popularity", 60), ("in_batch", 60), ("mixed", 60)]
)
def test_corrected_negatives_estimate_a_sum_over_the_catalog(kind, negatives):
    random, drawing, estimates = np.random.default_rng(0), sampler(kind, negatives), []
    for key in range(1000):
        drawn = drawing.draw(random.choice(200, 90, p=COUNTS / COUNTS.sum()), key)
        estimates.append((drawn.items * np.exp(drawn.log_q_correction)).sum())
    assert np.mean(estimates) == pytest.approx(np.arange(200).sum(), rel=0.02)


def test_a_small_catalog_is_taken_whole_and_hits_are_found():
    drawn = sampler("shared", 500).draw(np.array([3]), seed=0)
    assert (drawn.items.tolist(), drawn.log_q_correction.tolist()) == (list(range(200)), [0] * 200)
    drawn = sampler("in_batch", 8, logq=False).draw(np.array([7, 3, 7]), seed=0)
    assert drawn.items[drawn.log_q_correction == 0].tolist() == [3, 7]
    assert drawn.hits(np.array([0, 3, 7, 9])).tolist() == [-1, *np.flatnonzero(drawn.log_q_correction == 0), -1]


def draw_share(group):
    return (
        sampler("mixed", 16, group).draw(np.array_split(np.arange(100, 130), group.size)[group.rank], 5).items.tolist()
    )


def test_in_batch_negatives_belong_to_the_global_batch(workers):
    assert workers.run(3, draw_share) == workers.run(1, draw_share) * 3
