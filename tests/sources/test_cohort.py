"""Cohort rules and variables, against the same rules as plain loops on a small CDM that is dense in edge cases."""

import datetime
import json
import math
import re
from statistics import mean

import numpy as np
import polars as pl
import pytest
import rowless as rl

DAY0 = datetime.date(2019, 12, 1)
BIG = -(2**62)
CONCEPTS = (
    "[concepts]\nold = { ids = [10], exclude = [12] }\nnew = [20]\nill = [30]\ntest = { ids = [40], descendants = "
    "false }\n"
)
PICKS = "\n".join(
    f'{pick} = {{ kind = "measurement", concepts = "test", unit = 1, window = [-20, 3], pick = "{pick}" }}'
    for pick in ("last", "first", "mean", "min", "max")
)
STUDY = f"""{CONCEPTS}
[cohort]
domain = "drug"
concepts = ["old", "new"]
first_only = FIRST
dates = [2019-12-05, 2020-01-25]
washout_days = 4
min_age = 18
require = [{{ domain = "condition", window = [-inf, inf] }}]
exclude = [{{ domain = "condition", concepts = "ill", window = [-2, -1] }}]

[variables]
both = {{ kind = "sql", expression = "twice + year" }}
twice = {{ kind = "sql", expression = "2 * AGE" }}
arm = {{ kind = "arm" }}
age = {{ kind = "age" }}
year = {{ kind = "year" }}
sex = {{ kind = "sex" }}
ward = {{ kind = "care_site" }}
supply = {{ kind = "duration" }}
was_ill = {{ kind = "history", domain = "condition", concepts = "ill", window = [-9, 0] }}
drugs = {{ kind = "count", domain = "drug", window = [-5, 5] }}
{PICKS}
ill = {{ kind = "time_to_event", domain = "condition", concepts = "ill", risk = [1, 15] }}
on = {{ kind = "time_to_event", domain = "condition", concepts = "ill", risk = [0, inf], until_cohort_end = true }}
well = {{ kind = "survived", of = "ill", days = 7 }}
tests = {{ kind = "sql", query = "select person_id, count(*) from Measurement group by 1" }}
"""


def make_cdm(seed, people=120):
    random = np.random.default_rng(seed)

    def table(each, **columns):
        n = int(people * each)
        made = {name: [v[k] for k in random.integers(0, len(v), n)] for name, v in columns.items()}
        return pl.DataFrame(
            {"person_id": BIG + (np.arange(n) if each == 1 else random.integers(0, people + 3, n)), **made}
        )

    days = range(60)
    drugs = table(
        4,
        drug_concept_id=[10, 11, 12, 13, 20, 21, 99],
        drug_exposure_start_date=days[::4],
        drug_exposure_end_date=[None, 0, 3, 12],
    )
    tables = {
        "person": table(
            1, gender_concept_id=[8507, 8532, 0], year_of_birth=[1950, 1980, 2001, 2002], care_site_id=[1, 2, None]
        ),
        "observation_period": table(
            1.7, observation_period_start_date=range(-20, 25), observation_period_end_date=range(25, 80)
        ),
        "drug_exposure": drugs.with_columns(pl.col("drug_exposure_end_date") + pl.col("drug_exposure_start_date")),
        "condition_occurrence": table(3, condition_concept_id=[30, 31, 99], condition_start_date=days),
        "measurement": table(
            12,
            measurement_concept_id=[40, 40, 41],
            measurement_date=days[::5],
            value_as_number=[None, 1.5, 2.0, 7.25],
            unit_concept_id=[1, 1, 2],
            operator_concept_id=[None, 0, 4172703, 4171756],
        ),
        "death": table(0.3, death_date=days),
        "concept_ancestor": pl.DataFrame(
            {"ancestor_concept_id": [10, 10, 10, 12, 20, 30, 40], "descendant_concept_id": [11, 12, 13, 13, 21, 31, 41]}
        ),
    }
    return tables | {"person": pl.concat([tables["person"], tables["person"].head(9)])}


def dated(frame):
    return frame.with_columns((pl.col("^.*_date$") + (DAY0 - datetime.date(1970, 1, 1)).days).cast(pl.Date))


def by_loops(tables, first_only):
    for person in tables["person"].unique().sort("person_id").to_dicts():
        own = {
            name: [row[1:] for row in frame.rows() if row[0] == person["person_id"]] for name, frame in tables.items()
        }
        starts = sorted({day for concept, day, _ in own["drug_exposure"] if concept in (10, 11, 20, 21)})
        for entry in starts[: 1 if first_only else None]:
            records = [
                (concept, end)
                for concept, day, end in own["drug_exposure"]
                if day == entry and concept in (10, 11, 20, 21)
            ]
            arms = {"old" if concept < 20 else "new" for concept, _ in records}
            periods = [period for period in own["observation_period"] if period[0] <= entry <= period[1]]
            date, ill = (
                DAY0 + datetime.timedelta(entry),
                [day - entry for concept, day in own["condition_occurrence"] if concept != 99],
            )
            age = date.year - person["year_of_birth"]
            if len(arms) > 1 or not periods or not 4 <= entry <= 55 or entry - min(periods)[0] < 4 or age < 18:
                continue
            if not own["condition_occurrence"] or any(-2 <= lag <= -1 for lag in ill):
                continue
            supply = max((end - entry for _, end in records if end is not None), default=None)
            last = min([max(end for _, end in periods), *(day for (day,) in own["death"])]) - entry
            values = [
                (day, v)
                for concept, day, v, unit, sign in own["measurement"]
                if concept == 40 and v and unit == 1 and sign != 4171756 and -20 <= day - entry <= 3
            ]
            numbers = [v for _, v in values]
            picks = (
                [mean(v for day, v in values if day == pick(values)[0]) for pick in (max, min)]
                + [mean(numbers), min(numbers), max(numbers)]
                if values
                else [None] * 5
            )
            days, event = follow(ill, 1, min(15, last))
            yield (
                *(person["person_id"], date, 2 * age + date.year, 2 * age, arms.pop(), age, date.year),
                *(
                    {8507: "male", 8532: "female"}.get(person["gender_concept_id"]),
                    person["care_site_id"],
                    supply,
                    int(any(-9 <= lag <= 0 for lag in ill)),
                ),
                len({(concept, day) for concept, day, _ in own["drug_exposure"] if abs(day - entry) <= 5}),
                *(*picks, days, event, *follow(ill, 0, min(last, supply or 0))),
                None if days is None else 0 if event and days <= 7 else 1 if days >= 7 else None,
                len(own["measurement"]) or None,
            )


def follow(lags, first, last):
    event = min((lag for lag in lags if first <= lag <= last), default=math.inf)
    return (min(event, last) - first + 1, int(event <= last)) if last >= first else (None, None)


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
