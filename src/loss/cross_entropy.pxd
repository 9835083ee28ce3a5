# The cross-entropy: its link, value, gradient, curvature and conjugate.
#
# Two classes have one score, the log-odds of the second. More have a score each, a stride apart.
# Unless it says otherwise, a function takes one vector of rows.

from libc.math cimport INFINITY, log
from core.activation cimport highest_score, log_softmax, sigmoid, softmax, softplus
from core.lines cimport whole_vectors
from core.simd cimport (
    LANES, exp_nonpositive, load, log1p_nonnegative, magnitude, maximum, minimum, multiply_add,
    splat, store, total, vec, where,
)
from loss.terms cimport ClassTargets, DualTerms, RowTerms


# The link, between scores and probabilities.

cdef inline void to_probabilities(
    double* scores, Py_ssize_t stride, Py_ssize_t n_outputs, bint logarithm
) noexcept nogil:
    """Replace the scores by each class's probability. One output needs room for two."""
    cdef vec z = load(scores)
    if n_outputs == 1:
        store(scores, -softplus(z) if logarithm else sigmoid(-z))
        store(scores + stride, -softplus(-z) if logarithm else sigmoid(z))
    elif logarithm:
        log_softmax(scores, stride, n_outputs)
    else:
        softmax(scores, stride, n_outputs)


