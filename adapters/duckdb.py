"""DuckDB: a database file, the user's connection, or the engine under files and frames."""

import atexit
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

import duckdb
import polars as pl

from .base import (
    NUMERIC,
    AdapterError,
    Column,
    Database,
    Kind,
    Table,
    Use,
    identifier,
    kind_of,
    scratch_name,
    text_literal,
)
from .conversions import OWN_MESSAGE, Reading, converted
from .writing import PREFIX, replacement_statements

WIDE = 500  # past this many columns, a term for each makes SQL slower than the arithmetic
LEAN = "1200MB"  # for taking sums, which stream; building a cohort gets DuckDB's own limit
SETTINGS = {"memory_limit": "ROWLESS_MEMORY_LIMIT", "threads": "ROWLESS_THREADS", "temp_directory": "ROWLESS_SPILL"}


class Reader(Protocol):
    """A table that lives outside the database: files or a frame."""

    def columns(self, database: "DuckDB") -> list[str]: ...
    def open(self, database: "DuckDB", uses: Mapping[str, Use]) -> Table: ...
    def relation(self, database: "DuckDB") -> str:
        """The whole table, for the user's own SQL."""


class DuckDB(Database):
    dialect = "duckdb"
    in_process = True
    most_columns = 20_000

    def __init__(self, connection: duckdb.DuckDBPyConnection, reading: Reading, *, owned: bool) -> None:
        super().__init__()
        self.connection, self.reading, self.owned = connection, reading, owned
        self.readers: dict[str | None, dict[str, Reader]] = {}  # by schema
        self.subject = "the data"
        self.path: Path | None = None

    @classmethod
    def in_memory(cls, reading: Reading) -> "DuckDB":
        return cls(_shared(tuple(_settings().items())).cursor(), reading, owned=True)

    @classmethod
    def from_file(cls, path: Path, reading: Reading, *, writable: bool = False) -> "DuckDB":
        try:
            connection = duckdb.connect(str(path), read_only=not writable)
        except duckdb.Error as error:
            raise AdapterError(
                f'Cannot open "{path}": {_first_line(error)} If it is open elsewhere, close it or pass that connection.'
            ) from None
        _apply(connection, _settings())
        database = cls(connection, reading, owned=True)
        database.path = None if writable else path
        return database

    @property
    def takes_results(self) -> bool:
        return None not in self.readers

    def attach(self, path: Path) -> str:
        name = scratch_name()
        self.execute(f"ATTACH {text_literal(str(path))} AS {name} (READ_ONLY)")
        self.cleanup.callback(self._drop, f"DETACH {name}")
        return f"{name}.main"

    def execute(self, sql: str) -> None:
        with self._explained():
            self.connection.execute(sql).fetchall()

    def fetch(self, sql: str) -> pl.DataFrame:
        with self._explained():
            return pl.DataFrame(self.connection.sql(sql))

    def batches(self, sql: str, rows: int) -> Iterator[pl.DataFrame]:
        with self._explained():
            yield from pl.scan_arrow_c_stream(self.connection.sql(sql)).collect_batches(chunk_size=rows)

    def describe(self, sql: str) -> dict[str, Kind]:
        with self._explained():
            relation = self.connection.sql(sql)
            return {name: kind_of(str(type_)) for name, type_ in zip(relation.columns, relation.types)}

    def tables(self, schema: str | None) -> list[str]:
        if schema in self.readers:
            return list(self.readers[schema])
        where = "table_schema = current_schema() AND table_catalog IN (current_database(), 'temp')"
        if schema:
            where = (
                f"lower({text_literal(schema)}) IN (lower(table_schema), lower(table_catalog || '.' || table_schema))"
            )
        return self.fetch(f"SELECT DISTINCT table_name FROM information_schema.tables WHERE {where}")[:, 0].to_list()

    def quoted(self, name: str, schema: str | None) -> str:
        if schema in self.readers:
            return self.readers[schema][name].relation(self)
        return identifier(*(schema or "").split("."), name)

    def columns(self, name: str, schema: str | None) -> list[str]:
        return self.readers[schema][name].columns(self) if schema in self.readers else super().columns(name, schema)

    def open(self, name: str, schema: str | None, uses: Mapping[str, Use]) -> Table:
        table = (
            self.readers[schema][name].open(self, uses) if schema in self.readers else super().open(name, schema, uses)
        )
        if len(uses) > WIDE and table.frame is None:
            rows = self.fetch(f"SELECT * FROM {table.sql}").rename(identifier)
            return self.register(rows[[column.sql for column in table.columns.values()]], uses)
        if not {"id", "number", "date"}.intersection(uses.values()):
            return table
        typed = {
            c: converted(table.columns[c], use, f'Column "{c}" of "{name}"', self.reading) for c, use in uses.items()
        }
        return Table(table.sql, typed, table.frame)

    def register(self, frame: pl.DataFrame, uses: Mapping[str, Use]) -> Table:
        """Show SQL a frame, without copying it. SQL does not see the clean terms of a wide one."""
        series, names = frame.get_columns(), list(uses)
        kinds = [_frame_kind(column.dtype.base_type()) for column in series]
        clean = [not column.has_nulls() for column in series]
        floats = [j for j, kind in enumerate(kinds) if clean[j] and kind == "number"]
        if floats:  # a sum is finite only if every value is
            totals: Any = (
                [series[j].sum() for j in floats] if len(floats) <= WIDE else frame[:, floats].to_numpy().sum(axis=0)
            )
            for j, total in zip(floats, totals):
                clean[j] = bool(abs(total) < 1e150)
        # Positional names, since DuckDB cannot tell "x" from "X".
        shown = [
            j
            for j, use in enumerate(uses.values())
            if len(uses) <= WIDE or use != "term" or not clean[j] or kinds[j] not in NUMERIC or j == 0
        ]
        visible = pl.DataFrame({f"c{j}": _plain(series[j]) for j in shown})
        columns = {name: Column(f"c{j}", kinds[j], clean[j]) for j, name in enumerate(names)}
        if names != frame.columns:
            frame = frame.rename(dict(zip(frame.columns, names)))
        return Table(self.view_of(visible), columns, frame)

    def make_room(self) -> None:
        if self.owned and not os.environ.get(SETTINGS["memory_limit"]):
            self.cleanup.callback(self._drop, f"SET memory_limit = '{LEAN}'")
            self.execute("RESET memory_limit")

    def view_of(self, frame: pl.DataFrame) -> str:
        name = scratch_name()
        with self._explained():
            self.connection.register(name, _ArrowStream(frame))
        self.cleanup.callback(self.connection.unregister, name)
        return name

    def keep(self, sql: str) -> str:
        name = scratch_name()
        self.cleanup.callback(self._drop, f"DROP TABLE IF EXISTS temp.{name}")
        self.execute(f"CREATE TEMPORARY TABLE {name} AS {sql}")
        return name

    def replace_rows(self, schema: str, tables: Mapping[str, pl.DataFrame], column: str, value: str) -> None:
        if self.path:  # which is open for reading only
            self.connection.close()
            try:
                with closing(DuckDB.from_file(self.path, self.reading, writable=True)) as writable:
                    writable.replace_rows(schema, tables, column, value)
            finally:
                self.connection = DuckDB.from_file(self.path, self.reading).connection
            return
        present = {name: self.columns(name, schema) for name in self.tables(schema) if name.startswith(PREFIX)}
        self.execute("BEGIN")
        try:
            for statement in replacement_statements(schema, tables, present, column, value):
                self.execute(statement)
        except BaseException:
            self._drop("ROLLBACK")
            raise
        self.execute("COMMIT")

    def close(self) -> None:
        super().close()
        if self.owned:
            self.connection.close()

    def _drop(self, statement: str) -> None:
        with suppress(duckdb.Error):  # the first failure is the one to report
            self.connection.execute(statement).fetchall()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pl.exceptions.PolarsError) as error:
            raise AdapterError(_explanation(error, self.subject)) from None
        except KeyboardInterrupt:
            self.connection.interrupt()
            raise


