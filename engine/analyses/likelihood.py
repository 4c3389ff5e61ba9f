"""A network's likelihood in a well-conditioned basis: what the iterative analyses maximize."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..aggregates import Array, Derivatives, OwnFits, Spread
from ..errors import Waiting, listing
from ..questions import AskDerivatives, AskOwnFits, AskSpread
from ..sites.network import Network, Questions
from ..solvers.basis import Basis
from ..solvers.newton import Optimum, maximize, peak
from ..solvers.start import information_size, likelihood_basis, starting_point
from .common import require_events

OPENING = (AskSpread(), AskOwnFits())  # round one of an iterative fit by files


@dataclass
class Likelihood:
    network: Network
    spread: Spread
    basis: Basis
    start: Derivatives  # a quadratic for the whole network, over all of the sites' coefficients
    provisional: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, network: Network, own_fits: OwnFits | None = None) -> "Likelihood":
        """Live sites start from zero. By files, where rounds are dear, they start from their own estimates."""
        require_events(network)
        design, spread = network.design, network.ask(AskSpread())
        family = design.model.family
        point = starting_point(family, spread)
        if network.remote or own_fits:
            own = (own_fits or network.ask(AskOwnFits())).about(None if family == "cox" else spread.centre[:-2])
            start = own.moved_to(point).weighted(np.ones((1, len(own.at))))
        else:
            start = network.ask(AskDerivatives(point, 2, () if family == "cox" else tuple(spread.centre[:-2])))
        positions = range(design.positions.start, design.positions.stop + len(design.scores))
        return cls(network, spread, likelihood_basis(family, spread, start.information[0], positions), start)

    @property
    def size(self) -> float:
        return information_size(self.network.design.model.family, self.spread)

    @property
    def mean_weight(self) -> float:
        return float(self.spread.weight.sum() / self.network.n)

    def question(self, theta: Array, order: int = 2, **details: Any) -> AskDerivatives:
        centre = () if self.network.design.model.family == "cox" else tuple(self.spread.centre[:-2].tolist())
        return AskDerivatives(theta @ self.basis.to_sites.T, order, centre, **details)

    def at(self, theta: Array, order: int = 2, also: Questions = (), **details: Any) -> Derivatives:
        try:
            return self.network.ask(self.question(theta, order, **details), also).through(self.basis.to_sites, theta)
        except Waiting as waiting:
            waiting.provisional = self.provisional
            raise

    def in_basis(self, expansion: Derivatives) -> Derivatives:
        """A quadratic over the sites' coefficients, about θ = 0."""
        theta = np.zeros((len(expansion.at), len(self.basis.kept)))
        return expansion.moved_to(np.zeros(1)).through(self.basis.to_sites, theta)

    def note(self, theta: Array) -> None:
        """The estimate so far, which is shown if a round of files has to be waited for."""
        names = self.network.design.coefficient_names
        self.provisional = {names[j]: float(b) for j, b in zip(self.basis.kept, self.basis.to_terms @ theta)}

    def maximized(self, also: Callable[[Array], Questions] = lambda _: ()) -> Optimum:
        """`also` gives what else will be asked about a point, should it be the last."""
        design = self.network.design

        def evaluate(theta: Array, _: Any = None, order: int = 2) -> Derivatives:
            return self.at(theta, order, also(theta) if self.network.remote else ())

        if self.network.remote or not (design.has_intercept or design.model.family == "cox"):
            theta = peak(self.in_basis(self.start), self.size)
            self.note(theta[0])
            first = evaluate(theta)
        else:  # the start is exact, and lies in the basis
            theta = np.linalg.lstsq(self.basis.to_sites, self.start.at.T)[0].T
            first = self.start.through(self.basis.to_sites, theta)
        return maximize(
            evaluate, first, self.size, self.network.effort(self.mean_weight), report=lambda theta: self.note(theta[0])
        )

    def convergence_notes(self, optimum: Optimum, problem: int = 0) -> list[str]:
        if optimum.converged[problem]:
            return []
        names = self.network.design.coefficient_names
        scale = np.append(np.zeros(len(names) - len(self.network.design.columns)), self.spread.deviation[:-2])
        movement = np.abs(self.basis.to_sites @ optimum.step[problem]) * scale
        moving = listing(names[j] for j in np.flatnonzero(movement >= 0.02 * movement.max()))
        if optimum.runaway[problem]:
            return [
                "The fit did not converge: "
                f"{moving} separates the events from the other rows, so no finite estimate exists "
                "and its value and error mean nothing. Merge rare levels, remove the term, or use a penalty."
            ]
        return [f"The fit did not converge; {moving} was still changing. Look for separation or extreme values there."]


def inverse(information: Array, size: float) -> Array:
    """With the solver's own damping, so that a direction without information gets a vast error and no failure."""
    values, vectors = np.linalg.eigh(information)
    return np.asarray((vectors / np.maximum(values, 1e-12 * size)) @ vectors.T)


def quadratic_form(score: Array, information: Array, columns: Sequence[int] | slice = slice(None)) -> float:
    u, h = score[columns], information[columns][:, columns]
    scale = np.sqrt(np.maximum(np.diag(h), 1e-300))
    return float((u / scale) @ np.linalg.pinv(h / np.outer(scale, scale), hermitian=True) @ (u / scale))
