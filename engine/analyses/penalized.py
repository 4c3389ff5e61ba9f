"""Lasso, ridge and elastic-net Cox models, tilted or not: a path for each candidate η and fold."""

import itertools
import logging
from collections.abc import Sequence

import numpy as np

from ..aggregates import Array, Derivatives
from ..errors import StudyError, listing, suggestion
from ..questions import NO_FOLD, AskFolds, AskSparse, AskSpread
from ..sites.network import Network
from ..sites.products import in_parallel
from ..solvers.lasso import Lasso, Path, largest_penalty, solve_path
from ..solvers.tilt import Eta, shares
from .common import require_events
from .tilted import Candidate
from .tuning import Final, Trial, Tuning

log = logging.getLogger("rowless")
PATH_LENGTH = 100
NO_COLUMNS = np.empty(0, int)


class PenalizedFits:
    def __init__(self, network: Network, folds: int, tuning: Tuning) -> None:
        require_events(network)
        self.network, self.folds, self.tuning, design = network, folds, tuning, network.design
        self.spread, self.fixed = network.ask(AskSpread()), len(design.fixed)
        self.scores = np.arange(self.fixed, len(design.columns))
        for name in tuning.unpenalized:
            if not any(name in (column.name, column.term) for column in design.fixed):
                raise StudyError(f'unpenalized names "{name}", which is no term. {suggestion(name, design.names)}')
        self.free = np.array(
            [
                bool(tuning.unpenalized) and (c.name in tuning.unpenalized or c.term in tuning.unpenalized)
                for c in design.columns
            ]
        )
        self._training: dict[int, tuple[float, Array, Array, Array]] = {}
        self._fold_sums = network.ask(AskFolds(tuple(self.spread.centre[:-2]))).values if folds else np.empty(0)

    def prepare(self, candidates: Sequence[Candidate]) -> None:
        """Live sites can be asked at any time."""

    def trials(self, candidates: Sequence[Candidate]) -> list[Trial]:
        grids = [self._penalties(candidate) for candidate in candidates]
        for fold in range(self.folds):
            self._problem(None, fold, 0)  # so that the sites have prepared every fold before the threads start

        def validated(task: tuple[int, int]) -> tuple[Path, Array]:
            k, fold = task
            log.info("tuning: eta %s, fold %d of %d", list(candidates[k] or ()) or "none", fold + 1, self.folds)
            path = self._path(candidates[k], fold, grids[k], 1e-5)
            without, whole = (
                self.network.ask(AskSparse(path.coefficients, path.columns, 0, f)) for f in (fold, NO_FOLD)
            )
            return path, without.log_likelihood - whole.log_likelihood

        tasks = list(itertools.product(range(len(candidates)), range(self.folds)))
        done, found = in_parallel(validated, tasks, self.network.n * self.fixed), []
        for k, candidate in enumerate(candidates):
            paths, losses = zip(*done[k * self.folds : (k + 1) * self.folds])
            columns = np.unique(np.concatenate([path.columns for path in paths]))
            coefficients = np.zeros((len(grids[k]), self.folds, len(columns)))
            for fold, path in enumerate(paths):
                coefficients[:, fold, np.searchsorted(columns, path.columns)] = path.coefficients
            steps = zip(grids[k], np.transpose(losses), coefficients)
            found += [Trial(candidate or (), float(penalty), loss, columns, at) for penalty, loss, at in steps]
        return found

    def final(self, eta: Eta, penalty: float) -> Final:
        penalties, names = self._penalties(eta), self.network.design.names
        path, chosen = self._path(eta, NO_FOLD, penalties, 1e-8), int(np.abs(penalties - penalty).argmin())
        at = np.zeros(len(names))
        at[path.columns] = path.coefficients[chosen]
        value, null = self.network.ask(
            AskSparse(np.outer([1, 0], path.coefficients[chosen]), path.columns, 0)
        ).log_likelihood
        notes = []
        if not path.optimal.all():
            notes.append(
                f"The fit did not converge at the penalties {listing(f'{p:.3g}' for p in penalties[~path.optimal])}. "
                "Use larger ones."
            )
        if constant := [names[j] for j in np.flatnonzero(~self._varies(self.spread.deviation[:-2])[: self.fixed])]:
            notes.append(f"{listing(constant)} is constant, so its coefficient is 0.")
        terms = np.array(names, object)[path.columns]
        steps = [(eta, float(p), terms[b != 0].tolist(), b[b != 0]) for p, b in zip(penalties, path.coefficients)]
        return Final(
            names[: self.fixed],
            at[: self.fixed],
            None,
            at,
            float(value),
            float(null),
            bool(path.optimal[chosen]),
            notes,
            steps,
        )

    def _penalties(self, candidate: Candidate) -> Array:
        if self.tuning.penalties is not None:
            return np.array(self.tuning.penalties)
        # Borrowing takes noise out of the score, and so calls for less shrinkage.
        borrowed = shares([candidate or ()]).sum()
        least = 0.05 * (1 - 0.8 * borrowed) if self.fixed > self.network.events else 1e-3
        least *= 0.05 if self.tuning.l1_ratio < 0.01 else 1
        return largest_penalty(self._problem(candidate, NO_FOLD, 1e-8)) * np.geomspace(1, least, PATH_LENGTH)

    def _path(self, candidate: Candidate, fold: int, penalties: Array, tolerance: float) -> Path:
        """Where the penalties are far apart, others are solved between them as warm starts."""
        problem = self._problem(candidate, fold, tolerance)
        top = largest_penalty(problem)
        wanted = np.maximum(penalties, 1e-6 * top)
        steps = np.concatenate(
            [np.geomspace(a, b, 2 + int(np.log(a / b) / 0.15))[1:-1] for a, b in zip([top, *wanted], wanted) if a > b]
            or [np.empty(0)]
        )
        every = np.unique(np.concatenate([steps, penalties]))[::-1]
        path, picked = solve_path(problem, every), np.searchsorted(-every, -penalties)
        return Path(path.columns, path.coefficients[picked], path.optimal[picked])

    def _problem(self, candidate: Candidate, fold: int, tolerance: float) -> Lasso:
        def ask(at: Array, columns: Array, order: int, everywhere: bool) -> Derivatives:
            return self.network.ask(AskSparse(at, columns, order, fold, everywhere))

        if fold not in self._training:
            self._training[fold] = self._summarized(fold)
        n, scale, tilts, factor = self._training[fold]
        factor = factor.copy()
        factor[self.scores] = 0 if candidate is None else np.inf
        tilt = shares([candidate or (0.0,) * len(self.scores)])[0] @ tilts
        return Lasso(ask, n, scale, tilt, factor, self.tuning.l1_ratio, tolerance)

    def _summarized(self, fold: int) -> tuple[float, Array, Array, Array]:
        """The weight, scales, tilts and screening of the rows outside a fold, so that nothing of it leaks in."""
        n, scale = float(self.spread.weight.sum()), self.spread.deviation[:-2]
        if fold != NO_FOLD:
            n, _, *rest = np.delete(self._fold_sums, fold, axis=0).sum(axis=0)
            sums, squares = np.reshape(rest, (2, -1)) / n
            scale = np.sqrt(np.where(squares - sums**2 > 1e-12 * squares, squares - sums**2, 0))
        factor = np.where(self._varies(scale), 1.0 * ~self.free, np.inf)
        tilts = np.zeros((0, len(scale)))
        if len(self.scores):
            tilts = self.network.ask(AskSparse(np.eye(len(self.scores)), self.scores, 1, fold, everywhere=True)).score
        if self.tuning.screen:
            null = self.network.ask(AskSparse(np.zeros((1, 0)), NO_COLUMNS, 2, fold, everywhere=True))
            statistic = null.score[0] ** 2 / np.maximum(null.information[0], 1e-9 * scale**2 + 1e-300)
            ranked = [j for j in np.argsort(-statistic[: self.fixed], kind="stable") if factor[j] == 1]
            factor[ranked[self.tuning.screen :]] = np.inf
        return n, np.where(self._varies(scale), scale, 1), tilts, factor

    def _varies(self, scale: Array) -> Array:
        return np.asarray(scale > 1e-13 * np.abs(self.spread.centre[:-2]))
