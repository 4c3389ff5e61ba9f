"""A one-pass study as one SELECT that a scheduled job runs, and the fit from that query's output."""

import numpy as np
import polars as pl

from ..adapters.base import Use, identifier, loose
from ..adapters.printer import Printer
from ..aggregates import Counts, SiteCount
from ..errors import DataError, StudyError, listing
from ..queries.dialects import dialect_named, translate, with_steps
from ..queries.rows import Rows
from ..queries.sums import moment_steps
from ..queries.templates import render
from ..questions import AskCounts
from ..sites.census import UNKNOWN_SITE, any_fault
from ..sites.columns import open_columns, with_declared
from ..sites.counts import patterns_from
from ..sites.live import site_name
from ..sites.network import Plan
from ..sites.sql_sums import moments_from
from ..sites.tables import table_shapes
from ..sources.cdm import Schemas
from ..sources.places import Data, sources_of
from ..sources.source import Session, Source
from ..study.design import Design
from ..study.file import Study
from ..study.model import level_text
from .format import study_fingerprint
from .given import GivenSums

MARK = "rowless_study"


def printed_sql(study: Study, plan: Plan | None, dialect: str, table: str, schemas: Schemas) -> str:
    """Without a plan, the SELECT of the cohort's rows."""
    dialect = dialect_named(dialect)
    session = Session(Source(Printer(dialect), "the database", schemas, table, study.cohort))
    if plan is None:
        if not study.cohort:
            raise StudyError("This study has no [cohort]: its analysis table is the ready table itself.")
        cohort = session.cohort.table
        select = (
            f"SELECT {', '.join(f'{c.sql} AS {identifier(name)}' for name, c in cohort.columns.items())} FROM "
            f"{cohort.sql} t"
        )
    else:
        rows = _rows(session, plan)
        steps, sums, keys = _sums(rows)
        if len(sums) > session.door.database.most_columns and dialect in ("postgres", "redshift", "tsql"):
            raise StudyError(
                f"This design needs {len(sums):,} columns in one SELECT, more than {dialect} allows. "
                '"rowless run" splits it.'
            )
        select = render(
            "aggregates/printed",
            steps=steps,
            sums=sums,
            keys=keys,
            rows="inputs WHERE state = 1" if keys else "terms",
            fault=any_fault(rows),
            objections=session.cohort.objections if study.cohort else [],
            fingerprint=study_fingerprint(study, plan),
            by_site=rows.site != "0",
        )
    return translate(with_steps(select, session.door.printed_steps), dialect, pretty=True)


def printed_sums(study: Study, plan: Plan, aggregates: Data) -> GivenSums:
    rows = _rows(Session(Source(Printer("duckdb"), "the database", Schemas(), "data", study.cohort)), plan)
    _, sums, keys = _sums(rows)
    design, numbers = rows.design, ["faulty_cohort", "unused_rows", "faulty_rows", *keys, *sums]
    with sources_of(aggregates) as sources:
        tables = [
            _read(source, key, numbers, study_fingerprint(study, plan), plan, by_site=rows.site != "0")
            for key, source in sources.items()
        ]
    table = pl.concat(tables).sort("site")
    if design.model.family != "counts":  # whose local site is live, and must not be counted twice
        table = table.filter(~pl.col("site").is_in(plan.live))
    if table["faulty_cohort"].sum():
        raise DataError(
            "The cohort has a fault: an empty concept_ancestor, mixed units, or two values for a person. "
            '"rowless check" names it.'
        )
    used = table.filter(pl.col("n") > 0)
    broken = pl.any_horizontal(pl.col(list(sums)).is_finite().not_().fill_null(True))
    if faulty := sorted({*table.filter(pl.col("faulty_rows") > 0)["site"], *used.filter(broken)["site"]}):
        raise DataError(
            f"At {listing(faulty)}, some values are infinite, negative or outside their levels. "
            '"rowless check" names the column.'
        )
    if used.is_empty() or used.select("site", *keys).is_duplicated().any():
        raise DataError(
            "The aggregates hold no rows, or hold a site twice. "
            "Name each place, as in north=FILE, and run the query once."
        )
    by_site = table.group_by("site", maintain_order=True).agg(pl.col("n").sum(), pl.col("unused_rows").max())
    counts = [
        SiteCount(site, int(n), dropped={"any column": int(unused)} if unused else {})
        for site, n, unused in by_site.iter_rows()
    ]
    if not keys:
        return GivenSums(
            design, counts, moments_from(used, design.fingerprint, used["site"].to_list(), len(design.columns) + 2)
        )
    patterns = patterns_from(used, used["site"], len(keys))
    return GivenSums(design, counts, _counted(patterns, design, plan), pattern_counts=[patterns])