class _ArrowStream:
    """A polars frame as DuckDB reads it without pyarrow."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.frame.__arrow_c_stream__(requested_schema)


@functools.cache
def _frame_kind(dtype: Any) -> Kind:
    if dtype.is_numeric():
        return "integer" if dtype.is_integer() else "number"
    kinds: dict[Any, Kind] = {pl.Boolean: "boolean", pl.Date: "date", pl.Datetime: "timestamp"}
    return kinds.get(dtype, "text" if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null) else "other")


def _plain(series: pl.Series) -> pl.Series:
    if series.dtype == pl.Null:
        return series.cast(pl.String)
    return series.cast(pl.Float64) if series.dtype in (pl.Float16, pl.Int128, pl.UInt128) else series


def uneven_lines(subject: str) -> str:
    return (
        f"{subject} is empty, or its lines are uneven: one has more or fewer fields than the header, holds only "
        "spaces, or has another kind of line end. Mend it, save the file again as CSV, or set separator= and skip=."
    )


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") + "."


def _explanation(error: Exception, subject: str) -> str:
    """DuckDB quotes the offending value or line, which is a patient's: pass on only what holds neither."""
    text = str(error)
    if own := re.search(f"{OWN_MESSAGE}(.*)", text):
        return own[1]
    if isinstance(error, duckdb.BinderException | duckdb.CatalogException | duckdb.ParserException):
        return _first_line(error)
    if "Out of Memory" in text:
        return "DuckDB ran out of memory. Raise the limit with --memory-limit or rl.configure(memory_limit=...)."
    if re.search("Invalid unicode|not utf-8 encoded|UTF-16", text.partition("Possible")[0]):
        return f'Cannot read {subject}: its encoding is not UTF-8. Name it, as in encoding="latin-1" or "utf-16".'
    if line := re.search(r"CSV Error on Line: (\d+)", text):
        return f"Cannot read line {line[1]} of {subject}: its fields or quotes do not match the header. Mend that line."
    if "sniffing" in text:
        return uneven_lines(subject)
    if isinstance(error, duckdb.IOException | duckdb.PermissionException | duckdb.ConnectionException) or re.search(
        "read-only|Parquet file|magic bytes", text
    ):
        return _first_line(error)
    return f"A value in {subject} could not be converted or computed ({type(error).__name__}). Check the column types."


