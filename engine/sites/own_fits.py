"""Each site's own estimate, from which a fit by files starts and against which `integrate` tests."""

from collections.abc import Callable

import numpy as np

from ..aggregates import Array, Derivatives, OwnFits, Spread
from ..questions import AskDerivatives
from ..solvers.newton import Effort, maximize
from ..solvers.start import information_size, likelihood_basis, starting_point
from ..study.design import Design

# The expansion is taken under a weak normal prior, of this standard deviation on the effect of one standard
# deviation of a column. A site with separation then answers from where its likelihood still curves.
PRIOR = 2.5


def own_fits(design: Design, spread: Spread, ask: Callable[[AskDerivatives], Derivatives]) -> OwnFits:
    family, sites = design.model.family, np.array(spread.sites)
    centre = spread.centre[:-2]
    start, size = starting_point(family, spread), information_size(family, spread)

    def at_points(at: Array, which: Array, order: int = 2) -> Derivatives:
        return ask(AskDerivatives(at, order, () if family == "cox" else tuple(centre), tuple(sites[which])))

    everyone = np.arange(len(sites))
    origin = start * design.has_intercept
    first = at_points(np.repeat(origin, len(sites), axis=0), everyone)
    basis = likelihood_basis(family, spread, first.information.sum(axis=0), design.positions).to_sites

    def evaluate(theta: Array, which: Array, order: int) -> Derivatives:
        return at_points(origin + theta @ basis.T, which, order).through(basis, theta)

    zero = first.through(basis, np.zeros((len(sites), basis.shape[1])))
    tempered = maximize(evaluate, zero, size, Effort(tolerance=1e-7), ridge=PRIOR**-2)
    best = maximize(evaluate, tempered.last, size, Effort(tolerance=1e-6)).last
    near = at_points(origin + tempered.estimate @ basis.T, everyone)
    centres = np.repeat(centre[None], len(sites), axis=0)
    return OwnFits(
        design.fingerprint,
        spread.sites,
        centres,
        near.at,
        near.log_likelihood,
        near.score,
        near.information,
        best.log_likelihood,
    )
