"""Builds a cohort from a site's OMOP tables."""

import logging
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from ..adapters.base import Column, Table, Use, identifier
from ..errors import DataError, StudyError, listing
from ..queries.cohort import CohortPlan, plan_cohort
from ..queries.templates import render
from ..study.cohort import DOMAINS, Cohort
from .door import Door

_TYPES: dict[Use, str] = {"id": "BIGINT", "date": "DATE", "number": "DOUBLE", "label": "VARCHAR"}
_VOCABULARY = ("concept", "concept_ancestor", "concept_relationship", "concept_synonym", "drug_strength", "vocabulary")
_CLINICAL = ("person", "observation_period", *(table.name for domain, table in DOMAINS.items() if domain != "cohort"))
_TEXT_IDS = ("domain_id", "vocabulary_id", "concept_class_id", "relationship_id", "unique_device_id", "production_id")
_NUMBERS = ("value_as_number", "range_low", "range_high", "quantity", "dose_value")


@dataclass(frozen=True)
class Schemas:
    cdm: str | None = None
    vocabulary: str | None = None
    results: str | None = None


def cdm_use(column: str) -> Use:
    """A column's type in CDM 5.3 and 5.4, whose names follow a pattern."""
    if column.endswith((*_TEXT_IDS, "_source_value", "_name", "_code", "_reason", "_string", "standard_concept")):
        return "label"
    if column.endswith(
        ("_id", "_id_1", "_id_2", "_of_birth", "_count", "_days", "_separation", "days_supply", "refills")
    ):
        return "id"
    return "date" if column.endswith("_date") else "number" if column in _NUMBERS else "any"


@dataclass(frozen=True)
class _Tables:
    door: Door
    schemas: Schemas

    def select(self, table: str, columns: dict[str, str], optional: tuple[str, ...] = ()) -> str:
        named, _, table = table.rpartition(".")
        schema = self._home(table, named or None, self.schemas.cdm if table in _CLINICAL else self.schemas.results)
        if table == "concept_ancestor" and not self.door.find(table, schema):
            raise no_descendants(self.door.label, "absent")
        uses = {name: cdm_use(name) for name in columns.values()}
        # Printed SQL cannot look first, so it takes the columns of CDM 5.4.
        lacking = ["no_end_date", *["operator_concept_id"] * (table == "observation")]
        present = {name: use for name, use in uses.items() if name not in lacking}
        opened = self.door.open(self.door.require(table, schema), schema, present, optional)
        typed = []
        for alias, name in columns.items():
            value = opened.columns[name].sql if name in opened.columns else "NULL"
            typed.append(f"{f'CAST({value} AS {_TYPES[uses[name]]})' if uses[name] in _TYPES else value} AS {alias}")
        return f"SELECT {', '.join(typed)} FROM {opened.sql} t"

    def user_query(self, text: str, where: str) -> tuple[str, list[str]]:
        from ..queries.user_sql import checked_query

        opened: dict[tuple[str, str | None], str] = {}

        def resolve(table: str, named: str | None, mentioned: set[str]) -> str:
            table = table.lower()
            if (table, named) not in opened:
                opened[table, named] = self._whole(table, named, mentioned)
            return opened[table, named]

        return checked_query(text, resolve, where)

    def _whole(self, table: str, named: str | None, mentioned: set[str]) -> str:
        in_cdm = table != "cohort" and self.door.find(table, self.schemas.cdm)
        schema = self._home(table, named, self.schemas.cdm if in_cdm else self.schemas.results)
        found = self.door.require(table, schema)
        if self.door.printing:
            return f"SELECT * FROM {self.door.database.quoted(found, schema)}"
        present = [name.lower() for name in self.door.columns(found, schema)]
        opened = self.door.open(
            found, schema, {c: cdm_use(c) for c in [c for c in present if c in mentioned] or present[:1]}
        )
        return (
            f"SELECT {', '.join(f'{c.sql} AS {identifier(n)}' for n, c in opened.columns.items())} FROM {opened.sql} t"
        )

    def _home(self, table: str, named: str | None, otherwise: str | None) -> str | None:
        """A study file may name only the schemas that the site has opened to it."""
        if named is None:
            return self.schemas.vocabulary if table in _VOCABULARY else otherwise
        if not self.door.printing and named not in (self.schemas.cdm, self.schemas.vocabulary, self.schemas.results):
            raise StudyError(
                f'The study reads the schema "{named}". To allow that, connect with results_schema="{named}".'
            )
        return named


