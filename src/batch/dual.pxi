# Dual coordinate ascent on sparse rows (Shalev-Shwartz and Zhang, 2013); see docs/solver.md.
#
# Each row holds probabilities, its duals, and the model is always the one that they imply.
# Uses matrix/csr and matrix/model.

cpdef enum:
    DUAL_PADDING = 8  # a line of several duals is whole vectors long, on any instruction set
    DUALS_AHEAD = 8  # rows

# A step is over-relaxed by counting this share of its stiffness. Any above a half still ascends.
cdef double CAUTION = 0.55
cdef double LEAST_DUAL = 1e-30  # a sum with it cannot become a subnormal float32, which is slow


cdef struct Ascent:
    double squares  # of the differences between a row's probabilities and its duals
    double curvature  # the least that the conjugate curves along those differences


cdef struct Shrinkage:
    # How the sum of weight * (label - dual) * x gives a column's coefficients. Most are that sum
    # times `gain`. Each of the others has a record: its own gain, L1 strength and two bounds,
    # and then its sums.
    double gain
    const int32_t* slots  # each column's record, or -1; NULL if there are none
    double* records


cdef inline double* _record(
    Shrinkage shrinkage, Py_ssize_t column, Py_ssize_t n_outputs
) noexcept nogil:
    if shrinkage.slots == NULL or shrinkage.slots[column] < 0:
        return NULL
    return shrinkage.records + shrinkage.slots[column] * (4 + n_outputs)


cdef inline void _add_shrunk(
    double* coef, double* record, double value, const double* moves, Py_ssize_t n_outputs
) noexcept nogil:
    cdef Py_ssize_t k
    cdef Limits limits = (<Limits*>(record + 1))[0]
    for k in range(n_outputs):
        record[4 + k] += value * moves[k]
        coef[k] = bounded(record[0] * soft_threshold(record[4 + k], limits.lasso), limits)


cdef inline Ascent _binary_ascent(double* score, float dual) noexcept nogil:
    """Replace the score by its probability less the dual."""
    cdef vec p = sigmoid(splat(score[0]))
    score[0] = p[0] - dual
    cdef double squares = score[0] * score[0]
    return Ascent(squares, squares * binary_conjugate_curvature(p, splat(dual))[0])


cdef inline Ascent _multinomial_ascent(
    double* scores, const float* duals, Py_ssize_t n_classes
) noexcept nogil:
    """Replace the scores likewise."""
    cdef vec squares = splat(0), curvature = splat(0), p, move
    cdef Py_ssize_t k
    row_probabilities(scores, n_classes)
    for k from 0 <= k < n_classes by LANES:
        p = load(scores + k) + splat(LEAST_DUAL)
        move = p - load(duals + k)
        store(scores + k, move)
        squares = multiply_add(move, move, squares)
        curvature = multiply_add(move * move, conjugate_curvature(p, load(duals + k)), curvature)
    return Ascent(total(squares), total(curvature))


cdef inline double _step_classes(
    double* moves, float* duals, Py_ssize_t n_outputs, double weight, double stiffness
) noexcept nogil:
    """Move the duals, and replace the scores by the weight times how far each fell.

    The model follows the duals as they are stored, so rounding cannot part the two.
    """
    cdef Ascent ascent
    cdef vec old
    cdef Py_ssize_t k
    if n_outputs == 1:
        ascent = _binary_ascent(moves, duals[0])
    else:
        ascent = _multinomial_ascent(moves, duals, n_outputs)
    cdef double length = ascent.curvature / (
        ascent.curvature + CAUTION * weight * stiffness * ascent.squares + LEAST_DUAL
    )
    cdef float before = duals[0]
    if n_outputs == 1:
        duals[0] = <float>(before + length * moves[0] + LEAST_DUAL)
        moves[0] = weight * (before - <double>duals[0])
    else:
        for k from 0 <= k < n_outputs by LANES:
            old = load(duals + k)
            store(duals + k, multiply_add(splat(length), load(moves + k), old))
            store(moves + k, splat(weight) * (old - load(duals + k)))
    return weight * ascent.curvature / 2


cdef inline double _step_labels(
    double* moves, float* duals, Py_ssize_t n_labels, const double* weights, double stiffness
) noexcept nogil:
    """The same for several two-class fits, in each of which the row has its own weight."""
    cdef vec gaps = splat(0), p, old, move, weight, curvature
    cdef Py_ssize_t k
    for k from 0 <= k < n_labels by LANES:
        p, old, weight = sigmoid(load(moves + k)), load(duals + k), load(weights + k)
        move, curvature = p - old, binary_conjugate_curvature(p, old)
        gaps = multiply_add(weight * move, curvature * move, gaps)
        move = move * curvature / multiply_add(splat(CAUTION * stiffness), weight, curvature)
        store(duals + k, old + move + splat(LEAST_DUAL))
        store(moves + k, weight * (old - load(duals + k)))
    return total(gaps) / 2


