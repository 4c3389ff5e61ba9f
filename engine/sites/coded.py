"""A frame's categorical columns as small integers, from which count tables are one pass each.

SQL compares every value with every level, once to check it and once to count it. A test holds the two ways equal.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from ..aggregates import Array, Counts
from ..questions import AskCounts
from ..study.design import Design
from ..study.model import Model, bin_labels, level_text
from .block import site_index
from .products import in_parallel
from .tables import table_shapes

_MOST_VALUES = 2_000


class CodedFrame:
    def __init__(self, frame: pl.DataFrame, model: Model) -> None:
        self.frame, self.model = frame, model
        names = [name for name in model.variables if name in frame]
        coded = in_parallel(lambda name: _coded(frame[name], model.bins.get(name)), names, frame.height * len(names))
        # For each variable that could be coded: its values' counts by their text, and each row's index among them.
        self.columns = {name: found for name, found in zip(names, coded) if found}

    def counted(self, name: str) -> dict[str, int]:
        return {value: n for value, n in self.columns[name][0] if value is not None and n}

    def within(self, design: Design) -> frozenset[str]:
        """The variables whose values are all spelled like their levels."""
        return frozenset(
            name for name in self.columns if set(self.counted(name)) <= set(design.categories.get(name, ()))
        )

    def tables(self, question: AskCounts, design: Design, keys: Mapping[str, Any]) -> Counts:
        """Missing values get a level of their own at the end, which is then cut off."""
        column = self.model.site
        site = site_index(self.frame[column], list(keys.values())) if column and column in self.frame else 0

        def levels_of(name: str) -> Array:
            code: dict[str | None, int] = {level: k for k, level in enumerate(design.categories[name])}
            values, index = self.columns[name]
            return np.array([code.get(value, len(code)) for value, _ in values], np.uint16).take(index)

        def table(variables: Sequence[str]) -> Array:
            [shape] = table_shapes(design, [variables])
            wider = [len(keys), *(size + 1 for size in shape)]
            cell = np.asarray(site, np.uint16 if math.prod(wider) < 2**16 else np.int64)
            for name, size in zip(variables, wider[1:]):
                cell = cell * size + codes[name]
            counts = np.bincount(cell, minlength=math.prod(wider)).reshape(wider)
            return np.asarray(counts[(slice(None), *map(slice, shape))].reshape(len(keys), -1))

        size = self.frame.height * len(self.columns)
        codes = dict(zip(self.columns, in_parallel(levels_of, list(self.columns), size)))
        cells = np.hstack(in_parallel(table, question.tables, size)).astype(float)
        return Counts(design.fingerprint, tuple(keys), cells, np.ones(len(keys)))


def _coded(values: pl.Series, cuts: Sequence[float] | None) -> tuple[list[tuple[str | None, int]], Array] | None:
    """None for a column that is left to SQL, which also words what is wrong with it."""
    labels: Sequence[Any]
    if cuts and values.dtype.is_numeric():
        numbers = values.cast(pl.Float64).to_numpy()
        labels, index = (
            [*bin_labels(cuts), None],
            np.where(np.isnan(numbers), len(cuts) + 1, np.searchsorted(cuts, numbers, side="right")),
        )
        if np.any(np.abs(numbers) >= 1e150):
            return None
    elif cuts:
        return None
    elif values.dtype in (pl.String, pl.Categorical, pl.Enum):
        # The first rows nearly always show every level, which saves a pass.
        for seen in (values.head(20_000), values):
            labels = seen.drop_nulls().unique().cast(pl.String).to_list()
            if len(labels) > _MOST_VALUES:
                return None
            listed = values if values.dtype == pl.Enum else values.cast(pl.Enum(labels), strict=False)
            if listed.null_count() == values.null_count():
                break
        labels = [*listed.dtype.categories, None]  # type: ignore[attr-defined]
        index = listed.to_physical().cast(pl.UInt16).fill_null(len(labels) - 1).to_numpy()
    elif values.dtype.is_integer() and values.count() and values.max() - values.min() < _MOST_VALUES:  # type: ignore[operator]
        labels = [*range(least := int(values.min()), int(values.max()) + 1), None]  # type: ignore[arg-type]
        index = (values.cast(pl.Int64) - least).fill_null(len(labels) - 1).to_numpy()
    else:
        return None
    counts = np.bincount(index, minlength=len(labels)).tolist()
    return [(None if label is None else level_text(label), n) for label, n in zip(labels, counts)], index
