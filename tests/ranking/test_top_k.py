from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqrec_dist.distributed.group import Group
from seqrec_dist.ops import device
from seqrec_dist.ranking import top_k
from tests.core.test_ragged import ragged
from tests.evaluation.test_evaluator import Vectors
from tests.ops.test_selection import always_fused


@pytest.mark.parametrize("fused", [False, True])
@given(st.integers(1, 2000), st.integers(1, 12), st.sampled_from([None, 0.003, 0.6]), st.integers(0, 99))
def test_top_k_equals_a_full_sort(fused, items, k, allowed_share, seed):
    random = np.random.default_rng(seed)
    queries, keys = (random.normal(size=(count, 4)).astype(np.float32) for count in (7, items))
    scores = queries.astype(float) @ keys.T
    seen = [np.argsort(-row)[: 2 * user : 2].tolist() * 2 for user, row in enumerate(scores)]
    allowed = None if allowed_share is None else random.random(items) < allowed_share
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "CPU_SIZES", replace(device.CPU_SIZES, ranked_queries=3, ranked_items=1100))
        if fused:
            always_fused(patch)
        scorer = Vectors(None, torch.from_numpy(keys), Group())
        found, values = top_k.top_k(scorer, torch.from_numpy(queries), k, ragged(seen), allowed)
    for user, row in enumerate(scores):
        expected = [i for i in np.argsort(-row) if i not in seen[user] and (allowed is None or allowed[i])][:k]
        assert found[user].tolist() == expected + [-1] * (min(k, items) - len(expected))
        np.testing.assert_allclose(values[user][: len(expected)], row[expected], atol=1e-5)
