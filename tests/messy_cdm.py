"""A small, messy CDM, a study of it, and that study's cohort worked out by plain loops."""

import datetime
import math
from statistics import mean

import numpy as np
import polars as pl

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
