# Minimise the model by coordinate descent on the columns, with no Hessian.
#
# A sweep goes from the longest column to the shortest. Columns that nearly depend on each other
# would take thousands, so the few that keep moving are then solved together, and each column's
# classes shift as one. Last comes the lowest point in the plane of this move and the one before.

cpdef enum:
    MOST_CHANGED = 40  # entries that are solved together. On texts, 20 to 80 were as quick
    TOGETHER_FROM = 3  # sweeps; until then all are moving

cdef double LOOSEST_SOLVE = 0.05  # the share of its gain that the last sweep may add


cdef struct Descent:
    # Per entry.
    double** weighted  # its column's values times their rows' curvatures
    double* diagonal
    double* latest  # the sweep's move
    double* earlier  # the move before
    # What those do to each output and row, and to each row's mean.
    double* latest_moves
    double* earlier_moves
    double* latest_means
    double* earlier_means
    double* means  # coupling * c @ moves
    double* probe  # zeros, for one entry's moves and then its means
    double* workspace
    # Of the sweep.
    double gain
    double violation  # the largest subgradient that it removed, as a share of the L1 term's


cdef struct Shift:
    # Of one column's entries.
    double count
    double total
    double n_positive
    double n_negative
    # The shifts that pass no kink and no bound.
    double least
    double most


cdef Py_ssize_t _count_values(const Fit* fit) noexcept nogil:
    cdef Py_ssize_t count = 0, e
    cdef Row column
    for e in range(fit.model.size):
        column = fit.X.columns[fit.entries[e].column]
        count += fit.n_rows if column.columns == NULL else column.count
    return count


cdef inline Py_ssize_t descent_workspace(const Fit* fit) noexcept nogil:
    cdef Py_ssize_t n_values = _count_values(fit), size = fit.model.size
    cdef Py_ssize_t workspace = (4 * fit.n_outputs + 7) * fit.stride + 3 * fit.width + 7 * size
    workspace += 3 * min(n_values, fit.X.n_entries + (fit.width - fit.X.n_sparse) * fit.n_rows) // 2
    workspace += n_values + sizeof(Shift) // sizeof(double) * fit.width if fit.n_outputs > 1 else 0
    return workspace + MOST_CHANGED * (MOST_CHANGED + 7) + lasso_workspace(MOST_CHANGED)


cdef inline double sweep_cost(const Fit* fit) noexcept nogil:
    return 2 * fit.n_outputs * fit.n_rows + 30 * fit.model.size + 2 * _count_values(fit)


cdef Fit _on_kept_rows(const Fit* fit, double** workspace) noexcept nogil:
    """Return the fit with a copy of what the model needs of those rows.

    One output's rows are scaled to a curvature of one, so that a sweep reads half as much.
    """
    cdef Fit part = fit[0]
    cdef Py_ssize_t count = fit.n_kept, k, i, e, j
    cdef Row column, line
    part.n_rows = whole_vectors(count)
    part.curvatures = take(workspace, fit.n_outputs * fit.stride)
    part.coupling = take(workspace, fit.stride)
    for k in range(fit.n_outputs):
        pick_rows(part.curvatures + k * fit.stride, fit.curvatures + k * fit.stride, fit.kept,
                  count, part.n_rows)
    pick_rows(part.coupling, fit.coupling, fit.kept, count, part.n_rows)
    cdef double* scales = take(workspace, fit.stride)
    cdef double* values
    for i in range(count):
        scales[i] = 1
        if fit.n_outputs == 1:
            scales[i], part.curvatures[i] = sqrt(part.curvatures[i]), 1
    cdef int32_t* places = <int32_t*>memset(take(workspace, fit.stride), -1, 4 * fit.stride)
    for i in range(count):
        places[fit.kept[i]] = i
    part.X.columns = <Row*>take(workspace, 3 * fit.width)
    for e in range(fit.model.size):
        part.X.columns[fit.entries[e].column].values = NULL
    for e in range(fit.model.size):
        j = fit.entries[e].column
        column = fit.X.columns[j]
        if part.X.columns[j].values != NULL:
            continue
        if column.columns == NULL:
            values = take(workspace, part.n_rows)
            line = Row(values, NULL, count)
            pick_rows(values, column.values, fit.kept, count, part.n_rows)
            for i in range(count):
                values[i] *= scales[i]
        else:
            line = take_line(workspace, column.count)
            values = <double*>line.values
            for i in range(column.count):
                k = (<int32_t*>line.columns)[line.count] = places[column.columns[i]]
                values[line.count] = column.values[i] * scales[max(k, 0)]
                line.count += k >= 0
        part.X.columns[j] = line
    return part


