import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from zoo.data.sampler import BatchSampler


@given(st.integers(2, 60), st.integers(2, 70))
def test_epoch_has_full_batches_and_covers_every_sample(count, batch_size):
    sampler = BatchSampler(np.zeros(count, int), batch_size, seed=0, balanced=False)
    batches = [sampler.get_batch_indices(sampler.steps_per_epoch + step) for step in range(sampler.steps_per_epoch)]
    assert {len(set(batch)) for batch in batches} == {min(count, batch_size)}
    assert set(np.concatenate(batches)) == set(range(count))


def test_balanced_sampling_equalizes_class_counts():
    labels = np.repeat([0, 1], [500, 10])
    sampler = BatchSampler(labels, 51, seed=0, balanced=True)
    indices = np.concatenate([sampler.get_batch_indices(step) for step in range(sampler.steps_per_epoch)])
    assert np.bincount(labels[indices]).tolist() == [255, 255]


def test_repeats_share_a_batch_and_preserve_the_epoch_length():
    sampler = BatchSampler(np.zeros(640, int), 64, seed=0, balanced=False, repeats=4)
    batches = np.array([sampler.get_batch_indices(step) for step in range(sampler.steps_per_epoch)])
    assert (batches.shape, len(np.unique(batches))) == ((10, 64), 160)
    assert all(set(np.unique(batch, return_counts=True)[1]) == {4} for batch in batches)
    assert (batches[:, 1:] == batches[:, :-1]).mean() < 0.1
    assert set(sampler.get_batch_indices(10)) - set(batches.flat)
