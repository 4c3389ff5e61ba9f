"""The report, and a result's form in a notebook: HTML that needs nothing else to open."""

import functools
import io
import math
import warnings
from importlib import resources
from typing import Any

import jinja2
import polars as pl
from markupsafe import Markup

from .base import Result, Section
from .text import MOST_ROWS, NOT_CONVERGED, cell_text

REPORT_ROWS, SITE_COLUMNS = 500, 8
CAPTIONS = {
    "forest": "Estimates",
    "sites": "Site effects",
    "survival": "Survival by risk group",
    "comparison": "Local beside integrated estimates",
    "weights": "Site weights against p-values",
    "tuning": "Tuning curve",
    "path": "Coefficient path",
    "diagram": "Selection diagram",
    "roc": "ROC curves",
}


def summary_html(result: Result) -> str:
    return _render("summary.html", result, sections=result.sections(), most=MOST_ROWS)


def report_html(result: Result) -> str:
    figures = {kind: _svg(result, kind) for kind in result.plot_kinds()}
    flow, patients = figures.pop("attrition", None), []
    if (attrition := getattr(result, "attrition", None)) is not None:
        patients.append(
            Section(
                "Attrition by site",
                _by_site(
                    attrition,
                    "step",
                    pl.col("n").map_elements(lambda n: cell_text("n", n), pl.String, skip_nulls=False),
                ),
                "Entries left after each rule.",
            )
        )
    if (dropped := getattr(result, "dropped", None)) is not None:
        patients.append(Section("Rows that lack a value", dropped))
    if (described := getattr(result, "characteristics", None)) is not None:
        text = pl.struct("mean", "sd", "is_share").map_elements(_mean_text, pl.String)
        patients.append(
            Section(
                "Characteristics by site",
                _by_site(described, "term", text),
                "Mean (standard deviation), or the percentage of rows.",
            )
        )
    captioned = {CAPTIONS[kind]: svg for kind, svg in figures.items()}
    return _render(
        "report.html",
        result,
        sections=result.sections(),
        figures=captioned,
        flow=flow,
        patients=patients,
        most=REPORT_ROWS,
    )


def _mean_text(cell: dict[str, Any]) -> str:
    mean, sd = cell["mean"], cell["sd"]
    if mean is None:
        return "masked"
    digits = min(max(1 - math.floor(math.log10(sd or 1)), 1), 8)
    return f"{mean:.1%}" if cell["is_share"] else f"{mean:.{digits}f} ({sd:.{digits}f})"


def _by_site(table: pl.DataFrame, label: str, text: pl.Expr) -> pl.DataFrame:
    """A column for each site, unless they are too many to fit a page."""
    long = table.select(site=" " + pl.col("site"), label=label, text=text).unique(
        ["site", "label"], maintain_order=True
    )
    if long["site"].n_unique() <= SITE_COLUMNS:
        return long.pivot("site", index="label", values="text").rename({"label": label})
    return long.with_columns(label=" " + pl.col("label")).pivot("label", index="site", values="text")


def _svg(result: Result, kind: str) -> Markup:
    import matplotlib

    from .plots import draw

    output = io.StringIO()
    with warnings.catch_warnings(), matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": kind}):
        warnings.filterwarnings("ignore", "Glyph")  # the browser supplies the fonts
        draw(result, kind).savefig(output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup(output.getvalue()[output.getvalue().index("<svg") :])  # matplotlib has escaped its text


def _render(template: str, result: Result, **values: Any) -> str:
    alarm = None if getattr(result, "converged", True) else NOT_CONVERGED
    return _environment().get_template(template).render(result=result, heading=result.heading(), alarm=alarm, **values)


@functools.cache
def _environment() -> jinja2.Environment:
    loader = jinja2.FunctionLoader(lambda name: resources.files(__package__).joinpath(name).read_text("utf-8"))
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals["cell_text"] = cell_text
    return environment
