"""Plans a cohort: which tables to read, and what each rule and variable asks of them."""

import graphlib
from dataclasses import dataclass
from typing import Protocol

from ..adapters.base import Kind, text_literal
from ..errors import StudyError, listing
from ..study.cohort import (
    DOMAINS,
    INFINITY,
    Cohort,
    Criterion,
    History,
    Measurement,
    Records,
    Simple,
    Sql,
    Survived,
    TimeToEvent,
    Variable,
    columns_of,
)
from .records import Fact, RecordTable, RecordTables
from .templates import flag, render

FEMALE, MALE, EQUALS = 8532, 8507, 4172703  # OMOP's standard concepts


class Cdm(Protocol):
    """A site's OMOP tables."""

    def select(self, table: str, columns: dict[str, str], optional: tuple[str, ...] = ()) -> str:
        """A SELECT of `columns` (alias to name) with the CDM's types. Optional ones that are absent are null."""

    def user_query(self, text: str, where: str) -> tuple[str, list[str]]: ...


@dataclass(frozen=True)
class CohortPlan:
    screened: str
    steps: list[str]  # the rules in words, in order
    aliases: dict[str, str]  # of the variables' columns
    kinds: dict[str, Kind]  # by alias, where known without running anything
    expressions: dict[str, str]
    conflicts: dict[str, str]  # a condition on the screened entries, and the message if it holds
    ancestors: str | None
    matched_concepts: str | None
    sets: list[str]

    def cohort(self, screened: str) -> str:
        outputs = self.aliases.values()
        return render(
            "omop/cohort", screened=screened, rules=len(self.steps), expressions=self.expressions, outputs=outputs
        )


def plan_cohort(cohort: Cohort, cdm: Cdm) -> CohortPlan:
    return _Planner(cohort, cdm).plan()


