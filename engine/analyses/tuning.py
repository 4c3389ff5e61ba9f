"""What is to be tuned, and what cross-validation finds for one candidate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import limits
from ..aggregates import Array
from ..errors import StudyError, one_of
from ..solvers.tilt import Eta


@dataclass(frozen=True)
class Tuning:
    etas: list[Eta] | None  # None: search for it
    penalties: tuple[float, ...] | None  # falling; None: the default path
    path_only: bool
    l1_ratio: float
    unpenalized: tuple[str, ...]
    screen: int | None
    by_concordance: bool
    one_se: bool

    @classmethod
    def of(
        cls,
        models: int,
        eta: Any,
        penalty: Any,
        l1_ratio: float,
        unpenalized: Sequence[str],
        screen: int | None,
        criterion: str,
        rule: str,
    ) -> "Tuning":
        one_of("criterion", criterion, ("likelihood", "concordance"))
        one_of("rule", rule, ("best", "one-se"))
        if not isinstance(l1_ratio, int | float) or not 0 <= l1_ratio <= 1:
            raise StudyError("l1_ratio must lie between 0 (ridge) and 1 (lasso).")
        if screen is not None and (not isinstance(screen, int | np.integer) or screen < 1):
            raise StudyError("screen is the number of columns to keep, from 1 up.")
        default = isinstance(penalty, str) and penalty in ("cv", "path")
        penalties = None if default else tuple(np.unique(_numbers("penalty", penalty))[::-1].tolist())
        etas = None if isinstance(eta, str) and eta == "cv" else _etas(eta, models)
        limits.CANDIDATES.check(len(etas or [0]) * len(penalties or [0]), "The tuning grid")
        names = (unpenalized,) if isinstance(unpenalized, str) else tuple(unpenalized)
        tuning = cls(
            etas,
            penalties,
            default and penalty == "path",
            float(l1_ratio),
            names,
            screen,
            criterion == "concordance",
            rule == "one-se",
        )
        if not tuning.penalized and (screen or tuning.one_se):
            raise StudyError('Screening and the one-standard-error rule go with a penalty. Add penalty="cv".')
        return tuning

    @property
    def penalized(self) -> bool:
        return self.penalties != (0.0,)

    @property
    def chooses(self) -> bool:
        return self.chooses_eta or (len(self.penalties or (0, 0)) > 1 and not self.path_only)

    @property
    def chooses_eta(self) -> bool:
        return self.etas is None or len(self.etas) > 1


@dataclass(frozen=True)
class Trial:
    """One candidate, fitted once without each fold."""

    eta: Eta
    penalty: float
    losses: Array  # by fold
    columns: Array  # of the design
    coefficients: Array  # (folds, columns)

    @property
    def loss(self) -> float:
        return float(self.losses.sum())


@dataclass(frozen=True)
class Final:
    """The chosen candidate, fitted to all rows."""

    terms: list[str]
    estimate: Array
    covariance: Array | None
    at: Array  # over all of the design's columns
    log_likelihood: float
    null_log_likelihood: float
    converged: bool
    notes: list[str]
    path: list[tuple[Eta, float, Sequence[str], Array]]  # each candidate's terms and estimates


def _numbers(name: str, given: Any) -> Array:
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if isinstance(given, str) or not values.size or np.isnan(values).any():
        raise StudyError(f'{name} is a number, a list of candidates or "cv".')
    if (values < 0).any():
        raise StudyError(f"{name} cannot be negative. Use 0 or more.")
    return np.asarray(np.minimum(values, 1e15))


def _etas(given: Any, models: int) -> list[Eta]:
    values = _numbers("eta", given)
    if values.ndim == 0 or (models == 1 and values.ndim == 1):
        values = np.repeat(values.reshape(-1, 1), models, axis=1)
    if values.shape[-1] != models or values.ndim > 2:
        raise StudyError(
            f"With {models} external models, each candidate eta is a list of {models} numbers, as in "
            f"[[{', '.join('1' * models)}]]."
        )
    return list(dict.fromkeys(tuple(row) for row in np.atleast_2d(values).tolist()))
