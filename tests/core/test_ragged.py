import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from seqrec_dist.core.ragged import Ragged, offsets_of

LISTS = st.lists(st.lists(st.integers(0, 20), max_size=25), min_size=1, max_size=6)


def ragged(lists):
    values = np.array([value for values in lists for value in values], np.int32)
    return Ragged(values, offsets_of(np.array([len(values) for values in lists])))


def as_lists(packed):
    return [part.tolist() for part in np.split(packed.values, packed.offsets[1:-1])]


@given(LISTS)
def test_distinct_is_the_sorted_set(lists):
    assert as_lists(ragged(lists).distinct()) == [sorted(set(values)) for values in lists]


@given(LISTS)
def test_cut_and_take_act_like_slices(lists):
    packed = ragged(lists)
    assert as_lists(packed.cut(packed.lengths // 2, packed.lengths)) == [v[len(v) // 2 :] for v in lists]
    assert as_lists(packed.take(np.arange(len(lists))[::-1])) == lists[::-1]


@given(LISTS)
def test_nth_absent_counts_the_gaps(lists):
    found = ragged(lists).distinct().nth_absent(np.arange(len(lists))[:, None], np.arange(10))
    assert found.tolist() == [[n for n in range(40) if n not in values][:10] for values in lists]
