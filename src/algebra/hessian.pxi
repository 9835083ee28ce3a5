# The multinomial Hessian, from the Gram matrices of its pairs of classes.

def multinomial_hessian(
    cnp.ndarray grams not None, cnp.ndarray places not None, double ridge, double coupling
):
    """Return the upper triangle of the Hessian in some of the parameters.

    `grams` has one matrix for each pair a < b, weighted by p[a] p[b]; the loss's Hessian is the
    sum of each along e[a] - e[b]. places[a, j] counts the chosen parameters in order, and is -1
    for the others. Each coefficient gains `ridge`, and each two of one column lose `coupling`.
    """
    require(places.ndim == 2)
    cdef Py_ssize_t n_classes = places.shape[0], size = places.shape[1], stride = padded(size)
    cdef Py_ssize_t order = 0, a, b, i, j
    cdef const int64_t* place = <int64_t*>elements(places, cnp.NPY_INT64, 0, False)
    for i in range(n_classes * size):
        require(place[i] == -1 or place[i] == order)
        order += place[i] >= 0
    cdef const double* gram = doubles(grams, n_classes * (n_classes - 1) // 2 * size * stride)
    hessian = np.zeros((order, padded(order) + 8))
    cdef Table H = Table(writable_doubles(hessian, 0), padded(order) + 8)
    with nogil:
        for a in range(n_classes):
            for b in range(a + 1, n_classes):
                _add_block(H, place + a * size, place + a * size, size, gram, 1, 0)
                _add_block(H, place + b * size, place + b * size, size, gram, 1, 0)
                _add_block(H, place + a * size, place + b * size, size, gram, -1, coupling)
                gram += size * stride
            for j in range(a * size, (a + 1) * size - 1):
                if place[j] >= 0:
                    H.data[place[j] * (H.stride + 1)] += ridge - coupling
    return hessian[:, :order]


cdef inline void _add_block(
    Table H, const int64_t* rows, const int64_t* columns, Py_ssize_t size, const double* gram,
    double sign, double coupling,
) noexcept nogil:
    cdef Py_ssize_t stride = padded(size), i, j
    for i in range(size):
        if rows[i] >= 0:
            for j in range(i if rows == columns else 0, size):
                if columns[j] >= 0:
                    H.data[rows[i] * H.stride + columns[j]] += (
                        sign * gram[min(i, j) * stride + max(i, j)] - coupling * (i == j < size - 1)
                    )
