"""An ATLAS cohort definition as one SELECT.

duckcdm writes a script that fills temporary tables and then a cohort table. Each temporary table becomes a step
of a WITH clause here, so nothing is written, and a right to SELECT is enough on every engine.
"""

import re

from ..errors import StudyError

_CREATE_AS = re.compile(r"CREATE TEMP TABLE (\w+)\s+AS\s+(.*)", re.I | re.S)
_CREATE_EMPTY = re.compile(r"CREATE TEMP TABLE (\w+)\s*\((.*)\)", re.I | re.S)
_INSERT = re.compile(r"INSERT INTO (\w+)\s*\(.*?\)\s*(.*)", re.I | re.S)
_SCHEMA = "rowless_cdm"


def atlas_query(definition: str) -> str:
    try:
        from duckcdm import circe, sqlrender
    except ImportError:
        raise StudyError('ATLAS cohorts need the extra "atlas". Install it with: pip install ".[atlas]"') from None
    try:
        schemas = dict.fromkeys(
            ("cdm_database_schema", "vocabulary_database_schema", "target_database_schema"), _SCHEMA
        )
        script = sqlrender.render(circe.build_cohort_query(definition), **schemas, target_cohort_id=1, generateStats=0)
        statements = sqlrender.split_sql(sqlrender.translate(script, "duckdb"))
    except Exception as error:  # duckcdm raises Java's exceptions, by their names
        raise StudyError(f"The ATLAS file is no cohort definition ({error}). Export it again from ATLAS.") from None
    steps: dict[str, str] = {}
    for statement in statements:
        statement = re.sub(r"\A(\s*--.*\n)*", "", statement).strip().replace(f"{_SCHEMA}.", "")
        statement = statement.replace("TO_DAYS(", "INTERVAL '1' DAY * (")  # elsewhere TO_DAYS means something else
        if made := _CREATE_AS.fullmatch(statement):
            steps[made[1].lower()] = made[2]
        elif made := _CREATE_EMPTY.fullmatch(statement):
            columns = [column.split() for column in made[2].split(",")]
            steps[made[1].lower()] = (
                f"SELECT {', '.join(f'CAST(NULL AS {c[1]}) AS {c[0]}' for c in columns)} WHERE 1 = 0"
            )
        elif (filled := _INSERT.fullmatch(statement)) and filled[1].lower() in steps:
            steps[filled[1].lower()] += f"\nUNION ALL SELECT * FROM ({filled[2]}\n) inserted"
        if "final_cohort" in steps:
            clauses = ", ".join(f"{name} AS ({query}\n)" for name, query in steps.items())
            return f"WITH {clauses} SELECT person_id, start_date, end_date FROM final_cohort"
    raise StudyError("The ATLAS definition gives no cohort. Export it again from ATLAS.")
