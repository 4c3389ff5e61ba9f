"""Least squares from moments."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..aggregates import Array, Moments
from .basis import CONSTANT, Basis, choose_basis


@dataclass(frozen=True)
class LeastSquares:
    """Vectors over "all" run over [1, columns − centre, outcome − centre]."""

    basis: Basis  # in which X'X is the identity
    centre: Array
    theta: Array
    level: float  # the outcome's mean, which is kept out of θ so that a large one costs no digits
    residual: Array  # over all: the combination that gives the residuals
    residual_squares: float
    total_squares: float

    @property
    def regressors(self) -> Array:
        """Over all: the combinations that give the basis's columns."""
        return np.pad(self.basis.to_sites, ((0, 1), (0, 0)))

    @property
    def exact(self) -> bool:
        return self.residual_squares <= 1e-14 * self.total_squares

    def coefficients(self, theta: Array) -> Array:
        return np.asarray(self.basis.to_terms @ theta + self.level * (np.array(self.basis.kept) == 0))


def least_squares(moments: Moments, positions: Sequence[int]) -> LeastSquares:
    """Position 0 is the intercept, and j + 1 the design's column j."""
    centre = moments.centre
    gram = moments.gram(centre)
    noise = moments.weight.sum() * (CONSTANT * np.r_[0, centre]) ** 2
    basis = choose_basis(gram[:-1, :-1], positions, noise[:-1], centre[:-1])
    regressors = np.pad(basis.to_sites, ((0, 1), (0, 0)))
    level = float(centre[-1]) if 0 in positions else 0.0
    outcome = np.r_[centre[-1] - level, np.zeros(len(centre) - 1), 1]
    # Solved rather than read off, since the basis is orthonormal only to within the design's conditioning.
    theta = np.linalg.solve(regressors.T @ gram @ regressors, regressors.T @ gram @ outcome)
    residual = outcome - regressors @ theta
    squares = max(float(residual @ gram @ residual), 0.0) if gram[-1, -1] > noise[-1] or not level else 0.0
    return LeastSquares(basis, centre, theta, level, residual, squares, float(gram[-1, -1]))
