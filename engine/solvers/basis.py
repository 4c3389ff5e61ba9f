"""Coordinates in which a design is perfectly conditioned, and the columns that are collinear."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..aggregates import Array

# A column is collinear when the earlier ones leave less than this share of its spread. Sums of a million
# products are good to about 1e-13, whose square root this is safely above.
COLLINEAR = 3e-6
CONSTANT = 1e-13  # a spread this small beside the mean is rounding noise


@dataclass(frozen=True)
class Basis:
    """Solvers work on θ. Sites see `to_sites` θ; users see `to_terms` θ, the coefficients of the `kept` positions."""

    kept: list[int]
    dropped: list[int]
    to_sites: Array
    to_terms: Array

    def covariance(self, of_theta: Array) -> Array:
        return np.asarray(self.to_terms @ of_theta @ self.to_terms.T)


def choose_basis(
    gram: Array, positions: Sequence[int], noise: Array, centre: Array | None = None, size: float = 1.0
) -> Basis:
    """A basis of the given positions in which `gram` becomes `size` times the identity.

    With `centre`, position 0 is the intercept and `gram` is about that centre. A column whose own entry of `gram`
    is not above its `noise` is constant.
    """
    varies = np.diag(gram) > noise
    scale = np.sqrt(np.where(varies, np.diag(gram), 1.0))
    values, vectors = np.linalg.eigh(gram * np.outer(varies, varies) / np.outer(scale, scale))
    root = (vectors * np.sqrt(np.maximum(values, 0))).T * (scale * varies)  # root'root = gram

    embed, uncentre = np.eye(len(gram)), np.eye(len(gram))
    if centre is not None and 0 in positions:
        uncentre[0, 1:] = -centre
    elif centre is not None:
        embed[0, 1:] = centre  # without an intercept the columns keep their own origin
    columns = root @ embed
    floor = np.maximum(COLLINEAR * scale * varies, 1e-7 * np.linalg.norm(columns, axis=0) * (len(gram) > 1))

    kept = [j for j in positions if np.any(columns[:, j])]
    while True:
        triangle = np.linalg.qr(columns[:, kept], mode="r")
        explained = np.flatnonzero(np.abs(np.diag(triangle)) <= floor[kept])
        if not len(explained):
            break
        del kept[explained[0]]
    whiten = np.linalg.inv(triangle) * np.sqrt(size)
    dropped = sorted(set(positions) - set(kept))
    return Basis(kept, dropped, embed[:, kept] @ whiten, uncentre[np.ix_(kept, kept)] @ whiten)


def rank_of(information: Array, size: float) -> Array:
    """The ranks of (m, q, q) matrices in a basis where the pooled one is `size` times the identity."""
    values = np.linalg.eigvalsh(information)
    return np.asarray((values > 1e-9 * np.maximum(values[:, -1:], 1e-3 * size)).sum(axis=1))
