# What a stream has shown of each column: its centre, its scale, and the evidence along it.
#
# A value joins the mean and the spread only once another lies beyond it, so one wild value never
# does. A few values say little of their spread, so until there are more, the extremes count too.

cpdef enum Statistic:  # pickles freeze its order
    SPREAD  # the typical squared deviation, among the values that are news
    N_NEWS
    # The sum of squared gradients and curvatures, in units of the scale. It is negative while a
    # weight that the user gave is held, until its scale is known.
    EVIDENCE
    HIGHEST  # value or, of a sparse column, magnitude
    # Only a sparse column has these.
    SHRUNK_AT_TIME = 4
    SHRUNK_AT_WEIGHT = 5  # the average's total weight at that time
    N_SPARSE_STATISTICS = 6
    # Only a dense one has these.
    LOWEST = 4
    MEAN = 5
    LAST_VALUE = 6
    RATE = 7
    TAME = 8  # the largest squared deviation that can wait for the end of the block
    # ... and these sums over the present block.
    BLOCK_DEVIATIONS = 9
    BLOCK_SQUARES = 10  # of the news
    BLOCK_NEWS = 11
    BLOCK_EVIDENCE = 12  # in the column's own units
    N_DENSE_STATISTICS = 13

cpdef enum:
    FEW_VALUES = 16  # the middle of so many is all but never far narrower than the whole

cdef double FORGETTING = 3  # the n-th value's share of a mean is about FORGETTING / n
cdef double WILD = 1000  # after a few values, a squared deviation counts as at most so many spreads
cdef double JUMP = 2  # a squared scale that grows more than this at once was wrong, not noisy
cdef double PRIOR_EVIDENCE = 0.1
cdef double LARGEST_VALUE = 1e150  # whose square is finite, with room for sums


cdef struct Columns:  # a vector of them
    vec spread
    vec count
    vec evidence
    vec highest
    vec lowest
    vec mean


cdef struct Sighting:
    # What one more value does to some columns.
    Columns columns
    vec scale  # squared
    vec size  # the value's squared deviation in that unit, up to WILD
    vec old_scale
    unsigned jumps  # the lanes whose weights must fall as their scale has risen


cdef inline vec squared_scale(Columns columns) noexcept nogil:
    cdef vec extreme = maximum(columns.highest - columns.mean, columns.mean - columns.lowest)
    extreme = extreme * extreme * (splat(FORGETTING) / (splat(FORGETTING) + columns.count))
    return where(columns.count < splat(FEW_VALUES), maximum(columns.spread, extreme),
                 columns.spread)


cdef inline double newest_share(double n_values, double memory) noexcept nogil:
    """That of the next value in a mean of so many."""
    return FORGETTING / (FORGETTING + min(n_values, FORGETTING * memory))


cdef inline vec released(vec evidence, vec count) noexcept nogil:
    """Cease to hold the weights of columns that have shown enough values."""
    return where(count < splat(FEW_VALUES), evidence, magnitude(evidence))


cdef inline Columns _with_value(
    Columns old, vec x, vec change, double n_centred, double memory
) noexcept nogil:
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
    cdef vec share = splat(FORGETTING) / (splat(FORGETTING) + minimum(old.count, longest))
    new.spread = multiply_add((minimum(square, limit) - old.spread) * news, share, old.spread)
    new.count = old.count + news
    if n_centred:
        new.mean = where(limit < square, new.mean, multiply_add(
            splat(newest_share(n_centred - 1, memory)), deviation, new.mean
        ))
    return new


cdef inline Sighting see_values(
    Columns old, vec x, vec change, double n_centred, double memory
) noexcept nogil:
    """`change` is from the last value. `n_centred` counts this row, or is 0 with no centring."""
    cdef vec zero = splat(0), jump, fewer
    cdef Sighting seen
    cdef Columns new = _with_value(old, x, change, n_centred, memory)
    seen.scale = zero if n_centred == 2 else squared_scale(new)  # two values have no middle
    seen.old_scale = where(old.evidence < zero, zero, squared_scale(old))
    cdef vec deviation = x - (new.mean if n_centred <= 3 else old.mean)
    cdef vec size = where(zero < seen.scale, deviation * deviation / seen.scale, zero)
    # Late in a stream, even a value far past wild moves the scale by less than a jump.
    jump = where(splat(WILD * WILD) < size, splat(1), splat(JUMP))
    seen.jumps = lane_bits(zero < seen.old_scale) & lane_bits(jump * seen.old_scale < seen.scale)
    if seen.jumps:  # after such a value, the spread rests on fewer, and moves more quickly
        fewer = maximum(splat(FEW_VALUES), new.count * seen.old_scale / seen.scale)
        fewer = where(zero < seen.old_scale, minimum(new.count, fewer), new.count)
        new.count = where(jump < splat(JUMP), fewer, new.count)
    new.evidence = released(old.evidence, new.count)
    seen.columns, seen.size = new, where(new.evidence < zero, zero, minimum(size, splat(WILD)))
    return seen


cdef inline vec step_size(
    const Learner* learner, vec scale, vec evidence, double penalty
) noexcept nogil:
    """1 / (stiffness + penalty), where that is alpha * time. It is 0 for a weight that is held."""
    cdef vec stiffness = scale * splat(learner.clock.inverse_gain) * root(
        magnitude(evidence) + splat(PRIOR_EVIDENCE)
    ) + splat(penalty)
    return where(evidence < splat(0), splat(0),
                 where(splat(1e-300) < stiffness, splat(1) / stiffness, splat(0)))


cdef inline double present_penalty(const Learner* learner) noexcept nogil:
    """The rates cease to fall once the memory is full."""
    return learner.rule.l2 * min(learner.clock.time, learner.rule.memory)


cdef struct Reach:
    # Of a unit step along a row's direction.
    double intercept_rate
    double leverage  # how far it moves the row's own score
    double unit  # one over the rows' mean weight
