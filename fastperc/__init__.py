"""Perceptrons and logistic regression that reach the optimum fast."""

from . import functional
from ._config import show_config
from ._version import __version__
from .line import Line
from .logistic import LogisticRegression
from .neurons import LinearNeuron, SigmoidNeuron
from .perceptron import Perceptron

__all__ = [
    "Line",
    "LinearNeuron",
    "LogisticRegression",
    "Perceptron",
    "SigmoidNeuron",
    "__version__",
    "functional",
    "show_config",
]
