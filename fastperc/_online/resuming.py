"""Find the learner with which a call begins, from what an estimator already holds."""

from typing import Any

import numpy as np

from .._data.tables import terms_by_column
from .._data.vocabulary import Vocabulary
from .._estimator.streams import current_encoding, given_weights
from .._runtime.memory import require_memory
from .learner import L1_PAID, Clock, Layout, Learner, Weights
from .rule import Rule
from .starts import checked_weights, start

MODEL_COPIES = 6


def _is_rounding_of(given: Any, known: np.ndarray) -> bool:
    """Allow for a fit's weights having been read from its stream by another release or CPU."""
    if type(given) is not np.ndarray or (given.shape, given.dtype) != (known.shape, known.dtype):
        return np.array_equal(given, known)
    return np.allclose(given, known, max(1e-10, 2 * np.finfo(known.dtype).eps), 0)


def _changed_weights(model: Any, shape: tuple[int, int]) -> Weights | None:
    """Return the weights, in the order of their terms, unless they are the stream's own."""
    given = given_weights(vars(model))
    if model._stream and given:
        coef, intercept = model._stream.weights()
        known = {"coef_": coef[0] if model._has_flat_coef else coef, "intercept_": intercept}
        if all(_is_rounding_of(given[name], known[name]) for name in given):
            return None
        given = known | given
    return checked_weights(given.get("coef_"), given.get("intercept_"), shape)


def _require_same_problem(model: Any, fixed: dict[str, Any]) -> None:
    old, new = getattr(model, "classes_", None), fixed.get("classes_")
    if old is not None and not np.array_equal(old, np.asarray(new)):
        raise ValueError(f"warm_start needs the same classes as before: {old}, not {new}.")
    if "n_features_in_" not in vars(model):  # its weights were only assigned
        return
    if (before := model.n_features_in_) != (width := fixed["n_features_in_"]):
        raise ValueError(f"warm_start needs {before} features, but X has {width}.")
    old, new = (terms_by_column(current_encoding(each) or []) for each in (vars(model), fixed))
    if old != new:
        raise ValueError(
            "warm_start needs the same terms as before, but X has other levels, or other columns "
            "with missing values. partial_fit takes those."
        )


def learner_for_fit(
    model: Any,
    rule: Rule,
    layout: Layout,
    fixed: dict[str, Any],
    coef: Any = None,
    intercept: Any = None,
) -> Learner:
    """Return a new one, given the attributes that describe the data, and any initial weights."""
    shape, stream = layout[:2], model._stream
    require_memory(MODEL_COPIES, *shape)
    if not (model.warm_start and model.__sklearn_is_fitted__()):
        return start(rule, layout, None, checked_weights(coef, intercept, shape))
    _require_same_problem(model, fixed)
    if coef is not None or intercept is not None:
        coef = model.coef_ if coef is None else coef
        intercept = model.intercept_ if intercept is None else intercept
        return start(rule, layout, None, checked_weights(coef, intercept, shape))
    given = _changed_weights(model, shape)
    learner = Learner.from_dict(stream.learner.as_dict(stream.slots())) if stream else None
    if learner is None or given or not learner.suits(rule, layout.is_sparse):
        learner = start(rule, layout, learner, given)
    if rule.l1:  # like scikit-learn, each fit opens a new account
        learner.write(L1_PAID, np.zeros(shape))
        learner.clock[Clock.L1_OWED] = 0
    return learner


def learner_for_batch(
    model: Any, rule: Rule, layout: Layout, vocabulary: Vocabulary | None
) -> Learner:
    """Return the stream's own, or a new one if the rule, the rows or the user's weights need it."""
    earlier: Learner | None = model._stream and model._stream.learner
    if earlier is None or layout.n_terms > earlier.layout.n_terms:
        require_memory(MODEL_COPIES, *layout[:2])
    if earlier:
        earlier = earlier.with_room_for(layout.n_terms)
        layout = layout._replace(n_terms=earlier.layout.n_terms)
    if given_weights(vars(model)):
        slots = vocabulary.slots() if vocabulary else np.arange(layout.n_terms)
        if given := _changed_weights(model, (layout.n_outputs, len(slots))):
            coef = np.zeros(layout[:2])
            coef[:, slots] = given[0]
            return start(rule, layout, earlier, (coef, given[1]))
    if earlier and earlier.suits(rule, layout.is_sparse):
        return earlier
    return start(rule, layout, earlier)
