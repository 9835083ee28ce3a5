import dataclasses

import numpy as np
import pytest
from reference import make_classes

from fastperc import Line, LinearNeuron, Perceptron


def test_worked_example():
    line = Line(1, -2, 20)
    x, y = [20, 60, 50, 50], [20, 40, 40, 20]
    assert (line.slope, line.intercept) == (0.5, 10)
    assert line.score(x, y).tolist() == [0, 0, -10, 30]
    assert line.side(x, y).tolist() == Line.from_slope(0.5, 10).side(x, y).tolist() == [0, 0, 1, -1]
    assert line.error(x, y).tolist() == [0, 0, 5, -15]
    assert line.distance(50, 40) == pytest.approx(10 / np.sqrt(5))
    assert line.nudge(50, 40, learning_rate=0.001) == Line(1.05, -1.96, 20.001)


@pytest.mark.parametrize(("b", "score"), [(3, 16), (-3, -8)])
def test_above_does_not_depend_on_the_sign_of_b(b, score):
    line = Line(2, b, -6)
    assert (line.score(5, 4), line.side(5, 4)) == (score, 1)
    assert line.nudge(5, 4).distance(5, 4) < line.distance(5, 4)


@pytest.mark.parametrize("line", [Line(2, 0, -6), Line(-2, 0, 6)])
def test_a_vertical_line(line):
    assert (line.slope, line.distance(1, 9)) == (np.inf, 2)
    assert np.isnan(line.intercept)
    assert line.side([1, 3, 5], 0).tolist() == [-1, 0, 1]
    with pytest.raises(ValueError, match="vertical"):
        line.error(1, 1)


def test_a_line_is_immutable_and_real():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Line(1, 1, 1).a = 2
    with pytest.raises(ValueError, match="not a line"):
        Line(0, 0, 1)
    with pytest.raises(ValueError, match="finite"):
        Line(np.nan, 1, 1)


def test_from_estimator():
    X, y = make_classes(n_features=2)
    model = Perceptron().fit(X, y)
    assert Line.from_estimator(model).score(*X.T) == pytest.approx(model.decision_function(X))
    best = LinearNeuron(batch_size=None, tol=None, alpha=0).fit(X[:, :1], X[:, 1])
    assert Line.from_estimator(best).error(*X.T).sum() == pytest.approx(0, abs=1e-9)
    with pytest.raises(ValueError, match="two features"):
        Line.from_estimator(Perceptron().fit(*make_classes()))
