# What a batch needs to leave a learner as it found it, at the cost of the batch's own entries.

@cython.final
@cython.no_gc
cdef class Undo:
    """A copy of the learner's small tables, and either a log of its records or a copy of them."""

    cdef Trainer trainer
    cdef Scratch memory
    cdef Log log
    cdef bint has_records

    def __cinit__(self, Trainer trainer not None, Matrix X not None, double total_weight):
        cdef const Learner* learner = &trainer.learner
        cdef Py_ssize_t size = learner.sparse.stride, capacity = 0, n_copied
        if learner.has_sparse:
            capacity = X.n_entries
            self.has_records = capacity >= learner.sparse.n_columns * size or may_rewrite(
                learner, X.rows.n_rows, total_weight
            )
        if self.has_records:
            capacity = 0
        self.trainer = trainer
        n_copied = padded(self._copy(NULL, False))
        self.memory = new_scratch(n_copied + capacity * (size + 1))
        cdef double* records = self.memory.data + n_copied
        self.log = Log(records, <int32_t*>(records + capacity * size), 0, capacity,
                       learner.clock.time)
        self.renew()

    cdef void renew(self) noexcept:
        """Begin from where the learner is now. The log has room only for its first batch."""
        self.log.count = 0
        self._copy(self.memory.data, False)

    cdef Py_ssize_t _copy(self, double* kept, bint is_back) noexcept:
        """Copy the tables to `kept`, unless it is NULL, or back. Return their size."""
        cdef Trainer own = self.trainer
        cdef Py_ssize_t count = _copy_table(own.clock, kept, 0, is_back)
        count += _copy_table(own.units, kept, count, is_back)
        count += _copy_table(own.dense, kept, count, is_back)
        if self.has_records:
            count += _copy_table(own.records, kept, count, is_back)
        return count

    cpdef restore(self):
        """Go back to where the learner was."""
        cdef const Learner* learner = &self.trainer.learner
        cdef Py_ssize_t size = learner.sparse.stride, entry
        self._copy(self.memory.data, True)
        for entry in range(self.log.count - 1, -1, -1):
            memcpy(first_record(learner) + self.log.columns[entry] * size,
                   self.log.records + entry * size, size * sizeof(double))


cdef Py_ssize_t _copy_table(cnp.ndarray table, double* kept, Py_ssize_t at, bint is_back) noexcept:
    cdef Py_ssize_t size = count_elements(table)
    if is_back:
        memcpy(cnp.PyArray_DATA(table), kept + at, size * sizeof(double))
    elif kept != NULL:
        memcpy(kept + at, cnp.PyArray_DATA(table), size * sizeof(double))
    return size
