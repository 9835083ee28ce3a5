"""What scikit-learn has from 1.9 on, and stand-ins for earlier releases."""

from collections.abc import Callable
from functools import wraps
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

__all__ = ["CallbackSupportMixin", "with_callbacks", "with_readable_names"]

if find_spec("sklearn.callback"):
    from sklearn.callback import CallbackSupportMixin, with_callbacks

    def with_readable_names(X: Any) -> Any:
        """Return X, whose column names scikit-learn can read."""
        return X

else:

    class CallbackSupportMixin:  # type: ignore[no-redef]
        """Stands in where scikit-learn has no callbacks."""

    def with_callbacks(method: Callable) -> Callable:
        """Add one frame, as the real one does, so that warnings point at the caller."""
        return wraps(method)(lambda *arguments, **options: method(*arguments, **options))

    def with_readable_names(X: Any) -> Any:
        """Offer names through the interchange protocol, which Polars 2 has dropped."""
        if not hasattr(X, "collect_schema"):
            return X
        header = SimpleNamespace(column_names=X.collect_schema().names)
        return SimpleNamespace(__dataframe__=lambda: header)
