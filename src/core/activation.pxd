# Sigmoid, softplus and softmax, one vector of rows at a time. No exponent is ever positive,
# so nothing overflows, and small results keep their relative accuracy.

from core.simd cimport (
    exp_nonpositive, load, log1p_nonnegative, magnitude, maximum, splat, store, vec, where,
)


cdef inline vec sigmoid(vec z) noexcept nogil:
    cdef vec tail = exp_nonpositive(-magnitude(z))
    return where(z < splat(0), tail, splat(1)) / (splat(1) + tail)


cdef inline vec sigmoid_derivative(vec z) noexcept nogil:
    cdef vec tail = exp_nonpositive(-magnitude(z))
    return tail / ((splat(1) + tail) * (splat(1) + tail))


cdef inline vec softplus(vec z) noexcept nogil:
    return maximum(splat(0), z) + log1p_nonnegative(exp_nonpositive(-magnitude(z)))


cdef inline vec highest_score(
    const double* scores, Py_ssize_t stride, Py_ssize_t n_classes
) noexcept nogil:
    cdef vec highest = load(scores)
    cdef Py_ssize_t k
    for k in range(1, n_classes):
        highest = maximum(highest, load(scores + k * stride))
    return highest


cdef inline void softmax(double* scores, Py_ssize_t stride, Py_ssize_t n_classes) noexcept nogil:
    cdef vec highest = highest_score(scores, stride, n_classes), mass = splat(0), term
    cdef Py_ssize_t k
    for k in range(n_classes):
        term = exp_nonpositive(load(scores + k * stride) - highest)
        store(scores + k * stride, term)
        mass = mass + term
    mass = splat(1) / mass
    for k in range(n_classes):
        store(scores + k * stride, load(scores + k * stride) * mass)


cdef struct Mass:
    vec ties  # how many scores equal the highest
    vec lower  # the sum of exp(score - highest) over the others


cdef inline Mass mass_below(
    const double* scores, Py_ssize_t stride, Py_ssize_t n_classes, vec highest
) noexcept nogil:
    cdef Mass mass
    cdef vec gap
    cdef Py_ssize_t k
    mass.ties = mass.lower = splat(0)
    for k in range(n_classes):
        gap = load(scores + k * stride) - highest
        mass.ties = mass.ties + where(gap == splat(0), splat(1), splat(0))
        mass.lower = mass.lower + where(gap == splat(0), splat(0), exp_nonpositive(gap))
    return mass


cdef inline vec log_mass(
    const double* scores, Py_ssize_t stride, Py_ssize_t n_classes, vec highest
) noexcept nogil:
    """Log-sum-exp less the highest score. The highest's own term, 1, stays out of the sum."""
    cdef Mass mass = mass_below(scores, stride, n_classes, highest)
    return log1p_nonnegative(mass.lower + (mass.ties - splat(1)))


cdef inline void log_softmax(
    double* scores, Py_ssize_t stride, Py_ssize_t n_classes
) noexcept nogil:
    cdef vec highest = highest_score(scores, stride, n_classes)
    cdef vec excess = log_mass(scores, stride, n_classes, highest)
    cdef Py_ssize_t k
    for k in range(n_classes):
        store(scores + k * stride, (load(scores + k * stride) - highest) - excess)
