"""No database at all: stands in for one while SQL is written to be run elsewhere."""

from collections.abc import Mapping

import polars as pl

from .base import AdapterError, Column, Database, Kind, Table, Use, identifier

_KINDS: dict[Use, Kind] = {
    "id": "integer",
    "date": "date",
    "label": "text",
    "number": "number",
    "any": "number",
    "term": "number",
}


class Printer(Database):
    """Has every table and column that is asked for."""

    def __init__(self, dialect: str) -> None:
        super().__init__()
        self.dialect = dialect

    def open(self, name: str, schema: str | None, uses: Mapping[str, Use]) -> Table:
        columns = {column: Column(_bare(column), _KINDS[use]) for column, use in uses.items()}
        return Table(self.quoted(name, schema), columns)

    def quoted(self, name: str, schema: str | None) -> str:
        return ".".join(_bare(part) for part in [*(schema or "").split("."), name] if part)

    def fetch(self, sql: str) -> pl.DataFrame:
        raise AdapterError("This study needs its data to write the SQL. Name the columns and declare their levels.")

    def describe(self, sql: str) -> dict[str, Kind]:
        return {}

    def tables(self, schema: str | None) -> list[str]:
        return []


def _bare(name: str) -> str:
    """Unquoted where that is safe, so that engines which fold names to upper case find them."""
    reserved = ("order", "group", "user", "end", "start", "time", "date", "case", "table", "offset", "select", "from")
    return (
        name if name.isascii() and name.isidentifier() and name.islower() and name not in reserved else identifier(name)
    )
