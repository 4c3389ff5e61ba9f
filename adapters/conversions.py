"""DuckDB expressions that give a column the type its use needs, or fail with a message that quotes no value."""

from collections.abc import Sequence
from dataclasses import dataclass

from .base import Column, Use, text_literal

OWN_MESSAGE = "rowless says: "


@dataclass(frozen=True)
class Reading:
    """How to read what a file leaves ambiguous. None leaves it to DuckDB's reader."""

    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    skip: int | None = None
    missing: Sequence[str] = ()


def try_number(text: str, decimal: str | None) -> str:
    if decimal == ",":
        return f"TRY_CAST(replace(replace({text}, '.', '?'), ',', '.') AS DOUBLE)"
    return f"TRY_CAST({text} AS DOUBLE)"


def try_timestamp(text: str, date_format: str | None) -> str:
    if date_format:
        formats = ", ".join(text_literal(date_format + time) for time in ("", " %H:%M", " %H:%M:%S"))
        return f"try_strptime({text}, [{formats}])"
    # Year first only: a cast alone would read 01/02/03 as the year 1.
    return (
        f"CASE WHEN substr({text}, 5, 1) IN ('-', '/') AND substr({text}, 2, 1) NOT IN ('-', '/') "
        f"THEN TRY_CAST(regexp_replace({text}, '(:\\d\\d)[+-]\\d\\d(:?\\d\\d)?$', '\\1') AS TIMESTAMP) "
        f"WHEN length({text}) = 8 THEN try_strptime({text}, '%Y%m%d') END"
    )


def or_fail(original: str, attempt: str, message: str) -> str:
    return (
        f"coalesce({attempt}, CASE WHEN {original} IS NOT NULL THEN error({text_literal(OWN_MESSAGE + message)}) END)"
    )


def converted(column: Column, use: Use, subject: str, reading: Reading) -> Column:
    sql, kind = column.sql, column.kind
    if use == "date" and kind not in ("date", "timestamp"):
        text = f"CAST({sql} AS VARCHAR)" if kind == "text" else f"CAST(TRY_CAST({sql} AS BIGINT) AS VARCHAR)"
        remedy = 'Day and month are never guessed: name the order, as in date_format="%d/%m/%Y".'
        message = (
            f"{subject} holds a value that is no date in the form {reading.date_format or 'year-month-day'}. {remedy}"
        )
        return Column(f"CAST({or_fail(sql, try_timestamp(text, reading.date_format), message)} AS DATE)", "date")
    if use == "id" and kind != "integer":
        # A cast would round 1.5, and accept the 1.23E+18 that a spreadsheet makes of a long id.
        exact = f"regexp_full_match({sql}, '[+-]?\\d+(\\.0*)?')" if kind == "text" else f"{sql} = floor({sql})"
        message = f"{subject} holds a value that is no whole number of 64 bits. Export the ids with all their digits."
        return Column(or_fail(sql, f"CASE WHEN {exact} THEN TRY_CAST({sql} AS BIGINT) END", message), "integer")
    if use == "number" and kind == "text":
        message = f'{subject} holds a value that is no number. Set decimal="," or list such words in missing=[...].'
        return Column(or_fail(sql, try_number(sql, reading.decimal), message), "number")
    return column
