"""Searches for the external sites' weights that minimize a leave-one-out loss."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from ..aggregates import Array

SEARCHES = ("averaged", "two-parameter", "full")
MOST_KNOTS = 12  # p-values that serve as starting thresholds
_MOVES = np.array([move for move in itertools.product((-1, 0, 1), repeat=2) if any(move)], float)


@dataclass(frozen=True)
class Objective:
    losses: Callable[[Array], Array]  # of (m, K) weights, on the scale of a log-likelihood; inf where no fit exists
    slopes: Callable[[Array], Array] | None = None  # of the loss at one weight vector, where known exactly


@dataclass(frozen=True)
class Choice:
    weights: Array
    thresholds: tuple[float, float] | None = None


def search_weights(search: str, objective: Objective, p_values: Array, before: Choice | None = None) -> Choice:
    """`before` is the answer to nearly the same objective, and is only refined."""
    if search == "full" and before:
        return Choice(_descend(objective, before.weights)[0])
    family = _FourPoint(objective, p_values)
    if search == "averaged":
        weights = np.unique(family.weights(family.starts), axis=0)
        losses = objective.losses(weights)
        counts = np.exp(losses.min() - losses) if np.isfinite(losses.min()) else np.ones(len(losses))
        return Choice(counts @ weights / counts.sum())
    best = family.best(before.thresholds if before else None)
    if search == "two-parameter":
        return best
    found = [_descend(objective, start) for start in (best.weights, np.zeros(len(p_values)))]
    return Choice(min(found, key=lambda pair: pair[1])[0])


def four_point(p_values: Array, low: Array, high: Array) -> Array:
    """Weight 0 up to the p-value `low`, 1 above `high`, and a straight line between."""
    return np.asarray(np.clip((p_values - low) / np.maximum(high - low, 1e-300), 0, 1))


class _FourPoint:
    """Thresholds are searched as places among the sorted p-values, since those span many orders of magnitude."""

    def __init__(self, objective: Objective, p_values: Array) -> None:
        self.objective, self.p_values = objective, p_values
        # Sites that are all but ruled out would otherwise be ranked by the rounding of a vanishing number.
        knots = np.unique(p_values[p_values > 1e-12])
        if len(knots) > MOST_KNOTS:
            knots = np.quantile(knots, np.linspace(0, 1, MOST_KNOTS), method="nearest")
        self.knots = np.unique([0, *knots, 1])
        self.starts = np.array(list(itertools.combinations_with_replacement(range(len(self.knots)), 2)), float)
        self.seen: dict[bytes, float] = {}

    def thresholds(self, places: Array) -> Array:
        return np.asarray(np.interp(places, np.arange(len(self.knots)), self.knots))

    def weights(self, places: Array) -> Array:
        low, high = self.thresholds(places).T[..., None]
        return four_point(self.p_values, low, high)

    def losses(self, places: Array) -> Array:
        weights = self.weights(places)
        if new := {row.tobytes(): row for row in weights if row.tobytes() not in self.seen}:
            self.seen |= zip(new, self.objective.losses(np.array(list(new.values()))))
        return np.array([self.seen[row.tobytes()] for row in weights])

    def best(self, before: tuple[float, float] | None) -> Choice:
        """A pattern search from the best few starts, of which one stays once the steps are small."""
        if before:
            places, steps = np.interp([before], self.knots, np.arange(len(self.knots))), np.array([1 / 32])
        else:
            _, distinct = np.unique(self.losses(self.starts), return_index=True)
            places = self.starts[distinct[:4]]
            steps = np.full(len(places), 0.5)
        for _ in range(200):
            here = self.losses(places)
            alive = (steps > 0.1) | (np.arange(len(here)) == here.argmin())
            places, steps, here = places[alive], steps[alive], here[alive]
            if steps.max() < 2e-3:
                break
            trials = np.sort(np.clip(places[:, None] + steps[:, None, None] * _MOVES, 0, len(self.knots) - 1), axis=2)
            losses = self.losses(trials.reshape(-1, 2)).reshape(len(places), -1)
            moved = losses.min(axis=1) < here - 1e-7
            places[moved] = trials[np.arange(len(places)), losses.argmin(axis=1)][moved]
            steps = np.where(moved, steps, steps / 3)
        low, high = self.thresholds(places[0])
        return Choice(self.weights(places[:1])[0], (float(low), float(high)))


def _descend(objective: Objective, start: Array) -> tuple[Array, float]:
    def value_and_slopes(weights: Array) -> tuple[float, Array]:
        steps = 1e-6 * (weights + 0.01)
        trials = weights[None] if objective.slopes else np.vstack([weights, weights + np.diag(steps)])
        losses = objective.losses(trials)
        if not np.isfinite(losses).all():  # the local rows cannot be fitted with so little help
            return 1e12, -np.ones(len(weights))
        return float(losses[0]), objective.slopes(weights) if objective.slopes else (losses[1:] - losses[0]) / steps

    options = {"ftol": 1e-11, "gtol": 1e-4, "maxiter": 200}
    found = optimize.minimize(
        value_and_slopes, start, jac=True, method="L-BFGS-B", bounds=[(0, 1)] * len(start), options=options
    )  # type: ignore[call-overload]
    return found.x, float(found.fun)
