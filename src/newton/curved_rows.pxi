# The Hessian of the rows that have curvature to speak of, with their dense columns in float32.
#
# It only chooses directions. Values, gradients and the proof use all the rows, in float64.

cpdef enum:
    CURVED_ROWS = 384  # the most in a block, which L2 keeps between its two products
    CURVED_STRIDE = CURVED_ROWS + PADDING
    SQUARED_COLUMNS = 16  # at a time


cdef struct Curved:
    Fit* fit
    bint has_all  # the rows, so that `blocks` may serve again
    Py_ssize_t n_blocks  # in each task
    float* blocks  # of the dense columns
    double* curvatures  # a line per output and then the couplings, for each block
    double* tables  # each task's scratch
    # Per output and column. The scatter of an intercept is its curvature.
    double* means
    double* scatters
    Py_ssize_t n_products  # since those were taken
    double age  # how far any score has moved since
    bint wants_moments
    # The product in hand.
    const double* direction
    float* rounded
    double* result


cdef inline Py_ssize_t _blocks_per_task(const Fit* fit) noexcept nogil:
    return (fit.n_rows // fit.n_tasks + PADDING + CURVED_ROWS - 1) // CURVED_ROWS


cdef inline Py_ssize_t _table_size(const Fit* fit) noexcept nogil:
    return (3 * fit.n_outputs + SQUARED_COLUMNS) * CURVED_STRIDE // 2


cdef inline Py_ssize_t curved_workspace(const Fit* fit) noexcept nogil:
    cdef Py_ssize_t n_lines = fit.width - fit.X.n_sparse + 2 * (fit.n_outputs + 1)
    return (fit.n_tasks * (_blocks_per_task(fit) * n_lines * CURVED_STRIDE // 2 + _table_size(fit))
            + padded(3 * fit.n_outputs * fit.width))


cdef inline double copying_price(const Fit* fit) noexcept nogil:
    """Of the kept rows, in products."""
    return 0.8 * fit.n_rows * (fit.width - fit.X.n_sparse) / product_cost(fit)


cdef void lay_out_curved(Curved* curved, Fit* fit, double* workspace) noexcept nogil:
    cdef Py_ssize_t size = fit.n_outputs * fit.width
    curved.fit, curved.has_all, curved.n_blocks = fit, False, _blocks_per_task(fit)
    cdef Py_ssize_t line = fit.n_tasks * curved.n_blocks * CURVED_STRIDE
    curved.blocks = <float*>take(&workspace, (fit.width - fit.X.n_sparse) * line // 2)
    curved.curvatures = take(&workspace, (fit.n_outputs + 1) * line)
    curved.tables = take(&workspace, fit.n_tasks * _table_size(fit))
    curved.means, curved.scatters = take(&workspace, size), take(&workspace, size)
    curved.rounded, curved.n_products, curved.age = <float*>workspace, 1, INFINITY


cdef struct CurvedBlock:
    const int32_t* rows
    Py_ssize_t count
    float* values
    Lines lines
    double* curvatures
    double* scores
    float* rounded
    Fetch coming


cdef bint _find_block(
    const Curved* curved, Py_ssize_t task, Py_ssize_t number, CurvedBlock* block
) noexcept nogil:
    """Go to one of a task's blocks, and say whether it has so many."""
    cdef const Fit* fit = curved.fit
    cdef Range span = share_of(fit.n_kept, task, fit.n_tasks)
    cdef Py_ssize_t n_dense = fit.width - fit.X.n_sparse, count = span.stop - span.start
    cdef Py_ssize_t n_blocks = (count + CURVED_ROWS - 1) // CURVED_ROWS
    if number >= n_blocks:
        return False
    cdef Range own = share_of(count, number, n_blocks)
    cdef bint is_last = number == n_blocks - 1
    number += task * curved.n_blocks
    block.rows, block.count = fit.kept + span.start + own.start, own.stop - own.start
    block.values = curved.blocks + number * n_dense * CURVED_STRIDE
    block.lines = Lines(n_dense, padded(block.count), CURVED_STRIDE, 0, False)
    block.curvatures = curved.curvatures + number * (fit.n_outputs + 1) * CURVED_STRIDE
    block.scores = curved.tables + task * _table_size(fit)
    block.rounded = <float*>(block.scores + fit.n_outputs * CURVED_STRIDE)
    block.coming = Fetch(<char*>(block.values + n_dense * CURVED_STRIDE), NULL, 0)
    if not is_last:  # as in `add_single_scores`
        block.coming.pace = min(<Py_ssize_t>CACHE_LINE, 1 + 12 * LANES * LANES // fit.n_outputs)
    return True


cdef inline void _pick(item* out, const double* line, const CurvedBlock* block) noexcept nogil:
    pick_rows(out, line, block.rows, block.count, block.lines.length)


cdef inline void _set_score(CurvedBlock* block, Py_ssize_t at, vec value) noexcept nogil:
    prefetch_near(block.rounded + at, 2 * CACHE_LINE)
    store(block.scores + at, value)
    store(block.rounded + at, where(magnitude(value) < splat(LEAST_RESIDUAL), splat(0), value))


cdef void _add_curved(const Fit* fit, CurvedBlock* block, double* sums) noexcept nogil:
    """sums += scores @ the block"""
    cdef Py_ssize_t k, i
    add_single_dots(block.values, block.lines, block.rounded, CURVED_STRIDE, fit.n_outputs,
                    Table(sums + fit.X.n_sparse, fit.width), block.coming)
    if fit.X.n_sparse:
        for k in range(fit.n_outputs):
            for i in range(block.count):
                add_column(sums + k * fit.width, block.scores[k * CURVED_STRIDE + i],
                           fit.X.rows[block.rows[i]])


cdef void _own_curvatures(const Fit* fit, CurvedBlock* block) noexcept nogil:
    """Set the scores to the diagonals of the rows' Hessians."""
    cdef Py_ssize_t end = fit.n_outputs * CURVED_STRIDE, i, at
    cdef vec c, coupling
    for i from 0 <= i < block.lines.length by LANES:
        coupling = load(block.curvatures + end + i)
        for at from i <= at < end by CURVED_STRIDE:
            c = load_early(block.curvatures + at)
            _set_score(block, at, c * maximum(splat(0), splat(1) - c * coupling))


cdef void _copy_and_sum(void* work, Py_ssize_t task) noexcept nogil:
    cdef const Curved* curved = <Curved*>work
    cdef const Fit* fit = curved.fit
    cdef double* sums = own_sums(fit, curved.means, task) if curved.wants_moments else NULL
    cdef const Row* dense = fit.X.columns + fit.X.n_sparse
    cdef Py_ssize_t number = 0, j
    cdef CurvedBlock block
    while _find_block(curved, task, number, &block):
        if not curved.has_all:
            for j in range(block.lines.count):
                _pick(block.values + j * CURVED_STRIDE, dense[j].values, &block)
        for j in range(fit.n_outputs):
            _pick(block.curvatures + j * CURVED_STRIDE, fit.curvatures + j * fit.stride, &block)
        _pick(block.curvatures + fit.n_outputs * CURVED_STRIDE, fit.coupling, &block)
        if curved.wants_moments:
            _own_curvatures(fit, &block)
            _add_curved(fit, &block, sums)
        number += 1


cdef void _sum_squares(void* work, Py_ssize_t task) noexcept nogil:
    cdef const Curved* curved = <Curved*>work
    cdef const Fit* fit = curved.fit
    cdef double* sums = own_sums(fit, curved.scatters, task)
    cdef Py_ssize_t number = 0, first, k, i, j
    cdef CurvedBlock block
    cdef Lines tile
    cdef Row row
    cdef float* squares
    cdef const float* values
    while _find_block(curved, task, number, &block):
        _own_curvatures(fit, &block)
        tile, squares = block.lines, block.rounded + fit.n_outputs * CURVED_STRIDE
        for first from 0 <= first < block.lines.count by SQUARED_COLUMNS:
            tile.count = min(<Py_ssize_t>SQUARED_COLUMNS, block.lines.count - first)
            for j in range(tile.count):
                values = block.values + (first + j) * CURVED_STRIDE
                for i in range(tile.length):
                    squares[j * CURVED_STRIDE + i] = values[i] * values[i]
            add_single_dots(squares, tile, block.rounded, CURVED_STRIDE, fit.n_outputs,
                            Table(sums + fit.X.n_sparse + first, fit.width), block.coming)
        if fit.X.n_sparse:
            for k in range(fit.n_outputs):
                for i in range(block.count):
                    row = fit.X.rows[block.rows[i]]
                    for j in range(row.count):
                        sums[k * fit.width + row.columns[j]] += (
                            block.scores[k * CURVED_STRIDE + i] * row.values[j] * row.values[j]
                        )
        number += 1


cdef int take_curved_rows(Curved* curved, bint wants_moments) except -1 nogil:
    """Copy those that are kept, and perhaps find each output's means and scatters under them."""
    cdef const Fit* fit = curved.fit
    cdef Py_ssize_t last = fit.width - 1, k, j
    cdef double* means
    cdef double* scatters
    cdef double curvature
    curved.has_all &= fit.n_kept == fit.X.n_rows
    curved.wants_moments = wants_moments
    share_out(fit, _copy_and_sum, curved)
    curved.has_all = fit.n_kept == fit.X.n_rows
    if not wants_moments:
        return 0
    curved.n_products, curved.age = 0, 0
    add_shares(fit, curved.means)
    share_out(fit, _sum_squares, curved)
    add_shares(fit, curved.scatters)
    for k in range(fit.n_outputs):
        means, scatters = curved.means + k * fit.width, curved.scatters + k * fit.width
        curvature = scatters[last] = means[last] + 1e-200
        for j in range(last):  # the floor is above float32's rounding error
            means[j] *= 1 / curvature
            scatters[j] = max(scatters[j] - curvature * means[j] * means[j], 1e-5 * scatters[j])
        means[last] = 0
    return 0


cdef void _multiply(void* work, Py_ssize_t task) noexcept nogil:
    cdef const Curved* curved = <Curved*>work
    cdef const Fit* fit = curved.fit
    cdef double* sums = own_sums(fit, curved.result, task)
    cdef Py_ssize_t end = fit.n_outputs * CURVED_STRIDE, number = 0, k, i, at
    cdef CurvedBlock block
    cdef vec mean, spread
    while _find_block(curved, task, number, &block):
        for k in range(fit.n_outputs):
            clear(block.scores + k * CURVED_STRIDE, block.lines.length)
            if fit.X.n_sparse:
                for i in range(block.count):
                    block.scores[k * CURVED_STRIDE + i] = column_dot(
                        fit.X.rows[block.rows[i]], curved.direction + k * fit.width
                    )
        block.coming = add_single_combinations(
            block.values, block.lines, curved.rounded, Strides(block.lines.count, 1),
            fit.n_outputs, Table(block.scores, CURVED_STRIDE), block.coming,
        )
        for i from 0 <= i < block.lines.length by LANES:
            mean = splat(0)
            for at from i <= at < end by CURVED_STRIDE:
                mean = multiply_add(load_early(block.curvatures + at),
                                    load_early(block.scores + at), mean)
            mean = mean * load(block.curvatures + end + i)
            for at from i <= at < end by CURVED_STRIDE:
                spread = load(block.scores + at) - mean
                _set_score(&block, at, load(block.curvatures + at) * spread)
        _add_curved(fit, &block, sums)
        number += 1


cdef int multiply_curved(Curved* curved, const double* direction, double* out) except -1 nogil:
    """out = the model's Hessian @ direction"""
    cdef const Fit* fit = curved.fit
    cdef Py_ssize_t first = fit.X.n_sparse, n_dense = fit.width - first, k, j
    for k in range(fit.n_outputs):
        for j in range(n_dense):
            curved.rounded[k * n_dense + j] = <float>direction[k * fit.width + first + j]
    curved.direction, curved.result = direction, out
    curved.n_products += 1
    share_out(fit, _multiply, curved)
    add_shares(fit, out)
    for j in range(fit.n_outputs * fit.width):
        out[j] += fit.extras[j] * direction[j]
    return 0
