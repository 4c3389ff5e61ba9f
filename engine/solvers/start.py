"""Where an iterative fit starts, and the basis that it works in."""

from collections.abc import Sequence

import numpy as np

from ..aggregates import Array, Spread
from .basis import CONSTANT, Basis, choose_basis


def starting_point(family: str, spread: Spread) -> Array:
    """All slopes zero and, in a GLM, the intercept that gives the mean outcome."""
    *columns, outcome, offset = spread.centre
    if family == "cox":
        return np.zeros((1, len(columns)))
    total = spread.weight.sum()
    mean = (outcome * total + 0.5) / (total + 1)  # never 0 or 1
    return np.array([[np.log(mean / (1 - mean) if family == "binomial" else mean) - offset, *np.zeros(len(columns))]])


def information_size(family: str, spread: Spread) -> float:
    """About how much information there is on the coefficient of a column with unit variance."""
    outcome = spread.centre[-2]
    return float(spread.weight.sum() * max(outcome * (1 - outcome) if family == "binomial" else outcome, 1e-12))


def likelihood_basis(family: str, spread: Spread, information: Array, positions: Sequence[int]) -> Basis:
    centre, size = spread.centre[:-2], information_size(family, spread)
    noise = size * (CONSTANT * np.abs(spread.means[:, :-2]).max(axis=0)) ** 2
    if family != "cox":
        return choose_basis(information, positions, np.r_[0, noise], centre, size)
    # A column that is the same throughout each risk set leaves only the rounding of a difference of two sums.
    within = spread.squares[:, :-2].sum(axis=0) / spread.weight.sum()
    return choose_basis(information, positions, noise + 1e-11 * size * within, None, size)
