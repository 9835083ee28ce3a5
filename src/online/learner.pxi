# The state of a per-sample learner, and the ways in which it moves.
#
# The coefficients are scale * coef, so an L2 shrink touches one number. Their weighted sum over
# past steps is scale_sum * coef - sums, so averaging too costs only the row's stored entries.

# Pickles freeze the order of these two enums: a change needs a migration.
cpdef enum ClockField:
    STEPS
    SCALE
    SCALE_SUM
    AVERAGE_WEIGHT  # the total weight of the steps in the average
    L1_OWED  # the L1 shrink that each coefficient would have had by now
    LARGEST_TARGET
    # For the automatic rate:
    ROWS_SEEN
    WEIGHT_SEEN
    TIME  # the total of the rows' damped weights
    TOTAL_EVIDENCE
    N_CLOCK_FIELDS


cdef struct Clock:  # the same array, by name
    double steps, scale, scale_sum, average_weight, l1_owed, largest_target
    double rows_seen, weight_seen, time, total_evidence


cpdef enum UnitField:  # a table with one padded column per output
    INTERCEPT
    INTERCEPT_SUM
    POSITIVE_CLASS
    OWN_WEIGHT  # the weight of the positive class's rows
    SIZE_BOUND  # at least the sum of |coef|
    SQUARED_NORM  # of coef, as the stopping rule sees it
    ABSOLUTE_NORM
    LOSS
    MISTAKES
    N_UNIT_FIELDS


cdef struct Learner:
    Table coef
    Table sums  # NULL data without averaging
    Table l1_paid  # NULL data without an L1 penalty
    Table statistics  # NULL data without the automatic rate
    Table units
    Clock* clock
    Py_ssize_t n_outputs
    Py_ssize_t n_features
    bint sparse


cdef struct Moves:
    # What a rule asks for: add steps[i] times the row to outputs[i].
    Py_ssize_t count
    Py_ssize_t* outputs
    double* steps


cdef inline double* field(const Learner* learner, UnitField name) noexcept nogil:
    return learner.units.data + <int>name * learner.units.stride


cdef inline double* entry_of(
    const Learner* learner, Table table, Py_ssize_t output, Py_ssize_t column
) noexcept nogil:
    if learner.sparse:
        return table.data + column * table.stride + output
    return table.data + output * table.stride + column


cdef inline void _add_row(Table table, Row row, Moves moves, Py_ssize_t n_outputs) noexcept nogil:
    cdef Py_ssize_t move, entry
    cdef double step
    cdef double* line
    if row.columns != NULL and moves.count == n_outputs > 2:
        for entry in range(row.count):
            add_scaled(table.data + row.columns[entry] * table.stride, row.values[entry],
                       moves.steps, n_outputs)
        return
    for move in range(moves.count):
        step = moves.steps[move]
        if row.columns == NULL:
            add_scaled(table.data + moves.outputs[move] * table.stride, step, row.values,
                       row.count)
        else:
            line = table.data + moves.outputs[move]
            for entry in range(row.count):
                line[row.columns[entry] * table.stride] += step * row.values[entry]


cdef inline void move_along(
    const Learner* learner, Row row, Moves moves, double intercept_rate
) noexcept nogil:
    """Add each step times [row, intercept_rate] to its output. This overwrites the steps."""
    cdef Py_ssize_t move, k
    cdef double step, scale = learner.clock.scale
    for move in range(moves.count):
        k, step = moves.outputs[move], moves.steps[move] * intercept_rate
        field(learner, INTERCEPT)[k] += step
        field(learner, INTERCEPT_SUM)[k] += step * learner.clock.average_weight
        if scale != 1:
            moves.steps[move] /= scale
    _add_row(learner.coef, row, moves, learner.n_outputs)
    if learner.sums.data != NULL:
        for move in range(moves.count):
            moves.steps[move] *= learner.clock.scale_sum
        _add_row(learner.sums, row, moves, learner.n_outputs)


cdef void _fold_scale(const Learner* learner) noexcept nogil:
    cdef Py_ssize_t n_lines = learner.n_outputs, length = learner.n_features, line, j
    cdef double scale = learner.clock.scale
    cdef double* coef
    if learner.sparse:
        n_lines, length = length, n_lines
    for line in range(n_lines):
        coef = learner.coef.data + line * learner.coef.stride
        if learner.sums.data != NULL:
            add_scaled(learner.sums.data + line * learner.sums.stride,
                       -learner.clock.scale_sum, coef, length)
        for j in range(length):
            coef[j] *= scale
    for j in range(learner.n_outputs):
        field(learner, SIZE_BOUND)[j] *= fabs(scale)
        field(learner, ABSOLUTE_NORM)[j] *= fabs(scale)
        field(learner, SQUARED_NORM)[j] *= scale * scale
    learner.clock.scale, learner.clock.scale_sum = 1, 0


