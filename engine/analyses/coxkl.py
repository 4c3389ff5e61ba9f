"""CoxKL: a Cox model that is drawn towards external risk scores."""

from collections.abc import Sequence
from typing import Any

from ..errors import one_of
from ..results.cox import CoxKlFit
from ..sources.places import Data
from ..study.formula import read_formula
from ..study.model import Bins, Levels
from .common import announced, regression_model
from .cox import TIES
from .external import read_external
from .tuned import tuned_cox
from .tuning import Tuning


def coxkl(
    formula: str,
    data: Data,
    *,
    external: Any,
    site: str | None = None,
    eta: float | Sequence[Any] | str = "cv",
    penalty: float | Sequence[float] | str = 0,
    l1_ratio: float = 1.0,
    unpenalized: Sequence[str] = (),
    screen: int | None = None,
    folds: int | str = 5,
    seed: int = 0,
    criterion: str = "likelihood",
    rule: str = "best",
    ties: str = "efron",
    cluster: str | None = None,
    levels: Levels | None = None,
    bins: Bins | None = None,
    weights: str | None = None,
) -> CoxKlFit:
    """Fit a Cox model that borrows from `external`: coefficients by term, a score column, a result, or a list of these.

    `eta` (how much to borrow) and `penalty` are a number, a list of candidates or "cv". `screen` keeps that many
    columns by a score test, inside each fold. `criterion` may be "concordance", and `rule` "one-se".
    With `folds=0` nothing is cross-validated, and of a list of penalties the smallest is taken.
    """
    one_of("ties", ties, TIES)
    scores, designs = read_external(external)
    bins, levels = dict(bins or {}), dict(levels or {})
    for design in designs:  # a result's terms mean what they meant in its own model
        own = read_formula(formula)
        for name, states in design.categories.items():
            if name not in {*own.mentioned, *bins, *levels} and not own.has_dot and name in design.variables:
                bins |= {name: design.model.bins[name]} if name in design.model.bins else {}
                levels |= {} if name in bins else {name: states}
    model = regression_model(
        "coxkl", "cox", formula, levels, bins, site=site, weights=weights, cluster=cluster, ties=ties, scores=scores
    )
    result = tuned_cox(
        data, model, Tuning.of(len(scores), eta, penalty, l1_ratio, unpenalized, screen, criterion, rule), folds, seed
    )
    assert isinstance(result, CoxKlFit)
    return announced(result)
