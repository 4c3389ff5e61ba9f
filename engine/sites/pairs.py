"""Harrell's concordance in n log n, with strata, weights and delayed entry, as R's survival counts it."""

import numpy as np

from ..aggregates import Array
from .risk_sets import RiskSets


def pair_counts(sets: RiskSets, score: Array) -> Array:
    """The weight of the concordant, discordant and tied pairs. An event is paired with each row that outlasts it."""
    order = np.argsort(score)
    ordered, rank = score[order], np.empty(len(score), np.int32)
    # Equal rows can get scores that differ in the last digit.
    rank[order] = np.append(0, np.cumsum(np.diff(ordered) > 1e-13 * np.abs(ordered).max(initial=0)))
    slot, mine = sets.exit[sets.event], rank[sets.event]
    end = sets.stratum_end[slot]
    # A row censored at an event's time outlasts it; one that fails then does not.
    counts = _compare(2 * sets.exit + ~sets.event, rank, sets.w, 2 * slot + 1, 2 * end, mine)
    if sets.entry is not None:
        counts -= _compare(sets.entry, rank, sets.w, slot, end, mine)
    lower, equal, total = counts @ sets.w[sets.event]
    return np.array([lower, total - lower - equal, equal])


def _compare(key: Array, rank: Array, weight: Array, low: Array, high: Array, mine: Array) -> Array:
    """For each query, among rows with low ≤ key < high: the weight with a lower rank, an equal one, and any.

    A wavelet matrix: rows are partitioned by one bit of their rank after another, and each query's range follows
    the rows that agree with it so far.
    """
    order = np.argsort(key)
    rank, weight = rank[order], weight[order]
    before = np.append(0, np.cumsum(np.bincount(key, minlength=high.max(initial=0))))
    bounds = np.stack([before[low], before[high]]).astype(np.int32)
    plain = bool(np.all(weight == 1))

    def within(weights: Array) -> Array:
        return np.asarray(np.diff(np.append(0, np.cumsum(weights))[bounds], axis=0)[0])

    total, lower, zeros = within(weight), np.zeros(len(mine)), np.zeros(len(rank) + 1, np.int32)
    for bit in reversed(range(int(rank.max(initial=0)).bit_length())):
        clear, above = (rank & (1 << bit)) == 0, (mine & (1 << bit)) != 0
        np.cumsum(clear, out=zeros[1:])
        among_clear = zeros.take(bounds)
        lower += above * (among_clear[1] - among_clear[0] if plain else within(weight * clear))
        bounds = among_clear + above * (zeros[-1] + bounds - 2 * among_clear)
        moved = np.concatenate([np.flatnonzero(clear), np.flatnonzero(~clear)])
        rank, weight = rank.take(moved), weight if plain else weight.take(moved)
    return np.array([lower, within(weight), total])
