"""What every database offers: its tables, a way to run SQL, and perhaps somewhere to keep a table."""

import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

import polars as pl

Kind = Literal["integer", "number", "boolean", "text", "date", "timestamp", "other"]
# How a caller means to use a column. Files without types are read accordingly; a label keeps its leading zeros.
# A "term" is "any" column that a model takes just as it is, so that SQL need not see it where it lies in memory.
Use = Literal["any", "term", "label", "id", "number", "date"]
NUMERIC = ("integer", "number")


class AdapterError(Exception):
    """A failure whose message holds no password and no value from a row."""


class Column(NamedTuple):
    sql: str
    kind: Kind
    clean: bool = False  # known to lack no value and, if it holds numbers, to be finite


@dataclass(frozen=True)
class Table:
    """Some columns of a table. `sql` follows FROM, in DuckDB's dialect."""

    sql: str
    columns: Mapping[str, Column]
    frame: pl.DataFrame | None = None  # the same rows in the same order, where they are in memory anyway


def identifier(*parts: str | None) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts if part)


def text_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def loose(name: str) -> str:
    """A name without the differences that saving a file brings: letter case and spaces."""
    return "_".join(name.casefold().replace("_", " ").split())


def match_names(wanted: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """Each wanted name's spelling among the present ones. Names with no match, or several, are left out."""
    present = set(present)
    found = {name: name if name in present else "" for name in wanted}
    if not all(found.values()):
        spellings: dict[str, str] = {}
        for name in present:
            spellings[loose(name)] = "" if loose(name) in spellings else name
        found = {name: spelling or spellings.get(loose(name), "") for name, spelling in found.items()}
    return {name: spelling for name, spelling in found.items() if spelling}


def kind_of(type_name: str) -> Kind:
    """The kind of an SQL type, as any of the engines spells it."""
    patterns: dict[Kind, str] = {
        "other": r".*\[\d*\]|(struct|map|array|list|interval).*",
        "integer": r"u?(tiny|small|big|huge)?int(eger|\d*)|long|short|byte",
        "number": r"(double|float|real|decimal|numeric).*",
        "boolean": r"bool(ean)?",
        "timestamp": r"(timestamp|datetime).*",
        "date": r"date",
        "text": r"(n?varchar|char|bpchar|text|string|enum|uuid|name|\"null\"|void).*",
    }
    return next((kind for kind, pattern in patterns.items() if re.fullmatch(pattern, type_name, re.I | re.S)), "other")


def scratch_name() -> str:
    return f"rowless_{uuid.uuid4().hex[:16]}"


class Database(ABC):
    """One connection. Methods take SQL in its own dialect and raise AdapterError."""

    dialect: str
    in_process = False  # True where fetching a row moves it nowhere
    most_columns = 1_600  # in one SELECT; PostgreSQL stops at 1,664
    most_groupings = 60  # in one GROUP BY GROUPING SETS; Spark takes 64 columns at most

    def __init__(self) -> None:
        self.cleanup = ExitStack()

    @abstractmethod
    def fetch(self, sql: str) -> pl.DataFrame: ...

    @abstractmethod
    def describe(self, sql: str) -> dict[str, Kind]:
        """The columns of a SELECT, without running it."""

    @abstractmethod
    def tables(self, schema: str | None) -> list[str]: ...

    @abstractmethod
    def quoted(self, name: str, schema: str | None) -> str:
        """A table's full name in this database's dialect."""

    def columns(self, name: str, schema: str | None) -> list[str]:
        return list(self.describe(f"SELECT * FROM {self.quoted(name, schema)}"))

    def open(self, name: str, schema: str | None, uses: Mapping[str, Use]) -> Table:
        kinds = self.describe(f"SELECT * FROM {self.quoted(name, schema)}")
        columns = {column: Column(identifier(column), kinds[column]) for column in uses}
        return Table(identifier(*(schema or "").split("."), name), columns)

    def batches(self, sql: str, rows: int) -> Iterator[pl.DataFrame]:
        yield self.fetch(sql)

    def keep(self, sql: str) -> str | None:
        """Store a SELECT's rows until the scratch scope ends and name them; None where that is not allowed."""
        return None

    @property
    def takes_results(self) -> bool:
        return False

    def replace_rows(self, schema: str, tables: Mapping[str, pl.DataFrame], column: str, value: str) -> None:
        """In one transaction, replace the rows of each table where `column` is `value`."""
        raise NotImplementedError

    def make_room(self) -> None:  # noqa: B027 - servers size their own memory
        """Allow the memory that joins of whole tables need, until the scratch scope ends."""

    def cancel(self) -> None:  # noqa: B027 - only servers need it
        """Stop the query that another thread waits for."""

    def close(self) -> None:
        """Release the connection, if it is rowless's own."""
        self.cleanup.close()

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """Whatever is kept or loaded inside is dropped on leaving, after a failure too."""
        outer, self.cleanup = self.cleanup, ExitStack()
        try:
            with self.cleanup:
                yield
        finally:
            self.cleanup = outer
