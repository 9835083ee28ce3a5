"""As glmnet.R, for adelie, which needs an environment of its own: python adelie_path.py FOLDER."""

import os
import sys
from pathlib import Path

import adelie
import numpy as np
from scipy.io import mmread

folder, n_threads = Path(sys.argv[1]), os.cpu_count()
y, Cs = np.fromfile(folder / "y"), np.fromfile(folder / "Cs")
if (folder / "X.mtx").exists():
    X = adelie.matrix.sparse(mmread(folder / "X.mtx").tocsc(), n_threads=n_threads)
else:
    columns = np.asfortranarray(np.fromfile(folder / "X").reshape(len(y), -1))
    X = adelie.matrix.dense(columns, n_threads=n_threads)
options = {"lmda_path": 1 / (len(y) * Cs), "early_exit": False, "progress_bar": False}
for request in sys.stdin:
    if request == "fit\n":
        fit = adelie.grpnet(X, adelie.glm.binomial(y), n_threads=n_threads, **options)
    else:
        np.column_stack([fit.intercepts, fit.betas.toarray()]).tofile(folder / "path")
    print("done", flush=True)
