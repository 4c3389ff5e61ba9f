"""Opens the columns that a model uses, and finds the levels that the user did not declare."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from .. import limits
from ..adapters.base import Table, Use, loose, match_names
from ..errors import SMALL_COUNT, DataError, StudyError, few, listing, suggestion
from ..queries.expressions import is_missing
from ..queries.rows import PERSON
from ..queries.templates import render
from ..sources.door import Door, require_header
from ..sources.source import Session
from ..study.design import Design, columns_of, term_parts
from ..study.formula import read_formula
from ..study.model import Model, bin_labels, level_text
from ..study.syntax import Expression

MOST_STATES = 25  # a numeric column with more distinct values is continuous
_NUMBER = re.compile(r"[-+−(<>$€£]?\s*\d*[\d.,'’\s]*\d\.?([eE][-+]?\d+)?\s*[%)$€£-]?")
_DATE = re.compile(r"\d{1,4}[-./ ]\w{1,9}[-./ ]\d{1,4}([ T].*)?")


class Description(Struct, frozen=True):
    """What a site must say before the design can be agreed."""

    dot: tuple[str, ...]
    found: dict[str, tuple[str, ...]]  # the levels of the categorical variables that have none declared
    absent: tuple[str, ...] = ()  # variables of a network that the site never measured


def open_columns(session: Session, model: Model, *, site_optional: bool) -> tuple[Table, Design]:
    """The table, and a design without categories that says which variables it holds."""
    present = [] if session.door.printing and not session.source.rules else session.columns
    keys = [name for name in (model.site, model.cluster) if name]
    dot: list[str] = []
    if model.formula and (formula := read_formula(model.formula)).has_dot:
        if not present:
            raise StudyError('Without the data, "." cannot be expanded. Name the columns in the formula.')
        others = [*keys, model.weights, model.folds, *model.scores, PERSON, "entry_date", *formula.role_columns]
        taken = set(match_names([name for name in others if isinstance(name, str)], present).values())
        dot = [name for name in present if name not in taken]
    design = Design(model, tuple(dot), {})
    uses = uses_of(design, outcome=True)
    if present:
        require_header(sorted(uses.keys() - set(dot)), present, session.door.label)
        _check_names(design, present)
    optional = [PERSON] * (PERSON not in uses) + [model.site or ""] * site_optional + list(model.variables)
    if present:
        uses.setdefault(PERSON, "label")
    return session.open(uses, optional), design


def uses_of(design: Design, *, outcome: bool) -> dict[str, Use]:
    model = design.model
    plain = [variable for variable in design.variables if isinstance(variable, str)]
    expressions: list[Expression] = [variable for variable in design.variables if not isinstance(variable, str)]
    labels, categorical = (
        [model.site, model.cluster] * outcome,
        [*model.variables, *model.levels, *model.bins, *model.factors],
    )
    if model.formula:
        formula = design.formula
        expressions += [*formula.offsets, *(formula.roles.values() if outcome else ())]
        labels, categorical = (
            labels + list(formula.strata * outcome),
            [*categorical, *formula.factors, str(model.folds)],
        )
    uses: dict[str, Use] = dict.fromkeys(plain, "term")
    uses |= dict.fromkeys(columns_of(expressions) + ([model.weights] if outcome and model.weights else []), "any")
    uses |= {name: "any" for name in [*categorical, *design.categories, *labels] if name and name in uses}
    for name in filter(None, labels):
        uses.setdefault(name, "any" if name in model.bins or name in model.levels else "label")
    for name, levels in {**design.categories, **model.levels}.items():
        if (
            name in uses
            and name not in model.bins
            and not all(re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9])?|true|false", level) for level in levels)
        ):
            uses[name] = "label"
    return uses


def _check_names(design: Design, present: Sequence[str]) -> None:
    """A misspelt name must not pass for an unused one."""
    model = design.model
    used = uses_of(design, outcome=True)
    for name in (*model.levels, *model.bins):
        if name not in used and name not in present:
            raise StudyError(
                f'Levels or bins are given for "{name}", which is no column. {suggestion(name, [*present, *used])}'
            )
    known = {loose(name) for name in present} if model.scores else set()
    for term in (term for score in model.scores if isinstance(score, dict) for term in score):
        for name in columns_of(variable for variable, _ in term_parts(term, design.dot)):
            if loose(name) not in known:
                raise StudyError(f'The external term "{term}" matches no column. {suggestion(name, present)}')
    if model.formula and design.formula.has_dot:
        for name in design.formula.mentioned - set(used) - set(present):
            raise StudyError(f'The formula removes "{name}", which is no column. {suggestion(name, present)}')


def describe(door: Door, table: Table, design: Design, known: Mapping[str, dict[str, int]]) -> Description:
    """`known` holds the values that have been counted already."""
    model, columns = design.model, table.columns
    network = model.family == "counts"
    factors = {
        *model.factors,
        *(design.formula.factors if model.formula else ()),
        *([model.folds] if model.folds else []),
    }
    undeclared = [
        name
        for name in design.variables
        if isinstance(name, str) and name in columns and name not in model.levels and name not in model.bins
        if (network or name in factors or columns[name].kind == "text") and name not in model.scores
    ]
    counted = {**known, **value_counts(door, table, [n for n in undeclared if n not in known], complete=not network)}
    found = {
        name: _levels(
            name, counted[name], door.label, text=columns[name].kind == "text", states=network and name not in factors
        )
        for name in undeclared
    }
    absent = [name for name in model.variables if name not in columns]
    return Description(design.dot, found, tuple(absent))


def value_counts(door: Door, table: Table, names: Sequence[str], *, complete: bool) -> dict[str, dict[str, int]]:
    """How many rows hold each value, up to the limit on levels. `complete` leaves out rows that a model would drop."""
    lacking = [
        is_missing(column) for name, column in table.columns.items() if complete and not column.clean and name != PERSON
    ]
    counted: dict[str, dict[str, int]] = {}
    for start in range(0, len(names), each := door.database.most_groupings):
        part = names[start : start + each]
        values = {f"c{j}": table.columns[name].sql for j, name in enumerate(part)}
        most = (limits.LEVELS.most + 2) * len(part)
        condition = f"NOT ({' OR '.join(lacking)})" if lacking else "1 = 1"
        rows = door.fetch(
            "finding the levels",
            render("aggregates/levels", table=table.sql, columns=values, condition=condition, most=most),
        )
        for alias, name in zip(values, part):
            counted[name] = {level_text(v): n for v, n in rows.select(alias, "n").drop_nulls().iter_rows() if v == v}
    return counted


def common_values(counts: dict[str, int]) -> list[str]:
    """The values that a message may name: those of no single patient."""
    return sorted((value for value, n in counts.items() if n >= SMALL_COUNT), key=in_order)


def in_order(level: str) -> tuple[float, str]:
    """Numbers by size, then words."""
    return (float(level) if re.fullmatch(r"-?\d+(\.\d+)?", level) else float("inf"), level)


def _levels(name: str, counts: dict[str, int], label: str, *, text: bool, states: bool) -> tuple[str, ...]:
    subject, total = f'Column "{name}" of {label}', sum(counts.values())
    declare = f'If it is categorical, declare its levels, as in levels={{"{name}": [...]}}.'
    if text and sum(n for value, n in counts.items() if _DATE.fullmatch(value)) > total / 2:
        raise DataError(f'{subject} holds dates in an ambiguous form. Name it, as in date_format="%d/%m/%Y". {declare}')
    numbers = {value: n for value, n in counts.items() if _NUMBER.fullmatch(value)}
    if text and sum(numbers.values()) > total / 2 and not all(value.removeprefix("-").isdecimal() for value in counts):
        words = {value: n for value, n in counts.items() if value not in numbers}
        if not words:
            raise DataError(
                f'{subject} holds numbers written as text. For decimal commas set decimal=","; '
                f"remove thousands marks and units. {declare}"
            )
        examples = f", such as {listing(common_values(words), most=3)}" if common_values(words) else ""
        raise DataError(
            f"{subject} holds numbers, and words in {few(sum(words.values()))} rows{examples}. "
            f"If the words stand for missing values, empty those cells or list the words in missing=[...]. {declare}"
        )
    if states and not text and (len(counts) > MOST_STATES or any("." in value for value in counts)):
        raise DataError(f'{subject} is continuous. Give it cut points, as in bins={{"{name}": [40, 65]}}. {declare}')
    limits.LEVELS.check(len(counts), subject)
    if len(counts) > max(20, total / 2):
        raise DataError(f"{subject} has a different value in most rows, like an identifier. Leave it out of the model.")
    return tuple(sorted(counts))


def look_alikes(names: Iterable[str]) -> list[str]:
    """The first names that are probably one name, typed in several ways."""
    spellings: dict[str, list[str]] = {}
    for name in sorted(names):
        spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().strip().rstrip("."), []).append(name)
    return next((alike for alike in spellings.values() if len(alike) > 1), [])


def agreed_design(model: Model, descriptions: Sequence[Description]) -> Design:
    """One design for all sites. Undeclared levels are those found at any of them, sorted."""
    dots = [description.dot for description in descriptions]
    if odd := set().union(*dots) - set(dots[0]).intersection(*dots):
        raise DataError(
            f'Only some sites have {listing(sorted(odd))}, so "." is ambiguous. Name the columns in the formula.'
        )
    found: dict[str, set[str]] = {}
    for description in descriptions:
        for name, levels in description.found.items():
            found.setdefault(name, set()).update(levels)
    categories = {}
    for name, seen in found.items():
        limits.LEVELS.check(len(seen), f'Column "{name}"')
        if look_alikes(seen):
            raise DataError(
                f'Some values of "{name}" differ only in letter case, accents, spaces or a full stop. '
                "Spell them one way or, "
                f'if they are different levels, declare them with levels={{"{name}": [...]}}.'
            )
        numeric = all(in_order(level)[0] < float("inf") for level in seen)
        categories[name] = tuple(sorted(seen, key=in_order if numeric else str))
    return with_declared(model, dots[0], categories)


def with_declared(
    model: Model, dot: Sequence[str], found: dict[str, tuple[str, ...]], *, agreed: bool = True
) -> Design:
    declared = {**model.levels, **{name: bin_labels(cuts) for name, cuts in model.bins.items()}}
    return Design(model, tuple(dot), {**found, **declared}, frozenset(() if agreed else found))
