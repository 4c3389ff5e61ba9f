"""Hides counts of 1 to 4, also where a subtraction would give them back."""

from collections.abc import Sequence

import polars as pl

from .errors import SMALL_COUNT


def is_small(count: float | None, least: int = SMALL_COUNT) -> bool:
    return count is not None and 0 < count < least


def hidden_parts(counts: Sequence[int | None], also: Sequence[bool] | None = None) -> list[bool]:
    """Which parts of a known total to hide: the small ones and, so that the total gives nothing away, one more."""
    hidden = [count is None or is_small(count) or bool(also and also[k]) for k, count in enumerate(counts)]
    shown = [k for k, count in enumerate(counts) if count and not hidden[k]]
    if any(hidden) and shown:
        hidden[min(shown, key=lambda k: counts[k] or 0)] = True
    return hidden


def masked_chain(counts: Sequence[int | None], end: int | None, least: int) -> list[int | None]:
    """Falling counts, of which no two that are shown, nor one and `end`, differ by a small number."""
    shown: list[int | None] = []
    for count in reversed(counts):
        hide = count is None or is_small(count, least) or (end is not None and is_small(abs(count - end), least))
        shown.append(None if hide else count)
        end = end if hide else count
    return shown[::-1]


def masked_attrition(
    table: pl.DataFrame, n: int | None, people: int | None, *, hide_last: bool, least: int = SMALL_COUNT
) -> pl.DataFrame:
    """One site's attrition, given the rows and people that its model went on to use."""
    columns = {}
    for name, end in (("n", n), ("people", people)):
        counts = table[name].to_list()
        if hide_last:
            counts = [None if count == counts[-1] else count for count in counts]
        columns[name] = pl.Series(masked_chain(counts, end, least), dtype=pl.Int64)
    # Where a person has one entry, either column would give the other.
    both = pl.col("n").is_not_null() & pl.col("people").is_not_null()
    table = table.with_columns(**columns).with_columns(pl.when(both).then(pl.col(name)).alias(name) for name in columns)
    return table.with_columns(dropped=pl.when(pl.int_range(pl.len()) == 0).then(0).otherwise(-pl.col("n").diff()))
