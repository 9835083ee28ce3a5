"""The problems that scikit-learn's `LogisticRegression` and `LogisticRegressionCV` would solve."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from joblib.parallel import effective_n_jobs, get_active_backend
from scipy import sparse
from sklearn import __version__, get_config
from sklearn.model_selection import check_cv

from .._fit.folds import Validation, mean_model
from .._fit.labels import pose
from .._fit.legacy import to_legacy
from .._fit.problem import LogisticProblem, Model, Settings
from .._fit.reading import read
from .._fit.scoring import ACCURACY, LOG_LOSS
from .._reading.rows import PerRow
from .._solvers.goals import allowed_bound
from .._solvers.minimise import Solution
from .._solvers.separation import SeparatedError
from ..logistic_cv import LogisticRegressionCV
from .calls import Call, Declined
from .rehearsal import is_positive

THEIR_MAX_ITER, OUR_MAX_ITER, TOL = 100, 1000, 1e-4  # the defaults
LOOSEST_TOL = 1e-2  # scikit-learn's examples stop early on purpose with ten times this
LIBLINEAR_LIMIT = 1e30  # from 1.7, scikit-learn refuses a larger value
SEEDED_SOLVERS = "liblinear", "sag", "saga"  # each of whose fits draws one random number
SCORER_KNOWS_CLASSES = tuple(map(int, __version__.split(".")[:2])) >= (1, 9)  # in a fold
SEPARATED = "the classes are separated, so there is no optimum"


def for_toy(call: Call) -> dict[str, Any]:
    """Decline a fit that is meant to stop short. Return parameters that let a toy's converge."""
    tol, max_iter = call.parameters["tol"], call.parameters["max_iter"]
    if not (isinstance(max_iter, Integral) and int(max_iter) >= THEIR_MAX_ITER):
        raise Declined(f"max_iter={max_iter!r} is under the default, so it may stop on purpose")
    if not (isinstance(tol, Real) and 0 <= float(tol) <= LOOSEST_TOL):
        raise Declined(f"tol={tol!r} is so loose that it may stop on purpose")
    return {"tol": 1e-6, "max_iter": 2000}


def _is_set(value: Any) -> bool:
    """Say whether a parameter has a value, rather than one of scikit-learn's words for none."""
    return not (value is None or isinstance(value, str))


def _l1_ratio(parameters: dict[str, Any], given: Any) -> float:
    """Return the L1 share, which the older `penalty` overrides."""
    return {"l1": 1.0, "l2": 0.0}.get(parameters.get("penalty", ""), float(given or 0))


class _Problem:
    """The rows of a call. liblinear penalises its intercept, which is then one more column."""

    def __init__(self, call: Call, dtype: Any) -> None:
        self.parameters, X, self.scaling = call.parameters, call.X, 0.0
        is_liblinear = self.parameters["solver"] == "liblinear"
        if is_liblinear and X.max() > LIBLINEAR_LIMIT:
            raise Declined("X is too large in value for liblinear")
        if is_liblinear and self.parameters["fit_intercept"]:
            given = self.parameters["intercept_scaling"]
            self.scaling = float(given) if _is_set(given) else 1.0
            X = _with_constant(X, self.scaling)
        self.weights = call.weights
        if self.parameters["class_weight"] is not None:
            by_class = call.class_weights(balances_weights=True)[call.labels]
            self.weights = by_class if call.weights is None else by_class * call.weights
        source, info = read(X, PerRow(call.labels, self.weights), self.parameters.get("n_jobs"))
        if not source.weighing.totals.all():
            raise Declined("a class has no weight, so there is no optimum")
        one_vs_rest = is_liblinear or self.parameters.get("multi_class") == "ovr"
        self.whole = pose(source, info._replace(dtype=np.dtype(dtype)), None, one_vs_rest)

    def settings(self, C: float, l1_ratio: float) -> Settings:
        tol, max_iter = min(float(self.parameters["tol"]), TOL), self.parameters["max_iter"]
        fit_intercept = bool(self.parameters["fit_intercept"]) and not self.scaling
        return Settings(float(C), l1_ratio, fit_intercept, tol**2, max(max_iter, OUR_MAX_ITER))

    def solve(self, settings: Settings, start: Model | None, is_final: bool = False) -> dict:
        """Return the attributes of the optimum or, if the start `is_final`, of that."""
        costs = self.whole.source.costs
        if math.isinf(settings.C) and costs.n_rows <= costs.n_features:
            raise Declined("with no penalty and no more rows than columns, an optimum is unlikely")
        try:
            refusing = settings._replace(refuses_separation=True)
            model, solutions = self.whole.solve(refusing, start, is_final=is_final)
        except SeparatedError:
            raise Declined(SEPARATED) from None
        _require_optima(solutions)
        n_iter, dtype = [each.n_iter for each in solutions], self.whole.info.dtype
        if model.coef.dtype != dtype:  # we would have kept float64, so bound what rounding loses
            rounded = Model(model.coef.astype(dtype), model.intercept.astype(dtype))
            model, solutions = self.whole.solve(settings, rounded, is_final=True)
        coef, intercept = self.theirs(*model)
        bound = float(max(each.bound for each in solutions))
        return {"coef": coef, "intercept": intercept, "n_iter": self.capped(n_iter), "bound": bound}

    def theirs(self, coef: np.ndarray, intercept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take liblinear's intercept out of the coefficients."""
        return (coef[..., :-1], self.scaling * coef[..., -1]) if self.scaling else (coef, intercept)

    def capped(self, n_iter: Any) -> np.ndarray:
        """Programs take a count of `max_iter` to mean that a fit has failed."""
        return np.minimum(n_iter, self.parameters["max_iter"] - 1)


def _with_constant(X: Any, value: float) -> Any:
    dtype = X.dtype if X.dtype.type(value) == np.float64(value) else np.float64
    column = np.full((X.shape[0], 1), value, dtype)
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_array(column)], "csr")
    return np.hstack([X, column])


