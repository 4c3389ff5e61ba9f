"""Reads and checks a study file."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from .. import limits
from ..errors import StudyError, suggestion
from ..files import FilePath
from .cohort import (
    INFINITY,
    KINDS,
    Cohort,
    ConceptSet,
    Criterion,
    Id,
    Member,
    Records,
    Rules,
    Sql,
    Strict,
    Survived,
    TimeToEvent,
    Variable,
)
from .model import fingerprint

T = TypeVar("T")


class _File(Strict, frozen=True):
    title: str = ""
    name: str = ""
    sites: tuple[str, ...] = ()
    table: str | None = None
    concepts: dict[str, Any] = {}  # noqa: RUF012 - msgspec copies defaults
    cohort: dict[str, Any] | None = None
    variables: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    model: dict[str, Any] = {}  # noqa: RUF012


@dataclass(frozen=True)
class Study:
    path: Path
    text: str
    title: str
    name: str  # marks this study's rows in a results schema
    sites: tuple[str, ...]
    table: str | None  # the ready table, where a place holds several
    cohort: Cohort | None
    model: Mapping[str, Any]
    fingerprint: str  # of what the study means: comments, layout, the title and the list of sites do not count

    def beside(self, name: str) -> Path:
        return _beside(self.path, name)


def read_study(path: FilePath) -> Study:
    path = Path(path)
    text = limits.STUDY_FILE.read_text(path)
    try:
        file = convert(tomllib.loads(text), _File, "")
        cohort = _cohort(file, path)
        meaning = [file.cohort, file.variables, file.table, file.model, cohort and [cohort.concepts, cohort.atlas]]
        return Study(
            path,
            text,
            file.title,
            file.name or path.stem,
            file.sites,
            file.table,
            cohort,
            file.model,
            fingerprint(meaning),
        )
    except tomllib.TOMLDecodeError as error:
        raise StudyError(f'"{path}" is not valid TOML: {error}. Text goes in straight "quotes".') from None
    except RecursionError:
        raise StudyError(f'"{path}" nests its lists too deeply. Check its brackets.') from None
    except StudyError as error:
        raise StudyError(f'In "{path}": {error}') from None


def convert(content: Any, kind: type[T], where: str) -> T:
    """msgspec's checks, in the words of a study file."""
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        place = (where + path.rstrip("`")).strip(".") or "the top level"
        owner: Any = Criterion if path and kind is Rules else kind
        if unknown := re.match(r"Object contains unknown field `(.*)`", problem, re.S):
            raise StudyError(
                f'"{unknown[1]}" is not a key of {place}. {suggestion(unknown[1], owner.__struct_fields__)}'
            ) from None
        if missing := re.match(r"Object missing required field `(.*)`", problem):
            raise StudyError(f'{place} needs the key "{missing[1]}".') from None
        if (value := re.match(r"Invalid enum value '(.*)'", problem, re.S)) and hasattr(owner, "__struct_fields__"):
            field = next(f for f in msgspec.structs.fields(owner) if path.rstrip("`").endswith(f.name))
            choices = re.findall(r"'(\w+)'", str(field.type))
            raise StudyError(f'{place} cannot be "{value[1]}". {suggestion(value[1], choices)}') from None
        raise StudyError(f"{place} is wrong: {problem}.") from None


def _cohort(file: _File, path: Path) -> Cohort | None:
    if file.cohort is None:
        if file.variables:
            raise StudyError("[variables] needs a [cohort]. Add one, or remove them to use a ready table.")
        return None
    rules = convert(file.cohort, Rules, "cohort")
    cohort = Cohort(
        rules,
        {name: _variable(name, content) for name, content in file.variables.items()},
        {name: _members(name, content, path) for name, content in file.concepts.items()},
        # Re-encoded, so that line ends do not change the fingerprint.
        msgspec.json.encode(_json(_beside(path, rules.atlas))).decode() if rules.atlas else None,
    )
    _check(cohort)
    return cohort


def _variable(name: str, content: dict[str, Any]) -> Variable:
    kind = str(content.get("kind", ""))
    if kind not in KINDS:
        raise StudyError(f'variables.{name} needs a known "kind", not "{kind}". {suggestion(kind, KINDS)}')
    return convert(content, KINDS[kind], f"variables.{name}")


class _AtlasConcept(msgspec.Struct, rename="upper"):
    concept_id: Id


