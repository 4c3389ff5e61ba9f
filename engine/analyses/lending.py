"""What the external sites of `integrate` lend: their expansions, and their tests against the local site."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..aggregates import Array, Derivatives, Spread
from ..questions import AskMoments, AskOwnFits
from ..results.regression import chi_square_tail
from ..sites.leave_out import LocalSite
from ..sites.network import Network
from ..solvers.basis import Basis, rank_of
from ..solvers.borrowing import Borrowing, added, own_intercepts, slopes_only
from ..solvers.linear import least_squares
from ..solvers.newton import Effort, Optimum, maximize, peak
from .common import require_events
from .likelihood import Likelihood


@dataclass
class Lenders:
    """Expansions have one entry for each external site. θ is in `basis`."""

    names: list[str]
    spread: Spread
    basis: Basis
    size: float
    local: LocalSite
    local_at: Callable[[Array, int], Derivatives]
    start: Array  # near the local estimate
    latest: Derivatives  # as the sites gave them
    site_intercepts: bool
    tests: tuple[Array, Array]  # each site's statistic and degrees of freedom, as far as known
    variances: Array  # of the residuals at the local site and then the others; ones outside linear models
    level: float = 0.0  # to be added to a linear model's intercept
    likelihood: Likelihood | None = None  # None in a linear model, whose expansions are exact
    curvature: Array | None = None  # what the martingale form uses in place of the information
    finish_tests: Callable[[], tuple[Array, Array]] | None = None

    def lent(self, expansion: Derivatives | None = None) -> Derivatives:
        expansion = expansion or self.latest
        return slopes_only(expansion) if self.site_intercepts else expansion

    def borrowing(self) -> Borrowing:
        return Borrowing(self.local_at, self.lent().moved_to(self.start[None]), self.size)

    def ask(self, theta: Array, which: Array | None = None) -> Derivatives:
        """Fresh expansions at θ: one round of files."""
        assert self.likelihood
        which = np.arange(len(self.names)) if which is None else which
        before, sites = self.latest.take(which), tuple(self.names[k] for k in which)
        points = (
            own_intercepts(before, theta) if self.site_intercepts else np.array(np.broadcast_to(theta, before.at.shape))
        )
        also = [self.likelihood.question(points, sites=sites, martingale=True)] * self.local.martingale
        found = self.likelihood.at(points, 2, also, sites=sites)
        fields = [np.array(getattr(self.latest, name)) for name in ("at", "log_likelihood", "score", "information")]
        for field, part in zip(fields, (found.at, found.log_likelihood, found.score, found.information)):
            field[which] = part
        self.latest = Derivatives("", *fields)
        if self.local.martingale:
            self.curvature = np.zeros_like(fields[3]) if self.curvature is None else self.curvature
            self.curvature[which] = self.likelihood.at(points, sites=sites, martingale=True).information
        return self.lent(found).moved_to(theta)

    @property
    def p_values(self) -> Array:
        return chi_square_tail(*self.tests)


def linear_lenders(network: Network, local: str, *, site_intercepts: bool) -> Lenders:
    """With ℓ = −RSS / 2, a linear model's expansions follow from its moments."""
    names = [site for site in network.sites if site != local]
    pooled = network.ask(AskMoments())
    moments, plain, size = (
        pooled.take([local, *names]),
        least_squares(pooled, network.design.positions),
        float(pooled.weight.sum()),
    )
    basis = replace(plain.basis, to_sites=plain.basis.to_sites * size**0.5, to_terms=plain.basis.to_terms * size**0.5)
    columns = np.column_stack([plain.regressors * size**0.5, plain.residual])
    means = moments.mean_rows(plain.centre) @ columns
    gram = columns[1:].T @ moments.scatter @ columns[1:] + means[:, :, None] * means[:, None, :]
    start = plain.theta / size**0.5
    every = Derivatives("", np.tile(start, (len(gram), 1)), -gram[:, -1, -1] / 2, gram[:, :-1, -1], gram[:, :-1, :-1])

    def squares(expansion: Derivatives) -> Array:
        return np.asarray(
            np.maximum(
                -2 * expansion.moved_to(peak(expansion, size)).log_likelihood, 1e-14 * plain.total_squares + 1e-300
            )
        )

    def local_at(theta: Array, _: int) -> Derivatives:
        return every.take(np.zeros(len(theta), int)).moved_to(theta)

    site = LocalSite(
        network.place_of(local).alone(local), basis.to_sites, np.append(plain.centre[:-1], plain.level), size
    )
    own, room = squares(every), moments.n - rank_of(every.information, size)
    variances = np.where(room > 0, own / np.maximum(room, 1), own.sum() / max(room.sum(), 1))
    lenders = Lenders(
        names,
        pooled.spread,
        basis,
        size,
        site,
        local_at,
        start,
        every.take(slice(1, None)),
        site_intercepts,
        (own, own),
        variances,
        plain.level,
    )
    mine, lent = every.take(np.zeros(len(names), int)), lenders.lent()
    statistic = (moments.n[0] + moments.n[1:]) * np.log(squares(added(mine, lent)) / (own[0] + own[1:]))
    lenders.tests = statistic, _degrees(mine, lent, size)
    return lenders


