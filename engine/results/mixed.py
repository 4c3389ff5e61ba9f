"""A fitted linear mixed model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from ..aggregates import Array
from ..sites.new_rows import NewRows
from ..sources.places import Data
from ..study.design import INTERCEPT
from .base import Section
from .metrics import glm_metrics
from .regression import Regression


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MixedFit(Regression):
    method: ClassVar[str] = "lmm"
    reml: bool
    sigma: float | None  # None where each site has its own, in `sites`
    singular: bool
    aic: float
    bic: float
    variance_components: pl.DataFrame
    random_effects: pl.DataFrame
    tests: pl.DataFrame

    def heading(self) -> list[str]:
        spread = "a residual SD for each" if self.sigma is None else f"residual SD {self.sigma:.4g}"
        return [
            f"Linear mixed model by {'REML' if self.reml else 'ML'}: {self.design.model.formula}",
            f"{self.size()}, {spread}{', singular fit' * self.singular}",
            f"Log-likelihood {self.log_likelihood:.2f}, AIC {self.aic:.1f}, BIC {self.bic:.1f}",
        ]

    def sections(self) -> list[Section]:
        own = self.variance_components.filter(pl.col("term") == pl.col("other"))
        sd = dict(zip(own["term"], own["covariance"].sqrt()))
        spread = [
            (
                term if term == other else f"{term} with {other}",
                value,
                *((sd[term], None) if term == other else (None, value / (sd[term] * sd[other]) if value else None)),
            )
            for term, other, value in self.variance_components.select("term", "other", "covariance").iter_rows()
        ]
        schema = {"term": pl.String, **dict.fromkeys(("(co)variance", "SD", "correlation"), pl.Float64)}
        return [
            self.coefficient_section("Degrees of freedom are Satterthwaite's."),
            Section("Variation between sites", pl.DataFrame(spread, schema=schema, orient="row")),
            Section(
                "Tests of the random effects",
                self.tests,
                "Likelihood ratios, against the chi-square mixture for a boundary.",
            ),
            self.site_section(),
        ]

    def plot_kinds(self) -> list[str]:
        kinds = super().plot_kinds()
        return [*kinds[:1], "sites", *kinds[1:]]

    def masked(self) -> Self:
        shown = ~pl.col("site").is_in(self.withheld_sites())
        effects = self.random_effects.with_columns(
            pl.when(shown).then(name).alias(name) for name in ("estimate", "std_error", "prediction_error")
        )
        masked = super().masked()
        sites = masked.sites.with_columns(sigma=pl.when(shown).then("sigma")) if self.sigma is None else masked.sites
        return replace(masked, random_effects=effects, sites=sites)

    def predict(self, data: Data, *, keep: Sequence[str] = ()) -> pl.DataFrame:
        """`prediction` adds a known site's effects to `population`, which is all that a new site gets."""
        rows, population, own = self._predicted(data, outcome=False, keep=keep)
        return rows.beside(prediction=own, population=population)

    def evaluate(self, data: Data) -> dict[str, Any]:
        rows, _, own = self._predicted(data, outcome=True, keep=())
        return glm_metrics("gaussian", rows.column("y"), own, rows.column("w"))

    def _predicted(self, data: Data, *, outcome: bool, keep: Sequence[str]) -> tuple[NewRows, Array, Array]:
        terms = [name for block in self.design.random_blocks for name in block]
        rows, population = self.new_rows(data, outcome=outcome, keep=keep, also=terms)
        own = population.copy()
        for j, term in enumerate(terms):
            effects = self.random_effects.filter(pl.col("term") == term)
            effect = (
                rows.values["site"]
                .replace_strict(effects["site"], effects["estimate"], default=0.0)
                .fill_null(0.0)
                .to_numpy()
            )
            own += effect * (np.ones(1) if term == INTERCEPT else rows.products[:, 1 + j])
        return rows, population, own
