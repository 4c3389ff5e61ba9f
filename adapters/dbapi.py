"""Any DB-API connection, given its dialect. It is only ever sent SELECTs."""

import datetime
import decimal
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import polars as pl
from sqlglot import Dialect, exp

from .base import AdapterError, Database, Kind

_KINDS: dict[type, Kind] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    decimal.Decimal: "number",
    str: "text",
    datetime.date: "date",
    datetime.datetime: "timestamp",
}


class DbApi(Database):
    def __init__(self, connection: Any, dialect: str) -> None:
        super().__init__()
        self.connection, self.dialect = connection, dialect
        self.most_groupings = 1 if dialect in ("sqlite", "mysql") else self.most_groupings
        try:
            Dialect.get_or_raise(dialect)
        except ValueError:
            raise AdapterError(f'"{dialect}" is no SQL dialect. Name one of sqlglot\'s, such as "snowflake".') from None

    def fetch(self, sql: str) -> pl.DataFrame:
        with self.explained(), closing(self.connection.cursor()) as cursor:
            cursor.execute(sql)
            return frame_of([column[0] for column in cursor.description], cursor.fetchall())

    def describe(self, sql: str) -> dict[str, Kind]:
        """DB-API names no types, so each column's is that of one value: its greatest."""
        names = self.fetch(f"SELECT * FROM ({sql}) t WHERE 1 = 0").columns
        greatest = ", ".join(f"MAX({self._name(name)}) AS c{j}" for j, name in enumerate(names))
        values = self.fetch(f"SELECT {greatest} FROM ({sql}) t").row(0)
        return {
            name: "number" if value is None else _KINDS.get(type(value), "other") for name, value in zip(names, values)
        }

    def columns(self, name: str, schema: str | None) -> list[str]:
        return self.fetch(f"SELECT * FROM {self.quoted(name, schema)} WHERE 1 = 0").columns

    def tables(self, schema: str | None) -> list[str]:
        if self.dialect == "sqlite":
            return self.fetch("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")[:, 0].to_list()
        listed = self.fetch("SELECT table_schema, table_name FROM information_schema.tables").iter_rows()
        return [name for home, name in listed if schema is None or home.lower() == schema.split(".")[-1].lower()]

    def quoted(self, name: str, schema: str | None) -> str:
        return ".".join(self._name(part) for part in [*(schema or "").split("."), name] if part)

    def _name(self, name: str) -> str:
        return exp.to_identifier(name, quoted=True).sql(self.dialect)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except AdapterError:
            raise
        except Exception as error:  # drivers share no base class, and may quote a row's values
            raise AdapterError(
                f"The database refused a query ({type(error).__name__}). Check the connection, your right to SELECT, "
                f'and that its dialect is "{self.dialect}".'
            ) from None


def frame_of(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> pl.DataFrame:
    columns = zip(*rows) if rows else [() for _ in names]
    return pl.DataFrame([pl.Series(name, list(values), strict=False) for name, values in zip(names, columns)])
