"""An unpenalised fit with clustered errors, against fixest and statsmodels."""

import os
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from workloads import flight_table

from fastperc import LogisticRegression
from fastperc._runtime.parallel import count_threads

RSCRIPT = os.environ.get("FIXEST_RSCRIPT", "Rscript")  # conda-forge's R need not be on the path
NUMBERS, LEVELS = ["dep_delay", "distance", "sched_arr_time"], ["hour", "carrier", "origin", "dest"]


def flights(levels, step=1):
    table = flight_table()[::step].assign(date=lambda t: 100 * t.month + t.day)
    X = table[NUMBERS].join(table[levels].astype("category"))
    return X, (table.arr_delay > 15).astype(int), table.date


def compare(duel, X, y, days, name, theirs):
    def ours():
        return LogisticRegression(C=np.inf).fit(X, y).summary(X, y, groups=days)

    with warnings.catch_warnings(action="ignore"):  # some levels separate
        summary = ours()
        difference = abs(summary.std_error[1:4] / theirs() - 1).max()
    assert difference < 0.01
    case = f"{len(y):,} rows, {len(summary.names):,} terms"
    duel({"fastperc": ours, name: theirs}, section="inference", case=case, note=f"{difference:.0e}")


@pytest.mark.parametrize("more", [[], ["date"], ["tailnum"], ["date", "tailnum"]], ids=str)
def test_fixest(duel, tmp_path, more):
    asked = [RSCRIPT, "-e", "library(fixest)"]
    if not shutil.which(RSCRIPT) or subprocess.run(asked, capture_output=True).returncode:
        pytest.skip("needs R with fixest")
    X, y, days = flights(LEVELS + more)
    X.assign(late=y, date=days).to_csv(tmp_path / "flights.csv", index=False)
    command = [RSCRIPT, Path(__file__).with_name("fixest.R"), tmp_path / "flights.csv"]
    command += [str(count_threads(None)), " + ".join(LEVELS + more)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as r:

        def theirs():
            print(file=r.stdin, flush=True)
            return np.array(r.stdout.readline().split(), float)

        compare(duel, X, y, days, "fixest", theirs)


def test_statsmodels(duel):
    from statsmodels.api import Logit, add_constant

    X, y, days = flights(LEVELS, step=10)
    # It cannot converge if a level separates.
    is_kept = np.all([y.groupby(X[name]).transform("nunique") == 2 for name in LEVELS], axis=0)
    X, y, days = X[is_kept], y[is_kept], days[is_kept]
    X[LEVELS] = X[LEVELS].apply(lambda column: column.cat.remove_unused_categories())

    def theirs():
        model = Logit(y, add_constant(pd.get_dummies(X, drop_first=True, dtype=float)))
        errors = model.fit(cov_type="cluster", cov_kwds={"groups": days}, disp=False).bse[NUMBERS]
        return errors.to_numpy() * np.sqrt(model.df_resid / (len(y) - 1))  # a factor that it adds

    compare(duel, X, y, days, "statsmodels", theirs)
