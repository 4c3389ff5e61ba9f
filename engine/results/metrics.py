"""How well predictions match outcomes."""

from typing import Any

import numpy as np
import polars as pl
from scipy import special

from ..aggregates import Array, Derivatives
from ..sites.block import Block
from ..sites.likelihoods import GlmRows
from ..solvers.newton import Effort, maximize
from ..solvers.ranking import auc


def inverse_link(family: str, eta: Array) -> Array:
    if family == "gaussian":
        return eta
    return np.asarray(special.expit(eta) if family == "binomial" else np.exp(np.minimum(eta, 700)))


def glm_metrics(family: str, y: Array, eta: Array, w: Array) -> dict[str, Any]:
    fitted = inverse_link(family, eta)
    squared = float(np.average((y - fitted) ** 2, weights=w))
    found: dict[str, Any] = {"n": len(y)}
    if family != "binomial":
        spread = float(np.average((y - np.average(y, weights=w)) ** 2, weights=w))
        found |= {"rmse": squared**0.5, "mae": float(np.average(np.abs(y - fitted), weights=w))}
        found["r_squared"] = 1 - squared / spread if spread else None
    if family == "gaussian":
        return found
    if family == "binomial":
        found |= {"auc": auc(eta, w * y, w * (1 - y)), "brier": squared}
        deviance = 2 * w @ np.logaddexp(0, eta * (1 - 2 * y))
    else:
        deviance = 2 * w @ (special.xlogy(y, y) - y * eta - y + fitted)
    zeros = np.zeros(len(y), int)
    intercept, slope = (
        _recalibrated(GlmRows(Block(x, y, w, eta, zeros, zeros, True), family))
        for x in (np.empty((len(y), 0)), eta[:, None] - eta.mean())
    )
    return found | {
        "deviance": float(deviance),
        "calibration_intercept": intercept,
        "calibration_slope": None if slope is None or np.ptp(eta) == 0 else 1 + slope,
        "calibration": _calibration(y, fitted, w),
    }


def _recalibrated(rows: GlmRows) -> float | None:
    """The last coefficient of a model that has the prediction as its offset; None if it has no finite value."""

    def evaluate(at: Array, _: Any = None, order: int = 2) -> Derivatives:
        return Derivatives("", at, *rows.derivatives(at, order))

    first = evaluate(np.zeros((1, 1 + rows.block.x.shape[1])))
    found = maximize(evaluate, first, float(first.information[0, 0, 0]), Effort(tolerance=1e-6))
    return float(found.estimate[0, -1]) if found.converged[0] else None


def _calibration(y: Array, fitted: Array, w: Array) -> pl.DataFrame:
    """Mean predicted and observed outcomes in up to ten groups by predicted value."""
    groups = int(np.clip(len(y) // 20, 1, 10))
    group = np.searchsorted(np.quantile(fitted, np.arange(1, groups) / groups), fitted, side="left")
    n, weight = np.bincount(group), np.bincount(group, w)
    means = {
        name: np.bincount(group, w * values)[n > 0] / weight[n > 0]
        for name, values in (("predicted", fitted), ("observed", y))
    }
    return pl.DataFrame({"n": n[n > 0], **means})
