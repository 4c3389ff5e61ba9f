"""A seeded, synthetic network of OMOP sites: adults who start one of two drugs for high blood pressure.

Doctors prefer the new drug for older and sicker patients, so the crude comparison is confounded. Sites differ in
size, case mix, baseline risk and how much the new drug lowers blood pressure. At "hillside" diabetes is coded after
a mere suspicion, and the new drug does harm.
"""

import datetime
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy import special

from ..aggregates import Array
from ..queries.cohort import EQUALS, FEMALE, MALE

# Ids from two billion up are for local use in OMOP, so these collide with no real concept.
OLD_DRUG, NEW_DRUG, DIABETES, KIDNEY_DISEASE, STROKE, SYSTOLIC = (2_000_000_000 + 100 * k for k in range(1, 7))
OTHER = 2_000_001_000  # and the next 999: everything else that happens to patients
NAMES = {
    OLD_DRUG: "Old drug",
    NEW_DRUG: "New drug",
    DIABETES: "Diabetes",
    KIDNEY_DISEASE: "Kidney disease",
    STROKE: "Stroke",
    SYSTOLIC: "Systolic blood pressure",
}
MM_HG, OUTPATIENT = 8876, 9202
STROKE_LOG_HAZARD = {"new_drug": -0.35, "age": 0.04, "male": 0.25, "diabetes": 0.55, "kidney": 0.45, "systolic": 0.015}


@dataclass(frozen=True)
class Site:
    share: float  # of all people
    mean_age: float
    kidney: float  # added to the log-odds of kidney disease
    pressure: float  # added to the blood pressure at follow-up, in mmHg
    response: float  # added to the new drug's effect on it
    hazard: float  # added to the log-hazard of stroke
    differs: bool = False


SITES = {
    "north": Site(0.34, 61, 0.0, 1.5, 0.8, 0.0),
    "south": Site(0.22, 58, -0.2, -2.5, -1.6, -0.2),
    "east": Site(0.15, 64, 0.2, 3.5, -0.4, 0.2),
    "west": Site(0.12, 60, 0.0, -1.0, 1.9, 0.1),
    "hillside": Site(0.12, 66, 0.3, -4.0, 0.3, 0.3, differs=True),
    "lakeside": Site(0.05, 63, 1.4, 2.0, -2.0, 0.1),
}


def write_network(folder: Path, people: int, seed: int) -> dict[str, Path]:
    """A folder of Parquet tables for each site."""
    for k, (name, site) in enumerate(SITES.items()):
        write_site(folder / name, site, max(round(people * site.share), 1), seed=[abs(seed), k])
    return {name: folder / name for name in SITES}


