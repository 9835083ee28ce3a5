"""Load the fastest build of the kernels that this CPU can run."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from .._kernels.cpu import instruction_sets

VARIABLE = "FASTPERC_INSTRUCTION_SET"
SUPPORTED = instruction_sets()
INSTRUCTION_SET = os.environ.get(VARIABLE) or SUPPORTED[-1]
if INSTRUCTION_SET not in SUPPORTED:
    raise ImportError(f"{VARIABLE} is {INSTRUCTION_SET!r}, but this CPU runs only {SUPPORTED}.")

if TYPE_CHECKING:
    from .._kernels import baseline as kernels
else:
    kernels = import_module(f"fastperc._kernels.{INSTRUCTION_SET}")

__all__ = ["INSTRUCTION_SET", "SUPPORTED", "kernels"]
