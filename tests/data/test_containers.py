"""Data as users hold it gives the same model as a clean array, and is never changed."""

import pickle
from functools import partial

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import csr, make_classes, weights_of
from scipy import sparse

from fastperc import LinearNeuron, LogisticRegression, Perceptron, SigmoidNeuron

X, y = make_classes(120, 4, 3, density=0.7)
X = (4 * X).round() + 0  # whole numbers fit every dtype, and add up exactly
NAMES = list("abcd")


def unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


def scrambled():
    """CSR with every entry stored as two halves, in falling order of column."""
    matrix = csr(X[:, ::-1])
    parts = matrix.data.repeat(2) / 2, 3 - matrix.indices.repeat(2), 2 * matrix.indptr
    return sparse.csr_array(parts, shape=X.shape)


def with_spare_room():
    matrix = csr(X)
    matrix.data, matrix.indices = np.append(matrix.data, np.nan), np.append(matrix.indices, [99])
    return matrix


DENSE = {
    "list": X.tolist,
    "fortran": lambda: np.asfortranarray(X),
    "strided columns": lambda: X.repeat(2, axis=1)[:, ::2],
    "strided rows": lambda: X.repeat(2, axis=0)[::2],
    "window on fortran": lambda: np.asfortranarray(np.pad(X, 3, constant_values=np.nan))[
        3:-3, 3:-3
    ],
    "reversed rows": lambda: X[::-1].copy()[::-1],
    "reversed fortran": lambda: np.asfortranarray(X[:, ::-1])[:, ::-1],
    "unaligned": lambda: unaligned(X),
    **{name: lambda name=name: X.astype(name) for name in (">f8", "i1", "f2", "g", "O")},
    "masked": lambda: np.ma.array(X),
    "pandas": lambda: pd.DataFrame(X, columns=NAMES).astype({"a": "Int64", "b": "Float32"}),
    "arrow": lambda: pd.DataFrame(X, columns=NAMES).astype("float64[pyarrow]"),
    "polars": lambda: pl.DataFrame(X, NAMES).cast({"a": pl.Int16}),
}
SPARSE = {
    **{
        name: lambda name=name: csr(X).asformat(name)
        for name in ("csc", "coo", "bsr", "lil", "dok")
    },
    "matrix": lambda: sparse.csr_matrix(X),
    "int8": lambda: csr(X.astype("i1")),
    "int64 indices": lambda: csr(X, np.int64),
    "duplicates": scrambled,
    "spare room": with_spare_room,
    "frame": lambda: pd.DataFrame(X, columns=NAMES).astype(pd.SparseDtype(float, 0)),
}


@pytest.fixture(
    params=[
        LogisticRegression,
        partial(LogisticRegression, l1_ratio=0.5),
        Perceptron,
        SigmoidNeuron,
        LinearNeuron,
    ]
)
def kind(request):
    return request.param


@pytest.mark.parametrize("name", DENSE | SPARSE)
def test_every_container(kind, name):
    held, clean = (DENSE | SPARSE)[name](), X if name in DENSE else csr(X)
    labels, weights = unaligned(y.astype(">i4")), np.ones(240)[::2]

    def contents():
        values = held.to_dict() if isinstance(held, pd.DataFrame) else held  # without its caches
        return pickle.dumps((values, labels, weights))

    before = contents()
    model, expected = kind().fit(held, labels, sample_weight=weights), kind().fit(clean, y)
    assert_allclose(weights_of(model), weights_of(expected), atol=1e-9)
    assert_allclose(model.predict(held), expected.predict(clean), atol=1e-9)
    assert contents() == before


def test_a_sparse_frame_of_mixed_types(kind):
    frame = pd.get_dummies(y, sparse=True, prefix="is").assign(
        count=pd.arrays.SparseArray(X[:, 0].astype(int))
    )
    clean = csr(np.column_stack([np.eye(3)[y], X[:, 0]]))
    assert_allclose(weights_of(kind().fit(frame, y)), weights_of(kind().fit(clean, y)), atol=1e-9)
    with pytest.raises(ValueError, match=r"2-dimensional|2D"):
        kind().fit(frame["count"], y)


def test_a_sparse_frame_whose_gaps_are_not_zeros(kind):
    frame = pd.DataFrame(X).astype(pd.SparseDtype(float, 1))
    assert_allclose(weights_of(kind().fit(frame, y)), weights_of(kind().fit(X, y)), atol=1e-9)


@pytest.mark.parametrize(
    "frame", [pd.DataFrame(X, columns=NAMES), pl.DataFrame(X, NAMES)], ids=type
)
def test_feature_names(kind, frame):
    model = kind().fit(frame, y)
    assert model.feature_names_in_.tolist() == NAMES
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[NAMES[::-1]])
    with pytest.warns(UserWarning, match="valid feature names"):
        model.predict(X[:1])
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("rows", [X, csr(X)], ids=["dense", "sparse"])
def test_read_only_data_and_models(kind, rows, tmp_path):
    model = kind(warm_start=True).fit(rows, y)
    joblib.dump((model, rows, y, np.ones(len(y))), tmp_path / "all")
    loaded, mapped, labels, weights = joblib.load(tmp_path / "all", mmap_mode="r")
    assert_array_equal(loaded.predict(mapped), model.predict(rows))
    refuses_batches = isinstance(model, LogisticRegression) and model.l1_ratio
    for method in ["fit"] if refuses_batches else ["partial_fit", "fit"]:
        getattr(loaded, method)(mapped, labels, sample_weight=weights)
        getattr(model, method)(rows, y)
    assert_allclose(weights_of(loaded), weights_of(model), atol=1e-9)


def test_weights_assigned_by_hand_are_used_and_checked():
    model = LogisticRegression()
    model.classes_, model.coef_, model.intercept_ = ["no", "yes"], [1, 0, 0, -1], 0.5
    assert_allclose(model.decision_function(X), X[:, 0] - X[:, 3] + 0.5)
    assert model.predict([[1, 0, 0, 0]]) == ["yes"]
    with pytest.raises(ValueError, match="do not suit 3 features"):
        model.predict(X[:, :3])
    model.coef_ = np.full((1, 4), np.nan)
    with pytest.raises(ValueError, match="coef_ or intercept_"):
        model.predict(X)