cdef double _weigh_column(const Fit* fit, Place entry, double** workspace) noexcept nogil:
    """Take room for its values times their curvatures. Return its own curvature."""
    cdef Row column = fit.X.columns[entry.column]
    cdef const double* c = fit.curvatures + entry.output * fit.stride
    cdef Py_ssize_t count = fit.n_rows if column.columns == NULL else column.count, place, i
    cdef double* weighted = take(workspace, count)
    cdef double result = 0
    for place in range(count):
        i = place if column.columns == NULL else column.columns[place]
        weighted[place] = c[i] * column.values[place]
        result += max(0, 1 - c[i] * fit.coupling[i]) * weighted[place] * column.values[place]
    return result


cdef Descent _new_descent(Fit* fit, double* workspace) noexcept nogil:
    cdef Py_ssize_t size = fit.model.size, table = fit.n_outputs * fit.stride, e
    cdef Descent descent
    cdef Row column
    cdef double own
    clear(workspace, 3 * table + 4 * fit.stride + 2 * size)
    descent.latest_moves, descent.earlier_moves = take(&workspace, table), take(&workspace, table)
    descent.latest_means = take(&workspace, fit.stride)
    descent.earlier_means = take(&workspace, fit.stride)
    descent.means = take(&workspace, fit.stride)
    descent.probe = take(&workspace, table + fit.stride)
    descent.latest, descent.earlier = take(&workspace, size), take(&workspace, size)
    descent.diagonal, descent.weighted = take(&workspace, size), <double**>take(&workspace, size)
    for e in range(size):
        if fit.n_outputs > 1:
            descent.weighted[e] = workspace
            own = _weigh_column(fit, fit.entries[e], &workspace)
        else:
            column = fit.X.columns[fit.entries[e].column]
            descent.weighted[e] = <double*>column.values
            own = dot(column.values, column.values, column.count)
        descent.diagonal[e] = model_curvature(fit, e, own)
    descent.workspace = workspace
    clear(fit.moves, table)
    return descent


cdef inline double _product_of(
    const Fit* fit, const Descent* descent, Py_ssize_t e, const double* moves, const double* means
) noexcept nogil:
    """What some moves of the rows add to an entry's gradient."""
    cdef Row weighted = fit.X.columns[fit.entries[e].column]
    weighted.values = descent.weighted[e]
    cdef double slope = column_dot(weighted, moves + fit.entries[e].output * fit.stride)
    return slope - column_dot(weighted, means) if fit.n_outputs > 1 else slope


cdef inline double _gradient_of(
    const Fit* fit, const Descent* descent, Py_ssize_t e
) noexcept nogil:
    return (_product_of(fit, descent, e, fit.moves, descent.means) + fit.model.gradient[e]
            + fit.extras[e] * (fit.model.end[e] - fit.model.start[e]))


cdef inline void _move_rows(
    const Fit* fit, const Descent* descent, Py_ssize_t e, double move, double* moves, double* means
) noexcept nogil:
    cdef Row column = fit.X.columns[fit.entries[e].column]
    cdef Py_ssize_t place, i
    add_column(moves + fit.entries[e].output * fit.stride, move, column)
    if move and fit.n_outputs > 1:
        for place in range(column.count):
            i = place if column.columns == NULL else column.columns[place]
            means[i] += move * descent.weighted[e][place] * fit.coupling[i]


cdef inline void _move_to(Fit* fit, Descent* descent, Py_ssize_t e, double end) noexcept nogil:
    _move_rows(fit, descent, e, end - fit.model.end[e], fit.moves, descent.means)
    descent.latest[e] += end - fit.model.end[e]
    fit.model.end[e] = end


