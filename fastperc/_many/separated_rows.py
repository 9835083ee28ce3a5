"""Rows that X separates in every fit, such as those of a centre with no cases.

At the infimum they have no loss and no curvature, so each fit is that of the other rows.
"""

import math
from typing import NamedTuple

import numpy as np

from .._estimator.predict import SCORES, apply_model
from .._fit.design import Design
from .._fit.labels import pose
from .._fit.problem import Settings
from .._fit.reading import FitInfo
from .._inference.infimum import infimum_of
from .._reading.weights import are_counts
from .._sums.source import InMemory
from .inputs import Inputs

SURE = -math.log(1e-5)  # the margin at which the weak ridge of a single fit leaves such a row
STILL = 1e-6  # a move of a score that is rounding error, beside moves of SURE


class Separation(NamedTuple):
    """The rows, and a direction of the parameters that helps each of them and moves no other."""

    is_separated: np.ndarray
    signs: np.ndarray  # of those rows' classes
    values: np.ndarray  # of X in those rows
    coef: np.ndarray
    intercept: float

    def set_aside(self, inputs: Inputs) -> Inputs:
        """Return some fits' inputs, which have been read, with no weight on these rows."""
        weights = np.ones((1, 1)) if inputs.weights is None else inputs.weights
        return inputs._replace(weights=weights * ~self.is_separated)

    def is_met(self, inputs: Inputs, left_out: np.ndarray) -> np.ndarray:
        """Say which fits are as all the rows are: they have some of these, of each such column."""
        weights = np.ones((1, len(self.is_separated))) if inputs.weights is None else inputs.weights
        if inputs.candidates is not None:
            weights = weights * ~np.isnan(inputs.candidates)
        own, uses = weights[:, self.is_separated], self.values[:, left_out] != 0
        is_met = own.any(axis=1) & (own @ uses[:, uses.any(axis=0)] > 0).all(axis=1)
        if not are_counts(own):  # in a fit where these are not, the rest must not be either
            is_met &= [
                are_counts(x[self.is_separated]) or not are_counts(x[~self.is_separated])
                for x in weights
            ]
        return is_met

    def follow(self, parameters: np.ndarray, inputs: Inputs) -> None:
        """Move each fit's parameters along the direction, until it is sure of these rows."""
        width, is_own = len(self.coef), self.is_separated
        scores = np.einsum("fj,ij->fi", parameters[:, :width], self.values) + parameters[:, -1:]
        if inputs.candidates is not None:
            scores += np.nan_to_num(inputs.candidates[:, is_own]) * parameters[:, -2:-1]
        if inputs.offsets is not None:
            scores += inputs.offsets[:, is_own]
        gains = self.signs * (self.values @ self.coef + self.intercept)
        lengths = np.max((SURE - self.signs * scores) / gains, axis=1, initial=0)
        parameters[:, :width] += np.outer(lengths, self.coef)
        parameters[:, -1] += lengths * self.intercept


def other_rows(source: InMemory, is_left_out: np.ndarray) -> InMemory:
    """Share X, with no weight on some rows."""
    weights = source.shard.response.weights_of(slice(None)) * ~is_left_out
    return source.with_rows(source.shard.workers, weights=weights)


def find_separation(source: InMemory, info: FitInfo, settings: Settings) -> Separation | None:
    """Return that of two classes with no penalty, if it leaves some rows, and can be shown."""
    shard, fit_intercept = source.shard, settings.fit_intercept
    problem, settings = pose(source, info, None, False), settings._replace(C=math.inf)
    (solution,) = problem.solve(settings, None)[1]
    if not len(solution.separating):
        return None
    model = infimum_of(problem, settings, solution.separating.tolist())

    def scores(coef: np.ndarray, intercept: float) -> np.ndarray:
        return apply_model(shard.matrix, coef[None], np.array([intercept]), SCORES, shard.workers)

    targets, has_weight = shard.response.targets, shard.response.weights_of(slice(None)) > 0
    signs = ((targets == 1) * 1.0 - (targets == 0)) * has_weight
    rest = other_rows(source, signs * scores(model.coef[0], model.intercept[0]) > SURE)
    if not rest.weighing.largest:
        return None
    # The direction is the part of the model that moves none of the rest.
    design = Design.of(rest, np.arange(shard.costs.n_features), fit_intercept)
    basis, _, null = design.independent_directions(rest, 0)
    terms = np.append(model.intercept, model.coef) if fit_intercept else model.coef[0]
    direction = design.to_terms() @ null @ design.parts_of(terms, basis, null)[1]
    coef, intercept = (direction[1:], direction[0]) if fit_intercept else (direction, 0.0)
    moves = scores(coef, intercept) * has_weight
    is_separated = signs * moves > 1
    if not is_separated.any() or abs(moves[~is_separated]).max(initial=0) > STILL:
        return None
    values = shard.matrix.dense_rows(np.flatnonzero(is_separated))
    return Separation(is_separated, signs[is_separated], values, coef, intercept)
