"""The log-likelihood of a centred block and its derivatives, at m points at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ..aggregates import Array
from .block import Block
from .products import by_group, cross_product, times, weighted_sums
from .risk_sets import BOUND, IMPOSSIBLE, Hazards, RiskSets

Sums = tuple[Array, Array, Array]  # the log-likelihood (m,), score (m, q) and information (m, q, q)
NOTHING = np.empty(0)


def about_mean(weight: Array, sums: Array, products: Array) -> Sums:
    """Weighted cross-products about their weighted mean, in the place of the information."""
    scatter = products - sums[:, :, None] * sums[:, None, :] / np.maximum(weight, 1e-300)[:, None, None]
    return np.zeros_like(weight), np.zeros_like(sums), scatter


@dataclass(frozen=True)
class GlmRows:
    """Coefficients start with the intercept."""

    block: Block
    family: str

    def predictor(self, at: Array) -> Array:
        return np.asarray(times(self.block.x, at[:, 1:].T) + at[:, 0] + self.block.shift[:, None])

    def terms(self, eta: Array) -> Sums:
        """Each row's log-likelihood and its first two derivatives in η, the second with its sign changed: (n, m)."""
        y, w = self.block.y[:, None], self.block.w[:, None]
        if self.family == "poisson":
            r = np.exp(np.clip(eta, -BOUND, BOUND))
            return np.where(eta > BOUND, IMPOSSIBLE, w * (y * eta - r - self._log_factorials)), w * (y - r), w * r
        # In terms of the odds against what happened, so that no probability near 1 is subtracted from it.
        against = eta * self._away
        odds = np.exp(np.clip(against, -BOUND, BOUND))
        hit = 1 / (1 + odds)
        miss = w * odds * hit
        return -w * np.maximum(np.log1p(odds), against), -self._away * miss, miss * hit

    def derivatives(self, at: Array, order: int) -> Sums:
        x = self.block.x
        value, slope, curvature = self.terms(self.predictor(at))
        score = np.column_stack([slope.sum(axis=0), weighted_sums(x, slope)]) if order else NOTHING
        if order < 2:
            return value.sum(axis=0), score, NOTHING
        information = np.empty((*at.shape, at.shape[1]))
        information[:, 0, 0] = curvature.sum(axis=0)
        information[:, 0, 1:] = information[:, 1:, 0] = weighted_sums(x, curvature)
        information[:, 1:, 1:] = [cross_product(x, weights) for weights in curvature.T]
        return value.sum(axis=0), score, information

    @cached_property
    def _away(self) -> Array:
        return np.asarray(1 - 2 * self.block.y[:, None])

    @cached_property
    def _log_factorials(self) -> Array:
        return np.asarray(special.gammaln(self.block.y + 1)[:, None])


@dataclass(frozen=True)
class CoxRows:
    block: Block
    efron: bool

    @cached_property
    def sets(self) -> RiskSets:
        return RiskSets(self.block, efron=self.efron)

    @cached_property
    def observed(self) -> Array:
        return np.asarray(self.block.w * self.block.y)

    def predictor(self, at: Array, x: Array | None = None) -> Array:
        eta = times(self.block.x if x is None else x, at.T)
        eta += self.block.shift[:, None]
        return np.asarray(eta)

    def derivatives(
        self,
        at: Array,
        order: int,
        x: Array | None = None,
        *,
        time_power: int = 0,
        time_centre: float = 0,
        martingale: bool = False,
    ) -> Sums:
        """`x` may be some of the block's columns."""
        sets, x = self.sets, self.block.x if x is None else x
        eta = self.predictor(at, x)
        hazards = sets.hazards(eta, curvature=order == 2)
        value = (
            np.where(eta.max(axis=0) > BOUND, IMPOSSIBLE, self.observed @ eta - hazards.logs)
            if eta.max() > BOUND
            else self.observed @ eta - hazards.logs
        )
        if order == 0:
            return value, NOTHING, NOTHING
        emphasis: Array | float = (sets.time[:, None] - time_centre) ** time_power if time_power else 1.0
        expected = sets.expected(hazards, emphasis)
        observed = self.observed[:, None] * (emphasis[sets.exit] if isinstance(emphasis, np.ndarray) else emphasis)
        score = weighted_sums(x, observed - expected)
        if order == 1:
            return value, score, NOTHING
        information = np.array([cross_product(x, weights) for weights in expected.T])
        if martingale:
            return about_mean(expected.sum(axis=0), expected.T @ x, information)
        for vectors, weights in risk_set_means(hazards, *sets.column_sums(hazards.r, x), emphasis):
            information -= [cross_product(vectors[:, i], weights[:, i]) for i in range(len(at))]
        return value, score, information

    def everywhere(self, at: Array, x: Array, order: int) -> Sums:
        """With coefficients on the columns `x` only: the score, and the information's diagonal, over all columns."""
        eta = self.predictor(at, x)
        hazards = self.sets.hazards(eta, curvature=order == 2)
        expected = self.sets.expected(hazards)
        diagonal = NOTHING
        if order == 2:
            diagonal = np.einsum("nm,np,np->mp", expected, self.block.x, self.block.x)
            for vectors, weights in risk_set_means(hazards, *self.sets.column_sums(hazards.r, self.block.x)):
                diagonal -= np.einsum("tm,tmp,tmp->mp", weights, vectors, vectors)
        return (
            self.observed @ eta - hazards.logs,
            weighted_sums(self.block.x, self.observed[:, None] - expected),
            diagonal,
        )

    def residuals(self, at: Array) -> Array:
        """Each row's share of the score at one point: (n, p)."""
        sets, x = self.sets, self.block.x
        h = sets.hazards(self.predictor(at[None]), curvature=True)
        at_risk, failing = (sums[:, 0] for sums in sets.column_sums(h.r, x))
        failing = failing if sets.tied else np.zeros((1, 1))
        residuals = h.r * sets.accrued(h.b0 * at_risk - h.b1 * failing, h.b1 * at_risk - h.b2 * failing)
        residuals += (self.observed[:, None] - sets.expected(h)) * x
        means = (h.a0 * at_risk - h.a1 * failing) / np.maximum(sets.death_weight, 1e-300)[:, None]
        residuals[sets.event] -= self.observed[sets.event, None] * means[sets.exit[sets.event]]
        return np.asarray(residuals)

    def meat(self, at: Array, shares: tuple[float, ...]) -> Array:
        residuals = np.asarray(sum(share * self.residuals(point) for share, point in zip(shares, at)))
        if (cluster := self.block.extra.get("cluster_key")) is not None:
            residuals = by_group(cluster, int(cluster.max()) + 1, np.ones(len(cluster))) @ residuals
        return np.asarray(residuals.T @ residuals)


def risk_set_means(
    h: Hazards, at_risk: Array, failing: Array, emphasis: Array | float = 1.0
) -> list[tuple[Array, Array]]:
    """Vectors (T, m, p) and weights (T, m) whose cross-products are Σ x̄ x̄'. Overwrites the columns' sums."""
    if not len(failing):
        return [(at_risk, h.b0 * emphasis)]
    ratio = h.b1 / np.maximum(h.b0, 1e-300)
    tied = np.flatnonzero(ratio.any(axis=1))
    at_risk[tied] -= ratio[tied, :, None] * failing[tied]
    return [(at_risk, h.b0 * emphasis), (failing[tied], (np.maximum(h.b2 - ratio * h.b1, 0) * emphasis)[tied])]
