# How large each column's values are, for what must know more of them than two moments tell.

def class_ranges(
    Matrix X not None, cnp.ndarray rows not None, cnp.ndarray labels not None,
    cnp.ndarray ranges not None, cnp.ndarray counts not None,
):
    """Widen ranges[label], a line of lowest values above a line of highest, to hold each row.

    The zeros of sparse rows are left out, and their other values are added to `counts`.
    """
    cdef Py_ssize_t n_rows = cnp.PyArray_SIZE(rows), width = X.rows.n_features, i, j, entry
    cdef Py_ssize_t n_classes = len(ranges)
    cdef const int64_t* numbers = row_numbers(X, rows)
    cdef const int32_t* label = int32s(labels, n_rows)
    require(not n_rows or 0 <= labels.min() <= labels.max() < n_classes)
    cdef double* table = writable_doubles(ranges, 2 * n_classes * width)
    cdef double* count = writable_doubles(counts, n_classes * width)
    cdef Scratch buffer = new_scratch(row_buffer_size(&X.rows)), sums = new_scratch(width)
    cdef double* lowest
    cdef double* highest
    cdef double value
    cdef Row row
    with nogil:
        clear(sums.data, width)
        for i in range(n_rows):
            row = read_row(&X.rows, numbers[i], buffer.data)
            lowest = table + 2 * label[i] * width
            highest = lowest + width
            if row.columns == NULL:
                for j in range(width):
                    lowest[j] = min(lowest[j], row.values[j])
                    highest[j] = max(highest[j], row.values[j])
                continue
            for entry in range(row.count):  # a row may name a column twice
                sums.data[row.columns[entry]] += row.values[entry]
            for entry in range(row.count):
                j = row.columns[entry]
                value, sums.data[j] = sums.data[j], 0
                if value != 0:
                    lowest[j], highest[j] = min(lowest[j], value), max(highest[j], value)
                    count[label[i] * width + j] += 1


def column_magnitudes(
    Matrix X not None, cnp.ndarray weights not None, cnp.ndarray out not None, Py_ssize_t start,
    Py_ssize_t stop,
):
    """Over a range of rows, add weight * |x| to out[0], and weight to out[1] where x is not 0."""
    require(0 <= start <= stop <= X.rows.n_rows)
    cdef const float* weight = <float*>elements(weights, cnp.NPY_FLOAT32, stop, False)
    cdef double* sizes = writable_doubles(out, 2 * X.rows.n_features)
    cdef double* totals = sizes + X.rows.n_features
    cdef Scratch buffer = new_scratch(row_buffer_size(&X.rows))
    cdef Py_ssize_t i, j, entry
    cdef double share
    cdef Row row
    with nogil:
        for i in range(start, stop):
            row, share = read_row(&X.rows, i, buffer.data), weight[i]
            for entry in range(row.count):
                j = entry if row.columns == NULL else row.columns[entry]
                sizes[j] += share * fabs(row.values[entry])
                totals[j] += share * (row.values[entry] != 0)
