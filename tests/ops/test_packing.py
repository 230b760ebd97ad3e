import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from seqrec_dist.ops.packing import pack
from tests.support import sequences


@given(st.lists(st.integers(1, 90), max_size=60), st.sampled_from(["fitted", "uniform", "line"]))
def test_each_sequence_lies_whole_in_a_row_and_knows_where_it_starts(lengths, shape):
    layout = pack(sequences(lengths), 90, shape)
    packing, slots = layout.packing, layout.slots.tolist()
    columns = np.concatenate([np.tile(np.arange(bucket.length), bucket.rows) for bucket in packing.buckets])
    assert [bucket.first for bucket in packing.buckets] == [0, *(bucket.stop for bucket in packing.buckets[:-1])]
    assert len(set(slots)) == sum(lengths)
    spare = sorted(set(range(len(columns))) - set(slots))
    assert packing.starts[spare].tolist() == columns[spare].tolist(), "a slot that sees nothing makes softmax NaN"
    for size in lengths:
        own, slots = slots[:size], slots[size:]
        assert packing.positions[own].tolist() == list(range(90 - size, 90))
        assert (columns[own] - packing.starts[own].numpy()).tolist() == list(range(size))


def test_short_histories_fill_short_rows_and_few_shapes_with_little_padding():
    random = np.random.default_rng(0)
    batches = [sequences(np.minimum(random.geometric(0.14, 128), 50)) for _ in range(200)]
    layouts, events = [pack(batch, 50) for batch in batches], sum(len(batch.values) for batch in batches)
    assert events / sum(len(layout.packing.positions) for layout in layouts) > 0.93
    assert sum(s.rows * s.length**2 for layout in layouts for s in layout.packing.buckets) / events < 30
    assert len({len(layout.packing.positions) for layout in layouts}) < 16
    assert len({pack(batch, 50, "uniform").packing.buckets for batch in batches}) < 16
