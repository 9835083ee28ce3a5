"""Perceptrons and logistic regression that reach the optimum fast."""

from importlib import import_module as _import_module

from . import functional
from ._runtime.config import show_config
from ._version import __version__
from .fits import Fits
from .line import Line
from .logistic import LogisticRegression
from .logistic_cv import LogisticRegressionCV
from .many import fit_many
from .neurons import LinearNeuron, SigmoidNeuron
from .patching import patch_sklearn, unpatch_sklearn
from .path import logistic_path
from .perceptron import Perceptron

__all__ = [
    "Fits",
    "Line",
    "LinearNeuron",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Perceptron",
    "SigmoidNeuron",
    "__version__",
    "fit_many",
    "functional",
    "logistic_path",
    "patch_sklearn",
    "show_config",
    "unpatch_sklearn",
]


def __getattr__(name: str) -> object:
    if name in ("benchmark", "plot"):  # loaded on first use, as matplotlib is optional
        return _import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
