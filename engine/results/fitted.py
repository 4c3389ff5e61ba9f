"""What every model that was fitted to sites' rows has in common."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from ..errors import few
from ..masking import hidden_parts, is_small, masked_attrition
from ..study.design import Design
from .base import Result, Section


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fitted(Result):
    n: int | None
    converged: bool = True
    sites: pl.DataFrame  # site, n, and people and events where they apply
    dropped: pl.DataFrame | None = None  # site, column, rows
    attrition: pl.DataFrame | None = None  # site, step, n, people, dropped
    characteristics: pl.DataFrame | None = None  # site, variable, term, mean, sd, is_share
    design: Design
    lone_terms: tuple[str, ...] = ()  # coefficients that rest on one row, and so give its outcome away

    def size(self) -> str:
        return f"{few(self.n) if self.n else 'Few'} rows at {len(self.sites):,} site{'s' * (len(self.sites) != 1)}"

    def plot_kinds(self) -> list[str]:
        return ["attrition"] * (self.attrition is not None)

    def site_section(self) -> Section:
        return Section("Sites", self.sites)

    def masked(self) -> Self:
        sites = _masked_sites(self.sites)
        return replace(
            self,
            n=None if is_small(self.n) else self.n,
            sites=sites,
            lone_terms=(),
            dropped=None if self.dropped is None else _masked_dropped(self.dropped),
            attrition=None if self.attrition is None else self._masked_attrition(self.attrition, sites),
            characteristics=None
            if self.characteristics is None
            else _masked_characteristics(self.characteristics, self.sites, self.withheld_sites()),
        )

    def withheld_sites(self) -> list[str]:
        """Those with fewer than five patients, whose own estimates would be about a single one.

        Sites' effects and means add up to known totals, so the next smallest is withheld too if these hold few in all.
        """
        size = pl.col("people" if "people" in self.sites.columns else "n").fill_null(pl.col("n"))
        sizes = self.sites.select("site", size=size).drop_nulls().sort("size", maintain_order=True)
        small = [count for count in sizes["size"] if is_small(count)]
        return sizes["site"].head(len(small) + is_small(sum(small))).to_list()

    def _masked_attrition(self, attrition: pl.DataFrame, sites: pl.DataFrame) -> pl.DataFrame:
        used = {row["site"]: row for row in self.sites.iter_rows(named=True)}
        unsaid = set(sites.filter(pl.col("n").is_null())["site"])
        if self.dropped is not None:
            unsaid |= {
                site for site, rows in self.dropped.select("site", "rows").iter_rows() if rows is None or is_small(rows)
            }
        parts = []
        for (place,), table in attrition.partition_by("site", as_dict=True, maintain_order=True).items():
            # One database may hold several sites.
            inside = [s for s in {*used, *unsaid} if place in (s, "all") or s.startswith(f"{place}/")]
            n, people = (sum(used[s].get(key) or 0 for s in inside if s in used) for key in ("n", "people"))
            parts.append(masked_attrition(table, n, people, hide_last=bool(unsaid.intersection(inside))))
        return pl.concat(parts)


def _masked_sites(sites: pl.DataFrame) -> pl.DataFrame:
    n = sites["n"].to_list()
    people = sites["people"].to_list() if "people" in sites.columns else n
    # A table that was masked before needs no second cell hidden.
    hidden = hidden_parts(n, list(map(is_small, people))) if None not in n else [count is None for count in n]
    hide: dict[str, list[bool]] = {name: hidden for name in ("n", "people") if name in sites.columns}
    if "events" in sites.columns:
        events = sites["events"].to_list()
        unsafe = [None in (e, size) or is_small(size) or is_small(size - e) for e, size in zip(events, n)]
        hide["events"] = hidden_parts(events, unsafe) if None not in events else [e is None for e in events]
    return sites.with_columns(pl.when(~pl.Series(flags)).then(pl.col(name)).alias(name) for name, flags in hide.items())


def _masked_dropped(dropped: pl.DataFrame) -> pl.DataFrame:
    """Warnings give each column's total, so one small count hides the column's others."""
    small = pl.col("rows").is_null() | pl.col("rows").map_elements(is_small, return_dtype=pl.Boolean)
    return dropped.with_columns(rows=pl.when(~small.any().over("column")).then("rows"))


def _masked_characteristics(table: pl.DataFrame, sites: pl.DataFrame, withheld: list[str]) -> pl.DataFrame:
    """A share times n is a count, and so is what a variable's shares leave for its reference level."""
    mean, n = pl.col("mean"), pl.col("n")

    def small(share: pl.Expr) -> pl.Expr:
        return (share * n).is_between(1e-6, 4.5)

    unsafe = pl.col("is_share") & (small(mean) | small(1 - mean) | small(1 - mean.sum().over("site", "variable")))
    hide = unsafe.any().over("site", "variable") | pl.col("site").is_in(withheld)
    joined = table.join(sites.select("site", "n"), on="site", how="left", maintain_order="left")
    return joined.with_columns(
        pl.when(~hide.fill_null(False)).then(name).alias(name) for name in ("mean", "sd")
    ).select(table.columns)
