# The state of a per-sample learner, and the ways in which it moves.
#
# A row has a dense part, a sparse part or, in a raw table, both. The dense part's state has a line
# for each statistic and each output. The sparse part's has a record for each column, which holds
# all that a step needs of it.
#
# The coefficients are scale * coef, so an L2 shrink touches one number. Their weighted sum over
# past steps is scale_sum * coef - sums, so averaging too costs only the row's stored entries.
# The automatic rate has no scale. Its sparse part takes the average's whole weight for scale_sum,
# and its dense part, with the intercept, counts each block's moves as made at the block's start.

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
    # ... and for its present block of rows:
    FIRST_ROW
    END_ROW
    FIRST_TIME
    INVERSE_GAIN
    INTERCEPT_RATE
    N_CLOCK_FIELDS


cdef struct Clock:  # the same array, by name
    double steps, scale, scale_sum, average_weight, l1_owed, largest_target
    double rows_seen, weight_seen, time, total_evidence
    double first_row, end_row, first_time, inverse_gain, intercept_rate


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


cdef struct Weights:
    # Of one part. They share one stride, and those that the rule does not need are NULL.
    double* statistics
    double* coef
    double* sums
    double* l1_paid
    Py_ssize_t stride
    Py_ssize_t n_columns


cdef struct Log:
    # The records that a batch has changed, as they were.
    double* records
    int32_t* columns
    Py_ssize_t count
    Py_ssize_t capacity
    double start_time  # by the learner's clock


cdef struct Learner:
    Rule rule
    Weights dense
    Weights sparse
    bint has_dense
    bint has_sparse
    Table units
    Clock* clock
    Log* log  # or NULL
    Py_ssize_t n_outputs
    Py_ssize_t n_inputs  # X's columns, however many terms they become
    double decay  # of the past's weight at each row


cdef struct Features:
    # One row, or a direction that has the same columns.
    Row dense
    Row sparse


cdef struct Moves:
    # What a rule asks for: add steps[i] times the row to outputs[i], or if that is NULL to i.
    Py_ssize_t count
    Py_ssize_t* outputs
    double* steps


cdef inline double* field(const Learner* learner, UnitField name) noexcept nogil:
    return learner.units.data + <int>name * learner.units.stride


cdef inline bint is_automatic(const Learner* learner) noexcept nogil:
    return learner.rule.rate == 0


cdef inline Py_ssize_t output_of(Moves moves, Py_ssize_t move) noexcept nogil:
    return move if moves.outputs == NULL else moves.outputs[move]


cdef inline double* first_record(const Learner* learner) noexcept nogil:
    return learner.sparse.coef if learner.sparse.statistics == NULL else learner.sparse.statistics


cdef inline void log_records(const Learner* learner, Row row) noexcept nogil:
    """Keep the records of a sparse row's columns, before they change."""
    cdef Log* log = learner.log
    cdef Py_ssize_t size = learner.sparse.stride, entry, at
    if log == NULL or log.count + row.count > log.capacity:
        return
    at, log.count = log.count, log.count + row.count
    cdef double* records = log.records + at * size
    memcpy(log.columns + at, row.columns, row.count * sizeof(int32_t))
    for entry in range(row.count):
        if size == 1:
            records[entry] = first_record(learner)[row.columns[entry]]
        else:
            memcpy(records + entry * size, first_record(learner) + row.columns[entry] * size,
                   size * sizeof(double))


cdef inline void _add_dense(
    double* table, Py_ssize_t stride, Row row, Moves moves, double factor
) noexcept nogil:
    """Store whole vectors, unfused, since the next row's loads must wait for any other store."""
    cdef Py_ssize_t move, j, last = (row.count - 1) & -LANES
    cdef double* line
    cdef vec step
    for move in range(moves.count):
        line, step = table + output_of(moves, move) * stride, splat(moves.steps[move] * factor)
        for j from 0 <= j < last by LANES:
            add_to(line + j, step * load(row.values + j))
        add_to(line + last, step * load_first(row.values + last, row.count - last))


cdef inline void _add_sparse(
    double* table, Py_ssize_t stride, Row row, Moves moves, double factor
) noexcept nogil:
    cdef Py_ssize_t move, entry
    cdef double step
    cdef double* line
    if moves.outputs == NULL and moves.count > 2:
        for entry in range(row.count):
            add_scaled(table + row.columns[entry] * stride, row.values[entry] * factor,
                       moves.steps, moves.count)
        return
    for move in range(moves.count):
        line, step = table + output_of(moves, move), moves.steps[move] * factor
        for entry in range(row.count):
            line[row.columns[entry] * stride] += step * row.values[entry]


cdef inline double intercept_weight(const Learner* learner) noexcept nogil:
    """That of the steps in the average which a move of the intercept comes after."""
    return learner.clock.average_weight - (learner.clock.scale_sum if is_automatic(learner) else 0)


cdef inline double sparse_scale_sum(const Learner* learner) noexcept nogil:
    return learner.clock.average_weight if is_automatic(learner) else learner.clock.scale_sum


cdef inline void move_along(
    const Learner* learner, Features row, Moves moves, double rate, double intercept_rate
) noexcept nogil:
    """Add each step times [rate * row, intercept_rate] to its output's coef and intercept."""
    cdef Weights dense = learner.dense, sparse = learner.sparse
    cdef Py_ssize_t move, k
    cdef double step, averaged, value
    for move in range(moves.count):
        k, step = output_of(moves, move), moves.steps[move] * intercept_rate
        field(learner, INTERCEPT)[k] += step
        field(learner, INTERCEPT_SUM)[k] += step * intercept_weight(learner)
    if learner.has_dense:
        _add_dense(dense.coef, dense.stride, row.dense, moves, rate)
        if dense.sums != NULL and not is_automatic(learner):
            _add_dense(dense.sums, dense.stride, row.dense, moves, rate * learner.clock.scale_sum)
    if learner.has_sparse and learner.n_outputs == moves.count == 1 and sparse.sums != NULL:
        step = moves.steps[0] * rate  # as below, but with one visit to each record
        averaged = moves.steps[0] * (rate * sparse_scale_sum(learner))
        for move in range(row.sparse.count):
            k, value = row.sparse.columns[move] * sparse.stride, row.sparse.values[move]
            sparse.coef[k] += step * value
            sparse.sums[k] += averaged * value
    elif learner.has_sparse:
        _add_sparse(sparse.coef, sparse.stride, row.sparse, moves, rate)
        if sparse.sums != NULL:
            _add_sparse(sparse.sums, sparse.stride, row.sparse, moves,
                        rate * sparse_scale_sum(learner))