def no_descendants(label: str, state: str) -> DataError:
    return DataError(
        f'The concept sets ask for descendants, but "concept_ancestor" is {state} at {label}. '
        "Name a vocabulary place, or list every id and set descendants = false."
    )


class BuiltCohort:
    """A cohort whose entries have been screened, for as long as the door is open."""

    def __init__(self, door: Door, cohort: Cohort, schemas: Schemas) -> None:
        self.door, self.cohort = door, cohort
        self.plan: CohortPlan = plan_cohort(cohort, _Tables(door, schemas))
        check = f"SELECT 1 AS found FROM ({self.plan.ancestors}) a LIMIT 1"
        if self.plan.ancestors and not door.printing and door.fetch("checking the vocabulary", check).is_empty():
            raise no_descendants(door.label, "empty")
        with door.step("building the cohort", logging.DEBUG):
            door.database.make_room()
        self.screened = door.keep("building the cohort", self.plan.screened)
        if self.plan.conflicts and not door.printing:
            for message, found in zip(
                self.plan.conflicts.values(), door.fetch("checking the variables", self._conflicts).row(0)
            ):
                if found:
                    raise DataError(f"At {door.label}: {message}")

    @property
    def objections(self) -> list[str]:
        """For printed SQL, the conditions under which building the cohort would have been refused."""
        found = [f"NOT EXISTS ({self.plan.ancestors})"] if self.plan.ancestors else []
        total = " + ".join(f"conflict_{k}" for k in range(len(self.plan.conflicts)))
        return found + ([f"(SELECT {total} FROM ({self._conflicts}) c) > 0"] if total else [])

    @property
    def _conflicts(self) -> str:
        return render(
            "omop/conflicts", conditions=self.plan.conflicts, screened=self.screened, rules=len(self.plan.steps)
        )

    @cached_property
    def table(self) -> Table:
        sql = self.plan.cohort(self.screened)
        kinds = self.door.describe("computing the variables", sql) or self.plan.kinds
        aliases = {"person_id": "person_id", "entry_date": "entry_date", **self.plan.aliases}
        return Table(f"({sql})", {name: Column(alias, kinds.get(alias, "integer")) for name, alias in aliases.items()})

    @cached_property
    def attrition(self) -> pl.DataFrame:
        counts = self.door.fetch("counting the attrition", render("omop/attrition", screened=self.screened)).cast(
            pl.Int64
        )

        def left(column: str, passed: int) -> int:
            return int(counts.filter(pl.col("passed") >= passed)[column].sum())

        rows = [("Entries found", left("found", 0), left("people", 0))]
        steps = enumerate(["Each person's first entry", *self.plan.steps])
        rows += [
            (step, left("entries", k), left("people", k)) for k, step in steps if k or self.cohort.rules.first_only
        ]
        table = pl.DataFrame(rows, schema={"step": pl.String, "n": pl.Int64, "people": pl.Int64}, orient="row")
        return table.with_columns(dropped=-pl.col("n").diff().fill_null(0))

    @cached_property
    def warnings(self) -> list[str]:
        if not self.plan.matched_concepts:
            return []
        matched = set(self.door.fetch("checking the concepts", self.plan.matched_concepts).iter_rows())
        found = []
        for k, name in enumerate(self.plan.sets):
            if idle := [
                m.concept for m in self.cohort.concepts[name] if not m.excluded and (k, m.concept) not in matched
            ]:
                found.append(
                    f'At {self.door.label}, no record matches {listing(idle)} of the concept set "{name}". '
                    "Check the ids and the domain."
                )
        return found

    @property
    def emptiness(self) -> str | None:
        """Why the cohort is empty, if it is."""
        emptied = self.attrition.filter(pl.col("n") == 0)["step"]
        if emptied.is_empty():
            return None
        cause = "no record gives an entry" if len(emptied) == len(self.attrition) else f'no entry passes "{emptied[0]}"'
        return (
            f"The cohort is empty at {self.door.label}: {cause}. "
            'Check the concept ids and the rules with "rowless check".'
        )
