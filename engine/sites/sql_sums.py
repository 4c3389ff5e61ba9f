"""Answers taken by the database. block_sums.py takes the same sums in memory."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from ..adapters.base import text_literal
from ..aggregates import Array, Derivatives, Moments, Spread, Total
from ..queries.rows import TIED, Rows
from ..queries.sums import cross_sums, derivative_sums, moment_steps
from ..queries.templates import number, render
from ..questions import AskDerivatives, AskMeat
from ..sources.door import Door
from .block import stratum_names
from .census import Census
from .likelihoods import NOTHING, about_mean
from .products import cross_product
from .risk_sets import BOUND, IMPOSSIBLE

STREAMED_FROM = 32  # columns: from here on DuckDB streams the rows of `terms`, and BLAS multiplies them
LONGEST_CURVE = 20_000  # times in one stratum's baseline hazard


class SqlSums:
    def __init__(self, door: Door, rows: Rows, census: Census) -> None:
        self.door, self.rows, self.census = door, rows, census
        self.design, self.model = rows.design.fingerprint, rows.design.model

    def moments(self, *, spread: bool = False) -> Moments:
        steps, sums, width = moment_steps(self.rows, spread=spread)
        table = self._sums("taking the moments", steps, sums, width, self.census.keys)
        return moments_from(table, self.design, list(self.census.keys), width)

    def spread(self) -> Spread:
        moments = self.moments(spread=True)
        return Spread(
            self.design,
            moments.sites,
            moments.weight,
            moments.means,
            np.maximum(np.einsum("kii->ki", moments.scatter), 0),
        )

    def derivatives(self, question: AskDerivatives) -> Derivatives:
        at, width = question.at, question.at.shape[1]
        sums, tables = derivative_sums(width, question.order), []
        # One query serves all sites, each at its own point; otherwise each point is a query.
        together = len(set(question.sites)) == len(at)
        for points in [slice(None)] if together else [slice(i, i + 1) for i in range(len(at))]:
            keys = {site: self.census.keys[site] for site in question.sites[points]}
            steps = self._steps(question, at[points], keys)
            tables.append(self._sums("taking the likelihood's sums", steps, sums, width, keys))
        table = pl.concat(tables)
        value = table["ll"].to_numpy() - self._log_factorials(question.sites)
        score = table[[f"u_{j}" for j in range(width)]].to_numpy().reshape(at.shape) if question.order else NOTHING
        information = _symmetric(table, width) if question.order == 2 else NOTHING
        return Derivatives(
            self.design,
            at,
            *(about_mean(value, score, information) if question.martingale else (value, score, information)),
        )

    def meat(self, question: AskMeat) -> Total:
        width = question.at.shape[1]
        steps = render("aggregates/cox_residuals", **self._cox(question.at[0], with_columns=True, with_residuals=True))
        return Total(
            self.design,
            _symmetric(self._sums("summing the score residuals", steps, cross_sums(width), width, {}), width)[0],
        )

    def baseline(self, at: Array) -> pl.DataFrame:
        table = self.door.fetch(
            "taking the baseline hazard", render("aggregates/baseline", **self._cox(at), most=LONGEST_CURVE)
        )
        names = {key: site for site, key in self.census.keys.items()}
        return pl.DataFrame(
            {
                "site": pl.Series([names[key] for key in table["site"]], dtype=pl.String),
                "stratum": stratum_names(self.rows, table),
                "time": table["t"].cast(pl.Float64),
                "cumulative_hazard": table["cumulative"].cast(pl.Float64),
                "events": table["events"].cast(pl.Int64),
                "linear_predictor": table["reference"].cast(pl.Float64),
            }
        )

    def _steps(self, question: AskDerivatives, at: Array, keys: Mapping[str, Any]) -> str:
        points = [f"({', '.join([key_literal(key), *map(_double, point)])})" for key, point in zip(keys.values(), at)]
        own = {"points": points, "coefficients": [f"p.b{j}" for j in range(at.shape[1])]} if points else {}
        if self.model.family != "cox":
            glm = {"family": self.model.family, "centre": [number(c) for c in question.centre]}
            return render("aggregates/glm", **{**self._shared(at[0]), **glm, **own})
        factor = " * ".join([f"({{0}} - {number(question.time_centre)})"] * question.time_power)
        emphasis = {"emphasis": factor.format} if factor else {}
        return render(
            "aggregates/cox",
            **{**self._cox(at[0], with_columns=question.order == 2), **emphasis, **own},
            martingale=question.martingale,
        )

    def _shared(self, at: Array) -> dict[str, Any]:
        limits = {"bound": number(BOUND), "impossible": number(IMPOSSIBLE)}
        return {**self.rows.context, **limits, "coefficients": [number(b) for b in at], "points": None}

    def _cox(self, at: Array, *, with_columns: bool = False, with_residuals: bool = False) -> dict[str, Any]:
        options = {"with_columns": with_columns, "with_residuals": with_residuals, "emphasis": lambda _: "1"}
        return {**self._shared(at), **self._prepared, **options}

    @cached_property
    def _prepared(self) -> dict[str, Any]:
        """What a Cox model's queries share, whatever their coefficients; computed once where it can be kept."""
        shared: dict[str, Any] = {"keys": ["site", *self.rows.strata], "tied": TIED}

        def kept(step: str, template: str) -> str:
            return self.door.keep(step, render(f"aggregates/{template}", **self.rows.context, **shared))

        shared["means"] = kept("centring the strata", "stratum_means")
        shared["noisy_times"] = None if self.census.whole_times else kept("finding tied times", "noisy_times")
        shared["tie_shares"] = kept("counting tied events", "tie_shares") if self.model.ties == "efron" else None
        return shared

    def _log_factorials(self, sites: Sequence[str]) -> Array | float:
        if self.model.family != "poisson":
            return 0.0
        by_site = self._log_factorials_by_key
        return np.array([by_site.get(self.census.keys[site], 0) for site in sites]) if sites else sum(by_site.values())

    @cached_property
    def _log_factorials_by_key(self) -> dict[Any, float]:
        totals: dict[Any, float] = {}
        for key, y, w in self.door.fetch(
            "counting the outcomes", render("aggregates/outcome_counts", **self.rows.context)
        ).iter_rows():
            totals[key] = totals.get(key, 0) + w * special.gammaln(y + 1)
        return totals

    def _sums(self, step: str, steps: str, sums: dict[str, str], width: int, keys: Mapping[str, Any]) -> pl.DataFrame:
        """A row of sums for each of `keys`, or one for all rows."""
        if self.door.database.in_process and width >= STREAMED_FROM and "h_1_2" in sums:
            return self._streamed(step, steps, sums, width, keys)
        names, most, parts = list(sums), self.door.database.most_columns, []
        for start in range(0, len(names), most):
            some = {name: sums[name] for name in names[start : start + most]}
            table = self.door.fetch(step, render("aggregates/sums", steps=steps, sums=some, by_site=bool(keys)))
            row_of = {key: row for row, key in enumerate(table["site"])}
            parts.append(table.drop("site")[[row_of[key] for key in keys.values()] or [0]])
        return pl.concat(parts, how="horizontal").cast(pl.Float64).fill_null(0)

    def _streamed(
        self, step: str, steps: str, sums: dict[str, str], width: int, keys: Mapping[str, Any]
    ) -> pl.DataFrame:
        row_of = {key: row for row, key in enumerate(keys.values())}
        products, vector = np.zeros((len(keys) or 1, width, width)), [f"z{j}" for j in range(width)]
        for batch in self.door.batches(
            step, f"{steps} SELECT site, h, {', '.join(vector)} FROM terms", 4_000_000 // width
        ):
            for (key,), part in batch.partition_by("site", as_dict=True).items() if keys else [((None,), batch)]:
                products[row_of.get(key, 0)] += cross_product(part[vector].to_numpy(), part["h"].to_numpy())
        i, j = np.triu_indices(width)
        crossed = pl.DataFrame(products[:, i, j], schema=list(cross_sums(width)), orient="row")
        others = {name: sql for name, sql in sums.items() if not name.startswith("h_")}
        return crossed.hstack(self._sums(step, steps, others, width, keys)) if others else crossed


def moments_from(table: pl.DataFrame, design: str, sites: Sequence[str], width: int) -> Moments:
    """From the rows that the moments' query returns."""
    near = table[[f"mean_{j}" for j in range(1, width)]].to_numpy()
    return Moments.from_products(
        design, sites, table["n"].to_numpy(), table["ll"].to_numpy(), near, _symmetric(table, width)
    )


def _symmetric(table: pl.DataFrame, width: int) -> Array:
    names = [name for name in table.columns if name.startswith("h_")]
    i, j = np.array([name.split("_")[1:] for name in names], int).reshape(-1, 2).T
    matrices = np.zeros((len(table), width, width))
    matrices[:, i, j] = matrices[:, j, i] = table[names].to_numpy().reshape(len(table), -1)
    return matrices


def _double(value: float) -> str:
    return f"CAST({number(value)} AS DOUBLE)"


def key_literal(key: Any) -> str:
    if isinstance(key, float):
        return _double(key)
    return text_literal(key) if isinstance(key, str) else f"DATE '{key}'" if hasattr(key, "year") else str(key)
