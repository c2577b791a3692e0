"""A sample is bounded, and comes from the whole stream."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastcbm.data.sampling import Sample, sampled


@given(st.lists(st.text(max_size=20)), st.integers(1, 10), st.integers(0, 60), st.randoms())
def test_a_sample_keeps_its_bounds_in_any_order(texts, most, characters, random):
    def sample(texts):
        kept = Sample(most, 0, 1, characters)
        for text in texts:
            kept.add(text, text)
        return kept

    items = (first := sample(texts)).items()
    assert len(items) == len(set(items)) <= most
    assert len(items) <= 1 or sum(map(len, items)) <= characters
    assert first.is_partial == (set(items) < set(texts))
    assert sample(random.sample(texts, len(texts))).items() == items


def test_every_part_of_a_stream_is_sampled_alike():
    kept = sampled(range(50_000), 1000, 0, str)
    assert np.abs(np.bincount(np.array(kept) // 10_000) - 200).max() < 50
    assert set(kept) != set(sampled(range(50_000), 1000, 1, str))
