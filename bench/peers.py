"""Each library's logistic regression, set to the same objective at C=1.

Imports are local, since each function runs in a process that needs only its own library.
"""

import os
from typing import Any

import numpy as np

Model = tuple[Any, Any]
MAX_ITER = 100_000


def fastperc(X: Any, y: np.ndarray, tol: float, **options: Any) -> Model:
    """Fit fastperc."""
    from fastperc import LogisticRegression

    model = LogisticRegression(tol=tol, **options).fit(X, y)
    return model.coef_, model.intercept_


def scikit_learn(X: Any, y: np.ndarray, tol: float, **options: Any) -> Model:
    """Fit scikit-learn."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(tol=tol, **{"max_iter": MAX_ITER, **options}).fit(X, y)
    return model.coef_, model.intercept_


def intelex(X: Any, y: np.ndarray, tol: float, solver: str) -> Model:
    """Fit scikit-learn-intelex."""
    from sklearnex.linear_model import LogisticRegression

    model = LogisticRegression(tol=tol, max_iter=MAX_ITER, solver=solver).fit(X, y)
    return model.coef_, model.intercept_


def cyanure(X: Any, y: np.ndarray, tol: float) -> Model:
    """Fit Cyanure, whose tol is a relative duality gap."""
    from cyanure.estimators import Classifier

    multinomial = y.max() > 1
    model = Classifier(
        loss="multiclass-logistic" if multinomial else "logistic",
        lambda_1=1 / len(y),
        tol=tol,
        max_iter=MAX_ITER,
        verbose=False,
        n_threads=os.cpu_count(),
    )
    model.fit(X, y)
    return np.reshape(model.coef_, (X.shape[1], -1)).T, model.intercept_


def glum(X: Any, y: np.ndarray, tol: float) -> Model:
    """Fit glum."""
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial", alpha=1 / len(y), l1_ratio=0, gradient_tol=tol, max_iter=1000
    ).fit(X, y)
    return model.coef_, model.intercept_


def liblinear(X: Any, y: np.ndarray, tol: float, is_dual: bool = False) -> Model:
    """Fit LIBLINEAR's primal Newton solver, or its dual coordinate descent."""
    from liblinear.liblinearutil import train

    # -R leaves the intercept unpenalised. The dual solver has no such option.
    model = train(y, X, f"{'-s 7' if is_dual else '-s 0 -R'} -c 1 -B 1 -q -e {tol}")
    return model.get_decfun(model.get_labels().index(1))


def skglm(X: Any, y: np.ndarray, tol: float) -> Model:
    """Fit skglm with an L1 penalty."""
    from skglm import SparseLogisticRegression

    model = SparseLogisticRegression(alpha=1 / len(y), tol=tol, max_iter=1000).fit(X, y)
    return model.coef_, model.intercept_


def adelie(X: Any, y: np.ndarray, tol: float) -> Model:
    """Fit adelie with an L1 penalty. It wants X by columns."""
    import adelie
    from scipy import sparse

    n_threads = os.cpu_count()
    if sparse.issparse(X):
        matrix = adelie.matrix.sparse(sparse.csc_matrix(X), n_threads=n_threads)
    else:
        matrix = adelie.matrix.dense(np.asfortranarray(X), n_threads=n_threads)
    state = adelie.grpnet(
        matrix,
        adelie.glm.binomial(y.astype(float)),
        lmda_path=[1 / len(y)],
        tol=tol,
        irls_tol=tol,
        early_exit=False,
        n_threads=n_threads,
        progress_bar=False,
    )
    return state.betas[-1].toarray(), state.intercepts[-1:]
