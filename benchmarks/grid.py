"""Every feature on inputs of many shapes, and through every interface."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import rowless as rl

from . import peers
from .data import patients, terms
from .engines import in_postgres
from .timing import header, row, seconds, shown

SHAPES: dict[str, Callable[[], pl.DataFrame]] = {
    "200 × 3, 2 sites": lambda: patients(200, 3, 2, seed=11),
    "100,000 × 8, 5,000 sites": lambda: patients(100_000, 8, 5_000, seed=12),
    "20,000 × 300": lambda: patients(20_000, 300, 7, seed=13),
    "100,000 rows, 100 levels": lambda: patients(100_000, 4, 7, levels=100, seed=14),
    "300,000 × 6, 12 times": lambda: patients(300_000, 6, 7, seed=15).with_columns(
        (pl.col("time") // 250).clip(0, 11) + 1
    ),
    "300,000 × 6, no ties": lambda: patients(300_000, 6, 7, ties=False, seed=16),
    "10M × 3": lambda: patients(10_000_000, 3, 30, seed=17),
}
PEERS_UP_TO = 1_000_000  # rows


def models(data: pl.DataFrame) -> dict[str, dict[str, Any]]:
    """Each as the [model] of a study file."""
    right, shared = terms(data), {"site": "site"}
    survival = {"formula": f"Surv(time, event) ~ {right}", **shared}
    network = {"formula": "x0 -> x1; x0 -> event; x1 -> event", "target": "s0", "outcome": "event", "differs": ["x1"]}
    return {
        "lmm": {"method": "lmm", "formula": f"y ~ {right} + (1 | site)"},
        "linear": {"method": "glm", "formula": f"y ~ {right}", **shared},
        "logistic": {"method": "glm", "formula": f"event ~ {right}", "family": "binomial", **shared},
        "poisson": {"method": "glm", "formula": f"event ~ {right}", "family": "poisson", **shared},
        "cox": {"method": "cox", **survival},
        "cox, diagnostics, robust": {"method": "cox", "diagnostics": True, "robust": True, **survival},
        "linear integrate": {"method": "integrate", "formula": f"y ~ {right}", "local": "s0", **shared},
        "coxkl": {"method": "coxkl", "external": {"x0": 0.3, "x1": 0.2}, **survival},
        "transport": {"method": "transport", **network, "bins": {"x0": [-1, 0, 1]}, **shared},
    }


def fit(model: dict[str, Any], place: Any) -> Any:
    options = {key: value for key, value in model.items() if key not in ("method", "formula")}
    return getattr(rl, model["method"])(model["formula"], place, **options)


def study_file(path: Path, model: dict[str, Any], sites: list[str]) -> Path:
    def toml(value: Any) -> str:
        return (
            "{" + ", ".join(f"{k} = {toml(v)}" for k, v in value.items()) + "}"
            if isinstance(value, dict)
            else repr(value).replace("True", "true")
        )

    path.write_text(f"sites = {sites}\n[model]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in model.items()))
    return path


def peer_of(name: str, data: pl.DataFrame) -> float | None:
    """The faster of the Python peer and R."""
    right = terms(data)
    calls = {
        "lmm": f"lmer(y ~ {right} + (1 | site), d)",
        "linear": f"summary(lm(y ~ {right}, d))",
        "logistic": f"glm(event ~ {right}, binomial, d)",
        "poisson": f"glm(event ~ {right}, poisson, d)",
        "cox": f"coxph(Surv(time, event) ~ {right} + strata(site), d)",
    }
    if name not in calls or len(data) > PEERS_UP_TO:
        return None
    times = [peers.in_r(data, calls[name]), peers.lifelines(data) if name == "cox" else peers.statsmodels(data, name)]
    return min(filter(None, times), default=None)


def by_shape(scratch: Path) -> None:
    columns: list[dict[str, str]] = []
    for data in (make() for make in SHAPES.values()):
        cells = {}
        for name, model in models(data).items():
            ours, theirs = seconds(lambda model=model, data=data: fit(model, data), 1), peer_of(name, data)
            cells[name] = shown(ours) + (f" ({peers.PATIENCE.mark(theirs)}{shown(theirs / ours)}×)" if theirs else "")
        for name in ("lmm", "cox"):
            result = fit(models(data)[name], data)
            uses = {
                "predict": (result.predict, data),
                "evaluate": (result.evaluate, data),
                "report": (result.report, scratch / "report.html"),
            }
            cells |= {
                f"{name}: {use}": shown(seconds(lambda call=call, given=given: call(given), 1))
                for use, (call, given) in uses.items()
            }
        columns.append(cells)
    header("Seconds from a frame (ratio to the fastest peer)", *SHAPES)
    for name in columns[0]:
        row(name, *(cells[name] for cells in columns))


def exchanged(study: Path, places: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        while True:
            try:
                rl.run(study, exchange=folder)
                return
            except rl.Waiting as waiting:
                for name in waiting.sites:
                    rl.answer(study, {name: places[name]}, exchange=folder)


def by_interface(scratch: Path) -> None:
    tables = {"small": patients(200, 3, 2, seed=21), "large": patients(500_000, 10, 2, seed=22)}
    header(
        "Seconds",
        "Rows",
        "Frame",
        "DuckDB file",
        "Parquet",
        "CSV",
        "PostgreSQL",
        "Command line, Parquet",
        "Exchange, all rounds",
    )
    with in_postgres(tables) as url, rl.connect(url) as server:
        for size, data in tables.items():
            parquet, csv, file = (scratch / f"{size}.{ending}" for ending in ("parquet", "csv", "duckdb"))
            data.write_parquet(parquet)
            data.write_csv(csv)
            with duckdb.connect(file) as connection:
                connection.execute(f"CREATE TABLE rows AS FROM '{parquet}'")
            sites = {key: part for (key,), part in data.partition_by("site", as_dict=True).items()}
            for name, model in models(data).items():
                times = [
                    seconds(lambda model=model, place=place: fit(model, place), 1)
                    for place in (data, file, parquet, csv, server.table(size))
                ]
                study = study_file(scratch / "study.toml", model, list(sites))
                command = [sys.executable, "-m", "rowless", "run", study, parquet]
                times.append(
                    seconds(lambda command=command: subprocess.run(command, check=True, capture_output=True), 1)
                )
                by_files = model["method"] in ("lmm", "glm", "cox")
                times.append(seconds(lambda study=study, sites=sites: exchanged(study, sites), 1) if by_files else None)
                row(name, f"{len(data):,} × {len(terms(data).split('+'))}", *map(shown, times))


def main() -> None:
    peers.PATIENCE.seconds = 5
    with tempfile.TemporaryDirectory() as scratch:
        for part in (by_shape, by_interface):
            part(Path(scratch))
            print()
