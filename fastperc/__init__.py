"""Perceptrons and logistic regression that reach the optimum fast."""

import sys as _sys
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._version import __version__
from .patching import patch_sklearn, unpatch_sklearn

if _TYPE_CHECKING:
    from . import functional
    from ._runtime.config import show_config
    from .exceptions import ScaleWarning
    from .fits import Fits
    from .line import Line
    from .logistic import LogisticRegression
    from .logistic_cv import LogisticRegressionCV
    from .many import fit_many
    from .neurons import LinearNeuron, SigmoidNeuron
    from .path import logistic_path
    from .perceptron import Perceptron
    from .search import GridSearchCV

__all__ = [
    "Fits",
    "GridSearchCV",
    "Line",
    "LinearNeuron",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Perceptron",
    "ScaleWarning",
    "SigmoidNeuron",
    "__version__",
    "fit_many",
    "functional",
    "logistic_path",
    "patch_sklearn",
    "show_config",
    "unpatch_sklearn",
]

_HOMES = {
    "Fits": "fits",
    "GridSearchCV": "search",
    "Line": "line",
    "LinearNeuron": "neurons",
    "LogisticRegression": "logistic",
    "LogisticRegressionCV": "logistic_cv",
    "Perceptron": "perceptron",
    "ScaleWarning": "exceptions",
    "SigmoidNeuron": "neurons",
    "fit_many": "many",
    "logistic_path": "path",
    "show_config": "_runtime.config",
}
_MODULES = {"benchmark", "functional", "plot", "summary", *_HOMES.values()}


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return _import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(_import_module(f".{_HOMES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(_: object) -> None:
    """Switch a notebook's fits, on ``%load_ext fastperc``."""
    patch_sklearn()


def unload_ipython_extension(_: object) -> None:
    """Switch them back, on ``%unload_ext fastperc``."""
    unpatch_sklearn()


def _may_serve_another_program() -> bool:
    """Say whether this is `python -m fastperc`, or a worker, which may be a switched program's."""
    if _sys.argv[:1] == ["-m"] and _sys.orig_argv[-len(_sys.argv)].endswith("fastperc"):
        return True
    multiprocessing = _sys.modules.get("multiprocessing")
    return bool(multiprocessing and multiprocessing.parent_process())


# Such a program decides whether NumPy is imported, and when, so there a name loads on first use.
# Elsewhere that could be too late: after `threadpool_limits`, or while Python shuts down.
if not _may_serve_another_program():
    for _name in __all__:
        getattr(_sys.modules[__name__], _name)
