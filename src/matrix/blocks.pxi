# The blocks of rows into which a pass is cut.
#
# A block is small enough to stay in cache between the two, so a pass reads X from memory once.
# Its scores are stored one output per line: activations then run along the rows, with every
# vector lane in use whatever the number of classes.

cpdef enum:
    # From this length on, a dense row's dot with one output is rounded alike whatever the
    # other outputs are, so those may be shared out among threads.
    LONG_ROW = 128
    BLOCK_BYTES = 32768  # about an L1 cache
    LONG_RUN = 256  # rows in a Fortran-ordered block of many columns; twice as many gain nothing
    STREAMS = 8  # ... and the columns that are read from memory at once
    MOST_STREAMS = 64  # ... if there are more than the CPU can follow, as measured
    SPARSE_AHEAD = 2048  # bytes by which a sparse X is fetched early
    COEF_AHEAD = 16  # ... and entries by which its coefficients are
    CACHED_COEF = 65536  # so many stay in L2 while the rows stream past
    SINGLE_ROWS = 64  # enough to pay for widening the float32 sums; more would crowd L2


# How much of the next block a product asks for. Memory must not idle during either product.
cdef enum Fetching:
    FETCH_NONE
    FETCH_HALF  # another product follows, and asks for it all
    FETCH_ALL


cdef struct Single:
    const float* centre  # the rows are taken less this
    float* coef
    float* residuals
    Fetch coming  # the next block


cdef struct Block:
    Py_ssize_t start
    Py_ssize_t count
    Table scores  # (n_outputs, count), each line padded
    double* spare  # room for one row's outputs, padded
    const double* weights  # of all the rows, or NULL; sparse rows with none are skipped
    Rows dense  # its rows of X's dense part, if there is one: in place, or in `panel`
    float* panel  # room for them in float32, or NULL if they are read in place
    Single* single  # NULL unless the products are in float32


cdef inline bint _has_many_columns(const Rows* X) noexcept nogil:
    """Whether a Fortran-ordered X has more columns than the CPU can stream at once."""
    return X.layout == COLUMN_MAJOR and X.n_features > MOST_STREAMS and not is_narrow(X)


