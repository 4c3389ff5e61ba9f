"""The elastic-net path of a tilted likelihood, from scores over all columns and the information over a few.

On standardized coefficients γ it minimizes  −(ℓ − tilt'γ) / n + λ Σ factor_j (α |γ_j| + (1 − α) γ_j² / 2).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ..aggregates import Array, Derivatives

GROUP = 5  # penalties that are solved on one working set before all columns are checked, in one pass
LARGEST_SUPPORT = 700  # past this, factoring the information costs more than first-order steps


@dataclass(frozen=True)
class Lasso:
    # Takes coefficients (m, k) of k columns, those columns, the order, and whether the score is wanted for all columns.
    ask: Callable[[Array, Array, int, bool], Derivatives]
    n: float
    scale: Array  # each column's standard deviation
    tilt: Array
    factor: Array  # 0 for an unpenalized column, inf for one that is left out
    l1_ratio: float
    tolerance: float = 1e-8  # on the optimality conditions

    def smooth(self, gamma: Array, columns: Array, order: int) -> tuple[Array, Array, Array]:
        """The value, gradient and curvature of the likelihood's part at (m, k) points."""
        scale, tilt = self.scale[columns], self.tilt[columns]
        found = self.ask(gamma / scale, columns, order, False)
        curvature = found.information[0] / np.outer(self.n * scale, scale) if order == 2 else found.information
        return (found.at @ tilt - found.log_likelihood) / self.n, (tilt - found.score) / (self.n * scale), curvature

    def gradient_everywhere(self, gamma: Array, columns: Array) -> Array:
        return np.asarray(
            (self.tilt - self.ask(gamma / self.scale[columns], columns, 1, True).score) / (self.n * self.scale)
        )


@dataclass(frozen=True)
class Path:
    columns: Array  # those that are not zero somewhere on the path
    coefficients: Array  # (penalties, columns), in the columns' own units
    optimal: Array  # for each penalty, whether the optimality conditions hold over all columns


def largest_penalty(problem: Lasso) -> float:
    """The least λ at which every penalized coefficient is zero. A ridge has none, so it counts as α = 0.001."""
    gamma, gradient = _start(problem)
    pull = np.abs(gradient) / np.where(problem.factor > 0, problem.factor, np.inf)
    return float(max(pull.max(initial=0), 1e-9) / max(problem.l1_ratio, 1e-3) * (1 + 1e-9)) if len(gamma) else 1.0


