"""Risk-set sums of a block; sql/aggregates/risk_sets.sql takes the same ones.

Each stratum has a slot for each of its event times, after a first slot that has no event. A row is at risk in the
slots after its `entry` up to its `exit`, so rows are summed by slot and never sorted.
"""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ..aggregates import Array
from ..queries.rows import TIED
from .block import Block
from .products import by_group, group_sums

BOUND = 200.0  # on the linear predictor, within exp()
IMPOSSIBLE = -1e200  # the log-likelihood past that bound, which makes the solver step back
_SHORT = 64  # slots


@dataclass(frozen=True)
class Hazards:
    """At m points. Rows are (n, m) and slots (T, m); the names are those of risk_sets.sql."""

    r: Array
    at_risk: Array
    logs: Array  # (m,), summed over slots
    a0: Array
    a1: Array
    b0: Array
    b1: Array
    b2: Array


class RiskSets:
    def __init__(self, block: Block, *, efron: bool, deaths: Array | None = None) -> None:
        """With `deaths`, each row of the block stands for that many events."""
        self.event, self.w = block.y > 0, block.w
        self.exit, self.entry, self.starts = slots_of(block)
        self.size = int(self.starts[-1])
        slots = self.exit[self.event]
        self.deaths = np.bincount(slots, deaths, self.size).astype(np.int64)
        self.death_weight = np.bincount(slots, block.w[self.event], self.size)
        self.time = np.zeros(self.size)
        self.time[slots] = block.extra["t_exit"][self.event]
        self.tied = efron and self.deaths.max() > 1
        # One denominator for each slot with events or, in Efron's form, for each event.
        repeats = self.deaths if self.tied else np.minimum(self.deaths, 1)
        self.tick = np.repeat(np.arange(self.size, dtype=np.int32), repeats)
        self.fraction = ((np.arange(len(self.tick)) - (np.cumsum(repeats) - repeats)[self.tick]) / repeats[self.tick])[
            :, None
        ]
        self.mass = self.death_weight[self.tick] / repeats[self.tick]

    def for_rows(self, event: Array, w: Array, exit_: Array, entry: Array | None = None) -> "RiskSets":
        """The same slots, for a batch of the rows."""
        part = copy.copy(self)
        part.event, part.w, part.exit, part.entry = event, w, exit_, entry
        for of_other_rows in ("cell", "_by_cell", "_by_entry"):
            part.__dict__.pop(of_other_rows, None)
        return part

    def risks(self, eta: Array) -> Array:
        r = np.exp(np.clip(eta, -BOUND, BOUND) if max(eta.max(initial=0), -eta.min(initial=0)) > BOUND else eta)
        r *= self.w[:, None]
        return np.asarray(r)

    def risk_sums(self, r: Array) -> tuple[Array, Array]:
        """Σ r over each risk set and, with ties, over its failing rows: (T, m)."""
        return self._split(self._by_cell @ r, None if self._by_entry is None else self._by_entry @ r)

    def hazards(self, eta: Array, *, curvature: bool) -> Hazards:
        r = self.risks(eta)
        return self.hazards_of(r, *self.risk_sums(r), curvature=curvature)

    def hazards_of(self, r: Array, at_risk: Array, failing: Array, *, curvature: bool) -> Hazards:
        total = at_risk[self.tick] - self.fraction * failing[self.tick] if self.tied else at_risk[self.tick]
        inverse = 1 / np.maximum(total, 1e-100, out=total)

        def summed(values: Array, power: int, wanted: bool) -> Array:
            if not wanted or (power and not self.tied):
                return np.zeros((self.size, 1))
            return np.asarray(self._by_tick @ (values * self.fraction**power if power else values))

        squares = inverse**2 if curvature else inverse
        a, b = [summed(inverse, k, True) for k in range(2)], [summed(squares, k, curvature) for k in range(3)]
        return Hazards(r, at_risk, self.mass @ np.log(total), *a, *b)

    def expected(self, hazards: Hazards, emphasis: Array | float = 1.0) -> Array:
        """Each row's expected number of events, D: (n, m)."""
        return np.asarray(hazards.r * self.accrued(hazards.a0 * emphasis, hazards.a1 * emphasis))

    def accrued(self, jumps: Array, spared: Array | None = None) -> Array:
        """For each row, the sum of `jumps` over the slots where it is at risk, less `spared` where it fails."""
        cumulative = self.running(np.array(jumps))
        if self.tied and spared is not None:
            total = np.concatenate([cumulative, cumulative - spared]).take(self.cell, axis=0)
        else:
            total = cumulative.take(self.exit, axis=0)
        return np.asarray(total if self.entry is None else total - cumulative.take(self.entry, axis=0))

    def column_sums(self, r: Array, x: Array) -> tuple[Array, Array]:
        """Σ r x over each risk set and, with ties, over its failing rows: (T, m, p)."""

        def summed(cell: Array, count: int) -> Array:
            return group_sums(cell, count, r, x).reshape(count, r.shape[1], -1)

        return self._split(
            summed(self.cell, self.size * (1 + self.tied)),
            None if self.entry is None else summed(self.entry, self.size),
        )

    def running(self, values: Array, *, backwards: bool = False) -> Array:
        """Running sums within each stratum, in place. One sum over all strata would let a large one swamp the next."""
        long, by_depth = self._segments
        for segment in long:
            view = values[segment][::-1] if backwards else values[segment]
            np.cumsum(view, axis=0, out=view)
        for slots in by_depth[::-1] if backwards else by_depth:
            values[slots - backwards] += values[slots - (not backwards)]
        return values

    @cached_property
    def cell(self) -> Array:
        """Failing rows are summed apart from the others, in the second half of twice the slots."""
        return np.asarray(self.exit + np.int32(self.size) * (self.event & self.tied), np.int32)

    @cached_property
    def stratum_end(self) -> Array:
        """For each slot, the first slot of the next stratum."""
        return np.repeat(self.starts[1:], np.diff(self.starts))

    def _split(self, by_cell: Array, by_entry: Array | None) -> tuple[Array, Array]:
        leaving, failing = by_cell[: self.size], by_cell[self.size :]
        if self.tied:
            leaving += failing
        if by_entry is not None:
            leaving -= by_entry
        return self.running(leaving, backwards=True), failing

    @cached_property
    def _by_cell(self) -> sparse.csc_array:
        return by_group(self.cell, self.size * (1 + self.tied), np.ones(len(self.cell)))

    @cached_property
    def _by_entry(self) -> sparse.csc_array | None:
        return None if self.entry is None else by_group(self.entry, self.size, np.ones(len(self.cell)))

    @cached_property
    def _by_tick(self) -> sparse.csc_array:
        return by_group(self.tick, self.size, self.mass)

    @cached_property
    def _segments(self) -> tuple[list[slice], list[Array]]:
        """Long strata are summed one at a time, and many short ones together, a slot at a time."""
        starts, lengths = self.starts[:-1], np.diff(self.starts)
        short = (lengths <= _SHORT) & (len(lengths) > _SHORT)
        long = [slice(start, start + length) for start, length in zip(starts[~short], lengths[~short])]
        return long, [starts[short & (lengths > depth)] + depth for depth in range(1, lengths[short].max(initial=0))]