class _AtlasItem(msgspec.Struct, rename="camel"):
    concept: _AtlasConcept
    is_excluded: bool = False
    include_descendants: bool = False
    include_mapped: bool = False


def _members(name: str, content: Any, path: Path) -> tuple[Member, ...]:
    given = convert(content if isinstance(content, dict) else {"ids": content}, ConceptSet, f"concepts.{name}")
    members = [
        Member(id_, given.descendants, excluded=out) for out in (False, True) for id_ in (given.ids, given.exclude)[out]
    ]
    if given.atlas:
        exported = _json(_beside(path, given.atlas))
        items = convert(
            exported.get("expression", exported).get("items"), list[_AtlasItem], f'the items of "{given.atlas}"'
        )
        members += [Member(i.concept.concept_id, i.include_descendants, i.is_excluded, i.include_mapped) for i in items]
    if all(member.excluded for member in members):
        raise StudyError(f"concepts.{name} includes no concept. List at least one id.")
    return tuple(members)


def _json(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(limits.SIDE_FILE.read_text(path), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise StudyError(f'"{path}" is not the JSON that ATLAS exports ({error}). Export it again.') from None


def _beside(study: Path, name: str) -> Path:
    """Study files come from other institutions, so they may name only files that came with them."""
    if "\0" in name or not (study.parent / name).resolve().is_relative_to(study.parent.resolve()):
        raise StudyError(f'"{name}" lies outside the folder of the study file. Move it there.')
    return study.parent / name


def _check(cohort: Cohort) -> None:
    rules = cohort.rules
    if sum(map(bool, (rules.domain, rules.table or rules.id is not None, rules.atlas, rules.sql))) != 1:
        raise StudyError(
            '[cohort] takes its entries from exactly one of "domain", "table" with "id", "atlas" or "sql".'
        )
    if rules.dates and rules.dates[0] > rules.dates[1]:
        raise StudyError("cohort.dates must be [first, last], in that order.")
    if len(set(rules.sets)) < len(rules.sets):
        raise StudyError("cohort.concepts names a set twice. Name each arm once.")
    if rules.sets or not (rules.atlas or rules.sql):
        _check_records(rules, "cohort", cohort)
    for key, criteria in (("require", rules.require), ("exclude", rules.exclude)):
        for criterion in criteria:
            _check_records(criterion, f"cohort.{key}", cohort)
    names = [name.casefold() for name in cohort.columns]
    if len(set(names)) < len(names) or "" in names:
        twice = max(names, key=names.count)
        raise StudyError(
            f'The variables need distinct names, but "{twice}" is taken twice or a name is empty. Rename one.'
        )
    for name, variable in cohort.variables.items():
        where = f"variables.{name}"
        if isinstance(variable, Records):
            _check_records(variable, where, cohort)
        elif variable.kind == "arm" and not rules.sets:
            raise StudyError(f"{where} needs arms: list concept sets in cohort.concepts.")
        elif isinstance(variable, Sql) and (variable.expression is None) == (variable.query is None):
            raise StudyError(f'{where} needs either "expression" or "query".')
        elif isinstance(variable, Survived) and not isinstance(cohort.variables.get(variable.of), TimeToEvent):
            raise StudyError(f'{where}: "of" must name a variable of the kind time_to_event.')


def _check_records(records: Records, where: str, cohort: Cohort) -> None:
    from_table = records.id is not None
    if from_table == bool(records.domain) or (records.table and not from_table) or (from_table and records.sets):
        raise StudyError(f'{where} needs either a "domain" (with its "concepts"), or a cohort "table" and its "id".')
    for name in records.sets:
        if name not in cohort.concepts:
            raise StudyError(f'{where} uses "{name}", which is not in [concepts]. {suggestion(name, cohort.concepts)}')
    if isinstance(records, Criterion | TimeToEvent):
        first, last = records.window if isinstance(records, Criterion) else records.risk
        whole = all(abs(day) == INFINITY or (abs(day) < 1e6 and float(day).is_integer()) for day in (first, last))
        if not whole or not first <= last or first == INFINITY or last == -INFINITY:
            raise StudyError(
                f"The window of {where} must be [first, last] in whole days, as in [-365, 0] or [-inf, -1]."
            )
        if isinstance(records, TimeToEvent) and first == -INFINITY:
            raise StudyError(f"The risk of {where} needs a first day, as in [1, inf].")
