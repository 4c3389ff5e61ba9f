"""CSV through DuckDB's reader. DuckDB finds the layout; types follow from each column's use and values.

Its own guesses at types would read a site `02` as 2, a column of `F` as false, and 01/02/2020 as it pleases.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

import polars as pl

from .base import AdapterError, Column, Kind, Table, Use, identifier, text_literal
from .conversions import Reading, converted, or_fail, try_number, try_timestamp
from .duckdb import DuckDB, uneven_lines

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "\\N")
SAMPLE_ROWS = 4_096
TITLE_LINES = 8
_UNNAMED = re.compile(r"column\d+")
_MISTYPED = "a later row has another type"


class CsvReader:
    def __init__(self, paths: str, label: str, parts: int, reading: Reading) -> None:
        self.paths, self.label, self.parts, self.reading = paths, label, parts, reading
        self._scan = ""
        self._sample = pl.DataFrame()

    def columns(self, database: DuckDB) -> list[str]:
        self._sniff(database)
        return self._sample.columns

    def relation(self, database: DuckDB) -> str:
        uses: dict[str, Use] = {name: _use_by_values(self._sample[name]) for name in self.columns(database)}
        table = self.open(database, uses)
        return f"(SELECT {', '.join(f'{c.sql} AS {identifier(n)}' for n, c in table.columns.items())} FROM {table.sql})"

    def open(self, database: DuckDB, uses: Mapping[str, Use]) -> Table:
        """Read the file once, into a temporary table of the wanted columns."""
        self._sniff(database)
        with self._named(database):
            try:
                return self._load(database, uses, f"LIMIT {SAMPLE_ROWS}")
            except AdapterError as error:
                if str(error) != _MISTYPED:
                    raise
                return self._load(database, uses, "")

    def _load(self, database: DuckDB, uses: Mapping[str, Use], sample: str) -> Table:
        missing = ", ".join(map(text_literal, (*MISSING, *self.reading.missing)))
        cells = ", ".join(
            f"CASE WHEN trim({identifier(name)}) NOT IN ({missing}) THEN trim({identifier(name)}) END AS c{j}"
            for j, name in enumerate(uses)
        )
        total = f"lower({identifier(self._sample.columns[0])}) IN ('total', 'totals', 'total:', 'grand total', 'sum')"
        filled = ", ".join(f"c{j}" for j in range(len(uses)))
        rows = (
            f"(SELECT * FROM (SELECT {cells}, {total} AS total FROM {self._scan}) WHERE coalesce({filled}) IS NOT NULL)"
        )
        open_columns = {f"c{j}": None for j, use in enumerate(uses.values()) if use in ("any", "term")}
        kinds = self._kinds(database, f"(SELECT * FROM {rows} {sample})", list(open_columns)) if open_columns else {}
        columns = {}
        for j, (name, use) in enumerate(uses.items()):
            kind = kinds.get(f"c{j}", "number") if f"c{j}" in open_columns else "text"
            typed = f"c{j}" if kind == "text" else or_fail(f"c{j}", self._attempts(f"c{j}")[kind], _MISTYPED)
            columns[name] = converted(Column(typed, kind), use, f'Column "{name}" of "{self.label}"', self.reading)
        selected = ", ".join(f"{column.sql} AS {identifier(f'v{j}')}" for j, column in enumerate(columns.values()))
        kept = database.keep(f"SELECT {selected}, total FROM {rows}")
        if database.fetch(f"SELECT min(rowid) FILTER (total) = max(rowid) FROM {kept}").item():
            raise AdapterError(
                f'"{self.label}" ends with a row of totals, which would count as a patient. Delete that row.'
            )
        return Table(kept, {name: Column(identifier(f"v{j}"), c.kind) for j, (name, c) in enumerate(columns.items())})

    def _attempts(self, cell: str) -> dict[Kind, str]:
        timestamp = try_timestamp(cell, self.reading.date_format)
        return {
            "number": try_number(cell, self.reading.decimal),
            "boolean": f"CASE lower({cell}) WHEN 'true' THEN true WHEN 'false' THEN false END",
            "date": f"CASE WHEN {timestamp} = date_trunc('day', {timestamp}) THEN CAST({timestamp} AS DATE) END",
            "timestamp": timestamp,
        }

    def _kinds(self, database: DuckDB, rows: str, columns: list[str]) -> dict[str, Kind]:
        """The first type that every value of a column has."""
        attempts = self._attempts("cell")
        verdict = " ".join(f"WHEN count({sql}) = count(cell) THEN '{kind}'" for kind, sql in attempts.items())
        # 20200131 is a number too, but hardly any column holds only such numbers by chance.
        compact = (
            f"count(cell) > 0 AND count({attempts['date']}) FILTER (cell SIMILAR TO '(19|20|21)\\d+') = count(cell)"
        )
        verdict = f"WHEN {compact} THEN 'date' {verdict}"
        cells = f"(SELECT {', '.join(columns)} FROM {rows}) UNPIVOT INCLUDE NULLS (cell FOR name IN (COLUMNS(*)))"
        verdicts = f"SELECT name, CASE {verdict} ELSE 'text' END FROM (SELECT DISTINCT * FROM {cells}) GROUP BY name"
        return dict(database.fetch(verdicts).iter_rows())

    def _sniff(self, database: DuckDB) -> None:
        if self._scan:
            return
        with self._named(database):
            # A spreadsheet pads a title with separators, which makes it look like a header that lacks most names.
            for skip in [None, *range(1, TITLE_LINES + 1), None] if self.reading.skip is None else [self.reading.skip]:
                scan = self._scan_with(database, skip)
                sample = database.fetch(f"SELECT * FROM {scan} LIMIT {SAMPLE_ROWS}")
                if 2 * sum(bool(_UNNAMED.fullmatch(name)) for name in sample.columns) <= sample.width:
                    break
        if sample.width == 1 and re.search(r"[,;\t|]|^```|^column0$", sample.columns[0]):  # DuckDB found no table
            raise AdapterError(uneven_lines(f'"{self.label}"'))
        self._scan, self._sample = scan, sample
        if self.reading.decimal is None and _has_decimal_commas(sample):
            self.reading = replace(self.reading, decimal=",")

    def _scan_with(self, database: DuckDB, skip: int | None) -> str:
        """Left to itself, DuckDB would drop a row that starts with # and join rows between two apostrophes."""
        reading = self.reading
        given = {"delim": reading.separator, "encoding": reading.encoding, "skip": skip, "comment": ""}

        def scan(**more: str) -> str:
            options = "".join(f", {k} = {text_literal(str(v))}" for k, v in {**given, **more}.items() if v is not None)
            return (
                f"read_csv({self.paths}, header = true, all_varchar = true, union_by_name = {self.parts > 1}{options})"
            )

        # Athena separates by tabs and never quotes, so the quotes in its concept names are part of them.
        if self.label.lower().startswith("concept"):
            with suppress(AdapterError):
                if len(database.describe(f"FROM {scan(delim=chr(9), quote='')}")) > 1:
                    return scan(delim="\t", quote="")
        return scan(quote='"')

    @contextmanager
    def _named(self, database: DuckDB) -> Iterator[None]:
        before, database.subject = database.subject, f'"{self.label}"'
        try:
            yield
        finally:
            database.subject = before


def _has_decimal_commas(sample: pl.DataFrame) -> bool:
    """Whether some number can only be read with a decimal comma, and none only with a point; 1,234 shows neither."""
    cells = pl.concat(sample.get_columns()).str.strip_chars()
    numbers = cells.filter(~cells.str.contains(r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"))
    comma, point = (numbers.str.contains(rf"^[+-]?\d*[{mark}]\d+([eE][+-]?\d+)?$").any() for mark in ",.")
    return comma and not point


def _use_by_values(sample: pl.Series) -> Use:
    """For the user's own SQL: codes keep their leading zeros, and CDM ids all their digits."""
    if sample.str.contains(r"^0\d").any():
        return "label"
    return (
        "id"
        if sample.name.lower().endswith("_id") and sample.str.contains(r"^-?\d+$").all() and sample.count()
        else "any"
    )
