"""The local likelihood plus weighted quadratic expansions of the external ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..aggregates import Array, Derivatives
from .basis import Basis
from .newton import Effort, Optimum, maximize


@dataclass(frozen=True)
class Borrowing:
    local: Callable[[Array, int], Derivatives]  # exact, at any points
    outside: Derivatives  # one expansion for each external site, all about one point
    size: float

    def fit(self, weights: Array, start: Array) -> Optimum:
        """One fit for each row of `weights`. No external site is asked."""
        lent = self.outside.weighted(weights)

        def evaluate(theta: Array, which: Array, order: int) -> Derivatives:
            return added(self.local(theta, 2), lent.take(which).moved_to(theta))

        own = self.local(start[None], 2).take(np.zeros(len(weights), int))
        return maximize(evaluate, added(own, lent.moved_to(own.at)), self.size, Effort(tolerance=1e-5, most=40))


def added(first: Derivatives, second: Derivatives) -> Derivatives:
    return Derivatives(
        "",
        first.at,
        first.log_likelihood + second.log_likelihood,
        first.score + second.score,
        first.information + second.information,
    )


def slopes_only(expansion: Derivatives) -> Derivatives:
    """With each site's intercept, the first coordinate, at its best for whatever the slopes are."""
    column, score = expansion.information[:, 0], expansion.score
    ratio = column / np.maximum(column[:, :1], 1e-300)
    gain = score[:, 0] ** 2 / np.maximum(2 * column[:, 0], 1e-300)
    information = expansion.information - ratio[:, :, None] * column[:, None, :]
    return Derivatives(
        expansion.design, expansion.at, expansion.log_likelihood + gain, score - ratio * score[:, :1], information
    )


def own_intercepts(expansion: Derivatives, theta: Array) -> Array:
    """θ with each site's best intercept for those slopes, as far as its expansion can be trusted."""
    points = np.array(np.broadcast_to(theta, expansion.at.shape))
    points[:, 0] = expansion.at[:, 0]
    moved = expansion.moved_to(points)
    points[:, 0] += np.clip(moved.score[:, 0] / np.maximum(moved.information[:, 0, 0], 1e-300), -4, 4)
    return points


def estimable(basis: Basis, information: Array, size: float) -> tuple[list[int], Array, Array]:
    """Where the weighted sites together lack information, the last terms concerned are dropped, as R would.

    Gives the indexes of the terms that stay, the map from θ to their coefficients, and a generalized inverse.
    """
    values, vectors = np.linalg.eigh(information)
    informed = values > 1e-11 * max(values.max(initial=0), 1e-3 * size)
    flat = vectors[:, ~informed]
    dropped: list[int] = []
    for j in reversed(range(len(values) if flat.size else 0)):
        if np.linalg.matrix_rank(flat[[*dropped, j]], tol=1e-6) > len(dropped):
            dropped.append(j)
    to_terms = basis.to_terms - basis.to_terms @ flat @ np.linalg.solve(
        basis.to_terms[dropped] @ flat, basis.to_terms[dropped]
    )
    kept = [j for j in range(len(values)) if j not in dropped]
    return kept, to_terms[kept], (vectors[:, informed] / values[informed]) @ vectors[:, informed].T
