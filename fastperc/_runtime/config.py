"""What this installation runs on."""

import platform

import numpy as np
import scipy
import sklearn

from .._version import __version__
from .dispatch import INSTRUCTION_SET, SUPPORTED
from .parallel import count_threads


def show_config() -> None:
    """Print the instruction set in use, the default number of threads, and the versions.

    To force a lower instruction set, set the environment variable ``FASTPERC_INSTRUCTION_SET``
    to ``baseline`` or ``avx2`` before the import.

    Examples
    --------
    >>> import fastperc
    >>> fastperc.show_config()  # doctest: +ELLIPSIS
    fastperc: ...
    instruction set: ...
    """
    facts = {
        "fastperc": __version__,
        "instruction set": f"{INSTRUCTION_SET} (this CPU runs {', '.join(SUPPORTED)})",
        "threads": count_threads(None),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "scipy": scipy.__version__,
        "scikit-learn": sklearn.__version__,
    }
    for name, value in facts.items():
        print(f"{name}: {value}")
