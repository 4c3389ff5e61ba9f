"""Unpenalized CoxKL. All candidates and folds take their Newton steps together, so by files they share rounds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..aggregates import Array, Derivatives
from ..errors import DataError
from ..questions import NO_FOLD, AskDerivatives, AskFolds, AskMeat, AskPairs
from ..sites.network import Network, Questions
from ..solvers.newton import Optimum, maximize, peak
from ..solvers.tilt import Eta, shares
from .common import kept_terms
from .likelihood import Likelihood, inverse
from .tuning import Final, Trial

Candidate = Eta | None  # None is stacking: no tilt, and the scores as covariates


class TiltedFits:
    def __init__(self, network: Network, folds: int) -> None:
        self.network, design = network, network.design
        if len(design.fixed) > network.events:
            raise DataError(
                f'The model has more columns ({len(design.fixed):,}) than events. Add penalty="cv", or use fewer terms.'
            )
        self.likelihood = Likelihood.of(network)
        self.spread, self.basis = self.likelihood.spread, self.likelihood.basis
        self.own = np.array(self.basis.kept) < len(design.fixed)  # the coordinates that do not involve the scores
        self.folds = (*range(folds), NO_FOLD)
        self.units = np.eye(len(design.columns))[len(design.fixed) :]  # the coefficients that give each score
        self.guide = self.likelihood.start
        self.fitted: dict[Candidate, Optimum] = {}
        self._tilts: Array | None = None
        if not network.remote:  # a quadratic about the internal estimate starts every candidate close to its own
            plain = self._solve([((0.0,) * len(self.units), NO_FOLD)])
            self.guide = network.ask(self.likelihood.question(plain.estimate)) if plain.converged[0] else self.guide

    def prepare(self, candidates: Sequence[Candidate]) -> None:
        if new := [candidate for candidate in dict.fromkeys(candidates) if candidate not in self.fitted]:
            found, count = self._solve([(candidate, fold) for candidate in new for fold in self.folds]), len(self.folds)
            self.fitted |= {candidate: found.take(slice(i * count, (i + 1) * count)) for i, candidate in enumerate(new)}

    def trials(self, candidates: Sequence[Candidate]) -> list[Trial]:
        self.prepare(candidates)
        fits = [self.fitted[candidate].take(slice(0, -1)) for candidate in candidates]
        last, estimates = np.concatenate([fit.last.at for fit in fits]), np.concatenate([fit.estimate for fit in fits])
        whole = (
            self.likelihood.at(last, 2).moved_to(estimates) if self.network.remote else self.likelihood.at(estimates, 0)
        )
        everything = np.arange(self.units.shape[1])
        return [
            Trial(candidate or (), 0.0, fit.log_likelihood - value, everything, fit.last.at @ self.basis.to_sites.T)
            for candidate, fit, value in zip(candidates, fits, whole.log_likelihood.reshape(len(fits), -1))
        ]

    def final(self, eta: Eta, penalty: float) -> Final:
        likelihood, own, size = self.likelihood, self.own, self.likelihood.size
        self.prepare([eta])
        found = self.fitted[eta].take([-1])
        found = found if self.network.remote else self._solve([(eta, NO_FOLD)], found.estimate)
        bread = inverse(found.last.information[0][np.ix_(own, own)], size) @ self.basis.to_sites[:, own].T
        meat = self.network.ask(self._meat(eta, found.last.at[0])).values
        to_terms = self.basis.to_terms[np.ix_(own, own)]
        fixed = len(self.network.design.fixed)
        terms, notes = kept_terms(
            self.network.design,
            replace(
                self.basis,
                kept=[j for j in self.basis.kept if j < fixed],
                dropped=[j for j in self.basis.dropped if j < fixed],
            ),
        )
        return Final(
            terms,
            to_terms @ found.estimate[0, own],
            to_terms @ bread @ meat @ bread.T @ to_terms.T,
            self.basis.to_sites @ found.estimate[0],
            float(found.log_likelihood[0]),
            float(likelihood.at(0 * found.estimate, 0).log_likelihood[0]),
            bool(found.converged[0]),
            likelihood.convergence_notes(found) + notes,
            [
                (each, 0.0, terms, to_terms @ fit.estimate[-1, own])
                for each, fit in self.fitted.items()
                if each is not None
            ],
        )

    def _solve(self, problems: Sequence[tuple[Candidate, int]], start: Array | None = None) -> Optimum:
        """With a `start`, to full precision and with the exact information."""
        likelihood, remote, size = self.likelihood, self.network.remote, self.likelihood.size
        folds = np.array([fold for _, fold in problems])
        free = np.array([self.own | (candidate is None) for candidate, _ in problems])
        tilted = shares([candidate or (0.0,) * len(self.units) for candidate, _ in problems])

        def confined(found: Derivatives, which: Array) -> Derivatives:
            mask = free[which]
            information = (
                found.information * mask[:, None] * mask[..., None] + size * np.eye(mask.shape[1]) * ~mask[:, None]
                if len(found.information)
                else found.information
            )
            return Derivatives("", found.at, found.log_likelihood, found.score * mask, information)

        def evaluate(theta: Array, which: Array, order: int) -> Derivatives:
            also = self._afterwards(theta, [problems[i] for i in which]) if remote else ()
            return confined(likelihood.at(theta, order, also, folds=tuple(folds[which].tolist())), which)

        every = np.arange(len(problems))
        guide = confined(likelihood.in_basis(self.guide).take(0 * every), every)
        exact = start is not None or bool(remote)
        if start is None:
            start = peak(
                guide,
                size,
                tilted @ self.guide.take([0] * len(self.units)).moved_to(self.units).score @ self.basis.to_sites * free,
            )
            likelihood.note(start[folds.argmin()])
        first = evaluate(start, every, 2 if exact else 1)
        if not exact:
            share = np.where(folds == NO_FOLD, 1, 1 - 1 / max(len(self.folds) - 1, 2))
            first = Derivatives(
                "", first.at, first.log_likelihood, first.score, guide.information * share[:, None, None]
            )
        if self._tilts is None:
            self._tilts = (
                self.network.ask(self._tilt_question()).score.reshape(len(self.folds), len(self.units), -1)
                @ self.basis.to_sites
            )
        tilt = np.einsum("ms,msq->mq", tilted, self._tilts[folds]) * free
        rough = (
            {}
            if exact
            else {"tolerance": 1e-5 * likelihood.mean_weight**0.5, "thrifty": True, "exact_information": False}
        )
        return maximize(
            evaluate, first, size, self.network.effort(likelihood.mean_weight, **rough), tilt=tilt, guessed=not exact
        )

    def _tilt_question(self) -> AskDerivatives:
        """The score at each external model's risk score, without each fold and then with all."""
        return AskDerivatives(
            np.tile(self.units, (len(self.folds), 1)),
            1,
            folds=tuple(np.repeat(self.folds, len(self.units)).tolist()),
        )

    def _meat(self, eta: Eta, theta: Array) -> AskMeat:
        """Each row's score residual, less its tilted share at the external scores."""
        return AskMeat(np.vstack([self.basis.to_sites @ theta, self.units]), (1.0, *(-shares([eta])[0]).tolist()))

    def _afterwards(self, theta: Array, problems: Sequence[tuple[Candidate, int]]) -> Questions:
        """All that the result will need, should this round be the last."""
        asked: list = [self._tilt_question(), self.likelihood.question(0 * theta[:1], 0), AskPairs(self.units)]  # type: ignore[type-arg]
        asked += [
            self._meat(eta, point) for point, (eta, fold) in zip(theta, problems) if eta is not None and fold == NO_FOLD
        ]
        if len(self.folds) > 1:
            held = [i for i, (_, fold) in enumerate(problems) if fold != NO_FOLD]
            scores = self._tilt_question()
            count = len(scores.at) - len(self.units)
            points = np.vstack([theta[held] @ self.basis.to_sites.T, scores.at[:count]])
            asked += [AskFolds(), AskPairs(points, (*(problems[i][1] for i in held), *scores.folds[:count]))]
            asked += [self.likelihood.question(theta[held])] * bool(held)
        return asked
