"""Bad input gets an error that names the cause, and leaves the model as it was."""

import pickle

import numpy as np
import pytest
from reference import csr, make_classes
from scipy import sparse

from fastperc import LogisticRegression, LogisticRegressionCV, Perceptron, SigmoidNeuron

X, y = make_classes(40, 3)


def changed(array, index, value):
    array = array.astype(object if value is None else np.result_type(array, value))
    array[index] = value
    return array


def corrupt(kind, name, index, value):
    matrix = kind(X)
    getattr(matrix, name)[index] = value
    return matrix


BAD_X = {
    "NaN": changed(X, (7, 1), np.nan),
    "contains NaN": csr(changed(X, (7, 1), np.nan)),
    "infinity": changed(X, (39, 2), -np.inf),
    "2D array": X[:, 0],
    "dim 3": X[:, :, None],
    "0 sample": X[:0],
    "Complex": X + 1j,
    "masked": np.ma.masked_greater(X, 1),
    "numbers, but also|could not convert": np.where(X.max() == X, "one", X.astype(str)),
    "column index 3": corrupt(sparse.csr_array, "indices", 5, 3),
    "column index -1": corrupt(sparse.csr_array, "indices", 5, -1),
    "indptr": corrupt(sparse.csr_array, "indptr", 5, 10**6),
    "ind.* must be <": corrupt(sparse.csc_array, "indices", 5, 10**6),
    "index .*exceeds": corrupt(sparse.coo_array, "row", 5, 10**6),
}
BAD_FITS = {
    **{message: {"X": bad} for message, bad in BAD_X.items()},
    "inconsistent numbers of samples": {"y": y[1:]},
    "y is None": {"y": None},
    "1d array|multi-label indicator": {"y": np.c_[y, 2 * y]},
    "y contains NaN": {"y": changed(y, 3, np.nan)},
    "continuous": {"y": y + 0.5},
    "mixes NoneType, int": {"y": changed(y, 3, None)},
    "only one class": {"y": 0 * y},
    "Negative values": {"sample_weight": changed(np.ones(40), 3, -1)},
    "sample_weight contains NaN": {"sample_weight": changed(np.ones(40), 3, np.nan)},
    "sample_weight.shape": {"sample_weight": np.ones(39)},
    "non-zero": {"sample_weight": np.zeros(40)},
    "overflow": {"X": X * 1e300},
}


@pytest.fixture(params=[LogisticRegression, LogisticRegressionCV, Perceptron, SigmoidNeuron])
def model(request):
    return request.param().fit(X, y)


@pytest.mark.parametrize("message", BAD_FITS)
def test_fit_refuses(model, message):
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": np.c_[X, X], "y": y, **BAD_FITS[message]})
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("message", [*BAD_X, "expecting 3 features"])
def test_predict_refuses(model, message):
    with pytest.raises(ValueError, match=message):
        model.predict(BAD_X.get(message, X[:1, :2]))


def test_every_parameter_is_checked(model):
    for name in model.get_params().keys() - {"cv"}:  # scikit-learn checks that one
        for value in "nonsense", [-1], np.nan, -0.5:
            with pytest.raises(ValueError, match=f"The '{name}' parameter"):
                type(model)(**{name: value}).fit(X, y)


@pytest.mark.parametrize(
    ("class_weight", "message"), [({0: 1, 7: 2}, "not in class_weight"), ({0: -1}, "non-negative")]
)
def test_bad_class_weights(model, class_weight, message):
    with pytest.raises(ValueError, match=message):
        model.set_params(class_weight=class_weight).fit(X, y)


@pytest.mark.parametrize("kind", [LogisticRegression, Perceptron])
def test_errors_of_form_come_with_a_remedy(kind):
    rows, labels = np.eye(3), np.arange(3)
    query = pytest.importorskip("polars").LazyFrame(rows)
    remedy = r"y\.argmax.*" * (kind is Perceptron) + "MultiOutputClassifier"
    with pytest.raises(ValueError, match=remedy):
        kind().fit(rows, 2 * rows)
    with pytest.raises(ValueError, match=r"X\.collect\(\)"):
        kind().fit(query, labels)
    with pytest.raises(ValueError, match=r"X\.collect\(\)"):
        kind().fit(rows, labels).predict(query)
    with pytest.raises(ValueError, match=r"y\.collect\(\)"):
        kind().fit(rows, query)
