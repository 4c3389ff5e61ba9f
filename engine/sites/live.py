"""A place that this process can query. It may hold one site or many."""

from contextlib import suppress
from functools import cached_property
from typing import Any, cast

import polars as pl

from .. import limits
from ..adapters.duckdb import WIDE
from ..aggregates import Aggregate, Array, SiteCount
from ..queries.rows import Rows
from ..questions import (
    A_co,
    AskCounts,
    AskDerivatives,
    AskFolds,
    AskMeat,
    AskMoments,
    AskOwnFits,
    AskPairs,
    AskSparse,
    AskSpread,
    Question,
)
from ..sources.source import Session
from ..study.design import Design
from ..study.model import Model, level_text
from .block import block_of, fetch_rows
from .block_sums import BlockSums
from .census import Census, take_census
from .coded import CodedFrame
from .columns import Description, describe, open_columns
from .counts import count_tables, patterns_from, patterns_query
from .own_fits import own_fits
from .spilled_sums import SpilledSums, UnsuitableError
from .sql_sums import SqlSums, key_literal

ONLY_SITE = "all"
RESIDENT_CELLS = 30_000_000  # of a table on disk that are held in memory: 240 MB, and twice that while loading
FRAME_CELLS = 500_000_000  # of a frame, whose rows are in memory already
NARROW = 6  # columns, up to which one pass of SQL is as quick as BLAS


def site_name(key: str | None, value: str | None, key_suffices: bool) -> str:
    """From a mapping's key, the site column's value, or both."""
    if key is None or value is None or (key_suffices and key == value):
        return next(name for name in (value, key, ONLY_SITE) if name is not None)
    return f"{key}/{value}"


class LiveSite:
    def __init__(self, session: Session, key: str | None, model: Model, *, site_optional: bool = False) -> None:
        self.session, self.door, self.key, self.model = session, session.door, key, model
        self.site_optional = site_optional and (key is not None or self.door.printing)
        self.table, self._draft = open_columns(session, model, site_optional=self.site_optional)

    @cached_property
    def description(self) -> Description:
        known = {name: self._coded.counted(name) for name in self._coded.columns} if self._coded else {}
        return describe(self.door, self.table, self._draft, known)

    def adopt(self, design: Design) -> list[SiteCount]:
        for made_for_another in ("resident", "_way"):
            self.__dict__.pop(made_for_another, None)
        within = {name for name, found in self.description.found.items() if set(found) <= set(design.categories[name])}
        within |= self._coded.within(design) if self._coded else set()
        self.rows = Rows(design, self.table, absent=frozenset(self.description.absent), within_levels=frozenset(within))
        self.census: Census = take_census(self.door, self.rows, self.name_of)
        return self.census.counts

    def name_of(self, value: Any) -> str:
        return site_name(
            self.key, level_text(value) if self.model.site in self.table.columns else None, self.site_optional
        )

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(self.census.keys)

    def answer(self, question: Question[A_co]) -> A_co:
        return cast(A_co, self._answer(question))

    def baseline(self, at: Array) -> pl.DataFrame:
        return self._way.baseline(at)

    def patterns(self) -> pl.DataFrame:
        """Counts of whole rows. They are as telling as rows, so they stay in this process and are never saved."""
        table = self.door.fetch("counting the patterns", patterns_query(self.rows))
        sites = table["site"].replace_strict(list(self.census.keys.values()), self.sites, return_dtype=pl.String)
        return patterns_from(table, sites, len(self.rows.alias))

    def alone(self, site: str) -> BlockSums:
        """One site's rows in memory, whatever else this place holds."""
        count, key = next(c for c in self.census.counts if c.site == site), self.census.keys[site]
        limits.RESIDENT_CELLS.check(count.n * len(self.rows.design.columns), f'The design at site "{site}"')
        block, strata = block_of(self.rows, fetch_rows(self.door, self.rows, only=f"site = {key_literal(key)}"), [key])
        return BlockSums(self.rows.design, block, [site], strata)

    @cached_property
    def resident(self) -> BlockSums:
        """For what takes thousands of tiny sums, or ranks. The rows come no further than the site's own process."""
        limits.RESIDENT_CELLS.check(self._cells, f"The design at {self.door.label}")
        block, strata = block_of(self.rows, fetch_rows(self.door, self.rows), list(self.census.keys.values()))
        return BlockSums(self.rows.design, block, self.sites, strata)

    def _answer(self, question: Question[Aggregate]) -> Aggregate:
        match question:
            case AskMoments():
                return self._way.moments()
            case AskSpread():
                return self._way.spread()
            case AskOwnFits():
                return own_fits(self.rows.design, self._way.spread(), self._way.derivatives)
            case AskDerivatives():
                return (self.resident if question.folds else self._way).derivatives(question)
            case AskMeat():
                return (self.resident if len(question.shares) > 1 else self._way).meat(question)
            case AskSparse():
                return self.resident.sparse(question)
            case AskFolds():
                return self.resident.fold_sums(question)
            case AskPairs():
                return self.resident.pairs(question)
            case AskCounts() if self._coded and self._coded.within(self.rows.design) == set(self.model.variables):
                return self._coded.tables(question, self.rows.design, self.census.keys)
            case AskCounts():
                return count_tables(self.door, self.rows, self.census, question)
        raise TypeError(question)

    @cached_property
    def _coded(self) -> CodedFrame | None:
        frame, site = self.table.frame, self.table.columns.get(self.model.site or "")
        suits = frame is not None and self.model.family == "counts" and len(frame) * frame.width <= FRAME_CELLS
        return CodedFrame(frame, self.model) if frame is not None and suits and (site is None or site.clean) else None

    @property
    def _cells(self) -> int:
        return self.census.n * (len(self.rows.design.columns) + 4)

    @cached_property
    def _way(self) -> BlockSums | SqlSums:
        """Size chooses, never the user. A warehouse takes its own sums, unless cross-validation needs the rows."""
        width, one_pass = len(self.rows.design.columns), self.model.family == "gaussian"
        in_memory = self.table.frame is not None
        fits = self.door.database.in_process and self._cells <= (FRAME_CELLS if in_memory else RESIDENT_CELLS)
        unseen_by_sql = in_memory and len(self.table.columns) > WIDE
        if (
            unseen_by_sql
            or self.model.scores
            or self.model.folds
            or "resident" in self.__dict__
            or (width > WIDE and not one_pass)
            or (fits and (width > NARROW or not one_pass))
        ):
            return self.resident
        if self.door.database.in_process and not one_pass:
            with suppress(UnsuitableError):
                return SpilledSums(self.door, self.rows, self.census)
        return SqlSums(self.door, self.rows, self.census)
