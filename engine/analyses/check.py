"""Validates a study against its data, without fitting."""

from dataclasses import dataclass, field

import polars as pl

from ..errors import DataError
from ..files import FilePath
from ..masking import masked_attrition
from ..results.fitted import Fitted
from ..sites.live import ONLY_SITE
from ..sites.network import open_network
from ..sources.places import Data
from ..study.file import read_study
from .common import shared_fields
from .run import fit, plan_of, study_sources


@dataclass(frozen=True)
class Checked:
    """Small counts are masked, since this ends up in logs."""

    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None  # shown after the attrition that explains it


def check_study(path: FilePath, data: Data) -> Checked:
    study = read_study(path)
    if study.model.get("method") == "identify":
        fit(study, None)
        return Checked()
    plan = plan_of(study) if study.model or not study.cohort else None
    if data is None:
        if study.cohort:  # planning it checks its SQL
            from ..exchange.printed import printed_sql
            from ..sources.cdm import Schemas

            printed_sql(study, None, "duckdb", "", Schemas())
        return Checked()
    with study_sources(study, data) as sources:
        error = None
        if plan:
            try:
                with open_network(sources.get(None, sources), plan) as network:
                    fitted = Fitted(**shared_fields(network, None, [])).masked()
                tables = fitted.tables()
                return Checked(
                    {name: tables[name] for name in ("attrition", "dropped", "sites") if name in tables},
                    list(fitted.warnings),
                )
            except DataError as refusal:
                if not study.cohort:
                    raise
                error = str(refusal)
        parts, warnings, empty = [], [], []
        for name, source in sources.items():
            with source.session() as session:
                cohort = session.cohort
                parts.append(
                    masked_attrition(cohort.attrition, None, None, hide_last=False).select(
                        pl.lit(name or ONLY_SITE).alias("site"), pl.all()
                    )
                )
                warnings += cohort.warnings
                empty.append(cohort.emptiness)
    return Checked({"attrition": pl.concat(parts)}, warnings, error or (empty[0] if all(empty) else None))
