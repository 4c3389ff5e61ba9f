"""Counts a site's rows, and refuses the values that a model cannot take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import polars as pl

from ..aggregates import SiteCount
from ..errors import DataError, few, listing
from ..queries.rows import Rows, RowState
from ..queries.templates import flag, render
from ..sources.door import Door
from .columns import common_values, value_counts

UNKNOWN_SITE = "(missing)"
_USED = f"state = {RowState.USED:d}"


@dataclass(frozen=True)
class Census:
    counts: list[SiteCount]  # also of sites whose rows were all dropped
    keys: dict[str, Any]  # the site column's own value, by the name of each site that has rows
    whole_times: bool

    @property
    def n(self) -> int:
        return sum(count.n for count in self.counts)


def take_census(door: Door, rows: Rows, name_of: Callable[[Any], str]) -> Census:
    faults, values = _faults(rows), rows.values
    wanted = {
        **{state.name: f"state = {state:d}" for state in (RowState.USED, *_causes(rows))},
        RowState.INCOMPLETE.name: f"state = {RowState.INCOMPLETE:d}" if rows.missing else None,
        "faulty": f"{_USED} AND ({any_fault(rows)})" if faults else None,
        "events": f"{_USED} AND y > 0" if "y" in values and rows.design.model.family != "gaussian" else None,
        "fractional_weights": f"{_USED} AND w <> floor(w)" if "w" in values else None,
        "fractional_times": " OR ".join(f"{t} <> floor({t})" for t in ("t_entry", "t_exit") if t in values) or None,
    }
    conditions = {name: condition for name, condition in wanted.items() if condition}
    tally = _tally(door, rows.inputs(), list(conditions.values()), people="person_key" in values)
    tally = tally.rename({f"n{j}": name for j, name in enumerate(conditions)})
    if faults and tally["faulty"].sum():
        _refuse(door, rows, faults, name_of)

    lacking: dict[Any, list[int]] = {}
    if rows.missing and (tally[RowState.INCOMPLETE.name].sum() or rows.design.model.family == "counts"):
        flags = {f"m{j}": flag(condition) for j, condition in enumerate(rows.missing.values())}
        lacking = {
            key: counts for key, *counts in _tally(door, rows.inputs(flags), [f"{m} = 1" for m in flags]).iter_rows()
        }
    counts, keys = [], dict[str, Any]()
    for site in tally.iter_rows(named=True):
        name = UNKNOWN_SITE if site["site"] is None else name_of(site["site"])
        dropped: dict[str, int | None] = {
            column: n for column, n in zip(rows.missing, lacking.get(site["site"], ())) if n
        }
        for state, cause in _causes(rows).items():
            dropped |= {cause: site[state.name]} if site[state.name] else {}
        n = site[RowState.USED.name]
        counts.append(
            SiteCount(name, n, site.get("people"), site.get("events"), dropped, bool(site.get("fractional_weights")))
        )
        keys |= {name: site["site"]} if n else {}
    whole_times = "fractional_times" not in conditions or not tally["fractional_times"].sum()
    return Census(sorted(counts, key=lambda count: count.site), dict(sorted(keys.items())), whole_times)


def refuse_faults(door: Door, rows: Rows) -> None:
    """For rows that are to be predicted, and so belong to no site."""
    faults = _faults(rows)
    if faults and _tally(door, rows.inputs(), [f"{_USED} AND ({' OR '.join(faults.values())})"])["n0"].sum():
        _refuse(door, rows, faults, lambda _: "")


def any_fault(rows: Rows) -> str:
    return " OR ".join(_faults(rows).values()) or "1 = 0"


def _causes(rows: Rows) -> dict[RowState, str]:
    causes = {RowState.WEIGHTLESS: f"{rows.label('w')} = 0"} if "w" in rows.values else {}
    if "t_entry" in rows.values:
        causes[RowState.NEVER_AT_RISK] = f"{rows.label('t_entry')} >= {rows.label('t_exit')}"
    return causes


def _faults(rows: Rows) -> dict[tuple[str, str], str]:
    """By value and kind of fault, the condition that a row has it."""
    design, faults = rows.design, {}
    for alias, expression in rows.computed.items():
        column = rows.table.columns[expression] if isinstance(expression, str) else None
        if alias[0] in "vs" and expression in rows.within_levels:
            continue
        if alias[0] in "vs" and expression in design.categories:
            unknown = f"{alias} IS NULL"
            if design.model.family == "counts":  # whose rows may lack values
                unknown = f"{alias} IS NULL AND has_{alias} = 1"
            faults[alias, "infinite" if expression in design.model.bins else "level"] = f"({unknown})"
        elif alias[0] != "s" and not (column and (column.clean or column.kind != "number")):
            faults[alias, "infinite"] = f"{alias} IS NULL OR NOT abs({alias}) < 1e150"
    faults |= {(alias, "negative"): f"{alias} < 0" for alias in ("t_entry", "t_exit", "w") if alias in rows.values}
    if "y" in rows.values and design.model.family != "gaussian":
        poisson = design.model.family == "poisson"
        faults["y", "count" if poisson else "event"] = "y < 0 OR y <> floor(y)" if poisson else "(y <> 0 AND y <> 1)"
    return faults


def _refuse(door: Door, rows: Rows, faults: dict[tuple[str, str], str], name_of: Callable[[Any], str]) -> NoReturn:
    tally = _tally(door, rows.inputs(), [f"{_USED} AND ({condition})" for condition in faults.values()])
    (alias, kind), counted = next((fault, f"n{j}") for j, fault in enumerate(faults) if tally[f"n{j}"].sum())
    label, expression = rows.label(alias), rows.computed[alias]
    sites = sorted(name_of(key) for key in tally.filter(pl.col(counted) > 0)["site"])
    where = (
        f"at site{'s' * (len(sites) > 1)} {listing(sites, most=3)}"
        if rows.site != "0" and all(sites)
        else f"in {door.label}"
    )
    subject = f'{"Column" if isinstance(expression, str) else "The value of"} "{label}" {where}'
    many = f"{few(float(tally[counted].sum()))} rows"
    held = (
        common_values(value_counts(door, rows.table, [label], complete=False)[label])
        if kind in ("level", "event") and isinstance(expression, str)
        else []
    )
    if kind == "level":
        levels = rows.design.categories[label]
        others = [value for value in held if value not in levels]
        raise DataError(
            f"{subject} has a value outside its levels ({listing(levels)}) in {many}"
            f"{': ' + listing(others, most=3) if others else ''}. Add it to the levels, or recode it."
        )
    if kind == "event":
        holds = (
            f"holds {listing(held, most=4)}".replace('"', "")
            if 0 < len(held) <= 4 and set(held) - {"0", "1"}
            else "holds other values"
        )
        code = held[-1] if 0 < len(held) <= 4 and held[-1] not in ("0", "1") else "2"
        written = (
            f"Surv({rows.label('t_exit')}, {label} == {code})" if "t_exit" in rows.values else f"I({label} == {code})"
        )
        raise DataError(f"{subject} {holds}, but an event must be 0 or 1. If {code} means the event, write {written}.")
    raise DataError(
        {
            "infinite": f"{subject} is infinite or undefined in {many}. "
            "Mend those values, or empty them to drop the rows.",
            "negative": f"{subject} is negative in {many}, but {'a weight' if alias == 'w' else 'a time'} cannot be. "
            "Mend or remove those rows.",
            "count": f"{subject} is negative or fractional in {many}, but a Poisson outcome is a count. "
            "For a rate, add offset(log(time)).",
        }[kind]
    )


def _tally(door: Door, inputs: str, conditions: Sequence[str], *, people: bool = False) -> pl.DataFrame:
    tally = door.fetch(
        "counting the rows", render("aggregates/tally", inputs=inputs, conditions=conditions, people=people)
    )
    return tally.with_columns(
        pl.exclude("site").cast(pl.Int64),
        pl.col("site").fill_nan(None) if tally["site"].dtype.is_float() else pl.col("site"),
    )