def solve_path(problem: Lasso, penalties: Array) -> Path:
    """`penalties` must fall. Each answer is checked against the optimality conditions of all columns."""
    gamma, gradient = _start(problem)
    solutions, optimal = np.zeros((len(penalties), len(gamma))), np.zeros(len(penalties), bool)
    allowed, factor = np.isfinite(problem.factor), np.where(np.isfinite(problem.factor), problem.factor, 0)
    done, suspects = 0, np.zeros(len(gamma), bool)
    while done < len(penalties):
        group = penalties[done : done + GROUP]
        support = (gamma != 0) | (problem.factor == 0)
        # The sequential strong rule, cut to the likeliest columns: the check below finds any that it misses.
        pull = np.where(allowed & ~support, np.abs(gradient) / np.maximum(factor, 1e-300), -np.inf)
        bar = problem.l1_ratio * (2 * group[-1] - (penalties[done - 1] if done else group[0]))
        if (room := 40 + int(support.sum()) // 5 if problem.l1_ratio > 0.01 else len(pull)) < len(pull):
            bar = max(bar, np.partition(pull, -room)[-room])
        columns = np.flatnonzero(support | suspects | (allowed & (pull >= bar)))
        if support.sum() > LARGEST_SUPPORT or len(columns) > 2 * LARGEST_SUPPORT:
            columns = np.flatnonzero(allowed)
            found = _first_order(problem, columns, gamma[columns], penalties[done:])
            solutions[done:, columns], optimal[done:] = found
            break
        working = _WorkingSet(problem, columns, gamma[columns])
        points, settled = map(np.array, zip(*(working.solve(penalty) for penalty in group)))
        gradients = problem.gradient_everywhere(points, columns)
        violated = allowed & (np.abs(gradients) > np.outer(group, factor * problem.l1_ratio) + problem.tolerance)
        violated[:, columns] = False
        good = int(np.append(violated.any(axis=1), True).argmax())
        solutions[done : done + good, columns], optimal[done : done + good] = points[:good], settled[:good]
        suspects = violated.any(axis=0) | (suspects & (good == 0))
        last = min(good, len(group) - 1)
        gamma, gradient, done = np.zeros(len(gamma)), gradients[last], done + good
        gamma[columns] = points[last]
    used = np.flatnonzero(solutions.any(axis=0))
    return Path(used, solutions[:, used] / problem.scale[used], optimal)


def _start(problem: Lasso) -> tuple[Array, Array]:
    """The fit of the unpenalized columns alone, and the gradient there."""
    gamma, free = np.zeros(len(problem.scale)), np.flatnonzero(problem.factor == 0)
    if len(free):
        gamma[free] = _WorkingSet(problem, free, gamma[free]).solve(0.0)[0]
    return gamma, problem.gradient_everywhere(gamma[None, free], free)[0]


def _violation(gamma: Array, gradient: Array, l1: Array) -> Array:
    return np.asarray(
        np.where(gamma != 0, np.abs(gradient + l1 * np.sign(gamma)), np.maximum(np.abs(gradient) - l1, 0))
    )


class _WorkingSet:
    """Newton steps on a few columns. The curvature and its factor are reused for as long as they serve."""

    def __init__(self, problem: Lasso, columns: Array, gamma: Array) -> None:
        self.problem, self.columns = problem, columns
        self.factor = problem.factor[columns]
        self.steps: _Steps | None = None
        self._evaluate(gamma, 2)

    def solve(self, penalty: float) -> tuple[Array, bool]:
        l1, l2 = (penalty * share * self.factor for share in (self.problem.l1_ratio, 1 - self.problem.l1_ratio))
        before = np.inf
        for _ in range(200):
            gamma, gradient = self.gamma, self.gradient + l2 * self.gamma
            worst = _violation(gamma, gradient, l1).max(initial=0)
            if worst <= self.problem.tolerance:
                return gamma, True
            if self.steps is None or not np.all(np.abs(self.steps.ridge - l2) <= 0.1 * l2):
                self.steps = _Steps(self.curvature, l2)
            objective = self.value + l1 @ np.abs(gamma) + l2 @ gamma**2 / 2
            step, slow = self._target(self.steps, gradient, l1) - gamma, worst > 0.5 * before
            for _ in range(30):
                trial = gamma + step
                self._evaluate(trial, 2 if slow else 1)
                if self.value + l1 @ np.abs(trial) + l2 @ trial**2 / 2 <= objective + 1e-13 * (1 + abs(objective)):
                    break
                step = step / 3
            before = np.inf if slow else worst
        return self.gamma, False

    def _evaluate(self, gamma: Array, order: int) -> None:
        value, gradient, curvature = self.problem.smooth(gamma[None], self.columns, order)
        self.gamma, self.value, self.gradient = gamma, float(value[0]), gradient[0]
        if order == 2:
            self.curvature = curvature
            self.steps = None

    def _target(self, steps: "_Steps", gradient: Array, l1: Array) -> Array:
        """The quadratic's minimum over the support and the violators, letting none of them change its sign."""
        gamma = self.gamma.copy()
        active = (gamma != 0) | (np.abs(gradient) > l1) | (l1 == 0)
        signs = np.where(gamma != 0, np.sign(gamma), -np.sign(gradient))
        pull, left = steps.free(-(gradient + l1 * signs) * active), 1.0
        while active.any():
            move = left * steps.holding(pull, ~active)
            crossing = np.flatnonzero(active & (l1 > 0) & ((gamma + move) * signs < 0))
            reach = -gamma[crossing] / move[crossing]
            gamma += (share := reach.min(initial=1)) * move
            if not len(crossing):
                break
            leaving, left = crossing[reach <= share], left * (1 - share)
            gamma[leaving], active[leaving] = 0, False
        return gamma


class _Steps:
    """Newton steps from one Cholesky factor. Columns are held at zero by constraints, so it is never updated."""

    def __init__(self, curvature: Array, ridge: Array) -> None:
        self.ridge, damped = ridge, np.array(curvature)
        damped.flat[:: len(damped) + 1] += ridge + 1e-8
        self.cholesky = lapack.dpotrf(damped.T, overwrite_a=True, clean=False)[0]
        self.inverse, self.known = np.empty_like(damped), np.zeros(len(damped), bool)  # its rows, as they are needed

    def free(self, force: Array) -> Array:
        return np.asarray(lapack.dpotrs(self.cholesky, force)[0])

    def holding(self, step: Array, held: Array) -> Array:
        if not held.any():
            return step
        if len(new := np.flatnonzero(held & ~self.known)):
            self.inverse[new], self.known[new] = self.free(new == np.arange(len(held))[:, None]).T, True
        rows = self.inverse[held]
        return np.asarray((step - lapack.dposv(rows[:, held], step[held])[1] @ rows) * ~held)


def _first_order(problem: Lasso, columns: Array, start: Array, penalties: Array) -> tuple[Array, Array]:
    """Accelerated proximal gradient steps with restarts, for all penalties at once: a step is two matrix products."""
    l1, l2 = (
        np.outer(penalties * share, problem.factor[columns]) for share in (problem.l1_ratio, 1 - problem.l1_ratio)
    )
    gamma = np.tile(start, (len(penalties), 1))
    ahead, lipschitz, age = gamma.copy(), np.full((len(gamma), 1), 0.05), np.zeros((len(gamma), 1))
    probe, probe_gradient = gamma.copy(), np.zeros_like(gamma)
    active, tolerance = np.arange(len(gamma)), max(problem.tolerance, 1e-7)
    for count in range(5_000):
        point = ahead[active]
        gradient = problem.smooth(point, columns, 1)[1]
        finished = _violation(point, gradient + l2[active] * point, l1[active]).max(axis=1) <= tolerance
        # The curvature seen between the last two points bounds the step from now on.
        moved = np.linalg.norm(point - probe[active], axis=1, keepdims=True)
        seen = (
            np.linalg.norm(gradient - probe_gradient[active], axis=1, keepdims=True)
            / np.maximum(moved, 1e-300)
            * (count > 0)
            * (moved > 1e-12)
        )
        steeper = seen > lipschitz[active]
        lipschitz[active] = np.where(steeper, 1.2 * seen, lipschitz[active])
        probe[active], probe_gradient[active] = point, gradient
        pulled = lipschitz[active] * point - gradient
        new = np.sign(pulled) * np.maximum(np.abs(pulled) - l1[active], 0) / (lipschitz[active] + l2[active])
        uphill = np.einsum("mk,mk->m", point - new, new - gamma[active])[:, None] > 0
        age[active] = np.where(uphill | steeper | (count % 10 == 9) & (moved < 100 * tolerance), 0, age[active] + 1)
        ahead[active] = new + age[active] / (age[active] + 3) * (new - gamma[active])
        gamma[active] = np.where(finished[:, None], point, new)
        if not len(active := active[~finished]):
            break
    return gamma, ~np.isin(np.arange(len(gamma)), active)
