"""Race LogisticRegression against its peers on one GPU: python gpu.py [workload ...].

Every side is timed to a relative 1e-6 from the optimum of a float32 tensor. A peer's tolerance
cannot be set to that, so it is given just the iterations that it needs. In float32 it may stall
short of the target, so it also gets a float64 copy, whose making is not timed.

Without a GPU, the same code runs on the CPU, and its cost is counted in passes, not timed: all
its matrix products, Gram matrices too, in units of the two that one gradient takes.
"""

import math
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

os.environ["SCIPY_ARRAY_API"] = "1"  # which scikit-learn needs before SciPy is imported

import sklearn
import torch
from packaging.version import Version
from sklearn import linear_model
from torch.nn.functional import cross_entropy
from torch.utils.flop_counter import FlopCounterMode
from workloads import load

import fastperc
from fastperc._data import devices

HAS_GPU = torch.cuda.is_available()
DEVICE, UNIT = ("cuda", "s") if HAS_GPU else ("cpu", "passes")
WORKLOADS = ["probe", "fashion"] + ["probe_many", "imagenet_size"] * HAS_GPU
PRECISIONS = ["float32"] * HAS_GPU + ["float64"]  # float32 saves time, but no passes
TARGET_GAP = 1e-6
TURNS, TURN_BUDGET = 5, 4  # a side takes no more turns once it has used so many seconds
SLOWEST_RATIO, LEAST_CAP = 6, 5  # a peer is given up at so many times our cost, or this cost
BLOCK_ROWS = 2**16


def imagenet_size() -> tuple[torch.Tensor, torch.Tensor]:
    """Make unit embeddings of 1,000 classes in 50 families, with a spectrum that decays."""
    n_rows, n_features, n_classes = 1_281_167, 768, 1000
    generator = torch.Generator(DEVICE).manual_seed(0)
    normal = partial(torch.randn, device=DEVICE, generator=generator)
    spreads = torch.arange(1, n_features + 1, device=DEVICE) ** -0.5
    mixing = spreads[:, None] * torch.linalg.qr(normal(n_features, n_features))[0]
    means = 0.3 * normal(50, n_features).repeat(20, 1) + 0.15 * normal(n_classes, n_features)
    y = torch.randint(n_classes, (n_rows,), device=DEVICE, generator=generator)
    X = (normal(n_rows, n_features) + means[y] + normal(n_features)) @ mixing
    return X / X.norm(dim=1, keepdim=True), y


