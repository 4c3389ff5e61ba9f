"""Figures of results. They are drawn from masked results, and without pyplot's global state."""

import io
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from .regression import RATIOS
from .text import NOT_CONVERGED, inert

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#767676"
COLOURS = (BLUE, ORANGE, GREEN, RED, "#cc79a7", "#56b4e9", "#000000", GREY)
MOST_TERMS, MOST_NAMED, MOST_CURVES = 40, 40, 8


class Plot(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a figure of its own accord only once pyplot is loaded."""
        self.savefig(output := io.BytesIO(), format="png")
        return output.getvalue()


def draw(result: Any, kind: str) -> Figure:
    from .schematics import attrition, diagram

    drawers: dict[str, Callable[[Any], Figure]] = {
        f.__name__: f for f in (forest, sites, survival, weights, comparison, tuning, path, roc, attrition, diagram)
    }
    figure = drawers[kind](result)
    if not getattr(result, "converged", True):
        figure.suptitle(NOT_CONVERGED, color=RED, fontsize=10)
    return figure


def label(text: object, width: int = 28, lines: int = 2) -> str:
    """Users' text, wrapped, with its middle cut if need be, and never read as mathematics."""
    whole, room = inert(str(text)), width * lines
    short = whole if len(whole) <= room - 4 else f"{whole[: room // 2 - 3]}…{whole[3 - room // 2 :]}"
    return "\n".join(textwrap.wrap(short, width)).replace("$", r"\$")


def canvas(height: float = 3.8, panels: int = 1, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Plot(figsize=(7, height), layout="constrained")
    axes = list(figure.subplots(1, panels, squeeze=False, **options)[0])
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=9)
    return figure, axes


def forest(result: Any) -> Figure:
    table = result.coefficients.filter((pl.col("term") != "Intercept") | (pl.len() == 1))
    penalized = table["std_error"].is_null().all()
    shown = _largest(table.filter(pl.col("estimate") != 0) if penalized else table)
    figure, (axes,) = canvas(_height(shown["term"]))
    _intervals(axes, shown, result.family, 0, BLUE)
    _term_axis(axes, shown["term"], result.family, len(table), "penalized estimate" if penalized else "95% interval")
    return figure


def comparison(result: Any) -> Figure:
    table = result.coefficients.filter((pl.col("term") != "Intercept") | (pl.len() == 1))
    shown = _largest(table)
    local = shown.select("term").join(result.local_coefficients, on="term", how="left", maintain_order="left")
    figure, (axes,) = canvas(_height(shown["term"], 0.42) + 0.3)
    _intervals(axes, local, result.family, -0.17, ORANGE, "Local only")
    _intervals(axes, shown, result.family, 0.17, BLUE, "Integrated")
    _term_axis(axes, shown["term"], result.family, len(table), "95% interval")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def sites(result: Any) -> Figure:
    effects = result.random_effects.drop_nulls("estimate")
    terms = result.random_effects["term"].unique(maintain_order=True)[:4]
    order = effects.filter(term=terms[0]).sort("estimate", descending=True).select("site")
    named = len(order) <= MOST_NAMED
    figure, panels = canvas(_height(order["site"]) + 0.3 if named else 5, len(terms), sharey=True)
    for axes, term in zip(panels, terms):
        own = order.join(effects.filter(term=term), on="site", maintain_order="left")
        rank, margin = np.arange(len(own)), 1.96 * own["prediction_error"].to_numpy()
        axes.hlines(
            rank,
            own["estimate"] - margin,
            own["estimate"] + margin,
            color=BLUE,
            linewidth=1.5 if named else 0.5,
            alpha=1 if named else 0.4,
        )
        axes.plot(own["estimate"], rank, "o", color=BLUE, markersize=5 if named else 1.5)
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.set_title(label(term), fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(7 - len(terms)))
    panels[0].set_ylim(len(order) - 0.4, -0.6)
    if named:
        panels[0].set_yticks(range(len(order)), [label(site) for site in order["site"]])
    else:
        panels[0].set_ylabel(f"{len(order):,} sites, by rank")
    figure.supxlabel("Difference from the average site (95% interval)", fontsize=10)
    return figure


def survival(result: Any) -> Figure:
    figure, (axes,) = canvas()
    if (groups := getattr(result, "risk_groups", None)) is not None:
        curves = {
            f"{name[0]} risk": (part["time"], part["survival"])
            for name, part in groups.partition_by("group", as_dict=True).items()
        }
        title = "Kaplan-Meier, by thirds of the out-of-fold score"
    else:
        parts = sorted(result.baseline_hazard.partition_by("site", "stratum"), key=len, reverse=True)
        part, spread = parts[0], result.risk_spread
        # Where the middle of each third of a normal linear predictor lies.
        shifts = (
            {"low risk": -0.967 * spread, "middle risk": 0.0, "high risk": 0.967 * spread} if spread else {"all": 0.0}
        )
        curves = {
            name: (part["time"], (-part["cumulative_hazard"] * np.exp(shift)).exp()) for name, shift in shifts.items()
        }
        title = (
            "Predicted, by thirds of the linear predictor"
            + f" ({label(' '.join(filter(None, part.select('site', 'stratum').row(0))), 30, 1)})" * (len(parts) > 1)
        )
    for name, (time, value) in curves.items():
        axes.plot(time, value, color={"low risk": GREEN, "high risk": RED}.get(name, BLUE), label=name)
    axes.set(xlabel="Time", ylabel="Survival", ylim=(None, 1.005))
    axes.set_title(title, fontsize=10)
    axes.legend(frameon=False)
    return figure


def weights(result: Any) -> Figure:
    table = result.sites.filter(pl.col("site") != result.local).drop_nulls("p_value").sort("p_value")
    figure, (axes,) = canvas()
    p_values = table["p_value"].clip(1e-4)
    axes.scatter(p_values, table["weight"], color=BLUE, s=30 if len(table) < 50 else 8, zorder=3, clip_on=False)
    axes.axvline(0.05, color=GREY, linewidth=0.8, linestyle=":")
    placed: list[tuple[float, float]] = []
    for site, p_value, weight in zip(table["site"], p_values, table["weight"]) if len(table) <= 12 else ():
        height = weight + 0.03
        while any(abs(np.log10(p_value) - x) < 0.6 and abs(height - y) < 0.06 for x, y in placed):
            height += 0.06 if weight < 0.6 else -0.06
        placed.append((np.log10(p_value), height))
        axes.text(p_value, height, f" {label(site, 24, 1)} ", fontsize=8, ha="right" if p_value > 0.01 else "left")
    axes.set(
        xscale="log",
        xlim=(8e-5, 1.1),
        ylim=(-0.03, 1.1),
        ylabel="Weight",
        xlabel="p-value of the test against the local site",
    )
    axes.set_xticks([1e-4, 1e-3, 0.01, 0.05, 1], ["≤0.0001", "0.001", "0.01", "0.05", "1"])
    return figure


def tuning(result: Any) -> Figure:
    table, (figure, (axes,)) = result.cross_validation, canvas()
    if table["penalty"].n_unique() > 1:
        parts = table.partition_by("eta") if "eta" in table.columns else [table]
        best = sorted(parts, key=lambda part: part["loss"].min())[:MOST_CURVES]
        for part, colour in zip(best, COLOURS):
            axes.plot(
                part["penalty"],
                part["loss"],
                color=colour,
                label=f"eta {_eta_text(part['eta'][0])}" if len(parts) > 1 else None,
            )
        low, start = table["loss"].min(), best[0]["loss"][0]
        axes.set_ylim(low - 0.1 * (room := max(start - low, 2)), low + 2 * room)
        _penalty_axis(axes, result)
        if len(parts) > 1:
            figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    else:
        axes.plot(
            table["eta"].list.sum(), table["loss"], "o-" if len(result.eta) == 1 else "o", color=BLUE, markersize=4
        )
        _eta_axis(axes, result)
    axes.set_ylabel("Cross-validated loss")
    return figure


def path(result: Any) -> Figure:
    figure, (axes,) = canvas()
    steps = result.path.with_columns(x=pl.col("penalty") if result.penalty else pl.col("eta").list.sum())
    grid = steps.select(pl.col("x").unique().sort())
    named = _largest(result.coefficients.filter(pl.col("estimate") != 0), MOST_CURVES - 1)["term"].to_list()
    for (term,), part in list(
        steps.sort(pl.col("term").is_in(named), descending=True).partition_by("term", as_dict=True).items()
    )[:300]:
        line = grid.join(part.unique("x"), on="x", how="left", maintain_order="left")["estimate"].fill_null(0)
        style: dict[str, Any] = (
            {"color": COLOURS[named.index(term)], "label": label(term, 18), "zorder": 3}
            if term in named
            else {"color": "#bbbbbb", "linewidth": 0.6}
        )
        axes.plot(grid["x"], line, **style)
    (_penalty_axis if result.penalty else _eta_axis)(axes, result)
    axes.set_ylabel("Coefficient")
    if named:
        figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def roc(result: Any) -> Figure:
    figure, (axes,) = canvas(4.6)
    areas = dict(result.validation.select("design", "auc").iter_rows())
    for (design,), part in result.roc.partition_by("design", as_dict=True).items():
        style = {"SS": (GREY, ":"), "TT": (ORANGE, "--"), "ST": (GREEN, "-."), "TrST": (BLUE, "-")}[design]
        axes.plot(
            [0, *part["false_positive_rate"]],
            [0, *part["sensitivity"]],
            color=style[0],
            linestyle=style[1],
            label=f"{design}, AUC {areas[design]:.3f}",
        )
    axes.plot([0, 1], [0, 1], color="#cccccc", linewidth=0.8, zorder=0)
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", aspect="equal")
    axes.legend(frameon=False, loc="lower right")
    return figure


def _largest(table: pl.DataFrame, most: int = MOST_TERMS) -> pl.DataFrame:
    return table.filter(pl.coalesce("statistic", "estimate").abs().rank("ordinal", descending=True) <= most)


def _height(names: Sequence[str] | pl.Series, each: float = 0.3) -> float:
    return 1.0 + len(names) * max(each, 0.4 * any("\n" in label(name) for name in names))


def _intervals(
    axes: Axes, table: pl.DataFrame, family: str, nudge: float, colour: str, name: str | None = None
) -> None:
    low, middle, high = (table[column].to_numpy() for column in ("conf_low", "estimate", "conf_high"))
    if family in RATIOS:  # a separated term's interval would flatten all others
        low, middle, high = (np.exp(np.clip(values, -7, 7)) for values in (low, middle, high))
    rows = np.arange(len(table)) + nudge
    axes.hlines(rows, low, high, color=colour, linewidth=1.5)
    axes.plot(middle, rows, "s", color=colour, markersize=4.5, label=name)


def _term_axis(axes: Axes, terms: pl.Series, family: str, total: int, what: str) -> None:
    axes.set_yticks(range(len(terms)), [label(term) for term in terms])
    axes.set_ylim(len(terms) - 0.4, -0.6)
    axes.axvline(float(family in RATIOS), color=GREY, linewidth=0.8, zorder=0)
    if family in RATIOS:
        axes.set_xscale("log")
        decades = float(np.ptp(np.log10(axes.get_xlim())))
        axes.xaxis.set_major_locator(
            MaxNLocator(12, steps=[1, 2, 5, 10])
            if decades < 0.7
            else LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
        )
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    measure = RATIOS.get(family, "estimate").replace("_", " ").capitalize()
    axes.set_xlabel(f"{measure} ({what})" + f"; the {len(terms)} strongest of {total:,} terms" * (len(terms) < total))


def _penalty_axis(axes: Axes, result: Any) -> None:
    axes.set(xscale="log", xlabel="Penalty (dotted: chosen)")
    axes.axvline(result.penalty, color=GREY, linestyle=":")


def _eta_axis(axes: Axes, result: Any) -> None:
    axes.set_xscale("symlog", linthresh=0.01)
    axes.set(
        xlim=(0, None),
        xlabel=f"{'eta' if len(result.eta) == 1 else 'Sum of the etas'}, from internal only to external only "
        "(dotted: chosen)",
    )
    axes.axvline(sum(result.eta), color=GREY, linestyle=":")


def _eta_text(eta: Sequence[float]) -> str:
    return ", ".join(f"{value:g}" for value in eta)
