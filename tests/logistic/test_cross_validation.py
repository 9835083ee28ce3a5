import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from reference import make_classes, relative_gap, weights_of
from sklearn import linear_model
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, cross_val_score

from fastperc import LogisticRegression, LogisticRegressionCV

Cs = [1, 0.01, 30]
SIMPLE = {"Cs": Cs, "use_legacy_attributes": False}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "f1_macro", "roc_auc_ovr"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_scores_are_those_of_separate_fits(n_classes, scoring, l1_ratio):
    X, y = make_classes(n_classes=n_classes)
    y = np.array(["a", "b", "c"])[y]
    model = LogisticRegressionCV(**SIMPLE, scoring=scoring, l1_ratios=[l1_ratio]).fit(X, y)
    singles = [LogisticRegression(C=C, l1_ratio=l1_ratio) for C in Cs]
    expected = np.column_stack([cross_val_score(each, X, y, scoring=scoring) for each in singles])
    assert_allclose(model.scores_[:, 0], expected, atol=1e-8)
    best = singles[expected.sum(axis=0).argmax()].fit(X, y)
    assert model.C_ == best.C
    assert_allclose(weights_of(model), weights_of(best), atol=1e-8)
    assert model.score(X, y) == pytest.approx(get_scorer(scoring or "accuracy")(best, X, y))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("legacy", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"l1_ratios": [0.2, 0.8], "fit_intercept": False}], ids=str
)
def test_attributes_match_scikit_learn(n_classes, legacy, options):
    if "use_legacy_attributes" not in linear_model.LogisticRegressionCV().get_params():
        pytest.skip("needs scikit-learn 1.8")
    X, y = make_classes(100, 3, n_classes)
    options = {
        **options,
        "Cs": [0.1, 1, 10],
        "cv": 4,
        "scoring": "neg_log_loss",
        "use_legacy_attributes": legacy,
    }
    options |= {"solver": "saga" if "l1_ratios" in options else "newton-cholesky", "tol": 1e-10}
    ours, theirs = (
        kind(**options, max_iter=10**4).fit(X, y)
        for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
    )
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    for name in "Cs_", "C_", "coef_", "scores_", "coefs_paths_":
        got, expected = getattr(ours, name), getattr(theirs, name)
        if isinstance(expected, dict):
            assert list(got) == list(expected)
            got, expected = list(got.values()), list(expected.values())
        assert np.shape(got) == np.shape(expected)
        assert_allclose(got, expected, atol=1e-5)


def test_every_point_is_really_fitted():
    X, y = make_classes(300, 200, density=0.1)
    model = LogisticRegressionCV(cv=3, use_legacy_attributes=False).fit(X, y)
    point = LogisticRegression()
    for (train, _), path in zip(StratifiedKFold(3).split(X, y), model.coefs_paths_, strict=True):
        for C, weights in zip(model.Cs_, path[0], strict=True):
            point.coef_, point.intercept_ = weights[:, :-1], weights[:, -1]
            assert relative_gap(point, X[train], y[train], C) < 1e-7


def test_without_a_refit_each_folds_best_is_averaged():
    X, y = make_classes(120, 10, 3)
    model = LogisticRegressionCV(**SIMPLE, l1_ratios=[0, 1], refit=False).fit(X, y)
    picks = [np.unravel_index(scores.T.argmax(), scores.T.shape) for scores in model.scores_]
    singles = [
        LogisticRegression(C=Cs[C], l1_ratio=ratio).fit(X[train], y[train])
        for (C, ratio), (train, _) in zip(picks, StratifiedKFold().split(X, y), strict=True)
    ]
    assert_allclose(
        weights_of(model), np.mean([weights_of(each) for each in singles], 0), atol=1e-7
    )
    assert (model.C_, model.l1_ratio_) == pytest.approx(
        np.mean([(m.C, m.l1_ratio) for m in singles], 0)
    )


@pytest.mark.parametrize("n_classes", [2, 3, 4])
@pytest.mark.parametrize("refit", [True, False])
def test_folds_that_lack_a_class(n_classes, refit):
    X, y = make_classes(300, 4, n_classes)
    y[20:] = np.maximum(y[20:], 1)  # only the first fold's test rows hold class 0
    X[y == 0] += 5
    model = LogisticRegressionCV(Cs=[1], cv=KFold(3), scoring="neg_log_loss", refit=refit).fit(X, y)
    scores = model.scores_[1][:, 0]
    for fold, (train, test) in enumerate(KFold(3).split(X)):
        p = np.zeros((len(test), n_classes))
        seen = np.unique(y[train])
        single = len(seen) > 1 and LogisticRegression().fit(X[train], y[train])
        p[:, seen] = single.predict_proba(X[test]) if single else 1
        assert scores[fold] == pytest.approx(-log_loss(y[test], p, labels=range(n_classes)))
    assert (model.predict(X[y == 0]) == 0).all()


def test_groups_and_weights_are_routed():
    X, y = make_classes()
    groups, weights = np.arange(200) % 7, np.random.default_rng(0).random(200)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        LogisticRegressionCV(cv=GroupKFold(3)).fit(X, y, groups=groups)
    train, test = next(GroupKFold(3).split(X, y, groups))
    p = LogisticRegression().fit(X[train], y[train], weights[train]).predict_proba(X[test])
    for wanted in True, False:
        with sklearn.config_context(enable_metadata_routing=True):
            scorer = get_scorer("neg_log_loss").set_score_request(sample_weight=wanted)
            model = LogisticRegressionCV(**SIMPLE, cv=GroupKFold(3), scoring=scorer)
            model.fit(X, y, weights, groups=groups)
        expected = log_loss(y[test], p, sample_weight=weights[test] if wanted else None)
        assert model.scores_[0, 0, 0] == pytest.approx(-expected)


@pytest.mark.parametrize("scoring", ["f1", "neg_brier_score", "average_precision"])
@pytest.mark.parametrize("names", [["no", "yes"], [1, 2]], ids=str)
def test_named_scorers_take_the_last_class_as_positive(scoring, names):
    X, y = make_classes()
    model = LogisticRegressionCV(Cs=[1], scoring=scoring).fit(X, np.array(names)[y])
    expected = cross_val_score(LogisticRegression(), X, y, scoring=scoring)
    assert_allclose(model.scores_[names[1]][:, 0], expected, rtol=1e-6)
