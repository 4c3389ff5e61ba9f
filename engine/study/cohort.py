"""The cohort rules and variables of a study file. Windows are days from entry, both ends included."""

import datetime
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, Struct

Domain = Literal["condition", "drug", "procedure", "visit", "measurement", "observation", "device", "death"]
Id = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Days = Annotated[int, Meta(ge=0, le=1_000_000)]
Window = tuple[float, float]
INFINITY = float("inf")


@dataclass(frozen=True)
class DomainTable:
    name: str
    concept: str
    start: str
    end: str | None = None


DOMAINS: dict[str, DomainTable] = {
    "condition": DomainTable(
        "condition_occurrence", "condition_concept_id", "condition_start_date", "condition_end_date"
    ),
    "drug": DomainTable("drug_exposure", "drug_concept_id", "drug_exposure_start_date", "drug_exposure_end_date"),
    "procedure": DomainTable("procedure_occurrence", "procedure_concept_id", "procedure_date", "procedure_end_date"),
    "visit": DomainTable("visit_occurrence", "visit_concept_id", "visit_start_date", "visit_end_date"),
    "measurement": DomainTable("measurement", "measurement_concept_id", "measurement_date"),
    "observation": DomainTable("observation", "observation_concept_id", "observation_date"),
    "device": DomainTable(
        "device_exposure", "device_concept_id", "device_exposure_start_date", "device_exposure_end_date"
    ),
    "death": DomainTable("death", "cause_concept_id", "death_date"),
    "cohort": DomainTable("cohort", "cohort_definition_id", "cohort_start_date", "cohort_end_date"),
}


class Strict(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class ConceptSet(Strict, frozen=True):
    ids: tuple[Id, ...] = ()
    exclude: tuple[Id, ...] = ()
    descendants: bool = True
    atlas: str | None = None  # a concept set exported from ATLAS, in place of the above


class Member(Struct, frozen=True, omit_defaults=True):
    """One line of a concept set."""

    concept: int
    descendants: bool
    excluded: bool = False
    mapped: bool = False


class Records(Strict, frozen=True):
    """Records of a domain, or the entries of cohort `id` in a standard cohort table."""

    domain: Domain | None = None
    concepts: str | tuple[str, ...] = ()
    table: str | None = None
    id: Id | None = None

    @property
    def sets(self) -> tuple[str, ...]:
        return (self.concepts,) if isinstance(self.concepts, str) else self.concepts


class Criterion(Records, frozen=True, kw_only=True):
    window: Window


class Rules(Records, frozen=True):
    atlas: str | None = None
    sql: str | None = None
    first_only: bool = False
    dates: tuple[datetime.date, datetime.date] | None = None
    washout_days: Days = 0
    min_age: Days | None = None
    require: tuple[Criterion, ...] = ()
    exclude: tuple[Criterion, ...] = ()


class Simple(Strict, frozen=True):
    kind: Literal["age", "year", "sex", "arm", "care_site", "duration"]


class History(Criterion, frozen=True, kw_only=True):
    kind: Literal["history", "count"]


class Measurement(Criterion, frozen=True, kw_only=True):
    kind: Literal["measurement"]
    domain: Literal["measurement", "observation"] = "measurement"
    unit: Id | None = None
    pick: Literal["last", "first", "mean", "min", "max"] = "last"


class TimeToEvent(Records, frozen=True, kw_only=True):
    kind: Literal["time_to_event"]
    risk: Window = (1, INFINITY)
    until_cohort_end: bool = False


class Survived(Strict, frozen=True):
    """1 past the horizon without the event, 0 with the event by then, missing if censored before it."""

    kind: Literal["survived"]
    of: str
    days: Days


class Sql(Strict, frozen=True):
    kind: Literal["sql"]
    expression: str | None = None
    query: str | None = None


Variable = Simple | History | Measurement | TimeToEvent | Survived | Sql
KINDS: dict[str, type[Variable]] = {
    **dict.fromkeys(("age", "year", "sex", "arm", "care_site", "duration"), Simple),
    **dict.fromkeys(("history", "count"), History),
    "measurement": Measurement,
    "time_to_event": TimeToEvent,
    "survived": Survived,
    "sql": Sql,
}


@dataclass(frozen=True)
class Cohort:
    rules: Rules
    variables: dict[str, Variable]
    concepts: dict[str, tuple[Member, ...]]
    atlas: str | None = None  # the JSON text of the ATLAS definition

    @property
    def columns(self) -> list[str]:
        return ["person_id", "entry_date", *(c for name, v in self.variables.items() for c in columns_of(name, v))]

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        known = {"sex": ("female", "male"), "arm": self.rules.sets}
        return {name: known[v.kind] for name, v in self.variables.items() if v.kind in known}


def columns_of(name: str, variable: Variable) -> list[str]:
    return [f"{name}_days", f"{name}_event"] if isinstance(variable, TimeToEvent) else [name]
