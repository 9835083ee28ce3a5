# A per-sample rule's settings, and the schedules that follow from them.

cpdef enum RuleKind:  # pickles freeze its order
    PERCEPTRON  # one unit per output, each its class against the rest
    ARGMAX_PERCEPTRON
    SIGMOID
    SOFTMAX
    LINEAR


cdef struct Rule:  # Python's `Rule` explains the fields
    RuleKind kind
    double rate, power, l2, l1, intercept_rate, average_from, memory
    Py_ssize_t batch_size
    bint zero_is_positive


cdef inline double _rate_at(const Rule* rule, double step) noexcept nogil:
    return rule.rate / pow(step, rule.power) if rule.power else rule.rate


cdef inline double _average_weight_at(const Rule* rule, double step) noexcept nogil:
    if step < rule.average_from:
        return 0
    # The automatic rate starts boldly, so its late steps must outweigh its early ones.
    return (step * step) * (step * step) if rule.rate == 0 else 1


def schedule(Rule rule, double step):
    """Return the textbook rate at a step, counted from 1, and that step's weight in the average."""
    return _rate_at(&rule, step), _average_weight_at(&rule, step)
