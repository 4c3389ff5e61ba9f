"""Study files: the cohort, the model, and the ways of reaching the sites."""

import importlib
import inspect
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from ..errors import SMALL_COUNT, StudyError, one_of, suggestion
from ..files import FilePath
from ..sites.network import Federation, Plan
from ..sources.cdm import Schemas
from ..sources.places import Data, Place, connect, sources_of
from ..sources.source import Source
from ..study.file import Study, read_study
from .into import destination

METHODS = ("lmm", "glm", "cox", "integrate", "coxkl", "transport", "identify")


def cohort(study: FilePath, data: Data) -> Any:
    """The study's cohort as a lazy Source with person_id, entry_date and the variables; for a mapping, one a site."""
    read = read_study(study)
    if read.cohort is None:
        raise StudyError(f'"{study}" has no [cohort]. Add one, or use the table as it is.')
    if isinstance(data, Mapping):
        return {site: prepared(read, connect(place)) for site, place in data.items()}
    return prepared(read, connect(data))


def run(
    study: FilePath,
    data: Data = None,
    *,
    exchange: FilePath | None = None,
    drop: Sequence[str] = (),
    aggregates: Data = None,
    into: str | None = None,
) -> Any:
    """Run a study file and return its result.

    With `exchange`, the study's `sites` that have no place in `data` answer by files in that folder, except those in
    `drop`; `Waiting` is raised until they have. `aggregates` is the output of the query that `to_sql` writes. `into`
    names a schema of the study's one database, where the result's tables replace this study's earlier rows.
    """
    read = read_study(study)
    if (exchange is not None and aggregates is not None) or (drop and exchange is None):
        raise StudyError("drop goes with exchange, and aggregates goes without it. Choose one way to reach the sites.")
    with destination(aggregates if data is None else data, into) as write, ExitStack() as stack:
        sources = stack.enter_context(study_sources(read, {} if data is None else data))
        live: Data = sources.get(None, sources)
        if exchange is not None:
            from ..exchange.coordinator import Coordinator

            live = Federation(
                live, lambda plan: Coordinator(read, plan, Path(exchange), list(sources), drop), read.cohort
            )
        elif aggregates is not None:
            from ..exchange.printed import printed_sums

            live = Federation(live, lambda plan: printed_sums(read, plan, aggregates), read.cohort)
        result = fit(read, live)
        result = replace(result, provenance=replace(result.provenance, title=read.title, study=read.text))
        stack.close()  # a DuckDB file cannot be opened for writing while it is open for reading
        write(read.name, result)
    return result


def answer(
    study: FilePath,
    data: Mapping[str, Place],
    *,
    exchange: FilePath,
    min_cell_count: int = SMALL_COUNT,
    round_counts: bool = False,
) -> Any:
    """Answer the open questions in `exchange` for the one site in `data`, if the disclosure rules allow it."""
    from ..exchange.gate import Policy
    from ..exchange.site import answer_at_site

    read = read_study(study)
    if not isinstance(data, Mapping) or len(data) != 1:
        raise StudyError('Name the one site that answers, as in {"north": place} or north=PLACE.')
    with study_sources(read, data) as sources:
        [(name, source)] = sources.items()
        return answer_at_site(
            read, plan_of(read), str(name), source, Path(exchange), Policy(min_cell_count, round_counts)
        )


def to_sql(
    study: FilePath,
    *,
    dialect: str = "duckdb",
    rows: bool = False,
    table: str | None = None,
    schema: str | None = None,
    vocabulary_schema: str | None = None,
    results_schema: str | None = None,
) -> str:
    """One SELECT of a one-pass study's aggregates or, with `rows`, of its cohort. `table` names a ready table."""
    from ..exchange.printed import printed_sql

    read, schemas = read_study(study), Schemas(schema, vocabulary_schema or schema, results_schema or schema)
    return printed_sql(read, None if rows else plan_of(read), dialect, table or read.table or "data", schemas)


def prepared(study: Study, source: Source) -> Source:
    if study.cohort:
        return replace(source, rules=study.cohort, table_name=None)
    return source.table(study.table) if study.table and not source.table_name else source


@contextmanager
def study_sources(study: Study, data: Data) -> Iterator[dict[str | None, Source]]:
    with sources_of(data) as sources:
        yield {name: prepared(study, source) for name, source in sources.items()}


def fit(study: Study, data: Data) -> Any:
    """Call the study's method with the rest of [model] as its arguments."""
    options = dict(study.model)
    if "method" not in options:
        raise StudyError(f'"{study.path}" needs a [model] with a method, such as method = "lmm".')
    method = options.pop("method")
    one_of("model.method", method, METHODS)
    function = getattr(importlib.import_module(f".{method}", __package__), method)
    first, *others = (name for name in inspect.signature(function).parameters if name != "data")
    if first in options and "formula" not in options:
        options["formula"] = options.pop(first)
    _check_arguments(study, function, options, ["formula", *others])
    if "external" in options:
        from .external import from_study

        options["external"] = from_study(study, options["external"])
    formula = options.pop("formula")
    return function(formula, **options) if method == "identify" else function(formula, data, **options)


def plan_of(study: Study) -> Plan:
    """What the study's method would ask of its sites. The method is called, and stopped before it reads anything."""

    class PlannedError(Exception):
        pass

    def stop(plan: Plan) -> NoReturn:
        raise PlannedError(plan)

    try:
        fit(study, Federation({}, stop, study.cohort))
    except PlannedError as planned:
        return typing.cast(Plan, planned.args[0])
    raise StudyError(f'The method of "{study.path}" uses no data. Run it with "rowless run".')


def _check_arguments(study: Study, function: Any, options: dict[str, Any], known: list[str]) -> None:
    parameters, where = inspect.signature(function).parameters, f'In "{study.path}": '
    for name, value in options.items():
        if name not in known:
            raise StudyError(f'{where}"{name}" is not a key of a {function.__name__} model. {suggestion(name, known)}')
        # TOML's "false" in quotes would count as true.
        if name in parameters and (wanted := parameters[name].annotation) in (
            bool,
            bool | None,
            int,
            int | None,
            float,
            str,
            str | None,
        ):
            try:
                msgspec.convert(value, wanted)
            except msgspec.ValidationError as error:
                raise StudyError(f"{where}model.{name} is wrong: {error}.") from None
    required = ["formula", *(n for n, p in parameters.items() if p.kind == p.KEYWORD_ONLY and p.default is p.empty)]
    if absent := [name for name in required if name not in options]:
        raise StudyError(f'{where}[model] needs the key "{absent[0]}".')
