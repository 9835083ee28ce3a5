# Row orders. NumPy's shuffle takes longer than an epoch on narrow data.

cpdef enum:
    # So many rows are likely to outgrow the caches, and may then be visited in runs of neighbours.
    RUNS_FROM = 65536
    RUN_LENGTH = 4  # a power of two. On flights, an epoch took 0.75 of the time with 2, 0.62 with 4
    N_STRATA = 128  # and so many other rows come between two of a run


cdef inline uint64_t _next_random(uint64_t* state) noexcept nogil:
    """SplitMix64 (Steele, Lea and Flood, 2014)."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline uint64_t _first_state(uint64_t seed, uint64_t position) noexcept nogil:
    cdef uint64_t state = _next_random(&seed) ^ position
    return _next_random(&state)


cdef inline void _permute(int64_t* values, Py_ssize_t count, uint64_t* state) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(count - 1, 0, -1):
        j = <Py_ssize_t>(<int64_t>(_next_random(state) >> 12) * (1.0 / (1LL << 52)) * (i + 1))
        values[i], values[j] = values[j], values[i]


cdef void permute(
    int64_t* values, Py_ssize_t count, uint64_t seed, uint64_t position
) noexcept nogil:
    cdef uint64_t state = _first_state(seed, position)
    _permute(values, count, &state)


def shuffle(cnp.ndarray order not None, uint64_t seed, uint64_t position):
    """Permute `order` in place, differently for each seed and each position in a stream."""
    cdef int64_t* rows = <int64_t*>elements(order, cnp.NPY_INT64, 0, True)
    cdef Py_ssize_t count = count_elements(order)
    with nogil:
        permute(rows, count, seed, position)


cdef void _deal_runs(
    int64_t* order, Py_ssize_t count, int64_t* runs, uint64_t state
) noexcept nogil:
    """Cut the rows into strata, and take turns among one random run from each.

    So any stretch of the order is a fair sample, even of rows that are sorted by their labels.
    """
    cdef Py_ssize_t n_runs = (count + RUN_LENGTH - 1) // RUN_LENGTH, stratum, depth, i, n_open
    cdef int64_t[N_STRATA + 1] starts
    cdef int64_t[N_STRATA] window
    cdef int64_t turn
    for i in range(n_runs):  # each begins at a random row, lest labels that alternate be parted
        runs[i] = i * RUN_LENGTH + _next_random(&state) % RUN_LENGTH
    for stratum in range(N_STRATA + 1):
        starts[stratum] = stratum * n_runs // N_STRATA
    for stratum in range(N_STRATA):
        _permute(runs + starts[stratum], starts[stratum + 1] - starts[stratum], &state)
    for depth in range(n_runs // N_STRATA, -1, -1):  # the window that lacks some strata is first
        n_open = 0
        for stratum in range(N_STRATA):
            if starts[stratum] + depth < starts[stratum + 1]:
                window[n_open] = runs[starts[stratum] + depth]
                n_open += 1
        _permute(window, n_open, &state)
        for turn in range(RUN_LENGTH):
            for i in range(n_open):
                if window[i] ^ turn < count:
                    order[0] = window[i] ^ turn
                    order += 1


def visiting_order(cnp.ndarray out not None, uint64_t seed, uint64_t position, bint in_runs):
    """Fill `out` with a random order of its rows, for the epoch at this position in a stream."""
    cdef int64_t* order = <int64_t*>elements(out, cnp.NPY_INT64, 0, True)
    cdef Py_ssize_t count = count_elements(out), i
    cdef Scratch runs = new_scratch(count // RUN_LENGTH + 1)
    with nogil:
        if in_runs and count >= RUNS_FROM:
            _deal_runs(order, count, <int64_t*>runs.data, _first_state(seed, position))
        else:
            for i in range(count):
                order[i] = i
            permute(order, count, seed, position)
