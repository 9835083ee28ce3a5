import io
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from reference import make_classes
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from fastperc import (
    GridSearchCV,
    Line,
    LinearNeuron,
    LogisticRegression,
    LogisticRegressionCV,
    Perceptron,
    SigmoidNeuron,
    logistic_path,
    plot,
)

X, y = make_classes(60, 2)


@pytest.mark.parametrize("kind", [Perceptron, LogisticRegression])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_boundary_rings_the_mistakes(kind, n_classes):
    X, y = make_classes(60, 2, n_classes)
    model, (_, ax) = kind().fit(X, y), pyplot.subplots()
    assert plot.boundary(model, X, y, ax=ax) is ax
    (rings,) = (each for each in ax.collections if each.get_gid() == "mistakes")
    assert_allclose(rings.get_offsets(), X[model.predict(X) != y])


def test_the_drawn_line_is_the_boundary():
    line = Line(1, 2, -0.5)
    (drawn,) = plot.boundary(line, X, y).lines
    assert line.score(*drawn.get_xy1()) == pytest.approx(0)
    assert drawn.get_slope() == line.slope


def test_names_stay_text():
    names = ["$\\bad{$", "_hidden"]
    frame, labels = pd.DataFrame(X, columns=names), np.array(names)[y]
    ax = plot.boundary(LogisticRegression().fit(frame, labels), frame, labels)
    ax.figure.savefig(io.BytesIO())  # reading the first as maths would raise
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names
    assert [ax.get_xlabel(), ax.get_ylabel()] == names


def test_training_draws_each_epoch_and_leaves_the_estimator_alone(tmp_path):
    model = SigmoidNeuron(max_iter=4, tol=None)
    ax = plot.training(model, X, y)
    assert not hasattr(model, "coef_")
    assert len(ax.lines) == 4
    assert ax.lines[-1].get_slope() == pytest.approx(Line.from_estimator(model.fit(X, y)).slope)
    animation = plot.animate_training([Line(1, 0, 0), Line(1, 1, 0)], X, y)
    animation.save(tmp_path / "training.gif", writer="pillow")
    assert (
        pytest.importorskip("PIL.Image")
        .open(io.BytesIO((tmp_path / "training.gif").read_bytes()))
        .n_frames
        == 2
    )


def test_error_arrows_run_from_the_line_to_the_points():
    arrows = plot.errors(Line.from_slope(2, 1), [0, 1], [3, 2]).collections[0]
    assert (arrows.Y.tolist(), arrows.V.tolist()) == ([1, 3], [2, -1])


def test_curves():
    model = Perceptron(early_stopping=True).fit(X, y)
    loss, validation = plot.curves(model).figure.axes
    assert list(loss.lines[0].get_ydata()) == model.loss_curve_
    assert list(validation.lines[0].get_ydata()) == model.validation_curve_


def test_path_names_the_largest_coefficients_first():
    frame = pd.DataFrame(X * [1, 0.01], columns=["$a{$", "_b"])
    result = logistic_path(frame, y, [1e4, 1])
    ax = plot.path(result)
    ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_b", "$a{$"]
    assert_allclose(ax.lines[0].get_xydata(), np.c_[[1, 1e4], result.coefs[::-1, 0, 1]])


def test_a_plot_needs_few_features():
    X, y = make_classes()
    with pytest.raises(ValueError, match="needs 1 or 2 feature"):
        plot.boundary(Perceptron().fit(X, y), X, y)


def test_a_boundary_says_which_values_it_cannot_draw():
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 0, "up", "down")})
    with pytest.raises(ValueError, match=r"\['b'\] are categorical"):
        plot.boundary(LogisticRegression().fit(frame, y), frame, y)
    frame["b"] = np.where(X[:, 1] > 1, np.nan, X[:, 1])
    with pytest.raises(ValueError, match="NaN or infinity, which cannot be drawn"):
        plot.boundary(LogisticRegression(missing="indicate").fit(frame, y), frame, y)


def test_a_streams_coefficients_are_ranked_only_with_their_spreads():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"pay": rng.normal(0, 1e3, 2000), "shop": rng.choice(60, 2000)})
    labels = frame.pay + rng.logistic(0, 500, 2000) > 0
    model = SigmoidNeuron(categorical_features=["shop"], random_state=0)
    model.partial_fit(frame, labels, [False, True])
    with pytest.raises(ValueError, match="Pass some rows as X"):
        plot.coefficients(model)
    ax = plot.coefficients(model, frame)
    assert ax.get_yticklabels()[0].get_text() == "pay"
    assert "times standard deviation" in ax.get_xlabel()


def test_the_boundary_of_a_pipeline_is_where_it_is_undecided():
    frame = pd.DataFrame(X, columns=["a", "b"])
    squares = make_column_transformer((PolynomialFeatures(), ["a", "b"]))
    model = make_pipeline(squares, LogisticRegression()).fit(frame, np.hypot(*X.T) > 1)
    curve = plot.boundary(model, frame, np.hypot(*X.T) > 1).collections[-2].get_paths()[0]
    on_it = pd.DataFrame(curve.vertices, columns=["a", "b"])
    assert_allclose(model.predict_proba(on_it), 0.5, atol=1e-3)


