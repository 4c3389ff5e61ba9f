"""Rank statistics of scores that each stand for a number of positive and negative rows."""

import numpy as np
from scipy import special

from ..aggregates import Array


def by_score(score: Array, positive: Array, negative: Array) -> tuple[Array, Array]:
    """The positives and negatives at each distinct score, lowest first. Scores are rounded to 12 digits."""
    _, level = np.unique(np.round(score, 12), return_inverse=True)
    return np.bincount(level, positive), np.bincount(level, negative)


def auc(score: Array, positive: Array, negative: Array) -> float | None:
    """None where one class is absent."""
    up, down = by_score(score, positive, negative)
    pairs = up.sum() * down.sum()
    return float(up @ (np.cumsum(down) - down / 2) / pairs) if pairs else None


def mann_whitney(score: Array, positive: Array, negative: Array) -> float:
    """The two-sided p-value, with the corrections for ties and continuity."""
    up, down = by_score(score, positive, negative)
    tied, n, pairs = up + down, up.sum() + down.sum(), up.sum() * down.sum()
    variance = pairs / 12 * (n + 1 - (tied**3 - tied).sum() / (n * (n - 1)))
    excess = abs(up @ (np.cumsum(down) - down / 2) - pairs / 2) - 0.5
    return float(min(1, 2 * special.ndtr(-excess / np.sqrt(variance)))) if variance > 1e-9 else 1.0
