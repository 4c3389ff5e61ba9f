"""Sums: all that a solver sees of a site. They are frozen, and those of one design merge exactly.

K counts sites, k their columns, m the points asked about and q the coefficients.
"""

from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from .errors import ExchangeError

Array: TypeAlias = np.ndarray[Any, Any]


class Aggregate(Struct, frozen=True, eq=False, tag_field="kind", tag=str.lower):
    design: str  # the fingerprint of the design that it was taken under

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        if len({part.design for part in parts}) > 1:
            raise ExchangeError("Sums of different designs cannot be merged. Ask every site about the same study.")
        return parts[0] if len(parts) == 1 else cls._merged(parts)

    @classmethod
    def _merged(cls, parts: Sequence[Self]) -> Self:
        raise NotImplementedError


class BySite(Aggregate, frozen=True):
    """Every further field has one entry a site."""

    sites: tuple[str, ...]

    @classmethod
    def _merged(cls, parts: Sequence[Self]) -> Self:
        sites = tuple(site for part in parts for site in part.sites)
        fields = [np.concatenate([getattr(part, name) for part in parts]) for name in cls.__struct_fields__[2:]]
        return cls(parts[0].design, sites, *fields)

    def take(self, sites: Sequence[str]) -> Self:
        if tuple(sites) == self.sites:
            return self
        position = {site: k for k, site in enumerate(self.sites)}
        picked = [position[site] for site in sites]
        return type(self)(
            self.design, tuple(sites), *(getattr(self, name)[picked] for name in self.__struct_fields__[2:])
        )


class Spread(BySite, frozen=True):
    """Means, and squares about them, of the design's columns, the outcome, and the time (Cox) or the offset."""

    weight: Array  # (K,)
    means: Array  # (K, k)
    squares: Array  # (K, k)

    @property
    def centre(self) -> Array:
        return pooled_mean(self.weight, self.means)

    @property
    def deviation(self) -> Array:
        """The pooled standard deviations, with divisor n."""
        between = self.weight @ (self.means - self.centre) ** 2
        return np.asarray(np.sqrt((self.squares.sum(axis=0) + between) / self.weight.sum()))


class Moments(BySite, frozen=True):
    """Of the design's columns and then the outcome, about each site's own means."""

    n: Array  # (K,)
    weight: Array  # (K,)
    log_weight: Array  # (K,)
    means: Array  # (K, k)
    scatter: Array  # (K, k, k)

    @classmethod
    def from_products(
        cls, design: str, sites: Sequence[str], n: Array, log_weight: Array, near: Array, products: Array
    ) -> Self:
        """From the weighted cross-products (K, 1 + k, 1 + k) of [1, columns − near], with `near` close to the means."""
        weight, sums = products[:, 0, 0], products[:, 0, 1:]
        rest = sums / weight[:, None]
        scatter = products[:, 1:, 1:] - sums[:, :, None] * rest[:, None, :]
        return cls(design, tuple(sites), n, weight, log_weight, near + rest, scatter)

    @property
    def centre(self) -> Array:
        return pooled_mean(self.weight, self.means)

    @property
    def spread(self) -> Spread:
        means, squares = (np.pad(a, ((0, 0), (0, 1))) for a in (self.means, np.einsum("kii->ki", self.scatter)))
        return Spread(self.design, self.sites, self.weight, means, np.maximum(squares, 0))

    def mean_rows(self, centre: Array) -> Array:
        """Rows (K, 1 + k) whose cross-products, added to the scatter, give those of [1, columns − centre]."""
        rows = np.column_stack([np.ones(len(self.weight)), self.means - centre])
        return np.asarray(rows * np.sqrt(self.weight)[:, None])

    def gram(self, centre: Array) -> Array:
        """The pooled cross-products of [1, columns − centre]."""
        rows = self.mean_rows(centre)
        return np.asarray(rows.T @ rows + np.pad(self.scatter.sum(axis=0), ((1, 0), (1, 0))))


