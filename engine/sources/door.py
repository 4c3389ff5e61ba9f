"""The one door through which SQL reaches a database."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

import polars as pl

from ..adapters.base import AdapterError, Database, Kind, Table, Use, loose, match_names
from ..adapters.printer import Printer
from ..errors import DataError, listing, suggestion

log = logging.getLogger("rowless")


class Door:
    """Takes SQL in DuckDB's dialect, with the step's name for progress, errors and the report."""

    def __init__(self, database: Database, label: str) -> None:
        self.database, self.label = database, label
        self.sql: dict[str, str] = {}  # each step's first query
        self.printing = isinstance(database, Printer)
        self.printed_steps: list[str] = []  # what would have been kept: step_1, step_2, ...
        self._tables: dict[str | None, list[str]] = {}

    def fetch(self, step: str, sql: str) -> pl.DataFrame:
        with self.step(step):
            rows = self.database.fetch(self._translated(step, sql))
        log.debug("ran a query that gave %d bytes", rows.estimated_size())
        return rows

    def batches(self, step: str, sql: str, rows: int) -> Iterator[pl.DataFrame]:
        with self.step(step):
            yield from self.database.batches(self._translated(step, sql), rows)

    def keep(self, step: str, sql: str) -> str:
        """What follows FROM for these rows: a temporary table where one is allowed, else the query itself."""
        if self.printing:
            self.printed_steps.append(sql)
            return f"step_{len(self.printed_steps)}"
        with self.step(step):
            kept = self.database.keep(self._translated(step, sql))
        if kept:
            log.debug("ran a query that gave %d bytes", 0)
        return kept or f"({sql})"

    def describe(self, step: str, sql: str) -> dict[str, Kind]:
        with self.step(step):
            return {} if self.printing else self.database.describe(self._translated("", sql))

    def tables(self, schema: str | None) -> list[str]:
        if schema not in self._tables:
            with self.step("listing the tables", logging.DEBUG):
                self._tables[schema] = self.database.tables(schema)
        return self._tables[schema]

    def find(self, table: str, schema: str | None) -> str | None:
        """A table's name as the database spells it."""
        return table if self.printing else match_names([table], self.tables(schema)).get(table)

    def require(self, table: str, schema: str | None) -> str:
        if found := self.find(table, schema):
            return found
        present, within = self.tables(schema), f' in the schema "{schema}"' if schema else ""
        remedy = suggestion(table, present) if present else "It has no tables there: check the place and schema=."
        raise DataError(f'{self.label} has no table "{table}"{within}. {remedy}')

    def columns(self, table: str, schema: str | None) -> list[str]:
        with self.step(f'reading "{table}"', logging.DEBUG):
            return self.database.columns(table, schema)

    def open(self, table: str, schema: str | None, uses: Mapping[str, Use], optional: Sequence[str] = ()) -> Table:
        """The table's columns under the names that the caller uses, whatever their letter case."""
        present = list(uses) if self.printing else self.columns(table, schema)
        spelled = match_columns(uses, present, f'The table "{table}" of {self.label}', optional)
        if not spelled:
            return Table("", {})
        with self.step(f'reading "{table}"'):
            opened = self.database.open(table, schema, {spelled[name]: uses[name] for name in spelled})
        frame = opened.frame
        if frame is not None and frame.columns != list(spelled):
            frame = pl.DataFrame({name: frame[spelling] for name, spelling in spelled.items()})
        return Table(opened.sql, {name: opened.columns[spelling] for name, spelling in spelled.items()}, frame)

    @contextmanager
    def step(self, step: str, level: int = logging.INFO) -> Iterator[None]:
        log.log(level, "%s: %s", self.label, step)
        try:
            yield
        except AdapterError as error:
            raise DataError(f"At {self.label}, while {step}: {error}") from None

    def _translated(self, step: str, sql: str) -> str:
        if self.database.dialect != "duckdb":
            from ..queries.dialects import translate

            sql = translate(sql, self.database.dialect)
        if step:
            self.sql.setdefault(step, sql)
        return sql


def match_columns(
    wanted: Mapping[str, Use], present: Sequence[str], subject: str, optional: Sequence[str] = ()
) -> dict[str, str]:
    spelled = match_names(wanted, present)
    if absent := [name for name in wanted if name not in spelled and name not in optional]:
        require_header(wanted, present, subject)
        raise DataError(f'{subject} has no column "{absent[0]}". {suggestion(absent[0], present)}')
    return spelled


def require_header(wanted: Collection[str], present: Sequence[str], subject: str) -> None:
    """Where no name matches, the supposed header may be a patient's row, which no message may quote."""
    names = [loose(name) for name in present]
    if wanted and not match_names(wanted, present):
        close = [near for name in wanted for near in get_close_matches(loose(name), names, 1, 0.7)]
        hint = f'Did you mean "{present[names.index(close[0])]}"? ' if close else ""
        raise DataError(
            f"{subject} has no column {listing(wanted)}. {hint}Check the names and, in a CSV file, that it starts with "
            "a header and that no line has more fields than that."
        )
