# One problem at many strengths of its penalty, by prediction and correction. See docs/solver.md.

cpdef enum:
    MOST_CORRECTIONS = 25  # steps at one strength; a fine grid takes two to four

cdef double LONGEST_RUN = 50e6  # of work in one call, after which Python reports its progress
# The ratio of two strengths, past which fresh Hessians were the quicker on pixels and on spam.
cdef double COARSE_RATIO = 2.2
# Products in the model's entries that factoring may cost. On texts, sweeps won from there.
cdef double DEAREST_FACTORING = 100

COARSE_GRID = COARSE_RATIO


@cython.final
cdef class Path(SingleFit):
    """Its penalty is that of a strength of one. Under L1 or bounds, it tries the corrector."""

    cdef Corrector corrector
    cdef Screen screen
    cdef Scratch corrector_memory, screen_memory
    cdef Scratch earlier  # the coefficients at the last strength but one
    cdef double strength, earlier_strength
    cdef double given_budget
    cdef bint is_large  # so that only the corrector is quicker than the general solver
    cdef bint has_corrector, is_correcting, has_factor
    cdef bint has_missed  # the last proof may have found a coefficient that the model lacks
    cdef double rent  # the cost of the steps that a fresh factor would have saved
    cdef double last_length  # of the corrector's last step at this strength, or zero
    cdef double age  # the most that a score has moved since the factor was begun
    cdef double work, unreported  # since the call began, and since the last look for a signal

    def begin_path(
        self, cnp.ndarray start, bint is_null, double strength, bint is_fine, bint is_large
    ):
        """Start from the optimum at some strength, or from the centred null model.

        The corrector is for a grid that `is_fine` somewhere.
        """
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t size = fit.n_outputs * fit.width
        self.given_budget, self.is_large, self.has_factor = self.budget, is_large, False
        set_penalty(fit, &self.penalty, self.fit_intercept, strength)
        self.begin(start, is_null)
        self.earlier = new_scratch(size)
        memcpy(self.earlier.data, fit.coef, size * sizeof(double))
        self.has_corrector = is_fine and not fit.is_smooth
        if self.has_corrector:
            self._equip_corrector(min(size, <Py_ssize_t>LARGEST_HESSIAN))
            strength *= self._null_strength() if is_null else 1
        self.strength = self.earlier_strength = strength

    cdef int _equip_corrector(self, Py_ssize_t capacity) except -1:
        cdef Fit* fit = &self.fit
        self.corrector_memory = new_scratch(corrector_workspace(fit, capacity))
        self.screen_memory = new_scratch(screen_workspace(fit))
        with nogil:
            self.fill_columns()
            self.corrector = new_corrector(fit, capacity, self.corrector_memory.data)
            self.screen = new_screen(fit, self.screen_memory.data)
            find_screened_gradient(fit, &self.screen)
        return 0

    cdef double _null_strength(self) noexcept:
        """Return the multiple of the penalty, at least 1, from which no coefficient would enter."""
        cdef Fit* fit = &self.fit
        cdef double factor = 1, lasso
        cdef Py_ssize_t at
        for at in range(fit.n_outputs * fit.width):
            lasso = fit.limits[at % fit.width].lasso
            if fabs(fit.gradient[at]) > factor * lasso > 0:
                factor = fabs(fit.gradient[at]) / lasso
        return factor

    def follow(
        self, cnp.ndarray strengths not None, cnp.ndarray parameters not None,
        cnp.ndarray figures not None, Py_ssize_t max_steps, observer=None,
    ):
        """Fit the first few, and return how many and the last Status, which is that of any failure.

        For each, write its parameters, and then its steps, gap, bound and value.
        """
        cdef Py_ssize_t count = strengths.size, size = self.fit.n_outputs * self.fit.width, done = 0
        cdef const double* each = doubles(strengths, count)
        cdef double* out = writable_doubles(parameters, count * size)
        cdef double* noted = writable_doubles(figures, 4 * count)
        cdef int status = CONVERGED
        require(self.earlier is not None)
        self.observer, self.work = observer, 0
        try:
            with nogil:
                while done < count and self.work < LONGEST_RUN:
                    self._turn_to(each[done])
                    status = self.solve(max_steps)
                    if status != CONVERGED:
                        break
                    export_parameters(&self.fit, out + done * size)
                    noted[0], noted[1], noted[2] = self.n_steps, self.gap, self.bound
                    noted[3] = self.fit.loss + self.fit.penalty
                    self.work += self.step_cost()
                    done, noted = done + 1, noted + 4
        finally:
            self.observer = None
            self.team.dismiss()
        return done, <Status>status

    cdef bint is_stopped(self) except -1 nogil:
        cdef double cost = self.step_cost()
        self.work += cost
        let_signals_through(&self.unreported, cost)
        return not self.unreported and SingleFit.is_stopped(self)

    # Prediction.

    cdef int _turn_to(self, double strength) except -1 nogil:
        """Take the next penalty, and move to where the last two optima point, if that is lower."""
        cdef Fit* fit = &self.fit
        cdef double ratio = self.strength / strength
        cdef double last_ratio = self.earlier_strength / self.strength
        cdef double share = min(log(ratio) / log(last_ratio), 2) if last_ratio > 1 else 0
        self.earlier_strength, self.strength = self.strength, strength
        set_penalty(fit, &self.penalty, self.fit_intercept, strength)
        cdef Penalty penalty = penalty_on(fit, fit.width - 1)
        fit.penalty = penalty_value(&penalty, fit.coef)
        self.is_correcting = self.has_corrector and ratio < COARSE_RATIO
        self.has_factor &= self.is_correcting
        if not self.has_factor:
            self.corrector.face.size = 0
        if self.is_correcting:  # by the strong rule of Tibshirani and others (2012)
            choose_entries_around(fit, &self.corrector, max(2 - ratio, NEAR_KINK))
        else:
            choose_all(fit)
        self._extrapolate(share)
        self.evaluate_iterate()
        self.reset(self.given_budget, 0 if self.is_correcting else SPARE_COST)
        self.has_missed, self.last_length = False, 0
        return 0

    cdef int _extrapolate(self, double share) except -1 nogil:
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t e
        cdef double x, change
        for e in range(fit.model.size):
            x = fit.model.start[e]
            change = share * (x - self.earlier.data[index_of(fit, fit.entries[e])])
            fit.model.end[e] = bounded(x + change, face_of(x, fit.model.limits[e]))
        memcpy(self.earlier.data, fit.coef, fit.n_outputs * fit.width * sizeof(double))
        if share > 0:
            self.largest_move = find_moves(fit)
            if self.decrease_at(1) > 0:
                self.accept(Step(1, 0))
        return 0

    # Correction.

    cdef double step_cost(self) noexcept nogil:
        if not self.is_correcting:
            return Newton.step_cost(self)
        cdef const Fit* fit = &self.fit
        cdef double size = self.corrector.face.size
        return (min(entries_cost(fit, fit.entries, fit.model.size), product_cost(fit))
                + 4 * fit.n_outputs * fit.n_rows + 0.3 * size * size)

    cdef int _take_gradient(self) except -1 nogil:
        """Set the model at the iterate, and fit its scale to the curvature along the last step."""
        cdef Fit* fit = &self.fit
        cdef Lasso* model = &fit.model
        cdef double* gradient = self.screen.found
        cdef double curvature = 0, x
        cdef Py_ssize_t e
        if self.has_missed:
            choose_entries_around(fit, &self.corrector, 1)
        find_gradient_of(fit, fit.entries, model.size, gradient)
        for e in range(model.size):
            x = fit.coef[index_of(fit, fit.entries[e])]
            curvature += (x - model.start[e]) * (gradient[e] - model.gradient[e])
            model.start[e], model.end[e], model.gradient[e] = x, x, gradient[e]
        if self.last_length == 1 and not (self.has_missed or self.corrector.was_blocked):
            curvature /= self.proposal.decrement
            if 0.5 < curvature < 2:
                self.corrector.scale *= curvature
            else:
                self.rent = INFINITY
        self.has_missed = False
        return 0

    cdef bint _correct(self) except -1 nogil:
        """Set the model's end, unless another method would be quicker."""
        cdef Fit* fit = &self.fit
        cdef Corrector* corrector = &self.corrector
        self._take_gradient()
        cdef Py_ssize_t size = corrector.face.size, e
        for e in range(fit.model.size):
            size += should_enter(fit, corrector, e)
        cdef double product = entries_cost(fit, fit.entries, fit.model.size)
        cdef double column = product / fit.model.size
        cdef double price = size * (column * (0.2 * size + 4 * fit.n_outputs) + 0.05 * size * size)
        if size > corrector.capacity or self.n_steps >= MOST_CORRECTIONS:
            return False
        if 0.05 * size * size * size > DEAREST_FACTORING * product:
            return False
        self.rent += self.step_cost() if self.n_steps >= 2 else 0
        if not self.has_factor or self.rent > price:
            begin_factor(fit, corrector)
            self.has_factor, self.rent, self.age = True, 0, 0
        admit_members(fit, corrector)
        step_by_corrector(fit, corrector)
        return largest_of(fit.model.end, fit.model.size) < INFINITY

    cdef int propose(self) except -1 nogil:
        cdef Fit* fit = &self.fit
        cdef double value = fit.loss + fit.penalty
        if self.is_correcting and not self._correct():
            self.escalate()
        if not self.is_correcting and not self.is_large:
            return Newton.propose(self)
        self.proposal = Proposal(value, value, INFINITY, 0, 0, 1, False, False)
        if self.is_correcting:
            self.largest_move = find_moves(fit)
            self.proposal.decrement = linear_fall(&fit.model, fit.model.end)
            self.proposal.noise, self.proposal.longest = LOSS_NOISE, 1
            self.proposal.may_end = True
        return 0

    cdef int accept(self, Step step) except -1 nogil:
        self.last_length = step.length
        self.age += step.length * self.largest_move
        if step.length < 1:
            self.rent = INFINITY
        return Newton.accept(self, step)

    cdef double certify(self, double enough, bint is_last) except? -1 nogil:
        if not self.is_correcting:
            return Newton.certify(self, enough, is_last)
        self.evaluate_iterate()
        find_equivalent_moves(&self.fit, &self.corrector, self.fit.predicted)
        cdef Fit view = self.fit
        view.moves, self.is_evaluated = view.predicted, False
        cdef double gap = gap_after_moves(&view, 0, &self.corrector.face, self.age,
                                          &self.screen) + self.rounding_error()
        if not gap <= enough:
            self.has_missed = True
            if gap == INFINITY:
                self.rent = INFINITY
        return gap

    cdef bint escalate(self) except -1 nogil:
        """Turn from the corrector to the methods of a single fit."""
        if not self.is_correcting:
            return False
        cdef Py_ssize_t n_steps = self.n_steps
        clear(self.fit.moves, self.fit.n_outputs * self.fit.stride)
        self.evaluate_iterate()
        self.reset(self.given_budget, SPARE_COST)
        self.is_correcting, self.has_factor, self.n_steps = False, False, n_steps
        return True
