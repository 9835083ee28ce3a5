"""Run the installed scikit-learn's own tests with fastperc's classes patched in.

Many fail by design. docs/migrating.md lists the differences behind those failures.
"""

import sys

import pytest
from sklearn import linear_model

import fastperc


class Patch:
    @pytest.fixture(autouse=True)
    def _swap_classes(self, request, monkeypatch):
        for name in set(fastperc.__all__) & set(dir(linear_model)):
            monkeypatch.setattr(request.module, name, getattr(fastperc, name), raising=False)


modules = [f"sklearn.linear_model.tests.test_{name}" for name in ("logistic", "perceptron")]
options = ["-q", "--tb=line", "-c", "/dev/null", "-p", "no:cacheprovider", "-W", "ignore"]
sys.exit(pytest.main([*options, "--pyargs", *modules, *sys.argv[1:]], plugins=[Patch()]))
