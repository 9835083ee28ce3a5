# Many fits in turn, without the GIL and in the same memory.
#
# Each starts from the mean of those before it. That is the pooled fit for resamples and groups, the
# fit without the candidate for a scan, and about zero for fits that have nothing in common.
# A scan's first step also takes the last fit's Hessian, in which only the candidate's line is new.

cpdef enum Outcome:
    UNPROVEN = -1  # the general solver must make this fit
    PROVEN = -2
    WEIGHTLESS = -3  # any other outcome is the only class that has weight

cdef double POOR_START = 1.2  # times the loss with no coefficients; a step usually gains that
cdef double STILL = 1e-6  # a drift that leaves the standard errors six digits


cdef struct PerFit:
    const char* data  # NULL if there is none
    Py_ssize_t step  # in bytes; zero if all the fits share it


cdef PerFit _per_fit(cnp.ndarray lines, int dtype, Py_ssize_t n_fits, Py_ssize_t n_rows) except *:
    if lines is None:
        return PerFit(NULL, 0)
    require(lines.ndim == 2 and lines.shape[0] in (1, n_fits) and lines.shape[1] == n_rows)
    cdef Py_ssize_t step = n_rows * cnp.PyArray_ITEMSIZE(lines) * (lines.shape[0] > 1)
    return PerFit(<char*>elements(lines, dtype, 0, False), step)


cdef inline const double* _line(PerFit lines, Py_ssize_t number) noexcept nogil:
    return <const double*>(lines.data + number * lines.step)


cdef struct Task:
    const Rows* X
    bint is_same  # as the last one's copy
    const int32_t* rows  # NULL for all
    Py_ssize_t n_rows
    double budget
    # Per row of X.
    const void* targets
    const double* weights  # which count any trials
    const double* offsets
    const double* trials
    bint are_shared  # those four, by all the fits
    const double* candidate  # one more column, in which NaN leaves a row out


cdef struct Information:
    # What standard errors need of each fit. The last two are written only for sampling weights.
    double* hessians
    double* centres
    double* scatters
    double* n_rows  # `fewest_rows`


