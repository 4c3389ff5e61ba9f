"""Answers for a local table that is too large for memory: its design is spilled once, and mapped a batch at a time.

An iterative fit passes over the rows a dozen times, and SQL would decode and join them in each pass.
"""

import functools
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ..adapters.duckdb import spill_folder
from ..aggregates import Array, Derivatives, Spread
from ..queries.rows import Rows
from ..queries.templates import render
from ..questions import AskDerivatives
from ..sources.door import Door
from .block import Block, design_matrix, site_index, stratum_names
from .block_sums import baseline_table, spread_by_site
from .census import Census
from .likelihoods import NOTHING, CoxRows, GlmRows, risk_set_means
from .products import cores, cross_product, group_sums, in_parallel, weighted_sums
from .risk_sets import BOUND, IMPOSSIBLE, Hazards, RiskSets, slots_of
from .sql_sums import SqlSums

BATCH_CELLS = 6_000_000
MOST_TIME_CELLS = 8_000_000  # event times by columns, whose sums must fit in memory


class UnsuitableError(Exception):
    """There is too little disk, or there are too many event times. SQL then takes the sums."""


class SpilledSums(SqlSums):
    """Takes the sums that a fit asks for again and again; SQL takes the others."""

    def __init__(self, door: Door, rows: Rows, census: Census) -> None:
        super().__init__(door, rows, census)
        self.cox, self.width = self.model.family == "cox", len(rows.design.columns)
        self.folder = door.database.cleanup.enter_context(spill_folder())
        if shutil.disk_usage(self.folder).free < 12 * census.n * (self.width + 5):
            raise UnsuitableError
        self.keys = ["site", *rows.strata]
        self.strata = (
            door.fetch(
                "listing the strata",
                f"WITH {rows.inputs()} SELECT DISTINCT {', '.join(self.keys)} FROM inputs WHERE state = 1",
            )
            if rows.strata
            else pl.DataFrame({"site": list(census.keys.values())})
        )
        self.site = site_index(self.strata["site"], list(census.keys.values()))
        if self.cox:
            self._list_events()
        # By stratum, over the columns, the offset, the outcome and the time: a value near the mean, and sums about it.
        self.near = np.full((len(self.strata), self.width + 3), np.nan)
        self.weight, self.sums, self.squares = (
            np.zeros(len(self.strata)),
            np.zeros_like(self.near),
            np.zeros_like(self.near),
        )
        direct = rows.inputs(rows.all_values)
        batches = door.batches(
            "spilling the design",
            f"WITH {direct} SELECT * FROM inputs WHERE state = 1",
            BATCH_CELLS // (self.width + 4),
        )
        self.files = [self._spill(batch, Path(self.folder, str(k))) for k, batch in enumerate(batches)]

    def spread(self) -> Spread:
        rest = self.sums / self.weight[:, None]
        wanted = [*range(self.width), self.width + 1, self.width + 2 * self.cox]
        means, squares = (self.near + rest)[:, wanted], np.maximum(self.squares - self.sums * rest, 0)[:, wanted]
        return spread_by_site(self.design, tuple(self.census.keys), self.site, self.weight, means, squares)

    def derivatives(self, question: AskDerivatives) -> Derivatives:
        at, order = question.at, question.order
        if question.sites or question.time_power or question.martingale or len(at) > 1:
            return super().derivatives(question)
        if not self.cox:
            change = np.eye(self.width + 1)
            change[0, 1:] = self.near[0, : self.width] - question.centre
            sums = self._summed(lambda block, _: GlmRows(block, self.model.family).derivatives(at @ change.T, order))
            return Derivatives(self.design, at, *sums).through(change, at)
        hazards, observed, column_sums = self._hazards(at, order)

        def exposed(block: Block, sets: RiskSets) -> tuple[Array, ...]:
            expected = sets.expected(replace(hazards, r=sets.risks(CoxRows(block, False).predictor(at))))
            score = weighted_sums(block.x, (block.w * block.y)[:, None] - expected)
            return score, cross_product(block.x, expected[:, 0])[None] if order == 2 else NOTHING

        score, information = self._summed(exposed) if order else (NOTHING, NOTHING)
        for vectors, weights in risk_set_means(hazards, *column_sums) if order == 2 else ():
            information = information - cross_product(vectors[:, 0], weights[:, 0])
        return Derivatives(self.design, at, observed - hazards.logs, score, information)

    def baseline(self, at: Array) -> pl.DataFrame:
        mean, point = self.sums[:, :-2] / self.weight[:, None], np.append(at, 1)
        names = pl.DataFrame(
            {"site": np.array(list(self.census.keys))[self.site], "stratum": stratum_names(self.rows, self.strata)}
        )
        names = names.with_columns(linear_predictor=(self.near[:, :-2] + mean) @ point, scale=np.exp(mean @ point))
        table = baseline_table(self.sets, self._hazards(at[None], 0)[0], names[np.unique(self.events.stratum)])
        return table.with_columns(pl.col("cumulative_hazard") * pl.col("scale")).drop("scale")

    def _hazards(self, at: Array, order: int) -> tuple[Hazards, Array, list[Array]]:
        """Sums over risk sets add up over batches."""

        def summed(block: Block, sets: RiskSets) -> tuple[Array, ...]:
            eta = CoxRows(block, False).predictor(at)
            r, observed = (
                sets.risks(eta),
                (block.w * block.y) @ eta if eta.max(initial=0) <= BOUND else np.array([IMPOSSIBLE]),
            )
            return observed, *sets.risk_sums(r), *(sets.column_sums(r, block.x) if order == 2 else ())

        observed, at_risk, failing, *column_sums = self._summed(summed)
        return self.sets.hazards_of(NOTHING, at_risk, failing, curvature=order == 2), observed, column_sums

    def _summed(self, work: Callable[[Block, Any], tuple[Array, ...]]) -> tuple[Array, ...]:
        def on_file(path: Path) -> tuple[Array, ...]:
            x, y, w, shift, *slots = (np.load(file, mmap_mode="r").view(np.ndarray) for file in sorted(path.iterdir()))
            block = Block(x, y, w, shift, NOTHING, NOTHING, weighted=True)
            return work(block, self.sets.for_rows(y > 0, w, *slots) if self.cox else None)

        def added(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, ...]:
            return tuple(map(np.add, first, second))

        shares = [self.files[k :: min(cores(), 4)] for k in range(min(cores(), 4, len(self.files)))]
        return functools.reduce(
            added, in_parallel(lambda paths: functools.reduce(added, map(on_file, paths)), shares, BATCH_CELLS)
        )

    def _list_events(self) -> None:
        most = MOST_TIME_CELLS // (self.width + 4)
        found = self.door.fetch(
            "listing the event times", render("aggregates/event_times", **self.rows.context, keys=self.keys, most=most)
        )
        if not 0 < len(found) < most:
            raise UnsuitableError
        stratum, ones = self._stratum_of(found), np.ones(len(found))
        self.events = Block(
            NOTHING, ones, found["w"].to_numpy(), ones, stratum, stratum, True, {"t_exit": found["t_exit"].to_numpy()}
        )
        self.sets = RiskSets(self.events, efron=self.model.ties == "efron", deaths=found["deaths"].to_numpy())

    def _stratum_of(self, rows: pl.DataFrame) -> Array:
        if not self.rows.strata:
            return site_index(rows["site"], list(self.census.keys.values()))
        return (
            rows.select(self.keys)
            .join(self.strata.with_row_index(), on=self.keys, maintain_order="left")["index"]
            .to_numpy()
        )

    def _spill(self, batch: pl.DataFrame, path: Path) -> Path:
        stratum, count, n = self._stratum_of(batch), len(self.strata), len(batch)
        x, w = design_matrix(self.rows, batch), batch["w"].to_numpy() if "w" in batch else np.ones(n)
        shift = sum((batch[alias].to_numpy() for alias in self.rows.roles if alias.startswith("o")), np.zeros(n))
        more = np.column_stack([shift, batch["y"].to_numpy(), batch["t_exit"].to_numpy() if self.cox else shift])
        weight = np.bincount(stratum, w, count)
        if (new := np.isnan(self.near[:, 0]) & ((weight > 0) | (not self.cox))).any():
            sums = np.hstack([group_sums(stratum, count, w, part) for part in (x, more)])
            self.near[new] = sums[new] / weight[new, None] if self.cox else sums.sum(axis=0) / weight.sum()
        self.weight += weight
        for part, columns in ((x, slice(-3)), (more, slice(-3, None))):
            part -= self.near[:, columns].take(stratum, axis=0) if self.cox else self.near[0, columns]
            self.sums[:, columns] += group_sums(stratum, count, w, part)
            self.squares[:, columns] += group_sums(stratum, count, w, part * part)
        arrays = [x, batch["y"].to_numpy(), w, more[:, 0] if self.cox else shift]
        if self.cox:
            # A stratum without events has no slots, and adds nothing.
            informs = np.bincount(self.events.stratum, minlength=count)[stratum] > 0
            arrays = [
                *(arrays if informs.all() else [a[informs] for a in arrays]),
                *self._slots(batch.filter(informs), stratum[informs]),
            ]
        path.mkdir()
        for k, array in enumerate(arrays):
            np.save(path / str(k), array)
        return path

    def _slots(self, batch: pl.DataFrame, stratum: Array) -> list[Array]:
        """Slots follow from the events alone, so the batch's rows get theirs by being ranked among all events."""
        events, first = self.events, len(self.events)
        times = {
            name: np.append(events.extra["t_exit"] * (name == "t_exit"), batch[name])
            for name in ("t_exit", "t_entry")
            if name in batch
        }
        both = replace(
            events, y=np.append(events.y, batch["y"]), stratum=np.append(events.stratum, stratum), extra=times
        )
        exit_, entry, starts = slots_of(both)
        if starts[-1] != self.sets.size:  # rounding noise has joined two event times through a third time
            raise UnsuitableError
        return [slots[first:] for slots in (exit_, entry) if slots is not None]