cdef void _sweep(Fit* fit, Descent* descent) noexcept nogil:
    cdef double curvature, lasso, end, move
    cdef Py_ssize_t e
    descent.gain, descent.violation = 0, 1e-300
    for e in range(fit.model.size - 1, -1, -1):
        curvature, lasso = descent.diagonal[e], fit.model.limits[e].lasso
        end = coordinate_minimum(fit.model.end[e], _gradient_of(fit, descent, e), curvature,
                                 fit.model.limits[e])
        move = end - fit.model.end[e]
        _move_to(fit, descent, e, end)
        descent.gain += curvature * move * move
        if curvature * fabs(move) > descent.violation * lasso > 0:
            descent.violation = curvature * fabs(move) / lasso


cdef Py_ssize_t _find_most_changed(
    const Fit* fit, const Descent* descent, double cost, Py_ssize_t* found
) noexcept nogil:
    """List the entries that the last round moved most, unless their Hessian would cost a sweep."""
    cdef pair[double, Py_ssize_t]* ranks = <pair[double, Py_ssize_t]*>descent.workspace
    cdef Py_ssize_t count = 0, e, n_found = 0
    cdef double longest = cost / <double>(MOST_CHANGED * MOST_CHANGED)
    for e in range(fit.model.size):
        ranks[count].first = -descent.earlier[e] * descent.earlier[e] * descent.diagonal[e]
        ranks[count].second = e
        count += ranks[count].first < 0
    if count > MOST_CHANGED:
        nth_element(ranks, ranks + <Py_ssize_t>MOST_CHANGED, ranks + count)
    for e in range(min(count, <Py_ssize_t>MOST_CHANGED)):
        found[n_found] = ranks[e].second
        n_found += fit.X.columns[fit.entries[ranks[e].second].column].count <= longest
    sort(found, found + n_found)  # which library sorts must not matter
    return n_found


cdef int _solve_most_changed(Fit* fit, Descent* descent, double cost) except -1 nogil:
    cdef Py_ssize_t[MOST_CHANGED] found
    cdef Py_ssize_t count = _find_most_changed(fit, descent, cost, found), a, b
    cdef double* workspace = descent.workspace
    cdef double* means = descent.probe + fit.n_outputs * fit.stride
    cdef double* hessian = take(&workspace, count * count)
    cdef Limits* limits = <Limits*>(workspace + 3 * count)
    cdef Lasso few = Lasso(count, workspace, workspace + count, limits, workspace + 2 * count, 0)
    cdef Face face = new_face(count, workspace + 6 * count)
    for a in range(count):
        few.start[a], few.limits[a] = fit.model.end[found[a]], fit.model.limits[found[a]]
        few.gradient[a] = _gradient_of(fit, descent, found[a])
        hessian[a * (count + 1)] = descent.diagonal[found[a]]
        _move_rows(fit, descent, found[a], 1, descent.probe, means)
        for b in range(a):
            hessian[a * count + b] = _product_of(fit, descent, found[b], descent.probe, means)
            hessian[b * count + a] = hessian[a * count + b]
        _move_rows(fit, descent, found[a], -1, descent.probe, means)  # to exactly zero
    solve_lasso(&few, hessian, &face, 1e-2)
    descent.gain += linear_fall(&few, few.end)
    for a in range(count):
        _move_to(fit, descent, found[a], few.end[a])
    return 0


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
    if fit.n_outputs > 1:
        clear(descent.latest_means, 2 * fit.stride)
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
    if fit.n_outputs > 1:
        for i from 0 <= i < fit.n_rows by LANES:
            c = splat(-1) / maximum(load(fit.coupling + i), splat(1e-300))
            _add_terms(&plane, c * load(descent.means + i), c, load(descent.latest_means + i),
                       load(descent.earlier_means + i))
    return plane


