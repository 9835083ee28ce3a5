# Checked access to NumPy arrays, and scratch memory.
#
# Typed memoryviews would do the same checks, but acquiring one costs more than scoring a row.

cdef inline Py_ssize_t count_elements(cnp.ndarray array) noexcept:
    """NumPy's own function is a call into its library, which shows in the cost of one row."""
    cdef Py_ssize_t size = 1
    cdef int axis
    for axis in range(array.ndim):
        size *= array.shape[axis]
    return size


cdef void* elements(cnp.ndarray array, int dtype, Py_ssize_t size, bint write) except? NULL:
    """Return the data of a contiguous array of at least `size` elements, or NULL for None."""
    if array is None:
        return NULL
    cdef int found = cnp.PyArray_TYPE(array)
    if not (
        (found == dtype or cnp.PyArray_EquivTypenums(found, dtype))
        and cnp.PyArray_ISCARRAY_RO(array)
        and count_elements(array) >= size
        and (cnp.PyArray_ISWRITEABLE(array) or not write)
    ):
        raise ValueError("A kernel was given an array of the wrong type, size or layout.")
    return cnp.PyArray_DATA(array)


cdef inline const double* doubles(cnp.ndarray array, Py_ssize_t size) except? NULL:
    return <const double*>elements(array, cnp.NPY_FLOAT64, size, False)


cdef inline const int32_t* int32s(cnp.ndarray array, Py_ssize_t size) except? NULL:
    return <const int32_t*>elements(array, cnp.NPY_INT32, size, False)


cdef inline const int64_t* int64s(cnp.ndarray array, Py_ssize_t size) except? NULL:
    return <const int64_t*>elements(array, cnp.NPY_INT64, size, False)


cdef inline double* writable_doubles(cnp.ndarray array, Py_ssize_t size) except? NULL:
    return <double*>elements(array, cnp.NPY_FLOAT64, size, True)


cdef int require(bint condition) except -1:
    if not condition:
        raise ValueError("A kernel was given arguments that do not fit together.")
    return 0


@cython.final
@cython.internal
@cython.no_gc
cdef class Scratch:
    """Uninitialised doubles that start on a cache line and live as long as this object."""

    cdef cnp.ndarray allocation  # NumPy asks for huge pages, which spare most page faults
    cdef void* small  # ... but takes as long over it as a row takes to learn
    cdef double* data
    cdef Py_ssize_t size

    def __dealloc__(self):
        PyMem_Free(self.small)

    cdef int allocate(self, Py_ssize_t size) except -1:
        cdef void* memory = NULL
        cdef cnp.npy_intp count = size + CACHE_LINE // sizeof(double)
        self.allocation, self.size = None, -1
        PyMem_Free(self.small)
        if 0 < count <= 4096:
            memory = PyMem_Malloc(count * sizeof(double))
        self.small = memory
        if memory == NULL:
            self.allocation = cnp.PyArray_EMPTY(1, &count, cnp.NPY_FLOAT64, False)
            memory = cnp.PyArray_DATA(self.allocation)
        self.data = <double*>((<size_t>memory | (CACHE_LINE - 1)) + 1)
        self.size = size
        return 0

    cdef inline double* reserve(self, Py_ssize_t size) except NULL nogil:
        """Return room for so many. If it has to grow, what it held is lost."""
        if size > self.size:
            with gil:
                self.allocate(size)
        return self.data


cdef inline Scratch no_scratch():
    cdef Scratch scratch = Scratch.__new__(Scratch)
    scratch.size = -1
    return scratch


cdef Scratch new_scratch(Py_ssize_t size):
    cdef Scratch scratch = no_scratch()
    scratch.allocate(size)
    return scratch


cdef int _check_signals() except -1 with gil:
    return PyErr_CheckSignals()


cdef inline int let_signals_through(double* work, double cost) except -1 nogil:
    """Add to some work, in rough nanoseconds, and raise any Ctrl-C each fiftieth of a second."""
    work[0] += cost
    if work[0] < 2e7:
        return 0
    work[0] = 0
    return _check_signals()


# For the tests, which try both sides of these and of every size in a `cpdef enum`.
VECTOR_SIZES = LANES, TILE_VECTORS * LANES, PADDING, CACHE_LINE, SHORT_BLOCK_BYTES
