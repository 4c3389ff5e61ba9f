"""What the parts share."""

import os
import platform
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from multiprocessing import get_context
from typing import Any


def seconds(work: Callable[[], object], budget: float = 3.0) -> float:
    """The best of up to five runs, or of as many as fit in the budget."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def shown(value: float | None) -> str:
    return (
        "" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.1 else f"{value:.3f}"
    )


def header(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def replicated(work: Callable[[Any], Any], tasks: Iterable[Any]) -> list[Any]:
    """For simulations: a process on each core."""
    os.environ["ROWLESS_THREADS"] = "1"
    with ProcessPoolExecutor(
        mp_context=get_context("spawn"), initializer=warnings.simplefilter, initargs=("ignore",)
    ) as pool:
        found = list(pool.map(work, tasks, chunksize=2))
    del os.environ["ROWLESS_THREADS"]
    return found


def machine() -> str:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("duckdb", "polars", "numpy", "scipy"))
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {versions}"