def write_site(folder: Path, site: Site, people: int, seed: int | list[int], other_records: int = 9) -> None:
    """`other_records` is how many records of no interest each person has, on average."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in (_patients(site, people, np.random.default_rng(seed), other_records) | _vocabulary()).items():
        table.write_parquet(folder / f"{name}.parquet")


def _patients(site: Site, n: int, random: np.random.Generator, other_records: int) -> dict[str, pl.DataFrame]:
    def chance(log_odds: Array | float) -> Array:
        return np.asarray(random.random(n) < special.expit(log_odds))

    person = np.arange(1, n + 1)
    entry = (datetime.date(2014, 1, 1) - datetime.date(1970, 1, 1)).days + random.integers(0, 6 * 365, n)
    age, male = np.clip(random.normal(site.mean_age, 11, n), 17, 95).round(), chance(0.0)
    diabetes = chance(-1.3 + 0.025 * (age - 60))
    kidney = chance(-2.0 + 0.03 * (age - 60) + 1.2 * diabetes + site.kidney)
    systolic = 150 + 0.25 * (age - 60) + 3 * kidney + random.normal(0, 12, n)
    new = chance(-0.5 + 0.03 * (age - 60) + 0.7 * diabetes + 0.8 * kidney + 0.02 * (systolic - 150))
    later = (
        138
        + 0.55 * (systolic - 150)
        + 0.1 * (age - 60)
        + 2 * diabetes
        + site.pressure
        + (site.response - 4) * new
        + random.normal(0, 9, n)
    )

    effect = STROKE_LOG_HAZARD | ({"new_drug": 0.6, "diabetes": 0.0} if site.differs else {})
    values = {
        "new_drug": new,
        "age": age - 60,
        "male": male,
        "diabetes": diabetes,
        "kidney": kidney,
        "systolic": systolic - 150,
    }
    stroke = (
        entry
        + 1
        + random.exponential(13_000 / np.exp(site.hazard + sum(effect[name] * values[name] for name in effect))).astype(
            int
        )
    )
    death = entry + 100 + random.exponential(20_000 / np.exp(0.07 * (age - 60))).astype(int)
    start, end = entry - random.integers(120, 2_500, n), np.minimum(entry + random.integers(200, 2_600, n), death)

    def records(who: Array, concept: Array | int, day: Array, **more: Array) -> pl.DataFrame:
        frame = pl.DataFrame({"person_id": person, "concept": np.broadcast_to(concept, n), "day": day, **more})
        return frame.filter(who & (start <= day) & (day <= end))

    def variant(concept: Array | int) -> Array:
        return np.asarray(concept + random.integers(1, 4, n))

    def before() -> Array:
        return np.asarray(entry - (random.random(n) * (entry - start)).astype(int))

    def others(share: float) -> pl.DataFrame:
        who = np.sort(random.integers(0, n, int(n * other_records * share)))
        day = start[who] + (random.random(len(who)) * (end - start)[who]).astype(int)
        return pl.DataFrame(
            {"person_id": person[who], "concept": OTHER + random.zipf(1.3, len(who)) % 1_000, "day": day}
        )

    treated, drug = chance(2.5), np.where(new, NEW_DRUG, OLD_DRUG)
    drugs = [records(treated & chance(4 - k), variant(drug), entry + 90 * k) for k in range(3)]
    conditions = [records(diabetes, variant(DIABETES), before()), records(kidney, variant(KIDNEY_DISEASE), before())]
    conditions += [
        records(chance(-3.5), variant(STROKE), before() - 1),
        records(np.ones(n, bool), variant(STROKE), stroke),
    ]
    pressures = [
        records(chance(3.5), SYSTOLIC, entry - random.integers(0, 60, n), value_as_number=systolic.round()),
        records(chance(3.0), SYSTOLIC, entry + random.integers(45, 170, n), value_as_number=later.round()),
    ]
    tests = others(0.25)
    pressures.append(tests.with_columns(value_as_number=random.normal(100, 20, len(tests)).round()))
    born = pl.Series(entry).cast(pl.Date).dt.year() - pl.Series(age).cast(pl.Int32)
    return {
        "person": pl.DataFrame(
            {
                "person_id": person,
                "gender_concept_id": np.where(male, MALE, FEMALE),
                "year_of_birth": born,
                "care_site_id": random.integers(1, 5, n),
            }
        ),
        "observation_period": _dated(
            pl.DataFrame(
                {"person_id": person, "observation_period_start_date": start, "observation_period_end_date": end}
            )
        ),
        "death": _dated(pl.DataFrame({"person_id": person, "death_date": death}).filter(death == end)),
        "drug_exposure": _named(
            [*drugs, others(0.25)], "drug", "drug_exposure_start_date", drug_exposure_end_date=pl.col("day") + 89
        ),
        "condition_occurrence": _named(
            [*conditions, others(0.25)], "condition", "condition_start_date", condition_end_date=pl.col("day") + 14
        ),
        "measurement": _named(
            pressures,
            "measurement",
            "measurement_date",
            unit_concept_id=pl.lit(MM_HG),
            operator_concept_id=pl.lit(EQUALS),
        ),
        "visit_occurrence": _named(
            [others(0.25)],
            "visit",
            "visit_start_date",
            visit_end_date=pl.col("day") + pl.col("concept") % 4,
            concept=pl.lit(OUTPATIENT),
            care_site_id=1 + pl.col("person_id") % 4,
        ),
    }


def _named(parts: list[pl.DataFrame], domain: str, date: str, **more: pl.Expr) -> pl.DataFrame:
    return _dated(pl.concat(parts).with_columns(**more).rename({"concept": f"{domain}_concept_id", "day": date}))


def _dated(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.col("^.*_date$").cast(pl.Date))


def _vocabulary() -> dict[str, pl.DataFrame]:
    """Each concept has three descendants, which is what the records hold."""
    tree = [(parent, parent + k, name + f", form {k}" * (k > 0)) for parent, name in NAMES.items() for k in range(4)]
    table = pl.DataFrame(tree, schema=["ancestor_concept_id", "descendant_concept_id", "concept_name"], orient="row")
    return {
        "concept": table.select(pl.col("descendant_concept_id").alias("concept_id"), "concept_name"),
        "concept_ancestor": table.drop("concept_name"),
    }
