# The two register-blocked matrix products that all dense work is made of.
#
# Both read "lines": runs of contiguous elements, a fixed stride apart. The lines of X are its
# rows in C order and its columns in Fortran order, so the orders differ only in which product
# gives the scores and which the gradient, and neither is ever repacked.
#
# A tile's sizes are constants at each call, so that its loops unroll and its sums stay in
# registers.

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


cdef enum:
    # Elements per line and sweep, so that a tile's lines and the vectors stay in L1 together.
    DOT_SPAN = 256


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


cdef inline void finish_fetch(Fetch* fetch) noexcept nogil:
    fetch_lines(fetch, fetch.end - fetch.at)


cdef inline double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    return fetching_dot(a, b, count, NULL)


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


cdef inline void add_first(double* out, vec values, int count) noexcept nogil:
    if count == LANES:  # a masked load would wait for recent stores to finish
        add_to(out, values)
    else:
        store_first(out, load_first(out, count) + values, count)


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


cdef struct Strides:
    Py_ssize_t output
    Py_ssize_t line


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
