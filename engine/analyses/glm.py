"""Linear, logistic and Poisson regression."""

import numpy as np

from ..errors import DataError, one_of
from ..questions import AskMoments
from ..results.regression import GlmFit, coefficient_table
from ..sites.network import Network, Plan, open_network
from ..solvers.linear import least_squares
from ..sources.places import Data
from ..study.model import Bins, Levels
from .common import announced, kept_terms, regression_model, shared_fields
from .likelihood import OPENING, Likelihood, inverse

FAMILIES = ("gaussian", "binomial", "poisson")


def glm(
    formula: str,
    data: Data,
    *,
    site: str | None = None,
    family: str = "gaussian",
    levels: Levels | None = None,
    bins: Bins | None = None,
    weights: str | None = None,
) -> GlmFit:
    """Fit one generalized linear model to all sites' rows, from their sums; equal to R's glm on the pooled rows."""
    one_of("family", family, FAMILIES)
    model = regression_model("glm", family, formula, levels, bins, site=site, weights=weights)
    with open_network(data, Plan(model, [AskMoments()] if family == "gaussian" else OPENING)) as network:
        return announced(_linear(network) if family == "gaussian" else _iterative(network))


def _linear(network: Network) -> GlmFit:
    moments = network.ask(AskMoments())
    fit = least_squares(moments, network.design.positions)
    terms, notes = kept_terms(network.design, fit.basis)
    n, p = network.n, len(terms)
    if n <= p:
        raise DataError("The model has as many coefficients as there are rows. Use fewer terms.")
    notes += ["The fit is essentially perfect, so its errors mean nothing. Is the outcome among the terms?"] * fit.exact
    variance = fit.residual_squares / (n - p)
    covariance = fit.basis.covariance(variance * np.eye(p))
    log_likelihood = None
    if fit.residual_squares:
        log_likelihood = float(moments.log_weight.sum() - n * (1 + np.log(2 * np.pi * fit.residual_squares / n))) / 2
    return GlmFit(
        **shared_fields(network, moments.spread, notes),
        coefficients=coefficient_table("gaussian", terms, fit.coefficients(fit.theta), covariance, n - p),
        covariance=covariance,
        log_likelihood=log_likelihood,
        sigma=variance**0.5,
        aic=None if log_likelihood is None else 2 * (p + 1 - log_likelihood),
    )


def _iterative(network: Network) -> GlmFit:
    likelihood = Likelihood.of(network)
    optimum, basis = likelihood.maximized(), likelihood.basis
    terms, notes = kept_terms(network.design, basis)
    covariance = basis.covariance(inverse(optimum.last.information[0], likelihood.size))
    log_likelihood = float(optimum.log_likelihood[0])
    return GlmFit(
        **shared_fields(network, likelihood.spread, likelihood.convergence_notes(optimum) + notes),
        converged=bool(optimum.converged[0]),
        coefficients=coefficient_table(
            network.design.model.family, terms, basis.to_terms @ optimum.estimate[0], covariance
        ),
        covariance=covariance,
        log_likelihood=log_likelihood,
        aic=2 * (len(terms) - log_likelihood),
    )
