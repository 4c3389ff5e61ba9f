"""Borrowing from external data sets, each weighted by how much it helps to predict the local patients."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from ..aggregates import Array
from ..errors import DataError, StudyError, listing, one_of
from ..questions import AskMoments
from ..results.cox import baseline_fields
from ..results.integrated import IntegratedFit
from ..results.regression import coefficient_table, without_terms
from ..sites.network import Network, Plan, open_network
from ..solvers.borrowing import estimable
from ..solvers.newton import Optimum
from ..solvers.weights import SEARCHES, Choice, Objective, search_weights
from ..sources.places import Data
from ..study.design import INTERCEPT
from ..study.formula import Survival, read_formula
from ..study.model import Bins, Levels, level_text
from .common import announced, kept_terms, lone_terms, regression_model, shared_fields
from .cox import TIES
from .glm import FAMILIES
from .lending import Lenders, iterative_lenders, linear_lenders
from .likelihood import OPENING

log = logging.getLogger("rowless")
# Local rows up to which the Cox loss is taken as written: in a search, and where it is reported.
DIRECT_IN_SEARCH, DIRECT = 200, 3_000


def integrate(
    formula: str,
    data: Data,
    *,
    local: str,
    site: str | None = None,
    search: str = "averaged",
    site_weights: Mapping[str, float] | None = None,
    family: str = "gaussian",
    ties: str = "efron",
    leave_out: str = "score",
    site_intercepts: bool = False,
    levels: Levels | None = None,
    bins: Bins | None = None,
    weights: str | None = None,
) -> IntegratedFit:
    """Fit the `local` site's model, borrowing from each other site with a weight from 0 to 1.

    The weights minimize the local leave-one-out loss, unless `site_weights` fixes them. A `Surv()` outcome gives a
    Cox model. With `site_intercepts`, external sites lend their slopes only.
    """
    for name, value, choices in (
        ("search", search, SEARCHES),
        ("ties", ties, TIES),
        ("leave_out", leave_out, ("score", "martingale")),
        ("family", family, (*FAMILIES, "cox")),
    ):
        one_of(name, value, choices)
    if family == "gaussian" and isinstance(formula, str) and isinstance(read_formula(formula).outcome, Survival):
        family = "cox"
    model = regression_model("integrate", family, formula, levels, bins, site=site, weights=weights, ties=ties)
    local, fixed = level_text(local), _checked(site_weights)
    with open_network(data, Plan(model, [AskMoments()] if family == "gaussian" else OPENING, live=(local,))) as network:
        for name in [local, *(fixed or ())]:
            network.require_site(name)
        own_intercepts = site_intercepts and network.design.has_intercept
        if family == "gaussian":
            lenders = linear_lenders(network, local, site_intercepts=own_intercepts)
        else:
            if family == "cox" and not next(count.events for count in network.counts if count.site == local):
                raise DataError(
                    f'The local site "{local}" has no events, so nothing can judge the weights. Use cox on all sites.'
                )
            lenders = iterative_lenders(
                network, local, site_intercepts=own_intercepts, martingale=family == "cox" and leave_out == "martingale"
            )
        if not lenders.basis.kept:
            raise DataError("The model has no term to borrow for. Add one to the formula.")
        choice = _choose(network, lenders, local, search, fixed)
        return announced(_result(network, lenders, local, choice, "fixed" if fixed is not None else search))


def _checked(site_weights: Mapping[str, float] | None) -> dict[str, float] | None:
    if site_weights is None:
        return None
    if not isinstance(site_weights, Mapping) or not all(
        isinstance(w, int | float | np.number) and 0 <= w <= 1 for w in site_weights.values()
    ):
        raise StudyError('site_weights gives each external site a number from 0 to 1, as in {"north": 0.5}.')
    return {level_text(site): float(weight) for site, weight in site_weights.items()}


def _choose(network: Network, lenders: Lenders, local: str, search: str, fixed: dict[str, float] | None) -> Choice:
    """Searches against the sites' expansions, refreshes those at the answer, and searches again."""
    if fixed is not None:
        if unset := [name for name in lenders.names if name not in fixed]:
            raise StudyError(f"site_weights has no weight for {listing(unset)}. Give one, or 0 to leave a site out.")
        if fixed.get(local, 1) != 1:
            raise StudyError(f'The local site "{local}" always has the weight 1. Leave it out of site_weights.')
    choice = None
    useful = np.flatnonzero(np.einsum("kii->k", lenders.lent().information) > 1e-10 * lenders.size)
    for _ in range(2 if lenders.likelihood and lenders.names else 1):
        if fixed is not None or not len(useful):
            weights = np.array([(fixed or {}).get(name, 0.0) for name in lenders.names])
        else:
            log.info("searching for the weights")
            choice = search_weights(search, _objective(lenders, useful), lenders.p_values[useful], choice)
            weights = np.zeros(len(lenders.names))
            weights[useful] = choice.weights
        if lenders.likelihood and lenders.names:
            lenders.start = _fit(lenders, weights).estimate[0]
            lenders.likelihood.note(lenders.start)
            lenders.ask(lenders.start[None])
    return Choice(weights, choice.thresholds if choice else None)