def iterative_lenders(network: Network, local: str, *, site_intercepts: bool, martingale: bool) -> Lenders:
    """Three rounds: the sites' own fits, then two steps towards each one's fit shared with the local site."""
    require_events(network)
    names = [site for site in network.sites if site != local]
    fits = network.ask(AskOwnFits())
    likelihood, fits = Likelihood.of(network, fits), fits.take([local, *names])
    basis, size, centre = likelihood.basis, likelihood.size, likelihood.spread.centre[:-2]
    expansions = fits.about(None if network.design.model.family == "cox" else centre)
    # Written about the nearest point that the basis can reach: a site's own fit may use other columns.
    own = likelihood.in_basis(expansions)
    own = own.moved_to(peak(own, size * 1e6))
    site = LocalSite(network.place_of(local).alone(local), basis.to_sites, centre, size, martingale)
    nothing = np.zeros(len(names))
    lenders = Lenders(
        names,
        likelihood.spread,
        basis,
        size,
        site,
        site.derivatives,
        own.at[0],
        own.take(slice(1, None)),
        site_intercepts,
        (nothing, nothing),
        np.ones(len(own.at)),
        likelihood=likelihood,
    )
    if not names:
        return lenders
    degrees = _degrees(own.take(np.zeros(len(names), int)), lenders.lent(), size)

    def shared(theta: Array, which: Any, _: int = 2) -> Derivatives:
        return added(site.derivatives(theta), lenders.ask(theta, which))

    def tests(found: Optimum) -> tuple[Array, Array]:
        value = found.last.moved_to(found.last.at + found.step * ~found.runaway[:, None]).log_likelihood
        return 2 * (fits.best[0] + fits.best[1:] - value), degrees

    guess = lenders.borrowing().fit(np.eye(len(names)), lenders.start)
    start = np.where(guess.converged[:, None], guess.estimate, own.at[1:])
    likelihood.note(lenders.start)
    paired = maximize(shared, shared(start, np.arange(len(names))), size, Effort(tolerance=1e-6, most=1))
    lenders.tests = tests(paired)
    if not network.remote:  # the weights are chosen on the same figures either way; live sites can then refine them
        lenders.finish_tests = lambda: tests(maximize(shared, paired.last, size, Effort(tolerance=1e-4)))
    return lenders


def _degrees(local: Derivatives, lent: Derivatives, size: float) -> Array:
    """How many coefficients both can estimate, and so can disagree about."""
    return np.asarray(
        rank_of(local.information, size)
        + rank_of(lent.information, size)
        - rank_of(local.information + lent.information, size)
    )
