"""The cross-validated partial likelihood, −Σ c_j(β without j), from one-step estimates. Always in Breslow's form."""

from functools import cached_property

import numpy as np

from ..aggregates import Array
from .block import Block
from .risk_sets import BOUND, Hazards, RiskSets

THIN = 64  # rows: in a smaller risk set one row's share is too large for a short series
_TERMS = 4
_LEAST = 1e-8


class CoxLeaveOut:
    def __init__(self, block: Block, x: Array) -> None:
        self.block, self.x = block, x
        self.sets = RiskSets(block, efron=False)
        self.observed = block.w * block.y
        self.first = 1 + (
            self.sets.starts[np.searchsorted(self.sets.starts, self.sets.exit, side="right") - 1]
            if self.sets.entry is None
            else self.sets.entry
        )
        self._weights: dict[int, Array] = {}

    def losses(self, theta: Array, inverse: Array, *, martingale: bool, direct: bool) -> Array:
        """At m fits, with the inverses (m, q, q) of their whole information. Arrays over rows are (n, m, q)."""
        sets, x = self.sets, self.x[:, None]
        eta = self.x @ theta.T + self.block.shift[:, None]
        h = sets.hazards(eta, curvature=False)
        means = sets.column_sums(h.r, self.x)[0] / np.maximum(h.at_risk, 1e-100)[..., None]
        expected, observed = sets.expected(h)[..., None], self.observed[:, None, None]
        if martingale:
            z = x - (expected * x).sum(axis=0) / np.maximum(expected.sum(axis=0), 1e-300)
            u = (observed - expected) * z
        else:
            z = self._from_mean(h.a0, means)
            u = observed * (x - means[sets.exit]) - expected * z
        pulled_u, pulled_z = ((v.swapaxes(0, 1) @ inverse).swapaxes(0, 1) for v in (u, z))
        change = pulled_u / np.maximum(1 - expected[..., 0] * _dot(z, pulled_z), _LEAST)[..., None]
        if direct:
            return np.array([self._direct(point - change[:, i]) for i, point in enumerate(theta)])
        return self._expanded(h, means, change)

    def _direct(self, without: Array) -> float:
        """As written: every row's risk at every other row's estimate, a few hundred rows at a time."""
        sets, n, total = self.sets, len(without), 0.0
        width = max(16, 100_000 // n)
        for start in range(0, n, width):
            j = np.arange(start, min(start + width, n))
            r = self.x @ without[j].T
            r += self._log_weight
            own = r[j, j - start]
            if np.abs(without[j]).max(initial=0) * self._reach + np.abs(self._log_weight).max() > BOUND:
                np.clip(r, -BOUND, BOUND, out=r)
            at_risk = np.maximum(sets.risk_sums(np.exp(r, out=r))[0], 1e-100)
            total += self.observed[j] @ (
                np.minimum(own, BOUND) - np.log(self.block.w[j] * at_risk[sets.exit[j], j - start])
            )
            total += np.vdot(self._others_events(j), np.log(np.maximum(1 - r[j, j - start] / at_risk, 1e-16)))
        return -float(total)

    def _others_events(self, j: Array) -> Array:
        """(T, rows): the weight of the other rows' events at each time when the row is at risk."""
        if j[0] in self._weights:
            return self._weights[j[0]]
        slot = np.arange(self.sets.size)[:, None]
        weights = self.sets.death_weight[:, None] * ((slot >= self.first[j]) & (slot <= self.sets.exit[j]))
        weights[self.sets.exit[j], j - j[0]] -= self.observed[j]
        if len(self.x) * self.sets.size < 2_000_000:
            self._weights[j[0]] = weights
        return np.asarray(weights)

    def _expanded(self, h: Hazards, means: Array, change: Array) -> Array:
        """Each risk set's log-sum is taken as linear in the small change, and log(1 − share) as a series.

        Running sums then serve all rows. Thin risk sets, of which there are few, are taken pair by pair.
        """
        sets, x = self.sets, self.x[:, None]
        at_risk, jumps = np.maximum(h.at_risk, 1e-30), h.a0 * ~self._thin[:, None]
        risk = np.minimum(h.r * np.exp(np.clip(-_dot(change, self._from_mean(jumps, means)), -30, 30)), 1e30)
        total, power = np.zeros(risk.shape[1]), risk
        for term in range(1, _TERMS + 1):
            total += (power * sets.accrued(jumps)).sum(axis=0) / term
            jumps, power = jumps / at_risk, power * risk

        j, k = self._pairs
        rest = np.maximum(at_risk[k] - h.r[j], 1e-14 * at_risk[k])
        # The log-odds of this row's failing rather than another's.
        odds = np.log(h.r[j] / rest) - _dot(change[j], x[j] - means[k]) * np.minimum(at_risk[k] / rest, 1e3)
        fails = self.observed[j] * (k == sets.exit[j])
        # A thick set's events are all in the series already, this row's own among them.
        others = sets.death_weight[k] * self._thin[k] - fails
        return np.asarray(
            total + others @ np.logaddexp(0, odds) + fails @ (np.logaddexp(0, -odds) + np.log(self.block.w[j, None]))
        )

    def _from_mean(self, jumps: Array, means: Array) -> Array:
        """Each row less the mean of its risk sets' means, weighted by the hazard's jumps."""
        hazard = np.maximum(self.sets.accrued(jumps), 1e-300)[..., None]
        return np.asarray(self.x[:, None] - self.sets.accrued(jumps[..., None] * means) / hazard)

    @cached_property
    def _thin(self) -> Array:
        return np.asarray((self.sets.risk_sums(np.ones((len(self.x), 1)))[0][:, 0] < THIN) & (self.sets.deaths > 0))

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        """Each row with each thin risk set that it is in, and each event with its own risk set."""
        slots, exit_ = np.flatnonzero(self._thin), self.sets.exit
        low, high = np.searchsorted(slots, self.first), np.searchsorted(slots, exit_, side="right")
        rows = np.repeat(np.arange(len(low)), high - low)
        within = np.arange(len(rows)) - np.searchsorted(rows, rows)
        events = np.flatnonzero(self.sets.event & ~self._thin[exit_])
        return np.append(rows, events), np.append(slots[low[rows] + within], exit_[events])

    @cached_property
    def _log_weight(self) -> Array:
        return np.asarray((self.block.shift + np.log(self.block.w))[:, None])

    @cached_property
    def _reach(self) -> float:
        return float(np.abs(self.x).sum(axis=1).max())


def _dot(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("...q,...q->...", a, b))
