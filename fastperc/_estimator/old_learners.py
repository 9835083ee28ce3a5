"""Turn the learner of a pickle in format 5 into that of format 6. Both layouts are frozen here."""

import math
from typing import Any

import numpy as np

SCALE, SCALE_SUM, AVERAGE_WEIGHT, TIME = 1, 2, 3, 8  # in the clock
FIRST_ROW, FIRST_TIME = 10, 12  # which only the newer has
SIZE_BOUND, SQUARED_NORM, ABSOLUTE_NORM = 4, 5, 6  # among the units


def _kind(state: dict[str, Any], n_outputs: int) -> int:
    if "classes_" not in state:
        return 4
    return 0 if "multi_class" in state else 2 + (n_outputs > 1)


def _missed_shrinks(old: dict[str, Any], statistics: np.ndarray) -> np.ndarray:
    """Return the share that each coefficient is yet to gain, which is negative."""
    alpha, now, (stiffness, then) = old["alpha"], old["clock"][TIME], statistics[5:7]
    age = min(now, old.get("memory", math.inf))
    wait = alpha * age + stiffness + 1e-300
    change = alpha * (np.minimum(then, age) - age) / wait
    return change + (1 + change) * np.expm1(alpha * (np.maximum(then, age) - now) / wait) * (
        now > age
    )


def _fields(statistics: np.ndarray, clock: np.ndarray, is_dense: bool) -> list[np.ndarray]:
    mean, last, spread, count, evidence, stiffness, _, _, lowest, highest = statistics
    evidence, zeros = np.where(np.isinf(stiffness) & (count < 16), -evidence, evidence), 0 * mean
    if is_dense:
        return [spread, count, evidence, highest, lowest, mean, last, *[zeros] * 6]
    largest = np.maximum(highest, -lowest)
    return [spread, count, evidence, largest, zeros + clock[TIME], zeros + clock[AVERAGE_WEIGHT]]


def to_records(kind: type, state: dict[str, Any]) -> None:
    """Settle the scale and any shrinks that were put off, and join each column's state."""
    if not (old := state.get("_learner")):
        return
    coef, sums, paid, statistics = map(old.get, ("coef", "sums", "l1_paid", "statistics"))
    (n_outputs, n_used), units = coef.shape, old["units"].copy()
    clock, fields = np.append(old["clock"], np.zeros(5)), []
    is_dense = statistics is not None and bool(statistics[0].any())  # only those had means
    if statistics is not None:
        statistics = statistics[:, :n_used]
        change = coef * _missed_shrinks(old, statistics)
        if sums is not None:
            sums = sums + change * (statistics[7] + clock[AVERAGE_WEIGHT]) / 2
        coef, fields = coef + change, _fields(statistics, clock, is_dense)
    if sums is not None and (is_dense or statistics is None):
        sums = sums - clock[SCALE_SUM] * coef
    units[[SIZE_BOUND, SQUARED_NORM, ABSOLUTE_NORM]] *= abs(clock[SCALE]) ** np.c_[[1, 2, 1]]
    table = np.vstack([*fields, coef * clock[SCALE], *(x for x in (sums, paid) if x is not None)])
    clock[[SCALE, SCALE_SUM, FIRST_ROW, FIRST_TIME]] = 1, 0, clock[6], clock[TIME]
    width, used = old.get("n_features") or n_used, old.get("columns", np.arange(n_used))
    n_fields = len(table) + 7 * (len(fields) == 6)
    dense = np.zeros((n_fields, -(-width // 16) * 16 * is_dense))
    size = -(-(len(table) - 7 * is_dense) // 8) * 8 if fields else len(table)
    records = np.zeros((0 if is_dense else n_used, size))
    if is_dense:
        dense[:, used], used = table, used[:0]
    else:
        records[:, : len(table)] = table.T
    rule = {
        "kind": _kind(state, n_outputs),
        "rate": float(statistics is None),
        "l2": old.get("alpha", 0),
        "l1": float(paid is not None),
        "intercept_rate": bool(state["fit_intercept"]),
        "average_from": math.inf if sums is None else 1,
        "memory": old.get("memory", math.inf),
    }
    layout = {"n_outputs": n_outputs, "n_terms": width, "n_inputs": width}
    layout |= {"places": np.arange(width * is_dense), "is_sparse": not is_dense}
    tables = {"units": units, "clock": clock, "dense": dense, "used": used, "records": records}
    state["_learner"] = {"rule": rule, "layout": layout, **tables}
