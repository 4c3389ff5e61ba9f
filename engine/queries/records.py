"""Gathers all that a cohort asks of each table of records, so that one pass over the table answers it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..study.cohort import DOMAINS, INFINITY, Records, Window


class Fact(NamedTuple):
    alias: str
    condition: str
    function: str = ""
    value: str = ""


@dataclass
class RecordTable:
    name: str
    source: str
    columns: dict[str, str]
    optional: tuple[str, ...] = ()
    sets: list[int] = field(default_factory=list)
    unfiltered: bool = False  # something uses records outside the concept sets
    windows: list[Window] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)  # for each window, the condition on a record's concept
    facts: list[Fact] = field(default_factory=list)
    counts: list[Fact] = field(default_factory=list)
    picks: list[Fact] = field(default_factory=list)
    rows: str = ""

    @property
    def wanted(self) -> str:
        """Met by every record that some fact or count uses."""
        widest = min(window[0] for window in self.windows), max(window[1] for window in self.windows)
        return f"{_within(widest)} AND ({' OR '.join(dict.fromkeys(self.kinds))})"


@dataclass
class RecordTables:
    tables: dict[str, RecordTable] = field(default_factory=dict)
    sets: dict[str, int] = field(default_factory=dict)  # the number of each concept set in use

    def fact(self, records: Records, window: Window, function: str, value: str, also: str = "") -> str:
        """The alias of an aggregate over an entry's records."""
        table, condition = self.records(records, window)
        wanted = (f"{condition} AND {also}" if also else condition, function, value)
        if wanted not in (fact[1:] for fact in table.facts):
            table.facts.append(Fact(f"{table.name}_f{len(table.facts)}", *wanted))
        return next(fact.alias for fact in table.facts if fact[1:] == wanted)

    def records(self, records: Records, window: Window | None = None) -> tuple[RecordTable, str]:
        """The table that holds these records, and the condition that picks them from it."""
        domain = DOMAINS[records.domain or "cohort"]
        source = records.table or domain.name
        if source not in self.tables:
            columns = {"person_id": "person_id" if records.domain else "subject_id", "start_date": domain.start}
            self.tables[source] = RecordTable(records.domain or f"cohort{len(self.tables)}", source, columns)
        table = self.tables[source]
        sets = [self.sets.setdefault(name, len(self.sets)) for name in records.sets]
        table.sets += [k for k in dict.fromkeys(sets) if k not in table.sets]
        table.unfiltered |= not sets
        kind = "1 = 1"
        if sets or records.id is not None:
            table.columns["concept_id"] = domain.concept
            kind = f"({' OR '.join(f'in_{k} = 1' for k in sets)})" if sets else f"concept_id = {records.id}"
        if window is None:
            return table, kind
        table.windows.append(window)
        table.kinds.append(kind)
        return table, f"{kind} AND {_within(window)}"


def _within(window: Window) -> str:
    bounds = [f"lag_days {sign} {int(day)}" for sign, day in zip((">=", "<="), window) if abs(day) < INFINITY]
    return " AND ".join(bounds) or "1 = 1"
