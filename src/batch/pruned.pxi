# The Hessian of many classes, from each row's few likely ones.
#
# A probability under a row's threshold is kept only by chance, and then counts as the threshold.
# The table has a line per row. An entry is a float32 weight * p, whose lower half is replaced by
# the class; a zero ends a short line.

cpdef enum:
    MOST_LIKELY = 32  # entries in a line; a finer sample saved no Newton step on embeddings
    CLASS_BITS = 16


cdef union Entry:
    uint32_t bits
    float mass


cdef inline Py_ssize_t _class_of(Entry entry) noexcept nogil:
    return entry.bits & ((1 << CLASS_BITS) - 1)


cdef inline void keep_likely(
    const double* residuals, Py_ssize_t stride, Py_ssize_t n_classes, ClassTargets targets,
    vec weights, vec curvature, Py_ssize_t row, int count, Entry* table,
) noexcept nogil:
    """Fill the lines of `count` rows, by systematic sampling along the classes."""
    cdef Py_ssize_t width = min(n_classes, <Py_ssize_t>MOST_LIKELY), k
    # The root keeps some confident rows. It is above the unlikely classes' mass, so a line fits.
    cdef vec threshold = weights * root(curvature + curvature) / splat(MOST_LIKELY - 2)
    threshold = maximum(threshold, splat(LEAST_RESIDUAL))
    cdef vec masses, credit
    cdef double[LANES] values
    cdef int[LANES] lengths
    cdef int lane
    cdef unsigned kept
    cdef Entry entry
    table += row * width
    memset(table, 0, count * width * sizeof(Entry))
    for lane in range(LANES):
        values[lane], lengths[lane] = ticket(row + lane), 0 if lane < count else width
    credit = load(values) * threshold
    for k in range(n_classes):
        masses = multiply_add(weights, class_share(targets, k), load(residuals + k * stride))
        credit = credit + minimum(masses, threshold)
        kept = lane_bits(threshold <= credit)
        credit = where(threshold <= credit, credit - threshold, credit)
        store(values, maximum(masses, threshold))
        while kept:
            lane = lowest_bit(kept)
            kept &= kept - 1
            entry.mass = <float>values[lane]
            entry.bits = entry.bits >> CLASS_BITS << CLASS_BITS | <uint32_t>k
            if lengths[lane] < width:
                table[lane * width + lengths[lane]] = entry
                lengths[lane] += 1


def pruned_sums(
    Matrix X not None, cnp.ndarray likely not None, cnp.ndarray centre not None, tuple along,
    bint square, tuple out, Py_ssize_t start, Py_ssize_t stop,
):
    """Overwrite `out` with a sum over a range of rows less `centre`, in float32.

    It is the Hessian times `along`; or, if that is None, `column_moments`' first or `square`.
    Both models are laid out as for dense rows.
    """
    require_range(X, start, stop)
    cdef const Rows* rows = &X.rows
    cdef Rows shape = dense_shape(rows.n_features)
    cdef Model sums = view_model(out, &shape, True)
    cdef Model direction = sums if along is None else view_model(along, &shape, False)
    cdef Py_ssize_t n_classes = sums.n_outputs, length = padded(rows.n_features), i, later, j, k
    cdef Py_ssize_t width = min(n_classes, <Py_ssize_t>MOST_LIKELY), stride = length | PADDING
    require(direction.n_outputs == n_classes > 1)
    cdef const Entry* table = <Entry*>elements(likely, cnp.NPY_UINT32, stop * width, False)
    cdef const float* middle = <float*>elements(centre, cnp.NPY_FLOAT32, rows.n_features, False)
    cdef Scratch scratch = new_scratch((n_classes + 1) * stride)
    cdef Scratch buffer = new_scratch(row_buffer_size(rows) + length)
    cdef float* x = <float*>scratch.data
    cdef float* totals = x + stride
    cdef float* coef = totals + n_classes * stride
    cdef const Entry* line
    cdef double[MOST_LIKELY] moves
    cdef double mass, mean, change
    cdef bint is_product = along is not None
    cdef int count, entry
    cdef Fetch coming
    with nogil:
        if is_product:
            round_coef(direction.coef, n_classes, rows.n_features, coef)
        memset(x, 0, (n_classes + 1) * stride * sizeof(float))
        clear(sums.intercept, n_classes)
        for i in range(start, stop):
            line, count, mass, mean = table + i * width, 0, 0, 0
            while count < width and line[count].bits and _class_of(line[count]) < n_classes:
                mass += line[count].mass
                count += 1
            if count < 2:  # a row of one class has no curvature
                continue
            later = i + 1
            while later < stop - 1 and not table[later * width + 1].bits:
                later += 1
            coming = fetch_float32_row(rows, later, 2 * count)
            read_float32_row(rows, i, middle, x, buffer.data)
            if square:
                for j in range(length):
                    x[j] *= x[j]
            if is_product:
                for entry in range(count):
                    k = _class_of(line[entry])
                    fetch_lines(&coming, coming.pace)
                    moves[entry] = (single_dot(x, coef + k * stride, length)
                                    + direction.intercept[k])
                    mean += line[entry].mass * moves[entry]
            for entry in range(count):
                k, change = _class_of(line[entry]), line[entry].mass
                change *= moves[entry] - mean / mass if is_product else 1 - change / mass
                sums.intercept[k] += change
                fetch_lines(&coming, coming.pace)
                add_single(totals + k * stride, <float>change, x, length)
            finish_fetch(&coming)
        for k in range(n_classes):
            for j in range(rows.n_features):
                sums.coef.data[k * sums.coef.stride + j] = totals[k * stride + j]
