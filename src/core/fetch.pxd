# Asking for memory before it is read, and dots that do so as they go.

from core.lines cimport CACHE_LINE
from core.simd cimport (
    LANES, load, load_first, multiply_add, prefetch, prefetch_passing, prefetch_scattered, splat,
    total, vec,
)


cdef struct Fetch:
    # Memory to ask for bit by bit. A burst of fetches stalls the CPU; spread through the
    # arithmetic, they overlap with it.
    const char* at
    const char* end
    int pace  # cache lines per step of a dot


cdef inline Fetch new_fetch(
    const void* start, Py_ssize_t n_bytes, Py_ssize_t n_products
) noexcept nogil:
    """Spread some bytes over dots that make so many products in all."""
    return Fetch(<const char*>start, <const char*>start + n_bytes + CACHE_LINE - 1,
                 1 + (n_bytes - 1) * 4 * LANES // (n_products * CACHE_LINE))


cdef inline void fetch_lines(Fetch* fetch, Py_ssize_t count) noexcept nogil:
    while count and fetch.at < fetch.end:
        prefetch(fetch.at, 0)
        fetch.at += CACHE_LINE
        count -= 1


cdef inline void fetch_line(Fetch* fetch) noexcept nogil:
    """Ask for the next one, or again for the last, with no branch."""
    prefetch_passing(fetch.at, 0)
    fetch.at = min(fetch.at + CACHE_LINE, fetch.end)


cdef inline void fetch_evenly(Fetch* fetch) noexcept nogil:
    """Ask for two lines, with no branch, and move on by `pace` bytes, which is at most as far."""
    prefetch(fetch.at, 0)
    prefetch(fetch.at, CACHE_LINE)
    fetch.at = <const char*>(<size_t>fetch.at + fetch.pace)


cdef inline void finish_fetch(Fetch* fetch) noexcept nogil:
    fetch_lines(fetch, fetch.end - fetch.at)


cdef inline void prefetch_bytes(
    const void* base, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    # Four lines at a time, lest the loop's length, which the CPU must guess, vary with the row's.
    cdef Py_ssize_t last = start + count - 1
    cdef int line
    while start < last:
        for line in range(4):
            prefetch_scattered(base, min(start + line * CACHE_LINE, last))
        start += 4 * CACHE_LINE
    prefetch_scattered(base, last)


cdef inline double fetching_dot(
    const double* a, const double* b, Py_ssize_t count, Fetch* fetch
) noexcept nogil:
    cdef vec[4] sums
    cdef Py_ssize_t j = 0
    cdef int v
    for v in range(4):
        sums[v] = splat(0)
    while j + 4 * LANES <= count:
        if fetch != NULL:
            fetch_lines(fetch, fetch.pace)
        for v in range(4):
            sums[v] = multiply_add(load(a + j + v * LANES), load(b + j + v * LANES), sums[v])
        j += 4 * LANES
    while j + LANES <= count:
        sums[0] = multiply_add(load(a + j), load(b + j), sums[0])
        j += LANES
    if j < count:
        sums[1] = multiply_add(load_first(a + j, count - j), load_first(b + j, count - j), sums[1])
    return total((sums[0] + sums[1]) + (sums[2] + sums[3]))


cdef inline double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    return fetching_dot(a, b, count, NULL)