cdef double _search_plane(Fit* fit, Descent* descent) noexcept nogil:
    """Move the coordinates that are not resting, and return about twice the gain."""
    cdef Lasso* model = &fit.model
    cdef double* latest = descent.latest
    cdef double* earlier = descent.earlier
    cdef double a = 0, b = 0, aa = 0, ab = 0, bb = 0, slope, extra
    cdef Py_ssize_t e, k, at
    cdef vec moves, further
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
            column, at = fit.X.columns[fit.entries[e].column], fit.entries[e].output * fit.stride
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
    length = lowest_along(model, earlier, decrement, descent.workspace) if decrement else 0
    along, across = length * along, length * across
    for e in range(model.size):
        earlier[e], latest[e] = latest[e] + length * earlier[e], 0
    for k in range(fit.n_outputs):
        for at from k * fit.stride <= at < k * fit.stride + fit.n_rows by LANES:
            moves = load(descent.latest_moves + at)
            further = splat(along) * moves + splat(across) * load(descent.earlier_moves + at)
            store(descent.earlier_moves + at, moves + further)
            add_to(fit.moves + at, further)
            store(descent.latest_moves + at, load(fit.moves + at))
    if fit.n_outputs > 1:
        add_scaled(descent.means, along, descent.latest_means, fit.n_rows)
        add_scaled(descent.means, across, descent.earlier_means, fit.n_rows)
    return length * decrement


cdef inline double _best_shift(const Shift* shift, double ridge, double lasso) noexcept nogil:
    cdef double up = ridge * shift.total + lasso * (shift.count - 2 * shift.n_negative)
    cdef double down = ridge * shift.total + lasso * (2 * shift.n_positive - shift.count)
    if up < 0:
        return min(shift.most, -up / (ridge * shift.count))
    return max(shift.least, -down / (ridge * shift.count)) if down > 0 else 0


cdef void _shift_classes(Fit* fit, Descent* descent) noexcept nogil:
    """Add to all of a column's coefficients what lowers their penalty most, up to a kink.

    That changes no probability. A weak penalty is then all that pulls, and sweeps would crawl.
    """
    cdef Lasso* model = &fit.model
    cdef Shift* shifts = <Shift*>descent.workspace
    cdef Shift* shift
    cdef Py_ssize_t e, j
    cdef double x
    for e in range(model.size):
        shifts[fit.entries[e].column] = Shift(0, 0, 0, 0, -INFINITY, INFINITY)
    for e in range(model.size):
        shift, x = shifts + fit.entries[e].column, model.end[e]
        shift.count, shift.total = shift.count + 1, shift.total + x
        shift.n_positive, shift.n_negative = shift.n_positive + (x > 0), shift.n_negative + (x < 0)
        shift.least = max(shift.least, model.limits[e].lower - x, -x if x > 0 else -INFINITY)
        shift.most = min(shift.most, model.limits[e].upper - x, -x if x < 0 else INFINITY)
    for e in range(model.size):
        j = fit.entries[e].column
        if shifts[j].count == fit.n_outputs:
            x = model.end[e] + _best_shift(shifts + j, fit.ridges[j], fit.limits[j].lasso)
            x = bounded(x, model.limits[e])
            descent.latest[e] += x - model.end[e]
            model.end[e] = x


cdef Py_ssize_t step_by_descent(
    Fit* whole, double* workspace, Py_ssize_t most_sweeps, double most_for_proof, double goal,
    double allowed,
) except -1 nogil:
    """Set the model's end, and return the number of sweeps.

    It is found loosely far from the optimum, and near it as closely as the proof needs.
    """
    cdef Fit fit = _on_kept_rows(whole, &workspace)
    cdef Descent descent = _new_descent(&fit, workspace)
    cdef double value = fit.loss + fit.penalty, gained = 0, gain, cost = sweep_cost(&fit)
    cdef Py_ssize_t n_sweeps = 0
    while n_sweeps < most_sweeps:
        n_sweeps += 1
        _sweep(&fit, &descent)
        if n_sweeps >= TOGETHER_FROM:
            _solve_most_changed(&fit, &descent, cost)
        if fit.n_outputs > 1:
            _shift_classes(&fit, &descent)
        gain = descent.gain + _search_plane(&fit, &descent)
        gained += gain
        let_signals_through(&whole.model.work, cost)
        if gained > goal * value:  # Eisenstat and Walker (1996)
            if not gain > gained * min(LOOSEST_SOLVE, 30 * sqrt(gained / value)):
                break
        elif not gain > LOOSEST_SOLVE * gained:
            if n_sweeps >= most_for_proof or not descent.violation * fit.penalty > allowed * value:
                break
    return n_sweeps
