# The two register-blocked matrix products that all dense work is made of.
#
# Both read "lines": runs of contiguous elements, a fixed stride apart. The lines of X are its
# rows in C order and its columns in Fortran order, so the orders differ only in which product
# gives the scores and which the gradient, and neither is ever repacked.
#
# A tile's sizes are constants at each call, so that its loops unroll and its sums stay in
# registers.

cpdef enum:
    # Per line and sweep, so that a tile's lines and the vectors stay in L1 together.
    DOT_BYTES = 2048


ctypedef fused factor:
    float
    double


cdef struct SingleTable:
    float* data
    Py_ssize_t stride


ctypedef fused any_table:
    Table
    SingleTable


cdef inline void _dot_tile(
    any_vec zero, const item* x, Lines lines, const factor* vectors, Py_ssize_t vector_stride,
    Table out, int n_vectors, bint fetch, Fetch* coming,
) noexcept nogil:
    cdef any_vec[3][LANES] sums
    cdef any_vec[3] factors
    cdef any_vec values
    cdef const item* starts[LANES]
    cdef Py_ssize_t j = 0
    cdef int line, v, lanes = sizeof(any_vec) // sizeof(factor), tail = lines.length % lanes
    for line in range(LANES):
        # A short tile repeats its last line, and drops those results.
        starts[line] = x + min(line, lines.count - 1) * lines.stride
        for v in range(n_vectors):
            sums[v][line] = zero
    while j + lanes <= lines.length:
        for v in range(n_vectors):
            factors[v] = in_register(load_like(zero, vectors + v * vector_stride + j))
        if coming != NULL:
            fetch_evenly(coming)
        elif fetch:
            for line in range(LANES // 2):
                prefetch(starts[line] + j, lines.ahead)
            if not lines.halved:
                for line in range(LANES // 2, LANES):
                    prefetch(starts[line] + j, lines.ahead)
        for line in range(LANES):
            values = load_like(zero, starts[line] + j)
            if n_vectors > 1:
                values = in_register(values)
            for v in range(n_vectors):
                sums[v][line] = multiply_add(values, factors[v], sums[v][line])
        j += lanes
    if any_vec is vec and tail:
        for v in range(n_vectors):
            factors[v] = load_first(vectors + v * vector_stride + j, tail)
        for line in range(LANES):
            values = load_first(starts[line] + j, tail)
            for v in range(n_vectors):
                sums[v][line] = multiply_add(values, factors[v], sums[v][line])
    for v in range(n_vectors):
        add_first(out.data + v * out.stride, totals(&sums[v][0]), lines.count)


cdef inline void _add_dots(
    any_vec zero, const item* x, Lines lines, const factor* vectors, Py_ssize_t stride,
    Py_ssize_t n_vectors, Table out, Fetch* coming,
) noexcept nogil:
    cdef Py_ssize_t span = DOT_BYTES // sizeof(factor), start = 0, line, v
    cdef Lines tile = lines
    cdef const item* corner
    cdef const factor* factors
    cdef Table sums = out
    cdef bint fetch
    if n_vectors <= 3 or lines.length < span * 3 // 2:  # a short last sweep would cost more
        span = lines.length
    while start < lines.length:
        tile.length = min(span, lines.length - start)
        for line from 0 <= line < lines.count by LANES:
            tile.count = lanes_for(lines.count - line)
            corner = x + line * lines.stride + start
            for v in range(0, n_vectors, 3):
                factors, fetch = vectors + v * stride + start, v == 0 and lines.ahead != 0
                sums.data = out.data + v * out.stride + line
                if n_vectors - v >= 3:
                    _dot_tile(zero, corner, tile, factors, stride, sums, 3, fetch, coming)
                elif n_vectors - v == 2:
                    _dot_tile(zero, corner, tile, factors, stride, sums, 2, fetch, coming)
                else:
                    _dot_tile(zero, corner, tile, factors, stride, sums, 1, fetch, coming)
        start += span


cdef void add_dots(
    const item* x, Lines lines, Table vectors, Py_ssize_t n_vectors, Table out
) noexcept nogil:
    """out[v, l] += vectors[v] . (line l of x)"""
    cdef Lines tile = lines
    if n_vectors == 1:  # on short lines, the general loop's bookkeeping rivals the arithmetic
        tile.count = LANES
        while lines.count >= LANES:
            _dot_tile(splat(0), x, tile, vectors.data, 0, out, 1, lines.ahead != 0, NULL)
            x += LANES * lines.stride
            out.data += LANES
            lines.count -= LANES
    _add_dots(splat(0), x, lines, vectors.data, vectors.stride, n_vectors, out, NULL)


cdef Fetch add_single_dots(
    const float* x, Lines lines, const float* vectors, Py_ssize_t stride, Py_ssize_t n_vectors,
    Table out, Fetch coming,
) noexcept nogil:
    """The same at twice the speed, in float32 up to the last additions. Lines are padded.

    It fetches `coming` as it goes, and returns the rest.
    """
    lines.length = padded(lines.length)
    _add_dots(single_zeros(), x, lines, vectors, stride, n_vectors, out, &coming)
    return coming


cdef inline void _combination_tile(
    any_vec zero, const item* x, Lines lines, const factor* factors, Strides strides,
    any_table out, int n_outputs, int n_vectors, bint ragged, Fetch* coming,
) noexcept nogil:
    cdef any_vec[6][TILE_VECTORS] sums
    cdef any_vec[TILE_VECTORS] values
    cdef any_vec weight
    cdef int output, v, lanes = sizeof(any_vec) // sizeof(factor)
    cdef Py_ssize_t _line, left, at
    for output in range(n_outputs):
        for v in range(n_vectors):
            sums[output][v] = zero
    for _line in range(lines.count):
        for v in range(n_vectors):
            if any_vec is vec and ragged:
                values[v] = load_first(x + v * LANES, lanes_for(lines.length - v * LANES))
            else:
                values[v] = load_like(zero, x + v * lanes)
        if coming != NULL:
            fetch_evenly(coming)
        elif lines.ahead:
            for v from 0 <= v < n_vectors * lanes * <int>sizeof(item) by CACHE_LINE:
                prefetch(x, lines.ahead + v)
        for output in range(n_outputs):
            weight = splat_like(zero, factors[output * strides.output])
            for v in range(n_vectors):
                sums[output][v] = multiply_add(weight, values[v], sums[output][v])
        x += lines.stride
        factors += strides.line
    for output in range(n_outputs):
        for v in range(n_vectors):
            at = output * out.stride + v * lanes
            left = lines.length - v * lanes if ragged else lanes
            if any_table is SingleTable:
                store(out.data + at, load_like(zero, out.data + at) + sums[output][v])
            elif any_vec is vec:
                add_first(out.data + at, sums[output][v], lanes_for(left))
            else:
                add_first(out.data + at, wide_half(sums[output][v], 0), lanes_for(left))
                add_first(out.data + at + LANES, wide_half(sums[output][v], 1),
                          lanes_for(left - LANES))


cdef inline void _combination_strip(
    any_vec zero, const item* x, Lines lines, const factor* factors, Strides strides,
    Py_ssize_t n_outputs, any_table out, int n_vectors, bint ragged, Fetch* coming,
) noexcept nogil:
    cdef int done
    while n_outputs:
        if n_outputs >= 6:
            done = 6
            _combination_tile(zero, x, lines, factors, strides, out, 6, n_vectors, ragged, coming)
        elif n_outputs >= 4:
            done = 4
            _combination_tile(zero, x, lines, factors, strides, out, 4, n_vectors, ragged, coming)
        elif n_outputs >= 2:
            done = 2
            _combination_tile(zero, x, lines, factors, strides, out, 2, n_vectors, ragged, coming)
        else:
            done = 1
            _combination_tile(zero, x, lines, factors, strides, out, 1, n_vectors, ragged, coming)
        n_outputs -= done
        factors += done * strides.output
        out.data += done * out.stride
        lines.ahead = 0  # the first tile has asked for the next block


cdef inline void _add_combinations(
    any_vec zero, const item* x, Lines lines, const factor* factors, Strides strides,
    Py_ssize_t n_outputs, any_table out, Fetch* coming,
) noexcept nogil:
    cdef int lanes = sizeof(any_vec) // sizeof(factor), done
    while lines.length > 0:
        done = TILE_VECTORS * lanes
        if lines.length >= done:
            _combination_strip(zero, x, lines, factors, strides, n_outputs, out,
                               TILE_VECTORS, False, coming)
        elif any_vec is vec and lines.length > done // 2:
            _combination_strip(zero, x, lines, factors, strides, n_outputs, out,
                               TILE_VECTORS, True, coming)
        elif lines.length >= done // 2 or lines.length > lanes:
            done //= 2
            _combination_strip(zero, x, lines, factors, strides, n_outputs, out,
                               TILE_VECTORS // 2, True, coming)
        else:
            done = lanes
            _combination_strip(zero, x, lines, factors, strides, n_outputs, out, 1, True, coming)
        x += done
        out.data += done
        lines.length -= done


cdef void add_combinations(
    const item* x, Lines lines, const double* factors, Strides strides,
    Py_ssize_t n_outputs, Table out,
) noexcept nogil:
    """out[o] += sum over l of factors[o, l] * (line l of x)"""
    _add_combinations(splat(0), x, lines, factors, strides, n_outputs, out, NULL)


cdef Fetch add_single_combinations(
    const float* x, Lines lines, const float* factors, Strides strides,
    Py_ssize_t n_outputs, any_table out, Fetch coming,
) noexcept nogil:
    """The same in float32, as `add_single_dots`. Sums in float32 must be whole padded lines."""
    _add_combinations(single_zeros(), x, lines, factors, strides, n_outputs, out, &coming)
    return coming