def _objective(lenders: Lenders, useful: Array) -> Objective:
    borrowing, n = lenders.borrowing(), len(lenders.local.sums.block)
    information = borrowing.outside.information if lenders.curvature is None else lenders.curvature

    def fitted(some: Array) -> tuple[Optimum, Array]:
        weights = np.zeros((len(some), len(lenders.names)))
        weights[:, useful] = some
        return borrowing.fit(weights, lenders.start), np.tensordot(weights, information, 1)

    def losses(some: Array) -> Array:
        found, outside = fitted(some)
        values = lenders.local.losses(found.estimate, outside, direct_up_to=DIRECT_IN_SEARCH)
        if lenders.likelihood:
            return np.where(_finite(found, lenders), values, np.inf)
        return np.asarray(n / 2 * np.log(np.maximum(values, 1e-300)))

    def slopes(some: Array) -> Array:
        found, outside = fitted(some[None])
        by_score, by_information = lenders.local.press_slopes(found.estimate[0], outside[0])
        lent = borrowing.outside.take(useful).moved_to(found.estimate)
        press = lenders.local.losses(found.estimate, outside, direct_up_to=0)[0]
        return np.asarray(
            n / 2 / max(press, 1e-300) * (lent.score @ by_score + np.tensordot(lent.information, by_information, 2))
        )

    return Objective(losses, None if lenders.likelihood else slopes)


def _finite(found: Optimum, lenders: Lenders) -> Array:
    """A direction without any information drifts a little, but only separation runs away in long steps."""
    return np.asarray(found.converged | (found.runaway & (np.linalg.norm(found.step, axis=1) < 0.01)))


def _fit(lenders: Lenders, weights: Array) -> Optimum:
    return lenders.borrowing().fit(weights[None], lenders.start)


def _settled(network: Network, lenders: Lenders, weights: Array, tolerance: float) -> tuple[Optimum, bool]:
    """Refreshes the expansions until the fit is within `tolerance` standard errors of where they were taken."""
    for _ in range(5 if network.remote else 30):
        found = _fit(lenders, weights)
        step = found.estimate[0] - lenders.start
        if not lenders.likelihood or not weights.any() or step @ found.last.information[0] @ step < tolerance**2:
            return found, bool(_finite(found, lenders)[0])
        lenders.start = found.estimate[0]
        lenders.ask(found.estimate)
    return Optimum(found.estimate, found.last, np.array([False]), np.array([True]), step[None]), False


