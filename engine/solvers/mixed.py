"""Fits the linear mixed model: the optimum, Satterthwaite's degrees of freedom, BLUPs and tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from ..aggregates import Array, Moments
from ..errors import DataError, listing
from .linear import LeastSquares
from .mixed_likelihood import Sites, State, evaluate, split_moments

SINGULAR = 1e-4  # a standard deviation this small beside the residual's is zero, as in lme4
MANY_VARIANCES = 150  # past this, sites' own variances are taken as mutually uninformative in the curvature


@dataclass(frozen=True)
class MixedSolution:
    coefficients: Array
    covariance: Array
    degrees_of_freedom: Array
    log_likelihood: float
    parameters: int
    sigma: Array  # one, or one a site
    random_covariance: Array
    effects: Array  # (K, random effects)
    effect_errors: Array
    prediction_errors: Array
    tests: dict[str, tuple[float, int]]  # what was dropped: the statistic and the parameters lost
    singular: bool
    converged: bool


@dataclass(frozen=True)
class _Problem:
    """The deviance as a function of one well-scaled vector: Λ's free entries, then each log τ."""

    sites: Sites
    free: Array  # (random effects, random effects), boolean
    guess: Array  # each random effect's standard deviation
    variances: Array  # a guess at each τ
    reml: bool

    def unpack(self, vector: Array) -> tuple[Array, Array]:
        entries, steps = self._scales()
        factor = np.zeros(self.free.shape)
        factor[self.free] = vector[: len(entries)] * entries
        return factor, self.variances * np.exp(np.clip(vector[len(entries) :] * steps, -40, 40))

    def pack(self, factor: Array) -> Array:
        return np.append(factor[self.free] / self._scales()[0], np.zeros(len(self.variances)))

    def state(self, vector: Array) -> State:
        return evaluate(self.sites, *self.unpack(vector), reml=self.reml)

    def objective(self, vector: Array) -> tuple[float, Array]:
        try:
            state = self.state(vector)
        except np.linalg.LinAlgError:  # a trial step far past any variance that the data could have
            return 1e100, np.zeros_like(vector)
        return state.deviance, self.chain(state.factor_gradient, state.variance_gradient)

    def chain(self, by_factor: Array, by_variance: Array) -> Array:
        """Derivatives in Λ (..., z, z) and log τ (..., variances) as derivatives in the vector."""
        entries, steps = self._scales()
        return np.concatenate([by_factor[..., self.free] * entries, by_variance * steps], axis=-1)

    def _scales(self) -> tuple[Array, Array]:
        n = self.sites.n
        return self.guess[self.free.nonzero()[0]] / np.sqrt(len(n)), 1 / np.sqrt(
            n if len(self.variances) > 1 else n.sum()[None]
        )


def fit_mixed(
    moments: Moments,
    plain: LeastSquares,
    blocks: Sequence[Sequence[int]],
    slopes: Mapping[str, Sequence[int]],
    *,
    reml: bool,
    site_variances: bool,
) -> MixedSolution:
    """`blocks` holds the random effects' positions (0 is the intercept); `slopes` their indexes by term, for tests."""
    problem, to_effects, unit = _set_up(moments, plain, blocks, reml=reml, site_variances=site_variances)
    vector, deviance = _search(problem)
    reduced = {"all": list(range(len(problem.free)))} | {
        t: list(j) for t, j in slopes.items() if len(j) < len(problem.free)
    }
    nested = {}
    for term, gone in reduced.items():
        free = problem.free.copy()
        free[gone, :] = free[:, gone] = False
        smaller = replace(problem, free=free)
        found, value = _search(smaller)
        nested[term] = value, int(problem.free.sum() - free.sum())
        if value < deviance - 1e-6:  # a model inside this one did better, so that was a local optimum
            vector, deviance = _descend(problem, problem.pack(smaller.unpack(found)[0]) + 1e-2)
    vector, hessian, converged = _polish(problem, vector)
    factor, variances = problem.unpack(vector)
    state = problem.state(vector)

    negligible = SINGULAR * np.sqrt(variances.mean())
    singular = bool(np.linalg.svd(factor, compute_uv=False)[-1] < negligible)
    factor[np.linalg.norm(factor, axis=1) < negligible] = 0
    v = factor @ factor.T
    gain = to_effects @ v @ state.z_rows * unit
    conditional = np.einsum("ij,kjl,il->ki", to_effects, v - v @ state.z_precision @ v, to_effects) * unit**2
    from_beta = np.einsum("kip,kip->ki", gain[..., :-1] @ state.covariance, gain[..., :-1])

    basis, n, p = plain.basis, moments.n.sum(), len(state.beta)
    constant = (n - p * reml) * np.log(2 * np.pi * unit**2) - moments.log_weight.sum()
    if reml:  # REML's determinant depends on the columns' units
        constant -= 2 * np.log(np.abs(np.diag(basis.to_terms)) * np.sqrt(n)).sum()
    to_terms = basis.to_terms * np.sqrt(n) * unit
    return MixedSolution(
        coefficients=plain.coefficients(plain.theta + state.beta * np.sqrt(n) * unit),
        covariance=to_terms @ state.covariance @ to_terms.T,
        degrees_of_freedom=_satterthwaite(problem, vector, state, hessian, to_terms),
        log_likelihood=float(-(state.deviance + constant) / 2),
        parameters=p + len(vector),
        sigma=np.sqrt(variances) * unit,
        random_covariance=to_effects @ v @ to_effects.T * unit**2,
        effects=gain @ np.append(-state.beta, 1),
        effect_errors=np.sqrt(np.maximum(conditional, 0)),
        prediction_errors=np.sqrt(np.maximum(conditional + from_beta, 0)),
        tests={term: (max(value - state.deviance, 0.0), lost) for term, (value, lost) in nested.items()},
        singular=singular,
        converged=converged,
    )


