# One fit, which Python may watch step by step.

cdef inline Py_ssize_t _number_of(const Fit* fit, Place entry) noexcept nogil:
    return entry.output * fit.width + fit.X.column_numbers[entry.column]


@cython.final
cdef class Newton(Solver):
    """`response` is (kind of loss, targets, weights, offsets), on all the rows of X."""

    def __cinit__(
        self, Transpose X not None, tuple response not None, Py_ssize_t n_outputs,
        PenaltyTable penalty not None, bint fit_intercept, Team team, double goal, double allowed,
        double floor, double budget,
    ):
        cdef Py_ssize_t count = X.n_given
        require(count > 0 and response[0] != LABELS and response[1] is not None)
        require(n_outputs == 1 or response[0] == CROSS_ENTROPY)
        self.equip(n_outputs, X.X.width - 1, penalty, fit_intercept, team, goal, allowed)
        self.X, self.floor, self.fit.kind = X, floor, response[0]
        cdef const void* targets = elements(response[1], target_type(self.fit.kind), count, False)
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

    @property
    def bound(self):
        """What is proven."""
        return self.excess / (self.value + self.floor) if self.is_proven else INFINITY

    def begin(self, cnp.ndarray start not None, bint is_centred):
        """Run `start_at`."""
        cdef const double* parameters = doubles(start, self.fit.n_outputs * self.fit.width)
        with nogil:
            self.start_at(parameters, is_centred)

    def advance(self, Py_ssize_t n_steps):
        """Run `step_until`."""
        with nogil:
            self.step_until(n_steps)

    def parameters(self):
        """Return them for the columns as they were given."""
        table = np.empty((self.fit.width, self.fit.n_outputs))
        export_parameters(&self.fit, writable_doubles(table, 0))
        return table

    def hessian(self):
        """End a smooth fit with the loss's last Hessian, as the fields of `Full`."""
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t size = fit.model.size, e, other, a, b
        require(fit.is_smooth and self.is_proven)
        if self.method != BY_HESSIAN:
            self.method = BY_HESSIAN
            sum_hessian(fit, self.room_for_hessian())
        triangle = np.empty(size * (size + 1) // 2)
        cdef double* out = writable_doubles(triangle, 0)
        cdef const double* hessian = self.room.data
        cdef double curvature = 0
        for e in range(size):
            for other in range(e, size):
                a, b = _number_of(fit, fit.entries[e]), _number_of(fit, fit.entries[other])
                a, b = min(a, b), max(a, b)
                out[a * size - a * (a + 1) // 2 + b] = hessian[
                    e * size + other if a != b else size * size + e
                ]
            curvature += hessian[size * size + e] if fit.entries[e].column == fit.width - 1 else 0
        centre = self._by_column(fit.X.centre, 1)[:-1, 0]
        return triangle, centre, curvature / min(fit.n_outputs, 2)

    def moments(self):
        """End a fit with the loss's last centred diagonal, as the fields of `Moments`."""
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t count = fit.n_outputs
        require(self.is_proven)
        if self.method != BY_GRADIENTS:
            self.method = BY_GRADIENTS
            lay_out_curved(&self.curved, fit, self.room.reserve(curved_room(fit)))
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
