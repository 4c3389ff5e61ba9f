"""The linear mixed model."""

from typing import Any

import numpy as np
import polars as pl

from .. import limits
from ..aggregates import Moments
from ..errors import DataError, StudyError, listing
from ..questions import AskMoments
from ..results.mixed import MixedFit
from ..results.regression import chi_square_tail, coefficient_table
from ..sites.network import Network, Plan, open_network
from ..solvers.basis import CONSTANT
from ..solvers.linear import least_squares
from ..solvers.mixed import MixedSolution, fit_mixed
from ..sources.places import Data
from ..study.design import Design
from ..study.model import Bins, Levels
from .common import announced, kept_terms, regression_model, shared_fields


def lmm(
    formula: str,
    data: Data,
    *,
    reml: bool = True,
    site_variances: bool = False,
    levels: Levels | None = None,
    bins: Bins | None = None,
    weights: str | None = None,
) -> MixedFit:
    """Fit a linear mixed model from each site's moments; equal to the fit on the pooled rows.

    The name after the bar is the site column, or `site` for the keys of a mapping.
    """
    model = regression_model("lmm", "gaussian", formula, levels, bins, weights=weights)
    with open_network(data, Plan(model, [AskMoments()], site_optional=model.site == "site")) as network:
        design, moments = network.design, network.ask(AskMoments())
        blocks, slopes = _random_effects(design, moments)
        plain = least_squares(moments, design.positions)
        if not 0 < len(plain.basis.kept) < network.n:
            raise DataError("A mixed model needs a fixed term, and more rows than coefficients. Change the formula.")
        solution = fit_mixed(moments, plain, blocks, slopes, reml=reml, site_variances=site_variances)
        return announced(_result(network, moments, solution, *kept_terms(design, plain.basis), reml=reml))


def _random_effects(design: Design, moments: Moments) -> tuple[list[list[int]], dict[str, list[int]]]:
    """Their positions by block and each slope's indexes, if the data can tell them apart."""
    names = [name for block in design.random_blocks for name in block]
    limits.RANDOM_EFFECTS.check(len(names), "The formula")
    if not names or len(set(names)) < len(names):
        raise StudyError(
            "Name each random effect once. To add a slope without a second intercept, write (0 + x | site)."
        )
    sites, n = len(moments.sites), moments.n.sum()
    if sites < 2:
        raise DataError(
            f'A mixed model needs at least two sites, but "{design.model.site}" has one. Add sites, or use glm.'
        )
    if n <= sites * max(map(len, design.random_blocks)):
        raise DataError(
            f'"{design.model.site}" has about as many sites as there are rows, so variation between and within sites '
            "cannot be told apart. Group by the site, not the patient, or use fewer random effects."
        )
    positions = [[design.coefficient_names.index(name) for name in block] for block in design.random_blocks]
    varies = moments.spread.deviation[:-1] > CONSTANT * np.abs(moments.centre)
    slopes: dict[str, list[int]] = {}
    for index, position in enumerate(p for block in positions for p in block):
        if position and not varies[position - 1]:
            raise DataError(
                f"{listing([names[index]])} is constant, so it cannot have a random slope. Remove that slope."
            )
        if position:
            slopes.setdefault(design.columns[position - 1].term, []).append(index)
    return positions, slopes


def _result(
    network: Network, moments: Moments, fit: MixedSolution, terms: list[str], notes: list[str], *, reml: bool
) -> MixedFit:
    blocks = network.design.random_blocks
    random = [name for block in blocks for name in block]
    if fit.singular:
        notes.append(
            "The fit is singular: a variance between sites is zero, or a correlation is 1 or -1. "
            "Consider fewer random effects."
        )
    if not fit.converged:
        notes.append("The fit did not converge. Use fewer random effects.")
    fields: dict[str, Any] = shared_fields(network, moments.spread, notes)
    if len(fit.sigma) > 1:
        fields["sites"] = fields["sites"].with_columns(sigma=fit.sigma)
    components = [
        {"term": term, "other": other, "covariance": fit.random_covariance[random.index(term), random.index(other)]}
        for block in blocks
        for j, term in enumerate(block)
        for other in block[: j + 1]
    ]
    tests = [
        {"dropped": term, "statistic": value, "df": df, "p_value": _boundary_tail(value, df)}
        for term, (value, df) in fit.tests.items()
    ]
    effects = {"estimate": fit.effects, "std_error": fit.effect_errors, "prediction_error": fit.prediction_errors}
    return MixedFit(
        **fields,
        converged=fit.converged,
        coefficients=coefficient_table("gaussian", terms, fit.coefficients, fit.covariance, fit.degrees_of_freedom),
        covariance=fit.covariance,
        log_likelihood=fit.log_likelihood,
        reml=reml,
        sigma=float(fit.sigma[0]) if len(fit.sigma) == 1 else None,
        singular=fit.singular,
        aic=2 * (fit.parameters - fit.log_likelihood),
        bic=float(fit.parameters * np.log(network.n) - 2 * fit.log_likelihood),
        variance_components=pl.DataFrame(components),
        random_effects=pl.DataFrame(
            {"site": [site for site in moments.sites for _ in random], "term": random * len(moments.sites)}
            | {name: values.ravel() for name, values in effects.items()}
        ),
        tests=pl.DataFrame(tests),
    )


def _boundary_tail(statistic: float, df: int) -> float:
    """The equal mixture of df − 1 and df: exact for one variance with its covariances, and conservative for more."""
    if statistic < 1e-7:
        return 1.0
    return float((chi_square_tail(statistic, df) + (chi_square_tail(statistic, df - 1) if df > 1 else 0)) / 2)