@cython.final
cdef class Series(Newton):
    """`class_weights` has one per class, or is empty for balanced ones, or None.

    `is_scaled` is None, or marks the columns whose penalty each fit scales by their spread.
    The floor is a share of the loss of guessing. Unless `is_copy_shared`, each fit makes its own.
    """

    cdef Py_ssize_t n_classes, n_features, most_steps, n_pooled
    cdef double floor_share, unit
    cdef bint is_copy_shared, has_copy, is_balanced
    cdef bint has_rows  # the fit holds the targets, weights and offsets that all the fits share
    cdef bint has_hessian  # the workspace holds the last fit's, and the fit its curvatures
    cdef cnp.ndarray class_weights, is_scaled
    cdef const double* factors  # their values
    cdef atomic[int32_t]* is_abandoned
    cdef Scratch tables
    cdef double* pooled  # the mean of the parameters, with each intercept less its prior
    cdef double* start
    cdef double* totals  # of each class's weights
    cdef double* priors
    cdef double* scales
    cdef const uint8_t* scaled_columns

    def __cinit__(
        self, Py_ssize_t n_classes, Py_ssize_t n_features, bint has_shares,
        PenaltyTable penalty not None, bint fit_intercept, cnp.ndarray class_weights,
        cnp.ndarray is_scaled, bint is_copy_shared, Py_ssize_t most_steps, double goal,
        double allowed, double floor_share,
    ):
        require(n_classes >= 2 and 0 < n_features < INT32_MAX)
        require(not has_shares or (n_classes == 2 and class_weights is None))
        cdef Py_ssize_t count = n_classes if n_classes > 2 else 1, size = count * (n_features + 1)
        self.equip(count, n_features, penalty, fit_intercept, Team(None, int), goal, allowed)
        self.X, self.is_copy_shared = Transpose(), is_copy_shared
        self.fit.kind = SHARES if has_shares else CROSS_ENTROPY
        self.n_classes, self.n_features, self.most_steps = n_classes, n_features, most_steps
        self.class_weights, self.floor_share = class_weights, floor_share
        self.is_balanced = class_weights is not None and not class_weights.size
        self.factors = doubles(class_weights, 0 if self.is_balanced else n_classes)
        self.is_scaled = is_scaled
        self.scaled_columns = <uint8_t*>elements(is_scaled, cnp.NPY_BOOL, n_features, False)
        self.tables = new_scratch(2 * size + 2 * n_classes + n_features)
        cdef double* workspace = self.tables.data
        clear(workspace, size)
        self.pooled, self.start = take(&workspace, size), take(&workspace, size)
        self.totals, self.priors = take(&workspace, n_classes), take(&workspace, n_classes)
        self.scales = workspace

    def run(
        self, list tables not None, tuple groups, tuple per_row not None,
        cnp.ndarray budgets not None, cnp.ndarray is_abandoned not None, tuple out not None,
    ):
        """Make a fit for each of `budgets`, unless that is NaN, until some thread `is_abandoned`.

        `groups` is None, or row numbers and where each fit's start among them. `per_row` has the
        arrays of a `Task`, of shape (n_fits or 1, n_rows). `out` has a leading axis for each of:
        the outcomes, the steps, (gap, bound), the parameters, and any `Information`.
        """
        cdef Py_ssize_t n_fits = budgets.size, size = self.fit.n_outputs * (self.n_features + 1)
        cdef Py_ssize_t n_tables = len(tables), number
        require(n_tables in (1, n_fits) and n_fits > 0 and per_row[0] is not None)
        cdef Scratch views = new_scratch(n_tables)
        cdef const Rows** X = <const Rows**>views.data
        for number in range(n_tables):
            X[number] = &(<Matrix?>tables[number]).rows
            if per_row[4] is not None and self.n_features == 1:  # a candidate alone takes its place
                require(X[number].n_features == 1 and not is_sparse(X[number]))
            else:
                require(X[number].n_features + (per_row[4] is not None) == self.n_features)
            require(X[number].n_rows == X[0].n_rows <= INT32_MAX)
        cdef int dtype = target_type(self.fit.kind)
        cdef PerFit[5] lines
        for number in range(5):
            lines[number] = _per_fit(per_row[number], cnp.NPY_FLOAT64 if number else dtype, n_fits,
                                     X[0].n_rows)
        cdef const int32_t* rows = NULL
        cdef const int32_t* starts = NULL
        if groups is not None:
            starts = int32s(groups[1], n_fits + 1)
            rows = int32s(groups[0], starts[n_fits])
        cdef const double* allowances = doubles(budgets, n_fits)
        self.is_abandoned = <atomic[int32_t]*>elements(is_abandoned, cnp.NPY_INT32, 1, 1)
        cdef int32_t* outcomes = <int32_t*>elements(out[0], cnp.NPY_INT32, n_fits, True)
        cdef int32_t* n_steps = <int32_t*>elements(out[1], cnp.NPY_INT32, n_fits, True)
        cdef double* distances = writable_doubles(out[2], 2 * n_fits)
        cdef double* parameters = writable_doubles(out[3], n_fits * size)
        cdef Information information = Information(
            writable_doubles(out[4], n_fits * size * size),
            writable_doubles(out[5], n_fits * self.n_features + n_fits),
            writable_doubles(out[6], n_fits * size * size), writable_doubles(out[7], n_fits),
        )
        require(len({each is None for each in out[4:]}) == 1)
        require(outcomes != NULL and n_steps != NULL and distances != NULL and parameters != NULL)
        cdef Task task
        self.has_rows = False
        with nogil:
            for number in range(n_fits):
                outcomes[number] = UNPROVEN
                if isnan(allowances[number]) or self.is_stopped():
                    continue
                task = Task(X[number % n_tables], self.has_copy, NULL, X[0].n_rows,
                            allowances[number], _line(lines[0], number), _line(lines[1], number),
                            _line(lines[2], number), _line(lines[3], number),
                            not (lines[0].step or lines[1].step or lines[2].step or lines[3].step),
                            _line(lines[4], number))
                if rows != NULL:
                    task.rows = rows + starts[number]
                    task.n_rows = starts[number + 1] - starts[number]
                outcomes[number] = self._begin(&task)
                if outcomes[number] != PROVEN:
                    continue
                if self.solve(self.most_steps) != CONVERGED:
                    outcomes[number] = UNPROVEN
                    continue
                self._pool()
                self.has_hessian = self.method == BY_HESSIAN and self.face.pivot != 0
                export_parameters(&self.fit, parameters + number * size)
                n_steps[number], distances[2 * number] = self.n_steps, self.gap
                distances[2 * number + 1] = self.bound
                if information.hessians != NULL:
                    self._export_information(&task, information, number)

    cdef bint is_stopped(self) except -1 nogil:
        return self.is_abandoned.load() != 0

    cdef int _begin(self, const Task* task) except? -1 nogil:
        """Go to the start, and return the outcome that the fit will have if it converges."""
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t n_present = 0, last = 0, k
        cdef bint may_inherit = self.has_hessian and task.is_same and task.candidate != NULL
        self.has_hessian = False
        if not task.is_same:
            self.X.choose_rows(task.X, self.n_features + 1, task.rows, task.n_rows, task.weights)
            if not self.X.X.n_rows:
                return WEIGHTLESS
            self.X.fill(task.X, self.fit_intercept)
            self.has_copy = self.is_copy_shared
        cdef bint has_gaps = task.candidate != NULL and self._take_candidate(task.candidate)
        self.lay_out(task.budget, 0)
        if not largest_of(fit.X.sizes, fit.width) < INFINITY:
            return UNPROVEN
        if has_gaps or not (self.has_rows and task.is_same):
            self._set_rows(task, has_gaps)
        for k in range(self.n_classes):
            if self.totals[k]:
                n_present, last = n_present + 1, k
        if n_present < 2:
            return last if n_present else WEIGHTLESS
        if n_present < self.n_classes or not 1e-100 < self.unit < 1e100:
            return UNPROVEN
        set_penalty(fit, &self.penalty, self.fit_intercept, 1 / self.unit)
        if self.scaled_columns != NULL:
            scale_penalty(fit, self.scales)
        if self._has_empty_column():
            return UNPROVEN
        self._start()
        if may_inherit and fit.is_smooth and fit.n_outputs == 1:
            replace_column(fit, fit.width - 2, self.workspace.data, &self.face)
            self.is_inherited = self.face.pivot > PIVOT_FLOOR
        return PROVEN

    cdef int _set_rows(self, const Task* task, bint has_gaps) except -1 nogil:
        """Also take any scales, which come before the class weights."""
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t i
        set_rows(fit, task.targets, task.weights, task.offsets)
        if has_gaps:
            for i in range(fit.X.n_rows):
                fit.weights[i] *= not isnan(task.candidate[fit.X.row_numbers[i]])
        if self.scaled_columns != NULL:
            self.fill_columns()
            measure_columns(&fit.X, fit.weights, self.scaled_columns, self.scales)
        self._weigh()
        self.has_rows = task.are_shared and not has_gaps and self.scaled_columns == NULL
        return 0

    cdef bint _has_empty_column(self) noexcept nogil:
        """Say whether nothing settles some coefficient, which would stay where it started."""
        cdef const Fit* fit = &self.fit
        cdef Py_ssize_t j
        for j in range(fit.width - 1):
            if is_unpenalised(fit, j) and not fit.X.sizes[j]:
                if fit.limits[j].lower < fit.limits[j].upper:
                    return True
        return False

    cdef bint _take_candidate(self, const double* candidate) noexcept nogil:
        """Put it before the ones, and say whether it may have gaps.

        A missing value repeats another, and so spoils no centring.
        """
        cdef Copy* X = &self.X.X
        cdef double* values = <double*>X.columns[X.width - 2].values
        cdef double known = 0
        cdef Py_ssize_t i
        gather_column(values, candidate, X)
        cdef bint has_gaps = isnan(largest_of(values, X.n_rows))
        if has_gaps:
            for i in range(X.n_rows - 1, -1, -1):
                known = known if isnan(values[i]) else values[i]
            for i in range(X.n_rows):
                values[i] = known if isnan(values[i]) else values[i]
        finish_column(X, X.width - 2, self.fit_intercept)
        return has_gaps

    cdef void _weigh(self) noexcept nogil:
        """Finish the rows' weights, in a unit that makes the largest 1, and set their totals."""
        cdef Fit* fit = &self.fit
        cdef double* weights = fit.weights
        cdef const double* factors = self.factors
        cdef Py_ssize_t count = fit.X.n_rows, i, k
        self._add_up_classes()
        if self.class_weights is not None:
            if self.is_balanced:
                balance_classes(self.totals, self.n_classes, self.priors)
                factors = self.priors
            for k in range(self.n_classes):
                self.totals[k] *= factors[k]
            for i in range(count):
                weights[i] *= factors[<Py_ssize_t>fit.targets[i]]
            fit.is_weighted = True
        self.unit = largest_of(weights, count)
        cdef double scale = 1 / self.unit
        if scale != 1:
            for i in range(count):
                weights[i] *= scale

    cdef void _add_up_classes(self) noexcept nogil:
        cdef Py_ssize_t count = self.n_classes, i, k
        cdef vec sums, own
        for k in range(count):
            sums = splat(0)
            for i from 0 <= i < self.fit.n_rows by LANES:
                own = weight_in_class(&self.fit, i, k)
                sums = sums + (load(self.fit.weights + i) - own if count == 2 and k == 0 else own)
            self.totals[k] = total(sums)

    cdef int _start(self) except -1 nogil:
        """At the mean of the earlier fits, unless the classes' shares alone would do better."""
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t count = fit.n_outputs, size = count * fit.width, k
        cdef double whole = 0, entropy = 0
        for k in range(self.n_classes):
            whole += self.totals[k]
        for k in range(self.n_classes):
            self.priors[k] = self.totals[k]
            entropy -= self.totals[k] / self.unit * log(self.totals[k] / whole)
        to_null_scores(fit.kind, self.priors, self.n_classes)
        whole /= self.unit
        self.floor = self.floor_share * whole * log(<double>self.n_classes)
        if count == 1:
            self.priors[0] -= dot(fit.weights, fit.offsets, fit.n_rows) / whole
        memcpy(self.start, self.pooled, size * sizeof(double))
        add_scaled(self.start + size - count, 1, self.priors, count)
        self.start_at(self.start, True)
        if self.n_pooled and not fit.loss + fit.penalty <= POOR_START * entropy:
            clear(self.start, size)
            add_scaled(self.start + size - count, 1, self.priors, count)
            self.start_at(self.start, True)
        return 0

    cdef void _pool(self) noexcept nogil:
        cdef Py_ssize_t count = self.fit.n_outputs, size = count * self.fit.width, e
        export_lines(&self.fit, self.fit.coef, count, self.start)
        add_scaled(self.start + size - count, -1, self.priors, count)
        self.n_pooled += 1
        for e in range(size):
            self.pooled[e] += (self.start[e] - self.pooled[e]) / self.n_pooled

    cdef const double* _sampling_weights(self, const Task* task) noexcept nogil:
        """Return the weights apart from any trials, or NULL if they are counts."""
        cdef Fit* fit = &self.fit
        cdef double* weights = fit.predicted  # which no step will read again
        cdef Py_ssize_t i
        if not fit.is_weighted:
            return NULL
        for i in range(fit.n_rows):
            weights[i] = self.unit * fit.weights[i]
            if weights[i] and task.trials != NULL:
                weights[i] /= task.trials[fit.X.row_numbers[i]]
        if self.class_weights is None and not count_fractions(weights, fit.n_rows):
            return NULL
        return weights

    cdef int _export_information(
        self, const Task* task, Information out, Py_ssize_t number
    ) except -1 nogil:
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t size = fit.n_outputs * fit.width, at = number * size * size
        self.evaluate_iterate()
        if not (fit.is_smooth and self.method == BY_HESSIAN and self.drift <= STILL):
            take_curvatures(fit, False)
            choose_all(fit)
            take_hessian(fit, self.reserve_hessian(), &self.face)
            factor_face(&self.face, &fit.model, self.workspace.data)
        export_hessian(fit, self.workspace.data, self.unit, out.hessians + at)
        export_lines(fit, fit.X.centre, 1, out.centres + number * fit.width)
        cdef const double* weights = self._sampling_weights(task)
        if weights != NULL:
            out.n_rows[number] = fewest_rows(fit, &self.face, weights)
            sum_scatter(fit, self.workspace.data)
            self.has_hessian = False
            export_hessian(fit, self.workspace.data, self.unit * self.unit, out.scatters + at)
        return 0
