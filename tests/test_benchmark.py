"""What `compare` races, and what it reports. No test here depends on a speed."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import make_classes
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import fastperc
from fastperc import LogisticRegression, LogisticRegressionCV, Perceptron
from fastperc._racing.equivalents import equivalent
from fastperc.benchmark import compare

X, y = make_classes(300, 3, 3)
TABLE = pd.DataFrame({"amount": 40 * X[:, 0], "other": X[:, 2], "kind": (X[:, 1] > 0).astype(str)})
GAPPY = TABLE.assign(amount=TABLE.amount.mask(np.arange(300) % 9 == 0))
TIGHT = {"tol": 1e-8, "max_iter": 9999}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
@pytest.mark.parametrize(
    ("estimator", "rows"),
    [
        (LogisticRegression(C=0.1, class_weight="balanced", **TIGHT), TABLE),
        (LogisticRegression(missing="indicate", standardize=True, **TIGHT), GAPPY),
        (LogisticRegression(standardize=True, l1_ratio=0.5, **TIGHT), sparse.csr_array(X)),
        (LogisticRegression(multi_class="ovr", **TIGHT), X),
        (LogisticRegressionCV(Cs=[1e-3, 1], **TIGHT), TABLE.to_numpy()),
        (LogisticRegressionCV(Cs=[1e-2, 1], l1_ratios=[1], **TIGHT), X),
        (make_pipeline(StandardScaler(), Perceptron(shuffle=False)), X),
        (Perceptron(shuffle=False, average=True), X),
        (fastperc.GridSearchCV(LogisticRegression(**TIGHT), {"C": [1e-4, 1]}), TABLE),
        (RandomizedSearchCV(LogisticRegression(**TIGHT), {"C": [1e-4, 1]}, n_iter=2), X),
        (CalibratedClassifierCV(LogisticRegression(**TIGHT)), TABLE),
    ],
    ids=range(11),
)
def test_the_peer_is_the_same_model_with_nothing_of_ours(estimator, rows):
    peer = equivalent(estimator, rows, y)
    held = [peer, *peer.get_params().values()]
    assert not any(type(each).__module__.startswith("fastperc") for each in held)
    method = "predict_proba" if hasattr(estimator, "predict_proba") else "decision_function"
    ours, theirs = (getattr(each.fit(rows, y), method)(rows) for each in (estimator, peer))
    assert_allclose(ours, theirs, atol=2e-3)


def test_a_raw_table_in_a_pipeline_with_a_lambda(capsys):
    model = LogisticRegression(missing="indicate", standardize=True, class_weight={0: 3})
    pipeline = make_pipeline(FunctionTransformer(lambda table: table), model)
    report = compare(GAPPY, y, estimator=pipeline, n_rounds=2)
    frame, printed = report.to_frame(), capsys.readouterr()
    assert (printed.out, "done" in printed.err, hasattr(model, "coef_")) == ("", True, False)
    assert frame.seconds.tolist() == [seconds for _, seconds, _ in report]
    assert (frame.fastest <= frame.seconds).all()
    # The optimum is our own, so no peer may get below it.
    assert min(gap for each in report._to_optimum for _, gap in each.trials) > -1e-9
    both = frame.loc[["fastperc", "scikit-learn lbfgs"]]
    assert both.default_distance.iloc[0] < 1e-6
    assert (both[["peak_bytes", "predict_seconds", "default_seconds"]] > 0).all(axis=None)
    assert_allclose(both.score, pipeline.fit(GAPPY, y).score(GAPPY, y), atol=0.15)
    assert repr(pickle.loads(pickle.dumps(report))) == repr(report)
    assert report._repr_html_().count("<table") == 2
    names = [text.get_text() for text in report.plot().get_legend().get_texts()]
    assert len(report) == 4
    assert names == [*(each.name for each in report), "with your settings"]


def test_a_regressor_has_no_optimum_to_race_to():
    report = compare(X, X @ [1, 2, 3], estimator=fastperc.LinearNeuron(), n_rounds=1, verbose=False)
    assert [each.name for each in report] == ["fastperc", "scikit-learn"]
    assert (report.to_frame().score > 0.99).all()
    assert "R²" in repr(report)
    assert len(report.plot().patches) == 2


def test_a_peer_that_fails_says_why():
    report = compare(X, np.eye(3)[y] / 2 + 1 / 6, n_rounds=1, verbose=False)
    assert report[0].seconds > 0
    assert report[1].seconds is None
    assert "ValueError" in repr(report)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"estimator": LogisticRegression(bounds=(0, None))}, "no equivalent of bounds"),
        ({"estimator": StandardScaler()}, "one of fastperc's"),
        ({"estimator": Perceptron(), "C": 3}, "default estimator"),
        (
            {"estimator": fastperc.GridSearchCV(LogisticRegression(), {"standardize": [True]})},
            "of standardize",
        ),
        ({"n_rounds": 0}, "n_rounds"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(ValueError, match=cause):
        compare(X, y, **options)
