# A whole `partial_fit` or prediction in one call, for a few clean rows.

cpdef enum:
    SHORTCUT_PRODUCTS = 1 << 20  # with more, Python's checks cost little, and hear Ctrl-C
    SHORTCUT_ROWS = 4096  # about where NumPy encodes labels sooner than a lookup for each


@cython.final
cdef class Shortcut:
    """It holds until a parameter or a weight is assigned, when its estimator drops it.

    `labels` maps each class to its index, and is None for a regression. `factors` are the classes'
    weights, if they have any.
    """

    cdef Trainer trainer
    cdef Undo dense_undo
    cdef bint is_single
    cdef dict labels, class_weight
    cdef list classes
    cdef cnp.ndarray factors
    cdef object seed
    cdef bint shuffles
    cdef tuple sparse_types
    cdef bint takes_arrays

    def __cinit__(self, dict fitted, labels, factors, tuple sparse_types):
        self.labels, self.factors, self.sparse_types = labels, factors, sparse_types
        self.shuffles, self.seed = fitted["shuffle"], fitted["random_state"]
        self.classes = None if labels is None else list(labels)
        require(factors is None or len(factors) == len(labels))
        stream = fitted["_stream"]
        self.trainer, self.is_single = <Trainer?>stream.learner.trainer, stream.is_single
        self.takes_arrays = "feature_names_in_" not in fitted and not stream.vocabulary
        if fitted.get("class_weight") is not None:
            self.class_weight = dict(fitted["class_weight"])

    cdef Matrix _view(self, X, Py_ssize_t n_terms):
        cdef Matrix matrix = None
        if type(X) is Matrix:
            return X
        if not self.takes_arrays:
            return None
        if cnp.PyArray_CheckExact(X):
            matrix = dense_matrix(X)
        elif type(X) in self.sparse_types:
            try:
                n_rows, n_features = X.shape
                matrix = sparse_matrix(X.data, X.indices, X.indptr, n_rows, n_features)
            except (TypeError, ValueError):
                return None
        if matrix is None or matrix.rows.n_features != n_terms or has_duplicates(matrix):
            return None
        return matrix

    cdef double _encode(self, y, Py_ssize_t n_rows, double* targets) except? 0:
        """Write the targets and then the weights. Return their sum, or 0 if any needs care."""
        cdef const double* factors = doubles(self.factors, 0)
        cdef double* weights = targets + n_rows
        cdef double total_weight = 0
        cdef Py_ssize_t i, label = 0
        for i in range(n_rows):
            if type(y) is list:
                value = y[i]
            else:
                value = cnp.PyArray_GETITEM(y, <char*>cnp.PyArray_GETPTR1(y, i))
            if self.labels is None:
                if not (isinstance(value, (float, int)) and abs(value) < 1e300):
                    return 0
                targets[i] = value
            elif not isinstance(value, (int, str, float, np.generic)):
                return 0
            else:
                index = self.labels.get(value)
                if index is None:
                    return 0
                label = (<int32_t*>targets)[i] = index
            weights[i] = 1 if factors == NULL else factors[label]
            if not weights[i]:
                return 0
            total_weight += weights[i]
        return total_weight

    cdef Undo _undo_for(self, Matrix matrix, double total_weight):
        if self.trainer.learner.has_sparse:
            return Undo(self.trainer, matrix, total_weight)
        if self.dense_undo is None:  # it has no log, so one serves every batch
            self.dense_undo = Undo(self.trainer, matrix, total_weight)
        self.dense_undo.renew()
        return self.dense_undo

    def learn(self, stream, dict fitted not None, X, y, classes):
        """Say whether the rows were learnt. If not, nothing has changed."""
        if self.class_weight is not None and self.class_weight != fitted["class_weight"]:
            return False
        if len(<dict?>stream.shown) and stream.edits():
            return False
        cdef Trainer trainer = self.trainer
        cdef const Learner* learner = &trainer.learner
        cdef Matrix matrix = self._view(X, trainer.n_terms)
        if matrix is None or is_sparse(&matrix.rows) != learner.has_sparse:
            return False
        cdef Py_ssize_t n_rows = matrix.rows.n_rows
        if not 0 < n_rows <= SHORTCUT_ROWS:
            return False
        if matrix.n_entries * learner.n_outputs > SHORTCUT_PRODUCTS:
            return False
        if not (type(y) is list or (cnp.PyArray_CheckExact(y) and (<cnp.ndarray>y).ndim == 1)):
            return False
        if len(y) != n_rows:
            return False
        if cnp.PyArray_CheckExact(classes):
            classes = classes.tolist()
        if classes is not None and (type(classes) is not list or classes != self.classes):
            return False
        cdef double[3] lone
        cdef Scratch per_row = new_scratch(3 * n_rows) if n_rows > 1 else None
        cdef double* targets = per_row.data if n_rows > 1 else lone
        cdef double total_weight = self._encode(y, n_rows, targets)
        if not total_weight:
            return False
        cdef Walk walk = trainer._walk(matrix)
        walk.count, walk.targets = n_rows, targets
        if self.factors is not None:
            walk.weights = targets + n_rows
        cdef int64_t* order = <int64_t*>(targets + 2 * n_rows)
        cdef Py_ssize_t i
        for i in range(n_rows):
            order[i] = i
        if n_rows > 1 and self.shuffles:
            if type(self.seed) is not int:  # each call must draw one
                return False
            permute(order, n_rows, self.seed, <uint64_t>learner.clock.steps)
        walk.order = order
        cdef Undo undo = None
        if n_rows > 1 or is_automatic(learner):  # others refuse a row before they change a thing
            undo = self._undo_for(matrix, total_weight)
        cdef double divisor = min(learner.rule.batch_size, n_rows) or total_weight
        if not trainer._run(matrix, &walk, divisor, undo, None):
            if undo is not None:
                undo.restore()
            return False
        stream.shown = {}
        if self.is_single and item_size(&matrix.rows) != sizeof(float):
            stream.is_single = self.is_single = False
        if learner.rule.kind < SIGMOID:
            fitted["mistake_curve_"], total_weight = [<Py_ssize_t>trainer._total(MISTAKES)], n_rows
        fitted["loss_curve_"] = [trainer._total(LOSS) / total_weight]
        fitted["t_"] += n_rows
        return True

    cdef object _predict(self, X, Link link, classes):
        cdef const Learner* learner = &self.trainer.learner
        cdef Matrix matrix = dense_matrix(X)
        cdef Py_ssize_t n_terms = self.trainer.n_terms
        if matrix is None or matrix.rows.n_features != n_terms:
            return None
        if (
            matrix.rows.n_rows > 1 or learner.has_sparse or learner.n_outputs > LONE_OUTPUTS
            or learner.n_outputs * n_terms > LONE_FEATURES
        ):
            coef, intercept = self.trainer.weights(None, True, self.is_single)
            return predict_small(X, coef, intercept, link, classes)
        cdef double[LONE_FEATURES] coefs
        cdef double[LONE_OUTPUTS] intercepts
        cdef Rows model = float_rows(coefs, learner.n_outputs, n_terms, n_terms, self.is_single)
        cdef Rows column = float_rows(intercepts, learner.n_outputs, 1, 1, self.is_single)
        if self.is_single:
            read_weights(learner, True, NULL, NULL, n_terms, <float*>coefs, <float*>intercepts)
        else:
            read_weights(learner, True, NULL, NULL, n_terms, <double*>coefs, <double*>intercepts)
        return predict_lone(&matrix.rows, &model, &column, link, classes)


def predict_plain(dict fitted not None, X, int link, classes):
    """`predict_small` from an estimator's attributes, if it takes arrays as they are."""
    if not cnp.PyArray_CheckExact(X):
        return None
    stream = fitted.get("_stream")
    cdef Shortcut shortcut = None if stream is None else stream.shortcut
    if shortcut is not None and shortcut.takes_arrays and not len(<dict?>stream.shown):
        return shortcut._predict(X, <Link>link, classes)
    if "feature_names_in_" in fitted or "_encoding" in fitted:
        return None
    if stream is not None and stream.vocabulary is not None:
        return None
    return predict_small(X, fitted.get("coef_"), fitted.get("intercept_"), <Link>link, classes)
