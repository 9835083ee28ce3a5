"""What scikit-learn has from 1.9 on, and stand-ins for earlier releases."""

from collections.abc import Callable
from functools import wraps
from importlib.util import find_spec

__all__ = ["CallbackSupportMixin", "with_callbacks"]

if find_spec("sklearn.callback"):
    from sklearn.callback import CallbackSupportMixin, with_callbacks

else:

    class CallbackSupportMixin:  # type: ignore[no-redef]
        """Stands in where scikit-learn has no callbacks."""

    def with_callbacks(method: Callable) -> Callable:
        """Add one frame, as the real one does, so that warnings point at the caller."""
        return wraps(method)(lambda *arguments, **options: method(*arguments, **options))
