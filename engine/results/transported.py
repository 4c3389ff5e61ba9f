"""A network for the target population, with some of its tables carried over from the source."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from ..errors import DataError
from ..masking import is_small
from ..solvers.graph import Diagram
from ..solvers.inference import MISSING
from ..solvers.ranking import auc
from ..sources.places import Data
from .base import Section
from .fitted import Fitted
from .network import BayesianNetwork


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TransportFit(Fitted):
    method: ClassVar[str] = "transport"
    diagram: Diagram
    target: str
    outcome: str
    differs: tuple[str, ...]
    hidden: tuple[str, ...]
    validation: pl.DataFrame
    roc: pl.DataFrame | None  # design, false_positive_rate, sensitivity
    shifts: pl.DataFrame  # also says which population each table is `taken_from`
    # A table's probabilities give its counts back, so the one that is saved has counts of 1 to 4 rounded to 0 or 5.
    saved_network: BayesianNetwork
    _exact_network: BayesianNetwork | None = field(default=None, compare=False)

    @property
    def network(self) -> BayesianNetwork:
        return self._exact_network or self.saved_network

    def heading(self) -> list[str]:
        return [
            f'Bayesian network for "{self.outcome}", transported to "{self.target}"',
            f"{self.size()}; differs: {', '.join(self.differs) or 'nothing'}",
        ]

    def sections(self) -> list[Section]:
        shown = self.validation.select(
            "design",
            "n",
            "auc",
            pl.col("auc_low").alias("95% low"),
            pl.col("auc_high").alias("95% high"),
            "brier",
            "loo_auc",
            "loo_p_value",
        )
        designs = (
            "SS: source tables on source rows. TT: target on target. ST: source on target. TrST: "
            "transported, on target."
        )
        return [
            Section(
                "Validation",
                shown,
                f"{designs} auc leaves out pairs. The two loo figures leave out one row, and are biased.",
            ),
            Section(
                "Shifts between source and target",
                self.shifts,
                "A small p-value suggests that the variable belongs in differs.",
            ),
            self.site_section(),
        ]

    def plot_kinds(self) -> list[str]:
        return ["diagram", *["roc"] * (self.roc is not None), *super().plot_kinds()]

    def masked(self) -> Self:
        masked = super().masked()
        # The rows tested are a site's rows less those without an outcome, so they could give either away.
        unsafe = masked.sites["n"].has_nulls() or (
            masked.dropped is not None and masked.dropped.filter(column=self.outcome)["rows"].has_nulls()
        )
        n = [None if unsafe or is_small(count) else count for count in self.validation["n"]]
        return replace(
            masked, validation=self.validation.with_columns(n=pl.Series(n, dtype=pl.Int64)), _exact_network=None
        )

    def predict(self, data: Data, *, keep: Sequence[str] = ()) -> pl.DataFrame:
        """The probability of each state of the outcome, for each row. Hidden and missing variables are summed out."""
        return self.network.predict(data, self.outcome, hidden=self.hidden, keep=keep)

    def evaluate(self, data: Data) -> dict[str, Any]:
        """AUC and Brier score on rows that the tables were not counted from."""
        rows, scores = self.network.scored(data, self.outcome, self.hidden, outcome=True)
        outcome = rows.products[:, list(self.network.states).index(self.outcome)]
        truth, scores = outcome[outcome != MISSING, None] == np.arange(scores.shape[1]), scores[outcome != MISSING]
        if truth.any(axis=0).sum() < 2:
            raise DataError(
                f'An AUC needs rows with two different values of "{self.outcome}", and this data has not. Add rows.'
            )
        areas = [auc(score, 1.0 * is_it, 1.0 * ~is_it) or 0.0 for score, is_it in zip(scores.T, truth.T) if is_it.any()]
        return {
            "n": len(truth),
            "auc": float(np.mean(areas)),
            "brier": float(((scores - truth) ** 2).sum(axis=1).mean() / 2),
        }
