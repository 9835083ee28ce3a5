"""Imports run one way, and each kind of knowledge stays in its own folder."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from fastperc import SigmoidNeuron

ROOT = Path(__file__).parent.parent
# Each may import from the later ones. `summary` is public, but only a table of results.
LAYERS = [
    {"front"},
    {"_switch"},
    {"public"},
    {"_many", "_racing", "_search"},
    {"_inference"},
    {"_fit", "_online"},
    {"_device", "_reading", "_solvers", "summary"},
    {"_sums", "_estimator"},
    {"_algebra", "_data"},
    {"_runtime"},
    {"_kernels", "_version", "exceptions"},
]
SOURCE_LAYERS = ["core", "loss", "matrix", "algebra", "solver", "dual", "batch", "newton", "online"]


def imports(path):
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for name in node.names:
                is_module = (ROOT / module.replace(".", "/") / f"{name.name}.py").exists()
                yield f"{module}.{name.name}" if is_module else module
        elif isinstance(node, ast.Import):
            yield from (name.name for name in node.names)


IMPORTS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): set(imports(path))
    for path in (ROOT / "fastperc").rglob("*.py")
}


def layer(module):
    name = module.split(".")[1]
    if name in ("__init__", "__main__", "patching"):
        return "front"
    return name if name in ("summary", "exceptions") or re.match("_[a-z]", name) else "public"


def test_imports_run_downward():
    depth = {name: index for index, names in enumerate(LAYERS) for name in names}
    upward = [
        (module, other)
        for module, others in IMPORTS.items()
        for other in others
        if other.startswith("fastperc.")
        and layer(other) != layer(module)
        and depth[layer(other)] <= depth[layer(module)]
    ]
    assert upward == []
    TopologicalSorter(IMPORTS).prepare()  # raises on a cycle within a layer


def test_solvers_import_no_threads_and_no_data():
    used = set().union(*(IMPORTS[name] for name in IMPORTS if layer(name) == "_solvers"))
    assert {layer(name) for name in used if name.startswith("fastperc.")} == {
        "_algebra",
        "_runtime",
        "_solvers",
        "_sums",
    }
    assert not {name for name in used if re.match("scipy|concurrent|threading|.*parallel", name)}


def code_of(folder):
    text = "\n".join(path.read_text("utf-8") for path in (ROOT / "src" / folder).glob("*.px?"))
    return re.sub(r'""".*?"""|"[^"\n]*"|#[^\n]*', "", text, flags=re.S)


@pytest.mark.parametrize("depth", range(1, len(SOURCE_LAYERS)))
def test_kernels_call_downward(depth):
    """Included files share one namespace, so here the compiler cannot tell."""
    defined = re.findall(r"^c?p?def [\w* ]*?(\w+)\(", code_of(SOURCE_LAYERS[depth]), re.M)
    lower = "".join(map(code_of, SOURCE_LAYERS[:depth]))
    assert defined
    assert set(defined) & set(re.findall(r"(?<![.\w])(\w+)\(", lower)) == set()


def test_only_the_matrix_kernels_know_layout_and_storage():
    knowing = {
        path.name
        for path in (ROOT / "src").rglob("*.px?")
        if path.parent.name != "matrix"
        and re.search(r"\.(layout|storage|wide)\b", path.read_text("utf-8"))
    }
    assert knowing == {"walk.pxi"}  # it has one copy of each per-sample loop compiled per layout


def test_only_the_header_knows_the_instruction_set():
    assert not re.search(r"LANES\s*(<|>|==)=?\s*\d|__AVX", "".join(map(code_of, SOURCE_LAYERS)))


def test_a_neuron_has_few_ancestors():
    modules = [base.__module__ for base in SigmoidNeuron.__mro__[1:]]
    ours = [name for name in modules if name.startswith("fastperc")]
    assert sum(not name.endswith(".compat") for name in ours) <= 4  # those stand in for sklearn's
