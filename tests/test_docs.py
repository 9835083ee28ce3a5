"""Run the code in the README, the docs and the examples."""

import ast
import inspect
import re
import runpy
from pathlib import Path

import joblib
import numpy as np
import pytest
import threadpoolctl
from reference import ESTIMATORS, make_classes

import fastperc

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def skip_without_extras(path):
    for name in "dask", "formulaic", "skl2onnx", "sentence_transformers", "torch":
        if re.search(f"(import|from) {name}", path.read_text("utf-8")):
            pytest.importorskip(name)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    (tmp_path / "images").mkdir()
    monkeypatch.chdir(tmp_path)


def inline_code(page):
    """Yield the spans of the prose that are calls or set a parameter, and are not maths."""
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)
    for span in re.findall(r"`([^`]+)`", prose):
        if (
            re.fullmatch(r"[\w.]+\(.*\)|(C|Cs|[a-z][a-z0-9_]+)=\S+", span)
            and span.isascii()
            and " + " not in span
        ):
            yield ast.parse(span).body[0]


def set_parameter(name, value, X, y):
    """Use the parameter on the first estimator or method that has it and accepts the value."""
    refusals = []
    for kind in (getattr(fastperc, each) for each in ESTIMATORS):
        try:
            if name in kind().get_params():
                return kind(**{name: value}).fit(X, y)
            if hasattr(kind, "summary") and name in inspect.signature(kind.summary).parameters:
                return kind().fit(X, y).summary(X, y, **{name: value})
        except ValueError as error:
            refusals.append(error)
    pytest.fail(f"Nothing takes {name}={value!r}: {refusals}")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_within_the_prose_runs(page):
    X, y = make_classes()
    model = fastperc.LogisticRegression().fit(X, y)
    joblib.dump(model, "model.joblib")
    names = {
        **vars(fastperc),
        "X": X,
        "y": y,
        "model": model,
        "path": "model.joblib",
        "f": id,
        "n": len(y),
        "z": 0.5,
    }
    names |= {"fastperc": fastperc, "joblib": joblib, "np": np, "threadpoolctl": threadpoolctl}
    for statement in inline_code(page):
        with threadpoolctl.threadpool_limits(None):  # a sample may set limits
            value = eval(ast.unparse(statement.value), names)
        if isinstance(statement, ast.Assign):
            set_parameter(statement.targets[0].id, value, X, y)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_the_code_on_a_page_runs(page):
    skip_without_extras(page)
    Path("page.py").write_text("\n".join(BLOCK.findall(page.read_text("utf-8"))), "utf-8")
    runpy.run_path("page.py", run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(script, capsys):
    skip_without_extras(script)
    runpy.run_path(str(script), run_name="__main__")
    assert "accuracy" in capsys.readouterr().out
