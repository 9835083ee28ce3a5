"""Time the working tree against a commit, in alternating turns, and compare their results."""

import argparse
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from statistics import quantiles

import cases
import numpy as np
from workloads import CACHE, EVERYDAY, load

from fastperc._racing.sides import OutOfRaceError, Peer

ROOT = Path(__file__).resolve().parent.parent
FEWEST_TURNS = 3
LONGEST_CALL = 600  # seconds
DEFAULT_CASES = [*EVERYDAY, "predict_row:flights", "learn_row:flights"]


def build(commit: str) -> Path:
    """Return a folder in which the commit is built, and which is kept for the next run."""
    git = partial(subprocess.check_output, cwd=ROOT)
    name = git(["git", "rev-parse", "--verify", f"{commit}^{{commit}}"], text=True).strip()
    folder = CACHE.resolve() / "commits" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (tree := Path(scratch, "tree")).mkdir()
            subprocess.run(["tar", "-x"], input=git(["git", "archive", name]), cwd=tree, check=True)
            command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
            subprocess.run(command, cwd=tree, check=True)
            tree.rename(folder)
    return folder


def compare(choice: str, other: Path, seconds: float) -> str:
    """Return one line of the table, for "workload" or "case:workload"."""
    case, _, workload = choice.rpartition(":")
    call, data = partial(cases.run, case or "logistic"), load(workload)
    sides = [
        Peer(str(tree), call, *data, paths=[str(tree), str(ROOT / "bench")])
        for tree in (ROOT, other)
    ]
    with ExitStack() as stack, suppress(OutOfRaceError):
        ours, theirs = (stack.enter_context(closing(s)).run(0, LONGEST_CALL)[1] for s in sides)
        turns, spent = sides, 0.0
        while len(sides[0].times) < FEWEST_TURNS or spent < seconds:
            turns = turns[::-1]  # so that a drift in the machine's speed favours neither
            for side in turns:
                side.times.append(side.run(0, LONGEST_CALL)[0])
                spent += max(side.times[-1], 0.1)
        low, ratio, high = quantiles(np.divide(*(s.times for s in sides)), method="inclusive")
        times = "".join(f"{1e3 * np.median(side.times):>11.4g}" for side in sides)
        difference = abs(ours - theirs).max() / abs(theirs).max()
        return f"{choice:<28}{times}{ratio:>8.2f}  {low:.2f} to {high:.2f}{difference:>12.1e}"
    return f"{choice:<28}" + "; ".join(f"{side.name}: {side.failure}" for side in sides)


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("cases", nargs="*", help=f"[case:]workload; cases: {list(cases.CASES)}")
    parser.add_argument("--seconds", type=float, default=10, help="to spend on each")
    options = parser.parse_args()
    other = build(options.commit)
    print(f"{'':<28}{'now, ms':>11}{'then, ms':>11}{'ratio':>8}  {'quartiles':<12}  difference")
    for choice in options.cases or DEFAULT_CASES:
        print(compare(choice, other, options.seconds), flush=True)


if __name__ == "__main__":
    main()
