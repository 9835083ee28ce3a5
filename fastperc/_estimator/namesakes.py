"""scikit-learn's classes that ours subclass, as they were before any patch."""

from abc import ABCMeta

from sklearn import linear_model
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Perceptron

__all__ = ["DEFAULT_SOLVER", "LogisticRegression", "LogisticRegressionCV", "Namesake", "Perceptron"]

ORIGINALS = {each.__name__: each for each in (LogisticRegression, LogisticRegressionCV, Perceptron)}

# Clients such as econml copy it from a cross-validation to one of scikit-learn's own estimators.
DEFAULT_SOLVER: str = LogisticRegression().solver


class Namesake(ABCMeta):
    """While a class stands in for scikit-learn's, it answers `isinstance` as that would."""

    def __instancecheck__(cls, instance: object) -> bool:
        if vars(linear_model).get(cls.__name__) is cls and cls.__name__ in ORIGINALS:
            return isinstance(instance, ORIGINALS[cls.__name__])
        return super().__instancecheck__(instance)
