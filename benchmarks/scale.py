"""Time and peak memory on 1M, 10M and 100M Parquet rows, each fit in a process of its own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

from .data import patients, terms
from .timing import header, row, shown

CHILD = """
import pathlib, re, sys, time, rowless as rl
fit = {{"lmm": rl.lmm, "glm": rl.glm, "cox": rl.cox, "integrate": rl.integrate}}[sys.argv[1]]
start = time.perf_counter()
assert fit({formula!r}, rl.connect({folder!r}).table("rows"), **{options!r}).converged
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(time.perf_counter() - start, int(peak) / 1e6)
"""


def measured(method: str, formula: str, folder: str, **options: str) -> tuple[float, float]:
    script = CHILD.format(formula=formula, folder=folder, options=options)
    seconds, gigabytes = subprocess.run(
        [sys.executable, "-c", script, method], check=True, stdout=subprocess.PIPE
    ).stdout.split()
    return float(seconds), float(gigabytes)


def main() -> None:
    """Ten distinct million-row files, linked again and again: 100M rows would otherwise take 9 GB of disk."""
    header("Model", "Rows × 20", "Seconds", "Times the row above", "Peak memory, GB")
    with tempfile.TemporaryDirectory() as scratch:
        for k in range(10):
            (part := patients(1_000_000, 20, 10, seed=k)).write_parquet(f"{scratch}/{k}.parquet")
        sizes, right = [1, 10, 100][: int(os.environ.get("SCALE_STEPS", 3))], terms(part)
        for size in sizes:
            Path(scratch, str(size), "rows").mkdir(parents=True)
            for k in range(size):
                os.link(f"{scratch}/{k % 10}.parquet", f"{scratch}/{size}/rows/{k}.parquet")
        models = {
            "`lmm`": ("lmm", f"y ~ {right} + (1 | site)", {}),
            "linear `glm`": ("glm", f"y ~ {right}", {"site": "site"}),
            "logistic `glm`": ("glm", f"event ~ {right}", {"site": "site", "family": "binomial"}),
            "`cox`": ("cox", f"Surv(time, event) ~ {right}", {"site": "site"}),
        }
        for name, (method, formula, options) in models.items():
            before = None
            for size in sizes:
                seconds, gigabytes = measured(method, formula, f"{scratch}/{size}", **options)
                row(name, f"{size}M", shown(seconds), shown(before and seconds / before), f"{gigabytes:.2f}")
                before = seconds
        Path(scratch, "local").mkdir()
        part.with_columns(site=pl.int_range(pl.len()) // 100_000).write_parquet(f"{scratch}/local/rows.parquet")
        seconds, gigabytes = measured(
            "integrate", f"Surv(time, event) ~ {right}", f"{scratch}/local", site="site", local="0"
        )
        row("Cox `integrate`, 100,000 local rows", "1M", shown(seconds), "", f"{gigabytes:.2f}")