cdef void scale_average(const Learner* learner, double factor) noexcept nogil:
    """Multiply the weight of every step so far, which leaves their average as it is."""
    cdef Py_ssize_t k, j
    for k in range(learner.n_outputs):
        field(learner, INTERCEPT_SUM)[k] *= factor
        for j in range(learner.n_features):
            entry_of(learner, learner.sums, k, j)[0] *= factor
    learner.clock.scale_sum *= factor
    learner.clock.average_weight *= factor


cpdef inline double smallest_scale(bint averaging) noexcept nogil:
    """The scale at which it is folded into coef. An average loses 1 / scale to cancellation."""
    return 1e-4 if averaging else 1e-9


cdef inline void shrink(const Learner* learner, double factor) noexcept nogil:
    learner.clock.scale *= factor
    if fabs(learner.clock.scale) < smallest_scale(learner.sums.data != NULL):
        _fold_scale(learner)


cdef inline void _truncate_lanes(
    const Learner* learner, Py_ssize_t line, Py_ssize_t j, int count
) noexcept nogil:
    cdef double* coef = learner.coef.data + line * learner.coef.stride + j
    cdef double* paid = learner.l1_paid.data + line * learner.l1_paid.stride + j
    cdef vec owed = splat(learner.clock.l1_owed), scale = splat(learner.clock.scale)
    cdef vec old = load_first(coef, count), credit = load_first(paid, count), zero = splat(0)
    cdef vec due = where(zero < old, owed + credit, credit - owed) / scale
    cdef vec new = where(zero < old, maximum(zero, old - due),
                         where(old < zero, minimum(zero, old - due), old))
    store_first(coef, new, count)
    store_first(paid, credit + scale * (new - old), count)
    if learner.sums.data != NULL:
        add_first(learner.sums.data + line * learner.sums.stride + j,
                  splat(learner.clock.scale_sum) * (new - old), count)


cdef void truncate(const Learner* learner, Row row, double owed) noexcept nogil:
    """The cumulative L1 penalty of Tsuruoka et al. (2009), on the row's stored features."""
    cdef Py_ssize_t line, j
    learner.clock.l1_owed += owed
    if row.columns == NULL:
        for line in range(learner.n_outputs):
            for j from 0 <= j < row.count by LANES:
                _truncate_lanes(learner, line, j, lanes_for(row.count - j))
    else:
        for line in range(row.count):
            for j from 0 <= j < learner.n_outputs by LANES:
                _truncate_lanes(learner, row.columns[line], j, lanes_for(learner.n_outputs - j))


cdef void count_sparse_norms(const Learner* learner, Row row, double sign) noexcept nogil:
    """Add to the norms, or take from them, the share of the row's stored features."""
    cdef Py_ssize_t entry, k
    cdef vec values
    for entry in range(row.count):
        for k from 0 <= k < learner.n_outputs by LANES:
            values = load_first(learner.coef.data + row.columns[entry] * learner.coef.stride + k,
                                lanes_for(learner.n_outputs - k))
            add_to(field(learner, SQUARED_NORM) + k, splat(sign) * values * values)
            add_to(field(learner, ABSOLUTE_NORM) + k, splat(sign) * magnitude(values))


cdef void measure_dense_norms(const Learner* learner, Moves moves) noexcept nogil:
    """Like scikit-learn, do this after a move and not after a truncation."""
    cdef Py_ssize_t move, j, n_features = learner.n_features
    cdef const double* coef
    cdef vec sizes
    for move in range(moves.count):
        coef = learner.coef.data + moves.outputs[move] * learner.coef.stride
        sizes = splat(0)
        for j from 0 <= j < n_features by LANES:
            sizes = sizes + magnitude(load_first(coef + j, lanes_for(n_features - j)))
        field(learner, ABSOLUTE_NORM)[moves.outputs[move]] = total(sizes)
        field(learner, SQUARED_NORM)[moves.outputs[move]] = dot(coef, coef, n_features)
