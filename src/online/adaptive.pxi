# The automatic learning rate: one per feature, learnt from the stream.
#
# Feature j steps along its deviation from a running mean, at the rate 1 / (alpha * time +
# stiffness[j]). The stiffness is the square of its typical deviation, which removes its units,
# times the root of the curvature seen along it, as in Ross, Mineiro and Langford (2013).
# At that rate the L2 shrinks of the rows that skip a feature telescope into one factor.

cpdef enum Statistic:  # a table with one padded column per feature; pickles freeze its order
    MEAN  # stays unused on sparse rows, and without an intercept
    LAST_VALUE
    SPREAD  # the typical squared deviation, among the values that are news
    N_NEWS
    CURVATURE  # in units of the spread
    STIFFNESS
    SHRUNK_AT_TIME
    SHRUNK_AT_WEIGHT  # the average's total weight at that time
    N_STATISTICS

cdef double GAIN = 5.5
cdef double PRIOR_CURVATURE = 0.1
cdef double FORGETTING = 3  # the n-th value's share of a mean is about FORGETTING / n
cdef double WILD = 1000  # a squared deviation counts as at most this many spreads
cdef double PROBATION = 16  # values for which a feature's spread may be thrown out...
cdef double DWARFED = 1e-6  # ... by a squared change that is this share of it
cdef double LARGEST_LOGIT_MOVE = 6


cdef inline double* _line(Table statistics, Statistic name) noexcept nogil:
    return statistics.data + <int>name * statistics.stride


