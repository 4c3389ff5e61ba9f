"""Exact posteriors in a Bayesian network, for many patterns of evidence at once."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import opt_einsum

from .. import limits
from ..aggregates import Array

MISSING = -1
Family = tuple[int, ...]  # a variable's parents and then itself, by index
# Takes a table's number, the states to look up on each of its axes (arrays that broadcast, rows last), and the rows.
Lookup = Callable[[int, tuple[Array, ...], Array], Array]
_AT_ONCE = 300_000  # rows times cells of the largest product, which then stays in the cache


def posteriors(
    families: Sequence[Family], sizes: Sequence[int], lookup: Lookup, evidence: Array, target: int, *, positive: bool
) -> Array:
    """P(target | each row of evidence): (rows, states), with NaN for a row that is impossible.

    Missing evidence is summed out. `positive` says that no table has a zero, so constant factors can be skipped.
    """
    result = np.empty((len(evidence), sizes[target]))
    for rows, seen in _alike(evidence, target):
        always, ever = np.asarray(seen.all(axis=0)), np.asarray(seen.any(axis=0))
        relevant = _ancestral(families, [target, *np.flatnonzero(ever)])
        tables = [(v, tuple(u for u in families[v] if not always[u])) for v in relevant]
        tables = [(v, free) for v, free in tables if free or not positive]
        steps, largest = _steps(tuple(free for _, free in tables), tuple(sizes), target)
        for chunk in np.array_split(
            rows, 1 + len(rows) // max(_AT_ONCE // largest, min(512, 1 + 4_000_000 // largest))
        ):
            states, factors = np.ascontiguousarray(evidence[chunk].T), []
            for v, free in tables:
                axes = {u: np.arange(sizes[u]).reshape([-1 if u == w else 1 for w in free] + [1]) for u in free}
                factor = lookup(v, tuple(axes[u] if u in axes else states[u] for u in families[v]), chunk)
                if ever[v] and not always[v]:
                    factor = factor * ((states[v] == axes[v]) | (states[v] == MISSING))
                factors.append((free, factor, 1))
            joint = _contracted(factors, steps, target)
            with np.errstate(invalid="ignore"):
                result[chunk] = (joint / joint.sum(axis=0)).T
    return result


def _alike(evidence: Array, target: int) -> Iterator[tuple[Array, Array]]:
    """Rows that have all the evidence there is need far smaller products than the others."""
    seen = evidence != MISSING
    seen[:, target] = False
    complete = (seen == seen.any(axis=0)).all(axis=1)
    return ((rows, seen[rows]) for rows in (np.flatnonzero(complete), np.flatnonzero(~complete)) if len(rows))


def _ancestral(families: Sequence[Family], variables: Sequence[int]) -> list[int]:
    """Any other variable's table sums to one."""
    found, waiting = set(variables), list(variables)
    while waiting:
        waiting += (new := set(families[waiting.pop()]) - found)
        found |= new
    return sorted(found)


@functools.lru_cache(maxsize=256)
def _steps(
    factors: tuple[tuple[int, ...], ...], sizes: tuple[int, ...], target: int
) -> tuple[list[tuple[int, ...]], int]:
    """The order of the contraction, and the cells of its largest product."""
    symbols = [frozenset(map(opt_einsum.get_symbol, free)) for free in factors]
    named = {opt_einsum.get_symbol(v): size for v, size in enumerate(sizes)}
    steps = (
        list(opt_einsum.paths.greedy(symbols, frozenset(opt_einsum.get_symbol(target)), named))
        if len(factors) > 1
        else [(0,)]
    )
    waiting, largest = [set(free) for free in factors], 1
    for step in steps:
        involved = set().union(*(waiting.pop(i) for i in sorted(step, reverse=True)))
        largest = max(largest, math.prod(sizes[v] for v in involved))
        waiting.append(involved & {target}.union(*waiting))
    limits.CONTRACTION_CELLS.check(largest, "Exact inference in this network")
    return steps, largest


def _contracted(
    factors: list[tuple[tuple[int, ...], Array, int]], steps: Sequence[tuple[int, ...]], target: int
) -> Array:
    """Each factor is its variables, its values with rows last, and how many tables it holds since it was rescaled."""
    for step in steps:
        taken = [factors.pop(i) for i in sorted(step, reverse=True)]
        needed = {target}.union(*(free for free, _, _ in factors))
        label = {v: k for k, v in enumerate(dict.fromkeys(v for free, _, _ in taken for v in free))}
        kept, depth = tuple(v for v in label if v in needed), sum(count for _, _, count in taken)
        operands: list[Any] = [part for free, values, _ in taken for part in (values, [*(label[v] for v in free), ...])]
        values = np.einsum(*operands, [*(label[v] for v in kept), ...])
        if depth > 12:  # hundreds of small probabilities would underflow
            values, depth = values / np.maximum(values.max(axis=tuple(range(len(kept)))), 1e-300), 1
        factors.append((kept, values, depth))
    return factors[0][1]


def smoothed(counts: Array, prior: float) -> Array:
    """A table from counts, with `prior` in every cell. Without counts or a prior, a row is uniform."""
    cells = counts + prior
    cells = cells + (cells.sum(axis=-1, keepdims=True) == 0)
    return np.asarray(cells / cells.sum(axis=-1, keepdims=True))
