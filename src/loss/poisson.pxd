# Half the Poisson deviance of whole counts. Its link is the logarithm.

from core.simd cimport exp_nonpositive, log1p_nonnegative, magnitude, maximum, splat, vec, where
from loss.terms cimport DualTerms, RowTerms


cdef inline vec poisson_mean(vec scores) noexcept nogil:
    cdef vec tail = exp_nonpositive(-magnitude(scores))
    return where(scores < splat(0), tail, splat(1) / tail)


cdef inline RowTerms poisson_terms(vec scores, vec counts) noexcept nogil:
    cdef vec logs = log1p_nonnegative(maximum(counts - splat(1), splat(0)))
    cdef RowTerms terms
    terms.curvature = poisson_mean(scores)
    terms.residual = terms.curvature - counts
    terms.loss, terms.excess = terms.residual + counts * (logs - scores), splat(0)
    return terms


cdef inline DualTerms poisson_conjugate(vec scores, vec moves, vec lowest) noexcept nogil:
    """The dual mean is the mean times 1 + move. Its divergence is at most Pearson's."""
    cdef DualTerms dual
    moves = maximum(moves, lowest)
    dual.change = poisson_mean(scores) * moves
    dual.divergence = dual.change * moves
    return dual
