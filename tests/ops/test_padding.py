import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqrec_dist.ops.packing import pack
from tests.support import sequences


@given(st.lists(st.integers(1, 200), max_size=80), st.sampled_from(["fitted", "uniform", "line"]))
def test_a_network_sees_each_history_alone_in_a_row_from_column_0_and_its_outputs_come_back(lengths, shape):
    layout, seen = pack(sequences(lengths), 200, shape, padded=True), []
    events = [[1000 * (history + 1) + place for place in range(length)] for history, length in enumerate(lengths)]

    def network(x, mask):
        assert not x[~mask].any()
        seen.extend(row[: int(count), 0].tolist() for row, count in zip(x, mask.sum(1), strict=True))
        return x.cumsum(1)

    flat = np.array([event for history in events for event in history], np.float64)
    output = layout.packing.padding.apply(network, layout.spread(flat[:, None]))
    assert not lengths or sorted(seen) == events
    assert output[layout.slots, 0].tolist() == [total for history in events for total in np.cumsum(history)]
    assert shape != "uniform" or len(layout.packing.padding.shapes) == 1


def test_short_histories_are_not_padded_to_the_longest():
    lengths = np.minimum(np.random.default_rng(0).geometric(0.14, 256), 50)
    padding = pack(sequences(lengths), 50, padded=True).packing.padding
    assert len(padding.shapes) <= 6
    assert torch.mean(padding.mask.float()) > 0.55 > 3 * lengths.mean() / 50
