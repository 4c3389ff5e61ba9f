"""Figures made of boxes and arrows: the selection diagram and the attrition flow."""

from typing import Any

import networkx as nx
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.text import Text

from .plots import GREY, canvas, label
from .text import cell_text

FILLS = {"source": "#cfe6f5", "target": "#fbe3b0", "experiment": "#c5eadc", "none": "#f6c9b3", "": "#f0f0f0"}


def diagram(result: Any) -> Figure:
    graph: nx.DiGraph[str] = nx.DiGraph(result.diagram.arcs)
    graph.add_nodes_from(result.diagram.variables)
    layers = [result.diagram.ordered(layer) for layer in nx.topological_generations(graph)]
    widest = max(map(len, layers))
    places: dict[str, tuple[float, float]] = {}
    for depth, layer in enumerate(layers):  # under its parents, so that few arcs cross
        beneath = sorted(
            layer, key=lambda name: np.mean([places[parent][0] for parent in graph.predecessors(name)] or [0])
        )
        stagger = 0.13 * (-1) ** depth / len(layer) * (len(layers) > 2)
        places |= {name: ((k + 0.5) / len(layer) + stagger, -depth) for k, name in enumerate(beneath)}

    figure, (axes,) = canvas(min(0.9 + 0.95 * len(layers), 11))
    axes.set(xlim=(-0.08, 1.08), ylim=(0.6 - len(layers), 0.6))
    axes.axis("off")
    origins, size = _origins(result), 9.5 if widest <= 5 else max(48 / widest, 4)
    boxes = {
        name: _box(axes, place, label(name, 15, 3), FILLS[origins.get(name, "")], size)
        for name, place in places.items()
    }
    for tail, head in result.diagram.arcs:
        _arrow(
            axes,
            boxes[tail],
            boxes[head],
            "-|>",
            np.copysign(0.3, 1 - places[tail][0] - places[head][0]) * (places[tail][1] - places[head][1] > 1),
        )
    for first, second in result.diagram.confounded:
        _arrow(axes, boxes[first], boxes[second], "<|-|>", -0.45, linestyle="--")
    for name in result.differs:
        side = 1 if places[name][0] > 0.5 else -1  # outwards, where no arc runs
        marker = axes.annotate(
            "S",
            (0.5 + side / 2, 0.5),
            (side * 2.8 * size, 0),
            xycoords=boxes[name],
            textcoords="offset points",
            color="white",
            fontsize=size - 2,
            ha="center",
            va="center",
            bbox={"boxstyle": "square,pad=0.25", "color": "black"},
        )
        axes.annotate(
            "",
            (0.5, 0.5),
            (0.5, 0.5),
            xycoords=boxes[name],
            textcoords=marker,
            arrowprops={
                "arrowstyle": "-|>",
                "color": "black",
                "patchA": marker.get_bbox_patch(),
                "patchB": boxes[name].get_bbox_patch(),
                "shrinkB": 0,
            },
        )
    words = {
        "source": "from the source",
        "target": "from the target",
        "experiment": "from a source experiment",
        "none": "not transportable",
    }
    keys = [
        Patch(facecolor=FILLS[origin], edgecolor=GREY, label=text)
        for origin, text in words.items()
        if origin in origins.values()
    ]
    figure.legend(
        handles=keys + [Patch(color="black", label="S: differs")] * bool(result.differs),
        loc="outside lower center",
        ncols=4,
        frameon=False,
        fontsize=9,
    )
    return figure


def attrition(result: Any) -> Figure:
    """All sites together. Where one site's count is masked so is the sum, which would give it away."""

    def total(name: str) -> pl.Expr:
        return pl.when(pl.col(name).null_count() == 0).then(pl.col(name).sum()).alias(name)

    steps = result.attrition.group_by("step", maintain_order=True).agg(total("n"), total("dropped")).rows()
    if result.n != steps[-1][1]:
        lost = None if None in (result.n, steps[-1][1]) else steps[-1][1] - result.n
        steps.append(("With all that the model needs", result.n, lost))
    figure, (axes,) = canvas(0.2 + 0.72 * len(steps))
    axes.set(xlim=(0, 1), ylim=(0.5 - len(steps), 0.5))
    axes.axis("off")
    boxes = [
        _box(axes, (0.42, -k), f"{label(step, 62, 1)}\n{cell_text('n', n)}", FILLS["source"], 9)
        for k, (step, n, _) in enumerate(steps)
    ]
    for k, (_, _, dropped) in enumerate(steps[1:]):
        _arrow(axes, boxes[k], boxes[k + 1], "-|>", 0)
        axes.text(
            0.44,
            -k - 0.5,
            f"{cell_text('n', dropped)} left out" if dropped else "",
            fontsize=8,
            color=GREY,
            va="center",
        )
    return figure


def _origins(result: Any) -> dict[str, str]:
    if hasattr(result, "shifts"):
        return dict(result.shifts.select("variable", "taken_from").iter_rows())
    origins = result.factors.select(
        "variables",
        pl.col("data").str.extract("(experiment|^target|^none|source observations)").str.split(" ").list.first(),
    )
    return {name: origin for names, origin in origins.iter_rows() for name in names}


def _box(axes: Axes, place: tuple[float, float], text: str, fill: str, size: float) -> Text:
    return axes.text(
        *place,
        text,
        ha="center",
        va="center",
        fontsize=size,
        bbox={"boxstyle": "round,pad=0.4", "facecolor": fill, "edgecolor": GREY},
    )


def _arrow(axes: Axes, tail: Text, head: Text, style: str, bend: float, **options: Any) -> None:
    ends = {"patchA": tail.get_bbox_patch(), "patchB": head.get_bbox_patch()}
    line = {"arrowstyle": style, "color": "#444444", "connectionstyle": f"arc3,rad={bend}", **ends, **options}
    axes.annotate("", head.get_position(), tail.get_position(), arrowprops=line)
