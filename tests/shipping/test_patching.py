"""Switching code that imports scikit-learn, without editing it."""

import os
import pickle
import subprocess
import sys
from importlib import import_module

import pytest
from joblib import Parallel, delayed
from reference import make_classes
from sklearn import linear_model

import fastperc
from fastperc import patch_sklearn, unpatch_sklearn

NAMES = "LogisticRegression", "LogisticRegressionCV", "Perceptron"
THEIRS = {name: getattr(linear_model, name) for name in NAMES}
IMPORT = "from sklearn.linear_model import LogisticRegression\n"
X, y = make_classes()


@pytest.fixture(autouse=True)
def _unpatched():
    yield
    unpatch_sklearn()


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Import some source as a new module."""
    monkeypatch.syspath_prepend(tmp_path)

    def load(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)  # which drops the finders' caches
        monkeypatch.setitem(sys.modules, name, None)
        del sys.modules[name]
        return import_module(name)

    return load


@pytest.mark.parametrize("name", NAMES)
def test_the_patch_and_its_undo(name):
    ours, call = getattr(fastperc, name), Parallel.__call__
    assert isinstance(ours(), THEIRS[name])
    with patch_sklearn():
        assert getattr(linear_model, name) is ours
        assert type(ours().fit(X, y).to_sklearn()) in THEIRS.values()
        assert type(pickle.loads(pickle.dumps(THEIRS[name]()))) is THEIRS[name]
    assert getattr(linear_model, name) is THEIRS[name]
    assert Parallel.__call__ is call


@pytest.mark.parametrize("name", NAMES)
def test_nothing_public_comes_from_a_namesake(name):
    ours = getattr(fastperc, name)
    for attribute in (each for each in dir(ours) if not each.startswith("_")):
        owner = next(each for each in ours.__mro__ if attribute in vars(each))
        assert not owner.__module__.startswith("sklearn.linear_model"), attribute


def test_patches_nest():
    patch_sklearn()
    with patch_sklearn():
        pass
    assert linear_model.Perceptron is fastperc.Perceptron
    patch_sklearn()
    unpatch_sklearn()
    assert linear_model.Perceptron is THEIRS["Perceptron"]


def test_isinstance_answers_as_it_did():
    stored, tuned = THEIRS["LogisticRegression"](), fastperc.LogisticRegressionCV()
    with patch_sklearn():
        assert isinstance(stored, linear_model.LogisticRegression)
        assert isinstance(tuned, linear_model.LogisticRegression)
        assert not isinstance(stored, linear_model.LogisticRegressionCV)
        with pytest.raises((TypeError, ValueError), match="LogisticRegression"):
            fastperc.fit_many(stored, X, [y, y])
    assert not isinstance(stored, fastperc.LogisticRegression)


def test_modules_are_switched_whenever_they_were_imported(library):
    ours, theirs = fastperc.LogisticRegression, THEIRS["LogisticRegression"]
    early = library("early", IMPORT)
    extending = library("extending", IMPORT + "class Own(LogisticRegression): pass")
    comparing = library("comparing", IMPORT + "import fastperc")
    with patch_sklearn():
        late = library("late", IMPORT)
        choosing = library("choosing", "from fastperc import LogisticRegression")
        assert early.LogisticRegression is late.LogisticRegression is ours
        assert extending.LogisticRegression is comparing.LogisticRegression is theirs
    assert early.LogisticRegression is late.LogisticRegression is theirs
    assert choosing.LogisticRegression is ours
    indirect = library("indirect", "from choosing import LogisticRegression")
    with patch_sklearn():
        pass
    assert indirect.LogisticRegression is ours


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_workers_are_patched_only_while_their_parent_is(backend):
    def owner():
        return import_module("sklearn.linear_model").Perceptron.__module__.partition(".")[0]

    def owners():
        return set(Parallel(2, backend)(delayed(owner)() for _ in range(4)))

    assert owners() == {"sklearn"}
    with patch_sklearn():
        assert owners() == {"fastperc"}
    assert owners() == {"sklearn"}


@pytest.mark.parametrize("program", [["place/theirs.py"], ["-m", "place.theirs"]])
def test_a_program_runs_unedited(tmp_path, program):
    (tmp_path / "place").mkdir()
    (tmp_path / "place" / "theirs.py").write_text(
        f"{IMPORT}import os, sys\nprint(__name__, LogisticRegression.__module__, sys.argv[1:], "
        "os.path.basename(sys.path[0]) == 'place')\nsys.exit(3)"
    )
    command = [sys.executable, "-m", "fastperc", *program, "-m", "--help", "a b"]
    places = os.pathsep.join(sys.path)
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": places},
        capture_output=True,
        text=True,
    )
    assert (
        done.stdout == f"__main__ fastperc.logistic ['-m', '--help', 'a b'] {len(program) == 1}\n"
    )
    assert done.returncode == 3
