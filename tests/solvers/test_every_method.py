"""Force each method on each layout of X. By itself, a small problem would reach few of them."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from reference import csr, lowest_near, objective, weights_of

from fastperc import LogisticRegression
from fastperc._fit import decorrelation, labels, level_rows
from fastperc._solvers import direction_choice, minimise, plan, proximal_newton, starts
from fastperc._solvers.preconditioners import choice
from fastperc._sums import costs

INF = np.inf


@cache
def table(n_rows, n_numbers, n_levels, n_classes):
    """Small whole numbers, which every type holds exactly, then codes, and labels."""
    rng = np.random.default_rng(0)
    numbers = rng.integers(4, size=(n_rows, n_numbers)).astype(float)
    codes = rng.permutation(np.arange(n_rows) % n_levels)
    scores = numbers[:, :2] @ np.cos(np.outer([2, 4], np.arange(n_classes))) / 3
    scores += rng.normal(size=(n_levels, n_classes))[codes] / 4 - scores.mean(axis=0)
    y = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    y[:n_classes] = np.arange(n_classes)
    return numbers, codes, y


def one_hot(numbers, codes):
    return np.column_stack([numbers, np.eye(codes.max() + 1)[codes]])


def frame(numbers, codes):
    return pd.DataFrame(numbers).add_prefix("x").assign(level=pd.Categorical(codes))


def on_dask(X):
    return pytest.importorskip("dask.array").from_array(X, (len(X) // 2 + 1, -1))


def on_device(X):
    xp = pytest.importorskip("array_api_strict")
    return xp.asarray(X, device=xp.Device("device1"))


class Layout(NamedTuple):
    hold: Callable
    traits: set
    widths: tuple = (4, 22)  # of the numbers and of the levels


def matrix(convert, *traits):
    return Layout(lambda *parts: convert(one_hot(*parts)), set(traits))


def with_codes(dtype):
    return lambda numbers, codes: np.column_stack([numbers, codes]).astype(dtype, "C")


DENSE, SPARSE = ("dense", "memory", "kernels"), ("sparse", "memory", "kernels")
LAYOUTS = {
    **{
        f"{np.dtype(dtype)} {order}": matrix(lambda X, a=(dtype, order): X.astype(*a), *DENSE)
        for dtype in (np.float64, np.float32, np.float16, np.uint8)
        for order in "CF"
    },
    "strided": matrix(lambda X: X.repeat(2, axis=0)[::2], *DENSE),
    "CSR": matrix(csr, *SPARSE),
    "CSR, float32 with 64-bit indices": matrix(lambda X: csr(X.astype("f"), np.int64), *SPARSE),
    "frame, mostly levels": Layout(frame, {*SPARSE, "levels"}),
    "frame, mostly numbers": Layout(frame, {*DENSE, "levels"}, (22, 4)),
    "codes, mostly levels": Layout(with_codes(np.float32), {*SPARSE, "levels", "codes"}),
    "codes, mostly numbers": Layout(with_codes(np.float64), {*DENSE, "levels", "codes"}, (22, 4)),
    "Dask": matrix(on_dask, "dense", "kernels"),
    "device": matrix(on_device, "dense", "device"),
}


class Method(NamedTuple):
    told: str  # by the fit's log
    needs: set  # of a layout. Any other must still be fitted rightly
    patches: list  # each is an owner, a name and a value
    n_classes: tuple = (2, 3)
    options: dict = {}  # noqa: RUF012
    n_rows: int = 700


def constants(**values):
    modules = plan, minimise, starts, direction_choice, proximal_newton, choice
    patches = [(x, name, values[name]) for x in modules for name in values if hasattr(x, name)]
    assert {name for _, name, _ in patches} == values.keys()
    return patches


def preconditioner(level):
    """Price every other out of reach."""
    grow = choice.PreconditionerChoice._grow_budget

    def priced(chooser, factor):
        grow(chooser, factor)
        chooser.prices = [1 if each == level else INF for each in range(4)]

    return [
        *GENERAL,
        (choice.PreconditionerChoice, "_grow_budget", priced),
        *constants(OPENING_PRICES=[9] * 4),
    ]


def in_span():
    def stages(whole):
        if reduced := whole.in_row_span():
            whole.log("columns: the rows' span")
            yield reduced, 100
        yield whole, INF

    return [*GENERAL, (minimise, "stages", stages)]


def compiled(budget):
    return constants(compiled_budget=lambda *_, **__: budget)


GENERAL = [*compiled(np.nan), *constants(most_stiffness=lambda _: 0)]
FLOAT32 = [*GENERAL, (costs, "CHEAPEST_FLOAT32_PASS", 0), *constants(FEWEST_CLASSES=3)]
L1, FREE = {"l1_ratio": 1, "C": 0.1}, {"C": INF}
METHODS = {
    "compiled Newton": Method("compiled Newton, since", {"memory"}, compiled(0)),
    "compiled lasso": Method("compiled Newton, since", {"memory"}, compiled(0), options=L1),
    "compiled CG": Method("with conjugate gradients", {"memory"}, compiled(1e12)),
    "L-BFGS": Method("L-BFGS", set(), GENERAL),
    "L-BFGS, no penalty": Method("L-BFGS", set(), GENERAL, options=FREE),
    "Newton-CG": Method("Newton-CG, since", set(), GENERAL + constants(MOST_SHORT_STEPS=0)),
    "proximal Newton": Method(
        "proximal Newton", set(), GENERAL + constants(NEWTON_PRICE=1e9), options=L1
    ),
    "working set": Method(
        "a working set",
        set(),
        GENERAL + constants(NEWTON_PRICE=0),
        options={"l1_ratio": 1, "C": 0.02},
    ),
    "dual ascent": Method(
        "dual ascent",
        {"memory"},
        GENERAL + constants(most_stiffness=lambda _: INF),
        (3,),
        {"C": 0.1},
    ),
    "dual ascent, two classes": Method(
        "dual ascent", {"sparse"}, GENERAL + constants(most_stiffness=lambda _: INF), (2,)
    ),
    "sampled start": Method(
        "one row in", set(), GENERAL + constants(THIN_FROM=0, THINNING=(2, 2), THIN_ROWS=(1, 1)),
        n_rows=1500,
    ),
    "float32": Method("float32", {"dense", "memory or device"}, FLOAT32, (3,)),
    "discriminant": Method(
        "discriminant", {"dense", "memory or device"},
        FLOAT32 + constants(DISCRIMINANT_SAVING=INF), (3,),
    ),
    "pruned Newton": Method(
        "likely classes", {"dense", "memory"},
        FLOAT32 + constants(PRUNED_SAVING=0, DEAREST_PRUNED_BUILD=INF), (3,),
    ),
    "Gram matrix": Method("span", {"memory"}, in_span(), n_rows=30),
    "diagonal": Method("centred diagonal", set(), preconditioner(choice.DIAGONAL)),
    "heavy block": Method("heaviest columns", {"sparse"}, preconditioner(choice.HEAVY_BLOCK), (2,)),
    "class blocks": Method("the Hessian", set(), preconditioner(choice.CLASS_BLOCKS)),
    "full Hessian": Method(": the Hessian", set(), preconditioner(choice.FULL_HESSIAN), (3,)),
    "labels in step": Method(
        "labels in step", {"kernels"}, [(labels, "suits_sharing", lambda *_: True)], (3,),
        {"multi_class": "ovr"},
    ),
    "absorbed levels": Method(
        "absorbed", {"levels"},
        [*constants(ABSORBED=2), (level_rows, "FEWEST_ABSORBED", 2)], (2,), FREE,
    ),
    "decorrelation": Method(
        "nearly dependent", set(), [*GENERAL, (decorrelation, "NEARLY_DEPENDENT", 0.99)],
        options=FREE,
    ),
}  # fmt: skip


def host(values):
    if not isinstance(values, np.ndarray):
        values = values.to_device(values.__array_namespace__().Device("CPU_DEVICE"))
    return np.asarray(values)


def excess(model, X, y, weights):
    """How far L-BFGS-B can lower the objective, as a share of it."""
    found = objective(weights_of(model), X, y, model.C, weights, model.l1_ratio)
    return 1 - lowest_near(model, X, y, weights) / found


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", METHODS)
def test_the_method_reaches_the_optimum(monkeypatch, capsys, name, layout):
    method, (hold, traits, widths) = METHODS[name], LAYOUTS[layout]
    traits = traits | {"memory or device"} if traits & {"memory", "device"} else traits
    is_suited = method.needs <= traits
    if not is_suited and name == "heavy block":
        method = method._replace(patches=GENERAL)  # no other layout has that level
    for patch in method.patches:
        monkeypatch.setattr(*patch)
    for n_classes in method.n_classes:
        numbers, codes, y = table(method.n_rows, *widths, n_classes)
        weights = None if n_classes == 3 else np.where(np.arange(len(y)) % 9 == 8, 0, 1 + y / 2)
        model = LogisticRegression(verbose=2, **method.options)
        if "codes" in traits:
            model.set_params(categorical_features=[widths[0]])
        model.fit(hold(numbers, codes), y, weights)
        assert (method.told in "".join(capsys.readouterr())) == is_suited
        assert model.optimality_bound_ <= 2e-6 or model.C == INF
        coef, intercept, X = host(model.coef_), host(model.intercept_), one_hot(numbers, codes)
        parts = [(slice(None), y)]
        if model.multi_class == "ovr":
            parts = [(slice(label, label + 1), (y == label).astype(int)) for label in range(3)]
        for outputs, own in parts:
            model.coef_, model.intercept_ = coef[outputs], intercept[outputs]
            assert excess(model, X, own, weights) <= min(2e-6, model.optimality_bound_ + 1e-12)


@pytest.mark.parametrize("layout", ["float64 C", "CSR", "frame, mostly levels", "device"])
@pytest.mark.parametrize("name", [name for name in METHODS if name != "labels in step"])
def test_the_method_takes_soft_labels_and_scales(monkeypatch, name, layout):
    method, (hold, traits, widths) = METHODS[name], LAYOUTS[layout]
    for patch in GENERAL if name == "heavy block" and "sparse" not in traits else method.patches:
        monkeypatch.setattr(*patch)
    for n_classes in method.n_classes:
        numbers, codes, y = table(method.n_rows, *widths, n_classes)
        numbers, shares = numbers * [1e3, 1e-2, 1, 7], 0.9 * np.eye(n_classes)[y] + 0.1 / n_classes
        model = LogisticRegression(standardize=True, **method.options)
        model.fit(hold(numbers, codes), shares)
        assert model.optimality_bound_ <= 2e-6 or model.C == INF
        scales = (X := one_hot(numbers, codes)).std(axis=0)
        scales[widths[0] :] = 1 if "levels" in traits else scales[widths[0] :]
        model.coef_, model.intercept_ = host(model.coef_) * scales, host(model.intercept_)
        rows, labels = np.indices(shares.shape).reshape(2, -1)
        found = excess(model, (X / scales)[rows], labels, shares.ravel())
        assert found <= min(2e-6, model.optimality_bound_ + 1e-12)


def test_no_choice_of_the_plan_is_left_out():
    """Each line that a fit may log, and each preconditioner, belongs to one of the methods."""
    source = "".join(
        path.read_text("utf-8") for path in Path(plan.__file__).parents[1].rglob("*.py")
    )
    choices = re.findall(r'"(?:method|start|precision|columns): ([^"]+)"', source)
    choices += re.findall(r'^    name = "([^"]+)"', source, re.M)
    told = [each.told for each in METHODS.values()] + ["of the rows", "one covariance", "the path"]
    left_out = {each for each in choices if not any(words in each for words in told)}
    assert left_out == {"all", "float64"}  # which only end another
