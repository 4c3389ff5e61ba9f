"""PostgreSQL through psycopg, which also cancels the running query on Ctrl-C."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl
import psycopg
from psycopg import errors

from .base import AdapterError, Database, Kind, identifier, kind_of, scratch_name, text_literal
from .dbapi import frame_of
from .writing import PREFIX, replacement_statements


class Postgres(Database):
    dialect = "postgres"

    def __init__(self, connection: psycopg.Connection[Any], *, owned: bool, scratch_schema: str | None = None) -> None:
        super().__init__()
        self.connection, self.owned, self.scratch_schema = connection, owned, scratch_schema

    @property
    def takes_results(self) -> bool:
        return True

    @classmethod
    def from_url(cls, url: str, scratch_schema: str | None) -> "Postgres":
        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            raise AdapterError("The URL is malformed. Write postgresql://user:password@host:port/database.") from None
        try:
            connection = psycopg.connect(url, autocommit=True, connect_timeout=int(given.get("connect_timeout") or 20))
        except psycopg.Error as error:
            # libpq may echo part of a password that it took for the host, so none of its text is passed on.
            causes = ("password authentication failed", "does not exist", "Connection refused", "timeout expired")
            cause = next((cause for cause in causes if cause in str(error)), "the server did not accept it")
            cause = cause.replace("does not exist", "the database or role does not exist").lower()
            raise AdapterError(
                f"Cannot connect to PostgreSQL: {cause}. Check that the server runs, and the URL's host, port, "
                "database, user and password (with @ and / percent-encoded)."
            ) from None
        return cls(connection, owned=True, scratch_schema=scratch_schema)

    def fetch(self, sql: str) -> pl.DataFrame:
        with self._transaction() as cursor:
            cursor.execute(sql.encode())
            return frame_of([column.name for column in cursor.description or ()], cursor.fetchall())

    def describe(self, sql: str) -> dict[str, Kind]:
        with self._transaction() as cursor:
            cursor.execute(f"SELECT * FROM ({sql}) t LIMIT 0".encode())
            types = {c.name: self.connection.adapters.types.get(c.type_code) for c in cursor.description or ()}
            return {name: kind_of(info.name) if info else "text" for name, info in types.items()}  # enums are text

    def tables(self, schema: str | None) -> list[str]:
        # pg_class also lists what the user may not read, so that a missing right is not taken for a missing table.
        where = f"nspname = {text_literal(schema)}" if schema else "nspname = ANY (current_schemas(false))"
        listed = "SELECT DISTINCT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace"
        return self.fetch(f"{listed} WHERE relkind IN ('r', 'v', 'm', 'f', 'p') AND {where}")[:, 0].to_list()

    def quoted(self, name: str, schema: str | None) -> str:
        return identifier(schema, name)

    def keep(self, sql: str) -> str | None:
        allowed = "NOT current_setting('transaction_read_only')::boolean"
        if not self.scratch_schema:
            allowed += " AND has_database_privilege(current_database(), 'TEMPORARY')"
        with self._transaction(writes=True) as cursor:
            if cursor.execute(f"SELECT {allowed}".encode()).fetchall() != [(True,)]:
                return None
            name = identifier(self.scratch_schema, scratch_name())
            self.cleanup.callback(self._drop, name)
            cursor.execute(
                f"CREATE {'UNLOGGED' if self.scratch_schema else 'TEMPORARY'} TABLE {name} AS {sql}".encode()
            )
            cursor.execute(f"ANALYZE {name}".encode())
        return name

    def replace_rows(self, schema: str, tables: Mapping[str, pl.DataFrame], column: str, value: str) -> None:
        present = {name: self.columns(name, schema) for name in self.tables(schema) if name.startswith(PREFIX)}
        with self._transaction(writes=True) as cursor:
            for statement in replacement_statements(schema, tables, present, column, value):
                cursor.execute(statement.encode())

    def cancel(self) -> None:
        with suppress(psycopg.Error):
            self.connection.cancel_safe()

    def close(self) -> None:
        super().close()
        if self.owned:
            self.connection.close()

    def _drop(self, name: str) -> None:
        with suppress(AdapterError), self._transaction(writes=True) as cursor:
            cursor.execute(f"DROP TABLE IF EXISTS {name}".encode())

    @contextmanager
    def _transaction(self, *, writes: bool = False) -> Iterator[psycopg.Cursor[Any]]:
        """A transaction, or a savepoint inside the user's own. Reading rolls back, and so leaves no trace."""
        try:
            with (
                self.connection.transaction(force_rollback=not writes),
                psycopg.Cursor(self.connection, row_factory=psycopg.rows.tuple_row) as cursor,
            ):
                if self.owned or not writes:
                    # Compiling hundreds of sums takes longer than taking them.
                    cursor.execute(
                        "SET LOCAL jit = off; SET LOCAL extra_float_digits = 3; SET LOCAL work_mem = '256MB'"
                    )
                cursor.execute(
                    "SET LOCAL standard_conforming_strings = on" + "; SET TRANSACTION READ ONLY" * (not writes)
                )
                yield cursor
        except psycopg.Error as error:
            raise AdapterError(self._explanation(error)) from None

    def _explanation(self, error: psycopg.Error) -> str:
        said = error.diag.message_primary
        if self.connection.closed:
            return "The connection to PostgreSQL was lost. Nothing was half written; connect and run again."
        if isinstance(error, errors.InsufficientPrivilege):
            return f"PostgreSQL says: {said}. Ask for USAGE on the schema and SELECT on its tables (CREATE, to write)."
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return "The PostgreSQL session is read-only. Write the results with --out, or through another role."
        if isinstance(error, errors.QueryCanceled):
            return f"PostgreSQL says: {said}. Raise statement_timeout, or run again."
        if isinstance(error, psycopg.ProgrammingError | psycopg.OperationalError | psycopg.NotSupportedError):
            return f"PostgreSQL says: {said}. Check the names and types that the study uses."
        # Data errors quote the value.
        return f"PostgreSQL could not convert or compute a value ({type(error).__name__}). Check the column types."
