# The penalty and its gap, for Python.

ctypedef double (*EntryFunction)(double, double, Limits) noexcept nogil


cdef double _is_resting(double x, double _, Limits limits) noexcept nogil:
    return not state_of(x, limits)


cdef double _face_lower(double x, double _, Limits limits) noexcept nogil:
    return face_of(x, limits).lower


cdef double _face_upper(double x, double _, Limits limits) noexcept nogil:
    return face_of(x, limits).upper


@cython.final
cdef class PenaltyTable:
    """`ridges`, and `limits` with the rows (lasso, lower, upper), are per column or one in all.

    Coefficients and gradients are C-ordered, of shape (n_columns, n_outputs).
    """

    cdef cnp.ndarray ridges, limits
    cdef Penalty terms  # with no shape

    def __cinit__(self, cnp.ndarray ridges not None, cnp.ndarray limits not None):
        self.ridges, self.limits = ridges, limits
        self.terms.ridges = doubles(ridges, 0)
        self.terms.limits = <const Limits*>doubles(limits, 3 * ridges.size)
        self.terms.step = ridges.size != 1

    cdef Penalty on(self, Py_ssize_t n_columns, Py_ssize_t n_outputs) except *:
        require(not self.terms.step or cnp.PyArray_SIZE(self.ridges) == n_columns)
        return Penalty(self.terms.ridges, self.terms.limits, self.terms.step, n_columns, n_outputs,
                       n_outputs, 1)

    cdef Penalty _like(self, cnp.ndarray coef) except *:
        require(coef is not None and coef.ndim == 2)
        return self.on(coef.shape[0], coef.shape[1])

    cdef cnp.ndarray _each(self, EntryFunction function, cnp.ndarray first, cnp.ndarray second):
        cdef Penalty penalty = self._like(first)
        require(second is not None)
        cdef const double* a = doubles(first, 0)
        cdef const double* b = doubles(second, cnp.PyArray_SIZE(first))
        cdef cnp.ndarray table = np.empty_like(first)
        cdef double* out = writable_doubles(table, 0)
        cdef Py_ssize_t j, at
        with nogil:
            for j in range(penalty.n_columns):
                for at in range(j * penalty.n_outputs, (j + 1) * penalty.n_outputs):
                    out[at] = function(a[at], b[at], penalty.limits[j * penalty.step])
        return table

    def value(self, cnp.ndarray coef):
        """Return both terms."""
        cdef Penalty penalty = self._like(coef)
        return penalty_value(&penalty, doubles(coef, 0))

    def lasso_change(self, old, new):
        """Return the rise in the L1 term, without the rounding error of its two values."""
        return float(self._each(lasso_change, old, new).sum())

    def least_subgradient(self, coef, gradient):
        """Return the objective's subgradient that is nearest zero."""
        return self._each(least_subgradient, coef, gradient)

    def is_resting(self, coef):
        """Return a mask of those at a bound, or at the L1 term's kink."""
        return self._each(_is_resting, coef, coef) > 0

    def face(self, signs):
        """Return the ends of the stretch on which the L1 term is linear, on these sides of zero."""
        return self._each(_face_lower, signs, signs), self._each(_face_upper, signs, signs)

    def working_set(self, cnp.ndarray coef, cnp.ndarray gradient not None, double near, n_rows):
        """Return a mask of those that `rank_for_working_set` lets move."""
        cdef Penalty penalty = self._like(coef)
        priorities, workspace = np.empty_like(coef), np.empty_like(coef)
        return priorities >= rank_for_working_set(
            &penalty, doubles(coef, 0), doubles(gradient, coef.size), near, n_rows,
            writable_doubles(priorities, 0), writable_doubles(workspace, 0),
        )

    def column_gaps(self, cnp.ndarray coef, cnp.ndarray gradient not None, cnp.ndarray errors):
        """Return each column's part of the penalty's gap."""
        cdef Penalty penalty = self._like(coef)
        cdef DualPoint dual = DualPoint(doubles(gradient, coef.size), 0, 0, INFINITY,
                                        doubles(errors, len(coef)), NULL, 0)
        gaps = np.empty(len(coef))
        penalty_gap(&penalty, doubles(coef, 0), &dual, 1, writable_doubles(gaps, 0))
        return gaps

    def duality_gap(
        self, cnp.ndarray coef, cnp.ndarray gradient not None, cnp.ndarray errors, double imbalance,
        double divergence, double value,
    ):
        """Return `duality_gap`. The arguments between the first and the last are a `DualPoint`."""
        cdef Penalty penalty = self._like(coef)
        cdef DualPoint dual = DualPoint(doubles(gradient, coef.size), imbalance, divergence,
                                        INFINITY, doubles(errors, len(coef)), NULL, 0)
        cdef const double* x = doubles(coef, 0)
        with nogil:
            value = duality_gap(&penalty, x, &dual, value)
        return value
