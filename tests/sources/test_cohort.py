"""Cohort rules and variables, against the same rules as plain loops on a small CDM that is dense in edge cases."""

import json
import re

import polars as pl
import pytest
import rowless as rl
from messy_cdm import CONCEPTS, STUDY, by_loops, dated, make_cdm


@pytest.fixture
def cdm(tmp_path):
    def write(tables=None, **changed):
        (folder := tmp_path / "cdm").mkdir(exist_ok=True)
        for name, frame in ((tables or make_cdm(0)) | changed).items():
            dated(frame).write_csv(folder / f"{name}.csv") if frame is not None else (folder / f"{name}.csv").unlink(
                missing_ok=True
            )
        return folder

    return write


@pytest.fixture
def study(tmp_path):
    def write(text):
        (tmp_path / "study.toml").write_text(text)
        return tmp_path / "study.toml"

    return write


@pytest.mark.parametrize("first_only", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_the_cohort_equals_plain_loops(cdm, study, seed, first_only):
    tables = make_cdm(seed)
    cohort, wanted = (
        rl.cohort(study(STUDY.replace("FIRST", json.dumps(first_only))), cdm(tables)),
        list(by_loops(tables, first_only)),
    )
    rows = cohort.collect().rows()
    assert len(rows) == len(wanted) > 20
    for row, expected in zip(rows, wanted):
        assert [pytest.approx(v) if isinstance(v, float) else v for v in expected] == list(row)
    found = (
        tables["drug_exposure"]
        .filter(pl.col("drug_concept_id").is_in([10, 11, 20, 21]))
        .unique(["person_id", "drug_exposure_start_date"])
    )
    attrition = cohort.attrition
    assert len(attrition) == 8 + first_only and attrition.row(0)[1:3] == (len(found), found["person_id"].n_unique())
    assert attrition.row(-1)[1:3] == (len(rows), len({row[0] for row in rows})) and attrition["dropped"].sum() == len(
        found
    ) - len(rows)


def test_each_table_is_read_once(study):
    text = re.sub(r"tests = .*", "", STUDY.replace("FIRST", "true"))
    printed = rl.to_sql(study(text), rows=True, schema="cdm")
    assert sorted(re.findall(r"cdm\.(\w+)", printed)) == sorted(make_cdm(0))


SIMPLE = f'{CONCEPTS}[cohort]\ndomain = "drug"\nconcepts = "new"\n[variables]\nage = {{ kind = "age" }}\n'


def test_entries_from_a_cohort_table_or_sql_and_a_cohort_table_as_a_variable(cdm, study):
    drugs = make_cdm(0)["drug_exposure"].filter(pl.col("drug_concept_id").is_in([20, 21]))
    listed = drugs.select(
        cohort_definition_id=7,
        subject_id="person_id",
        cohort_start_date="drug_exposure_start_date",
        cohort_end_date="drug_exposure_end_date",
    )
    folder, variables = (
        cdm(
            mine=pl.concat(
                [listed, listed.with_columns(cohort_definition_id=8, cohort_start_date=pl.col("cohort_start_date") + 3)]
            )
        ),
        '[variables]\nd = { kind = "duration" }\n',
    )
    wanted = rl.cohort(study(SIMPLE.replace('[variables]\nage = { kind = "age" }\n', variables)), folder).collect()
    select = (
        "with d as (select * from drug_exposure) select drug_exposure_end_date as end_date, drug_exposure_start_date, "
        "person_id from d where drug_concept_id in (20, 21)"
    )
    for entries in ('table = "mine"\nid = 7', f'sql = "{select}"'):
        assert rl.cohort(study(f"[cohort]\n{entries}\n{variables}"), folder).collect().equals(wanted)
    later = rl.cohort(
        study(
            SIMPLE + 'h = { kind = "history", table = "mine", id = 8, window = [3, 3] }\nt = { kind = "time_to_event", '
            'table = "mine", id = 8 }'
        ),
        folder,
    ).collect()
    assert later["h"].min() == 1 and later["t_days"].max() == 3


def test_a_concept_set_exported_from_atlas(cdm, study, tmp_path):
    items = [
        {"concept": {"CONCEPT_ID": 10, "CONCEPT_NAME": "x"}, "includeDescendants": True, "includeMapped": True},
        {"concept": {"CONCEPT_ID": 12}, "isExcluded": True},
    ]
    (tmp_path / "set.json").write_text(json.dumps({"items": items}))
    folder = cdm(
        concept_relationship=pl.DataFrame(
            {
                "concept_id_1": [99, 20],
                "concept_id_2": 11,
                "relationship_id": ["Maps to", "Is a"],
                "invalid_reason": None,
            }
        )
    )
    exported = rl.cohort(study(SIMPLE.replace("[20]", '{ atlas = "set.json" }')), folder).collect()
    assert exported.equals(
        rl.cohort(study(SIMPLE.replace("[20]", "{ ids = [10, 11, 13, 99], descendants = false }")), folder).collect()
    )


def test_an_atlas_definition_writes_nothing(cdm, study, tmp_path):
    tables = make_cdm(0)
    drugs = (
        tables["drug_exposure"]
        .with_row_index("drug_exposure_id")
        .with_columns(visit_occurrence_id=None, days_supply=1, quantity=1, refills=0)
    )
    folder = cdm(drug_exposure=drugs, concept=pl.DataFrame({"concept_id": [20, 21], "invalid_reason": None}))
    definition = {
        "ConceptSets": [
            {
                "id": 0,
                "name": "new",
                "expression": {"items": [{"concept": {"CONCEPT_ID": 20}, "includeDescendants": True}]},
            }
        ],
        "PrimaryCriteria": {
            "CriteriaList": [{"DrugExposure": {"CodesetId": 0}}],
            "ObservationWindow": {"PriorDays": 0, "PostDays": 0},
            "PrimaryCriteriaLimit": {"Type": "First"},
        },
    }
    (tmp_path / "cohort.json").write_text(json.dumps(definition))
    wanted = rl.cohort(study(SIMPLE), folder).collect().unique("person_id", keep="first", maintain_order=True)
    assert (
        rl.cohort(study('[cohort]\natlas = "cohort.json"\n[variables]\nage = { kind = "age" }'), folder)
        .collect()
        .equals(wanted)
    )


def test_parts_letter_case_and_a_separate_athena_vocabulary(cdm, study, tmp_path):
    wanted, tables = rl.cohort(study(SIMPLE), cdm()).collect(), make_cdm(0)
    (other := tmp_path / "other" / "DRUG_EXPOSURE").mkdir(parents=True)
    for k, part in enumerate(dated(tables["drug_exposure"]).rename(str.upper).iter_slices(200)):
        part.write_parquet(other / f"part-{k}.parquet")
    for junk in (other / "._part-0.parquet", other / "_SUCCESS", other.parent / "._person.csv"):
        junk.write_bytes(b"\0\5\x16\7")
    tables["person"].write_csv(other.parent / "Person.csv.gz", compression="gzip")
    dated(tables["observation_period"]).write_csv(
        other.parent / "observation_period.csv", date_format="%Y%m%d", separator=";"
    )
    (athena := tmp_path / "athena").mkdir()
    tables["concept_ancestor"].write_csv(athena / "CONCEPT_ANCESTOR.csv", separator="\t")
    (athena / "CONCEPT.csv").write_text(
        "concept_id\tconcept_name\tvalid_start_date\n"
        + "1\tplain\t19700101\n" * 30_000
        + '20\t"open quote\t19700101\n21\t5" gauze\t19700101\n'
    )
    source = rl.connect(other.parent, vocabulary=athena)
    assert rl.cohort(study(SIMPLE), source).collect().equals(wanted)
    assert source.query("select concept_name from concept where concept_id > 1")[:, 0].to_list() == [
        '"open quote',
        '5" gauze',
    ]


@pytest.mark.parametrize(
    ("text", "changed", "message"),
    [
        (SIMPLE, {"person": None}, 'no table "person"'),
        (SIMPLE, {"person": make_cdm(0)["person"].drop("year_of_birth")}, '"person" .* no column "year_of_birth"'),
        (SIMPLE, {"concept_ancestor": make_cdm(0)["concept_ancestor"].head(0)}, '"concept_ancestor" is empty'),
        (
            SIMPLE,
            {"person": make_cdm(0)["person"].cast({"person_id": pl.Float64})},
            '"person_id" of "person.csv" .* no whole number',
        ),
        (SIMPLE.replace("[variables]", "min_age = 200\n[variables]"), {}, 'empty .* "Aged 200 or more"'),
        (SIMPLE + 'm = { kind = "measurement", concepts = "test", window = [-9, 0] }', {}, '"m" mixes units'),
        (
            SIMPLE + 'q = { kind = "sql", query = "select person_id, value_as_number from measurement" }',
            {},
            "several values for one person",
        ),
        (SIMPLE + 'q = { kind = "sql", expression = "cast(person_id as integer)" }', {}, "could not be converted"),
    ],
)
def test_bad_data_is_named_without_a_persons_id(cdm, study, text, changed, message):
    with pytest.raises(rl.DataError, match=message) as refusal:
        rl.cohort(study(text), cdm(**changed)).collect()
    assert "4611686" not in str(refusal.value) and refusal.value.__cause__ is None


def test_an_id_that_matches_nothing_is_a_warning(cdm, study):
    with pytest.warns(rl.RowlessWarning, match='no record matches "777" of the concept set "new"'):
        rl.cohort(study(SIMPLE.replace("[20]", "[20, 777]")), cdm()).collect()


@pytest.mark.parametrize(
    "query",
    [
        "select 1, content from read_text('notes.txt')",
        "select a, b from 'other.csv'",
        'select a, b from "other.csv"',
        "select a, b from other.csv",
        "select person_id, getenv('HOME') from person",
        "select person_id, current_setting('threads') from person",
        "select name, value from duckdb_settings()",
        "select table_name, 1 from information_schema.tables",
        "select 1, 2; drop table person",
        "copy person to 'out.csv'",
        "install httpfs",
        "with gone as (delete from person returning person_id) select person_id, 1 from gone",
        "select person_id, 1 into copied from person",
        'select a, (with "other.csv" as (select 1) select 1) from "other.csv"',
        "select a, (with sqlite_master as (select 1) select 1) from sqlite_master",
    ],
)
def test_sql_in_a_study_only_reads_the_sites_tables(cdm, study, tmp_path, monkeypatch, query):
    monkeypatch.chdir(tmp_path)
    for name in ("other.csv", "notes.txt"):
        (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(rl.RowlessError, match="variables.q|study reads the schema|no table"):
        rl.cohort(study(f'{SIMPLE}q = {{ kind = "sql", query = {json.dumps(query)} }}'), cdm()).collect()
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[cohort]", "[cohorts]", 'Did you mean "cohort"'),
        (
            'domain = "drug"',
            'domain = "drug"\nwashout = 3',
            '"washout" is not a key of cohort. Did you mean "washout_days"',
        ),
        ('"drug"', '"drugs"', 'Did you mean "drug"'),
        ('concepts = "new"', 'concepts = "neww"', 'Did you mean "new"'),
        ('kind = "age"', 'kind = "aeg"', 'Did you mean "age"'),
        ('kind = "age"', 'kind = "history", domain = "drug"', 'needs the key "window"'),
        ('kind = "age"', 'kind = "count", domain = "drug", window = [0, -3]', r"must be \[first, last\]"),
        ('kind = "age"', 'kind = "sql", expression = "(select 1)"', "one expression"),
        ('kind = "age"', 'kind = "sql", expression = "age + 1"', "in a circle"),
        ('domain = "drug"\nconcepts = "new"', 'atlas = "../x.json"', "outside the folder"),
    ],
)
def test_a_mistake_in_the_study_file_is_named(cdm, study, old, new, message):
    with pytest.raises(rl.StudyError, match=message):
        rl.cohort(study(SIMPLE.replace(old, new)), cdm()).collect()
