"""The two forms of a cross-validation's attributes."""

from typing import Any

import numpy as np


def to_legacy(fitted: dict[str, Any], has_ratio_axis: bool) -> dict[str, Any]:
    """Reshape the attributes as scikit-learn does with use_legacy_attributes=True."""

    def reorder(values: np.ndarray) -> np.ndarray:
        return values.swapaxes(1, 2) if has_ratio_axis else values[:, 0]

    n_outputs = len(fitted["coef_"])
    keys = list(fitted["classes_"][-n_outputs:])
    return fitted | {
        "C_": np.full(n_outputs, fitted["C_"]),
        "l1_ratio_": np.full(n_outputs, fitted["l1_ratio_"]),
        "scores_": {key: reorder(fitted["scores_"]) for key in keys},
        "coefs_paths_": {
            key: reorder(fitted["coefs_paths_"][..., index, :]) for index, key in enumerate(keys)
        },
        "n_iter_": reorder(fitted["n_iter_"])[None],
    }


def grids_of(model: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return `scores_` and `coefs_paths_` in their simpler form, whichever the model has."""
    scores, paths = model.scores_, model.coefs_paths_
    if not isinstance(scores, dict):
        return scores, paths
    scores, paths = next(iter(scores.values())), np.stack(list(paths.values()), axis=-2)
    if scores.ndim == 2:
        return scores[:, None], paths[:, None]
    return scores.swapaxes(1, 2), paths.swapaxes(1, 2)
