"""Passes over a block's rows with BLAS: a cache-sized piece at a time, and a share of the rows on each core."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401 - scipy has a BLAS of its own, which must be loaded to be limited
import threadpoolctl
from scipy import sparse

from ..aggregates import Array

T = TypeVar("T")
R = TypeVar("R")
PIECE = 65_536  # numbers
_WORKERS = "rowless-sums"
_WORTH_A_THREAD = 400_000  # numbers


def one_blas_thread() -> AbstractContextManager[Any]:
    """The cores are shared out here. BLAS's own threads spin while they wait, and starve DuckDB and each other."""
    limit: AbstractContextManager[Any] = _blas().limit(limits=1, user_api="blas")
    return limit


def in_parallel(work: Callable[[T], R], items: Sequence[T], size: int) -> list[R]:
    """`size` counts the numbers that all the items touch together."""
    nested = threading.current_thread().name.startswith(_WORKERS)  # a worker that waited for workers could wait forever
    if len(items) < 2 or nested or cores() < 2 or size < 2 * _WORTH_A_THREAD:
        return [work(item) for item in items]
    return list(_pool(os.getpid(), cores()).map(work, items))


def by_shares(work: Callable[[slice], R], n: int, width: int) -> list[R]:
    count = max(min(cores(), n * width // _WORTH_A_THREAD), 1)
    return in_parallel(work, [slice(k * n // count, (k + 1) * n // count) for k in range(count)], n * width)


def pieces(rows: slice, width: int) -> Iterator[slice]:
    step = max(PIECE // max(width, 1), 512)
    return (slice(start, min(start + step, rows.stop)) for start in range(rows.start, rows.stop, step))


def times(x: Array, coefficients: Array) -> Array:
    """x @ coefficients."""
    product = np.empty((len(x), coefficients.shape[1]))
    by_shares(lambda rows: np.matmul(x[rows], coefficients, out=product[rows]), *x.shape)
    return product


def weighted_sums(x: Array, weights: Array) -> Array:
    """weights' @ x."""
    return functools.reduce(np.add, by_shares(lambda rows: np.asarray(weights[rows].T @ x[rows]), *x.shape))


def cross_product(x: Array, weights: Array) -> Array:
    """Σ weight x x'. Weights of one sign allow the symmetric product, which is half the work."""
    signed = bool(len(weights)) and weights.min() < 0

    def share(rows: slice) -> Array:
        total = np.zeros((x.shape[1],) * 2)
        for piece in pieces(rows, x.shape[1]):
            scaled = x[piece] * (weights[piece] if signed else np.sqrt(weights[piece]))[:, None]
            total += (x[piece] if signed else scaled).T @ scaled
        return total

    return functools.reduce(np.add, by_shares(share, len(x), x.shape[1] * (1 + x.shape[1] // 50)))


def by_group(group: Array, count: int, weights: Array) -> sparse.csc_array:
    """The matrix that sums weighted rows by group, in one pass and without sorting them.

    With (n, m) weights it gives m sums for each group, side by side.
    """
    n, m = len(group), weights.size // max(len(group), 1) or 1
    cells = (group.astype(np.int32)[:, None] * m + np.arange(m, dtype=np.int32)).ravel() if m > 1 else group
    parts: tuple[Array, Array, Array] = weights.ravel(), cells, np.arange(0, n * m + 1, m, dtype=np.int32)
    return sparse.csc_array(parts, shape=(count * m, n))


def group_sums(group: Array, count: int, weights: Array, x: Array) -> Array:
    def share(rows: slice) -> Array:
        return np.asarray(by_group(group[rows], count, weights[rows]) @ x[rows])

    # Each share has sums of its own, which only pays where they are few.
    return functools.reduce(np.add, by_shares(share, len(x), x.shape[1] * (8 * count < len(x))))


def members(group: Array, count: int) -> list[Array]:
    """The rows of each group."""
    return np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group, minlength=count))[:-1])


def cores() -> int:
    chosen = os.environ.get("ROWLESS_THREADS", "")
    return int(chosen) if chosen.isdecimal() else _available_cores()


@functools.cache
def _available_cores() -> int:
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 16)


@functools.cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """One for each process, since a fork leaves the threads behind."""
    return ThreadPoolExecutor(workers, _WORKERS)


@functools.cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController()
