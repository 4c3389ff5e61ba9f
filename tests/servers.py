"""A PostgreSQL server and a Spark session of the tests' own. Where one is missing, CI fails and others skip."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest

PASSWORD = "a-secret-phrase"
_TYPES = {pl.String: "text", pl.Float64: "float8", pl.Date: "date", pl.Boolean: "boolean"}


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f'{what} is not installed: see "Tests" in docs/architecture.md'
        )


@contextmanager
def running_postgres():
    """Gives the URL of a server on loopback, without a database name."""
    programs = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), *filter(None, [shutil.which("initdb")])]
    require(programs and importlib.util.find_spec("psycopg"), "PostgreSQL or psycopg")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, f"{folder}/password") if user else ():
            shutil.chown(path, user)

        def call(program, *arguments):
            command = [Path(programs[0]).with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        call(
            "initdb",
            "-U",
            "owner",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
            "--encoding=UTF8",
            "--locale=C",
        )
        call("pg_ctl", "-w", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k '' -F", "start")
        try:
            yield f"postgresql://owner:{PASSWORD}@127.0.0.1:{port}"
        finally:
            call("pg_ctl", "-m", "immediate", "stop")


def load_postgres(connection, schema, name, frame):
    from psycopg import sql

    table = sql.Identifier(schema, name)
    fields = [
        sql.SQL("{} " + _TYPES.get(dtype, "bigint")).format(sql.Identifier(c)) for c, dtype in frame.schema.items()
    ]
    connection.execute(sql.SQL("CREATE SCHEMA IF NOT EXISTS {}").format(sql.Identifier(schema)))
    connection.execute(sql.SQL("CREATE TABLE {} ({})").format(table, sql.SQL(", ").join(fields)))
    with connection.cursor().copy(sql.SQL("COPY {} FROM STDIN (FORMAT csv, HEADER)").format(table)) as copy:
        copy.write(frame.write_csv())
    connection.execute(sql.SQL("ANALYZE {}").format(table))


def start_spark(folder, memory="2g"):
    require(importlib.util.find_spec("pyspark") and shutil.which("java"), "pyspark or Java")
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": memory,
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(folder),
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    return session


@pytest.fixture(scope="session")
def postgres_server():
    with running_postgres() as url:
        yield url


@pytest.fixture
def postgres(postgres_server):
    """The URL of a new, empty database, and its owner's connection."""
    import psycopg

    name = f"d{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    with psycopg.connect(f"{postgres_server}/{name}", autocommit=True) as connection:
        yield f"{postgres_server}/{name}", connection


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    session = start_spark(tmp_path_factory.mktemp("spark"))
    yield session
    session.stop()
