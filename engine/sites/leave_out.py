"""The local site of `integrate`: its likelihood, and its leave-one-out loss, of which only the total leaves."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..aggregates import Array, Derivatives
from .block_sums import BlockSums
from .cox_leave_out import CoxLeaveOut
from .likelihoods import CoxRows, GlmRows, Sums

_LEAST_ROOM = 1e-7  # of 1 − leverage
_AT_ONCE = 1_000_000  # rows times candidates times columns


@dataclass(frozen=True)
class LocalSite:
    """Works in the solver's basis: θ stands for the coefficients `to_sites` θ, with the intercept at `centre`."""

    sums: BlockSums
    to_sites: Array
    centre: Array  # of the columns and, in a linear model, last of the outcome
    size: float
    martingale: bool = False

    def derivatives(self, theta: Array, order: int = 2) -> Derivatives:
        parts = [self._derivatives(some, order) for some in np.array_split(theta, self._batches(len(theta)))]
        return Derivatives("", theta, *map(np.concatenate, zip(*parts))).through(self._to_block, theta)

    def losses(self, theta: Array, outside: Array, *, direct_up_to: int) -> Array:
        """At m fits, given the weighted information (m, q, q) of the external sites."""
        count = self._batches(len(theta))
        return np.concatenate(
            [
                self._losses(*some, direct_up_to)
                for some in zip(np.array_split(theta, count), np.array_split(outside, count))
            ]
        )

    def press_slopes(self, theta: Array, outside: Array) -> tuple[Array, Array]:
        """At one linear fit: PRESS changes by a'dU + ⟨B, dH⟩ when the outside score and information change."""
        inverse = self._inverse(theta[None], outside[None])[0]
        pulled, w = self._x @ inverse, self.sums.block.w
        room = np.maximum(1 - w * np.einsum("nq,nq->n", pulled, self._x), _LEAST_ROOM)
        error = (self._y - self._x @ theta) / room
        slope = self._judged * error / room
        return -2 * slope @ pulled, -2 * (pulled.T * (slope * w * error)) @ pulled

    def _losses(self, theta: Array, outside: Array, direct_up_to: int) -> Array:
        inverse, rows = self._inverse(theta, outside), self._rows
        if isinstance(rows, CoxRows):
            return self._cox.losses(theta, inverse, martingale=self.martingale, direct=len(self._x) <= direct_up_to)
        reach, w = np.einsum("mnq,nq->nm", self._x @ inverse, self._x), self.sums.block.w[:, None]
        if rows is None:
            room = 1 - w * reach
            press = self._judged @ ((self._y[:, None] - self._x @ theta.T) / np.maximum(room, _LEAST_ROOM)) ** 2
            # A row that alone determines a coefficient cannot be predicted without it.
            return np.where(self._judged @ (room < _LEAST_ROOM) > 0, np.inf, press)
        eta = rows.predictor(theta @ self._to_block.T)
        _, slope, curvature = rows.terms(eta)
        return np.asarray(
            -rows.terms(eta - reach * slope / np.maximum(1 - curvature * reach, _LEAST_ROOM))[0].sum(axis=0)
        )

    def _inverse(self, theta: Array, outside: Array) -> Array:
        if self._rows is None:
            own = self._gram
        elif isinstance(self._rows, CoxRows) and self.martingale:
            own = self._rows.derivatives(theta, 2, self._x, martingale=True)[2]
        else:
            own = self.derivatives(theta).information
        return np.linalg.inv(own + outside + 1e-12 * self.size * np.eye(theta.shape[1]))

    def _derivatives(self, theta: Array, order: int) -> Sums:
        assert self._rows is not None  # a linear model's come from its moments
        return self._rows.derivatives(theta @ self._to_block.T, order)

    def _batches(self, points: int) -> int:
        return min(points, 1 + points * self._x.size // _AT_ONCE)

    @cached_property
    def _rows(self) -> CoxRows | GlmRows | None:
        return None if self.sums.model.family == "gaussian" else self.sums.part("site", 0)

    @cached_property
    def _to_block(self) -> Array:
        change = np.eye(len(self.to_sites))
        if isinstance(self._rows, GlmRows):
            change[0, 1:] = self.sums.centre - self.centre
        return np.asarray(change @ self.to_sites)

    @cached_property
    def _x(self) -> Array:
        x = self.sums.block.x - (self.centre[:-1] if self._rows is None else 0)
        return np.asarray(
            x @ self._to_block if isinstance(self._rows, CoxRows) else x @ self._to_block[1:] + self._to_block[0]
        )

    @cached_property
    def _y(self) -> Array:
        return np.asarray(self.sums.block.y - self.sums.block.shift - self.centre[-1])

    @cached_property
    def _judged(self) -> Array:
        """The rows' weights in PRESS: 0 for one that no borrowing could predict, such as a level's only patient."""
        w = self.sums.block.w
        return np.asarray(w * (w * np.einsum("nq,nq->n", self._x, self._x) / self.size < 1 - _LEAST_ROOM))

    @cached_property
    def _gram(self) -> Array:
        return np.asarray((self._x.T * self.sums.block.w) @ self._x)

    @cached_property
    def _cox(self) -> CoxLeaveOut:
        return CoxLeaveOut(self.sums.block, self._x)