@functools.cache
def _private_folder(parent: str | None) -> str:
    folder = tempfile.mkdtemp(prefix="rowless-", dir=parent)  # spilled rows are readable by this user alone
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def spill_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(dir=_settings()["temp_directory"])


def _settings() -> dict[str, str]:
    chosen = {setting: os.environ[variable] for setting, variable in SETTINGS.items() if os.environ.get(variable)}
    try:
        return {"memory_limit": LEAN, **chosen, "temp_directory": _private_folder(chosen.get("temp_directory"))}
    except OSError as error:
        raise AdapterError(f"Cannot use the spill folder: {error.strerror}. Name a folder that exists.") from None


def _apply(connection: duckdb.DuckDBPyConnection, settings: Mapping[str, str]) -> None:
    fixed = {"autoinstall_known_extensions": "false", "enable_external_file_cache": "false"}
    own_folder = {"temp_directory": os.path.join(settings["temp_directory"], scratch_name())}
    for setting, value in {**settings, **fixed, **own_folder}.items():
        try:
            connection.execute(f"SET {setting} = {text_literal(value)}").fetchall()
        except duckdb.NotImplementedException:
            continue  # a file that is open already keeps the spill folder that it has used
        except duckdb.Error as error:
            raise AdapterError(f'Cannot set {setting} to "{value}": {_first_line(error)}') from None


@functools.cache
def _shared(settings: tuple[tuple[str, str], ...]) -> duckdb.DuckDBPyConnection:
    """One engine for all files and frames, so that one memory limit covers them and a call starts at once."""
    connection = duckdb.connect()
    _apply(connection, dict(settings))
    return connection
