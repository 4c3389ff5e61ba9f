"""From whatever the user points at to a Source."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import duckdb
import polars as pl

from ..adapters.base import AdapterError, Database, loose
from ..adapters.conversions import Reading
from ..adapters.duckdb import SETTINGS, DuckDB
from ..adapters.files import ENDING, file_reader, folder_readers
from ..adapters.frames import FrameReader
from ..errors import DataError, StudyError, one_of
from ..files import FilePath
from .cdm import Schemas
from .source import Source

Place: TypeAlias = Any  # see `connect`
Data: TypeAlias = Place | Mapping[str, Place]


def connect(
    place: Place,
    *,
    schema: str | None = None,
    vocabulary: FilePath | None = None,
    vocabulary_schema: str | None = None,
    results_schema: str | None = None,
    scratch_schema: str | None = None,
    dialect: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    missing: Sequence[str] = (),
) -> Source:
    """Open a frame, a CSV or Parquet file, a folder of tables, a .duckdb file, a postgresql:// URL or a connection.

    `vocabulary` is a separate folder or .duckdb file; `dialect` names a DB-API connection's SQL. The options from
    `separator` on say how to read what a CSV file leaves ambiguous.
    """
    if decimal is not None:
        one_of("decimal", decimal, (".", ","))
    reading = Reading(
        separator, decimal, date_format, encoding, skip, [missing] if isinstance(missing, str) else missing
    )
    try:
        source = place if isinstance(place, Source) else _opened(place, reading, dialect, scratch_schema)
        if vocabulary is not None:
            vocabulary_schema = _vocabulary(source.database, Path(vocabulary))
    except AdapterError as error:
        raise DataError(str(error)) from None
    before = source.schemas
    schemas = Schemas(
        schema or before.cdm,
        vocabulary_schema or schema or before.vocabulary,
        results_schema or schema or before.results,
    )
    return replace(source, schemas=schemas)


def configure(*, memory_limit: str | None = None, threads: int | None = None, spill: FilePath | None = None) -> None:
    """Set the resources of the DuckDB engines that rowless opens from now on; `threads` bounds all its work."""
    for variable, value in zip(SETTINGS.values(), (memory_limit, threads, spill)):
        if value is not None:
            os.environ[variable] = str(value)


@contextmanager
def sources_of(data: Data) -> Iterator[dict[str | None, Source]]:
    """Each place by its site name, which is None for a lone place. What is opened here is closed here."""
    from ..study.model import level_text

    with ExitStack() as stack:
        sources: dict[str | None, Source] = {}
        for key, place in data.items() if isinstance(data, Mapping) else [(None, data)]:
            source = place if isinstance(place, Source) else stack.enter_context(connect(place))
            # partition_by(as_dict=True) makes keys that are tuples.
            name = key if key is None else "/".join(map(level_text, key if isinstance(key, tuple) else [key]))
            if name in sources:
                raise StudyError(f'Two places are both named "{name}". Give each site its own name.')
            sources[name] = source if name is None else replace(source, label=f'site "{name}"')
        yield sources


def _opened(place: Place, reading: Reading, dialect: str | None, scratch_schema: str | None) -> Source:
    module = type(place).__module__.partition(".")[0]
    if module == "psycopg" or (isinstance(place, str) and place.startswith(("postgresql://", "postgres://"))):
        try:
            from ..adapters.postgres import Postgres
        except ImportError:
            raise StudyError(
                'PostgreSQL needs the extra "postgres". Install it with: pip install ".[postgres]"'
            ) from None
        given = module == "psycopg"
        database = (
            Postgres(place, owned=False, scratch_schema=scratch_schema)
            if given
            else Postgres.from_url(place, scratch_schema)
        )
        return Source(database, "PostgreSQL", Schemas())
    if isinstance(place, str) and "://" in place:
        raise StudyError(
            "The only URLs that rowless opens start with postgresql://. For others, pass an open connection."
        )
    if isinstance(place, str | os.PathLike):
        return _at_path(Path(place).expanduser(), reading)
    if isinstance(place, duckdb.DuckDBPyConnection):
        return Source(DuckDB(place, reading, owned=False), "the DuckDB connection", Schemas())
    if module == "pyspark":
        from ..adapters.spark import Spark

        spark = Spark(getattr(place, "sparkSession", place))
        return Source(spark, "Spark", Schemas(), spark.view_of(place) if hasattr(place, "sparkSession") else None)
    if isinstance(place, pl.LazyFrame) or hasattr(place, "__arrow_c_stream__"):
        return _one_table("data", FrameReader(_frame(place)), "the data", reading)
    if hasattr(place, "cursor"):
        from ..adapters.dbapi import DbApi

        if dialect is None:
            raise StudyError(
                'Name the SQL that this connection speaks, as in rl.connect(connection, dialect="snowflake").'
            )
        return Source(DbApi(place, dialect), f"the {dialect} database", Schemas())
    raise StudyError(f"A {type(place).__name__} is not data. Pass a frame, a file, a folder, a URL or a connection.")


def _frame(place: Place) -> pl.DataFrame | pl.LazyFrame:
    try:
        return place if isinstance(place, pl.DataFrame | pl.LazyFrame) else pl.DataFrame(place)
    except (ImportError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise DataError(
            f"The frame cannot be read ({type(error).__name__}). Give each column one type; pandas needs pyarrow."
        ) from None


def _at_path(path: Path, reading: Reading) -> Source:
    if not path.exists():
        shown = "that name" if "password" in str(path).lower() or "@" in str(path) else f'the name "{path}"'
        raise DataError(f"No file or folder has {shown}. Check the path.")
    label = f'"{path.name or path}"'
    if path.is_dir():
        database = DuckDB.in_memory(reading)
        database.readers[None] = folder_readers(path, reading)
        return Source(database, label, Schemas())
    if path.suffix.lower() in (".duckdb", ".ddb", ".db"):
        return Source(DuckDB.from_file(path, reading), label, Schemas())
    if not ENDING.search(path.name):
        raise DataError(f"{label} is no .csv, .tsv, .txt, .parquet or .duckdb file. Save a spreadsheet as CSV.")
    return _one_table(loose(ENDING.sub("", path.name)), file_reader([path], reading), label, reading)


def _one_table(name: str, reader: Any, label: str, reading: Reading) -> Source:
    database = DuckDB.in_memory(reading)
    database.readers[None] = {name: reader, "data": reader}
    return Source(database, label, Schemas(), name)


def _vocabulary(database: Database, path: Path) -> str:
    if not isinstance(database, DuckDB):
        raise StudyError("A warehouse needs its vocabulary in one of its own schemas. Name it with vocabulary_schema=.")
    if not path.exists():
        raise DataError(f'The vocabulary "{path}" does not exist. Check the path.')
    if not path.is_dir():
        return database.attach(path)
    database.readers["vocabulary"] = folder_readers(path, Reading())
    return "vocabulary"