def _result(network: Network, lenders: Lenders, local: str, choice: Choice, search: str) -> IntegratedFit:
    design, weights, family = network.design, choice.weights, network.design.model.family
    terms, notes = kept_terms(design, lenders.basis)

    def loss(found: Optimum, weights: Array) -> float:
        information = lenders.lent().information if lenders.curvature is None else lenders.curvature
        return float(
            lenders.local.losses(found.estimate, np.tensordot(weights[None], information, 1), direct_up_to=DIRECT)[0]
        )

    def table(found: Optimum, weights: Array) -> tuple[pl.DataFrame, Array]:
        """With the sandwich that takes the weights as fixed."""
        parts = np.concatenate([lenders.local_at(found.estimate, 2).information, lenders.lent().information])
        every = np.append(1, weights)
        kept, to_terms, bread = estimable(lenders.basis, np.tensordot(every, parts, 1), lenders.size)
        covariance = to_terms @ bread @ np.tensordot(every**2 * lenders.variances, parts, 1) @ bread @ to_terms.T
        estimate = to_terms @ found.estimate[0] + lenders.level * np.array([terms[j] == INTERCEPT for j in kept])
        return coefficient_table(family, [terms[j] for j in kept], estimate, covariance), covariance

    alone = _fit(lenders, 0 * weights)
    local_table, local_loss = table(alone, 0 * weights)[0], loss(alone, 0 * weights)
    fits_alone = bool(_finite(alone, lenders)[0]) and len(local_table) < len(lenders.local.sums.block)
    found, converged = _settled(network, lenders, weights, 0.02)
    final_loss = loss(found, weights)
    if converged and not network.remote:
        found, converged = _settled(network, lenders, weights, 1e-6)
    coefficients, covariance = table(found, weights)
    if lenders.finish_tests:
        lenders.tests = lenders.finish_tests()

    if not converged and lenders.likelihood:
        notes += lenders.likelihood.convergence_notes(found)
    notes += _notes(lenders, local, terms, coefficients, local_table, fits_alone=fits_alone)
    statistic, df = lenders.tests
    tests = {
        "weight": weights,
        "p_value": np.where(df > 0, lenders.p_values, np.nan),
        "statistic": np.maximum(statistic, 0),
        "df": df,
    }
    others = pl.DataFrame({"site": pl.Series(lenders.names, dtype=pl.String), **tests}).fill_nan(None)
    survival: dict[str, Any] = {}
    if family == "cox":
        survival = {
            **baseline_fields(lenders.local.sums.baseline(lenders.basis.to_sites @ found.estimate[0])),
            "events": network.events,
            "risk_spread": float(np.linalg.norm(found.estimate)),
        }
    fields = shared_fields(network, lenders.spread, notes)
    fields["lone_terms"] += lone_terms(network, lenders.spread, local)
    fields["sites"] = (
        fields["sites"]
        .join(others, on="site", how="left", maintain_order="left")
        .with_columns(pl.col("weight").fill_null(1.0))
    )
    return IntegratedFit(
        **fields,
        **survival,
        converged=converged,
        coefficients=coefficients,
        covariance=covariance,
        log_likelihood=_local_log_likelihood(lenders, found),
        local=local,
        search=search,
        loss=final_loss if np.isfinite(final_loss) else None,
        local_loss=local_loss if fits_alone and np.isfinite(local_loss) else None,
        local_coefficients=without_terms(local_table, () if fits_alone else terms),
        thresholds=choice.thresholds,
    )


def _local_log_likelihood(lenders: Lenders, found: Optimum) -> float:
    value = float(lenders.local_at(found.estimate, 2).log_likelihood[0])
    if lenders.likelihood:
        return value
    w = lenders.local.sums.block.w
    return float(np.log(w).sum() - len(w) * (1 + np.log(2 * np.pi * max(-2 * value, 1e-300) / len(w)))) / 2


def _notes(
    lenders: Lenders, local: str, terms: list[str], fitted: pl.DataFrame, alone: pl.DataFrame, *, fits_alone: bool
) -> list[str]:
    notes = [] if lenders.names else ["There is no external site, so this is the local fit."]
    if not fits_alone:
        notes.append(
            f'The local site "{local}" cannot be fitted alone (too few rows, or separation), so it has no estimates '
            "of its own."
        )
    elif unknown := [term for term in fitted["term"] if term not in alone["term"]]:
        notes.append(
            f'{listing(unknown)} is constant or collinear at "{local}", so its estimate rests on the external '
            "sites alone."
        )
    if dropped := [term for term in terms if term not in fitted["term"]]:
        notes.append(f"Dropped {listing(dropped)}: constant or collinear at every site that has a weight.")
    if idle := [name for name, df in zip(lenders.names, lenders.tests[1]) if df <= 0]:
        notes.append(
            f"{listing(idle)} cannot be compared with the local site: no events, or no term that varies at both."
        )
    return notes
