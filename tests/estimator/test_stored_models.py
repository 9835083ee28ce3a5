"""Models pickled by earlier releases. Never rewrite a file in tests/stored: add a new one."""

import pickle
import pickletools
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from reference import weights_of

from fastperc import Perceptron
from fastperc._estimator import linear

FILES = sorted((Path(__file__).parents[1] / "stored").glob("*.pickle"))


def test_the_current_format_has_stored_models():
    assert any(path.name.startswith(f"v{linear.FORMAT_VERSION}-") for path in FILES)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_stored_model_predicts_and_resumes(kernels, path):
    stored = pickle.loads(path.read_bytes())
    model, X, y = stored["model"], stored["X"], stored["y"]
    assert set(model.get_params()) == set(type(model)().get_params())
    assert_allclose(
        getattr(model, "decision_function", model.predict)(X), stored["scores"], atol=1e-12
    )
    if "resumed" in stored:
        assert_allclose(weights_of(model.partial_fit(X, y)), stored["resumed"], atol=1e-10)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_pickle_names_nothing_private(path):
    model = pickle.loads(path.read_bytes())["model"]
    words = [str(argument) for _, argument, _ in pickletools.genops(pickle.dumps(model))]
    assert [word for word in words if word.startswith("fastperc")] == [type(model).__module__]


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(linear, "FORMAT_VERSION", linear.FORMAT_VERSION + 1)
        stored = pickle.dumps(Perceptron())
    with pytest.raises(ValueError, match="Upgrade fastperc"):
        pickle.loads(stored)
