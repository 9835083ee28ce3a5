import os
import sys
from importlib import import_module

import pytest
from hypothesis import HealthCheck, settings

from fastperc._runtime import dispatch
from fastperc._solvers import minimise

# For the processes that share out the tests, whose BLAS threads would spin against each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    # The `kernels` fixture is meant to hold for all of a test's examples.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=dispatch.SUPPORTED)
def kernels(request, monkeypatch):
    """Each build that this CPU can run, swapped into the whole package."""
    build = import_module(f"fastperc._kernels.{request.param}")
    for name, module in list(sys.modules.items()):
        if name.startswith("fastperc.") and "kernels" in vars(module):
            monkeypatch.setattr(module, "kernels", build)
    return build


@pytest.fixture
def general(monkeypatch):
    """Give even a small problem to the solver of large ones."""
    monkeypatch.setattr(minimise, "compiled_newton", lambda *_: None)
    monkeypatch.setattr("fastperc._solvers.path.path_plan", lambda *_: None)


@pytest.fixture(params=["planned", "general"])
def each_solver(request):
    if request.param == "general":
        request.getfixturevalue("general")
