"""Run a script or a module with fastperc's estimators in the place of scikit-learn's."""

import runpy
import sys
from argparse import REMAINDER, ArgumentParser
from pathlib import Path

from .patching import patch_sklearn


def main() -> None:
    """Run it as Python would, with its own arguments."""
    parser = ArgumentParser("python -m fastperc", description=__doc__)
    parser.add_argument("-m", action="store_true", help="the program is a module's name")
    parser.add_argument("command", nargs=REMAINDER, help="the program, and its arguments")
    given = parser.parse_args()
    if not given.command:
        parser.error("name a script, or -m and a module")
    sys.argv[:], program = given.command, given.command[0]
    patch_sklearn()
    if given.m:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    elif not Path(program).exists():
        parser.error(f"cannot find {program}")
    else:
        sys.path[: int(not sys.flags.safe_path)] = [str(Path(program).resolve().parent)]
        runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main()
