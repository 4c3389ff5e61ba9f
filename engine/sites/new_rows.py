"""Rows that a fitted model is applied to. They are the caller's own, and go back to the caller alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ..adapters.base import Use
from ..aggregates import Array
from ..errors import DataError
from ..queries.rows import PERSON, Rows, RowState
from ..sources.places import Data, sources_of
from ..study.design import Design
from .block import as_text, design_matrix, fetch_rows, stratum_names
from .census import refuse_faults
from .columns import uses_of
from .live import ONLY_SITE, site_name


@dataclass(frozen=True)
class NewRows:
    """In the order of the data. Where a row lacks a value that it needs, `usable` is false."""

    kept: pl.DataFrame  # the columns that tell rows apart
    usable: Array
    values: pl.DataFrame  # site, stratum, shift and, if asked for, y, w, t_entry and t_exit
    products: Array  # the design's columns times the coefficients given, or a network's level codes (-1 if missing)

    def column(self, name: str) -> Array:
        return self.values[name].to_numpy()

    def only_usable(self) -> "NewRows":
        if not self.usable.any():
            raise DataError("No row has all the values that the model needs. Check the data.")
        return NewRows(
            self.kept.filter(self.usable) if self.kept.width else self.kept,
            self.usable[self.usable],
            self.values.filter(self.usable),
            self.products[self.usable],
        )

    def beside(self, **columns: Array) -> pl.DataFrame:
        """The answer to `predict`: the kept columns, then these, null where a row was not usable."""
        found = [
            pl.Series(name, np.where(self.usable, values, np.nan), nan_to_null=True) for name, values in columns.items()
        ]
        return pl.DataFrame([*self.kept.get_columns(), *found])


def read_new_rows(
    data: Data, design: Design, coefficients: Array | None, *, outcome: bool = False, keep: Sequence[str] = ()
) -> NewRows:
    """`coefficients` is (columns, any number); None for a network."""
    parts = list(_parts(data, design, coefficients, outcome, [keep] if isinstance(keep, str) else keep))
    if not parts:
        raise DataError("There is no data: name at least one place.")
    return NewRows(
        pl.concat([part.kept for part in parts], how="diagonal_relaxed"),
        np.concatenate([part.usable for part in parts]),
        pl.concat([part.values for part in parts]),
        np.concatenate([part.products for part in parts]),
    )


def _parts(
    data: Data, design: Design, coefficients: Array | None, outcome: bool, keep: Sequence[str]
) -> Iterator[NewRows]:
    model = design.model
    with sources_of(data) as sources:
        for key, source in sources.items():
            with source.session() as session:
                kept = list(dict.fromkeys([*([PERSON, "entry_date"] if source.rules else []), *keep]))
                uses = uses_of(design, outcome=outcome)
                labels: dict[str, Use] = dict.fromkeys(
                    filter(None, [model.site, *(design.formula.strata if model.formula else ())]), "label"
                )
                labels |= {name: "any" for name in labels if name in design.categories}
                optional = [name for name in [*labels, model.weights or "", *model.variables] if name not in kept]
                needed = set(uses_of(design, outcome=False)) - set(model.variables)
                table = session.open(
                    {**dict.fromkeys(kept, "label"), **labels, **uses} or {session.columns[0]: "label"},
                    [n for n in optional if n not in needed],
                )
                if not table.columns:
                    if model.variables:
                        raise DataError(f"{source.label} has none of the network's variables. Check its column names.")
                    table = session.open({session.columns[0]: "label"})
                rows = Rows(
                    design, table, outcome, frozenset(name for name in model.variables if name not in table.columns)
                )
                refuse_faults(session.door, rows)
                fetched = fetch_rows(
                    session.door,
                    rows,
                    only=None,
                    also={f"k{j}": table.columns[name].sql for j, name in enumerate(kept)},
                )
            site = as_text(fetched["site"]) if model.site in table.columns else None
            if site is not None and key is not None:
                key_suffices = bool(model.formula) and design.formula.group == "site"
                site = site.replace(
                    {value: site_name(key, value, key_suffices) for value in site.drop_nulls().unique()}
                )
            values = fetched.select(
                site=site
                if site is not None
                else pl.repeat(key or (None if model.site else ONLY_SITE), pl.len(), dtype=pl.String),
                stratum=stratum_names(rows, fetched),
                shift=pl.sum_horizontal(
                    pl.repeat(0.0, pl.len()), *(alias for alias in rows.roles if alias.startswith("o"))
                ),
                w=pl.col("w").cast(pl.Float64) if "w" in fetched else 1.0,
                **{alias: pl.col(alias).cast(pl.Float64) for alias in ("y", "t_entry", "t_exit") if alias in fetched},
            )
            usable = (fetched["state"] == RowState.USED).to_numpy()
            if coefficients is None:
                products = fetched[list(rows.alias.values())].cast(pl.Int32).fill_null(-1).to_numpy()
            else:
                x = design_matrix(rows, fetched)
                x[~usable] = 0
                products = x @ coefficients
            names = fetched.select(pl.col(f"k{j}").alias(name) for j, name in enumerate(kept))
            yield NewRows(names, usable, values, products)