cpdef Py_ssize_t block_rows(Matrix matrix, Py_ssize_t n_outputs) except -1:
    """The number of rows in a whole block."""
    require(matrix is not None)
    cdef const Rows* X = dense_part(&matrix.rows)
    if X == NULL:
        return 64
    cdef Py_ssize_t row_bytes = X.n_features * max(item_size(X), 4), count
    if _has_many_columns(X):
        return LONG_RUN
    if X.layout == COLUMN_MAJOR:
        # Each column is a separate stream from memory, which needs a long run to pay off.
        count = max(BLOCK_BYTES // row_bytes, 64)
    elif n_outputs == 1:
        count = min(max(BLOCK_BYTES // row_bytes, 8), max(SHORT_BLOCK_BYTES // row_bytes, 32))
    else:
        # Enough rows to pay for reading and writing the whole gradient once per block.
        count = max(BLOCK_BYTES // row_bytes, 32)
    return min(count, 256) // 8 * 8


cdef void _fill_panel(const Rows* X, Block* block) noexcept nogil:
    """Convert the block's lines to float32, and pad them with zeros."""
    cdef Rows source = block.dense
    cdef bint along = X.layout == ROW_MAJOR
    cdef Py_ssize_t length = X.n_features if along else block.count, line, j
    cdef const float* centre = block.single.centre if block.single else NULL
    cdef float[2 * SINGLE_ROWS] repeated
    # An odd number of cache lines per line spreads them over the cache's sets.
    cdef Py_ssize_t stride = padded(length) | PADDING
    cdef float* out = block.panel
    block.dense.values, block.dense.stride, block.dense.storage = out, stride, FLOAT32
    for line in range(block.count if along else X.n_features):
        if not along:
            prefetch_bytes(source.values, (line + 4) * X.stride * item_size(X),
                           length * item_size(X))
        memset(out + padded(length) - PADDING, 0, PADDING * sizeof(float))
        if centre == NULL:
            convert_line(&source, line * X.stride, length, 1, NULL, out)
        else:
            if not along:
                for j in range(length):
                    repeated[j] = centre[line]
            convert_line(&source, line * X.stride, length, 1, centre if along else repeated, out)
        out += stride


cdef inline void place_block(
    const Rows* X, Block* block, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    """Move to so many rows from `start`."""
    block.start, block.count, X = start, count, dense_part(X)
    if X != NULL and count > 0:
        block.dense = X[0]
        block.dense.values = <const char*>X.values + start * item_size(X) * (
            X.stride if X.layout == ROW_MAJOR else 1
        )
        if block.panel != NULL:
            _fill_panel(X, block)


@cython.final
@cython.internal
cdef class Blocks:
    """A walk over a range of rows, one block at a time."""

    cdef const Rows* X
    cdef Block block
    cdef Single single
    cdef Py_ssize_t size
    cdef Py_ssize_t stop
    cdef Scratch scratch
    cdef tuple copies

    cdef int attach(self, Model* model, bint is_sum=False) except -1:
        """Give a table's model its dense part. A sum starts at zero, and ends by `merge_parts`."""
        cdef const double* coef = <double*>NULL if is_sum else model.coef.data
        if self.X.numbers != NULL:
            model.dense.data = _gather(self, coef, model.coef.stride, model.n_outputs)
            model.dense.stride = padded(self.X.numbers.n_features)
        return 0

    cdef const double* per_number(self, const double* values) except? NULL:
        """Return the dense part's share of one value per column."""
        return values if self.X.numbers == NULL else _gather(self, values, 1, 1)

    cdef inline bint advance(self) noexcept nogil:
        cdef Py_ssize_t start = self.block.start + self.block.count
        place_block(self.X, &self.block, start, min(self.size, self.stop - start))
        return self.block.count > 0


cdef item* _gather(Blocks owner, const item* values, Py_ssize_t step, Py_ssize_t count) except NULL:
    """From `count` values at each of a table's columns, copy a padded line of each's numbers."""
    cdef const int32_t* columns = owner.X.number_columns
    cdef Py_ssize_t width = owner.X.numbers.n_features, j, k
    cdef Scratch copy = new_scratch(count * padded(width))
    cdef item* out = <item*>copy.data
    owner.copies += (copy,)
    clear(copy.data, count * padded(width))
    if values != NULL:
        for j in range(width):
            if columns[j] >= 0:
                for k in range(count):
                    out[k * padded(width) + j] = values[columns[j] * step + k]
    return out


cdef Blocks new_blocks(
    Matrix X, Py_ssize_t n_outputs, Py_ssize_t start, Py_ssize_t stop, cnp.ndarray centre=None
):
    """Given a `centre`, dense rows are taken less it, and their products are in float32."""
    require_range(X, start, stop)
    require(centre is None or dense_part(&X.rows) != NULL)
    cdef const Rows* dense = dense_part(&X.rows) if dense_part(&X.rows) != NULL else &X.rows
    cdef Blocks blocks = Blocks.__new__(Blocks)
    cdef Py_ssize_t size = block_rows(X, n_outputs), n_features = dense.n_features
    cdef bint along = dense.layout == ROW_MAJOR
    if centre is not None:
        size = SINGLE_ROWS if along else 2 * SINGLE_ROWS
    blocks.X, blocks.size, blocks.stop = &X.rows, min(size, stop - start), stop
    # An odd number of cache lines per output spreads the outputs over the cache's sets.
    cdef Py_ssize_t stride = (blocks.size + 7) // 8 * 8 | 8, n_panel = 0, n_single = 0
    if centre is not None or is_narrow(dense):
        n_panel = (blocks.size * (padded(n_features) | PADDING) if along
                   else n_features * (padded(blocks.size) | PADDING))
    if centre is not None:
        n_single = n_outputs * ((padded(n_features) | PADDING) + (padded(size) | PADDING))
    cdef Py_ssize_t n_doubles = n_outputs * stride + padded(n_outputs)
    blocks.scratch, blocks.copies = new_scratch(n_doubles + (n_panel + n_single) // 2), ()
    cdef double* data = blocks.scratch.data
    cdef float* panel = <float*>(data + n_doubles)
    blocks.block = Block(start, 0, Table(data, stride), data + n_outputs * stride, NULL, X.rows,
                         NULL, NULL)
    if n_panel:
        blocks.block.panel = panel
    if n_single:
        blocks.block.single = &blocks.single
    blocks.single.centre = <float*>elements(centre, cnp.NPY_FLOAT32, X.rows.n_features, False)
    if n_single and X.rows.numbers != NULL:
        blocks.single.centre = _gather(blocks, blocks.single.centre, 1, 1)
    blocks.single.coef = panel + n_panel
    blocks.single.residuals = blocks.single.coef + (
        n_outputs * (padded(n_features) | PADDING) if n_single else 0
    )
    return blocks
