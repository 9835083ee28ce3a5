"""What another thread does between any two lines of a call."""

import sys
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reference import csr, make_classes, weights_of

from fastperc import LogisticRegression, Perceptron, SigmoidNeuron

X, y = make_classes(12, 3, 3)


def interleaved(make, call, action):
    """For each line of the call, yield its result when action(model) runs just before that line."""
    for place in count():
        model, lines, before = make(), count(), sys.gettrace()

        def trace(frame, event, _, model=model, lines=lines, place=place):
            if not frame.f_globals["__name__"].startswith("fastperc"):
                return None
            if event == "line" and next(lines) == place:
                action(model)
            return trace

        sys.settrace(trace)
        try:
            result = call(model)
        finally:
            sys.settrace(before)
        if next(lines) <= place:
            assert place > 5
            return
        yield result


@pytest.mark.parametrize("n_rows", [1, 12])
@pytest.mark.parametrize("kind", [Perceptron, SigmoidNeuron])
def test_reading_the_weights_changes_nothing_in_a_running_stream(kind, n_rows):
    def make():
        return kind(average=True).partial_fit(X, y, classes=[0, 1, 2])

    def learn(model):
        return weights_of(model.partial_fit(X[:n_rows], y[:n_rows]).partial_fit(X[3:4], y[3:4]))

    expected = learn(make())
    for found in interleaved(make, learn, weights_of):
        assert_array_equal(found, expected)


@pytest.mark.parametrize("rows", [X, csr(X)], ids=["dense", "sparse"])
@pytest.mark.parametrize("kind", [LogisticRegression, Perceptron])
def test_a_prediction_during_a_refit_uses_one_model(kind, rows):
    answers = [kind().fit(X, labels).predict(X) for labels in (y, 12 - y)]
    calls = lambda: kind().fit(X, y), lambda model: model.predict(rows)
    for found in interleaved(*calls, lambda model: model.fit(X, 12 - y)):
        assert any(np.array_equal(found, answer) for answer in answers)
