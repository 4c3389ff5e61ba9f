"""Count tables of categorical variables, in SQL."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from ..aggregates import Counts
from ..queries.rows import Rows
from ..queries.templates import render
from ..questions import AskCounts
from ..sources.door import Door
from .census import Census

_SETS = 60  # in one query; Spark takes 64 grouping columns at most


def count_tables(door: Door, rows: Rows, census: Census, question: AskCounts) -> Counts:
    cells, first = [], 0
    for variables in question.tables:
        shape = [len(rows.design.categories.get(name, ())) for name in variables]
        steps = [f"{rows.alias[name]} * {math.prod(shape[j + 1 :])}" for j, name in enumerate(variables)]
        cells.append(" + ".join([str(first), *steps]))
        first += math.prod(shape)
    counts, row_of = np.zeros((len(census.keys), first)), {key: k for k, key in enumerate(census.keys.values())}
    for start in range(0, len(cells), _SETS):
        found = door.fetch("counting", render("aggregates/counts", inputs=rows.inputs(), cells=cells[start : start + _SETS]))
        found = found.filter(pl.col("cell") >= 0)
        counts[[row_of[key] for key in found["site"]], found["cell"].to_list()] = found["n"].to_list()
    return Counts(rows.design.fingerprint, tuple(census.keys), counts, np.ones(len(counts)))


def patterns_query(rows: Rows, variables: Sequence[str]) -> str:
    return render("aggregates/patterns", inputs=rows.inputs(), variables=[rows.alias[name] for name in variables])
