"""The linear mixed model's deviance and its gradient, from moments.

Each site's moments are split into a few rows F that carry all that its random effects touch, and a remainder W
that they do not. With N = τI + ZVZ', the generalized cross-products are G = Σ F'N⁻¹F + W/τ. That is a sum of
positive terms, where the textbook form subtracts and loses digits when sites differ much more than patients.
"""

from dataclasses import dataclass

import numpy as np

from ..aggregates import Array, Moments


@dataclass(frozen=True)
class Sites:
    n: Array  # (K,)
    z: Array  # (K, r, random effects)
    rows: Array  # (K, r, p + 1): F, over the regressors and then the outcome
    rest: Array  # (variances, p + 1, p + 1): W of each site, or their sum where they share a variance


@dataclass(frozen=True)
class State:
    deviance: float  # without its constants
    factor_gradient: Array  # with respect to Λ, where V = ΛΛ'
    variance_gradient: Array  # with respect to each log τ
    beta: Array
    covariance: Array
    whitened: Array  # N⁻¹F
    z_precision: Array  # Z'N⁻¹Z
    z_rows: Array  # Z'N⁻¹F


def split_moments(moments: Moments, centre: Array, slopes: list[int], deviation: Array) -> tuple[Array, Array]:
    """F (K, r, 1 + k) and W (K, k, k), given which of the k columns have random slopes."""
    scaled = moments.scatter[:, slopes] / deviation[slopes, None]
    values, vectors = np.linalg.eigh(scaled[:, :, slopes] / deviation[slopes])
    varies = values > 1e-12 * np.maximum(values[:, -1:], 1e-8 * moments.weight[:, None])
    within = (varies / np.sqrt(np.where(varies, values, 1)))[:, :, None] * (vectors.mT @ scaled)
    rows = np.concatenate([moments.mean_rows(centre)[:, None], np.pad(within, ((0, 0), (0, 0), (1, 0)))], axis=1)
    return rows, moments.scatter - within.mT @ within if slopes else moments.scatter


def evaluate(sites: Sites, factor: Array, variances: Array, *, reml: bool) -> State:
    count, r, k = sites.rows.shape
    tau = np.broadcast_to(variances, count)
    loaded = sites.z @ factor
    marginal = loaded @ loaded.mT + tau[:, None, None] * np.eye(r)
    precision = np.linalg.inv(marginal)
    whitened = precision @ sites.rows
    gram = sites.rows.reshape(-1, k).T @ whitened.reshape(-1, k) + np.tensordot(1 / variances, sites.rest, 1)
    covariance = np.linalg.inv(gram[:-1, :-1])
    beta = covariance @ gram[:-1, -1]
    residual = np.append(-beta, 1)
    deviance = np.linalg.slogdet(marginal)[1].sum() + (sites.n - r) @ np.log(tau) + residual @ gram @ residual

    # The deviance depends on G through ⟨Q, G⟩, to first order.
    q = np.outer(residual, residual)
    if reml:
        deviance += np.linalg.slogdet(gram[:-1, :-1])[1]
        q[:-1, :-1] += covariance
    explained = (whitened.reshape(-1, k) @ q).reshape(whitened.shape) @ whitened.mT
    by_marginal = precision - explained
    by_v = sites.z.reshape(count * r, -1).T @ (by_marginal @ sites.z).reshape(count * r, -1)
    by_site = tau * np.einsum("kii->k", by_marginal) + sites.n - r
    by_tau = (by_site if len(variances) > 1 else by_site.sum()) - sites.rest.reshape(-1, k * k) @ q.ravel() / variances
    z_t = sites.z.mT
    return State(
        float(deviance),
        2 * by_v @ factor,
        by_tau,
        beta,
        covariance,
        whitened,
        z_t @ precision @ sites.z,
        z_t @ whitened,
    )
