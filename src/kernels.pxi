# Every kernel, in dependency order. Each instruction set's stub includes this file.

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport INFINITY, copysign, fabs, isnan, pow, sqrt
from libc.stdint cimport INT32_MAX, int8_t, int16_t, int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memmove, memset

import numpy as np

cnp.import_array()

include "simd.pxi"
include "arrays.pxi"
include "products.pxi"
include "matrix.pxi"
include "copies.pxi"
include "model.pxi"
include "blocks.pxi"
include "activation.pxi"
include "functions.pxi"
include "predict.pxi"
include "cross_entropy.pxi"
include "moments.pxi"
include "sampling.pxi"
include "gram.pxi"
include "vectors.pxi"
include "pairs.pxi"
include "cholesky.pxi"
include "coordinate.pxi"
include "shuffle.pxi"
include "learner.pxi"
include "rules.pxi"
include "sketch.pxi"
include "adaptive.pxi"
include "steps.pxi"
include "walk.pxi"
include "perceptron.pxi"
include "neuron.pxi"
include "online.pxi"
