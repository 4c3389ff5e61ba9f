"""Curves over time: their shareable form, and predictions and scores made from them."""

from typing import Any

import numpy as np
import polars as pl

from ..aggregates import Array
from ..errors import SMALL_COUNT, DataError, listing
from ..sites.block import Block, codes
from ..sites.likelihoods import CoxRows
from ..sites.new_rows import NewRows
from ..sites.pairs import pair_counts

KEYS = ("site", "stratum")


def stepped(curve: pl.DataFrame, keys: tuple[str, ...], value: str, start: float) -> pl.DataFrame:
    """A curve on round times, with at least five events from one step to the next, after a first row at `start`.

    `curve` is sorted, and `events` counts those so far. A curve with fewer than five is left out.
    """
    time, events = pl.col("time"), pl.col("events")
    first = pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift()) for key in keys)
    curve = curve.with_columns(curve=first.cum_sum()).filter(events.max().over("curve") >= SMALL_COUNT)
    span = pl.max_horizontal(time.max() - time.min(), time.max() / 1e6, 1e-12).over("curve")
    power = (span / 20).log10().floor()

    def rounded(steps: pl.Expr) -> pl.Expr:
        return pl.when(power < 0).then(steps / 10**-power).otherwise(steps * 10**power)

    cells = (time / 10**power - 1e-9).ceil()
    curve = curve.with_columns(time=rounded(cells), before=rounded(cells - 1).clip(0), total=events.max().over("curve"))
    opening = curve.filter(pl.col("curve").is_first_distinct()).with_columns(
        pl.lit(start).alias(value), time="before", events=events * 0
    )
    steps = curve.filter(pl.struct("curve", "time").is_last_distinct())
    kept, last = [], 0
    for so_far, total in steps.select("events", "total").iter_rows():
        kept.append(so_far == total or last + SMALL_COUNT <= so_far <= total - SMALL_COUNT)
        last = 0 if so_far == total else so_far if kept[-1] else last
    return (
        pl.concat([opening, steps.filter(pl.Series(kept, dtype=pl.Boolean))])
        .sort("curve", "events")
        .drop("curve", "before", "total")
    )


def kaplan_meier(changes: pl.DataFrame) -> pl.DataFrame | None:
    """Survival by risk group, on shareable steps, from the sites' events and changes of the risk set by time."""
    at_risk = pl.col("leaving").cum_sum(reverse=True)
    curves = (
        changes.group_by("group", "time")
        .sum()
        .sort("group", "time")
        .with_columns(
            survival=(1 - pl.when(pl.col("events") > 0).then(pl.col("failing") / at_risk).otherwise(0))
            .cum_prod()
            .clip(0)
            .over("group")
        )
    )
    curves = curves.filter(pl.col("events") > 0).select(
        "group", "time", "survival", pl.col("events").cum_sum().over("group").cast(pl.Int64)
    )
    steps = stepped(curves, ("group",), "survival", 1.0)
    return (
        steps.with_columns(pl.col("group").replace_strict({0: "low", 1: "middle", 2: "high"})) if len(steps) else None
    )


def cumulative_hazards(
    curves: pl.DataFrame | None, rows: NewRows, eta: Array, times: Array, *, exact: bool, site: str | None
) -> Array:
    """Each row's cumulative hazard at each time: (n, times). Between saved steps it is interpolated."""
    wanted = rows.values.select(
        site=pl.lit(site) if site else "site", stratum="stratum", row=pl.int_range(pl.len())
    ).filter(rows.usable)
    if curves is None or curves.is_empty():
        raise DataError(
            "This result holds no baseline hazard: one needs five events, and none travels by file. Use relative_risk."
        )
    index = (
        curves.with_row_index()
        .group_by(KEYS, maintain_order=True)
        .agg(start=pl.col("index").first(), end=pl.col("index").last() + 1)
    )
    found = wanted.join(index.with_row_index("curve"), on=KEYS, how="left")
    if len(lacking := found.filter(pl.col("curve").is_null())):
        raise DataError(
            f"There is no baseline hazard for {len(lacking.unique(KEYS))} of the sites or strata in this data. "
            "Name the sites as in the fit (by a column, or as {site: data}) and include the strata columns, "
            f"or borrow a site's baseline with baseline=, from {listing(curves['site'].unique().sort())}."
        )
    time, hazard, reference = (curves[name].to_numpy() for name in ("time", "cumulative_hazard", "linear_predictor"))
    used, which = np.unique(found["curve"].to_numpy(), return_inverse=True)
    baseline, spans = np.empty((len(used), len(times))), index.select("start", "end").to_numpy()[used]
    for k, (start, end) in enumerate(spans):
        if exact:
            baseline[k] = np.append(0, hazard[start:end])[
                np.searchsorted(time[start:end], times * (1 + 1e-12), side="right")
            ]
        else:
            baseline[k] = np.interp(times, time[start:end], hazard[start:end])
    result, row = np.zeros((len(eta), len(times))), found["row"].to_numpy()
    result[row] = baseline[which] * np.exp(np.minimum(eta[row] - reference[spans[:, 0]][which], 500))[:, None]
    return result


def ranking_scores(rows: NewRows, eta: Array, *, efron: bool) -> dict[str, Any]:
    """Concordance and the partial-likelihood deviance, within the new rows' own sites and strata."""
    stratum = codes(rows.values["site"].fill_null("") + "\0" + rows.values["stratum"])
    centred = eta - (np.bincount(stratum, eta) / np.bincount(stratum))[stratum]
    times: dict[str, Array] = {name: rows.column(name) for name in ("t_entry", "t_exit") if name in rows.values.columns}
    cox = CoxRows(
        Block(np.empty((len(eta), 0)), rows.column("y"), rows.column("w"), centred, stratum, stratum, True, times),
        efron,
    )
    return {
        "n": len(eta),
        "events": int(rows.column("y").sum()),
        "concordance": concordance(pair_counts(cox.sets, centred)),
        "deviance": -2 * float(cox.derivatives(np.zeros((1, 0)), 0)[0][0]),
    }


def concordance(pairs: Array) -> float | None:
    return float((pairs[0] + pairs[2] / 2) / pairs.sum()) if pairs.sum() > 0 else None


def brier_scores(time: Array, event: Array, w: Array, survival: Array, times: Array) -> Array:
    """Graf's score. Censoring is estimated by Kaplan-Meier, with an event counted before a censoring at its time."""
    distinct, index = np.unique(time, return_inverse=True)
    censored, leaving = np.bincount(index, w * (1 - event)), np.bincount(index, w)
    later = np.append(np.cumsum(leaving[::-1])[::-1][1:], 0)
    uncensored = np.append(1, np.cumprod(1 - censored / np.maximum(later + censored, 1e-300)))
    failed = w * event / np.maximum(uncensored[index], 1e-300)
    scores = [
        np.where((time > t) | ((time == t) & (event == 0)), w / max(still, 1e-300) * (1 - s) ** 2, failed * s**2).sum()
        for t, s, still in zip(times, survival.T, uncensored[np.searchsorted(distinct, times)])
    ]
    return np.asarray(np.array(scores) / w.sum())
