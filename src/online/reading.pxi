# The coefficients that a learner's state stands for: its latest, or their average.

cdef struct Blend:
    # A coefficient is of_coef * coef + of_sums * sums.
    double of_coef
    double of_sums


cdef inline Blend _blend(const Learner* learner, bint averaged, double scale_sum) noexcept nogil:
    cdef double weight = learner.clock.average_weight
    if averaged and weight:
        return Blend(scale_sum / weight, -1 / weight)
    return Blend(learner.clock.scale, 0)


cdef inline double _blended(Weights part, Py_ssize_t at, Blend blend) noexcept nogil:
    cdef double coef = blend.of_coef * part.coef[at]
    return coef + blend.of_sums * part.sums[at] if blend.of_sums else coef


cdef void read_intercepts(const Learner* learner, bint averaged, item* out) noexcept nogil:
    cdef double of_sums = _blend(learner, averaged, 0).of_sums
    cdef Py_ssize_t k
    for k in range(learner.n_outputs):
        out[k] = <item>(field(learner, INTERCEPT)[k] + of_sums * field(learner, INTERCEPT_SUM)[k])


cdef void read_dense(
    const Learner* learner, bint averaged, Py_ssize_t first, Py_ssize_t count, item* out,
    Strides strides,
) noexcept nogil:
    """Write those of a range of the dense columns, each as a line."""
    cdef Blend blend = _blend(learner, averaged, learner.clock.scale_sum)
    cdef Weights dense = learner.dense
    cdef Py_ssize_t k, j
    for k in range(learner.n_outputs):
        for j in range(count):
            out[k * strides.output + j * strides.line] = <item>_blended(
                dense, k * dense.stride + first + j, blend
            )


cdef void read_sparse(
    const Learner* learner, bint averaged, const int32_t* columns, Py_ssize_t count, item* out
) noexcept nogil:
    """Write those of some sparse columns, or if NULL of the first, with their outputs side by side.

    They are as they would be after the shrinks that they have missed.
    """
    cdef Blend blend = _blend(learner, averaged, sparse_scale_sum(learner)), own
    cdef int32_t[LANES] chosen
    cdef Py_ssize_t j, k
    cdef Records records
    cdef Columns aged
    cdef Shrinks shrinks
    cdef int n_lanes, lane
    shrinks.of_coef = shrinks.of_sums = splat(0)
    for j from 0 <= j < count by LANES:
        n_lanes = lanes_for(count - j)
        for lane in range(n_lanes):
            chosen[lane] = j + lane if columns == NULL else columns[j + lane]
        if is_automatic(learner) and learner.rule.l2:
            load_records(learner, chosen, n_lanes, &records)
            aged = aged_columns(learner, &records)
            shrinks = missed_shrinks(learner, &records, step_size(
                learner, squared_scale(aged), aged.evidence, present_penalty(learner)
            ))
        for lane in range(n_lanes):
            own = blend
            own.of_coef += (blend.of_coef * shrinks.of_coef[lane]
                            + blend.of_sums * shrinks.of_sums[lane])
            for k in range(learner.n_outputs):
                out[(j + lane) * learner.n_outputs + k] = <item>_blended(
                    learner.sparse, chosen[lane] * learner.sparse.stride + k, own
                )


cdef void read_weights(
    const Learner* learner, bint averaged, const int32_t* places, const int32_t* columns,
    Py_ssize_t count, item* coef, item* intercept,
) noexcept nogil:
    """`places` are the dense part's terms, in order. A sparse part puts coef in Fortran order."""
    cdef Py_ssize_t n_dense = learner.dense.n_columns, j, own
    cdef Strides strides = Strides(count, 1)
    if learner.has_sparse:
        strides = Strides(1, learner.n_outputs)
    read_intercepts(learner, averaged, intercept)
    if learner.has_sparse:
        read_sparse(learner, averaged, columns, count, coef)
    if columns != NULL:
        for j in range(count):
            own = lower_bound(places, places + n_dense, columns[j]) - places
            if own < n_dense and places[own] == columns[j]:
                read_dense(learner, averaged, own, 1, coef + j * strides.line, strides)
    elif learner.has_sparse:
        for own in range(n_dense):
            read_dense(learner, averaged, own, 1, coef + places[own] * strides.line, strides)
    else:
        read_dense(learner, averaged, 0, count, coef, strides)
