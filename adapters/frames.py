"""A polars frame as a table."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from .base import AdapterError, Table, Use
from .duckdb import DuckDB


@dataclass(frozen=True)
class FrameReader:
    frame: pl.DataFrame | pl.LazyFrame

    def columns(self, database: DuckDB) -> list[str]:
        return self.frame.columns if isinstance(self.frame, pl.DataFrame) else self._collect([]).columns

    def open(self, database: DuckDB, uses: Mapping[str, Use]) -> Table:
        names = list(uses)
        return database.register(
            self.frame[names] if isinstance(self.frame, pl.DataFrame) else self._collect(names), uses
        )

    def relation(self, database: DuckDB) -> str:
        return database.view_of(self._collect(self.columns(database)))

    def _collect(self, names: list[str]) -> pl.DataFrame:
        lazy = self.frame.lazy()
        try:
            return (
                lazy.select(pl.selectors.by_name(names)).collect()
                if names
                else pl.DataFrame(schema=lazy.collect_schema())
            )
        except (pl.exceptions.PolarsError, OSError) as error:
            # polars quotes values in its messages.
            raise AdapterError(f"The lazy frame failed ({type(error).__name__}). Call collect() to see why.") from None
