"""How well a network predicts the rows that it was counted from. Leaving a row out is subtracting it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ..aggregates import Array
from .inference import MISSING, Family, posteriors
from .ranking import auc, by_score, mann_whitney

MOST_PAIRS = 150_000  # of distinct patterns; past this, as many are drawn at random
ROC_GRID = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class Cohort:
    """Test rows as distinct patterns, and the network that they are tested on."""

    patterns: Array  # (patterns, variables)
    n: Array
    families: Sequence[Family]
    counts: Sequence[Array]
    own: Sequence[bool]  # for each table, whether it was counted from these rows
    prior: float
    outcome: int
    hidden: Sequence[int]

    def scores(self, tested: Array, *left_out: Array) -> Array:
        """P(outcome) for the patterns `tested`, each with one row of each of the patterns `left_out` subtracted."""
        totals = [table.sum(axis=-1) for table in self.counts]

        def lookup(v: int, index: tuple[Array, ...], rows: Array) -> Array:
            cell, total = self.counts[v][index], totals[v][index[:-1]]
            for gone in left_out if self.own[v] else ():
                *parents, child = (self.patterns[gone[rows], u] for u in self.families[v])
                in_row = math.prod((state == at for state, at in zip(parents, index)), start=child != MISSING)
                cell, total = cell - in_row * (child == index[-1]), total - in_row
            return np.asarray((cell + self.prior) / (total + self.prior * self.counts[v].shape[-1]))

        evidence = self.patterns[tested]
        evidence[:, list(self.hidden)] = MISSING
        return posteriors(
            self.families, [table.shape[-1] for table in self.counts], lookup, evidence, self.outcome, positive=True
        )


@dataclass(frozen=True)
class Validation:
    auc: float
    auc_low: float
    auc_high: float
    brier: float
    loo_auc: float
    loo_p_value: float
    roc: Array  # the sensitivity at each false-positive rate of ROC_GRID


def validate(cohort: Cohort, seed: int) -> Validation | None:
    """With more than two states, the mean over each state against the rest. None if the rows have only one state."""
    everyone, outcome, n = np.arange(len(cohort.n)), cohort.patterns[:, cohort.outcome], cohort.n
    states = np.unique(outcome)
    if len(states) < 2:
        return None
    scores, fitted = cohort.scores(everyone, everyone), cohort.scores(everyone)
    figures, curves = [], []
    for state in states[1:] if scores.shape[1] == 2 else states:
        ranked = scores[:, state], n * (outcome == state), n * (outcome != state)
        left_one = auc(*ranked) or 0.0
        area, curve = _pairs_left_out(cohort, state, seed) if any(cohort.own) else (left_one, None)
        error = _error(*ranked) * _widening(area, auc(fitted[:, state], *ranked[1:]) or 0.0)
        figures.append((area, error, left_one, mann_whitney(*ranked)))
        up, down = (np.append(0, np.cumsum(counts[::-1])) / counts.sum() for counts in by_score(*ranked))
        curves.append(np.interp(ROC_GRID, down, up) if curve is None else curve)
    area, error, left_one, _ = np.mean(figures, axis=0)
    # On the logit scale, and never narrower than a perfect ranking of so few rows would justify.
    nudge = 0.5 / min(n[outcome == state].sum() for state in states)
    centre = np.clip(area, min(nudge, 0.5), max(1 - nudge, 0.5))
    half = 1.959964 * max(error, nudge * (centre != area)) / (centre * (1 - centre))
    low, high = special.expit(special.logit(centre) + np.array([-half, half]))
    brier = n @ ((scores - (outcome[:, None] == np.arange(scores.shape[1]))) ** 2).sum(axis=1) / n.sum() / 2
    p_value = min(1.0, len(figures) * min(figure[3] for figure in figures))
    return Validation(
        float(area),
        float(min(low, area)),
        float(max(high, area)),
        float(brier),
        float(left_one),
        p_value,
        np.mean(curves, axis=0),
    )


def _pairs_left_out(cohort: Cohort, state: int, seed: int) -> tuple[float, Array | None]:
    """The AUC and, unless pairs are sampled, its curve.

    Both rows of a pair are scored by the same tables, so neither's own label can tell against it.
    """
    sides = [np.flatnonzero((cohort.patterns[:, cohort.outcome] == state) == side) for side in (True, False)]
    shares = [cohort.n[side] / cohort.n[side].sum() for side in sides]
    if sampled := len(sides[0]) * len(sides[1]) > MOST_PAIRS:
        random = np.random.default_rng(seed)
        up, down = (random.choice(side, MOST_PAIRS, p=share) for side, share in zip(sides, shares))
    else:
        up, down = (grid.ravel() for grid in np.meshgrid(*sides, indexing="ij"))
    positive, negative = (np.round(cohort.scores(tested, up, down)[:, state], 12) for tested in (up, down))
    if sampled:
        return float(np.mean(1 + np.sign(positive - negative)) / 2), None
    # A positive row is found once the negatives above it, and on average half of those tied with it, are let through.
    above, tied = (
        flags.reshape(len(sides[0]), -1) @ shares[1] for flags in (negative > positive, negative == positive)
    )
    found = np.clip((ROC_GRID[:, None] - above + 1e-12) / np.maximum(tied, 1e-13), 0, 1)
    return float(1 - shares[0] @ (above + tied / 2)), found @ shares[0]


def _error(score: Array, positive: Array, negative: Array) -> float:
    """DeLong's standard error of an AUC."""
    up, down = by_score(score, positive, negative)
    variance = 0.0
    for own, other in ((up, down), (down, up)):
        placement = (np.cumsum(other) - other / 2) / other.sum()
        variance += own @ (placement - own @ placement / own.sum()) ** 2 / (own.sum() * max(own.sum() - 1, 1))
    return float(np.sqrt(variance))


def _widening(area: float, apparent: float) -> float:
    """DeLong takes the scores as given, but a row that is counted also moves the other rows' scores.

    Where all of the apparent AUC is overfitting, that second effect is as large as the first and doubles the error.
    """
    optimism = max(apparent - area, 0.0)
    return math.sqrt(1 + 3 * optimism / max(apparent - 0.5, optimism, 1e-9))


def shift_test(source: Array, target: Array) -> tuple[float, int]:
    """Pearson's test that a table is the same in two populations, over the parents' states that both have.

    Each stratum's statistic is scaled by (n − 1) / n, which makes its mean exact however few rows it has.
    """
    both = np.stack([source, target]).reshape(2, -1, source.shape[-1])
    both = both[:, both.sum(axis=2).min(axis=0) > 0]
    n, states = both.sum(axis=(0, 2)), both.sum(axis=0)
    expected = both.sum(axis=2, keepdims=True) * states / n[:, None]
    by_stratum = ((both - expected) ** 2 / np.maximum(expected, 1e-300)).sum(axis=(0, 2))
    return float(by_stratum @ (1 - 1 / n)), int(((states > 0).sum(axis=1) - 1).sum())