cdef inline double row_probabilities(double* scores, Py_ssize_t n_classes) noexcept nogil:
    """Do the same for one row, whose scores lie side by side. Return their log-sum-exp."""
    cdef Py_ssize_t k
    for k in range(n_classes, whole_vectors(n_classes)):
        scores[k] = -INFINITY
    cdef vec lanes = highest_score(scores, LANES, whole_vectors(n_classes) // LANES)
    cdef double highest = lanes[0]
    for k in range(1, LANES):
        highest = max(highest, lanes[k])
    lanes = splat(0)
    for k from 0 <= k < n_classes by LANES:
        store(scores + k, exp_nonpositive(load(scores + k) - splat(highest)))
        lanes = lanes + load(scores + k)
    cdef double mass = total(lanes)
    for k from 0 <= k < n_classes by LANES:
        store(scores + k, load(scores + k) * splat(1 / mass))
    return highest + log1p_nonnegative(splat(mass - 1))[0]


cdef inline void to_log_odds(double* totals, Py_ssize_t n_classes) noexcept nogil:
    """Replace each class's total weight by the scores that predict those shares."""
    cdef double mean = 0
    cdef Py_ssize_t k
    for k in range(n_classes):
        totals[k] = log(totals[k])
        mean += totals[k] / n_classes
    if n_classes == 2:
        totals[0] = totals[1] - totals[0]
    else:
        for k in range(n_classes):
            totals[k] -= mean


# The value and the gradient.

cdef inline RowTerms binary_terms(vec scores, vec labels) noexcept nogil:
    cdef vec sign = splat(1) - (labels + labels)
    cdef vec wrongness = sign * scores
    cdef vec tail = exp_nonpositive(-magnitude(scores))
    cdef vec larger = splat(1) / (splat(1) + tail)
    cdef RowTerms terms
    terms.residual = where(wrongness < splat(0), sign * tail, sign) * larger
    terms.loss, terms.excess = maximum(splat(0), wrongness), tail
    terms.curvature = tail * larger * larger
    return terms


cdef inline RowTerms binomial_terms(vec scores, vec shares) noexcept nogil:
    """For rows of which a share is positive, and the rest negative."""
    cdef RowTerms terms = binary_terms(scores, splat(0)), positive = binary_terms(scores, splat(1))
    terms.loss = (splat(1) - shares) * terms.loss + shares * positive.loss
    terms.residual = (splat(1) - shares) * terms.residual + shares * positive.residual
    return terms


cdef inline vec class_share(ClassTargets targets, Py_ssize_t k) noexcept nogil:
    if targets.shares == NULL:
        return where(targets.labels == splat(k), splat(1), splat(0))
    return load(targets.shares + k * targets.stride)


cdef inline RowTerms multinomial_residuals(
    double* scores, Py_ssize_t stride, Py_ssize_t n_classes, ClassTargets targets, vec weights
) noexcept nogil:
    """Replace scores by weighted residuals, p - y.

    The other classes' mass is summed apart from the likeliest's, so that the loss and residual of
    a confident row are not the rounding error of 1 - p.
    """
    cdef vec highest = highest_score(scores, stride, n_classes), one = splat(1), zero = splat(0)
    cdef vec deficit = zero, others = zero, mass = zero, pairs = zero, gap, term, share
    cdef Py_ssize_t k
    for k in range(n_classes):
        gap = load(scores + k * stride) - highest
        term = exp_nonpositive(gap)
        store(scores + k * stride, term)
        deficit = multiply_add(class_share(targets, k), gap, deficit)
        others = others + where(term < one, term, zero)
        pairs = multiply_add(term, mass, pairs)
        mass = mass + term
    # Any that tie with the likeliest count among the others.
    others = where(mass - others < splat(1.5), others, mass - one)
    cdef vec inverse = one / mass, rest = others * inverse
    for k in range(n_classes):
        term, share = load(scores + k * stride), class_share(targets, k)
        store(scores + k * stride,
              weights * where(term < one, term * inverse - share, (one - share) - rest))
    cdef RowTerms terms
    terms.loss, terms.excess = -deficit, others
    terms.curvature = pairs * inverse * inverse
    return terms


cdef inline RowTerms row_residuals(
    double* scores, Py_ssize_t n_classes, Py_ssize_t label
) noexcept nogil:
    """Do the same for one row of weight one, as `row_probabilities` takes it."""
    cdef double own = scores[label]
    cdef double loss = row_probabilities(scores, n_classes) - own
    cdef vec variances = splat(0)
    cdef Py_ssize_t k
    for k from 0 <= k < n_classes by LANES:
        variances = multiply_add(load(scores + k), splat(1) - load(scores + k), variances)
    scores[label] -= 1
    cdef RowTerms terms
    terms.loss, terms.excess, terms.curvature = splat(loss), splat(0), splat(total(variances) / 2)
    return terms


# The curvature. A row's Hessian in several scores is diag(p) - outer(p, p).

cdef inline vec unlikely_mass(
    const double* p, Py_ssize_t stride, Py_ssize_t n_classes
) noexcept nogil:
    """Sum the probabilities of all the classes but any that is likely."""
    cdef vec mass = splat(0)
    cdef Py_ssize_t k
    for k from 0 <= k < n_classes * stride by stride:
        mass = mass + where(splat(0.75) < load(p + k), splat(0), load(p + k))
    return mass


cdef inline vec complement(vec p, vec unlikely) noexcept nogil:
    """Return 1 - p, which for a likely class a subtraction would leave as rounding error."""
    return where(splat(0.75) < p, unlikely, splat(1) - p)


cdef inline void multinomial_curvatures(
    double* scores, Py_ssize_t stride, Py_ssize_t n_classes, vec weights
) noexcept nogil:
    """Replace the scores by the weighted diagonal."""
    softmax(scores, stride, n_classes)
    cdef vec unlikely = unlikely_mass(scores, stride, n_classes)
    cdef Py_ssize_t k
    for k from 0 <= k < n_classes * stride by stride:
        store(scores + k, weights * load(scores + k) * complement(load(scores + k), unlikely))


cdef inline vec predicted_residual(
    vec residual, vec predicted, vec own_weight, vec other_weight
) noexcept nogil:
    """Limit what a step's model predicts, so that no probability falls below a tenth of itself.

    The weights are those that the labels give to this class, and to the others.
    """
    cdef vec share = splat(0.1)
    cdef vec lowest = share * (own_weight + residual) - own_weight
    cdef vec highest = other_weight - share * (other_weight - residual)
    return minimum(maximum(predicted, lowest), highest)


cdef inline vec secant_mass(vec mass, vec predicted) noexcept nogil:
    """Return the slope of exp between two weighted probabilities: their logarithmic mean.

    In a Hessian, it takes the place of the first. Were the second the optimum's, one Newton step
    would reach it, where the tangent throws a row on a tail from side to side.
    """
    cdef vec low = maximum(minimum(mass, predicted), splat(1e-100))  # so that a ratio is finite
    cdef vec rise = maximum(magnitude(mass - predicted) / low, splat(1e-16))
    return low * rise / log1p_nonnegative(rise)


cdef inline vec binary_secant(vec scores, vec targets, vec weights, vec predicted) noexcept nogil:
    """Return the weighted curvature toward a `predicted_residual`."""
    cdef vec positive = weights * targets, negative = weights * (splat(1) - targets)
    positive = secant_mass(weights * sigmoid(scores), positive + predicted)
    negative = secant_mass(weights * sigmoid(-scores), negative - predicted)
    return positive * negative / (positive + negative)


cdef inline vec _damped_margin(vec margin, vec damping) noexcept nogil:
    cdef vec one = splat(1)
    cdef vec odds = exp_nonpositive(-margin) + damping / ((one + margin) * (one + margin))
    return log1p_nonnegative(one / maximum(minimum(odds, one), splat(1e-300)) - one)


cdef inline void damp_scores(
    double* scores, Py_ssize_t stride, Py_ssize_t n_outputs, vec damping
) noexcept nogil:
    """Give scores the curvature of a barrier too.

    Each class's odds against the likeliest gain damping / (1 + margin)**2, up to even odds.
    """
    cdef vec highest = highest_score(scores, stride, n_outputs)
    cdef Py_ssize_t k
    if n_outputs == 1:  # curvature is the same on both sides
        store(scores, _damped_margin(magnitude(highest), damping))
        return
    for k in range(n_outputs):
        store(scores + k * stride, -_damped_margin(highest - load(scores + k * stride), damping))


# The conjugate, which is the negative entropy of some probabilities q. The gap in Fenchel's
# inequality is then KL(q, p), which is at most the sum of (q - p)**2 / p.
#
# Moves u predict q = p (1 + u - p @ u). No ratio (q - p) / p may be below `lowest`.

cdef inline DualTerms binary_conjugate(vec scores, vec moves, vec lowest) noexcept nogil:
    cdef vec p = sigmoid(scores), rest = sigmoid(-scores)
    cdef DualTerms dual
    moves = minimum(maximum(moves, lowest / rest), -lowest / p)
    dual.change = p * rest * moves
    dual.divergence = dual.change * moves
    return dual


cdef inline vec multinomial_conjugate(
    double* scores, double* moves, Py_ssize_t stride, Py_ssize_t n_classes, vec weights, vec lowest
) noexcept nogil:
    """Replace the moves by the weighted changes, and return the weighted divergence."""
    cdef vec highest = highest_score(scores, stride, n_classes), zero = splat(0)
    cdef vec top = zero, mean = zero, excess = zero, divergence = zero, ratio, change
    cdef Py_ssize_t k
    # Moves are taken less the likeliest class's, or a confident row's would be rounding error.
    for k from 0 <= k < n_classes * stride by stride:
        top = where(load(scores + k) == highest, load(moves + k), top)
    softmax(scores, stride, n_classes)
    for k from 0 <= k < n_classes * stride by stride:
        mean = multiply_add(load(scores + k), load(moves + k) - top, mean)
    for k from 0 <= k < n_classes * stride by stride:
        ratio = (load(moves + k) - top) - mean
        excess = multiply_add(load(scores + k), maximum(zero, lowest - ratio), excess)
        store(moves + k, maximum(lowest, ratio))
    cdef vec scale = splat(1) / (splat(1) + excess)  # so that the changes still sum to zero
    for k from 0 <= k < n_classes * stride by stride:
        ratio = (load(moves + k) - excess) * scale
        change = weights * load(scores + k) * ratio
        divergence = multiply_add(change, ratio, divergence)
        store(moves + k, change)
    return divergence


cdef inline vec conjugate_flatness(vec p, vec q) noexcept nogil:
    """Return one over the least that it curves in one class's probability, between two values."""
    return maximum(maximum(p, q), splat(1e-30))


cdef inline vec binary_conjugate_curvature(vec p, vec q) noexcept nogil:
    """Return that least curvature, of a class and its complement together."""
    cdef vec high = maximum(p, q), low = minimum(p, q), one = splat(1)
    return (one + high - low) / multiply_add(high, one - low, splat(1e-30))


cdef inline vec entropy(vec q) noexcept nogil:
    """Return one class's part of minus the conjugate."""
    return q * log1p_nonnegative(maximum(splat(1) - q, splat(0)) / maximum(q, splat(1e-300)))
