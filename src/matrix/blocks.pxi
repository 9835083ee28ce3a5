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
    WIDEST_FETCHED = 16384  # bytes per row up to which two Fortran-ordered blocks fit in L2
    SPARSE_AHEAD = 2048  # bytes by which a sparse X is fetched early
    COEF_AHEAD = 16  # ... and entries by which its coefficients are
    CACHED_COEF = 65536  # so many stay in L2 while the rows stream past


# How much of the next block a product asks for. Memory must not idle during either product.
cdef enum Fetching:
    FETCH_NONE
    FETCH_HALF  # another product follows, and asks for it all
    FETCH_ALL


cdef struct Block:
    Py_ssize_t start
    Py_ssize_t count
    Table scores  # (n_outputs, count), each line padded
    double* spare  # room for one row's outputs, padded
    const double* weights  # of all the rows, or NULL; sparse rows with none are skipped


cdef inline bint _outgrows_cache(const Rows* X) noexcept nogil:
    return X.layout == COLUMN_MAJOR and X.n_features * item_size(X) > WIDEST_FETCHED


cpdef Py_ssize_t block_rows(Matrix matrix, Py_ssize_t n_outputs) except -1:
    """The number of rows in a whole block."""
    require(matrix is not None)
    cdef const Rows* X = &matrix.rows
    cdef Py_ssize_t row_bytes = X.n_features * item_size(X), count
    if _outgrows_cache(X):
        return 512  # each product reads from memory anyway, so give it runs that the CPU streams
    if X.layout == CSR:
        count = 64
    elif X.layout == COLUMN_MAJOR:
        # Each column is a separate stream from memory, which needs a long run to pay off.
        count = max(BLOCK_BYTES // row_bytes, 64)
    elif n_outputs == 1:
        count = min(max(BLOCK_BYTES // row_bytes, 8), max(SHORT_BLOCK_BYTES // row_bytes, 32))
    else:
        # Enough rows to pay for reading and writing the whole gradient once per block.
        count = max(BLOCK_BYTES // row_bytes, 32)
    return min(count, 256) // 8 * 8


@cython.final
@cython.internal
cdef class Blocks:
    """A walk over a range of rows, one block at a time."""

    cdef Block block
    cdef Py_ssize_t size
    cdef Py_ssize_t stop
    cdef Scratch scratch

    cdef inline bint advance(self) noexcept nogil:
        self.block.start += self.block.count
        self.block.count = min(self.size, self.stop - self.block.start)
        return self.block.count > 0


cdef Blocks new_blocks(Matrix X, Py_ssize_t n_outputs, Py_ssize_t start, Py_ssize_t stop):
    require_range(X, start, stop)
    cdef Blocks blocks = Blocks.__new__(Blocks)
    blocks.size = min(block_rows(X, n_outputs), stop - start)
    blocks.stop = stop
    # An odd number of cache lines per output spreads the outputs over the cache's sets.
    cdef Py_ssize_t stride = (blocks.size + 7) // 8 * 8 | 8
    blocks.scratch = new_scratch(n_outputs * stride + padded(n_outputs))
    cdef double* data = blocks.scratch.data
    blocks.block = Block(start, 0, Table(data, stride), data + n_outputs * stride, NULL)
    return blocks
