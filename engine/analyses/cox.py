"""The Cox model, with a baseline hazard for each site."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ..aggregates import Array, Derivatives
from ..errors import StudyError, one_of
from ..questions import AskMeat, AskPairs
from ..results.cox import CoxFit, baseline_fields
from ..results.regression import chi_square_tail, coefficient_table
from ..results.survival import concordance
from ..sites.network import Network, Plan, Questions, open_network
from ..sources.places import Data
from ..study.model import Bins, Levels
from .common import announced, kept_terms, regression_model, shared_fields
from .likelihood import OPENING, Likelihood, inverse, quadratic_form

TIES = ("efron", "breslow")


def cox(
    formula: str,
    data: Data,
    *,
    site: str | None = None,
    ties: str = "efron",
    robust: bool | None = None,
    cluster: str | None = None,
    diagnostics: bool = False,
    penalty: float | Sequence[float] | str = 0,
    l1_ratio: float = 1.0,
    unpenalized: Sequence[str] = (),
    screen: int | None = None,
    folds: int | str = 5,
    seed: int = 0,
    criterion: str = "likelihood",
    rule: str = "best",
    levels: Levels | None = None,
    bins: Bins | None = None,
    weights: str | None = None,
) -> CoxFit:
    """Fit a Cox model from risk-set sums; equal to R's coxph on the pooled rows, stratified by site.

    Errors are robust by default where there is a cluster or a weight that is not whole. `diagnostics` adds
    concordance and the proportional-hazards test. The arguments from `penalty` to `rule` are as in `coxkl`.
    """
    one_of("ties", ties, TIES)
    model = regression_model(
        "cox", "cox", formula, levels, bins, site=site, weights=weights, cluster=cluster, ties=ties
    )
    if not np.isscalar(penalty) or penalty != 0:
        from .tuned import tuned_cox
        from .tuning import Tuning

        if robust:
            raise StudyError("A penalized estimate has no standard error, robust or not. Leave out robust=True.")
        tuning = Tuning.of(0, 0, penalty, l1_ratio, unpenalized, screen, criterion, rule)
        return announced(tuned_cox(data, model, tuning, folds, seed, diagnostics=diagnostics))
    if screen is not None:
        raise StudyError('Screening goes with a penalty. Add penalty="cv".')
    with open_network(data, Plan(model, OPENING)) as network:
        if robust is None:
            robust = cluster is not None or any(count.fractional_weights for count in network.counts)
        return announced(_fit(network, robust=robust, diagnostics=diagnostics))


def _fit(network: Network, *, robust: bool, diagnostics: bool) -> CoxFit:
    likelihood = Likelihood.of(network)
    basis, size = likelihood.basis, likelihood.size
    origin, mean_time = np.zeros((1, len(basis.kept))), float(likelihood.spread.centre[-1])

    def afterwards(theta: Array) -> Questions:
        at = theta @ basis.to_sites.T
        trends = [likelihood.question(theta, time_power=power, time_centre=mean_time) for power in (1, 2)]
        return [likelihood.question(origin), *[AskMeat(at)] * robust, *[AskPairs(at), *trends] * diagnostics]

    optimum = likelihood.maximized(afterwards)
    last, theta = optimum.last, optimum.estimate[0]
    at = last.at @ basis.to_sites.T
    variance = inverse(last.information[0], size)
    if robust:
        variance = variance @ basis.to_sites.T @ network.ask(AskMeat(at)).values @ basis.to_sites @ variance
    null = likelihood.at(origin) if network.remote else likelihood.in_basis(likelihood.start)
    statistics = {
        "likelihood ratio": 2 * (optimum.log_likelihood[0] - null.log_likelihood[0]),
        "score": quadratic_form(null.score[0], null.information[0]),
        "Wald": quadratic_form(theta, variance),
    }
    terms, notes = kept_terms(network.design, basis)
    trends = [
        likelihood.at(last.at, time_power=power, time_centre=mean_time) for power in (1, 2) if diagnostics and terms
    ]
    return CoxFit(
        concordance=concordance(network.ask(AskPairs(at)).values[0]) if diagnostics else None,
        proportional_hazards=_proportional_hazards(likelihood, last, *trends) if trends else None,
        **baseline_fields(network.baselines(basis.to_sites @ theta)),
        **shared_fields(network, likelihood.spread, likelihood.convergence_notes(optimum) + notes),
        converged=bool(optimum.converged[0]),
        events=network.events,
        risk_spread=float(np.linalg.norm(theta)),
        coefficients=coefficient_table("cox", terms, basis.to_terms @ theta, basis.covariance(variance)),
        covariance=basis.covariance(variance),
        log_likelihood=float(optimum.log_likelihood[0]),
        null_log_likelihood=float(null.log_likelihood[0]),
        robust=robust,
        tests=_tests("test", {name: (value, len(terms)) for name, value in statistics.items()}) if terms else None,
    )


def _proportional_hazards(
    likelihood: Likelihood, fit: Derivatives, linear: Derivatives, squared: Derivatives
) -> pl.DataFrame:
    """Grambsch and Therneau's score test of adding each term times time."""
    basis, columns = likelihood.basis, likelihood.network.design.columns
    regression = linear.information[0] @ inverse(fit.information[0], likelihood.size)
    to_terms = np.linalg.inv(basis.to_terms).T
    score = to_terms @ (linear.score[0] - regression @ fit.score[0])
    information = to_terms @ (squared.information[0] - regression @ linear.information[0]) @ to_terms.T
    by_term: dict[str, list[int]] = {}
    for index, position in enumerate(basis.kept):
        by_term.setdefault(columns[position].term, []).append(index)
    by_term["GLOBAL"] = list(range(len(basis.kept)))
    return _tests("variable", {term: (quadratic_form(score, information, j), len(j)) for term, j in by_term.items()})


def _tests(label: str, found: dict[str, tuple[float, int]]) -> pl.DataFrame:
    statistic, df = (np.array(values) for values in zip(*found.values()))
    return pl.DataFrame(
        {label: list(found), "statistic": statistic, "df": df, "p_value": chi_square_tail(statistic, df)}
    )
