# One fit, which Python may watch step by step.

cdef class SingleFit(Newton):
    """`response` is (kind of loss, targets, weights, offsets), on all the rows of X."""

    cdef object observer

    def __cinit__(
        self, Transpose X not None, tuple response not None, Py_ssize_t n_outputs,
        PenaltyTable penalty not None, bint fit_intercept, Team team, double goal, double allowed,
        double floor, double budget,
    ):
        cdef Py_ssize_t count = X.n_given
        require(count > 0 and response[0] != LABELS and response[1] is not None)
        self.equip(n_outputs, X.X.width - 1, penalty, fit_intercept, team, goal, allowed)
        self.X, self.floor, self.fit.kind = X, floor, response[0]
        cdef const void* targets = view_targets(self.fit.kind, response[1], count, n_outputs)
        cdef const double* weights = doubles(response[2], count)
        cdef const double* offsets = doubles(response[3], count)
        with nogil:
            self.lay_out(budget, SPARE_COST)
            set_penalty(&self.fit, &self.penalty, fit_intercept, 1)
            set_rows(&self.fit, targets, weights, offsets)

    @property
    def value(self):
        """The objective."""
        return self.fit.loss + self.fit.penalty

    def begin(self, cnp.ndarray start not None, bint is_centred):
        """Run `start_at`."""
        cdef const double* parameters = doubles(start, self.fit.n_outputs * self.fit.width)
        with nogil:
            self.start_at(parameters, is_centred)

    def run(self, Py_ssize_t max_steps, observer=None):
        """Run `solve`. The observer is called after each step, and True stops the fit."""
        cdef int status
        self.observer = observer
        try:
            with nogil:
                status = self.solve(max_steps)
        finally:
            self.observer = None
            self.team.dismiss()
        return <Status>status

    cdef bint is_stopped(self) except -1 nogil:
        if self.observer is None:
            return False
        self.team.dismiss()
        with gil:
            return self.observer()

    def parameters(self):
        """Return them for the columns as they were given."""
        table = np.empty((self.fit.width, self.fit.n_outputs))
        export_parameters(&self.fit, writable_doubles(table, 0))
        return table

    def hessian(self):
        """End a smooth fit with the loss's last Hessian, and the row about which it is taken."""
        cdef Fit* fit = &self.fit
        require(fit.is_smooth and self.proposal.may_end)
        if self.method != BY_HESSIAN:
            self.method = BY_HESSIAN
            sum_hessian(fit, self.reserve_hessian())
        matrix = np.empty((fit.model.size, fit.model.size))
        export_hessian(fit, self.workspace.data, 1, writable_doubles(matrix, 0))
        return matrix, self._by_column(fit.X.centre, 1)[:-1, 0]

    def moments(self):
        """End a fit with the loss's last centred diagonal, as the fields of `Moments`."""
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t count = fit.n_outputs
        require(self.proposal.may_end)
        if self.method != BY_CG:
            self.method = BY_CG
            lay_out_curved(&self.curved, fit, self.workspace.reserve(curved_workspace(fit)))
            keep_rows(fit, 0, 0)
        if self.curved.age > SHORT_MOVE:
            take_curved_rows(&self.curved, True)
            self.team.dismiss()
        means = self._by_column(self.curved.means, count) + self._by_column(fit.X.centre, 1)
        scatters = self._by_column(self.curved.scatters, count)
        return scatters[-1].copy(), means[:-1], scatters[:-1]

    cdef _by_column(self, const double* lines, Py_ssize_t count):
        table = np.empty((self.fit.width, count))
        export_lines(&self.fit, lines, count, writable_doubles(table, 0))
        return table
