"""The one Newton solver: many concave problems in step, so that a site is asked about all of them at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..aggregates import Array, Derivatives

# Takes points, the problems that they belong to, and the order of derivatives wanted.
Evaluate = Callable[[Array, Array, int], Derivatives]
LONGEST_STEP = 4.0  # the root mean square change in the linear predictor


@dataclass(frozen=True)
class Effort:
    """When to stop. Distances to the optimum are in standard errors."""

    tolerance: float = 1e-8
    most: int = 80
    thrifty: bool = False  # update the information from scores, where it is dear to ask for
    exact_information: bool = True  # at the last point, for standard errors
    # Where an evaluation costs days: the distance that is enough from this many on. The last step, which is
    # taken but not evaluated, squares it.
    settle_for: tuple[int, float] = (1_000, 0.0)


@dataclass(frozen=True)
class Optimum:
    estimate: Array  # (m, q)
    last: Derivatives  # at the last point evaluated, one tiny step from the estimate
    converged: Array  # (m,)
    runaway: Array  # (m,): the likelihood keeps rising along `step`, so no finite estimate exists
    step: Array

    def take(self, which: slice | list[int]) -> "Optimum":
        return Optimum(
            self.estimate[which], self.last.take(which), self.converged[which], self.runaway[which], self.step[which]
        )

    @property
    def log_likelihood(self) -> Array:
        return self.last.moved_to(self.estimate).log_likelihood


def maximize(
    evaluate: Evaluate,
    first: Derivatives,
    size: float,
    effort: Effort,
    *,
    tilt: Array | float = 0.0,
    ridge: float = 0.0,
    guessed: bool = False,
    report: Callable[[Array], None] | None = None,
) -> Optimum:
    """Maximize ℓ(θ) − tilt'θ − ridge |θ|² / 2, starting from the expansions `first`.

    The basis has an information of about `size` I. `guessed` says that the one in `first` is only a guess.
    """
    at, value, score, information = (
        np.array(a) for a in (first.at, first.log_likelihood, first.score, first.information)
    )
    m, q = at.shape
    tilt = np.broadcast_to(tilt, at.shape)
    damping = (ridge + 1e-12 * size) * np.eye(q)  # so that a direction without information gets no step
    fresh, reach, before = np.full(m, not guessed), np.ones(m), np.full(m, np.inf)
    step, distance, active = np.zeros((m, q)), np.zeros(m), np.arange(m)
    settled, runaway = np.zeros(m, bool), np.zeros(m, bool)

    for count in range(effort.most + 1):
        gradient = score[active] - tilt[active] - ridge * at[active]
        step[active] = np.linalg.solve(information[active] + damping, gradient[..., None])[..., 0]
        distance[active] = np.sqrt(np.abs(_dot(gradient, step[active])))
        length, rate = np.linalg.norm(step, axis=1), distance / before
        tolerance = effort.settle_for[1] if count >= effort.settle_for[0] else effort.tolerance
        # The steps stay long while the likelihood stops rising: its curvature along them has vanished.
        runaway = (distance < 1e-4) & (size * length**2 > 1e6 * distance**2) & (length > 1e-4)
        settled |= (distance < tolerance) | (fresh & (distance < 1e-5) & (rate > 0.9))  # down to rounding noise
        active = np.flatnonzero(~(settled | runaway) | (~fresh & (effort.exact_information | runaway)))
        if report:
            report(at + step)
        if not len(active) or count == effort.most:
            break

        move = step * (reach * np.minimum(1, LONGEST_STEP / np.maximum(length, 1e-300)))[:, None]
        final = effort.exact_information & (distance * np.where(rate > 0, rate, 1) < tolerance)
        dear = (not effort.thrifty) | final | runaway | (~fresh & (rate > 0.5))
        for order, which in ((2, active[dear[active]]), (1, active[~dear[active]])):
            if not len(which):
                continue
            new = evaluate(at[which] + move[which], which, order)
            s, pull = move[which], tilt[which] + ridge * (at[which] + move[which] / 2)
            gain = new.log_likelihood - value[which] - _dot(pull, s)
            # Near the optimum the gain drowns in rounding, but the slope along the step can still be trusted.
            slope = _dot(new.score - pull, s)
            better = (gain >= 0) | ((gain > -1e100) & (slope >= -0.5 * distance[which] ** 2) & (distance[which] < 0.1))
            reach[which] = np.where(better, np.minimum(1, 3 * reach[which]), reach[which] / 3)
            took = which[better]
            if order == 2:
                information[took] = new.information[better]
            else:
                information[took] = _updated(information[took], s[better], score[took] - new.score[better])
            at[took], value[took], score[took] = new.at[better], new.log_likelihood[better], new.score[better]
            before[which], fresh[took] = np.where(better, np.maximum(distance[which], 1e-300), np.inf), order == 2

    last = Derivatives(first.design, at, value, score, information)
    return Optimum(at + step * (settled & ~runaway)[:, None], last, settled & ~runaway, runaway, step)


def peak(expansion: Derivatives, size: float, tilt: Array | float = 0.0) -> Array:
    """Where each quadratic is highest."""
    damped = expansion.information + 1e-12 * size * np.eye(expansion.at.shape[1])
    return np.asarray(expansion.at + np.linalg.solve(damped, (expansion.score - tilt)[..., None])[..., 0])


def _updated(information: Array, step: Array, change: Array) -> Array:
    """BFGS, skipped where the score's change is rounding noise."""
    image = np.einsum("mij,mj->mi", information, step)
    expected, seen = _dot(step, image), _dot(step, change)
    usable = (seen > 1e-3 * expected) & (expected > 1e-18)
    for vector, scale, sign in ((change, seen, 1), (image, expected, -1)):
        factor = sign * usable / np.where(usable, scale, 1)
        information = information + (vector * factor[:, None])[:, :, None] * vector[:, None, :]
    return information


def _dot(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("mi,mi->m", a, b))
