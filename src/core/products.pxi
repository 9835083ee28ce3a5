# The two register-blocked matrix products that all dense work is made of.
#
# Both read "lines": runs of contiguous elements, a fixed stride apart. The lines of X are its
# rows in C order and its columns in Fortran order, so the orders differ only in which product
# gives the scores and which the gradient, and neither is ever repacked.
#
# A tile's sizes are constants at each call, so that its loops unroll and its sums stay in
# registers.

cpdef enum:
    # Elements per line and sweep, so that a tile's lines and the vectors stay in L1 together.
    DOT_SPAN = 256


cdef inline void _dot_tile(
    const item* x, Lines lines, const double* vectors, Py_ssize_t vector_stride,
    double* out, Py_ssize_t out_stride, int n_vectors, bint fetch,
) noexcept nogil:
    cdef vec[3][LANES] sums
    cdef vec[3] factors
    cdef vec values
    cdef const item* starts[LANES]
    cdef Py_ssize_t j = 0
    cdef int line, v, tail = lines.length % LANES
    for line in range(LANES):
        # A short tile repeats its last line, and drops those results.
        starts[line] = x + min(line, lines.count - 1) * lines.stride
        for v in range(n_vectors):
            sums[v][line] = splat(0)
    while j + LANES <= lines.length:
        for v in range(n_vectors):
            factors[v] = load(vectors + v * vector_stride + j)
        if fetch:
            for line in range(LANES // 2):
                prefetch(starts[line] + j, lines.ahead)
        if fetch and not lines.halved:
            for line in range(LANES // 2, LANES):
                prefetch(starts[line] + j, lines.ahead)
        for line in range(LANES):
            values = load(starts[line] + j)
            for v in range(n_vectors):
                sums[v][line] = multiply_add(values, factors[v], sums[v][line])
        j += LANES
    if tail:
        for v in range(n_vectors):
            factors[v] = load_first(vectors + v * vector_stride + j, tail)
        for line in range(LANES):
            values = load_first(starts[line] + j, tail)
            for v in range(n_vectors):
                sums[v][line] = multiply_add(values, factors[v], sums[v][line])
    for v in range(n_vectors):
        add_first(out + v * out_stride, totals(sums[v]), lines.count)


cdef void add_dots(
    const item* x, Lines lines, Table vectors, Py_ssize_t n_vectors, Table out
) noexcept nogil:
    """out[v, l] += vectors[v] . (line l of x)"""
    cdef Py_ssize_t span = DOT_SPAN if n_vectors > 3 else lines.length
    cdef Py_ssize_t start = 0, line, v
    cdef Lines tile = lines
    cdef const item* corner
    cdef const double* factors
    cdef double* sums
    if n_vectors == 1:  # on short lines, the general loop's bookkeeping rivals the arithmetic
        tile.count = LANES
        while lines.count >= LANES:
            _dot_tile(x, tile, vectors.data, 0, out.data, 0, 1, lines.ahead != 0)
            x += LANES * lines.stride
            out.data += LANES
            lines.count -= LANES
    while start < lines.length:
        tile.length = min(span, lines.length - start)
        for line from 0 <= line < lines.count by LANES:
            tile.count = lanes_for(lines.count - line)
            corner = x + line * lines.stride + start
            for v in range(0, n_vectors, 3):
                factors = vectors.data + v * vectors.stride + start
                sums = out.data + v * out.stride + line
                if n_vectors - v >= 3:
                    _dot_tile(corner, tile, factors, vectors.stride, sums, out.stride, 3,
                              v == 0 and lines.ahead != 0)
                elif n_vectors - v == 2:
                    _dot_tile(corner, tile, factors, vectors.stride, sums, out.stride, 2,
                              v == 0 and lines.ahead != 0)
                else:
                    _dot_tile(corner, tile, factors, vectors.stride, sums, out.stride, 1,
                              v == 0 and lines.ahead != 0)
        start += span


ctypedef fused factor:
    float
    double


cdef inline void _combination_tile(
    any_vec zero, const item* x, Lines lines, const factor* factors, Strides strides,
    Table out, int n_outputs, int n_vectors, bint ragged,
) noexcept nogil:
    cdef any_vec[6][TILE_VECTORS] sums
    cdef any_vec[TILE_VECTORS] values
    cdef any_vec weight
    cdef int output, v, lanes = sizeof(any_vec) // sizeof(factor)
    cdef Py_ssize_t _line
    for output in range(n_outputs):
        for v in range(n_vectors):
            sums[output][v] = zero
    for _line in range(lines.count):
        for v in range(n_vectors):
            if any_vec is vec and ragged:
                values[v] = load_first(x + v * LANES, lanes_for(lines.length - v * LANES))
            else:
                values[v] = load_like(zero, x + v * lanes)
        if lines.ahead:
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
            if any_vec is vec and ragged:
                add_first(out.data + output * out.stride + v * LANES, sums[output][v],
                          lanes_for(lines.length - v * LANES))
            else:
                add_to(out.data + output * out.stride + v * lanes, sums[output][v])


cdef inline void _combination_strip(
    any_vec zero, const item* x, Lines lines, const factor* factors, Strides strides,
    Py_ssize_t n_outputs, Table out, int n_vectors, bint ragged,
) noexcept nogil:
    cdef int done
    while n_outputs:
        if n_outputs >= 6:
            done = 6
            _combination_tile(zero, x, lines, factors, strides, out, 6, n_vectors, ragged)
        elif n_outputs >= 4:
            done = 4
            _combination_tile(zero, x, lines, factors, strides, out, 4, n_vectors, ragged)
        elif n_outputs >= 2:
            done = 2
            _combination_tile(zero, x, lines, factors, strides, out, 2, n_vectors, ragged)
        else:
            done = 1
            _combination_tile(zero, x, lines, factors, strides, out, 1, n_vectors, ragged)
        n_outputs -= done
        factors += done * strides.output
        out.data += done * out.stride
        lines.ahead = 0  # the first tile has asked for the next block


cdef inline void _add_combinations(
    any_vec zero, const item* x, Lines lines, const factor* factors, Strides strides,
    Py_ssize_t n_outputs, Table out,
) noexcept nogil:
    cdef int lanes = sizeof(any_vec) // sizeof(factor), done
    while lines.length > 0:
        done = TILE_VECTORS * lanes
        if lines.length >= done:
            _combination_strip(zero, x, lines, factors, strides, n_outputs, out,
                               TILE_VECTORS, False)
        elif any_vec is vec and lines.length > done // 2:
            _combination_strip(zero, x, lines, factors, strides, n_outputs, out,
                               TILE_VECTORS, True)
        elif lines.length >= done // 2 or lines.length > lanes:
            done //= 2
            _combination_strip(zero, x, lines, factors, strides, n_outputs, out,
                               TILE_VECTORS // 2, True)
        else:
            done = lanes
            _combination_strip(zero, x, lines, factors, strides, n_outputs, out, 1, True)
        x += done
        out.data += done
        lines.length -= done


cdef void add_combinations(
    const item* x, Lines lines, const double* factors, Strides strides,
    Py_ssize_t n_outputs, Table out,
) noexcept nogil:
    """out[o] += sum over l of factors[o, l] * (line l of x)"""
    _add_combinations(splat(0), x, lines, factors, strides, n_outputs, out)


cdef void add_single_combinations(
    const float* x, Lines lines, const float* factors, Strides strides,
    Py_ssize_t n_outputs, Table out,
) noexcept nogil:
    """The same at twice the speed, in float32 up to the last addition. Lines are padded."""
    _add_combinations(single_zeros(), x, lines, factors, strides, n_outputs, out)
