import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
import rowless as rl
from servers import require
from support import FIXTURES, ROOT, assert_same

BIN = Path(sys.executable).parent


def test_the_dbt_project(trial, tmp_path):
    path = os.pathsep.join([str(BIN), str(BIN.parent / "dbt" / "bin"), os.environ["PATH"]])
    require(shutil.which("dbt", path=path), "dbt")
    project = shutil.copytree(ROOT / "examples" / "dbt", tmp_path / "project")
    subprocess.run(
        ["sh", "run.sh"],
        cwd=project,
        env={**os.environ, "PATH": path, "STAYS_CSV": str(FIXTURES / "trial.csv")},
        check=True,
    )
    assert_same(rl.load(project / "results"), rl.run(project / "study.toml", trial))
    assert rl.connect(project / "warehouse.duckdb").query("SELECT count(*) FROM rowless_coefficients").item() == 4


def test_the_python_job(hospitals, tmp_path):
    places, studies = hospitals
    with duckdb.connect(tmp_path / "warehouse.duckdb") as connection:
        connection.execute("CREATE SCHEMA cdm; CREATE SCHEMA results")
        for table in places["west"].iterdir():
            connection.execute(f"CREATE TABLE cdm.{table.stem} AS FROM '{table}'")
    subprocess.run(
        [sys.executable, ROOT / "examples" / "job.py", studies["cox"], tmp_path / "warehouse.duckdb", "cdm", "results"],
        check=True,
    )
    written = rl.connect(tmp_path / "warehouse.duckdb").query(
        "SELECT estimate FROM results.rowless_coefficients WHERE study = 'cox'"
    )
    assert written["estimate"].to_list() == pytest.approx(
        rl.run(studies["cox"], places["west"]).coefficients["estimate"].to_list()
    )
