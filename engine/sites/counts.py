"""Count tables of categorical variables, in SQL."""

import math

import numpy as np
import polars as pl

from ..aggregates import Counts
from ..queries.rows import Rows
from ..queries.templates import render
from ..questions import AskCounts
from ..sources.door import Door
from .census import Census
from .tables import table_shapes


def count_tables(door: Door, rows: Rows, census: Census, question: AskCounts, *, people: bool = False) -> Counts:
    cells, first = [], 0
    for variables, shape in zip(question.tables, table_shapes(rows.design, question.tables)):
        steps = [f"{rows.alias[name]} * {math.prod(shape[j + 1 :])}" for j, name in enumerate(variables)]
        cells.append(" + ".join([str(first), *steps]))
        first += math.prod(shape)
    counts, row_of = np.zeros((len(census.keys), first)), {key: k for k, key in enumerate(census.keys.values())}
    for start in range(0, len(cells), each := door.database.most_groupings):
        found = door.fetch(
            "counting",
            render("aggregates/counts", inputs=rows.inputs(), cells=cells[start : start + each], people=people),
        )
        found = found.filter(pl.col("cell") >= 0)
        counts[[row_of[key] for key in found["site"]], found["cell"].to_list()] = found["n"].to_list()
    return Counts(rows.design.fingerprint, tuple(census.keys), counts, np.ones(len(counts)))


def patterns_query(rows: Rows) -> str:
    return render("aggregates/patterns", inputs=rows.inputs(), variables=list(rows.alias.values()))


def patterns_from(table: pl.DataFrame, sites: pl.Series, variables: int) -> pl.DataFrame:
    """From the rows of that query: site, each variable's level code (-1 if missing), and n."""
    return table.select(
        sites.alias("site"),
        *(pl.col(f"v{j}").cast(pl.Int16).fill_null(-1) for j in range(variables)),
        pl.col("n").cast(pl.Float64),
    )
