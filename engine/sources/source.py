"""A place that holds rows: a database, one of its tables, or a cohort drawn from it."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from ..adapters.base import Database, Table, Use
from ..errors import DataError, RowlessWarning, StudyError, listing
from ..study.cohort import Cohort
from .cdm import BuiltCohort, Schemas
from .door import Door, match_columns


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Made by `connect` and `cohort`. It reads nothing until it is used, and never writes to the user's tables."""

    database: Database
    label: str  # for messages: never a password
    schemas: Schemas
    table_name: str | None = None
    rules: Cohort | None = None

    def __repr__(self) -> str:
        part = "a cohort of " if self.rules else f'the table "{self.table_name}" of ' if self.table_name else ""
        return f"<Source: {part}{self.label}>"

    def table(self, name: str) -> "Source":
        """One table, to be used as a model's data."""
        with self.session() as session:
            return replace(self, table_name=session.door.require(name, self.schemas.cdm), rules=None)

    def query(self, sql: str) -> pl.DataFrame:
        """The rows of one SELECT, written in the database's own dialect."""
        from .own_sql import qualified

        with self.session() as session, session.door.step("running the query"):
            return self.database.fetch(qualified(sql, session.door, self.schemas))

    def collect(self) -> pl.DataFrame:
        """The rows of this cohort or table, in this process."""
        with self.session() as session:
            if not self.rules:
                name = session.table_name
                with session.door.step(f'reading "{name}"'):
                    return self.database.fetch(f"SELECT * FROM {self.database.quoted(name, self.schemas.cdm)}")
            for message in session.cohort.warnings:
                warnings.warn(message, RowlessWarning, stacklevel=2)
            table = session.cohort.table
            rows = session.door.fetch("fetching the cohort", f"SELECT * FROM {table.sql} t")
            if rows.is_empty():
                raise DataError(session.cohort.emptiness)
        order = ["person_id"] if self.rules.rules.first_only else ["person_id", "entry_date"]
        return rows.rename({column.sql: name for name, column in table.columns.items()}).sort(order)

    @cached_property
    def attrition(self) -> pl.DataFrame:
        """The entries (n) and people that are left after each rule of the cohort."""
        with self.session() as session:
            return session.cohort.attrition

    @contextmanager
    def session(self) -> Iterator["Session"]:
        with self.database.scratch():
            yield Session(self)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Session:
    """One use of a source. Its temporary tables go when it ends."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.door = Door(source.database, source.label)

    @cached_property
    def cohort(self) -> BuiltCohort:
        if not self.source.rules:
            raise StudyError("This source is no cohort. Make one with rl.cohort(study, source).")
        return BuiltCohort(self.door, self.source.rules, self.source.schemas)

    @cached_property
    def table_name(self) -> str:
        if self.source.table_name:
            return self.source.table_name
        present = self.door.tables(self.source.schemas.cdm)
        if len(present) != 1:
            raise DataError(
                f"{self.source.label} holds {len(present)} tables ({listing(sorted(present), most=4)}), but a model "
                "needs one. "
                'Choose it with source.table("name") or table = "name" in the study file, or define a [cohort].'
            )
        return present[0]

    @cached_property
    def columns(self) -> list[str]:
        return (
            self.source.rules.columns
            if self.source.rules
            else self.door.columns(self.table_name, self.source.schemas.cdm)
        )

    def open(self, uses: Mapping[str, Use], optional: Sequence[str] = ()) -> Table:
        if not self.source.rules:
            return self.door.open(self.table_name, self.source.schemas.cdm, uses, optional)
        spelled = match_columns(uses, self.columns, "The cohort", optional)
        table = self.cohort.table
        return Table(table.sql, {name: table.columns[spelling] for name, spelling in spelled.items()})
