"""The warnings that are fastperc's own."""

__all__ = ["ScaleWarning"]


class ScaleWarning(UserWarning):
    """Columns in large units have made the penalty so weak that the fit memorised its rows.

    Set ``standardize=True``, or scale the columns.

    Examples
    --------
    >>> import warnings
    >>> from fastperc import ScaleWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", ScaleWarning)
    """
