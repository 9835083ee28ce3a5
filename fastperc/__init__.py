"""Perceptrons and logistic regression that reach the optimum fast."""

from ._config import show_config
from ._version import __version__
from .logistic import LogisticRegression
from .perceptron import Perceptron

__all__ = ["LogisticRegression", "Perceptron", "__version__", "show_config"]
