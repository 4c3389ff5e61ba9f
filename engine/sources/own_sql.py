"""The user's own query of a source."""

import sqlglot
from sqlglot import exp

from ..errors import StudyError
from .cdm import Schemas
from .door import Door


def qualified(sql: str, door: Door, schemas: Schemas) -> str:
    """The query, if it only reads, with bare table names pointed at the source's files and schemas."""
    dialect = door.database.dialect
    try:
        trees = [tree for tree in sqlglot.parse(sql, read=dialect) if tree]
    except sqlglot.errors.SqlglotError as error:
        raise StudyError(f"The query is not valid SQL: {str(error).splitlines()[0]}") from None
    reads = len(trees) == 1 and isinstance(trees[0], exp.Query | exp.Describe | exp.Summarize | exp.Pivot)
    if not reads or trees[0].find(exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Into):
        raise StudyError("A query must be one SELECT: rowless never writes to your tables.")
    steps = {step.alias.lower() for step in trees[0].find_all(exp.CTE)}
    bare = [t for t in trees[0].find_all(exp.Table) if isinstance(t.this, exp.Identifier) and not t.db]
    # Replaced in the text, from the end, so that the rest of the query stays exactly as it was typed.
    for table in sorted(bare, key=lambda table: -table.this.meta.get("start", 0)):
        homes = dict.fromkeys((schemas.cdm, schemas.vocabulary, schemas.results))
        found = [(name, schema) for schema in homes if (name := door.find(table.name, schema))]
        if table.name.lower() in steps or "start" not in table.this.meta:
            continue
        if (
            not found
            and table.name.isidentifier()
            and door.database.in_process
            and not table.name.startswith("duckdb_")
        ):
            door.require(table.name, schemas.cdm)
        if found:
            start, end = table.this.meta["start"], table.this.meta["end"] + 1
            alias = "" if table.alias or not table.find_ancestor(exp.Select) else f" AS {sql[start:end]}"
            sql = sql[:start] + door.database.quoted(*found[0]) + alias + sql[end:]
    return sql
