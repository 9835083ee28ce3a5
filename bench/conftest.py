"""Options, and the two ways to time: a race to the optimum, and a duel of equal calls."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from importlib.metadata import distributions
from typing import Any

import pytest
from threadpoolctl import threadpool_info

from fastperc import __version__
from fastperc._racing.sides import Side
from fastperc._racing.worker import timed
from fastperc._runtime import dispatch
from fastperc._runtime.parallel import count_threads

IDLE_SECONDS = 0.15  # OpenBLAS's threads spin for about 0.1 s after a call
TURN_BUDGET = 4  # seconds after which a slow side takes no more turns
SLOWEST_RATIO = 12  # a peer is abandoned at this many times our time,
SLOWEST_PEER_RATIO = 1.2  # or an earlier peer's,
TIME_CAPS = 2, 25  # but within these limits,
LEAST_RATIO = 3  # and never sooner than this many times our time
LONGEST_FIT = 300


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add --quick."""
    parser.addoption("--quick", action="store_true", help="run a few short cases")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """With --quick, keep the cases that are marked so."""
    if config.getoption("quick"):
        items[:] = [item for item in items if item.get_closest_marker("quick")]


def pytest_benchmark_update_machine_info(machine_info: dict) -> None:
    """Record what the times depend on."""
    blas = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    machine_info.update(
        blas=sorted({f"{pool['internal_api']} {pool.get('architecture')}" for pool in blas}),
        instruction_set=dispatch.INSTRUCTION_SET,
        threads=count_threads(None),
        versions={each.name.lower().replace("_", "-"): each.version for each in distributions()},
        node="",
    )
    machine_info["versions"]["fastperc"] = __version__


@pytest.fixture(autouse=True)
def _fair_blas() -> None:
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        assert name not in os.environ, f"{name} slows the peers; use `make bench`"


@pytest.fixture
def n_rounds(request: pytest.FixtureRequest) -> int:
    """Return the number of turns that each side takes."""
    return 3 if request.config.getoption("quick") else 5


@pytest.fixture
def race(benchmark: Any, n_rounds: int) -> Callable:
    """Time sides, ours first, to the target gap."""

    def run(sides: list[Side], gap_of: Callable, **facts: Any) -> None:
        ours, *peers = sides
        ours.calibrate(gap_of, LONGEST_FIT)
        assert ours.tol is not None, ours.failure
        cap = min(max(SLOWEST_RATIO * ours.times[0], TIME_CAPS[0]), TIME_CAPS[1])
        cap = max(cap, LEAST_RATIO * ours.times[0])
        rounds = n_rounds if ours.times[0] < TURN_BUDGET else 2

        def peers_take_turns() -> None:
            for peer in peers:
                if sum(peer.times) < TURN_BUDGET:
                    peer.take_turn(cap)

        with ExitStack() as stack:
            for peer in peers:
                if not stack.enter_context(closing(peer)).failure:
                    peer.calibrate(gap_of, cap)
                if peer.times:
                    cap = min(cap, max(SLOWEST_PEER_RATIO * peer.times[0], TIME_CAPS[0]))
            benchmark.pedantic(partial(ours.take_turn, cap), setup=peers_take_turns, rounds=rounds)
        names = "tol", "times", "trials", "timed_out", "failure"
        results = {side.name: {name: getattr(side, name) for name in names} for side in sides}
        benchmark.extra_info.update(facts, sides=results)

    return run


@pytest.fixture
def duel(benchmark: Any, n_rounds: int) -> Callable:
    """Time calls, ours first, in turns. Show `judge` each turn's result, and return the last."""

    def run(calls: dict[str, Callable], judge: Callable | None = None, **facts: Any) -> list[Any]:
        times: dict[str, list[float]] = {name: [] for name in calls}
        results = {}

        def turn(name: str) -> None:
            seconds, results[name] = timed(calls[name])
            times[name].append(seconds)
            if judge:
                judge(name, results[name])

        def others_take_turns() -> None:
            for name in others:
                if sum(times[name]) < TURN_BUDGET:
                    turn(name)
                    time.sleep(IDLE_SECONDS)

        ours, *others = calls
        for name in calls:
            turn(name)
            if times[name][0] < TURN_BUDGET:  # a warm-up is nothing to a longer call
                times[name].clear()
        time.sleep(IDLE_SECONDS)
        rounds = 2 if times[ours] else n_rounds
        benchmark.pedantic(turn, setup=lambda: others_take_turns() or ((ours,), {}), rounds=rounds)
        benchmark.extra_info.update(facts, sides={name: {"times": times[name]} for name in calls})
        return [results[name] for name in calls]

    return run