def _rows(session: Session, plan: Plan) -> Rows:
    model = plan.model
    if model.family not in ("gaussian", "counts"):
        raise StudyError(
            "This model is iterative, so no single query holds its sums. "
            'Use "rowless run" on the database, or print its cohort with --rows.'
        )
    table, draft = open_columns(session, model, site_optional=plan.site_optional)
    factors = {*model.factors, *(draft.formula.factors if model.formula else model.variables)}
    if undeclared := [v for v in draft.variables if v in factors and v not in model.levels and v not in model.bins]:
        raise StudyError(
            f"Printed SQL cannot look for the levels of {listing(undeclared)}. Declare levels or bins in [model]."
        )
    return Rows(with_declared(model, draft.dot, {}), table)


def _sums(rows: Rows) -> tuple[str, dict[str, str], list[str]]:
    """The steps, the sums, and what they are grouped by beside the site."""
    if rows.design.model.family == "counts":
        return f"WITH {rows.inputs()}", {"n": "COUNT(*)"}, list(rows.alias.values())
    steps, sums, _ = moment_steps(rows)
    return steps, sums, []


def _read(
    source: Source, key: str | None, numbers: list[str], fingerprint: str, plan: Plan, *, by_site: bool
) -> pl.DataFrame:
    """This study's rows, from the source's table or from whichever of its tables holds them."""
    uses: dict[str, Use] = {MARK: "label", **({"site": "label"} if by_site else {}), **dict.fromkeys(numbers, "number")}
    with source.session() as session:
        door, schema = session.door, source.schemas.cdm
        found = []
        for name in [source.table_name] if source.table_name else door.tables(schema):
            if {loose(column) for column in door.columns(name, schema)} >= set(uses):
                table = door.open(name, schema, uses)
                select = ", ".join(f"{column.sql} AS {alias}" for alias, column in table.columns.items())
                rows = door.fetch("reading the aggregates", f"SELECT {select} FROM {table.sql} t").filter(
                    pl.col(MARK) == fingerprint
                )
                found += [rows] * (not rows.is_empty())
    if len(found) != 1:
        raise DataError(
            f"{source.label} has {len(found) or 'no'} tables with the aggregates of this study. "
            'Print the query again with "rowless sql", run it, and name its output.'
        )
    values = found[0]["site"] if by_site else [None] * len(found[0])
    names = [
        UNKNOWN_SITE
        if by_site and v is None
        else site_name(key, level_text(v) if by_site else None, plan.site_optional)
        for v in values
    ]
    return found[0].select(pl.Series("site", names), pl.col(numbers).cast(pl.Float64))


def _counted(patterns: pl.DataFrame, design: Design, plan: Plan) -> Counts:
    [question] = [question for question in plan.opening if isinstance(question, AskCounts)]
    sites, site = np.unique(patterns["site"].to_numpy(), return_inverse=True)
    tables = []
    for variables, shape in zip(question.tables, table_shapes(design, question.tables)):
        codes = patterns[[f"v{design.model.variables.index(name)}" for name in variables]].to_numpy()
        table, known = np.zeros((len(sites), *shape)), (codes >= 0).all(axis=1)
        np.add.at(table, (site[known], *codes[known].T), patterns["n"].to_numpy()[known])
        tables.append(table.reshape(len(sites), -1))
    return Counts(design.fingerprint, tuple(sites), np.hstack(tables), np.ones(len(sites)))
