# Coefficients, or anything shaped like them, laid out to suit X.
#
# Dense kernels run along the features, so each output's coefficients are contiguous. A sparse
# entry touches one feature for every output, so there each feature's are. A table has both forms.

cdef struct Model:
    Table coef  # one row per output for dense X; one row per feature for CSR
    Table dense  # those of the dense part. A table's are a copy; see `Blocks.attach`
    double* intercept
    Py_ssize_t n_outputs
    double damping  # for curvature alone; see `damp_scores`
    const double* offsets  # one per row of X, added to a lone output; or NULL


cdef inline bint suits(cnp.ndarray coef, const Rows* X) noexcept:
    cdef int axis = 0 if X.layout == CSR and coef.shape[0] > 1 else 1
    return (
        cnp.PyArray_TYPE(coef) == cnp.NPY_FLOAT64
        and cnp.PyArray_ISBEHAVED_RO(coef)
        and (coef.strides[axis] == sizeof(double) or coef.shape[axis] == 1)
    )


cdef Table coef_table(cnp.ndarray coef, const Rows* X, Py_ssize_t n_outputs, bint write) except *:
    if coef is None:
        return Table(NULL, 0)
    require(
        coef.ndim == 2 and coef.shape[0] == n_outputs and coef.shape[1] == X.n_features
        and suits(coef, X) and (cnp.PyArray_ISWRITEABLE(coef) or not write)
    )
    cdef Py_ssize_t stride = coef.strides[1 if X.layout == CSR else 0]
    return Table(<double*>cnp.PyArray_DATA(coef), stride // <Py_ssize_t>sizeof(double))


cdef Model view_model(tuple pair, const Rows* X, bint write) except *:
    """View (coef, intercept[, damping, offsets]), with coef in the order that `suits` X."""
    cdef cnp.ndarray coef = pair[0], intercept = pair[1]
    cdef cnp.ndarray offsets = pair[3] if len(pair) > 3 else None
    require(coef is not None and intercept is not None and coef.ndim == 2 and coef.shape[0] > 0)
    cdef Py_ssize_t n_outputs = coef.shape[0]
    cdef Table table = coef_table(coef, X, n_outputs, write)
    return Model(
        table,
        table,
        <double*>elements(intercept, cnp.NPY_FLOAT64, n_outputs, write),
        n_outputs,
        pair[2] if len(pair) > 2 else 0,
        doubles(offsets, X.n_rows),
    )


cdef void clear_model(const Model* model, const Rows* X) noexcept nogil:
    cdef Py_ssize_t n_lines = model.n_outputs, length = X.n_features, line
    if X.layout == CSR:
        n_lines, length = length, n_lines
    if model.coef.stride == length:
        n_lines, length = 1, n_lines * length
    for line in range(n_lines):
        clear(model.coef.data + line * model.coef.stride, length)
    clear(model.intercept, model.n_outputs)


cdef void merge_parts(const Model* sums, const Rows* X) noexcept nogil:
    """Add the sums of a table's dense part to its `coef`."""
    cdef Py_ssize_t j, k
    if X.numbers == NULL:
        return
    for j in range(X.numbers.n_features):
        if X.number_columns[j] >= 0:
            for k in range(sums.n_outputs):
                sums.coef.data[X.number_columns[j] * sums.coef.stride + k] += (
                    sums.dense.data[k * sums.dense.stride + j]
                )
