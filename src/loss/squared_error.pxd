# Half the squared error of one output. Its link is the identity.

from core.simd cimport splat, vec
from loss.terms cimport DualTerms, RowTerms


cdef inline RowTerms squared_terms(vec scores, vec targets) noexcept nogil:
    cdef RowTerms terms
    terms.residual, terms.curvature = scores - targets, splat(1)
    terms.loss, terms.excess = splat(0.5) * terms.residual * terms.residual, splat(0)
    return terms


cdef inline DualTerms squared_conjugate(vec moves) noexcept nogil:
    """Every residual is feasible."""
    cdef DualTerms dual
    dual.change, dual.divergence = moves, moves * moves
    return dual
