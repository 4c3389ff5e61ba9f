"""From DuckDB's dialect to another engine's."""

import functools
import sys

import sqlglot
from sqlglot import exp

from ..errors import StudyError, one_of

PRINTED = ("duckdb", "postgres", "spark", "databricks", "snowflake", "bigquery", "redshift", "tsql")
_WITH_NAN = ("duckdb", "postgres", "spark", "databricks", "snowflake", "redshift")  # and equal to itself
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
        if dialect != "duckdb":
            step.set("materialized", None)
    if dialect not in _WITH_NAN:
        for literal in [
            node for node in tree.find_all(exp.Literal) if node.this == "NaN" and isinstance(node.parent, exp.Cast)
        ]:
            literal.replace(exp.Null()).find_ancestor(exp.EQ).replace(exp.condition("1 = 0"))  # type: ignore[union-attr]
    try:
        return tree.sql(dialect, pretty=pretty, copy=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
    except sqlglot.errors.UnsupportedError as error:
        raise StudyError(f"The study's SQL cannot be written for {dialect}: {error}. Use plainer SQL.") from None


def with_steps(select: str, steps: list[str]) -> str:
    """One flat WITH clause: the steps (step_1, step_2, ...), their own steps, and then the query's."""
    named = ", ".join(f"step_{k + 1} AS ({sql})" for k, sql in enumerate(steps))
    whole = sqlglot.parse_one(f"WITH {named} SELECT 1" if named else "SELECT 1", read="duckdb")
    tree = sqlglot.parse_one(select, read="duckdb")
    flat = []
    for step in [*whole.ctes, *tree.ctes]:  # type: ignore[attr-defined]
        flat += [*_taken_out(step), step]
    flat += _taken_out(tree)
    tree.set("with_", exp.With(expressions=flat) if flat else None)
    return tree.sql("duckdb")


def _taken_out(part: exp.Expr) -> list[exp.Expr]:
    """Removes and gives our own steps that are nested in this part. The study's own SQL keeps its scopes."""
    ours = [
        w
        for w in part.find_all(exp.With)
        if w.expressions[-1].alias.startswith(("screened", "cohort_")) and w.parent is not part
    ]
    return [step for nested in ours[:1] for step in nested.pop().expressions]
