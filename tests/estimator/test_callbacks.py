import sys
from itertools import count

import pytest
from numpy.testing import assert_allclose
from reference import make_classes, weights_of
from sklearn import config_context

from fastperc import LinearNeuron, LogisticRegression, Perceptron, SigmoidNeuron
from fastperc._estimator import monitor

X, y = make_classes(n_classes=3)
PER_SAMPLE = [Perceptron, SigmoidNeuron, LinearNeuron]


@pytest.mark.parametrize("kind", PER_SAMPLE)
def test_a_callback_watches_the_weights_and_stops_the_fit(kind):
    seen = []
    model = kind(callback=lambda model: seen.append(model) or model.n_iter_ == 3).fit(X, y)
    assert [each.n_iter_ for each in seen] == [1, 2, 3]
    assert_allclose(weights_of(seen[1]), weights_of(kind(max_iter=2, tol=None).fit(X, y)))
    assert seen[2].score(X, y) == pytest.approx(model.score(X, y))


class StopAtThree:
    def __init__(self):
        self.events, self.scores = [], []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append("(")

    def on_fit_task_end(self, estimator, context, *, X, y, fitted_estimator):
        self.events.append(")")
        self.scores.append(fitted_estimator.score(X, y))
        return len(self.scores) == 3


@pytest.mark.parametrize("kind", [*PER_SAMPLE, LogisticRegression])
def test_scikit_learn_callbacks(kind):
    base = pytest.importorskip("sklearn.callback").FitCallback
    callback = type("Callback", (StopAtThree, base), {})()
    model = kind().set_callbacks(callback).fit(X, y)
    assert "".join(callback.events) == "setup(()()())teardown"
    assert model.n_iter_ == 3
    assert callback.scores[2:] == pytest.approx([model.score(X, y)] * 2)


@pytest.mark.parametrize("kind", [Perceptron, LogisticRegression])
def test_callbacks_that_ask_for_no_weights_run_under_metadata_routing(kind):
    base = pytest.importorskip("sklearn.callback").FitCallback
    callback = type("Callback", (StopAtThree, base), {})()
    with config_context(enable_metadata_routing=True):
        model = kind().set_callbacks(callback).fit(X, y, sample_weight=1 + y)
    assert model.n_iter_ == 3


@pytest.mark.parametrize("kind", PER_SAMPLE)
def test_verbose_shows_a_bar(kind, capsys):
    model = kind(verbose=1).fit(X, y)
    last = capsys.readouterr().out.split("\r")[-1]
    assert f"[{'#' * 20}] epoch {model.n_iter_}, loss {model.loss_curve_[-1]:.6g}" in last


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_bar_only_advances_and_logs_plain_lines(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(monitor, "monotonic", count(0, 2).__next__)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    bar = monitor.ProgressBar("fit")
    for share in 0.5, 0.25, 1:
        bar.update(share, "text")
    bar.close()
    lines = [f"fit [{'#' * n:-<20}] text, {s}.0 s" for n, s in [(10, 2), (10, 4), (20, 6)]]
    expected = "\r" + "\r".join(lines) if is_terminal else "\n".join(lines)
    assert capsys.readouterr().out == expected + "\n"
