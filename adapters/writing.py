"""The statements that put result tables into a schema; DuckDB and PostgreSQL read them alike."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from .base import identifier, text_literal

PREFIX = "rowless_"


def replacement_statements(
    schema: str, tables: Mapping[str, pl.DataFrame], present: Mapping[str, Sequence[str]], column: str, value: str
) -> Iterator[str]:
    """Delete the earlier rows from every result table, since the method may have changed, then insert the new."""
    for name, columns in present.items():
        if column in columns:
            yield (
                f"DELETE FROM {identifier(*schema.split('.'), name)} WHERE {identifier(column)} = {text_literal(value)}"
            )
    for name, frame in tables.items():
        table = identifier(*schema.split("."), PREFIX + name)
        yield f"CREATE TABLE IF NOT EXISTS {table} ({identifier(column)} TEXT)"
        for field, dtype in frame.schema.items():
            if field not in present.get(PREFIX + name, ()):
                yield f"ALTER TABLE {table} ADD COLUMN {identifier(field)} {_type(dtype)}"
        fields = ", ".join(map(identifier, [column, *frame.columns]))
        for part in frame.iter_slices(1_000):
            rows = ", ".join(f"({', '.join(map(_literal, (value, *row)))})" for row in part.iter_rows())
            yield f"INSERT INTO {table} ({fields}) VALUES {rows}"


def _type(dtype: pl.DataType) -> str:
    if dtype.is_numeric():
        return "DOUBLE PRECISION"  # also for counts: another study's column of that name may hold fractions
    return "BOOLEAN" if dtype == pl.Boolean else "TEXT"


def _literal(value: object) -> str:
    if isinstance(value, float):
        return f"CAST('{value!r}' AS DOUBLE PRECISION)"
    return "NULL" if value is None else str(value) if isinstance(value, int) else text_literal(str(value))
