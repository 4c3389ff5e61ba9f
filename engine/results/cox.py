"""Fitted Cox models, with and without a penalty or an external score."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from ..aggregates import Array
from ..errors import DataError, StudyError, few
from ..masking import is_small
from ..sites.new_rows import NewRows
from ..sources.places import Data
from .base import Section
from .regression import Regression
from .survival import KEYS, brier_scores, cumulative_hazards, ranking_scores, stepped


def baseline_fields(curves: pl.DataFrame | None) -> dict[str, Any]:
    steps = None if curves is None else stepped(curves, KEYS, "cumulative_hazard", 0.0)
    return {"_exact_baseline": curves, "baseline_hazard": steps if steps is not None and len(steps) else None}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SurvivalFit(Regression):
    events: int | None = None
    # On steps of at least five events, for a row whose linear predictor is `linear_predictor`.
    baseline_hazard: pl.DataFrame | None = None
    risk_spread: float | None = None  # about the standard deviation of the linear predictor within risk sets
    # At every event time. It serves predictions in the process that made the fit, and is never saved.
    _exact_baseline: pl.DataFrame | None = field(default=None, compare=False)

    def masked(self) -> Self:
        masked = super().masked()
        hide = is_small(self.events) or is_small((self.n or 0) - (self.events or 0))
        steps = self.baseline_hazard
        if steps is not None:  # the last step's count would give away a site's masked events
            steps = steps.with_columns(
                events=pl.when(
                    ~pl.col("site").is_in(masked.sites.filter(pl.col("events").is_null())["site"].to_list())
                ).then("events")
            )
        return replace(masked, events=None if hide else self.events, baseline_hazard=steps, _exact_baseline=None)

    def size(self) -> str:
        return super().size() + (f", {few(self.events)} events" if self.events else "")

    def predict_survival(
        self, data: Data, times: Sequence[float] | float | None, baseline: str | None, keep: Sequence[str]
    ) -> pl.DataFrame:
        rows, eta = self.new_rows(data, keep=keep)
        columns = {"linear_predictor": eta, "relative_risk": np.exp(np.minimum(eta, 700))}
        if times is not None:
            grid = _checked(times)
            for t, hazard in zip(grid, self._hazards(rows, eta, grid, baseline).T):
                columns |= {f"survival_{t:.15g}": np.exp(-hazard), f"risk_{t:.15g}": -np.expm1(-hazard)}
        return rows.beside(**columns)

    def evaluate_survival(
        self, data: Data, times: Sequence[float] | float | None, baseline: str | None
    ) -> dict[str, Any]:
        rows, eta = self.new_rows(data, outcome=True)
        time, event = rows.column("t_exit"), rows.column("y")
        if not event.any():
            raise DataError("This data has no events, so there is nothing to evaluate. Check the event column.")
        found = ranking_scores(rows, eta, efron=self.design.model.ties == "efron") | {
            "brier": None,
            "integrated_brier": None,
        }
        grid = np.unique(np.quantile(time[event > 0], np.linspace(0.05, 0.9, 18)) if times is None else _checked(times))
        try:
            if "t_entry" in rows.values.columns:
                raise DataError("The Brier score is not defined here for delayed entry. Leave out times=.")
            survival = np.exp(-self._hazards(rows, eta, grid, baseline))
        except DataError:
            if times is None and baseline is None:
                return found
            raise
        scores = brier_scores(time, event, rows.column("w"), survival, grid)
        integral = np.trapezoid(scores, grid) / np.ptp(grid) if len(grid) > 1 else scores[0]
        return found | {"brier": pl.DataFrame({"time": grid, "brier": scores}), "integrated_brier": float(integral)}

    def own_site(self) -> str | None:
        """The site whose baseline every new row gets, if there is only one to choose."""
        return str(self.sites["site"][0]) if len(self.sites) == 1 else None

    def _hazards(self, rows: NewRows, eta: Array, times: Array, site: str | None) -> Array:
        exact = self._exact_baseline is not None
        curves = self._exact_baseline if exact else self.baseline_hazard
        return cumulative_hazards(curves, rows, eta, times, exact=exact, site=site or self.own_site())


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CoxFit(SurvivalFit):
    method: ClassVar[str] = "cox"
    null_log_likelihood: float | None
    robust: bool = False
    tests: pl.DataFrame | None = None
    concordance: float | None = None
    proportional_hazards: pl.DataFrame | None = None
    penalty: float = 0.0
    l1_ratio: float = 1.0
    cross_validation: pl.DataFrame | None = None  # eta, penalty, loss, std_error
    path: pl.DataFrame | None = None  # eta, penalty, term, estimate: the coefficients that are not zero

    def heading(self) -> list[str]:
        facts = [f"{self.design.model.ties.capitalize()} ties", "a baseline hazard for each site"][
            : 1 + (len(self.sites) > 1)
        ]
        facts += ["robust errors"] * self.robust + [f"penalty {self.penalty:.4g}"] * (self.penalty > 0)
        facts += [f"concordance {self.concordance:.3f}"] if self.concordance is not None else []
        return [f"Cox model: {self.design.model.formula}", self.size(), ", ".join(facts)]

    def sections(self) -> list[Section]:
        found = [self.coefficient_section("A penalized estimate has no standard error." * (self.penalty > 0))]
        if self.tests is not None:
            found.append(
                Section("Tests of all terms", self.tests, "Only Wald's allows for the robust variance." * self.robust)
            )
        if self.proportional_hazards is not None:
            found.append(
                Section(
                    "Proportional hazards", self.proportional_hazards, "A small p-value: the effect changes with time."
                )
            )
        return [*found, self.site_section()]

    def plot_kinds(self) -> list[str]:
        drawn = {"survival": self.baseline_hazard, "tuning": self.cross_validation, "path": self.path}
        kinds = super().plot_kinds()
        return [
            *kinds[:1],
            *(kind for kind, table in drawn.items() if table is not None and len(table) > 1),
            *kinds[1:],
        ]

    def predict(
        self,
        data: Data,
        times: Sequence[float] | float | None = None,
        *,
        baseline: str | None = None,
        keep: Sequence[str] = (),
    ) -> pl.DataFrame:
        """Each row's linear predictor and relative risk and, at `times`, its survival and risk.

        A row gets its own site's baseline hazard, or that of the site named by `baseline`.
        """
        return self.predict_survival(data, times, baseline, keep)

    def evaluate(
        self, data: Data, times: Sequence[float] | None = None, *, baseline: str | None = None
    ) -> dict[str, Any]:
        """Concordance, deviance and, where a baseline hazard applies, Brier scores and their mean over time."""
        return self.evaluate_survival(data, times, baseline)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CoxKlFit(CoxFit):
    method: ClassVar[str] = "coxkl"
    eta: tuple[float, ...]
    comparison: pl.DataFrame | None = None  # model, loss, concordance: all out of fold
    risk_groups: pl.DataFrame | None = None  # group, time, survival, events

    def heading(self) -> list[str]:
        _, size, facts = super().heading()
        return [f"CoxKL: {self.design.model.formula}", size, f"eta {', '.join(f'{e:.4g}' for e in self.eta)}; {facts}"]

    def sections(self) -> list[Section]:
        note = (
            "A penalized estimate has no standard error."
            if self.penalty
            else "Errors leave out the bias that borrowing brings."
        )
        found = [self.coefficient_section(note)]
        if self.comparison is not None:
            found.append(
                Section(
                    "Out of fold",
                    self.comparison,
                    "A lower loss is better. The folds that judge CoxKL also tuned it, which flatters it a little.",
                )
            )
        return [*found, self.site_section()]

    def plot_kinds(self) -> list[str]:
        kinds = super().plot_kinds()
        return kinds if self.risk_groups is None or "survival" in kinds else [*kinds, "survival"]


def _checked(times: Sequence[float] | float) -> Array:
    try:
        grid = np.asarray(times, float).ravel()
    except (TypeError, ValueError):
        grid = np.empty(0)
    if not len(grid) or not np.all(np.isfinite(grid) & (grid >= 0)):
        raise StudyError("times must be numbers from 0 up, in the unit of the model's time.")
    return grid