class _Planner:
    def __init__(self, cohort: Cohort, cdm: Cdm) -> None:
        self.cohort, self.rules, self.cdm = cohort, cohort.rules, cdm
        self.asked = RecordTables()
        self.person: dict[str, str] = {}
        self.needs = {"end": False, "visit_care_site": False}
        self.aliases = {name: f"v{j}" for j, name in enumerate(cohort.columns[2:])}
        self.values: dict[str, str] = {}
        self.queries: dict[str, str] = {}
        self.conflicts: dict[str, str] = {}

    def plan(self) -> CohortPlan:
        entry_rules, record_rules = self.entry_rules(), self.record_rules()
        for name, variable in self.cohort.variables.items():
            self.values |= zip((self.aliases[c] for c in columns_of(name, variable)), self.variable(name, variable))
        entry_table, entry_condition = self.entries()
        for table in self.asked.tables.values():
            table.rows = table.rows or self.cdm.select(table.source, table.columns, table.optional)
        lines = [(k, member) for name, k in self.asked.sets.items() for member in self.cohort.concepts[name]]
        ancestors = _same("ancestor_concept_id", "descendant_concept_id")
        mappings = _same("concept_id_1", "concept_id_2", "relationship_id", "invalid_reason")
        shared = {
            "lines": lines,
            "tables": list(self.asked.tables.values()),
            "ancestors": self.cdm.select("concept_ancestor", ancestors)
            if any(m.descendants for _, m in lines)
            else None,
            "relationships": self.cdm.select("concept_relationship", mappings)
            if any(m.mapped for _, m in lines)
            else None,
        }
        period = _same("person_id", "observation_period_start_date", "observation_period_end_date")
        screened = render(
            "omop/screened",
            **shared,
            sets=self.asked.sets.values(),
            arms=[self.asked.sets[name] for name in self.rules.sets],
            entry_table=entry_table.name,
            entry_condition=entry_condition,
            first_only=self.rules.first_only,
            needs=self.needs,
            person=self.cdm.select("person", {"person_id": "person_id", **self.person}),
            person_columns=self.person,
            observation_period=self.cdm.select("observation_period", period),
            entry_rules=[failure for _, failure in entry_rules],
            record_rules=[failure for _, failure in record_rules],
            values=self.values,
            queries=self.queries,
        )
        return CohortPlan(
            screened,
            [step for step, _ in entry_rules + record_rules],
            self.aliases,
            {self.aliases[name]: "text" for name in self.cohort.levels},
            self.expressions(),
            self.conflicts,
            shared["ancestors"] if isinstance(shared["ancestors"], str) else None,
            render("omop/matched_concepts", **shared) if lines else None,
            list(self.asked.sets),
        )

    def entries(self) -> tuple[RecordTable, str]:
        rules = self.rules
        if rules.sql or self.cohort.atlas:
            table = self.asked.tables["entry"] = RecordTable("entry", "", {}, rows=self.selected_entries())
            return table, "1 = 1"
        table, condition = self.asked.records(rules)
        if self.needs["end"]:
            # CDM 5.3 has no procedure_end_date, and some domains have no end at all.
            table.columns["end_date"] = DOMAINS[rules.domain or "cohort"].end or "no_end_date"
            table.optional += ("procedure_end_date", "no_end_date")
        if self.needs["visit_care_site"]:
            table.columns["care_site_id"] = "care_site_id"
        return table, condition

    def selected_entries(self) -> str:
        if self.cohort.atlas:
            from .atlas import atlas_query

            query, names = self.cdm.user_query(atlas_query(self.cohort.atlas), "The ATLAS cohort")
        else:
            query, names = self.cdm.user_query(self.rules.sql or "", "cohort.sql")
        if len(names) < 2:
            raise StudyError("cohort.sql must select person_id and the entry date, and may select an end date.")
        person = _position(names, "person_id", "subject_id") or 0
        others = [j for j in range(len(names)) if j != person and not names[j].endswith("_id")] or [1 - person]
        start, *end = sorted(others, key=lambda j: "end" in names[j].split("_"))
        return (
            f"SELECT CAST(c{person} AS BIGINT) AS person_id, CAST(c{start} AS DATE) AS start_date, "
            f"CAST({f'c{end[0]}' if end else 'NULL'} AS DATE) AS end_date FROM ({query}) selected"
        )

    def entry_rules(self) -> list[tuple[str, str]]:
        """Each rule in words, and the condition under which an entry fails it."""
        rules, found = self.rules, []
        if len(rules.sets) > 1:
            found.append(("In one arm only", " + ".join(f"e.arm_{k}" for k in range(len(rules.sets))) + " > 1"))
        found.append(("A known person, under observation", "p.person_id IS NULL OR o.period_start IS NULL"))
        if rules.dates:
            first, last = rules.dates
            found.append((f"From {first} to {last}", f"e.entry_date NOT BETWEEN DATE '{first}' AND DATE '{last}'"))
        if days := rules.washout_days:
            found.append(
                (f"Observed for {days} days before", f"date_diff('day', o.period_start, e.entry_date) < {days}")
            )
        if rules.min_age is not None:
            self.person["year_of_birth"] = "year_of_birth"
            too_young = f"p.year_of_birth IS NULL OR year(e.entry_date) - p.year_of_birth < {rules.min_age}"
            found.append((f"Aged {rules.min_age} or more", too_young))
        return found

    def record_rules(self) -> list[tuple[str, str]]:
        return [
            (f"{word} {_in_words(criterion)}", f"{self.asked.fact(criterion, criterion.window, 'MAX', '1')} {failing}")
            for word, failing, criteria in (
                ("With", "IS NULL", self.rules.require),
                ("Without", "= 1", self.rules.exclude),
            )
            for criterion in criteria
        ]

    def variable(self, name: str, variable: Variable) -> list[str]:
        match variable:
            case Simple(kind=kind):
                return [self.simple(kind)]
            case History(kind="history"):
                return [f"COALESCE({self.asked.fact(variable, variable.window, 'MAX', '1')}, 0)"]
            case History():
                table, condition = self.asked.records(variable, variable.window)
                table.columns["concept_id"] = DOMAINS[variable.domain or "cohort"].concept
                table.counts.append(count := Fact(f"{table.name}_n{len(table.counts)}", condition))
                return [f"CAST(COALESCE({count.alias}, 0) AS BIGINT)"]
            case Measurement():
                return [self.measurement(name, variable)]
            case TimeToEvent():
                return self.time_to_event(variable)
            case Sql(query=str(text)):
                return [self.queried(name, text)]
        return []  # an expression, computed once the rules have been applied

    def simple(self, kind: str) -> str:
        if kind == "care_site" and self.rules.domain == "visit":
            self.needs["visit_care_site"] = True
            return "c.visit_care_site"
        if column := {"age": "year_of_birth", "sex": "gender_concept_id", "care_site": "care_site_id"}.get(kind):
            self.person[column] = column
        self.needs["end"] |= kind == "duration"
        arms = " ".join(f"WHEN c.arm_{k} = 1 THEN {text_literal(name)}" for k, name in enumerate(self.rules.sets))
        return {
            "age": "CAST(year(c.entry_date) - c.year_of_birth AS BIGINT)",
            "year": "CAST(year(c.entry_date) AS BIGINT)",
            "sex": f"CASE c.gender_concept_id WHEN {FEMALE} THEN 'female' WHEN {MALE} THEN 'male' END",
            "arm": f"CASE {arms} END",
            "care_site": "c.care_site_id",
            "duration": _days_to("c.end_date"),
        }[kind]

    def measurement(self, name: str, variable: Measurement) -> str:
        table, _ = self.asked.records(variable)
        table.columns |= _same("value_as_number", "operator_concept_id", "unit_concept_id")
        table.optional += ("operator_concept_id",) + ("unit_concept_id",) * (variable.unit is None)
        usable = f"value_as_number IS NOT NULL AND COALESCE(operator_concept_id, 0) IN (0, {EQUALS})"
        if variable.unit is not None:
            usable += f" AND unit_concept_id = {variable.unit}"
        else:
            for function in ("MIN", "MAX"):
                unit = self.asked.fact(variable, variable.window, function, "NULLIF(unit_concept_id, 0)", usable)
                self.values[f"{self.aliases[name]}_{function.lower()}"] = unit
            self.conflicts[f"MIN({self.aliases[name]}_min) <> MAX({self.aliases[name]}_max)"] = (
                f'The variable "{name}" mixes units. Choose one with unit = <its concept id>.'
            )
        if variable.pick not in ("first", "last"):
            function = {"mean": "AVG", "min": "MIN", "max": "MAX"}[variable.pick]
            return self.asked.fact(variable, variable.window, function, "value_as_number", usable)
        day = self.asked.fact(
            variable, variable.window, "MIN" if variable.pick == "first" else "MAX", "lag_days", usable
        )
        condition = next(fact.condition for fact in table.facts if fact.alias == day)
        table.picks.append(pick := Fact(f"{table.name}_p{len(table.picks)}", condition, value=day))
        return pick.alias

    def time_to_event(self, variable: TimeToEvent) -> list[str]:
        first, last = int(variable.risk[0]), variable.risk[1]
        event = self.asked.fact(variable, variable.risk, "MIN", "lag_days")
        death = self.asked.fact(Records(domain="death"), (-INFINITY, INFINITY), "MIN", "lag_days")
        observed = _days_to("c.period_end")
        ends = [observed, f"COALESCE({death}, {observed})", *([str(int(last))] if last < INFINITY else [])]
        if variable.until_cohort_end:
            self.needs["end"] = True
            ends.append(f"COALESCE({_days_to('c.end_date')}, 0)")
        end = f"LEAST({', '.join(ends)})"
        days = f"CASE WHEN {event} <= {end} THEN {event} ELSE {end} END - ({first}) + 1"
        return [f"CASE WHEN {end} >= {first} THEN {value} END" for value in (days, flag(f"{event} <= {end}"))]

    def queried(self, name: str, text: str) -> str:
        query, names = self.cdm.user_query(text, f"variables.{name}")
        if len(names) != 2:
            raise StudyError(f"The query of variables.{name} must select two columns: person_id and a value.")
        person, alias = _position(names, "person_id") or 0, self.aliases[name]
        self.queries[f"q_{alias}"] = f"SELECT c{person} AS person_id, c{1 - person} AS result FROM ({query}) selected"
        self.values[f"{alias}_max"] = f"q_{alias}.greatest_result"
        self.conflicts[f"MAX({flag(f'{alias} <> {alias}_max')}) = 1"] = (
            f'The query of "{name}" gives several values for one person. Aggregate them with GROUP BY person_id.'
        )
        return f"q_{alias}.least_result"

    def expressions(self) -> dict[str, str]:
        """The variables that are made of other variables, each after those that it uses."""
        made: dict[str, tuple[str, set[str]]] = {}
        for name, variable in self.cohort.variables.items():
            if isinstance(variable, Survived):
                days, event = (self.aliases[f"{variable.of}_{part}"] for part in ("days", "event"))
                died = f"{event} = 1 AND {days} <= {variable.days}"
                made[name] = f"CASE WHEN {died} THEN 0 WHEN {days} >= {variable.days} THEN 1 END", set()
            elif isinstance(variable, Sql) and variable.expression is not None:
                from .user_sql import checked_expression

                known = {**_same("person_id", "entry_date"), **self.aliases}
                made[name] = checked_expression(variable.expression, known, f"variables.{name}")
        try:
            order = list(graphlib.TopologicalSorter({name: used for name, (_, used) in made.items()}).static_order())
        except graphlib.CycleError as error:
            raise StudyError(
                f"The expressions of {listing(error.args[1][1:])} use each other in a circle. Break it."
            ) from None
        return {self.aliases[name]: made[name][0] for name in order if name in made}


def _days_to(date: str) -> str:
    return f"CAST(date_diff('day', c.entry_date, {date}) AS BIGINT)"


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def _position(names: list[str], *wanted: str) -> int | None:
    return next((names.index(name) for name in wanted if name in names), None)


def _in_words(criterion: Criterion) -> str:
    what = " or ".join(criterion.sets) or (
        f"a {criterion.domain} record" if criterion.domain else f"cohort {criterion.id}"
    )
    first, last = (f"day {day:g}" if abs(day) < INFINITY else "" for day in criterion.window)
    if first:
        return f"{what} from {first} to {last}" if last else f"{what} from {first} on"
    return f"{what} up to {last}" if last else f"{what} at any time"