def test_one_feature_draws_the_sigmoid_over_the_data():
    x = X @ LogisticRegression().fit(X, y).coef_.T
    model = LogisticRegression().fit(x, y)
    ax = plot.boundary(model, x, y)
    xs, ps = ax.lines[0].get_data()
    assert_allclose(ps, expit(model.coef_.item() * xs + model.intercept_))
    assert_allclose(ax.collections[1].get_offsets(), np.c_[x, y][y == 1])
    assert ax.get_title() == f"{np.sum(model.predict(x) != y)} of 60 wrong"


@pytest.mark.parametrize(
    "model", [LogisticRegression(), LinearNeuron(), make_pipeline(Perceptron())]
)
def test_training_says_what_it_can_draw(model):
    with pytest.raises(ValueError, match="Pass a Perceptron"):
        plot.training(model, X, y)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratios", [None, [0.1, 1]])
def test_a_cross_validation_is_drawn_from_either_form_of_its_attributes(n_classes, l1_ratios):
    X, y = make_classes(90, 2, n_classes)
    options = {"Cs": [1, 0.1, 10], "l1_ratios": l1_ratios, "scoring": "neg_log_loss"}
    simple, legacy = (
        LogisticRegressionCV(**options, use_legacy_attributes=form).fit(X, y)
        for form in (False, True)
    )
    ratio = (l1_ratios or [0]).index(simple.l1_ratio_)
    coefs = simple.coefs_paths_[:, ratio, [1, 0, 2], :, :-1].mean(axis=0).reshape(3, -1)
    for model in simple, legacy:
        *curves, chosen = plot.scores(model).lines
        assert_allclose([c.get_ydata() for c in curves], simple.scores_.mean(0)[:, [1, 0, 2]])
        assert chosen.get_xdata()[0] == simple.C_
        assert_allclose(plot.path(model).lines[0].get_ydata(), coefs[:, abs(coefs).max(0).argmax()])


def test_coefficients_are_drawn_with_their_intervals_and_their_names_as_text():
    frame = pd.DataFrame({"$a{$": X[:, 0], "kind": np.array(["$\\b{$", "<i>"])[np.arange(60) % 2]})
    summary = LogisticRegression(alpha=0).fit(frame, y).summary(frame, y)
    ax = plot.coefficients(summary)
    ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in ax.get_yticklabels()] == summary.names[1:]
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(ends, np.c_[summary.ci_lower, summary.ci_upper][[1, 3]])
    assert "<i>" not in summary._repr_html_()


def one_signal():
    """In large units, beside 60 levels of noise."""
    X, y = make_classes(900, 2)
    return pd.DataFrame({"noise": [f"n{i % 60}" for i in range(900)], "signal": 1e3 * X[:, 0]}), y


@pytest.mark.parametrize("form", ["summary", "model", "pipeline", "search", "numbers"])
def test_the_strongest_term_is_drawn_first_and_no_labels_overlap(form):
    (table, y), model, rows = one_signal(), LogisticRegression(), ()
    if form == "numbers":
        rows = (table := pd.get_dummies(table, dtype=float),)
    if form in ("pipeline", "search"):
        model = make_pipeline(make_column_transformer(("passthrough", ["signal", "noise"])), model)
    model = GridSearchCV(model, {}) if form == "search" else model
    model.fit(table, y)
    ax = plot.coefficients(model.summary(table, y) if form == "summary" else model, *rows)
    ax.figure.canvas.draw()
    labels = ax.get_yticklabels()
    assert [label.get_text()[:5] for label in labels[:2]] == ["signa", "noise"]
    assert not any(
        a.get_window_extent().overlaps(b.get_window_extent()) for a, b in pairwise(labels)
    )


def test_a_pipeline_names_its_terms():
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = make_pipeline(PolynomialFeatures(include_bias=False), LogisticRegressionCV(Cs=3))
    names = plot.path(model.fit(frame, y)).get_legend().get_texts()
    assert {name.get_text() for name in names} == {"a", "b", "a^2", "a b", "b^2"}
    assert plot.scores(model).get_ylabel() == "neg_log_loss"
    passing = make_pipeline("passthrough", LogisticRegression()).fit(frame, y)
    assert [each.get_text() for each in plot.coefficients(passing).get_yticklabels()] == ["a", "b"]
    with pytest.raises(ValueError, match="has no path"):
        plot.path(LogisticRegression().fit(X, y))


def test_a_long_path_prints_a_few_rows():
    frame = pd.DataFrame(X * [1, 1e-3], columns=["<a>", "b"])
    path = logistic_path(frame, y, np.logspace(-3, 5, 80), l1_ratio=1)
    lines = repr(path).splitlines()
    assert len(lines) == 15
    assert [line.split()[1:] for line in lines[1:13] if len(line.split()) > 2] == [
        ["1", "<a>"],
        ["2", "b"],
    ]
    assert "<a>" not in path._repr_html_()
