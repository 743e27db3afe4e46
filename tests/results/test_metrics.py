import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from tscil_jax.results import metrics


def test_a_matrix_worked_by_hand():
    matrix = [[90], [95, 80], [60, 85, 70]]
    assert metrics.average_accuracies(matrix) == pytest.approx([90, 87.5, 215 / 3])
    assert metrics.learning_accuracy(matrix) == 80
    assert metrics.forgetting(matrix) == ((95 - 60) + (80 - 85)) / 2


def test_one_task_or_one_seed_leaves_figures_undefined():
    assert metrics.forgetting([[90]]) is None
    assert metrics.interval([90]) == {"mean": 90, "ci95": None}
    assert metrics.interval([None, None]) == {"mean": None, "ci95": None}


@given(st.lists(st.integers(0, 100), min_size=2, max_size=9, unique=True))
def test_intervals_are_students(values):
    low, high = scipy.stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert metrics.interval(values) == pytest.approx(
        {"mean": (low + high) / 2, "ci95": (high - low) / 2}
    )
