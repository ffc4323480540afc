import pytest

from zoo.reports.statistics import compute_wilson_interval


@pytest.mark.parametrize(("counts", "interval"), [((81, 263), (0.2553, 0.3662)), ((20, 20), (0.8389, 1))])
def test_wilson_interval_matches_reference_values(counts, interval):
    assert compute_wilson_interval(*counts) == pytest.approx(interval, abs=1e-4)