def _set_up(
    moments: Moments, plain: LeastSquares, blocks: Sequence[Sequence[int]], *, reml: bool, site_variances: bool
) -> tuple[_Problem, Array, float]:
    """The scaled problem, the map from its random effects to the user's, and the outcome's unit."""
    centre, deviation = plain.centre, moments.spread.deviation
    positions = [position for block in blocks for position in block]
    block_of = np.array([b for b, block in enumerate(blocks) for _ in block])
    to_z, to_effects = np.zeros((len(centre) + 1, len(positions))), np.zeros((len(positions),) * 2)
    for j, position in enumerate(positions):
        if position == 0:
            to_z[0, j] = to_effects[j, j] = 1
        elif 0 in blocks[block_of[j]]:  # correlated with the intercept, so its origin is free to move
            to_z[position, j] = to_effects[j, j] = 1 / deviation[position - 1]
            to_effects[positions.index(0), j] = -centre[position - 1] / deviation[position - 1]
        else:
            to_z[position, j] = to_effects[j, j] = 1 / np.hypot(centre[position - 1], deviation[position - 1])
            to_z[0, j] = centre[position - 1] * to_z[position, j]

    rows, rest = split_moments(moments, centre, [position - 1 for position in positions if position], deviation)
    columns = np.column_stack([plain.regressors * np.sqrt(moments.n.sum()), plain.residual])
    rest = columns[1:].T @ (rest if site_variances else rest.sum(axis=0, keepdims=True)) @ columns[1:]
    spare = moments.n - np.any(rows, axis=2).sum(axis=1)
    variances = rest[:, -1, -1] / np.maximum(spare if site_variances else spare.sum(), 1)
    flat = rest[:, -1, -1] <= 1e-14 * plain.total_squares / len(rest) ** 2
    if site_variances and np.any(flat | (spare < 1)):
        sites = listing(np.array(moments.sites)[flat | (spare < 1)])
        raise DataError(f"A residual variance cannot be estimated at {sites}: too few rows. Use site_variances=False.")
    if plain.exact or flat.any():
        raise DataError(
            "The outcome does not vary within sites, beyond what the model explains. "
            "Check the outcome and the site column."
        )
    unit = float(np.sqrt(variances.mean()))
    columns[:, -1] /= unit
    rest[:, -1] /= unit
    rest[:, :, -1] /= unit
    sites_ = Sites(moments.n.astype(float), rows @ to_z, rows @ columns, rest)

    # Each site's own estimates, noise included, so that no guess is zero.
    lengths = np.einsum("krz,krz->kz", sites_.z, sites_.z)
    own = np.einsum("krz,kr->kz", sites_.z, sites_.rows[..., -1]) / (lengths + lengths.mean(axis=0) / 10)
    guess = np.sqrt((own**2).mean(axis=0) + 0.1 / lengths.mean(axis=0))
    free = np.tril(block_of[:, None] == block_of)
    return _Problem(sites_, free, guess, variances / unit**2, reml), to_effects, unit