cdef inline double _ascend(
    Row row, double weight, float* duals, Model model, Py_ssize_t n_outputs, Shrinkage shrinkage,
    double offset, double intercept_gain, double* moves, Fetch coming, const double* by_label,
) noexcept nogil:
    """Move one row's duals toward its probabilities, and return about its share of the gap."""
    cdef Py_ssize_t entry
    cdef double stiffness = intercept_gain, value, gap
    cdef double* record
    cdef double* coef
    for entry in range(row.count):  # a vector would wait for the memory past the row's end
        record, value = _record(shrinkage, row.columns[entry], n_outputs), row.values[entry]
        stiffness += value * value * (shrinkage.gain if record == NULL else record[0])
    sparse_dots(row.values, row.columns, row.count, model.coef, n_outputs, moves, coming)
    if n_outputs == 1:
        moves[0] += model.intercept[0] + offset
        gap = _step_classes(moves, duals, 1, weight, stiffness)
        model.intercept[0] += moves[0] * intercept_gain
    else:
        add_scaled(moves, 1, model.intercept, n_outputs)
        if by_label == NULL:
            gap = _step_classes(moves, duals, n_outputs, weight, stiffness)
        else:
            gap = _step_labels(moves, duals, n_outputs, by_label, stiffness)
        add_scaled(model.intercept, intercept_gain, moves, n_outputs)
    for entry in range(row.count):
        record, value = _record(shrinkage, row.columns[entry], n_outputs), row.values[entry]
        coef = model.coef.data + row.columns[entry] * (model.coef.stride if n_outputs > 1 else 1)
        if record != NULL:
            _add_shrunk(coef, record, value, moves, n_outputs)
        elif n_outputs == 1:
            coef[0] += shrinkage.gain * moves[0] * value
        else:
            add_scaled(coef, shrinkage.gain * value, moves, n_outputs)
    return gap


def ascend_duals(
    Matrix X not None, cnp.ndarray weights, cnp.ndarray order not None,
    cnp.ndarray duals not None, tuple at, double gain, cnp.ndarray slots, cnp.ndarray records,
    double intercept_gain, cnp.ndarray gaps not None, cnp.ndarray targets=None,
    cnp.ndarray class_weights=None,
):
    """Step on each row of `order` in turn, changing `duals` and the model `at`.

    `Shrinkage` explains `gain`, `slots` and `records`.
    The intercepts are held to where they were as by a ridge of 1 / intercept_gain.
    `gaps` receives about each one's share of the duality gap.
    Given `class_weights`, the outputs are labels, as in `label_sums`.
    """
    cdef const Rows* rows = &X.rows
    require(is_sparse(rows))
    cdef Model model = view_model(at, rows, True)
    cdef Py_ssize_t n_outputs = model.n_outputs, last = cnp.PyArray_SIZE(order) - 1, place, i, k
    cdef Py_ssize_t width = 1 if n_outputs == 1 else (n_outputs - 1 | DUAL_PADDING - 1) + 1
    cdef float* table = <float*>elements(duals, cnp.NPY_FLOAT32, rows.n_rows * width, True)
    cdef const double* s = doubles(weights, rows.n_rows)
    cdef const int64_t* numbers = row_numbers(X, order)
    cdef float* shares = <float*>elements(gaps, cnp.NPY_FLOAT32, last + 1, True)
    cdef Scratch scratch = new_scratch(padded(n_outputs) + row_buffer_size(rows))
    cdef Shrinkage even = Shrinkage(gain, NULL, NULL), shrinkage = even
    shrinkage.slots = int32s(slots, rows.n_features)
    shrinkage.records = writable_doubles(records, 0)
    require(slots is None or (slots.max() + 1) * (4 + n_outputs) <= records.size)
    cdef const double* factors = doubles(class_weights, 2 * n_outputs)
    cdef const int32_t* bits = int32s(targets, rows.n_rows)
    require(factors == NULL or (bits != NULL and 1 < n_outputs <= MOST_LABELS))
    cdef double[MOST_LABELS + DUAL_PADDING] by_label
    clear(by_label, MOST_LABELS + DUAL_PADDING)
    cdef double gap, weight, move, offset
    cdef Fetch coming
    cdef Row row
    with nogil:
        for place in range(last + 1):
            i = numbers[min(place + DUALS_AHEAD, last)]
            fetch_row(rows, i, numbers[min(place + 2 * DUALS_AHEAD, last)], n_outputs)
            prefetch_bytes(table, i * width * sizeof(float), width * sizeof(float))
            if s != NULL:
                prefetch(s, i * sizeof(double))
            if factors != NULL:
                prefetch(bits, i * sizeof(int32_t))
            if model.offsets != NULL:
                prefetch(model.offsets, i * sizeof(double))
            i = numbers[min(place + 2, last)]
            coming = coef_fetch(rows, n_outputs, row_offset(rows, i), row_offset(rows, i + 1))
            i = numbers[place]
            row = read_row(rows, i, scratch.data + padded(n_outputs))
            weight = 1 if s == NULL else s[i]
            offset = 0 if model.offsets == NULL else model.offsets[i]
            # Constants, so that the loops and the tests on them vanish.
            if n_outputs == 1 and shrinkage.slots == NULL:
                gap = _ascend(row, weight, table + i, model, 1, even, offset, intercept_gain,
                              &move, coming, NULL)
            elif n_outputs == 1:
                gap = _ascend(row, weight, table + i, model, 1, shrinkage, offset, intercept_gain,
                              &move, coming, NULL)
            else:
                if factors != NULL:
                    for k in range(n_outputs):
                        by_label[k] = weight * factors[2 * k + (bits[i] >> k & 1)]
                gap = _ascend(row, weight, table + i * width, model, n_outputs, shrinkage, 0,
                              intercept_gain, scratch.data, coming,
                              <double*>NULL if factors == NULL else <double*>by_label)
            shares[place] = <float>gap
