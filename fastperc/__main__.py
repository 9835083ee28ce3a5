"""Run a program as Python would, with scikit-learn's fits switched to our solvers."""

import builtins
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader, SourcelessFileLoader
from importlib.util import find_spec, module_from_spec
from types import CodeType, ModuleType, TracebackType
from typing import Any, NoReturn

from .patching import patch_sklearn

USAGE = """\
usage: python [its own options] -m fastperc [--verbose] (script | -m module | -c code | -) [args]

--verbose  say which fits were taken, which were left to scikit-learn, and why"""


def _fail(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)


def _search_first(folder: str) -> None:
    """Put it in the place of the working directory, which `-m fastperc` has put on the path."""
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _from_spec(spec: ModuleSpec | None, name: str) -> tuple[ModuleType, CodeType]:
    loader: Any = spec and spec.loader
    if spec is None or not (code := loader and loader.get_code(spec.name)):
        _fail(f"{sys.executable}: No module named {name}", 1)
    module = module_from_spec(spec)
    module.__name__ = "__main__"
    return module, code


def _module(name: str) -> tuple[ModuleType, CodeType]:
    if name.startswith("."):
        _fail(f"{sys.executable}: Relative module names not supported", 1)
    try:
        spec = find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # one of its packages lacks something
            raise
        spec = None
    if spec and spec.submodule_search_locations is not None:
        return _module(f"{name}.__main__")
    module, code = _from_spec(spec, name)
    sys.argv[0] = str(module.__file__)
    return module, code


def _script(given: str) -> tuple[ModuleType, CodeType]:
    # Python tidies the path only on Windows.
    path = os.path.abspath(given) if os.name == "nt" else os.path.join(os.getcwd(), given)
    if spec := PathFinder.find_spec("__main__", [path]):  # a folder or an archive
        sys.path[: int(not sys.flags.safe_path)] = [path]
        return _from_spec(spec, "__main__")
    if os.path.isdir(path):
        _fail(f"{sys.executable}: can't find '__main__' module in {path!r}", 1)
    _search_first(os.path.dirname(os.path.realpath(path)))
    is_compiled = path.endswith(".pyc")
    loader = (SourcelessFileLoader if is_compiled else SourceFileLoader)("__main__", path)
    try:
        data = loader.get_data(path)
    except OSError as error:
        cause = f"[Errno {error.errno}] {error.strerror}"
        _fail(f"{sys.executable}: can't open file {path!r}: {cause}", 2)
    module = ModuleType("__main__")
    vars(module).update(__file__=path, __cached__=None, __loader__=loader)
    code = loader.get_code("__main__") if is_compiled else compile(data, path, "exec")
    assert code is not None
    return module, code


def _text(source: str, name: str) -> tuple[ModuleType, CodeType]:
    _search_first("")
    return ModuleType("__main__"), compile(source, name, "exec")


def _program(words: list[str]) -> tuple[ModuleType, CodeType]:
    """Set `sys.argv` and `sys.path` as Python would, and return the main module and its code."""
    if words and words[0][:2] in ("-m", "-c") and len(words[0]) > 2:
        words = [words[0][:2], words[0][2:], *words[1:]]
    if len(words) > 1 and words[0] in ("-m", "-c"):
        sys.argv[:] = [words[0], *words[2:]]
        return _module(words[1]) if words[0] == "-m" else _text(words[1], "<string>")
    words = words[words[:1] == ["--"] :]
    sys.argv[:] = words or [""]
    if sys.argv[0] == "-" or not (words or sys.stdin.isatty()):
        module, code = _text(sys.stdin.read(), "<stdin>")
        module.__file__ = "<stdin>"
        if words and os.name == "nt":  # which takes the dash for a file's name
            _search_first(os.getcwd())
        return module, code
    if not words or words[0].startswith("-"):
        _fail(USAGE, 0 if words in (["-h"], ["--help"]) else 2)
    return _script(words[0])


def _hide_own_frames() -> None:
    """Let the traceback of an uncaught error begin in the program."""
    show = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        sys.excepthook = show
        while frames and frames.tb_frame.f_code is not main.__code__:
            frames = frames.tb_next
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        show(kind, error.with_traceback(frames), frames)

    sys.excepthook = hook


def main() -> None:
    """Run it. Its module stays `__main__` to the end, as pickle and spawned workers need."""
    is_verbose = sys.argv[1:2] == ["--verbose"]
    patch_sklearn(is_verbose)
    try:
        module, code = _program(sys.argv[1 + is_verbose :])
        vars(module).update(__builtins__=builtins, __annotations__={})
        sys.modules["__main__"] = module
        exec(code, vars(module))
    except SystemExit:
        raise
    except BaseException:
        _hide_own_frames()
        raise


if __name__ == "__main__":
    main()
