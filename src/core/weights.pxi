# The rules for rows' weights and shares, which every estimator and every one of many fits shares.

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


def normalise_shares(cnp.ndarray given not None, double tolerance):
    """Return each row over its sum, and its largest's place, or -1 if it is no distribution."""
    require(given.ndim == 2 and given.shape[1] > 0)
    cdef Py_ssize_t n_rows = given.shape[0], width = given.shape[1], i, k, best
    shares, likeliest = np.empty((n_rows, width)), np.empty(n_rows, np.int32)
    cdef const double* row = doubles(given, 0)
    cdef double* out = writable_doubles(shares, 0)
    cdef int32_t* places = <int32_t*>elements(likeliest, cnp.NPY_INT32, 0, True)
    cdef double mass, least, most
    with nogil:
        for i in range(n_rows):
            mass = least = most = row[0]
            best = 0
            for k in range(1, width):
                best += (k - best) * (row[k] > most)  # with no branch to guess wrongly
                mass, least, most = mass + row[k], min(least, row[k]), max(most, row[k])
            places[i] = best if least >= 0 and fabs(mass - 1) <= tolerance else -1
            for k in range(width):
                out[k] = row[k] / mass
            row += width
            out += width
    return shares, likeliest
