# The rules for rows' weights, which every estimator and every one of many fits shares.

cdef void balance_classes(const double* totals, Py_ssize_t n_classes, double* out) noexcept nogil:
    """Write the factors that give an equal share of the weight to each class that has any."""
    cdef double whole = 0, n_present = 0
    cdef Py_ssize_t k
    for k in range(n_classes):
        whole += totals[k]
        n_present += totals[k] > 0
    for k in range(n_classes):
        out[k] = whole / n_present / totals[k] if totals[k] else 0


def balanced_factors(cnp.ndarray totals not None):
    """Return `balance_classes`."""
    factors = np.empty(totals.size)
    balance_classes(doubles(totals, 0), totals.size, writable_doubles(factors, 0))
    return factors


cdef Py_ssize_t count_fractions(const double* weights, Py_ssize_t n_rows) noexcept nogil:
    """Count those that are not whole numbers, but for rounding, and so cannot be counts."""
    cdef vec found = splat(0), weight
    cdef Py_ssize_t i
    for i from 0 <= i < n_rows by LANES:
        weight = load_first(weights + i, lanes_for(n_rows - i))
        found = found + where(splat(1e-12) * weight < magnitude(weight - rounded(weight)),
                              splat(1), splat(0))
    return <Py_ssize_t>total(found)


def n_fractions(cnp.ndarray weights not None):
    """Return `count_fractions`."""
    return count_fractions(doubles(weights, 0), weights.size)
