"""Refuse a fit that cannot be held in memory, before the system kills the process for it."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

CHECK_FROM_BYTES = 2**26
MEMBERSHIPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _container_limits() -> list[int]:
    """Return those of this process's control group and its ancestors, in Linux's two layouts."""
    limits, lines = [], MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if not controllers or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (own := Path(group.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # it is out of sight, or says "max"
                    limits.append(int((GROUPS / controllers / folder / name).read_text()))
    return limits


def _process_limits() -> list[int]:
    if sys.platform == "win32":
        return []
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return [limit for limit in limits if limit != resource.RLIM_INFINITY]


def require_memory(n_copies: int, n_outputs: int, n_features: int) -> None:
    """Refuse unless `n_copies` float64 copies of the model could fit."""
    needed = 8 * n_copies * n_outputs * (n_features + 1)
    if needed < CHECK_FROM_BYTES:
        return
    available = min([psutil.virtual_memory().total, *_container_limits(), *_process_limits()])
    if needed > available:
        raise MemoryError(
            f"Fitting {n_outputs:,} weight vectors over {n_features:,} features needs about "
            f"{needed / 1e9:,.1f} GB, but this process can have {available / 1e9:,.1f} GB. "
            "Use fewer classes or features; does y hold identifiers rather than classes?"
        )
