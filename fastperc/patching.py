"""Switch code that imports scikit-learn's classes to fastperc's, without editing it."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import cache, partial, wraps
from types import ModuleType
from typing import Any

from joblib import Parallel
from sklearn import linear_model

from ._estimator.namesakes import ORIGINALS
from .logistic import LogisticRegression
from .logistic_cv import LogisticRegressionCV
from .perceptron import Perceptron

__all__ = ["patch_sklearn", "unpatch_sklearn"]

_OURS = {each.__name__: each for each in (LogisticRegression, LogisticRegressionCV, Perceptron)}
_lock = threading.RLock()
_holders: set[object] = set()  # a token for each patch that has not ended
_undo = ExitStack()


def patch_sklearn() -> AbstractContextManager:
    """Make `sklearn.linear_model` give fastperc's three estimators, in joblib's workers too.

    Modules that have already imported those names are switched as well, unless their source names
    fastperc, or they subclass them. In your own script, call this before the import.

    Returns
    -------
    patch : context manager
        The patch holds from the call on, in every thread. Leaving a ``with`` block ends it, unless
        another still holds.

    Examples
    --------
    >>> import fastperc
    >>> from sklearn import linear_model
    >>> with fastperc.patch_sklearn():
    ...     linear_model.LogisticRegression
    <class 'fastperc.logistic.LogisticRegression'>
    """
    with _lock:
        if not _holders:
            _undo.callback(_swap, _OURS, ORIGINALS, set(_bindings(_OURS)))
            _undo.callback(setattr, Parallel, "__call__", Parallel.__call__)
            Parallel.__call__ = _reaching_workers(Parallel.__call__)
            _swap(ORIGINALS, _OURS, set())
        _holders.add(token := object())
    patch = ExitStack()
    patch.callback(_release, {token})
    return patch


def unpatch_sklearn() -> None:
    """End every `patch_sklearn`. Models that were made under it stay fastperc's.

    Examples
    --------
    >>> import fastperc
    >>> from sklearn import linear_model
    >>> _ = fastperc.patch_sklearn()
    >>> fastperc.unpatch_sklearn()
    >>> linear_model.Perceptron is fastperc.Perceptron
    False
    """
    _release(_holders)


def _release(tokens: set[object]) -> None:
    with _lock:
        _holders.difference_update(tokens)
        if not _holders:
            _undo.close()


def _bindings(classes: dict[str, Any]) -> Iterator[tuple[ModuleType, str]]:
    """Yield the modules that hold these classes under their own names."""
    for module in sys.modules.copy().values():
        if issubclass(type(module), ModuleType):
            held = object.__getattribute__(module, "__dict__")  # a lazy module must stay so
            for name, kind in classes.items():
                if held.get(name) is kind:
                    yield module, name


def _swap(old: dict[str, Any], new: dict[str, Any], kept: set[tuple[ModuleType, str]]) -> None:
    for module, name in set(_bindings(old)) - kept:
        if module is linear_model or _is_switchable(module):
            setattr(module, name, new[name])


@cache
def _is_switchable(module: ModuleType) -> bool:
    """Say whether it neither chooses between the libraries, nor defines or extends the classes."""
    defined = (each for each in vars(module).values() if isinstance(each, type))
    bases = {x for each in defined if each.__module__ == module.__name__ for x in each.__mro__}
    if module.__name__.partition(".")[0] == __package__ or bases & set(ORIGINALS.values()):
        return False
    try:
        return __package__ not in inspect.getsource(module)
    except (OSError, TypeError):  # a notebook
        return False


def _run_patched(function: Callable, /, *arguments: Any, **options: Any) -> Any:
    with patch_sklearn():  # joblib reuses its workers, so no patch may outlive its task
        return function(*arguments, **options)


def _reaching_workers(call: Callable) -> Callable:
    @wraps(call)
    def patched(self: Parallel, iterable: Iterable) -> Any:
        tasks = ((partial(_run_patched, function), *rest) for function, *rest in iterable)
        return call(self, list(tasks) if hasattr(iterable, "__len__") else tasks)

    return patched
