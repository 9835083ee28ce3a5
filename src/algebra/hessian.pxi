# The multinomial Hessian, from the Gram matrices of its pairs of classes.

cdef Py_ssize_t pair_columns(
    const int64_t* first, const int64_t* second, Py_ssize_t n_features, int32_t* columns
) noexcept nogil:
    """List the columns in which either class has a place, and then the intercept. Count them."""
    cdef Py_ssize_t count = 0, j
    for j in range(n_features):
        columns[count] = j
        count += first[j] >= 0 or second[j] >= 0
    columns[count] = n_features
    return count + 1


def multinomial_hessian(cnp.ndarray grams not None, cnp.ndarray places not None):
    """Return the upper triangle of the Hessian in some of the parameters.

    `grams` has one matrix for each pair a < b, weighted by p[a] p[b]; the loss's Hessian is the
    sum of each along e[a] - e[b]. places[a, j] counts the chosen parameters in order, and is -1
    for the others.
    """
    require(places.ndim == 2 and places.shape[1] > 0)
    cdef Py_ssize_t n_classes = places.shape[0], width = places.shape[1], order = 0, a, b, j, size
    cdef const int64_t* place = int64s(places, 0)
    for j in range(n_classes * width):
        require(place[j] == -1 or place[j] == order)
        order += place[j] >= 0
    cdef const double* gram = doubles(grams, 0)
    cdef const double* end = gram + cnp.PyArray_SIZE(grams)
    cdef Scratch scratch = new_scratch(width)
    cdef int32_t* columns = <int32_t*>scratch.data
    hessian = np.zeros((order, padded(order) + 8))
    cdef Table H = Table(writable_doubles(hessian, 0), padded(order) + 8)
    has_places = (places >= 0).any(axis=1).tolist()
    for a in range(n_classes):
        for b in range(a + 1, n_classes):
            size = pair_columns(place + a * width, place + b * width, width - 1, columns)
            require(gram + size * padded(size) <= end)
            _add_block(H, place + a * width, place + a * width, columns, size, gram, 1)
            _add_block(H, place + b * width, place + b * width, columns, size, gram, 1)
            if has_places[b]:  # of two classes, the second has none
                _add_block(H, place + a * width, place + b * width, columns, size, gram, -1)
            gram += size * padded(size)
    return hessian[:, :order]


cdef void _add_block(
    Table H, const int64_t* first, const int64_t* second, const int32_t* columns, Py_ssize_t size,
    const double* gram, double sign,
) noexcept nogil:
    cdef Py_ssize_t stride = padded(size), i, j
    cdef double* line
    for i in range(size):
        if first[columns[i]] < 0:
            continue
        line = H.data + first[columns[i]] * H.stride
        for j in range(i if first == second else 0, size):
            if second[columns[j]] >= 0:
                line[second[columns[j]]] += sign * gram[min(i, j) * stride + max(i, j)]
