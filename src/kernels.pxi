# Every kernel, in dependency order. Each instruction set's stub includes this file.

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport INFINITY, NAN, copysign, exp, expm1, fabs, fabsf, isnan, log, pow, sqrt
from libc.stdint cimport (
    INT32_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy, memmove, memset
from libcpp.algorithm cimport lower_bound, min_element, nth_element, sort, unique
from libcpp.atomic cimport atomic
from libcpp.utility cimport pair

from core.activation cimport *
from core.fetch cimport *
from core.lines cimport *
from core.simd cimport *
from loss.cross_entropy cimport *
from loss.squared_error cimport *
from loss.terms cimport *
from matrix.rows cimport *

import numpy as np

cnp.import_array()

include "core/arrays.pxi"
include "core/products.pxi"
include "core/team.pxi"
include "core/weights.pxi"
include "loss/loss.pxi"
include "matrix/view.pxi"
include "matrix/copies.pxi"
include "matrix/transpose.pxi"
include "matrix/model.pxi"
include "matrix/blocks.pxi"
include "matrix/dense.pxi"
include "matrix/float32.pxi"
include "matrix/csr.pxi"
include "matrix/products.pxi"
include "algebra/vectors.pxi"
include "algebra/centring.pxi"
include "algebra/cholesky.pxi"
include "algebra/updates.pxi"
include "algebra/hessian.pxi"
include "solver/penalty.pxi"
include "solver/scales.pxi"
include "solver/gap.pxi"
include "solver/penalty_table.pxi"
include "solver/lasso.pxi"
include "solver/loop.pxi"
include "solver/method_loop.pxi"
include "dual/state.pxi"
include "dual/steps.pxi"
include "dual/slices.pxi"
include "dual/dense.pxi"
include "dual/proof.pxi"
include "batch/functions.pxi"
include "batch/predict.pxi"
include "batch/sampling.pxi"
include "batch/pruned.pxi"
include "batch/labels.pxi"
include "batch/loss.pxi"
include "batch/hessian_product.pxi"
include "batch/moments.pxi"
include "batch/extents.pxi"
include "batch/gram.pxi"
include "batch/bordered.pxi"
include "newton/fit.pxi"
include "newton/products.pxi"
include "newton/curvature.pxi"
include "newton/working_set.pxi"
include "newton/factored.pxi"
include "newton/descent.pxi"
include "newton/curved_rows.pxi"
include "newton/cg.pxi"
include "newton/screening.pxi"
include "newton/proof.pxi"
include "newton/corrector.pxi"
include "newton/information.pxi"
include "newton/layout.pxi"
include "newton/newton.pxi"
include "newton/single.pxi"
include "newton/path.pxi"
include "newton/series.pxi"
include "online/shuffle.pxi"
include "online/rule.pxi"
include "online/learner.pxi"
include "online/columns.pxi"
include "online/averaging.pxi"
include "online/walk.pxi"
include "online/penalties.pxi"
include "online/mistakes.pxi"
include "online/sketch.pxi"
include "online/perceptron.pxi"
include "online/neuron.pxi"
include "online/dense_rates.pxi"
include "online/sparse_rates.pxi"
include "online/automatic.pxi"
include "online/reading.pxi"
include "online/train.pxi"
include "online/undo.pxi"
include "online/shortcut.pxi"
