"""From DuckDB's dialect to another engine's."""

import functools
import sys

import sqlglot
from sqlglot import exp

from ..errors import StudyError, one_of

PRINTED = ("duckdb", "postgres", "spark", "databricks", "snowflake", "bigquery", "redshift", "tsql")
# PostgreSQL would compute these steps' expressions again for every sum that mentions them.
_FENCED = ("inputs", "design", "centred", "scored", "risks", "terms")


def dialect_named(name: str) -> str:
    name = {"postgresql": "postgres", "sqlserver": "tsql", "mssql": "tsql"}.get(name.lower(), name.lower())
    one_of("The dialect", name, PRINTED)
    return name


@functools.lru_cache(maxsize=64)
def translate(sql: str, dialect: str, *, pretty: bool = False) -> str:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 10_000))  # a sum of 500 terms is a tree 500 deep
    tree = sqlglot.parse_one(sql, read="duckdb")
    for step in tree.find_all(exp.CTE):
        if dialect == "postgres" and step.alias in _FENCED and isinstance(step.this, exp.Select):
            step.this.set("offset", exp.Offset(expression=exp.Literal.number(0)))
        if dialect not in ("duckdb", "postgres"):
            step.set("materialized", None)
    try:
        return tree.sql(dialect, pretty=pretty, copy=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
    except sqlglot.errors.UnsupportedError as error:
        raise StudyError(f"The study's SQL cannot be written for {dialect}: {error}. Use plainer SQL.") from None
