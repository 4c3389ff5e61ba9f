"""Spark and Databricks, through a SparkSession."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl

from .base import AdapterError, Database, Kind, kind_of, scratch_name
from .dbapi import frame_of


class Spark(Database):
    dialect = "spark"

    def __init__(self, session: Any) -> None:
        super().__init__()
        self.session = session

    def view_of(self, frame: Any) -> str:
        name = scratch_name()
        frame.createOrReplaceTempView(name)
        self.cleanup.callback(self._drop, name)
        return name

    def fetch(self, sql: str) -> pl.DataFrame:
        with self._explained():
            frame = self._sql(sql)
            return frame_of(frame.columns, frame.collect())

    def describe(self, sql: str) -> dict[str, Kind]:
        with self._explained():
            return {name: kind_of(type_name) for name, type_name in self._sql(sql).dtypes}

    def tables(self, schema: str | None) -> list[str]:
        within = f" IN {self.quoted('', schema)}" if schema else ""
        return self.fetch(f"SHOW TABLES{within}")["tableName"].to_list()

    def quoted(self, name: str, schema: str | None) -> str:
        return ".".join("`" + part.replace("`", "``") + "`" for part in [*(schema or "").split("."), name] if part)

    def keep(self, sql: str) -> str:
        with self._explained():
            name = self.view_of(self._sql(sql))
        with suppress(AdapterError), self._explained():  # serverless clusters refuse to cache
            self.session.catalog.cacheTable(name)
        return name

    def _sql(self, sql: str) -> Any:
        # Spark would put a setting's value in place of ${name}, inside a level's text too.
        setting = "spark.sql.variable.substitute"
        if "${" not in sql:
            return self.session.sql(sql)
        before = self.session.conf.get(setting)
        self.session.conf.set(setting, "false")
        try:
            return self.session.sql(sql)
        finally:
            self.session.conf.set(setting, before)

    def _drop(self, name: str) -> None:
        with suppress(AdapterError), self._explained():
            self.session.catalog.dropTempView(name)  # this uncaches it too

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            # A classic session cancels its jobs in its own SIGINT handler; Spark Connect has to be told.
            with suppress(Exception):
                self.session.interruptAll()
            raise
        except Exception as error:
            name = type(error).__name__
            if name in ("AnalysisException", "ParseException"):  # raised before any row is read
                said = str(error).strip().partition("\n")[0].partition(" SQLSTATE")[0]
                raise AdapterError(f"Spark says: {said} Check the names and your right to SELECT.") from None
            raise AdapterError(f"Spark failed ({name}). Check that the session is alive, and see its log.") from None
