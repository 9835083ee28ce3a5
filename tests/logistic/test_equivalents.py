"""One random table's model, asked for in every way. FASTPERC_TABLES sets how many to try."""

import os

import numpy as np
import pandas as pd
import pytest
from reference import objective

from fastperc import LogisticRegression, LogisticRegressionCV, fit_many, logistic_path


@pytest.mark.filterwarnings("ignore::fastperc.ScaleWarning")
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("seed", range(int(os.environ.get("FASTPERC_TABLES", "12"))))
def test_no_way_ends_above_another(seed, standardize):
    rng = np.random.default_rng(seed)
    n_rows, n_classes = int(10 ** rng.uniform(2.3, 4.2)), rng.choice([2, 2, 3, 7])
    n_numbers, n_levels = rng.choice([1, 4, 40]), rng.choice([2, 9, n_rows // 30])
    numbers, codes = rng.normal(size=(n_rows, n_numbers)), np.arange(n_rows) % n_levels
    scores = numbers @ rng.normal(size=(n_numbers, n_classes)) / n_numbers**0.5
    scores += rng.normal(0, 0.4, (n_levels, n_classes))[codes]
    y = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    y[:n_classes], weights = range(n_classes), rng.choice(rng.choice([[1, 1], [0.3, 2]]), n_rows)
    numbers *= 10 ** rng.uniform(-3, 4, n_numbers)
    origins = rng.choice([0, 0, 1e6], n_numbers) * numbers.std(axis=0)
    table = pd.DataFrame(numbers + origins).add_prefix("x").assign(level=pd.Categorical(codes))
    C, l1_ratio = rng.choice([0.02, 1, 30]), rng.choice([0, 0, 0.5, 1])

    units = np.ones(n_numbers + n_levels)
    if standardize:
        units[:n_numbers] = (
            np.atleast_2d(np.cov(numbers.T, aweights=weights, ddof=0)).diagonal() ** 0.5
        )
    plain = np.c_[numbers, np.eye(n_levels)[codes]] / units
    matrix = LogisticRegression(C=C, l1_ratio=l1_ratio).fit(plain, y, weights)
    model = LogisticRegression(C=C, l1_ratio=l1_ratio, standardize=standardize)
    options = {"standardize": standardize, "l1_ratio": l1_ratio, "sample_weight": weights}
    path = logistic_path(table, y, [C / 3, C], **options)
    search = LogisticRegressionCV(Cs=[C], l1_ratios=[l1_ratio], cv=2, standardize=standardize)
    models = (
        model.fit(table, y, weights),
        fit_many(model, table, np.stack([y, y]), sample_weight=weights)[1],
        search.fit(table, y, weights),
    )
    found = [(each.coef_, each.intercept_) for each in models]
    tables = [
        np.c_[coef * units, intercept + coef[:, :n_numbers] @ origins]
        for coef, intercept in [*found, (path.coefs[1], path.intercepts[1])]
    ]
    tables.append(np.c_[matrix.coef_, matrix.intercept_])
    values = [objective(each, plain, y, C, weights, l1_ratio) for each in tables]
    assert max(values) <= (1 + 1e-6) * min(values)
