"""Models pickled by earlier releases. Never rewrite a file in tests/stored: add a new one."""

import inspect
import math
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import weights_of

from fastperc import LogisticRegression, Perceptron
from fastperc._estimator import migrations

FILES = sorted((Path(__file__).parents[1] / "stored").glob("*.pickle"))


def test_the_current_format_has_stored_models():
    assert any(path.name.startswith(f"v{migrations.FORMAT_VERSION}-") for path in FILES)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_stored_model_predicts_and_resumes(kernels, path):
    stored = pickle.loads(path.read_bytes())
    model, X, y = stored["model"], stored["X"], stored["y"]
    assert set(model.get_params()) == set(type(model)().get_params())
    assert_allclose(
        getattr(model, "decision_function", model.predict)(X), stored["scores"], atol=1e-12
    )
    if path.name < "v6" and getattr(model, "learning_rate", None) == "auto":
        # The rule is another, so it goes as far and the same way, but not to the same numbers.
        before, moved = weights_of(model), weights_of(model.partial_fit(X, y))
        assert (
            np.linalg.norm(moved - stored["resumed"])
            < np.linalg.norm(before - stored["resumed"]) / 2
        )
    elif "resumed" in stored:
        assert_allclose(weights_of(model.partial_fit(X, y)), stored["resumed"], atol=1e-10)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_pickle_names_nothing_private(path):
    model = pickle.loads(path.read_bytes())["model"]
    words = [str(argument) for _, argument, _ in pickletools.genops(pickle.dumps(model))]
    assert [word for word in words if word.startswith("fastperc")] == [type(model).__module__]


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(migrations, "FORMAT_VERSION", migrations.FORMAT_VERSION + 1)
        stored = pickle.dumps(Perceptron())
    with pytest.raises(ValueError, match="Upgrade fastperc"):
        pickle.loads(stored)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_parameter_that_a_pickle_lacks_gets_its_default(monkeypatch, path):
    kind = type(pickle.loads(path.read_bytes())["model"])
    before = pickle.loads(path.read_bytes())["model"].get_params()
    released = inspect.signature(kind.__init__)
    added = inspect.Parameter("newer", inspect.Parameter.KEYWORD_ONLY, default=7)
    later = released.replace(parameters=[*released.parameters.values(), added])
    monkeypatch.setattr(kind.__init__, "__signature__", later, raising=False)
    assert pickle.loads(path.read_bytes())["model"].get_params() == {**before, "newer": 7}


class Strong(LogisticRegression):
    def __init__(self):
        super().__init__(C=0.01)


def test_a_subclass_gets_the_defaults_that_it_inherits():
    model = Strong()
    del model.tol
    loaded = pickle.loads(pickle.dumps(model))
    assert (loaded.C, loaded.tol) == (0.01, 1e-4)


def test_migrations_run_in_order_from_the_stored_format(monkeypatch):
    stored, current = pickle.dumps(Perceptron(eta0=3)), migrations.FORMAT_VERSION
    steps = {
        current - 1: lambda kind, state: pytest.fail("this format is older than the pickle"),
        current: lambda kind, state: state.update(eta0=state["eta0"] + 1),
        current + 1: lambda kind, state: state.update(eta0=(kind, state["eta0"] * 2)),
    }
    monkeypatch.setattr(migrations, "MIGRATIONS", steps)
    monkeypatch.setattr(migrations, "FORMAT_VERSION", current + 2)
    assert pickle.loads(stored).eta0 == (Perceptron, 8)


def test_every_older_format_has_a_migration():
    assert sorted(migrations.MIGRATIONS) == list(range(1, migrations.FORMAT_VERSION))


@pytest.mark.parametrize("name", ["logistic", "logistic-cv"])
def test_a_fit_from_before_the_bound_claims_no_proof(name):
    old, new = (
        pickle.loads((FILES[0].parent / f"v{version}-{name}.pickle").read_bytes())["model"]
        for version in (1, 2)
    )
    assert old.optimality_bound_ == math.inf
    assert new.optimality_gap_ <= new.optimality_bound_ <= 1e-6


def test_format_3_keeps_its_reading_of_tables_and_offsets():
    stored = pickle.loads((FILES[0].parent / "v3-logistic-defaults.pickle").read_bytes())
    for model, X, expected in stored["others"]:
        assert_allclose(model.predict_proba(X), expected, atol=1e-12)
        assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X), expected, atol=1e-12)
    assert stored["model"]._scored_by == "accuracy"


def test_a_stored_model_of_several_labels_predicts_each():
    stored = pickle.loads((FILES[0].parent / "v4-logistic-labels.pickle").read_bytes())
    assert_allclose(stored["model"].predict(stored["X"]), stored["scores"] > 0)


def test_format_4_keeps_a_model_for_each_column_of_one_hot_rows():
    stored = pickle.loads((FILES[0].parent / "v4-logistic-one-hot.pickle").read_bytes())
    assert_allclose(stored["model"].predict_proba(stored["X"]), stored["probabilities"])
    assert_allclose(stored["model"].predict(stored["X"]), stored["predicted"])


def test_format_4_keeps_its_importances():
    stored = pickle.loads((FILES[0].parent / "v4-logistic-importances.pickle").read_bytes())
    for model in stored["model"], pickle.loads(pickle.dumps(stored["model"])):
        assert_allclose(model.feature_importances_, stored["importances"], rtol=1e-12)
    model.fit(stored["X"], stored["y"])
    spreads = sum(model.contributions(stored["X"], k).std(ddof=0) for k in model.classes_)
    assert_allclose(model.feature_importances_, spreads)


def test_format_6_goes_on_with_the_levels_of_a_raw_stream():
    stored = pickle.loads((FILES[0].parent / "v6-sigmoid-neuron-table.pickle").read_bytes())
    model = stored["model"].partial_fit(stored["X"], stored["y"])
    assert model.terms_.tolist() == stored["terms"]


def test_format_5_keeps_its_importances_and_its_one_hot_answers():
    table, one_hot = (
        pickle.loads((FILES[0].parent / f"v5-logistic-{name}.pickle").read_bytes())
        for name in ("table", "one-hot")
    )
    assert_allclose(table["model"].feature_importances_, table["importances"], rtol=1e-12)
    assert_allclose(one_hot["model"].predict(one_hot["X"]), one_hot["predicted"])
