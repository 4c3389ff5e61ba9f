"""A local model that borrows from external sites."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import polars as pl

from ..errors import StudyError
from ..sources.places import Data
from .base import Section
from .cox import SurvivalFit
from .metrics import glm_metrics, inverse_link
from .regression import FAMILY_NAMES, without_terms


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class IntegratedFit(SurvivalFit):
    """`sites` has each one's weight and its test against the local site; `log_likelihood` is the local site's."""

    method: ClassVar[str] = "integrate"
    local: str
    search: str
    loss: float | None  # None where some local row cannot be predicted without itself
    local_loss: float | None
    local_coefficients: pl.DataFrame
    thresholds: tuple[float, float] | None  # the p-values of the two-parameter search

    def heading(self) -> list[str]:
        loss, alone = ("undefined" if value is None else f"{value:.6g}" for value in (self.loss, self.local_loss))
        return [
            f'{FAMILY_NAMES[self.family]} model for "{self.local}", borrowing with {self.search} weights: '
            f"{self.design.model.formula}",
            self.size(),
            f"Leave-one-out loss {loss}; local only: {alone}",
        ]

    def sections(self) -> list[Section]:
        own = self.local_coefficients.select("term", local="estimate", local_error="std_error")
        both = self.coefficients.select("term", integrated="estimate", error="std_error").join(
            own, on="term", how="left", maintain_order="left"
        )
        return [
            self.coefficient_section(
                "Errors take the weights as fixed and leave out the bias of borrowing, so they are too small."
            ),
            Section("Beside the local fit", both),
            Section(
                "Sites",
                self.sites.drop("statistic", "people", strict=False),
                "A small p-value: the site's coefficients differ from the local ones.",
            ),
        ]

    def plot_kinds(self) -> list[str]:
        return [
            "comparison",
            *["weights"] * (len(self.sites) > 1),
            *["survival"] * (self.baseline_hazard is not None),
            *super().plot_kinds(),
        ]

    def masked(self) -> Self:
        masked = super().masked()
        hidden = self.design.coefficient_names if self.local in self.withheld_sites() else self.lone_terms
        return replace(masked, local_coefficients=without_terms(self.local_coefficients, hidden))

    def own_site(self) -> str:
        return self.local

    def predict(
        self, data: Data, times: Sequence[float] | float | None = None, *, keep: Sequence[str] = ()
    ) -> pl.DataFrame:
        """As `glm` and `cox` predict. Every row is taken as a local patient, with the local baseline."""
        if self.family == "cox":
            return self.predict_survival(data, times, None, keep)
        if times is not None:
            raise StudyError("times= belongs to Cox models. Leave it out.")
        rows, eta = self.new_rows(data, keep=keep)
        return rows.beside(prediction=inverse_link(self.family, eta), linear_predictor=eta)

    def evaluate(self, data: Data, times: Sequence[float] | None = None) -> dict[str, Any]:
        if self.family == "cox":
            return self.evaluate_survival(data, times, None)
        rows, eta = self.new_rows(data, outcome=True)
        return glm_metrics(self.family, rows.column("y"), eta, rows.column("w"))
