"""What every analysis reports about its sites, and how it ends."""

import functools
import warnings
from collections.abc import Sequence
from importlib import metadata
from typing import Any, TypeVar

import msgspec
import numpy as np
import polars as pl

from .. import __version__
from ..aggregates import Spread
from ..errors import DataError, RowlessWarning, StudyError, few, listing
from ..results.base import Provenance, Result
from ..sites.columns import look_alikes
from ..sites.network import Network
from ..solvers.basis import Basis
from ..study.design import INTERCEPT, Design
from ..study.formula import Survival, read_formula
from ..study.model import Bins, Levels, Model, model_of
from ..study.syntax import show

R = TypeVar("R", bound=Result)
DESCRIBED = 40  # columns in the table of characteristics


def regression_model(
    method: str, family: str, formula: str, levels: Levels | None, bins: Bins | None, **fields: Any
) -> Model:
    """The model, once its formula is known to suit the method."""
    model = model_of(family, formula=formula, levels=levels, bins=bins, **fields)
    parsed = read_formula(model.formula)
    if isinstance(parsed.outcome, Survival) != (family == "cox"):
        remedy = "needs an outcome such as Surv(days, died)" if family == "cox" else "takes no Surv(). Use cox"
        raise StudyError(f"{method} {remedy}.")
    if parsed.strata and family != "cox":
        raise StudyError(f"strata() belongs to Cox models. In {method}, add the variable as a term.")
    if bool(parsed.random) != (method == "lmm"):
        remedy = (
            'needs a random effect, as in "+ (1 | site)". Without one, use glm'
            if method == "lmm"
            else "takes no random effects. Name the site with site=, or use lmm"
        )
        raise StudyError(f"{method} {remedy}.")
    return msgspec.structs.replace(model, site=parsed.group) if method == "lmm" else model


def shared_fields(network: Network, spread: Spread | None, notes: Sequence[str]) -> dict[str, Any]:
    """The fields of `Fitted`. `notes` are the method's own warnings."""
    counts, design = [count for count in network.counts if count.n], network.design
    sites = {name: [getattr(count, name) for count in counts] for name in ("site", "n", "people", "events")}
    dropped = [(count.site, cause, rows) for count in network.counts for cause, rows in count.dropped.items()]
    attrition = network.attrition()
    # New rows need no score, fold or cluster to be predicted.
    model = msgspec.structs.replace(design.model, scores=(), folds=None, cluster=None)
    return {
        "n": network.n,
        "sites": pl.DataFrame({name: values for name, values in sites.items() if any(v is not None for v in values)}),
        "dropped": pl.DataFrame(
            dropped, schema={"site": pl.String, "column": pl.String, "rows": pl.Int64}, orient="row"
        )
        if dropped
        else None,
        "attrition": pl.concat(attrition).sort("site", maintain_order=True) if attrition else None,
        "characteristics": _characteristics(network, spread) if spread else None,
        "lone_terms": lone_terms(network, spread) if spread else (),
        "design": design if model == design.model else Design(model, design.dot, design.categories),
        "warnings": (*notes, *_dropped_warnings(network), *_site_warnings(network), *network.warnings()),
        "provenance": Provenance(sql={step: sql[:20_000] for step, sql in network.sql().items()}, versions=_versions()),
    }


def announced(result: R) -> R:
    for message in result.warnings:
        warnings.warn(message, RowlessWarning, stacklevel=3)
    return result


def kept_terms(design: Design, basis: Basis) -> tuple[list[str], list[str]]:
    """The names of the coefficients, and the warning about any that were dropped."""
    names = design.coefficient_names
    within = " within each site and stratum" * (design.model.family == "cox")
    dropped = listing((names[j] for j in basis.dropped), most=30)
    notes = [f"Dropped {dropped}: constant{within}, or a combination of earlier terms."] * bool(basis.dropped)
    return [names[j] for j in basis.kept], notes