class Derivatives(Aggregate, frozen=True):
    """The log-likelihood at m points and, as far as asked for, its score and information: a quadratic expansion."""

    at: Array  # (m, q)
    log_likelihood: Array  # (m,)
    score: Array  # (m, q), or empty
    information: Array  # (m, q, q), or empty

    @classmethod
    def _merged(cls, parts: Sequence[Self]) -> Self:
        sums = [np.sum([getattr(part, name) for part in parts], axis=0) for name in cls.__struct_fields__[2:]]
        return cls(parts[0].design, parts[0].at, *sums)

    def take(self, points: Any) -> "Derivatives":
        fields = (self.at, self.log_likelihood, self.score, self.information)
        return Derivatives(self.design, *(field[points] if len(field) else field for field in fields))

    def moved_to(self, at: Array) -> "Derivatives":
        """The same quadratic, written about other points."""
        step = at - self.at
        pull = np.einsum("mij,mj->mi", self.information, step) if len(self.information) else np.zeros_like(step)
        if not len(self.score):
            return replace(self, at=self.at + step)
        gain = np.einsum("mi,mi->m", self.score - pull / 2, step)
        return Derivatives(self.design, self.at + step, self.log_likelihood + gain, self.score - pull, self.information)

    def through(self, matrix: Array, at: Array) -> "Derivatives":
        """In coordinates θ, where the present ones are `matrix` θ and the present points are θ = `at`."""
        score = self.score @ matrix if len(self.score) else self.score
        information = matrix.T @ self.information @ matrix if len(self.information) else self.information
        return Derivatives(self.design, at, self.log_likelihood, score, information)

    def weighted(self, weights: Array) -> "Derivatives":
        """One sum of the m expansions for each row of `weights`. They must be about one point."""
        at = np.repeat(self.at[:1].sum(axis=0, keepdims=True), len(weights), axis=0)
        return Derivatives(
            self.design,
            at,
            weights @ self.log_likelihood,
            weights @ self.score,
            np.tensordot(weights, self.information, 1),
        )


class OwnFits(BySite, frozen=True):
    """Each site's expansion near its own estimate, with what a likelihood-ratio test needs of that fit."""

    centre: Array  # (K, columns): where the intercept is taken; unused in a Cox model
    at: Array
    log_likelihood: Array
    score: Array
    information: Array
    best: Array  # (K,): the highest log-likelihood

    def about(self, centre: Array | None) -> Derivatives:
        """The expansions, with every intercept taken at `centre`."""
        if centre is None:
            return Derivatives(self.design, self.at, self.log_likelihood, self.score, self.information)
        change = np.repeat(np.eye(self.at.shape[1])[None], len(self.sites), axis=0)
        change[:, 0, 1:] = self.centre - centre
        at = self.at.copy()
        at[:, 0] -= np.einsum("ki,ki->k", change[:, 0, 1:], at[:, 1:])
        score, information = np.einsum("ki,kij->kj", self.score, change), change.mT @ self.information @ change
        return Derivatives(self.design, at, self.log_likelihood, score, information)


class Total(Aggregate, frozen=True):
    """Any other array that adds up over sites."""

    values: Array

    @classmethod
    def _merged(cls, parts: Sequence[Self]) -> Self:
        return cls(parts[0].design, np.sum([part.values for part in parts], axis=0))


class Counts(BySite, frozen=True):
    """The cells of every table that was asked for, each table flattened, side by side."""

    cells: Array  # (K, all cells)
    rounded_to: Array  # (K,): 1 where the counts are exact


class SiteCount(Struct, frozen=True):
    """How many rows a site has for a model. A count of None is one too small to show."""

    site: str
    n: int
    people: int | None = None
    events: int | None = None
    dropped: dict[str, int | None] = {}  # by column, or other cause
    fractional_weights: bool = False


def pooled_mean(weight: Array, means: Array) -> Array:
    # About the first site's means, so that a constant column's mean is exact.
    return np.asarray(means[0] + weight @ (means - means[0]) / weight.sum())
