"""The estimators inside scikit-learn's own checks and tools."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import ESTIMATORS, make_classes, weights_of
from scipy import sparse
from sklearn import config_context, datasets, get_config, linear_model
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastperc


def expected_failures(estimator):
    if not hasattr(estimator, "shuffle"):
        return {}
    reason = "a per-sample rule depends on the order of the rows"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore:.*reached max_iter")
@pytest.mark.filterwarnings("ignore:The least populated class")  # in a check's tiny data
@pytest.mark.filterwarnings("ignore:.*Accuracy often does this")  # likewise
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


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ({"alpha": 10}, {"C": 0.1}),
        ({"alpha": 4, "C": 0.25}, {"C": 0.25}),
        ({"alpha": 0}, {"C": np.inf}),
        ({"alpha": 8, "l1_ratio": 1, "solver": "newton-cd"}, {"C": 0.125, "penalty": "l1"}),
        (dict.fromkeys(["C", "dual", "intercept_scaling"], "deprecated"), {}),
    ],
    ids=str,
)
def test_both_spellings_of_the_penalty(new, old):
    X, y = make_classes()
    found, expected = (fastperc.LogisticRegression(**each).fit(X, y) for each in (new, old))
    assert_allclose(weights_of(found), weights_of(expected))
    assert found.solver_ == new.get("solver", "lbfgs")


def test_conflicting_spellings_are_refused():
    with pytest.raises(ValueError, match=r"alpha=10 means C=0\.1, and C is 5"):
        fastperc.LogisticRegression(alpha=10, C=5).fit(*make_classes())
    assert not hasattr(fastperc.LogisticRegression(), "solver_")


@pytest.mark.parametrize("name", ["LogisticRegression", "LogisticRegressionCV", "Perceptron"])
def test_the_installed_releases_defaults_are_accepted(name):
    X, y = make_classes()
    model = getattr(fastperc, name)(**getattr(linear_model, name)().get_params())
    assert model.fit(X, y).score(X, y) > 0.6


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_bootstrap_may_give_all_the_weight_to_one_class(n_classes):
    X, y = make_classes()[0], np.zeros(200, int)
    y[: n_classes - 1] = np.arange(1, n_classes)
    bag = BaggingClassifier(fastperc.LogisticRegression(), 30, random_state=0).fit(X, y)
    pairs = zip(bag.estimators_, bag.estimators_samples_, strict=True)
    sure = [model for model, drawn in pairs if not y[drawn].any()]
    assert_allclose(sure[0].predict_proba(X), np.eye(n_classes)[0 * y])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_fit_keeps_a_subclasss_attributes_and_drops_its_own_stale_ones(name):
    class Scaled(getattr(fastperc, name)):
        def fit(self, X, y):
            self.scaler_ = StandardScaler().fit(X)
            return super().fit(X, y)

    X, y = datasets.load_wine(return_X_y=True, as_frame=True)
    X = (X - X.mean()) / X.std()
    model = Scaled().fit(X, y).fit(X.to_numpy(), y)
    assert hasattr(model, "scaler_")
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.skipif("sparse_interface" not in get_config(), reason="needs scikit-learn 1.9")
def test_sparsify_follows_the_configuration():
    model = fastperc.LogisticRegression().fit(*make_classes())
    with config_context(sparse_interface="sparray"):
        assert isinstance(model.sparsify().coef_, sparse.sparray)
    with config_context(sparse_interface="spmatrix"):
        assert isinstance(model.sparsify().coef_, sparse.spmatrix)


def test_a_warm_start_needs_only_coef():
    X, y = make_classes()
    model = fastperc.LogisticRegression(warm_start=True, fit_intercept=False, max_iter=0)
    model.coef_ = fastperc.LogisticRegression(fit_intercept=False).fit(X, y).coef_
    assert model.fit(X, y).optimality_bound_ < 1e-6
