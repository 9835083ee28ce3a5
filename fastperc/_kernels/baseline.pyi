from enum import IntEnum
from typing import Any

from numpy import ndarray

# matrix.pxi

class Matrix:
    arrays: Any
    n_rows: int
    n_features: int
    n_entries: int
    is_single: bool
    is_sparse: bool

def dense_matrix(X: ndarray) -> Matrix | None: ...
def sparse_matrix(
    values: ndarray, columns: ndarray, offsets: ndarray, n_rows: int, n_features: int
) -> Matrix: ...
def has_duplicates(X: Matrix) -> bool: ...
def dense_rows(X: Matrix, rows: ndarray) -> ndarray: ...
def largest_magnitude(X: Matrix, start: int, stop: int) -> float: ...

# blocks.pxi

LONG_ROW: int

# predict.pxi

class Link(IntEnum):
    IDENTITY = ...
    PROBABILITY = ...
    LOG_PROBABILITY = ...
    OVR_PROBABILITY = ...
    OVR_LOG_PROBABILITY = ...
    WINNER = ...
    WINNER_FROM_ZERO = ...

def new_predictions(X: Matrix, coef: ndarray, link: int) -> ndarray: ...
def predict(
    X: Matrix, coef: ndarray, intercept: ndarray, link: int, out: ndarray, start: int, stop: int
) -> bool: ...
def predict_small(X: object, coef: object, intercept: object, link: int) -> ndarray | None: ...

# cross_entropy.pxi

def cross_entropy(
    X: Matrix,
    labels: ndarray,
    weights: ndarray | None,
    coef: ndarray,
    intercept: ndarray,
    row_curvature: ndarray | None,
    coef_gradient: ndarray,
    intercept_gradient: ndarray,
    start: int,
    stop: int,
) -> tuple[float, float]: ...

# moments.pxi

def column_moments(
    X: Matrix,
    weights: ndarray | None,
    coef: ndarray,
    intercept: ndarray,
    centre: ndarray,
    first: ndarray,
    zeroth: ndarray,
    second: ndarray,
    start: int,
    stop: int,
) -> None: ...
def row_reach(
    X: Matrix,
    centre: ndarray,
    precision: ndarray,
    limit: float,
    out: ndarray,
    start: int,
    stop: int,
) -> None: ...

# gram.pxi

def sample_rows(
    curvature: ndarray, reaches: ndarray, floor: float, size: float
) -> tuple[ndarray, ndarray]: ...
def sampled_softmax(
    X: Matrix,
    rows: ndarray,
    coef: ndarray,
    intercept: ndarray,
    out: ndarray,
    start: int,
    stop: int,
) -> None: ...
def gram_shape(n_features: int) -> tuple[int, int]: ...
def add_grams(
    X: Matrix,
    centre: ndarray,
    rows: ndarray,
    weights: ndarray,
    priorities: ndarray,
    factors: ndarray,
    pairs: ndarray,
    thresholds: ndarray,
    single: bool,
    grams: ndarray,
    start: int,
    stop: int,
) -> None: ...
def multinomial_hessian(
    grams: ndarray, n_classes: int, size: int, n_features: int, ridge: float
) -> ndarray: ...

# vectors.pxi

def dots(vectors: ndarray, other: ndarray, start: int, stop: int) -> ndarray: ...
def combine(
    out: ndarray,
    scale: float,
    base: ndarray,
    factors: ndarray,
    vectors: ndarray,
    start: int,
    stop: int,
) -> None: ...
def solve_centred_diagonal(
    out: ndarray,
    gradient: ndarray,
    pull: ndarray,
    means: ndarray,
    inverses: ndarray,
    start: int,
    stop: int,
) -> ndarray: ...
def centre_gradient(gradient: ndarray, centre: ndarray, size: int) -> ndarray: ...
def uncentre_step(centred: ndarray, centre: ndarray) -> ndarray: ...

# cholesky.pxi

def cholesky(matrix: ndarray, start: int, stop: int) -> float: ...
def cholesky_solve(factor: ndarray, vector: ndarray) -> None: ...

# shuffle.pxi

def shuffle(order: ndarray, seed: int, position: int) -> None: ...

# learner.pxi

class ClockField(IntEnum):
    STEPS = ...
    SCALE = ...
    SCALE_SUM = ...
    AVERAGE_WEIGHT = ...
    L1_OWED = ...
    LARGEST_TARGET = ...
    N_CLOCK_FIELDS = ...

class UnitField(IntEnum):
    INTERCEPT = ...
    INTERCEPT_SUM = ...
    POSITIVE_CLASS = ...
    OWN_WEIGHT = ...
    SIZE_BOUND = ...
    SQUARED_NORM = ...
    ABSOLUTE_NORM = ...
    LOSS = ...
    MISTAKES = ...
    N_UNIT_FIELDS = ...

def smallest_scale(averaging: bool) -> float: ...

# rules.pxi

class RuleKind(IntEnum):
    PERCEPTRON = ...
    ARGMAX_PERCEPTRON = ...
    SIGMOID = ...
    SOFTMAX = ...
    LINEAR = ...

# sketch.pxi

def new_sketch(X: Matrix) -> ndarray: ...
def fill_sketch(X: Matrix, sketch: ndarray, start: int, stop: int) -> None: ...

# online.pxi

class Rule:
    kind: RuleKind
    rate: float
    l2: float
    l1: float
    weighs_loss: bool
    def __init__(
        self,
        kind: RuleKind,
        *,
        rate: float,
        power: float = ...,
        l2: float = ...,
        l1: float = ...,
        intercept_rate: float = ...,
        average_from: float = ...,
        zero_is_positive: bool = ...,
    ) -> None: ...

def unit_table(n_outputs: int) -> ndarray: ...
def train(
    rule: Rule,
    state: object,
    X: Matrix,
    targets: ndarray,
    weights: ndarray | None,
    largest: float,
    order: ndarray | None,
    start: int,
    stop: int,
    sketch: ndarray | None = ...,
) -> tuple[float, int] | None: ...
