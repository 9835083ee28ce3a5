# Lines, which are runs of contiguous elements a fixed stride apart, and short loops along one.

from libc.string cimport memset
from core.simd cimport (
    LANES, add_to, fvec, item, lanes_for, load, load_first, load_like, multiply_add, single_zeros,
    splat, splat_like, store, store_first, total, vec, wide_half,
)


cdef enum:
    CACHE_LINE = 64
    # Buffers that are read a whole vector at a time are padded to this many elements.
    # It is the same on every instruction set, since pickles hold such tables.
    PADDING = 16


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    return (count + PADDING - 1) // PADDING * PADDING


cdef inline Py_ssize_t whole_vectors(Py_ssize_t count) noexcept nogil:
    return (count + LANES - 1) // LANES * LANES


cdef inline void clear(double* values, Py_ssize_t count) noexcept nogil:
    memset(values, 0, count * sizeof(double))


cdef struct Lines:
    Py_ssize_t count
    Py_ssize_t length
    Py_ssize_t stride
    Py_ssize_t ahead  # bytes from an element to its twin in the next block; 0 for no prefetch
    bint halved  # dots then fetch only half of the lines


cdef struct Table:
    # Row r starts at data + r * stride.
    double* data
    Py_ssize_t stride


cdef struct Strides:
    Py_ssize_t output
    Py_ssize_t line


cdef inline vec row_weights(const double* weights, Py_ssize_t row, int count) noexcept nogil:
    """The weights of `count` rows, and zeros in the other lanes."""
    cdef double[8] ones = [1, 1, 1, 1, 1, 1, 1, 1]
    if weights == NULL and count == LANES:
        return splat(1)
    return load_first(<const double*>ones if weights == NULL else weights + row, count)


cdef inline void add_first(double* out, vec values, int count) noexcept nogil:
    if count == LANES:  # a masked load would wait for recent stores to finish
        add_to(out, values)
    else:
        store_first(out, load_first(out, count) + values, count)


cdef inline void add_scaled(
    double* out, double scale, const double* values, Py_ssize_t count
) noexcept nogil:
    """out += scale * values, unfused"""
    cdef Py_ssize_t j, whole = count - count % LANES
    for j from 0 <= j < whole by LANES:
        add_to(out + j, splat(scale) * load(values + j))
    if whole < count:
        add_first(out + whole, splat(scale) * load_first(values + whole, count - whole),
                  count - whole)


cdef inline void widen_line(
    const item* values, Py_ssize_t count, Py_ssize_t step, double* out
) noexcept nogil:
    cdef Py_ssize_t j
    if step == 1:
        for j from 0 <= j < count by LANES:
            store(out + j, load_first(values + j, lanes_for(count - j)))
    else:
        for j in range(count):
            out[j] = values[j * step]


cdef inline double single_dot(const float* a, const float* b, Py_ssize_t count) noexcept nogil:
    """Of two padded lines."""
    cdef fvec zero = single_zeros(), even = zero, odd = zero
    cdef Py_ssize_t j = 0
    while j + 4 * LANES <= count:
        even = multiply_add(load_like(zero, a + j), load_like(zero, b + j), even)
        j += 2 * LANES
        odd = multiply_add(load_like(zero, a + j), load_like(zero, b + j), odd)
        j += 2 * LANES
    if j < count:
        even = multiply_add(load_like(zero, a + j), load_like(zero, b + j), even)
    even = even + odd
    return total(wide_half(even, 0) + wide_half(even, 1))


cdef inline void add_single(
    float* out, float scale, const float* x, Py_ssize_t count
) noexcept nogil:
    """out += scale * x, in whole vectors"""
    cdef fvec factor = splat_like(single_zeros(), scale)
    cdef Py_ssize_t j
    for j from 0 <= j < count by 2 * LANES:
        store(out + j, multiply_add(factor, load_like(factor, x + j), load_like(factor, out + j)))
