import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.training.helpers import create_schedule


@pytest.mark.parametrize(
    ("overrides", "factors"),
    [
        ("optim.schedule=linear", {0: 1 / 11, 9: 10 / 11, 10: 1, 60: 0.5, 109: 0.01}),
        ("optim.schedule=cosine", {10: 1, 35: 0.853553, 60: 0.5}),
        ("optim.schedule=step optim.milestones=[3,5]", {29: 1, 30: 0.1, 49: 0.1, 50: 0.01}),
    ],
)
def test_learning_rate_factors(overrides, factors):
    schedule = create_schedule(f"train.epochs=11 {overrides}")
    assert {step: schedule.get_learning_rate_factor(step) for step in factors} == pytest.approx(factors)


@given(st.integers(8, 400), st.floats(0.01, 1), st.floats(0, 0.99), st.integers(1, 40))
def test_image_size_increases_to_the_final_size(size, start, until, steps):
    schedule = create_schedule(
        f"data.image_size={size} train.start_scale={start} train.grow_until={until} train.epochs=1", steps
    )
    sizes = [schedule.get_image_size(step) for step in range(steps)]
    assert sizes == sorted(sizes)
    assert sizes[0] >= max(1, int(size * start))
    assert sizes[-1] == size