def _require_optima(solutions: Iterable[Solution]) -> None:
    for solution in solutions:
        if len(solution.separating):
            raise Declined(SEPARATED)
        if solution.status != "converged" and not solution.bound <= allowed_bound(TOL**2):
            raise Declined("we could not prove the optimum")


def _warm_start(call: Call, problem: LogisticProblem, fit_intercept: bool) -> Model | None:
    """Return the last model, which liblinear ignores. scikit-learn refuses another shape."""
    coef, solver = call.fitted.get("coef_"), call.parameters["solver"]
    if not call.parameters["warm_start"] or coef is None or solver == "liblinear":
        return None
    intercept: Any = call.fitted.get("intercept_") if fit_intercept else np.zeros(problem.n_outputs)
    is_suited = type(coef) is np.ndarray and coef.shape == (problem.n_outputs, problem.n_features)
    if not (is_suited and np.shape(intercept) == (problem.n_outputs,)):
        raise Declined("the warm start does not suit the data")
    return Model(coef, np.asarray(intercept))


def fit_logistic(call: Call, toy: dict[str, Any]) -> dict[str, Any]:
    """Reproduce `LogisticRegression.fit`."""
    parameters, problem = call.parameters, _Problem(call, toy["coef_"].dtype)
    if parameters.get("penalty", "") is None:
        C = math.inf
    elif _is_set(parameters["C"]):
        C = parameters["C"]
    else:
        C = 1 / parameters["alpha"] if parameters["alpha"] else math.inf
    settings = problem.settings(C, _l1_ratio(parameters, parameters["l1_ratio"]))
    found = problem.solve(settings, _warm_start(call, problem.whole, settings.fit_intercept))
    if parameters["solver"] in SEEDED_SOLVERS:
        call.draw_seeds(1 if parameters["solver"] == "liblinear" else len(found["n_iter"]))
    return found | {"solver": toy.get("solver_")}


def _grid_name(parameters: dict[str, Any]) -> str:
    return "Cs" if _is_set(parameters["Cs"]) or "alphas" not in parameters else "alphas"