def slots_of(block: Block) -> tuple[Array, Array | None, Array]:
    """Each row's exit and entry slot, and where each stratum's slots start (and the last one's end)."""
    n, event, delayed = len(block), block.y > 0, "t_entry" in block.extra
    times = np.concatenate([block.extra["t_exit"], block.extra["t_entry"]]) if delayed else block.extra["t_exit"]
    rank = _ranks(times) + 1
    span, present = int(rank.max()) + 1, np.flatnonzero(np.bincount(block.stratum))
    keys = np.tile(block.stratum.astype(np.int64), 1 + delayed) * span + rank
    marks = np.concatenate([present * span, keys[:n][event]])
    if (present[-1] + 1) * span <= 12 * n:
        table = np.zeros((present[-1] + 1) * span, np.int32)
        table[marks] = 1
        np.cumsum(table, out=table)
        slot, starts = table[keys] - 1, np.append(table[present * span] - 1, table[-1])
    else:
        marks, order, slot = np.unique(marks), np.argsort(keys), np.empty(len(keys), np.int32)
        slot[order] = np.searchsorted(marks, keys[order], side="right") - 1
        starts = np.append(np.searchsorted(marks, present * span), len(marks))
    return slot[:n], np.minimum(slot[n:], slot[:n] - event) if delayed else None, starts


def _ranks(times: Array) -> Array:
    """Whole numbers in the order of the times; equal for times that differ by rounding noise."""
    whole = bool(np.all(times == np.floor(times)))
    if whole and np.ptp(times) <= len(times):
        return np.asarray((times - times.min()).astype(np.int64))
    order, rank = np.argsort(times), np.empty(len(times), np.int64)
    ordered = times[order]
    rank[order] = np.append(0, np.cumsum(np.diff(ordered) > (0 if whole else TIED * ordered[1:])))
    return rank
