# Each loss, with its residuals and curvature, for one vector of rows.

from core.activation cimport highest_score
from core.simd cimport (
    LANES, exp_nonpositive, load, load_first, magnitude, maximum, multiply_add, splat, store, vec,
    where,
)


cdef struct RowTerms:
    vec loss  # less log1p(excess)
    vec excess
    vec residual  # p - y, for one output
    vec curvature  # the sum of p[a] * p[b] over pairs of classes; p(1 - p) for two


cdef inline RowTerms binary_terms(vec scores, vec labels) noexcept nogil:
    cdef vec sign = splat(1) - (labels + labels)
    cdef vec wrongness = sign * scores
    cdef vec tail = exp_nonpositive(-magnitude(scores))
    cdef vec larger = splat(1) / (splat(1) + tail)
    cdef vec smaller = tail * larger
    cdef RowTerms terms
    terms.residual = sign * where(wrongness < splat(0), smaller, larger)
    terms.loss, terms.excess = maximum(splat(0), wrongness), tail
    terms.curvature = smaller * larger
    return terms


cdef inline RowTerms share_terms(vec scores, vec shares) noexcept nogil:
    """For rows of which a share is positive, and the rest negative."""
    cdef RowTerms terms = binary_terms(scores, splat(0)), positive = binary_terms(scores, splat(1))
    terms.loss = (splat(1) - shares) * terms.loss + shares * positive.loss
    terms.residual = (splat(1) - shares) * terms.residual + shares * positive.residual
    return terms


cdef inline RowTerms squared_terms(vec scores, vec targets) noexcept nogil:
    cdef RowTerms terms
    terms.residual, terms.curvature, terms.excess = scores - targets, splat(1), splat(0)
    terms.loss = splat(0.5) * terms.residual * terms.residual
    return terms


cdef inline RowTerms multinomial_residuals(
    double* scores, Py_ssize_t stride, Py_ssize_t n_classes, vec labels, vec weights
) noexcept nogil:
    """Replace scores by weighted residuals, p - y.

    The other classes' mass is summed apart from the label's, so that the loss and residual of
    a confident row are not the rounding error of 1 - p.
    """
    cdef vec highest = highest_score(scores, stride, n_classes)
    cdef vec deficit = splat(0), others = splat(0), mass = splat(0), pairs = splat(0), gap, term
    cdef vec own = splat(0)
    cdef Py_ssize_t k
    for k in range(n_classes):
        gap = load(scores + k * stride) - highest
        term = exp_nonpositive(gap)
        store(scores + k * stride, term)
        deficit = where(labels == splat(k), gap, deficit)
        own = where(labels == splat(k), term, own)
        others = where(labels == splat(k), others, others + term)
        pairs = multiply_add(term, mass, pairs)
        mass = mass + term
    cdef vec inverse = splat(1) / mass
    cdef vec scale = weights * inverse
    for k in range(n_classes):
        term = where(labels == splat(k), -others, load(scores + k * stride))
        store(scores + k * stride, scale * term)
    cdef RowTerms terms
    terms.loss, terms.excess = -deficit, others + (own - splat(1))
    terms.curvature = pairs * inverse * inverse
    return terms


cdef inline vec row_weights(const double* weights, Py_ssize_t row, int count) noexcept nogil:
    """The weights of `count` rows, and zeros in the other lanes."""
    cdef double[8] ones = [1, 1, 1, 1, 1, 1, 1, 1]
    if weights == NULL and count == LANES:
        return splat(1)
    return load_first(<const double*>ones if weights == NULL else weights + row, count)
