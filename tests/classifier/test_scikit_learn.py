"""scikit-learn's own checks of an estimator."""

from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.samples import LIGHT
from tscil_jax import IncrementalClassifier

ANY_LENGTH = "A (samples, time) array may have another length than the one that was learned."
FRAME = "A frame of two columns is taken for one recording, not for many series of two steps."
EXPECTED_FAILURES = {
    "check_n_features_in_after_fitting": ANY_LENGTH,
    "check_estimators_partial_fit_n_features": ANY_LENGTH,
    "check_classifiers_train": ANY_LENGTH,
    "check_classifier_data_not_an_array": FRAME,
    "check_sample_weights_pandas_series": FRAME,
    "check_dtype_object": "What is no number gives an InputError, not a TypeError.",
    "check_estimators_empty_data_messages": "The message speaks of series, not of features.",
    "check_supervised_y_2d": "A column of labels is taken without a warning.",
}


@parametrize_with_checks(
    [IncrementalClassifier("analytic_fast", options=LIGHT)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
    xfail_strict=True,
)
def test_it_passes(estimator, check):
    check(estimator)