def _grid(parameters: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of C and of alpha."""
    given = parameters[name := _grid_name(parameters)]
    if isinstance(given, Integral):
        given = np.logspace(-4, 4, int(given)) if name == "Cs" else np.logspace(4, -4, int(given))
    if np.ndim(given) != 1 or not (len(given) and all(map(is_positive, given))):
        raise Declined(f"{name} is not a count, or a list of finite numbers above zero")
    values = np.array(given, float)
    return (values, 1 / values) if name == "Cs" else (1 / values, values)


def for_toy_folds(call: Call) -> dict[str, Any]:
    """Do as `for_toy`, for a cross-validation."""
    parameters = call.parameters
    if _is_set(parameters["scoring"]):
        raise Declined("the scorer is the program's own, and may look at more than predictions")
    if call.weights is not None and get_config()["enable_metadata_routing"]:
        raise Declined("sample_weight is routed")
    _grid(parameters)
    name = _grid_name(parameters)
    grid = [0.5, 4.0] if name == "Cs" else [2.0, 0.25]
    is_whole = np.ndim(given := parameters[name]) and np.asarray(given).dtype.kind == "i"
    return for_toy(call) | {"cv": 2, name: [1, 4] if is_whole else grid}  # Cs_ keeps their type


def _splits(call: Call, scoring: str, weights: np.ndarray | None) -> list[tuple]:
    given = call.parameters["cv"]
    splits = list(check_cv(given, call.y, classifier=True).split(call.X, call.y))
    call.used_up["cv"] = splits
    if not splits:
        raise Declined("cv has no folds")
    n_classes = len(call.classes)
    can_score_any = scoring == ACCURACY or (scoring == LOG_LOSS and SCORER_KNOWS_CLASSES)
    # A class that a fold does not train on has no optimum. In the limit, it is never predicted.
    takes_limit = can_score_any and SCORER_KNOWS_CLASSES and call.parameters["refit"]
    fewest = 2 if takes_limit else n_classes, 1 if can_score_any else n_classes
    for split in splits:
        for rows, needed in zip(split, fewest, strict=True):
            own = None if weights is None else weights[rows]
            if np.count_nonzero(np.bincount(call.labels[rows], own)) < needed:
                raise Declined("a fold lacks a class")
    return splits


def _best_places(found: Validation, is_shared: bool, prefers_first_ratio: bool) -> np.ndarray:
    """Return `Validation.best_places`, with ties broken as scikit-learn does."""
    if not prefers_first_ratio:
        return found.best_places(is_shared)
    return found._replace(scores=found.scores.swapaxes(1, 2)).best_places(is_shared)[:, [0, 2, 1]]


def _folds_stay_here(parameters: dict[str, Any]) -> bool:
    """Say whether scikit-learn would fit them in this process, and so with its random numbers."""
    prefer = "processes" if parameters["solver"] == "liblinear" else "threads"
    backend = get_active_backend(prefer)[0]
    return getattr(backend, "uses_threads", False) or effective_n_jobs(parameters["n_jobs"]) == 1


def fit_logistic_cv(call: Call, toy: dict[str, Any]) -> dict[str, Any]:
    """Reproduce `LogisticRegressionCV.fit`."""
    parameters, problem = call.parameters, _Problem(call, toy["coef_"].dtype)
    is_older, is_newer = "multi_class" in parameters, "alphas" in parameters  # than 1.8, than 1.9
    if type(problem.whole) is not LogisticProblem:
        raise Declined("each class would choose its own C")
    scoring = ACCURACY if parameters["scoring"] in (None, "warn") else parameters["scoring"]
    splits, (Cs, alphas) = _splits(call, scoring, problem.weights), _grid(parameters)
    l1_ratios = np.array([_l1_ratio(parameters, each) for each in toy["l1_ratios_"]])

    settings = problem.settings(1, 0)
    options: dict[str, Any] = {"tol": math.sqrt(settings.target_gap), "max_iter": settings.max_iter}
    validator = LogisticRegressionCV(
        scoring=scoring, fit_intercept=settings.fit_intercept, **options
    )
    scored_weights = problem.weights if is_newer else call.weights
    to_scorer = {} if scored_weights is None else {"sample_weight": scored_weights}
    found = validator._validate(problem.whole, splits, to_scorer, None, l1_ratios, Cs)
    _require_optima(found.solutions)
    if np.isnan(found.scores).any():
        raise Declined("a fold cannot be scored")

    places = _best_places(found, parameters["refit"], is_older)
    start = mean_model([found.model_at(*place) for place in places], found.learnt)
    _, best_ratios, best_Cs = places[:1].T if parameters["refit"] else places.T
    C, alpha, l1_ratio = Cs[best_Cs].mean(), alphas[best_Cs].mean(), l1_ratios[best_ratios].mean()
    C, alpha = (C, 1 / C) if _grid_name(parameters) == "Cs" else (1 / alpha, alpha)
    settings, is_final = problem.settings(C, float(l1_ratio)), not parameters["refit"]
    final = problem.solve(settings, start, is_final)
    if parameters["solver"] in SEEDED_SOLVERS:
        call.draw_seeds(found.n_iter.size * _folds_stay_here(parameters) + parameters["refit"])

    paths, intercepts = problem.theirs(found.paths[..., :-1], found.paths[..., -1])
    if parameters["fit_intercept"]:
        paths = np.concatenate([paths, intercepts[..., None]], axis=-1)
    fitted = {
        "classes_": call.classes,
        "coef_": final["coef"],
        "C_": C,
        "l1_ratio_": l1_ratio if len(l1_ratios) > 1 else np.ravel(toy["l1_ratio_"])[0],
        "scores_": found.scores,
        "coefs_paths_": paths,
        "n_iter_": problem.capped(found.n_iter),
    }
    if isinstance(toy["scores_"], dict):
        fitted, alpha = to_legacy(fitted, toy["n_iter_"].ndim == 4), np.full(len(start.coef), alpha)
    others = {"Cs": Cs, "alphas": alphas, "alpha": alpha, "l1_ratios": toy["l1_ratios_"].copy()}
    ours = {name.strip("_"): value for name, value in fitted.items()}
    return final | ours | others | {"solver": toy.get("solver_")}
