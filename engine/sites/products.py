"""Weighted cross-products with BLAS, a cache-sized piece at a time."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ..aggregates import Array

PIECE = 65_536  # numbers


def pieces(n: int, width: int) -> Iterator[slice]:
    rows = max(PIECE // max(width, 1), 512)
    return (slice(start, start + rows) for start in range(0, n, rows))


def cross_product(x: Array, weights: Array) -> Array:
    """Σ weight x x'. Weights of one sign allow the symmetric product, which is half the work."""
    total = np.zeros((x.shape[1],) * 2)
    signed = bool(len(weights)) and weights.min() < 0
    factors = weights if signed else np.sqrt(weights)
    for piece in pieces(*x.shape):
        scaled = x[piece] * factors[piece, None]
        total += (x[piece] if signed else scaled).T @ scaled
    return total


def by_group(group: Array, count: int, weights: Array) -> sparse.csc_array:
    """The matrix that sums weighted rows by group, in one pass and without sorting them."""
    return sparse.csc_array((weights, group, np.arange(len(group) + 1, dtype=np.int32)), shape=(count, len(group)))


def members(group: Array, count: int) -> list[Array]:
    """The rows of each group."""
    return np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group, minlength=count))[:-1])
