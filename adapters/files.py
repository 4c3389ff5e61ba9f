"""Parquet and CSV files, and folders of them, as tables."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from .base import AdapterError, Column, Table, Use, identifier, loose, text_literal
from .conversions import Reading
from .csv import CsvReader
from .duckdb import WIDE, DuckDB, Reader
from .frames import FrameReader

ENDING = re.compile(r"\.(parquet|pq|(csv|tsv|txt)(\.gz|\.zst)?)$", re.I)


@dataclass(frozen=True)
class ParquetReader:
    paths: Sequence[Path]

    def columns(self, database: DuckDB) -> list[str]:
        if len(self.paths) > 1:
            return list(database.describe(f"SELECT * FROM {self.relation(database)}"))
        try:
            return list(pl.read_parquet_schema(self.paths[0].open("rb")))  # far quicker for 10,000 columns
        except (pl.exceptions.PolarsError, OSError):
            raise AdapterError(f'"{self.paths[0]}" is not a whole Parquet file. Copy or export it again.') from None

    def open(self, database: DuckDB, uses: Mapping[str, Use]) -> Table:
        if len(uses) > WIDE:
            return FrameReader(pl.scan_parquet(list(self.paths), glob=False)).open(database, uses)
        kinds = database.describe(f"SELECT {', '.join(map(identifier, uses))} FROM {self.relation(database)}")
        return Table(
            self.relation(database), {name: Column(identifier(name), kind) for name, kind in zip(uses, kinds.values())}
        )

    def relation(self, database: DuckDB) -> str:
        return f"read_parquet({_path_list(self.paths)}, union_by_name = {len(self.paths) > 1})"


def file_reader(paths: Sequence[Path], reading: Reading) -> Reader:
    parquet = [path for path in paths if path.suffix.lower() in (".parquet", ".pq")]
    if parquet and len(parquet) < len(paths):
        raise AdapterError(f'"{paths[0].parent}" mixes Parquet and CSV parts. Keep one kind.')
    return ParquetReader(paths) if parquet else CsvReader(_path_list(paths), paths[0].name, len(paths), reading)


def folder_readers(folder: Path, reading: Reading) -> dict[str, Reader]:
    """A table for each file, and for each folder of parts."""
    readers: dict[str, Reader] = {}
    seen: dict[str, Path] = {}
    for entry in sorted(folder.iterdir()):
        if parts := data_files(entry):
            name = loose(ENDING.sub("", entry.name))
            readers[name] = _Ambiguous(seen[name], entry) if name in seen else file_reader(parts, reading)
            seen[name] = entry
    return readers


def data_files(entry: Path) -> list[Path]:
    """The files of one table. Names that start with a dot or an underscore are macOS's and Spark's own."""
    if entry.name.startswith((".", "_")):
        return []
    if entry.is_dir():
        return [part for child in sorted(entry.iterdir()) for part in data_files(child)]
    return [entry] if ENDING.search(entry.name) else []


@dataclass(frozen=True)
class _Ambiguous:
    """Two files for one table: an error, but only for a study that uses the table."""

    first: Path
    second: Path

    def relation(self, database: DuckDB) -> str:
        raise AdapterError(f'"{self.first}" and "{self.second}" both name one table. Move one of them away.')

    def columns(self, database: DuckDB) -> list[str]:
        return [self.relation(database)]

    def open(self, database: DuckDB, uses: Mapping[str, Use]) -> Table:
        return Table(self.relation(database), {})


def _path_list(paths: Sequence[Path]) -> str:
    return "[" + ", ".join(text_literal(glob.escape(str(path))) for path in paths) + "]"