def _search(problem: _Problem) -> tuple[Array, float]:
    """With uncorrelated effects the likelihood can have a peak for each of them, so start from each."""
    present = np.diag(problem.free)
    starts = [problem.guess]
    if present.sum() > 1 and not problem.free[np.ix_(present, present)][-1].all():
        starts += [problem.guess * np.where(alone, 1, 0.02) for alone in np.eye(len(present), dtype=bool)[present]]
    return min((_descend(problem, problem.pack(np.diag(start))) for start in starts), key=lambda found: found[1])


def _descend(problem: _Problem, start: Array) -> tuple[Array, float]:
    # Λ's signs are left free: a zero variance is then an ordinary minimum, and no bound can trap the search.
    options = {"gtol": 1e-5, "ftol": 1e-15, "maxiter": 1_000, "maxcor": 20}
    found = optimize.minimize(problem.objective, start, jac=True, method="L-BFGS-B", options=options)  # type: ignore[call-overload]
    return found.x, float(found.fun)


def _polish(problem: _Problem, vector: Array) -> tuple[Array, Array, bool]:
    """Newton steps to full precision. Also gives the inverse curvature, and whether the gradient vanished."""
    inverse = _inverse_curvature(problem, vector)
    value, gradient = problem.objective(vector)
    start = vector
    for _ in range(20):
        trial = vector - inverse @ gradient
        new_value, new_gradient = problem.objective(trial)
        if new_value > value + 1e-6 or new_gradient @ inverse @ new_gradient >= gradient @ inverse @ gradient:
            break
        vector, value, gradient = trial, new_value, new_gradient
        if gradient @ inverse @ gradient < 1e-22:
            break
    if np.abs(vector - start).max() > 1e-7:
        inverse = _inverse_curvature(problem, vector)
    return vector, inverse, bool(gradient @ inverse @ gradient < 1e-5)


def _inverse_curvature(problem: _Problem, vector: Array) -> Array:
    def change(direction: Array) -> Array:
        ahead, behind = (problem.objective(vector + step * direction)[1] for step in (1e-4, -1e-4))
        return np.asarray((ahead - behind) / 2e-4)

    size, entries = len(vector), int(problem.free.sum())
    dense = size if len(problem.variances) <= MANY_VARIANCES else entries
    hessian = np.array([change(np.eye(1, size, j)[0]) for j in range(dense)]).reshape(dense, size)
    diagonal = np.maximum(change(1.0 * (np.arange(size) >= dense))[dense:], 1e-8) if dense < size else np.empty(0)
    coupling = hessian[:, dense:] / diagonal
    values, vectors = np.linalg.eigh(hessian[:, :dense] - coupling @ hessian[:, dense:].T)
    # A singular fit has flat directions; they carry no uncertainty into the degrees of freedom.
    inverse = (vectors * np.where(values > 1e-7, 1 / np.maximum(values, 1e-7), 0)) @ vectors.T
    lift = np.hstack([np.eye(dense), -coupling])
    whole = lift.T @ inverse @ lift
    whole[np.arange(dense, size), np.arange(dense, size)] += 1 / diagonal
    return np.asarray(whole)


def _satterthwaite(problem: _Problem, vector: Array, state: State, inverse_curvature: Array, to_terms: Array) -> Array:
    """2 Var² / Var(Var) of each coefficient, by the delta method in the variance parameters."""
    factor, variances = problem.unpack(vector)
    contrasts = state.covariance @ to_terms.T
    along_z = state.z_rows[..., :-1] @ contrasts
    by_factor = 2 * np.einsum("kat,kbt->tab", along_z, along_z) @ factor
    by_site = ((state.whitened[..., :-1] @ contrasts) ** 2).sum(axis=1)
    by_rest = ((problem.sites.rest[:, :-1, :-1] @ contrasts) * contrasts).sum(axis=1)
    by_variance = (by_site if len(variances) > 1 else by_site.sum(axis=0)) * variances[:, None] + by_rest / variances[
        :, None
    ]
    slopes = problem.chain(by_factor, by_variance.T) / np.einsum("tp,pt->t", to_terms, contrasts)[:, None]
    return np.asarray(1 / np.maximum(((slopes @ inverse_curvature) * slopes).sum(axis=1), 1e-12))
