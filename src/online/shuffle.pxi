# Row orders. NumPy's shuffle takes longer than an epoch on narrow data.

cdef inline uint64_t _next_random(uint64_t* state) noexcept nogil:
    """SplitMix64 (Steele, Lea and Flood, 2014)."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


def shuffle(cnp.ndarray order not None, uint64_t seed, uint64_t position):
    """Permute `order` in place, differently for each seed and each position in a stream."""
    cdef int64_t* rows = <int64_t*>elements(order, cnp.NPY_INT64, 0, True)
    cdef Py_ssize_t count = cnp.PyArray_SIZE(order), i, j
    cdef uint64_t state = _next_random(&seed) ^ position
    with nogil:
        state = _next_random(&state)
        for i in range(count - 1, 0, -1):
            j = <Py_ssize_t>(
                <int64_t>(_next_random(&state) >> 12) * (1.0 / (1LL << 52)) * (i + 1)
            )
            rows[i], rows[j] = rows[j], rows[i]
