"""Count tables by site, as arrays."""

import math
from collections.abc import Sequence

import numpy as np

from .. import limits
from ..aggregates import Array, Counts
from ..study.design import Design

Tables = Sequence[Sequence[str]]  # each by its variables


def table_shapes(design: Design, tables: Tables) -> list[tuple[int, ...]]:
    shapes = [tuple(len(design.categories.get(name, ())) for name in variables) for variables in tables]
    for variables, shape in zip(tables, shapes):
        limits.TABLE_CELLS.check(math.prod(shape) if len(shape) < 40 else math.inf, f'The table of "{variables[-1]}"')
    return shapes


def split_tables(counts: Counts, design: Design, tables: Tables) -> list[Array]:
    """Each table with a first axis for the sites."""
    shapes = table_shapes(design, tables)
    parts = np.split(counts.cells, np.cumsum([math.prod(shape) for shape in shapes])[:-1], axis=1)
    return [part.reshape(len(counts.sites), *shape) for part, shape in zip(parts, shapes)]


def rounded(counts: Array, step: int) -> Array:
    return np.asarray(np.floor(counts / step + 0.5) * step)
