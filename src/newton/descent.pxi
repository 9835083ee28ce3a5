# Minimise the model by coordinate descent on the columns, with no Hessian.
#
# A sweep goes there and back, and is followed by the lowest point in the plane of its move and the
# last. Once the signs have settled, that is conjugate gradients over symmetric Gauss-Seidel.

cdef double LOOSEST_SOLVE = 0.05  # the share of its gain that the last sweep may add


cdef struct Descent:
    # Per entry.
    double** bent  # its column's values times their rows' curvatures
    double* diagonal
    double* latest  # the sweep's move
    double* earlier  # the move before
    # What those do to each output and row, and to each row's mean.
    double* latest_moves
    double* earlier_moves
    double* latest_means
    double* earlier_means
    # Of the sweep.
    double gain
    double violation  # the largest slope that it removed, as a share of the L1 term's


cdef Py_ssize_t _count_values(const Fit* fit) noexcept nogil:
    cdef Py_ssize_t count = 0, e
    cdef Row column
    for e in range(fit.model.size):
        column = fit.columns[fit.entries[e].column]
        count += fit.n_rows if column.columns == NULL else column.count
    return count


cdef inline Py_ssize_t descent_room(const Fit* fit) noexcept nogil:
    return 2 * (fit.n_outputs + 1) * fit.stride + 4 * fit.model.size + _count_values(fit)


cdef inline double sweep_cost(const Fit* fit) noexcept nogil:
    return 2 * fit.n_outputs * fit.n_rows + 40 * fit.model.size + 3 * _count_values(fit)


cdef Descent _new_descent(Fit* fit, double* room) noexcept nogil:
    cdef Py_ssize_t size = fit.model.size, table = fit.n_outputs * fit.stride, e
    cdef Descent descent
    clear(room, 2 * (table + fit.stride + size))
    descent.latest_moves, descent.earlier_moves = take(&room, table), take(&room, table)
    descent.latest_means, descent.earlier_means = take(&room, fit.stride), take(&room, fit.stride)
    descent.latest, descent.earlier = take(&room, size), take(&room, size)
    descent.diagonal, descent.bent = take(&room, size), <double**>take(&room, size)
    for e in range(size):
        descent.bent[e] = room
        descent.diagonal[e] = model_curvature(fit, e, bend_column(fit, fit.entries[e], &room))
    clear(fit.moves, table)
    clear(fit.mean_moves, fit.stride)
    return descent


cdef void _visit(Fit* fit, Descent* descent, Py_ssize_t e) noexcept nogil:
    cdef Row column = fit.columns[fit.entries[e].column]
    cdef Row bent = Row(descent.bent[e], column.columns, column.count)
    cdef double* moves = fit.moves + fit.entries[e].output * fit.stride
    cdef double curvature = descent.diagonal[e], lasso = fit.model.limits[e].lasso
    cdef double x = fit.model.end[e], slope = column_dot(bent, moves)
    cdef Py_ssize_t place, i
    if fit.n_outputs > 1:
        slope -= column_dot(bent, fit.mean_moves)
    slope += fit.model.gradient[e] + fit.extras[e] * (x - fit.model.start[e])
    fit.model.end[e] = coordinate_minimum(x, slope, curvature, fit.model.limits[e])
    cdef double move = fit.model.end[e] - x
    add_column(moves, move, column)
    for place in range(column.count if move and fit.n_outputs > 1 else 0):
        i = place if column.columns == NULL else column.columns[place]
        fit.mean_moves[i] += move * bent.values[place] * fit.coupling[i]
    descent.latest[e] += move
    descent.gain += curvature * move * move
    if curvature * fabs(move) > descent.violation * lasso > 0:
        descent.violation = curvature * fabs(move) / lasso


cdef struct Plane:
    # Slopes and curvatures along the latest move, a, and the earlier one, b.
    vec a
    vec b
    vec aa
    vec ab
    vec bb


cdef inline void _add_terms(Plane* plane, vec slope, vec c, vec a, vec b) noexcept nogil:
    plane.a, plane.b = multiply_add(slope, a, plane.a), multiply_add(slope, b, plane.b)
    plane.aa, plane.ab = multiply_add(c * a, a, plane.aa), multiply_add(c * a, b, plane.ab)
    plane.bb = multiply_add(c * b, b, plane.bb)


cdef Plane _measure_rows(const Fit* fit, const Descent* descent) noexcept nogil:
    """Also turn `latest_moves`, from the moves before the sweep, into their change."""
    cdef Plane plane
    cdef vec c, a, b, moves
    cdef Py_ssize_t k, i, at
    plane.a = plane.b = plane.aa = plane.ab = plane.bb = splat(0)
    clear(descent.latest_means, 2 * fit.stride if fit.n_outputs > 1 else 0)
    for k in range(fit.n_outputs):
        for i from 0 <= i < fit.n_rows by LANES:
            at = k * fit.stride + i
            c, moves = load(fit.curvatures + at), load(fit.moves + at)
            a, b = moves - load(descent.latest_moves + at), load(descent.earlier_moves + at)
            store(descent.latest_moves + at, a)
            _add_terms(&plane, c * moves, c, a, b)
            if fit.n_outputs > 1:
                add_to(descent.latest_means + i, c * a * load(fit.coupling + i))
                add_to(descent.earlier_means + i, c * b * load(fit.coupling + i))
    for i from 0 <= i < (fit.n_rows if fit.n_outputs > 1 else 0) by LANES:
        c = -load(fit.weights + i)
        _add_terms(&plane, c * load(fit.mean_moves + i), c, load(descent.latest_means + i),
                   load(descent.earlier_means + i))
    return plane


