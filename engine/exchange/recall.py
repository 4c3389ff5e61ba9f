"""Finds, among the answers of earlier rounds, the one to a question that is being asked again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..aggregates import Aggregate, Array, Derivatives, Total
from ..questions import NO_FOLD, AskCounts, AskDerivatives, AskMeat, AskPairs

# Distances between coefficients, in standard deviations of the linear predictor.
SAME = 1e-10
# A replay reaches the next round's question again only to within the rounding of the live sites' sums, which a
# search magnifies. The answer is an expansion, so it is moved the rest of the way.
REPLAYED = 1e-5


@dataclass(frozen=True)
class _Entry:
    round: int
    order: int
    at: Array
    centres: Array  # they follow from the data, so they change only when a site is dropped or a live one changes
    answer: Any


@dataclass
class Recall:
    scale: Array = field(default_factory=lambda: np.ones(1))  # of each coefficient's column
    entries: dict[Any, list[_Entry]] = field(default_factory=dict)
    reached: int = 1  # the latest round that the replay has used
    drift: float = SAME  # how far the replay was from that round's question

    def add(self, round_: int, question: Any, answer: Aggregate | None) -> None:
        for i, (key, order, at) in enumerate(_points(question)):
            part: Any = answer
            if isinstance(answer, Derivatives):
                part = answer.take([i])
            elif isinstance(question, AskPairs) and isinstance(answer, Total):
                part = Total(answer.design, answer.values[i : i + 1])
            self.entries.setdefault(key, []).append(_Entry(round_, order, at, _centres(question), part))

    def find(self, question: Any, *, peek: bool = False) -> Aggregate | None:
        matches = self._matches(question)
        if matches is None:
            return None
        if not peek:
            latest = max(entry.round for _, entry in matches)
            if latest > self.reached:
                self.reached, self.drift = latest, max(SAME, 10 * max(distance for distance, _ in matches))
        parts = [entry.answer for _, entry in matches]
        if isinstance(question, AskDerivatives):
            moved = [part.moved_to(at) for part, at in zip(parts, question.at)]
            fields = [
                np.concatenate([getattr(part, name) for part in moved]) if order <= question.order else np.empty(0)
                for order, name in enumerate(("log_likelihood", "score", "information"))
            ]
            return Derivatives(parts[0].design, question.at, *fields)
        return (
            Total(parts[0].design, np.concatenate([part.values for part in parts]))
            if isinstance(question, AskPairs)
            else parts[0]
        )

    def would_answer(self, asked: Sequence[Any], question: Any) -> bool:
        """Whether a round that is still open asks this question."""
        pending = Recall(
            self.scale, {key: list(entries) for key, entries in self.entries.items()}, self.reached, self.drift
        )
        for each in asked:
            pending.add(self.reached + 1, each, None)
        return pending._matches(question) is not None

    def _matches(self, question: Any) -> list[tuple[float, _Entry]] | None:
        matches, centres = [], _centres(question)
        slack = (
            1e-12 * np.abs(centres) + SAME * np.append(self.scale[1:], 0)[-len(centres) :] if len(centres) else centres
        )
        for key, order, at in _points(question):
            entries = [
                entry for entry in self.entries.get(key, ()) if entry.order >= order and entry.at.shape == at.shape
            ]
            entries = [
                entry for entry in entries if not len(centres) or np.all(np.abs(entry.centres - centres) <= slack)
            ]
            if not entries:
                return None
            distances = np.abs((np.array([entry.at for entry in entries]) - at) * self.scale).max(
                axis=(1, 2), initial=0
            )
            allowed = np.array([REPLAYED if entry.round > self.reached else self.drift for entry in entries])
            if not np.any(distances <= allowed):
                return None
            best = int(np.where(distances <= allowed, distances, np.inf).argmin())
            matches.append((float(distances[best]), entries[best]))
        return matches


def _points(question: Any) -> Iterator[tuple[Any, int, Array]]:
    """A question's parts that can be answered apart: what each asks, to which order, and at which coefficients."""
    if isinstance(question, AskDerivatives | AskPairs):
        for i, at in enumerate(question.at):
            fold = question.folds[i] if question.folds else NO_FOLD
            if isinstance(question, AskPairs):
                yield ("pairs", fold), 0, at[None]
            else:
                yield (
                    (question.sites[i : i + 1], fold, question.time_power, question.martingale),
                    question.order,
                    at[None],
                )
    elif isinstance(question, AskMeat):
        yield ("meat", question.shares), 0, question.at
    else:
        yield (type(question), question.tables if isinstance(question, AskCounts) else None), 0, np.zeros((1, 1))


def _centres(question: Any) -> Array:
    centred = isinstance(question, AskDerivatives) and (question.centre or question.time_power)
    return np.array([*question.centre, question.time_centre] if centred else [])
