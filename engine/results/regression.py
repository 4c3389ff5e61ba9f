"""Results that have coefficients: their table, and their linear predictor on new rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from scipy import special

from ..aggregates import Array
from ..sites.new_rows import NewRows, read_new_rows
from ..sources.places import Data
from ..study.design import INTERCEPT
from .base import Section
from .fitted import Fitted
from .metrics import glm_metrics, inverse_link

RATIOS = {"cox": "hazard_ratio", "binomial": "odds_ratio", "poisson": "rate_ratio"}
FAMILY_NAMES = {"gaussian": "Linear", "binomial": "Logistic", "poisson": "Poisson", "cox": "Cox"}


def coefficient_table(
    family: str, terms: Sequence[str], estimate: Array, covariance: Array | None, df: Array | float | None = None
) -> pl.DataFrame:
    """With 95% intervals, from the t distribution if there are degrees of freedom."""
    error = np.full(len(terms), np.nan) if covariance is None else np.sqrt(np.maximum(np.diag(covariance), 0))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        statistic = estimate / error
        tail = special.ndtr(-np.abs(statistic)) if df is None else special.stdtr(df, -np.abs(statistic))
        margin = error * (special.ndtri(0.975) if df is None else special.stdtrit(df, 0.975))
        columns = {"estimate": estimate, "std_error": error, "statistic": statistic, "p_value": 2 * tail}
        columns |= {"conf_low": estimate - margin, "conf_high": estimate + margin}
        if isinstance(df, np.ndarray):
            columns["df"] = df
        if family in RATIOS:
            columns |= {
                RATIOS[family]: np.exp(estimate),
                "ratio_low": np.exp(estimate - margin),
                "ratio_high": np.exp(estimate + margin),
            }
    finite = [pl.Series(name, np.where(np.isfinite(v), v, np.nan), nan_to_null=True) for name, v in columns.items()]
    return pl.DataFrame([pl.Series("term", terms, dtype=pl.String), *finite])


def without_terms(table: pl.DataFrame, terms: Sequence[str]) -> pl.DataFrame:
    shown = ~pl.col("term").is_in(terms)
    return table.with_columns(pl.when(shown).then(name).alias(name) for name in table.columns[1:] if terms)


def chi_square_tail(statistic: Any, df: Any) -> Array:
    return np.where(np.asarray(df) > 0, special.chdtrc(np.maximum(df, 1), np.maximum(statistic, 0)), 1.0)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Regression(Fitted):
    coefficients: pl.DataFrame
    covariance: Array | None = None  # of the coefficients, in their order
    log_likelihood: float | None

    @property
    def family(self) -> str:
        return self.design.model.family

    def plot_kinds(self) -> list[str]:
        return ["forest"] * (len(self.coefficients) > 0) + super().plot_kinds()

    def masked(self) -> Self:
        # A penalized estimate has no covariance, and is shrunk too far to give an outcome away.
        hidden = () if self.covariance is None else self.lone_terms
        return replace(super().masked(), coefficients=without_terms(self.coefficients, hidden))

    def coefficient_section(self, note: str = "") -> Section:
        table, ratio = self.coefficients, RATIOS.get(self.family)
        if table.is_empty():
            return Section("Coefficients", pl.DataFrame({"term": ["(none)"]}))
        if table["estimate"].has_nulls():
            note = f"{note} A blank estimate rests on one patient: merge that level with another.".strip()
        elif table["std_error"].is_null().all():
            chosen = table.filter(pl.col("estimate") != 0).sort(pl.col("estimate").abs(), descending=True)
            return Section(
                "Coefficients",
                chosen.select("term", "estimate", *filter(None, [ratio])),
                f"{len(chosen):,} of {len(table):,} are not zero. {note}".strip(),
            )
        low, high = ("ratio_low", "ratio_high") if ratio else ("conf_low", "conf_high")
        interval = [pl.col(ratio or "estimate"), pl.col(low).alias("95% low"), pl.col(high).alias("95% high")]
        extra = ["estimate"] if ratio else []
        return Section(
            "Coefficients",
            table.select("term", *interval, *extra, "std_error", *(["df"] if "df" in table.columns else []), "p_value"),
            note,
        )

    def new_rows(
        self, data: Data, *, outcome: bool = False, keep: Sequence[str] = (), also: Sequence[str] = ()
    ) -> tuple[NewRows, Array]:
        """The rows and their linear predictor. The design's columns named in `also` follow it in `products`."""
        estimates = dict(self.coefficients.select("term", "estimate").iter_rows()) if len(self.coefficients) else {}
        names = np.array(self.design.names)
        # A saved result lacks its masked estimates, and cannot predict the rows that need them.
        hidden = [name for name, value in estimates.items() if value is None]
        picked = [*also, *(name for name in hidden if name != INTERCEPT)]
        vectors = [[estimates.get(name) or 0.0 for name in self.design.names], *(names == name for name in picked)]
        rows = read_new_rows(
            data, self.design, np.array(vectors, float).T.reshape(len(names), len(vectors)), outcome=outcome, keep=keep
        )
        if hidden:
            known = ~rows.products[:, 1 + len(also) :].any(axis=1) & (INTERCEPT not in hidden)
            rows = replace(rows, usable=rows.usable & known)
        rows = rows.only_usable() if outcome else rows
        return rows, rows.products[:, 0] + (estimates.get(INTERCEPT) or 0.0) + rows.column("shift")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GlmFit(Regression):
    method: ClassVar[str] = "glm"
    sigma: float | None = None
    aic: float | None = None

    def heading(self) -> list[str]:
        spread = "" if self.sigma is None else f", residual SD {self.sigma:.4g}"
        return [f"{FAMILY_NAMES[self.family]} model: {self.design.model.formula}", f"{self.size()}{spread}"]

    def sections(self) -> list[Section]:
        return [self.coefficient_section(), self.site_section()]

    def predict(self, data: Data, *, keep: Sequence[str] = ()) -> pl.DataFrame:
        """The expected outcome of each row, in the data's order; null where a row lacks a value."""
        rows, eta = self.new_rows(data, keep=keep)
        return rows.beside(prediction=inverse_link(self.family, eta), linear_predictor=eta)

    def evaluate(self, data: Data) -> dict[str, Any]:
        """How well the model predicts these rows; for a logistic model, with AUC, Brier score and calibration."""
        rows, eta = self.new_rows(data, outcome=True)
        return glm_metrics(self.family, rows.column("y"), eta, rows.column("w"))
