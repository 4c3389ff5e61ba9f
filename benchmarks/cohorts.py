"""An OMOP cohort of 1M people and 50M records: each rule and variable kind, and 20 variables beside hand-tuned SQL."""

import tempfile
from pathlib import Path

import duckdb
import polars as pl
import rowless as rl
from polars.testing import assert_frame_equal
from rowless.demo.generator import (
    DIABETES,
    KIDNEY_DISEASE,
    NEW_DRUG,
    OLD_DRUG,
    OTHER,
    SITES,
    STROKE,
    SYSTOLIC,
    write_site,
)

from .timing import header, row, seconds, shown

SETS = {
    "old": OLD_DRUG,
    "new": NEW_DRUG,
    "diabetes": DIABETES,
    "kidney": KIDNEY_DISEASE,
    "stroke": STROKE,
    "systolic": SYSTOLIC,
}
SETS |= {f"c{k}": OTHER + k for k in range(1, 7)}
HEAD = (
    "[concepts]\n"
    + "".join(f"{name} = [{id_}]\n" for name, id_ in SETS.items())
    + '[cohort]\ndomain = "drug"\nconcepts = ["old", "new"]\n'
)
RULES = {
    "first_only": "first_only = true",
    "washout_days, min_age": "washout_days = 365\nmin_age = 30",
    "exclude": 'exclude = [{ domain = "condition", concepts = "stroke", window = [-inf, 0] }]',
}
OTHER_RULES = {
    "dates": "dates = [2015-01-01, 2018-12-31]",
    "require": 'require = [{ domain = "visit", window = [-365, 0] }]',
}
HISTORIES = ("diabetes", "kidney", "c1", "c2", "c3", "c4")
VARIABLES = {
    **{kind: f'kind = "{kind}"' for kind in ("arm", "age", "sex", "year", "care_site", "duration")},
    **{name: f'kind = "history", domain = "condition", concepts = "{name}", window = [-inf, 0]' for name in HISTORIES},
    **{name: f'kind = "history", domain = "drug", concepts = "{name}", window = [-365, 0]' for name in ("c5", "c6")},
    "visits": 'kind = "count", domain = "visit", window = [-365, 0]',
    **{
        pick: f'kind = "measurement", concepts = "systolic", unit = 8876, window = [-90, 0], pick = "{pick}"'
        for pick in ("last", "max")
    },
    "later": 'kind = "measurement", concepts = "systolic", unit = 8876, window = [30, 180], pick = "mean"',
    "stroke": 'kind = "time_to_event", domain = "condition", concepts = "stroke"',
    "death": 'kind = "time_to_event", domain = "death"',
}


def study(path: Path, rules: list[str], variables: dict[str, str]) -> Path:
    path.write_text(
        HEAD
        + "\n".join(rules)
        + "\n[variables]\n"
        + "".join(f"{name} = {{ {body} }}\n" for name, body in variables.items())
    )
    return path


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, file = Path(scratch, "cdm"), Path(scratch, "study.toml")
        write_site(folder, SITES["north"], 1_000_000, 0, other_records=45)
        with duckdb.connect(f"{scratch}/cdm.duckdb") as connection:
            for table in folder.iterdir():
                connection.execute(f"CREATE TABLE {table.stem} AS FROM '{table}'")
        header("1M people, 50M records", "rowless, s", "Hand-tuned SQL, s", "rowless over it")
        study(file, list(RULES.values()), VARIABLES)
        tuned = Path(__file__).with_name("hand_tuned.sql").read_text()
        for name, place in (("DuckDB file", f"{scratch}/cdm.duckdb"), ("Parquet", folder)):
            with duckdb.connect() if place == folder else duckdb.connect(place, read_only=True) as own:
                for table in folder.iterdir() if place == folder else ():
                    own.execute(f"CREATE VIEW {table.stem} AS FROM '{table}'")
                theirs, wanted = seconds(lambda own=own: pl.DataFrame(own.sql(tuned)), 9), pl.DataFrame(own.sql(tuned))
            with rl.connect(place) as source:
                ours = seconds(lambda source=source: rl.cohort(file, source).collect(), 9)
                found = rl.cohort(file, source).collect()
            assert_frame_equal(
                found, pl.DataFrame(dict(zip(found.columns, wanted.sort("person_id")))), check_dtypes=False
            )
            row(f"20 variables, {name}", shown(ours), shown(theirs), shown(ours / theirs))

        kinds = {"history": "diabetes", "count": "visits", "measurement": "last", "time_to_event": "stroke"}
        single = {"no rule or variable": ([], {})} | {
            f"rule: {name}": ([text], {}) for name, text in (RULES | OTHER_RULES).items()
        }
        single["variables: arm to duration"] = [], dict(list(VARIABLES.items())[:6])
        single |= {f"variable: {kind}": ([], {name: VARIABLES[name]}) for kind, name in kinds.items()}
        single["variable: sql"] = (
            [],
            {"q": 'kind = "sql", query = "select person_id, count(*) from measurement group by 1"'},
        )
        with rl.connect(f"{scratch}/cdm.duckdb") as source:
            for name, (rules, variables) in single.items():
                cohort = rl.cohort(study(file, rules, variables), source)
                row(
                    f"all 2.3M entries, {name}" if "first" not in name else name,
                    shown(seconds(cohort.collect, 1)),
                    "",
                    "",
                )
