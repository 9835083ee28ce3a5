"""Perceptrons and logistic regression that reach the optimum fast."""

from . import functional
from ._config import show_config
from ._version import __version__
from .line import Line
from .logistic import LogisticRegression
from .logistic_cv import LogisticRegressionCV
from .neurons import LinearNeuron, SigmoidNeuron
from .path import logistic_path
from .perceptron import Perceptron

__all__ = [
    "Line",
    "LinearNeuron",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Perceptron",
    "SigmoidNeuron",
    "__version__",
    "functional",
    "logistic_path",
    "show_config",
]
