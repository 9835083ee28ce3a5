"""The estimators inside scikit-learn's own checks and tools."""

import pytest
from numpy.testing import assert_allclose
from sklearn import datasets, linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastperc


def expected_failures(estimator):
    if not hasattr(estimator, "partial_fit"):
        return {}
    reason = "a per-sample rule depends on the order of the rows"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore:.*reached max_iter")
@pytest.mark.filterwarnings("ignore:The least populated class")  # in a check's tiny data
@parametrize_with_checks(
    [
        fastperc.LogisticRegression(),
        fastperc.LogisticRegressionCV(),
        fastperc.Perceptron(),
        fastperc.SigmoidNeuron(),
        fastperc.LinearNeuron(),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("name", "options", "grid"),
    [
        ("LogisticRegression", {"tol": 1e-10, "solver": "newton-cg"}, {"C": [0.001, 1]}),
        ("Perceptron", {"shuffle": False, "penalty": "l2"}, {"alpha": [1e-4, 0.1]}),
    ],
)
def test_a_grid_search_needs_only_the_import_changed(name, options, grid):
    X, y = datasets.load_wine(return_X_y=True, as_frame=True)
    grid = {f"{name.lower()}__{key}": values for key, values in grid.items()}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), getattr(library, name)(**options)), grid).fit(
            X, y
        )
        for library in (fastperc, linear_model)
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