cdef double _search_plane(Fit* fit, Descent* descent) noexcept nogil:
    """Move the coordinates that are not resting, and return about twice the gain."""
    cdef Lasso* model = &fit.model
    cdef double* latest = descent.latest
    cdef double* earlier = descent.earlier
    cdef double a = 0, b = 0, aa = 0, ab = 0, bb = 0, slope, extra
    cdef Py_ssize_t e, at
    cdef Row column
    for e in range(model.size):
        if state_of(model.end[e], model.limits[e]):
            extra = fit.extras[e]
            slope = model.gradient[e] + extra * (model.end[e] - model.start[e])
            slope += copysign(model.limits[e].lasso, model.end[e])
            a, b = a + slope * latest[e], b + slope * earlier[e]
            aa, ab = aa + extra * latest[e] * latest[e], ab + extra * latest[e] * earlier[e]
            bb += extra * earlier[e] * earlier[e]
        elif latest[e] or earlier[e]:
            column, at = fit.columns[fit.entries[e].column], fit.entries[e].output * fit.stride
            add_column(descent.latest_moves + at, latest[e], column)
            add_column(descent.earlier_moves + at, -earlier[e], column)
            latest[e] = earlier[e] = 0
    cdef Plane rows = _measure_rows(fit, descent)
    a, b = a + total(rows.a), b + total(rows.b)
    aa, ab, bb = aa + total(rows.aa), ab + total(rows.ab), bb + total(rows.bb)
    cdef double determinant = aa * bb - ab * ab, along = -a / aa, across = 0
    if determinant > 1e-10 * aa * bb:
        along, across = (ab * b - bb * a) / determinant, (ab * a - aa * b) / determinant
    cdef double decrement = -(a * along + b * across), length = 0
    if not (aa > 0 and 0 < decrement < INFINITY):
        along = across = decrement = 0
    for e in range(model.size):
        earlier[e] = along * latest[e] + across * earlier[e]
    length = lowest_along(model, earlier, decrement) if decrement else 0
    along, across = length * along, length * across
    for e in range(model.size):
        earlier[e], latest[e] = latest[e] + length * earlier[e], 0
    for at in range(fit.n_outputs * fit.stride):
        extra = along * descent.latest_moves[at] + across * descent.earlier_moves[at]
        descent.earlier_moves[at] = descent.latest_moves[at] + extra
        descent.latest_moves[at] = fit.moves[at] = fit.moves[at] + extra
    if fit.n_outputs > 1:
        add_scaled(fit.mean_moves, along, descent.latest_means, fit.n_rows)
        add_scaled(fit.mean_moves, across, descent.earlier_means, fit.n_rows)
    return length * decrement


cdef Py_ssize_t step_by_descent(
    Fit* fit, double* room, Py_ssize_t most_sweeps, double goal, double allowed
) except -1 nogil:
    """Set the model's end, and return the number of sweeps.

    It is found loosely far from the optimum, and near it as closely as the proof needs.
    """
    cdef Lasso* model = &fit.model
    cdef Py_ssize_t size = model.size, n_sweeps = 0, e, _round
    cdef Descent descent = _new_descent(fit, room)
    cdef double value = fit.loss + fit.penalty, gained = 0, gain, cost = sweep_cost(fit)
    while n_sweeps < most_sweeps:
        n_sweeps, descent.gain, descent.violation = n_sweeps + 1, 0, 1e-300
        for e in range(size):
            _visit(fit, &descent, e)
        for e in range(size - 2, -1, -1):
            if state_of(model.end[e], model.limits[e]):
                _visit(fit, &descent, e)
        gain = descent.gain + _search_plane(fit, &descent)
        gained += gain
        let_signals_through(&model.work, cost)
        if gained > goal * value:  # Eisenstat and Walker (1996)
            if not gain > gained * min(LOOSEST_SOLVE, 30 * sqrt(gained / value)):
                break
        elif not gain > LOOSEST_SOLVE * gained:
            if not descent.violation * fit.penalty > allowed * value:
                break
    # The proof needs the intercepts' slopes to vanish.
    for _round in range(most_sweeps if gained <= goal * value else 0):
        descent.gain = 0
        for e in range(size):
            if fit.entries[e].column == fit.width - 1:
                _visit(fit, &descent, e)
        if fit.n_outputs == 1 or not descent.gain > 1e-28 * value:
            break
    return n_sweeps
