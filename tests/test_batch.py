import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from seqrec_dist.batch import pack


@given(st.lists(st.integers(1, 23), max_size=60))
def test_each_event_sees_exactly_its_own_past(lengths):
    packing = pack(np.array(lengths, np.int64), max_len=23)
    rows, length = packing.positions.shape
    visible, slots = packing.visible().reshape(rows * length, length), packing.slots.tolist()
    assert len(set(slots)) == sum(lengths)
    for size in lengths:
        own, slots = slots[:size], slots[size:]
        assert packing.positions.flatten()[own].tolist() == list(range(23 - size, 23))
        for index, slot in enumerate(own):
            assert (visible[slot].nonzero().flatten() + slot - slot % length).tolist() == own[: index + 1]
    assert visible.any(1).all(), "a slot that sees nothing would make softmax NaN"


def test_short_histories_fill_few_shapes_with_little_padding():
    random = np.random.default_rng(0)
    packings = [pack(np.minimum(random.geometric(0.14, 128), 50), 50) for _ in range(200)]
    assert sum(len(p.slots) for p in packings) / sum(p.positions.numel() for p in packings) > 0.93
    assert len({p.positions.shape for p in packings}) < 40