cdef inline Table row_statistics(const Learner* learner, Row row, Table scratch) noexcept nogil:
    """The statistics of the row's features, side by side. For a sparse row, they are copies."""
    cdef Py_ssize_t entry, name
    if row.columns == NULL:
        return learner.statistics
    for name in range(<int>N_STATISTICS):
        store(scratch.data + name * scratch.stride + row.count // LANES * LANES, splat(0))
    for entry in range(row.count):
        for name in range(<int>N_STATISTICS):
            scratch.data[name * scratch.stride + entry] = (
                learner.statistics.data[row.columns[entry] * <Py_ssize_t>N_STATISTICS + name]
            )
    return scratch


cdef inline void _keep_statistics(const Learner* learner, Row row, Table copies) noexcept nogil:
    cdef Py_ssize_t entry, name
    for entry in range(row.count):
        for name in range(<int>SPREAD, <int>STIFFNESS + 1):
            learner.statistics.data[row.columns[entry] * <Py_ssize_t>N_STATISTICS + name] = (
                copies.data[name * copies.stride + entry]
            )


cdef inline double _gain(const Learner* learner) noexcept nogil:
    """Rates then fall like time ** -0.75, midway in the range where averaging is efficient."""
    return GAIN * sqrt(learner.n_outputs / sqrt(learner.clock[<int>TOTAL_CURVATURE] + 1))


cdef void observe(
    const Learner* learner, Row row, Table statistics, double curvature, bint centred
) noexcept nogil:
    """Update the statistics of the row's features."""
    cdef double n_seen = learner.clock[<int>ROWS_SEEN] - 1
    cdef vec share = splat(FORGETTING / (FORGETTING + n_seen) if centred else 0), zero = splat(0)
    cdef vec x, change, restart, mean, deviation, square, spread, limit, news, count, seen
    cdef vec inverse_gain = splat(1 / _gain(learner))
    cdef Py_ssize_t j
    learner.clock[<int>TOTAL_CURVATURE] += curvature
    if centred and n_seen == 0:
        memcpy(_line(statistics, MEAN), row.values, row.count * sizeof(double))
    for j from 0 <= j < row.count by LANES:
        x = load_first(row.values + j, lanes_for(row.count - j))
        spread, count = load(_line(statistics, SPREAD) + j), load(_line(statistics, N_NEWS) + j)
        change = x - load(_line(statistics, LAST_VALUE) + j) if row.columns == NULL else x
        # Nothing can tell a wild first value until ordinary ones follow. Then start again.
        square = change * change if centred else x * x
        restart = where(zero < square, where(count < splat(PROBATION), splat(DWARFED), zero), zero)
        restart = restart * spread
        mean = where(square < restart, x - change, load(_line(statistics, MEAN) + j))
        spread, count = where(square < restart, zero, spread), where(square < restart, zero, count)
        deviation = x - mean if centred else x
        square = deviation * deviation
        limit = where(spread == zero, square, splat(WILD) * spread)
        # A repeated value, such as a dummy column's zero, says nothing new about the spread.
        news = where(change == zero, where(limit < square, splat(1), zero), splat(1))
        spread = spread + (minimum(square, limit) - spread) * news * splat(FORGETTING) / (
            splat(FORGETTING) + count
        )
        seen = where(zero < spread, minimum(square / spread, splat(WILD)), zero)
        seen = multiply_add(seen, splat(curvature), load(_line(statistics, CURVATURE) + j))
        if centred:
            mean = where(limit < square, mean, multiply_add(share, deviation, mean))
            store(_line(statistics, MEAN) + j, mean)
        store(_line(statistics, LAST_VALUE) + j, x)
        store(_line(statistics, SPREAD) + j, spread)
        store(_line(statistics, N_NEWS) + j, count + news)
        store(_line(statistics, CURVATURE) + j, seen)
        store(_line(statistics, STIFFNESS) + j,
              spread * root(seen + splat(PRIOR_CURVATURE)) * inverse_gain)
    if row.columns != NULL:
        _keep_statistics(learner, row, statistics)


cdef struct Direction:
    Row row
    double intercept_rate
    double leverage  # how far a unit step moves the row's own score


cdef Direction precondition(
    const Learner* learner, Row row, Table statistics, double alpha, bint intercept, double* out
) noexcept nogil:
    """The row's deviations, each times its feature's rate."""
    cdef bint centred = intercept and row.columns == NULL
    cdef vec zero = splat(0), leverage = zero, shift = zero, mean = zero, deviation, stiffness, step
    cdef Py_ssize_t j
    for j from 0 <= j < row.count by LANES:
        if centred:
            mean = load(_line(statistics, MEAN) + j)
        deviation = load_first(row.values + j, lanes_for(row.count - j)) - mean
        stiffness = load(_line(statistics, STIFFNESS) + j)
        step = where(zero < stiffness,
                     deviation / (stiffness + splat(alpha * learner.clock[<int>TIME])), zero)
        store(out + j, step)
        leverage, shift = multiply_add(step, deviation, leverage), multiply_add(step, mean, shift)
    # Beside few features, the intercept's noise would bias them; beside many, it must keep up.
    cdef double share = (learner.n_features + 1.0) / (learner.n_features + 12.0)
    cdef double rate = intercept * share * _gain(learner) / sqrt(
        learner.clock[<int>TOTAL_CURVATURE] + PRIOR_CURVATURE
    )
    return Direction(Row(out, row.columns, row.count), rate - total(shift), rate + total(leverage))


cdef void shrink_sparse(const Learner* learner, Row row, double alpha) noexcept nogil:
    """Apply the shrinks that the row's features have missed."""
    cdef double now = learner.clock[<int>TIME], weight = learner.clock[<int>AVERAGE_WEIGHT], change
    cdef double* statistics
    cdef double* coef
    cdef Py_ssize_t entry, column
    for entry in range(row.count):
        column = row.columns[entry]
        statistics = learner.statistics.data + column * <Py_ssize_t>N_STATISTICS
        coef = learner.coef.data + column * learner.coef.stride
        if statistics[<int>SHRUNK_AT_TIME] < now:
            change = (statistics[<int>SHRUNK_AT_TIME] - now) / (
                now + statistics[<int>STIFFNESS] / alpha
            )
            # In the average, the shrinks count as made halfway through the wait.
            if learner.sums.data != NULL:
                add_scaled(learner.sums.data + column * learner.sums.stride,
                           change * (statistics[<int>SHRUNK_AT_WEIGHT] + weight) / 2, coef,
                           learner.n_outputs)
            add_scaled(coef, change, coef, learner.n_outputs)
        statistics[<int>SHRUNK_AT_TIME], statistics[<int>SHRUNK_AT_WEIGHT] = now, weight


cdef void shrink_dense(
    const Learner* learner, double alpha, double elapsed, bint centred, double* changes
) noexcept nogil:
    """Shrink every feature for the time that has just elapsed."""
    cdef Table statistics = learner.statistics
    cdef Py_ssize_t n_features = learner.n_features, j, k
    cdef double now = learner.clock[<int>TIME], weight = learner.clock[<int>AVERAGE_WEIGHT], shift
    cdef double* coef
    cdef vec change, shifts
    cdef int count
    for j from 0 <= j < n_features by LANES:
        store(changes + j, splat(-alpha * elapsed) / maximum(
            splat(1e-300), splat(alpha * now) + load(_line(statistics, STIFFNESS) + j)
        ))
        store(_line(statistics, SHRUNK_AT_TIME) + j, splat(now))
        store(_line(statistics, SHRUNK_AT_WEIGHT) + j, splat(weight))
    for k in range(learner.n_outputs):
        coef, shifts = learner.coef.data + k * learner.coef.stride, splat(0)
        for j from 0 <= j < n_features by LANES:
            count = lanes_for(n_features - j)
            change = load(changes + j) * load_first(coef + j, count)
            add_first(coef + j, change, count)
            shifts = multiply_add(change, load(_line(statistics, MEAN) + j), shifts)
            if learner.sums.data != NULL:
                add_first(learner.sums.data + k * learner.sums.stride + j, splat(weight) * change,
                          count)
        shift = total(shifts) if centred else 0  # the mean row keeps its score
        field(learner, INTERCEPT)[k] -= shift
        field(learner, INTERCEPT_SUM)[k] -= shift * weight
