"""Build the package's inner objects from plain arrays."""

from fastperc._algebra.vectors import Algebra
from fastperc._fit.reading import read
from fastperc._reading.rows import PerRow
from fastperc._solvers.objective import Objective
from fastperc._solvers.penalty import Penalty
from fastperc._sums.shard import Shard


def make_objective(X, y, weights=None, l2=1.0, l1=0.0, fit_intercept=True, n_jobs=1):
    source, info = read(X, PerRow(y, weights), n_jobs)
    return Objective(source, Penalty(l2, l1), fit_intercept, Algebra(info.workers))


def count_passes(monkeypatch):
    """Return a list that gains an item for each pass or Hessian product from now on."""
    passes = []
    for name in "fused_loss", "hessian_product":

        def counted(*arguments, method=getattr(Shard, name)):  # noqa: B008
            passes.append(method)
            return method(*arguments)

        monkeypatch.setattr(Shard, name, counted)
    return passes


def count_calls(monkeypatch, owner, name):
    """Return a list that gains the arguments of each call of a method from now on."""
    calls, method = [], getattr(owner, name)

    def counted(*arguments, **options):
        calls.append(arguments)
        return method(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    return calls
