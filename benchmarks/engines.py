"""1M rows × 20 at 10 sites on each engine: seconds, queries, and the bytes that they fetch."""

import logging
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import polars as pl
import rowless as rl

from .data import patients, terms
from .timing import header, row, seconds, shown

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from servers import load_postgres, running_postgres, start_spark


@contextmanager
def in_postgres(tables: dict[str, pl.DataFrame]) -> Iterator[str]:
    import psycopg

    with running_postgres() as url:
        with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
            for name, frame in tables.items():
                load_postgres(connection, "public", name, frame)
        yield f"{url}/postgres"


def main() -> None:
    data, fetched = patients(1_000_000, 20, 10), list[int]()
    models = {
        "`lmm`": lambda place: rl.lmm(f"y ~ {terms(data)} + (1 | site)", place),
        "logistic `glm`": lambda place: rl.glm(f"event ~ {terms(data)}", place, site="site", family="binomial"),
        "`cox`": lambda place: rl.cox(f"Surv(time, event) ~ {terms(data)}", place, site="site"),
    }
    log = logging.getLogger("rowless")
    log.setLevel(logging.DEBUG)
    log.addFilter(lambda record: fetched.append(record.args[0]) if record.msg.startswith("ran a query") else None)
    header("Engine", "Model", "Seconds", "Queries", "kB fetched")
    with tempfile.TemporaryDirectory() as scratch, in_postgres({"rows": data}) as url:
        data.write_parquet(f"{scratch}/rows.parquet")
        with duckdb.connect(f"{scratch}/rows.duckdb") as connection:
            connection.execute(f"CREATE TABLE rows AS FROM '{scratch}/rows.parquet'")
        spark = start_spark(scratch, "4g")
        places = {
            "DuckDB (in this process)": f"{scratch}/rows.duckdb",
            "PostgreSQL": url,
            "Spark, local": spark.read.parquet(f"{scratch}/rows.parquet"),
        }
        for engine, place in places.items():
            for name, model in models.items():
                took = seconds(lambda model=model, place=place: (fetched.clear(), model(place)))
                row(engine, name, shown(took), len(fetched), f"{sum(fetched) / 1e3:,.0f}")
        spark.stop()
    log.filters.clear()
    log.setLevel(logging.NOTSET)
