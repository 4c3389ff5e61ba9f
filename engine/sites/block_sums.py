"""Answers from a block in memory. sql_sums.py takes the same sums in the database."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from ..aggregates import Array, Derivatives, Moments, Spread, Total
from ..questions import NO_FOLD, AskDerivatives, AskFolds, AskMeat, AskPairs, AskSparse
from ..study.design import Design
from .block import Block
from .folds import assign_folds
from .likelihoods import NOTHING, CoxRows, GlmRows
from .pairs import pair_counts
from .products import by_group, by_shares, group_sums, in_parallel, members, pieces
from .risk_sets import Hazards, RiskSets

_AT_ONCE = 400_000  # rows times points in one evaluation, which then stays in the cache


class BlockSums:
    def __init__(self, design: Design, block: Block, sites: Sequence[str], strata: Sequence[tuple[int, str]]) -> None:
        self.design, self.model, self.sites, self.strata = design, design.model, tuple(sites), strata
        self._parts: dict[tuple[str, int], CoxRows | GlmRows | None] = {}
        self._narrow: dict[int, tuple[bytes, Array]] = {}  # by fold, the columns that were last asked about
        self.block = block
        if self.model.family != "gaussian":
            self._spread = self._centre()

    def moments(self) -> Moments:
        block, width = self.block, self.block.x.shape[1] + 2
        outcome, count = block.y - block.shift, len(self.sites)
        near, products = np.empty((count, width - 1)), np.zeros((count, width, width))
        for k, rows in enumerate(self._site_rows):
            some = rows[:: 1 + len(rows) // 200]
            near[k] = block.w[some] @ np.column_stack([block.x[some], outcome[some]]) / block.w[some].sum()

        def crossed(task: tuple[int, Array]) -> Array:
            k, rows = task
            z = np.empty((len(rows), width))
            z[:, 0], z[:, -1] = 1, outcome.take(rows) - near[k, -1]
            np.subtract(block.x.take(rows, axis=0), near[k, :-1], out=z[:, 1:-1])
            if block.weighted:
                z *= np.sqrt(block.w.take(rows))[:, None]
            return np.asarray(z.T @ z)

        tasks = [
            (k, rows[piece])
            for k, rows in enumerate(self._site_rows)
            for piece in pieces(slice(0, len(rows)), width // 2)
        ]
        for start in range(0, len(tasks), 256):
            some_tasks = tasks[start : start + 256]
            for (k, _), product in zip(
                some_tasks, in_parallel(crossed, some_tasks, sum(len(r) for _, r in some_tasks) * width)
            ):
                products[k] += product
        log_weight = np.bincount(block.site, np.log(block.w), count) if block.weighted else np.zeros(count)
        n = np.array([len(rows) for rows in self._site_rows], float)
        return Moments.from_products(self.design.fingerprint, self.sites, n, log_weight, near, products)

    def spread(self) -> Spread:
        return self._spread

    def derivatives(self, question: AskDerivatives) -> Derivatives:
        at, (m, q) = question.at, question.at.shape
        value, score = np.zeros(m), np.zeros((m, q)) if question.order else NOTHING
        information = np.zeros((m, q, q)) if question.order == 2 else NOTHING
        change = np.eye(q)
        if self.model.family != "cox":  # from the question's intercept to the block's
            change[0, 1:] = self.centre - np.array(question.centre)
        points: dict[tuple[str, int], list[int]] = {}
        for i in range(m):
            site = ("site", self._site_index[question.sites[i]]) if question.sites else None
            points.setdefault(site or ("without", question.folds[i] if question.folds else NO_FOLD), []).append(i)
        for key, asked in points.items():
            if (rows := self.part(*key)) is None:
                continue
            for batch in np.array_split(
                asked, min(len(asked), 1 + len(asked) * len(rows.block) * (1 + question.order // 2) // _AT_ONCE)
            ):
                if isinstance(rows, CoxRows):
                    sums = rows.derivatives(
                        at[batch],
                        question.order,
                        time_power=question.time_power,
                        time_centre=question.time_centre,
                        martingale=question.martingale,
                    )
                else:
                    sums = rows.derivatives(at[batch] @ change.T, question.order)
                for whole, part in zip((value, score, information)[: question.order + 1], sums):
                    whole[batch] = part
        found = Derivatives(self.design.fingerprint, at, value, score, information)
        return found if self.model.family == "cox" else found.through(change, at)

    def sparse(self, question: AskSparse) -> Derivatives:
        rows, key = self.part("without", question.fold), question.columns.tobytes()
        if not isinstance(rows, CoxRows):
            m, k = len(question.at), len(self.design.columns) if question.everywhere else len(question.columns)
            shapes = [(m,), (m, k), (m, k) if question.everywhere else (m, k, k)]
            return Derivatives(
                self.design.fingerprint,
                question.at,
                *(np.zeros(s if i <= question.order else 0) for i, s in enumerate(shapes)),
            )
        known, x = self._narrow.get(question.fold, (None, NOTHING))
        if known != key:
            self._narrow[question.fold] = _, x = key, rows.block.x.take(question.columns, axis=1)
        sums = (
            rows.everywhere(question.at, x, question.order)
            if question.everywhere
            else rows.derivatives(question.at, question.order, x)
        )
        return Derivatives(self.design.fingerprint, question.at, *sums)

    def meat(self, question: AskMeat) -> Total:
        return Total(self.design.fingerprint, self.cox().meat(question.at, question.shares))

    def pairs(self, question: AskPairs) -> Total:
        counts = np.zeros((len(question.at), 3))
        for i, point in enumerate(question.at):
            rows = self.part("only", question.folds[i]) if question.folds else self.cox()
            if isinstance(rows, CoxRows):
                x = None if question.columns is None else rows.block.x[:, list(question.columns)]
                counts[i] = pair_counts(rows.sets, rows.predictor(point[None], x)[:, 0])
        return Total(self.design.fingerprint, counts)

    def fold_sums(self, question: AskFolds) -> Total:
        block, count = self.block, self.design.fold_count
        sums = [np.bincount(self.folds, block.w, count), np.bincount(self.folds, block.y, count)]
        if question.centre:
            x, by_fold = block.x + (self.centre - question.centre)[block.stratum], by_group(self.folds, count, block.w)
            sums += [by_fold @ x, by_fold @ np.square(x, out=x)]
        return Total(self.design.fingerprint, np.column_stack(sums))

    def risk_groups(self, at: Array, columns: Array) -> pl.DataFrame:
        """Events and changes of the risk set by time, in each site's thirds by the score of each fold's row of `at`."""
        block = self.block
        score = np.einsum("np,np->n", block.x[:, columns], at[self.folds]) + block.shift
        rank = (pl.col("score").round(10).rank("average") - 0.5) / pl.len()
        rows = pl.DataFrame({"site": block.site, "score": score, "w": block.w, "events": block.y, **block.extra})
        rows = rows.with_columns(group=(3 * rank).over("site").floor().cast(pl.Int64))
        changes = [rows.select("group", "events", time="t_exit", failing=pl.col("w") * pl.col("events"), leaving="w")]
        if "t_entry" in block.extra:
            changes.append(rows.select("group", events=0.0, time="t_entry", failing=0.0, leaving=-pl.col("w")))
        return pl.concat(changes).group_by("group", "time").sum()

    def baseline(self, at: Array) -> pl.DataFrame:
        rows, (site, stratum) = self.cox(), zip(*self.strata)
        names = {"site": pl.Series(self.sites).gather(list(site)), "stratum": stratum}
        strata = pl.DataFrame(names | {"linear_predictor": self.centre @ at + self.shift_centre})
        return baseline_table(rows.sets, rows.sets.hazards(rows.predictor(at[None]), curvature=False), strata)

    def cox(self) -> CoxRows:
        rows = self.part("without", NO_FOLD)
        assert isinstance(rows, CoxRows)
        return rows

    def part(self, kind: str, index: int) -> CoxRows | GlmRows | None:
        """The rows of one "site", those "without" a fold, or those "only" in it. None if there are none."""
        if (kind, index) not in self._parts:
            block = self.block
            if kind == "site" and len(self.sites) > 1:
                block = block.take(self._site_rows[index])
            elif kind != "site" and index != NO_FOLD:
                block = block.take(np.flatnonzero((self.folds == index) == (kind == "only")))
            family = self.model.family
            rows = CoxRows(block, self.model.ties == "efron") if family == "cox" else GlmRows(block, family)
            self._parts[kind, index] = rows if len(block) else None
        return self._parts[kind, index]

    @cached_property
    def folds(self) -> Array:
        if isinstance(self.model.folds, int):
            return assign_folds(self.block, self.model.folds, self.model.seed, len(self.model.scores))
        return self.block.extra["fold"]

    @cached_property
    def _site_rows(self) -> list[Array]:
        return members(self.block.site, len(self.sites))

    @cached_property
    def _site_index(self) -> dict[str, int]:
        return {site: k for k, site in enumerate(self.sites)}

    def _centre(self) -> Spread:
        """Centre the block in place: a Cox model's within strata, any other's as a whole. Gives its spread."""
        block, cox = self.block, self.model.family == "cox"
        group, count = (block.stratum, len(self.strata)) if cox else (block.site, len(self.sites))
        last = np.column_stack([block.y, block.extra["t_exit"] if cox else block.shift])
        totals = by_group(group, count, block.w)
        weight = np.bincount(group, block.w, count)
        means = np.hstack([group_sums(group, count, block.w, block.x), totals @ last]) / weight[:, None]
        self.centre = np.ascontiguousarray(means[:, :-2]) if cox else weight @ means[:, :-2] / weight.sum()
        own = np.ascontiguousarray(means[:, :-2])

        def centred(rows: slice) -> Array:
            total = np.zeros(own.shape)
            for piece in pieces(rows, own.shape[1] // (4 + count // 250)):
                deviations = block.x[piece] - own.take(group[piece], axis=0)
                block.x[piece] = deviations if cox else block.x[piece] - self.centre
                total += by_group(group[piece], count, block.w[piece]) @ np.square(deviations, out=deviations)
            return total

        squares = np.hstack(
            [
                np.sum(by_shares(centred, *block.x.shape), axis=0),
                totals @ (last - means[:, -2:].take(group, axis=0)) ** 2,
            ]
        )
        if cox:
            self.shift_centre = totals @ block.shift / weight
            self.block = replace(block, shift=block.shift - self.shift_centre.take(group))
        return spread_by_site(
            self.design.fingerprint, self.sites, np.array([k for k, _ in self.strata]), weight, means, squares
        )


def spread_by_site(
    design: str, sites: tuple[str, ...], site: Array, weight: Array, means: Array, squares: Array
) -> Spread:
    """From that of each stratum."""
    to_sites, total = by_group(site, len(sites), weight), np.bincount(site, weight)
    pooled = to_sites @ means / total[:, None]
    return Spread(design, sites, total, pooled, to_sites @ ((means - pooled[site]) ** 2 + squares / weight[:, None]))


def baseline_table(sets: RiskSets, hazards: Hazards, strata: pl.DataFrame) -> pl.DataFrame:
    """A row for each event time, with its stratum's row of `strata`."""
    slots = np.flatnonzero(sets.deaths)
    curve = {
        "time": sets.time,
        "cumulative_hazard": sets.running(hazards.a0)[:, 0],
        "events": sets.running(sets.deaths.copy()),
    }
    own = strata[np.searchsorted(sets.starts, slots, side="right") - 1]
    return own.select(
        "site",
        "stratum",
        *(pl.Series(name, values[slots]) for name, values in curve.items()),
        pl.exclude("site", "stratum"),
    )
