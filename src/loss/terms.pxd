# What every loss says of one vector of rows. `loss.pxi` states what it must guarantee.

from core.simd cimport log1p_nonnegative, multiply_add, splat, total, vec


cdef struct ClassTargets:
    # Of several classes: either the labels, or each class's shares, a stride apart.
    vec labels
    const double* shares  # or NULL
    Py_ssize_t stride


cdef struct RowTerms:
    vec loss  # less log1p(excess)
    vec excess
    vec residual  # the derivative by the score, if there is one output
    vec curvature  # the second derivative; of several classes, the sum of p[a] p[b] over pairs


cdef struct DualTerms:
    # The dual point that a move of the scores predicts.
    vec change  # of the residual
    vec divergence  # at least the gap in Fenchel's inequality, between the loss and its conjugate


cdef struct LossSum:
    vec loss
    vec excess  # the product of the rows' 1 + excess, less one


cdef inline LossSum no_loss() noexcept nogil:
    cdef LossSum running
    running.loss = running.excess = splat(0)
    return running


cdef inline void add_loss(LossSum* running, RowTerms terms, vec weights) noexcept nogil:
    running.loss = multiply_add(weights, terms.loss + log1p_nonnegative(terms.excess), running.loss)


cdef inline void add_unweighted_loss(LossSum* running, RowTerms terms, vec counts) noexcept nogil:
    """Each row counts once or not at all, so a few hundred can share one logarithm."""
    running.loss = multiply_add(counts, terms.loss, running.loss)
    running.excess = multiply_add(counts * terms.excess, splat(1) + running.excess, running.excess)


cdef inline double total_loss(LossSum running) noexcept nogil:
    return total(running.loss + log1p_nonnegative(running.excess))
