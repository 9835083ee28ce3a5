# What a stream has shown of each feature: its centre, its scale, and the evidence along it.
# Uses: learner.pxi.
#
# A value joins the mean and the spread only once another lies beyond it, so one wild value never
# does. A few values say little of their spread, so until there are more, the extremes count too.
#
# Dense values are centred if there is an intercept. Sparse ones are not, so that X stays sparse.

cpdef enum Statistic:  # a table with one padded column per feature; pickles freeze its order
    MEAN
    LAST_VALUE
    SPREAD  # the typical squared deviation, among the values that are news
    N_NEWS
    EVIDENCE  # the sum of squared gradients and curvatures, in units of the scale
    STIFFNESS  # infinite while a weight that the user gave waits for its scale to be known
    SHRUNK_AT_TIME
    SHRUNK_AT_WEIGHT  # the average's total weight at that time
    LOWEST
    HIGHEST
    N_STATISTICS

cdef double FORGETTING = 3  # the n-th value's share of a mean is about FORGETTING / n
cdef double FEW_VALUES = 16  # the middle of so many is all but never far narrower than the whole
cdef double WILD = 1000  # after those, a squared deviation counts as at most this many spreads


cdef inline double* line_of(Table statistics, Statistic name) noexcept nogil:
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


cdef inline void keep_statistics(const Learner* learner, Row row, Table copies) noexcept nogil:
    cdef Py_ssize_t entry, name
    if row.columns != NULL:
        for entry in range(row.count):
            for name in range(<int>N_STATISTICS):
                learner.statistics.data[row.columns[entry] * <Py_ssize_t>N_STATISTICS + name] = (
                    copies.data[name * copies.stride + entry]
                )


cdef struct Columns:  # a vector of them
    vec mean
    vec spread
    vec count
    vec lowest
    vec highest


cdef inline Columns load_columns(Table statistics, Py_ssize_t j, bint centred) noexcept nogil:
    cdef Columns columns
    columns.mean = load(line_of(statistics, MEAN) + j) if centred else splat(0)
    columns.spread = load(line_of(statistics, SPREAD) + j)
    columns.count = load(line_of(statistics, N_NEWS) + j)
    columns.lowest = load(line_of(statistics, LOWEST) + j)
    columns.highest = load(line_of(statistics, HIGHEST) + j)
    return columns


cdef inline vec squared_scale(Columns columns) noexcept nogil:
    cdef mask are_few = columns.count < splat(FEW_VALUES)
    if not lane_bits(are_few):
        return columns.spread
    cdef vec extreme = maximum(columns.highest - columns.mean, columns.mean - columns.lowest)
    extreme = extreme * extreme * splat(FORGETTING) / (splat(FORGETTING) + columns.count)
    return where(are_few, maximum(columns.spread, extreme), columns.spread)


cdef inline Columns see_values(
    Columns old, vec x, vec change, double n_centred, double memory
) noexcept nogil:
    """Return the columns after one more row. `n_centred` counts it, or is 0 with no centring."""
    cdef vec zero = splat(0), longest = splat(FORGETTING * memory)
    cdef Columns new = old
    if n_centred == 1:
        new.lowest = new.highest = x
    cdef vec middle = minimum(maximum(x, new.lowest), new.highest)
    new.lowest, new.highest = minimum(new.lowest, x), maximum(new.highest, x)
    if 0 < n_centred <= 3:  # of three values, the median
        new.mean = middle
    cdef vec deviation = middle - new.mean, square = deviation * deviation
    cdef vec limit = where(old.count < splat(FEW_VALUES), square,
                           where(old.spread == zero, square, splat(WILD) * old.spread))
    # A repeated value, such as a dummy column's zero, says nothing new about the spread.
    cdef vec news = where(change == zero, where(limit < square, splat(1), zero), splat(1))
    new.spread = old.spread + (minimum(square, limit) - old.spread) * news * splat(FORGETTING) / (
        splat(FORGETTING) + minimum(old.count, longest)
    )
    new.count = old.count + news
    cdef double share = FORGETTING / (FORGETTING + min(n_centred - 1, FORGETTING * memory))
    if n_centred:
        new.mean = where(limit < square, new.mean, multiply_add(splat(share), deviation, new.mean))
    return new


cdef inline void store_columns(
    Table statistics, Py_ssize_t j, Columns columns, bint centred
) noexcept nogil:
    if centred:
        store(line_of(statistics, MEAN) + j, columns.mean)
    store(line_of(statistics, SPREAD) + j, columns.spread)
    store(line_of(statistics, N_NEWS) + j, columns.count)
    store(line_of(statistics, LOWEST) + j, columns.lowest)
    store(line_of(statistics, HIGHEST) + j, columns.highest)
