# Threads that share out tasks too short for Python's pool, which takes 100 microseconds to wake.
#
# The leader never waits for a task that nobody has taken, so a helper that is late, or never comes,
# costs nothing. The clock decides only who runs a task, and never what it finds.

cdef double LONGEST_WAIT = 1e-3  # seconds. A helper with no task for so long leaves
cdef double RESPITE = 25e-3  # between summonses; several of the scheduler's time slices

ctypedef void (*Job)(void* work, Py_ssize_t task) noexcept nogil


cdef extern from *:
    """
    #include <chrono>
    static double seconds() {
        auto now = std::chrono::steady_clock::now().time_since_epoch();
        return std::chrono::duration<double>(now).count();
    }
    """
    double seconds() nogil


@cython.final
cdef class Team:
    """`summon(function)` starts a thread on it, and `count()` says how many may help."""

    cdef object summon, count
    cdef Job job
    cdef void* work
    cdef double next_summons
    cdef atomic[Py_ssize_t] n_summoned, n_untaken, n_unfinished
    cdef atomic[int] is_dismissed

    def __cinit__(self, summon, count):
        self.summon, self.count = summon, count

    cdef bint _take_task(self) noexcept nogil:
        cdef Py_ssize_t task = self.n_untaken.load()
        if task and self.n_untaken.compare_exchange_strong(task, task - 1):
            self.job(self.work, task)
            self.n_unfinished.fetch_sub(1)
        return task != 0

    def assist(self):
        """Take tasks while they keep coming."""
        cdef double last = seconds()
        with nogil:
            while not self.is_dismissed.load() and seconds() < last + LONGEST_WAIT:
                if self._take_task():
                    last = seconds()
            self.n_summoned.fetch_sub(1)

    cdef int _summon(self, Py_ssize_t most) except -1 with gil:
        self.is_dismissed.store(False)
        for _ in range(min(most, self.count()) - self.n_summoned.load()):
            self.n_summoned.fetch_add(1)
            self.summon(self.assist)
        return 0

    cdef int run(self, Job job, void* work, Py_ssize_t n_tasks) except -1 nogil:
        """Call job(work, task) for each task. Only a summons can fail, before any has begun."""
        if n_tasks == 1:
            job(work, 0)
            return 0
        cdef double start = seconds()
        if start > self.next_summons and self.n_summoned.load() < n_tasks - 1:
            self.next_summons = start + RESPITE
            self._summon(n_tasks - 1)
        self.job, self.work = job, work
        self.n_unfinished.store(n_tasks - 1)
        self.n_untaken.store(n_tasks - 1)
        job(work, 0)
        while self._take_task():
            pass
        cdef double late = 2 * seconds() - start + LONGEST_WAIT
        while self.n_unfinished.load():
            if seconds() > late:  # a helper has lost its core, and will again
                self.dismiss()
                self.next_summons = late + RESPITE
        return 0

    cdef inline void dismiss(self) noexcept nogil:
        self.is_dismissed.store(True)
        self.next_summons = 0


cdef struct Range:
    Py_ssize_t start
    Py_ssize_t stop


cdef inline Range share_of(Py_ssize_t length, Py_ssize_t task, Py_ssize_t n_tasks) noexcept nogil:
    """One task's part of a range. It starts on a padded boundary."""
    return Range(min(length, padded(length * task // n_tasks)),
                 min(length, padded(length * (task + 1) // n_tasks)))
