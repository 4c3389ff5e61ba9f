"""Sums that were taken elsewhere and are simply handed over."""

from dataclasses import dataclass, field
from typing import cast

import polars as pl

from ..aggregates import Aggregate, SiteCount
from ..errors import DataError
from ..questions import A_co, Question
from ..sites.columns import Description
from ..sites.network import Questions
from ..study.design import Design


@dataclass
class GivenSums:
    """Remote sites whose answer to the one question of a one-pass method is at hand."""

    design: Design
    counts: list[SiteCount]
    sums: Aggregate
    warnings: list[str] = field(default_factory=list)
    pattern_counts: list[pl.DataFrame] = field(default_factory=list)

    def descriptions(self) -> list[Description]:
        return [Description(self.design.dot, {})]

    def adopt(self, design: Design) -> list[SiteCount]:
        if design.fingerprint != self.design.fingerprint:
            raise DataError("A live site has text columns that the given sums treat as numbers. Declare their levels.")
        return self.counts

    def attrition(self) -> list[pl.DataFrame]:
        return []

    def patterns(self) -> list[pl.DataFrame]:
        return self.pattern_counts

    def answers(self, question: Question[A_co], also: Questions) -> list[A_co]:
        return [cast(A_co, self.sums)]
