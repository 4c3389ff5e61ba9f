"""The lists of sums that end a query."""

import itertools

from .rows import Rows
from .templates import render


def derivative_sums(width: int, order: int) -> dict[str, str]:
    """The sums over `terms` for derivatives up to `order`."""
    sums = {"ll": "SUM(ll)"}
    if order >= 1:
        sums |= {f"u_{j}": f"SUM(u * z{j})" for j in range(width)}
    return sums | (cross_sums(width) if order >= 2 else {})


def cross_sums(width: int, *, diagonal: bool = False, weighted: bool = True) -> dict[str, str]:
    """With `diagonal`, only the first row and the diagonal."""
    pairs = itertools.combinations_with_replacement(range(width), 2)
    return {f"h_{i}_{j}": f"SUM({'h * ' * weighted}z{i} * z{j})" for i, j in pairs if not diagonal or i in (0, j)}


def moment_steps(rows: Rows, *, spread: bool = False) -> tuple[str, dict[str, str], int]:
    """The steps up to `terms`, the sums over it, and the length of its vector."""
    last = ["y", "t_exit" if rows.design.model.family == "cox" else "shift"] if spread else ["y - shift"]
    vector = [*rows.context["columns"], *last]
    means = {f"mean_{j + 1}": f"MIN(mean_{j + 1})" for j in range(len(vector))}
    products = cross_sums(len(vector) + 1, diagonal=spread, weighted="w" in rows.values)
    steps = render("aggregates/moments", **rows.context, vector=vector)
    return steps, {"n": "COUNT(*)", "ll": "SUM(ll)", **means, **products}, len(vector) + 1
