# The solver's algebra on model-sized vectors, over a range of their elements.

cpdef enum:
    VECTOR_SPAN = 512  # elements at a time, so that the result stays in L1 between steps


def dots(cnp.ndarray vectors not None, cnp.ndarray other not None, Py_ssize_t start,
         Py_ssize_t stop):
    """vectors[:, start:stop] @ other[start:stop], where `vectors` may also be a single one."""
    cdef Py_ssize_t size = cnp.PyArray_SIZE(other)
    cdef cnp.npy_intp count = cnp.PyArray_SIZE(vectors) // size
    require(0 <= start <= stop <= size)
    cdef double* x = <double*>doubles(vectors, count * size) + start
    cdef double* y = <double*>doubles(other, size) + start
    result = cnp.PyArray_ZEROS(1, &count, cnp.NPY_FLOAT64, False)
    cdef double* out = writable_doubles(result, count)
    with nogil:
        if count == 1:
            out[0] = dot(x, y, stop - start)
        else:
            add_dots(x, Lines(count, stop - start, size, 0, False), Table(y, 0), 1, Table(out, 0))
    return result


def combine(
    cnp.ndarray out not None, double scale, cnp.ndarray base not None,
    cnp.ndarray factors not None, cnp.ndarray vectors not None, Py_ssize_t start, Py_ssize_t stop,
):
    """out = scale * base + factors @ vectors, on elements start:stop. `out` may be `base`."""
    cdef Py_ssize_t size = cnp.PyArray_SIZE(out), count = cnp.PyArray_SIZE(factors), first, j
    require(0 <= start <= stop <= size)
    cdef double* result = writable_doubles(out, size)
    cdef const double* origin = doubles(base, size)
    cdef double* weights = <double*>doubles(factors, count)
    cdef double* x = <double*>doubles(vectors, count * size)
    cdef Lines lines = Lines(count, 0, size, 0, False)
    with nogil:
        for first from start <= first < stop by VECTOR_SPAN:
            lines.length = min(<Py_ssize_t>VECTOR_SPAN, stop - first)
            for j in range(first, first + lines.length):
                result[j] = scale * origin[j]
            add_combinations(x + first, lines, weights, Strides(0, 1), 1, Table(result + first, 0))
