"""A site's rows in the memory of the site's own process, for sums that BLAS takes faster than SQL."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from ..adapters.base import NUMERIC
from ..aggregates import Array
from ..queries.rows import Rows, RowState
from ..sources.door import Door
from ..study.design import DesignColumn, Factor
from ..study.model import level_text


@dataclass(frozen=True)
class Block:
    x: Array  # (n, columns), row by row
    y: Array
    w: Array
    shift: Array  # the offset
    site: Array  # an index into the site's names
    stratum: Array  # numbered through all sites
    weighted: bool
    extra: dict[str, Array] = field(default_factory=dict)  # t_entry, t_exit, cluster_key, person_key, fold

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Array) -> "Block":
        arrays = {name: getattr(self, name).take(rows, axis=0) for name in ("x", "y", "w", "shift", "site", "stratum")}
        return replace(self, **arrays, extra={name: values[rows] for name, values in self.extra.items()})


def fetch_rows(
    door: Door, rows: Rows, *, only: str | None = "1 = 1", also: dict[str, str] | None = None
) -> pl.DataFrame:
    """The site, state and values of the used rows that meet `only`, or with None of every row.

    What lies in memory just as it is needed goes around SQL.
    """
    frame, columns, around = rows.table.frame, rows.table.columns, dict(rows.direct)
    if frame is not None:
        plain = {alias: v for alias, v in rows.computed.items() if isinstance(v, str) and columns[v].clean}
        around |= {alias: v for alias, v in plain.items() if alias in rows.roles and columns[v].kind in NUMERIC}
        if (site := rows.design.model.site) and site in columns:
            around["site"] = site
    values = {alias: sql for alias, sql in rows.values.items() if alias not in around} | (also or {})
    wanted = f"state = {RowState.USED:d} AND {only}" if only else "1 = 1"
    step = "reading the rows into the site's memory"
    if frame is None:
        return door.fetch(step, f"WITH {rows.inputs(values)} SELECT * FROM inputs WHERE {wanted}")
    if values or rows.state != f"{RowState.USED:d}" or only not in (None, "1 = 1"):
        select = ", ".join(["state", f"{wanted} AS wanted", *values, *["site"] * ("site" not in around)])
        fetched = door.fetch(step, f"WITH {rows.inputs(values)} SELECT {select} FROM inputs")
    else:
        constants = {"state": np.int8(RowState.USED), "wanted": np.True_} | (
            {} if "site" in around else {"site": np.int8(0)}
        )
        fetched = pl.DataFrame({name: np.full(len(frame), value) for name, value in constants.items()})
    series = dict(zip(frame.columns, frame.get_columns()))
    fetched = fetched.hstack([series[name].alias(alias) for alias, name in around.items()])
    return fetched if fetched["wanted"].all(ignore_nulls=False) else fetched.filter("wanted")


def design_matrix(rows: Rows, fetched: pl.DataFrame) -> Array:
    def product(factors: tuple[Factor, ...]) -> Any:
        values = [
            pl.col(rows.factor_alias(f)) if f.level is None else pl.col(rows.alias[f.variable]) == f.level
            for f in factors
        ]
        return math.prod((value.cast(pl.Float64) for value in values[1:]), start=values[0].cast(pl.Float64))

    def value(column: DesignColumn) -> Any:
        return (
            pl.sum_horizontal(c * product(factors) for c, factors in column.parts)
            if column.parts
            else product(column.factors)
        )

    columns = rows.design.columns
    if not columns:
        return np.empty((len(fetched), 0))
    # A plain number is taken as it is, once: 10,000 expressions would cost more than the fit.
    fixed = len(rows.design.fixed)
    plain = [j < fixed and len(c.factors) == 1 and c.factors[0].level is None for j, c in enumerate(columns)]
    made = fetched.hstack(
        fetched.select(value(c).alias(f"x{j}") for j, c in enumerate(columns) if not plain[j]).get_columns()
    )
    picked = made[[rows.alias[c.factors[0].variable] if plain[j] else f"x{j}" for j, c in enumerate(columns)]]
    # One DOUBLE among them makes polars convert them all, in one pass.
    return picked.replace_column(0, picked.to_series().cast(pl.Float64)).to_numpy(order="c", writable=True)


def block_of(rows: Rows, fetched: pl.DataFrame, site_keys: Sequence[Any]) -> tuple[Block, list[tuple[int, str]]]:
    """The block, and each stratum's site and name."""

    def numbers(alias: str, default: float) -> Array:
        return fetched[alias].cast(pl.Float64).to_numpy() if alias in fetched else np.full(len(fetched), default)

    site = site_index(fetched["site"], site_keys)
    stratum, strata = site, [(k, "") for k in range(len(site_keys))]
    if rows.strata:
        combined = site.astype(np.int64)
        for alias in rows.strata:
            code = codes(fetched[alias])
            combined = codes(pl.Series(combined * (int(code.max()) + 1) + code)).astype(np.int64)
        stratum, example = combined, np.empty(int(combined.max()) + 1, int)
        example[stratum] = np.arange(len(stratum))
        strata = list(zip(site[example].tolist(), stratum_names(rows, fetched.select(list(rows.strata))[example])))
    extra = {alias: numbers(alias, 0) for alias in ("t_entry", "t_exit") if alias in fetched}
    extra |= {alias: codes(fetched[alias]) for alias in ("cluster_key", "person_key") if alias in fetched}
    if isinstance(folds := rows.design.model.folds, str):
        extra["fold"] = fetched[rows.alias[folds]].to_numpy()
    shift = sum((numbers(alias, 0) for alias in rows.roles if alias.startswith("o")), np.zeros(len(fetched)))
    return Block(
        design_matrix(rows, fetched), numbers("y", 0), numbers("w", 1), shift, site, stratum, "w" in fetched, extra
    ), strata


def stratum_names(rows: Rows, keys: pl.DataFrame) -> pl.Series:
    """As in `sex=female, stage=2`."""
    parts = []
    for alias, name in rows.strata.items():
        levels = rows.design.categories.get(name)
        text = pl.Series(levels).gather(keys[alias]) if levels else as_text(keys[alias])
        parts.append((f"{name}=" + text).alias(alias))
    if not parts:
        return pl.repeat("", len(keys), eager=True)
    return pl.DataFrame(parts).select(pl.concat_str(pl.all(), separator=", ")).to_series()


def as_text(values: pl.Series) -> pl.Series:
    if values.dtype.is_integer() or values.dtype in (pl.String, pl.Categorical, pl.Enum):
        return values.cast(pl.String)
    distinct = values.drop_nulls().unique()
    return values.replace_strict(distinct, [level_text(v) for v in distinct], default=None, return_dtype=pl.String)


def codes(values: pl.Series) -> Array:
    """Each value's rank among the distinct ones. A missing value is one of its own."""
    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        text = values.cast(pl.String).fill_null("")
        return text.cast(pl.Enum(text.unique().sort())).to_physical().to_numpy()
    return (values.rank("dense") - 1).fill_null(strategy="max").fill_null(0).to_numpy()


def site_index(values: pl.Series, keys: Sequence[Any]) -> Array:
    if len(keys) == 1:
        return np.zeros(len(values), np.uint8)
    if isinstance(keys[0], str):
        return values.cast(pl.String).cast(pl.Enum(keys)).to_physical().to_numpy()
    return values.replace_strict(
        keys, range(len(keys)), return_dtype=pl.UInt16 if len(keys) < 2**16 else pl.UInt32
    ).to_numpy()
