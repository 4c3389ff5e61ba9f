"""Results as text that fits an 80-column terminal."""

import io
import re
import textwrap
from typing import Any

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .base import Result

WIDTH = 80
MOST_ROWS = 30
NOT_CONVERGED = "NOT CONVERGED: do not rely on these numbers."
COUNTS = ("n", "people", "events", "rows", "dropped")


def summary_text(result: Result) -> str:
    lines = [*filter(None, [result.provenance.title]), *result.heading()]
    lines += [NOT_CONVERGED] * (not getattr(result, "converged", True))
    blocks = ["\n".join(map(_wrapped, lines))]
    for section in result.sections():
        blocks.append(
            "\n".join(filter(None, [section.title, table_text(section.table, MOST_ROWS), _wrapped(section.note)]))
        )
    if result.warnings:
        blocks.append("\n".join(_wrapped(f"Warning: {warning}") for warning in result.warnings))
    return "\n\n".join(blocks)


def table_text(frame: pl.DataFrame, most: int, *, exact: bool = False) -> str:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for name, dtype in frame.schema.items():
        table.add_column(
            Text(inert(name)),
            justify="right" if dtype.is_numeric() else "left",
            overflow="fold",
            no_wrap=dtype.is_numeric() and frame.width < 9,
        )
    for row in frame.head(most).iter_rows():
        table.add_row(
            *(
                Text(inert(("" if v is None else str(v)) if exact else cell_text(name, v)))
                for name, v in zip(frame.columns, row)
            )
        )
    output = io.StringIO()
    Console(file=output, width=WIDTH, color_system=None, force_jupyter=False).print(table)
    lines = [line.rstrip() for line in output.getvalue().splitlines()]
    return "\n".join(lines + [f"... and {len(frame) - most:,} more rows"] * (len(frame) > most))


def cell_text(column: str, value: Any) -> str:
    if value is None:
        return "masked" if column in COUNTS else ""
    if isinstance(value, list):
        return ", ".join(cell_text(column, item) for item in value)
    if isinstance(value, float):
        if column.endswith("p_value"):
            return f"{value:.4f}" if value >= 1e-4 else "<0.0001"
        return (
            f"{value:,.0f}"
            if 1e4 <= abs(value) < 1e7
            else f"{value:.1f}"
            if 1e3 <= abs(value) < 1e4
            else f"{value:.4g}"
        )
    return f"{value:,}" if isinstance(value, int) and not isinstance(value, bool) else str(value)


def inert(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text)


def _wrapped(text: str) -> str:
    return textwrap.fill(
        textwrap.shorten(inert(text), 1_000, placeholder=" ...") if len(text) > 1_000 else inert(text),
        WIDTH,
        subsequent_indent="  ",
    )