def on_device(name: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a workload's X and y."""
    if name == "imagenet_size":
        return imagenet_size()
    X, y = load(name)
    return torch.tensor(X, dtype=torch.float32).to(DEVICE), torch.tensor(y).to(DEVICE)


def objective(X: torch.Tensor, y: torch.Tensor, model: tuple) -> float:
    """Return the penalised cross-entropy at C=1, in float64."""
    coef, intercept = (torch.as_tensor(each).detach().to(DEVICE).double() for each in model)
    blocks = zip(X.split(BLOCK_ROWS), y.split(BLOCK_ROWS), strict=True)
    losses = (cross_entropy(a.double() @ coef.T + intercept, b, reduction="sum") for a, b in blocks)
    return float(sum(losses) + coef.square().sum() / 2)


def ours(X: torch.Tensor, y: torch.Tensor, tol: float) -> tuple:
    """Fit, and prove the optimum."""
    model = fastperc.LogisticRegression(tol=tol).fit(X, y)
    return model.coef_, model.intercept_


def scikit_learn(solver: str, X: torch.Tensor, y: torch.Tensor, max_iter: int) -> tuple:
    """Fit through the array API."""
    with sklearn.config_context(array_api_dispatch=True):
        model = linear_model.LogisticRegression(solver=solver, tol=0, max_iter=max_iter).fit(X, y)
    return model.coef_, model.intercept_


def torch_lbfgs(history: int, X: torch.Tensor, y: torch.Tensor, max_iter: int) -> tuple:
    """Minimise the mean objective, with a strong Wolfe line search."""
    coef = X.new_zeros((int(y.max()) + 1, X.shape[1]), requires_grad=True)
    intercept = X.new_zeros(len(coef), requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [coef, intercept], 1, max_iter, 10**9, 0, 0, history, line_search_fn="strong_wolfe"
    )

    def closure() -> torch.Tensor:
        optimiser.zero_grad()
        loss = cross_entropy(torch.addmm(intercept, X, coef.T), y)
        loss = loss + coef.square().sum() / (2 * len(y))
        loss.backward()
        return loss

    optimiser.step(closure)
    return coef, intercept


PEERS = {
    "scikit-learn lbfgs": partial(scikit_learn, "lbfgs"),
    "torch LBFGS, 10 pairs": partial(torch_lbfgs, 10),
    "torch LBFGS, 100 pairs": partial(torch_lbfgs, 100),
}
if Version(sklearn.__version__) >= Version("1.10"):  # before, it took only NumPy arrays
    PEERS["scikit-learn newton-cg"] = partial(scikit_learn, "newton-cg")


def timed(fit: Callable[[], tuple]) -> tuple[float, tuple]:
    """Return the time of a fit, and its model."""
    torch.cuda.synchronize()
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model = fit()
    torch.cuda.synchronize()
    return time.perf_counter() - started, model


def counted(pass_flops: int, fit: Callable[[], tuple]) -> tuple[float, tuple]:
    """Return the passes of a fit, and its model."""
    with warnings.catch_warnings(action="ignore"), FlopCounterMode(display=False) as counter:
        model = fit()
    return counter.get_total_flops() / pass_flops, model


def median_cost(fit: Callable[[], tuple], first: float) -> float:
    """Time more turns, as the budget allows. A count needs none."""
    costs = [first]
    while HAS_GPU and len(costs) < TURNS and sum(costs) < TURN_BUDGET:
        costs.append(timed(fit)[0])
    return statistics.median(costs)


class Attempt(NamedTuple):
    """A fit at some `max_iter` or `tol`, its cost, and its relative distance from the optimum."""

    setting: float
    cost: float
    gap: float


def crossing(early: Attempt, late: Attempt) -> float:
    """Return the iteration at which a geometric convergence through two fits meets the target."""
    share = math.log(early.gap / TARGET_GAP) / math.log(early.gap / max(late.gap, 1e-16))
    return early.setting + share * (late.setting - early.setting)


def calibrate(attempt: Callable[[float], Attempt], cap: float) -> Attempt:
    """Return a fit within a tenth of the shortest that reaches the target, or the last to miss."""
    short, long = attempt(1), attempt(16)
    while long.gap > TARGET_GAP:
        if long.cost > cap or long.gap >= short.gap:
            return long
        most = long.setting * min(4, 1.1 * cap / long.cost)
        short, long = long, attempt(math.ceil(min(1.2 * crossing(short, long), most)))
    while long.setting - short.setting > (margin := max(1, long.setting // 10)):
        count = min(max(crossing(short, long), short.setting + margin), long.setting - margin)
        middle = attempt(math.ceil(count))
        short, long = (short, middle) if middle.gap <= TARGET_GAP else (middle, long)
    return long


def race(name: str) -> None:
    """Print a table row for each side."""
    X, y = on_device(name)
    measure = timed if HAS_GPU else partial(counted, 4 * X.numel() * (int(y.max()) + 1))
    optimum = objective(X, y, ours(X, y, 1e-5))

    def attempt(fit: Callable, setting: float) -> Attempt:
        cost, model = measure(partial(fit, setting))
        gap = objective(X, y, model) / optimum - 1
        assert gap > -1e-8, "the optimum is our own, so no side may get below it"
        return Attempt(setting, cost, gap)

    tol, our_cost, gap = attempt(partial(ours, X, y), 1e-4)
    our_cost = median_cost(partial(ours, X, y, tol), our_cost)
    assert gap <= TARGET_GAP
    print(f"| {name} | fastperc, default `tol` | {our_cost:.3g} {UNIT} | | {gap:.0e} |", flush=True)
    for precision, (peer, side) in product(PRECISIONS, PEERS.items()):
        fit = partial(side, X.to(getattr(torch, precision)), y)
        count, cost, gap = calibrate(
            partial(attempt, fit), max(SLOWEST_RATIO * our_cost, LEAST_CAP)
        )
        over = "over " if gap > TARGET_GAP else ""
        if not over:
            cost = median_cost(partial(fit, count), cost)
        figures = f"{over}{cost:.4g} {UNIT} | {over}{cost / our_cost:.3g}×"
        print(f"| | {peer}, {precision} | {figures} | {gap:.0e} |", flush=True)


if __name__ == "__main__":
    devices.HOST_MEMORY = ()  # so that a tensor on the CPU takes the path of one on a GPU
    torch.set_flush_denormal(True)  # a CPU is slow on them, and a GPU is not
    machine = torch.cuda.get_device_name() if HAS_GPU else "No GPU"
    versions = f"PyTorch {torch.__version__}, scikit-learn {sklearn.__version__}"
    print(f"{machine}, {os.cpu_count()} cores, {versions}\n")
    print("| Workload | Side | Cost | Ratio | Distance |\n|---|---|---|---|---|")
    for workload in sys.argv[1:] or WORKLOADS:
        race(workload)