def require_events(network: Network) -> None:
    family, outcome = network.design.model.family, show(network.design.formula.roles["y"])
    if not network.events:
        raise DataError(f'No row has an event: "{outcome}" is 0 everywhere. Check how it is coded.')
    if family == "binomial" and network.events == network.n:
        raise DataError(f'Every row has the event: "{outcome}" is 1 everywhere. Check how it is coded.')


def lone_terms(network: Network, spread: Spread, only: str | None = None) -> tuple[str, ...]:
    """The coefficients of levels that one row has, at all sites or at `only`. A lone reference moves them all."""
    design, sites = network.design, [k for k, site in enumerate(spread.sites) if only in (None, site)]
    n = sum(count.n for count in network.counts if only in (None, count.site))
    weight, means, squares = spread.weight[sites], spread.means[sites], spread.squares[sites]
    share = weight @ means / weight.sum()
    flag = np.abs((squares.sum(axis=0) + weight @ means**2) / weight.sum() - share) < 1e-9
    found, reference = [], dict[str, float]()
    for j in np.flatnonzero(flag[: len(design.fixed)]):
        column = design.fixed[j]
        found += [column.name] * bool(1e-6 < share[j] * n < 1.5)
        reference[column.term] = reference.get(column.term, 1.0) - share[j]
    if terms := {term for term, rest in reference.items() if 1e-6 < rest * n < 1.5}:
        found += [INTERCEPT, *(column.name for column in design.fixed if column.term in terms)]
    return tuple(dict.fromkeys(found))


def _dropped_warnings(network: Network) -> list[str]:
    totals: dict[str, int | None] = {}
    for count in network.counts:
        for cause, rows in count.dropped.items():
            before = totals.get(cause, 0)
            totals[cause] = None if rows is None or before is None else before + rows
    if not totals:
        return []
    parts = [
        f"{cause}{'' if ' = ' in cause or ' >= ' in cause else ' missing'} ({few(n) if n else 'some'})"
        for cause, n in totals.items()
    ]
    emptied = [count.site for count in network.counts if not count.n and count.site != "(missing)"]
    what = (
        "Rows count only in the tables that they can inform"
        if network.design.model.family == "counts"
        else "Rows were dropped"
    )
    listed = "; ".join(parts[:20]) + "; ..." * (len(parts) > 20)
    return [
        f'{what}: {listed}. The table "dropped" counts them by site.',
        *[f"No row is left at {listing(emptied)}."] * bool(emptied),
    ]


def _site_warnings(network: Network) -> list[str]:
    alike = look_alikes(network.sites)
    return [f"The sites {listing(alike)} look like one site under several spellings. If they are, recode them."] * bool(
        alike
    )


def _characteristics(network: Network, spread: Spread) -> pl.DataFrame | None:
    design = network.design
    described = {j: (c.term, c.name) for j, c in enumerate(design.fixed[:DESCRIBED]) if len(c.factors) == 1}
    if design.model.family == "gaussian" and not design.formula.offsets:
        described = {len(design.columns): (show(design.formula.roles["y"]),) * 2, **described}
    if not described:
        return None
    n, columns = np.array([count.n for count in network.counts if count.n], float), list(described)
    variance = spread.squares[:, columns] / spread.weight[:, None] * (n / np.maximum(n - 1, 1))[:, None]
    labels = pl.DataFrame(list(described.values()), schema=["variable", "term"], orient="row")
    table = pl.DataFrame({"site": spread.sites}).join(labels, how="cross", maintain_order="left_right")
    means = spread.means[:, columns]
    binary = np.all(np.abs(spread.squares[:, columns] / spread.weight[:, None] - means * (1 - means)) < 1e-9, axis=0)
    return table.with_columns(mean=means.ravel(), sd=np.sqrt(variance).ravel(), is_share=np.tile(binary, len(n)))


@functools.cache
def _versions() -> dict[str, str]:
    return {
        "rowless": __version__,
        **{name: metadata.version(name) for name in ("duckdb", "polars", "numpy", "scipy", "sqlglot")},
    }
