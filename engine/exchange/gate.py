"""The disclosure rules. Nothing leaves a site in a file without passing them, and only the site can set them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import msgspec
import numpy as np

from .. import limits
from ..aggregates import Aggregate, Array, Counts, OwnFits
from ..errors import SMALL_COUNT, DisclosureError, StudyError
from ..queries.rows import Rows
from ..questions import NO_FOLD, AskCounts, AskDerivatives, AskFolds, AskMeat, AskPairs
from ..sites.block import Block, block_of, fetch_rows
from ..sites.counts import count_tables
from ..sites.likelihoods import CoxRows
from ..sites.live import LiveSite
from ..sites.network import Plan
from ..sites.products import members
from ..sites.risk_sets import BOUND
from ..sites.tables import rounded, split_tables
from ..study.design import Design
from ..study.syntax import show

MOST_ROUNDS = 10
MOST_POINTS, MOST_TUNING_POINTS = 12, 2_000  # values of the coefficients that one round may ask a site about
PEOPLE_PER_PARAMETER = 3
ISOLATED = 0.95  # leverage
OUTLYING = 0.99  # the same of an outcome, in which a long tail is common


@dataclass(frozen=True)
class Policy:
    min_cell_count: int = SMALL_COUNT
    round_counts: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.min_cell_count, int) or self.min_cell_count < 1:
            raise StudyError("The minimum cell count is a whole number from 1 up.")


class Gate:
    """`place` has adopted the design with its own levels, so the checks of the rows are the same in every round."""

    def __init__(self, place: LiveSite, plan: Plan, policy: Policy) -> None:
        self.place, self.plan, self.policy, self.least = place, plan, policy, policy.min_cell_count
        self.passed: dict[str, None] = {}
        own = place.rows.design
        # A column for every level, the reference too.
        self.design = Design(own.model, own.dot, own.categories, frozenset(own.categories))
        self._check_counts()
        if own.model.family != "counts":
            limits.RESIDENT_CELLS.check(place.census.n * len(self.design.columns), "The design")
            every = Rows(self.design, place.table)
            self.block = block_of(every, fetch_rows(place.door, every), list(place.census.keys.values()))[0]
            for site, rows in zip(place.sites, members(self.block.site, len(place.sites))):
                self._check_rows(self.block.take(rows), f'"{site}"', whole=True)

    @cached_property
    def digest(self) -> str:
        """Of the rows in any order. In single precision, since a mean of measurements may vary in its last digit."""
        mixed = np.zeros(1, np.uint64)
        if self.design.model.family != "counts":
            block, times = (
                self.block,
                [
                    self.block.extra[name]
                    for name in ("t_entry", "t_exit", "fold", "cluster_key")
                    if name in self.block.extra
                ],
            )
            for column in (*block.x.T, block.y, block.w, block.shift, block.stratum, *times):
                centred = column - np.float32(column.min()) if column.dtype.kind == "f" else column
                mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + centred.astype(
                    np.float32
                ).view(np.uint32)
        return hashlib.sha256(
            ((mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)).sum().tobytes()
        ).hexdigest()[:16]

    def check_round(self, number: int, questions: Sequence[Any]) -> None:
        """Only what the study's own method would ask."""
        model, opening = self.plan.model, [msgspec.json.encode(question) for question in self.plan.opening]
        if number > MOST_ROUNDS:
            self._refuse(
                f"this is round {number}, and more than {MOST_ROUNDS} rounds of one study could give single rows away",
                "The coordinator should simplify the model, which may not converge",
            )
        later = (AskDerivatives, *[AskMeat, AskPairs] * (model.family == "cox"), *[AskFolds] * bool(model.folds))
        for question in questions:
            allowed = isinstance(question, later) and number > 1 and model.family not in ("gaussian", "counts")
            folds = getattr(question, "folds", ())
            odd = (
                getattr(question, "time_power", 0) not in (0, 1, 2)
                or (folds and not model.folds)
                or (isinstance(question, AskFolds) and question.centre)
            )
            if (not allowed or odd) and (hasattr(question, "at") or msgspec.json.encode(question) not in opening):
                self._refuse(
                    "a question is not one that this study's method asks",
                    "Ask the coordinator where the file came from",
                )
        points = sum(len(question.at) for question in questions if hasattr(question, "at"))
        if points > (MOST_TUNING_POINTS if model.scores else MOST_POINTS * len(self.place.sites)):
            self._refuse(
                f"one round asks about {points:,} values of the coefficients",
                "The coordinator should list fewer candidates or folds",
            )
        self.passed[f"at most {MOST_ROUNDS} rounds, and only the questions of the study's method"] = None

    def check_folds(self) -> None:
        """A fold's sums are the difference of two answers, so each fold is judged like a site."""
        if self.plan.model.folds:
            resident = self.place.resident
            # Undoing the centring leaves rounding noise, which single precision removes.
            x = (resident.block.x + resident.centre[resident.block.stratum] + 1).astype(np.float32).astype(float)
            block = replace(resident.block, x=x, shift=np.zeros(len(x)))
            for fold in np.unique(resident.folds):
                self._check_rows(block.take(np.flatnonzero(resident.folds == fold)), f"fold {fold + 1}", whole=False)

    def released(self, question: Any, sums: Aggregate) -> Aggregate:
        """The sums as they may leave."""
        if isinstance(question, AskCounts) and isinstance(sums, Counts):
            return self._released_counts(question, sums)
        for site, at, centre in self._points(question, sums):
            self._check_weights(site, at, centre)
        return sums

    def _check_counts(self) -> None:
        counts = [count for count in self.place.census.counts if count.n]
        for count in counts:
            if (count.people or count.n) < self.least:
                self._refuse(
                    f'"{count.site}" has fewer than {self.least} people',
                    "Widen the cohort, or join it with another site",
                )
        if not counts:
            self._refuse(
                "the site has no usable rows", 'Run "rowless check" to see why, or ask the coordinator to drop the site'
            )
        self.passed[f"at least {self.least} people"] = None

    def _check_rows(self, block: Block, where: str, *, whole: bool) -> None:
        design, person = self.design if whole else self.place.rows.design, _people(block)
        people, fewer = int(person.max()) + 1, "Use fewer folds" if not whole else ""

        def count(rows: Array) -> int:
            return int(np.count_nonzero(np.bincount(person[rows])))

        if design.model.family != "gaussian":
            if count(block.y > 0) < self.least:
                self._refuse(
                    f"{where} has fewer than {self.least} people with an event",
                    fewer or "Lengthen the follow-up, or widen the cohort",
                )
            self.passed[f"at least {self.least} people with an event"] = None
        parameters = len(replace(design, unagreed=frozenset()).positions)
        if whole and parameters * PEOPLE_PER_PARAMETER > people:
            self._refuse(
                f"the model has {parameters} parameters, more than one for every {PEOPLE_PER_PARAMETER} people "
                f"at {where}",
                "Use fewer terms",
            )
        self.passed[f"at least {PEOPLE_PER_PARAMETER} people for each parameter"] = None
        named = [
            *zip(design.names, block.x.T),
            (show(design.formula.roles["y"]), block.y),
            ("the weights", block.w),
            ("the offset", block.shift),
        ]
        for name, values in named:
            usual = values == np.partition(values, len(values) // 2)[len(values) // 2]
            two_valued = not usual.all() and np.ptp(values[~usual]) == 0
            # Also a column that nearly everyone shares, such as a dose that is mostly zero.
            if 0 < count(~usual) < self.least <= count(usual) or (
                two_valued and min(count(usual), count(~usual)) < self.least
            ):
                self._refuse(
                    f'at {where}, a level or value of "{name}" has 1 to {self.least - 1} people',
                    fewer or "Merge that level with another, or remove the term",
                )
        self.passed[f"no level with 1 to {self.least - 1} people"] = None
        if _greatest_leverage(block, person) > ISOLATED:
            self._refuse(
                f"at {where}, the design isolates one patient (leverage near 1)",
                fewer or "Look for two terms that differ in one person, or an extreme value; remove a term or use bins",
            )
        self.passed["no patient isolated by the design"] = None
        if (
            design.model.family == "gaussian"
            and _greatest_leverage(replace(block, x=block.y[:, None]), person) > OUTLYING
        ):
            self._refuse(
                f"at {where}, one patient's outcome makes up nearly all of its variance",
                "Look for an extreme value, and correct or transform it",
            )
        if self._concentrated(block.w, person, 0.1):
            self._refuse(f"at {where}, a few patients carry nearly all of the weights", "Truncate the weights")

    def _points(self, question: Any, sums: Aggregate) -> Iterator[tuple[str, Array, Array]]:
        if isinstance(sums, OwnFits):
            yield from zip(sums.sites, sums.at, sums.centre)
        elif isinstance(question, AskDerivatives | AskMeat):
            for i, at in enumerate(question.at):
                yield (
                    (getattr(question, "sites", ()) or [""] * len(question.at))[i],
                    at,
                    np.array(getattr(question, "centre", ())),
                )

    def _check_weights(self, site: str, at: Array, centre: Array) -> None:
        resident = self.place.resident
        rows = resident.part("site", self.place.sites.index(site)) if site else resident.part("without", NO_FOLD)
        assert rows
        if isinstance(rows, CoxRows):
            eta = rows.predictor(at[None])
            hazards = rows.sets.hazards(eta, curvature=False)
            # A high risk alone is common; it tells only once it drowns out nearly everyone else.
            weights = [(rows.sets.expected(hazards), 0.1), (hazards.r, 0.002)]
        else:
            eta = rows.predictor(np.append(at[0] + (resident.centre - centre) @ at[1:], at[1:])[None])
            weights = [(rows.terms(eta)[2], 0.1)]
        person = _people(rows.block)
        if np.abs(eta).max() >= BOUND or any(
            self._concentrated(values[:, 0], person, rest) for values, rest in weights
        ):
            self._refuse(
                "at the coefficients asked about, a few patients carry nearly all the weight",
                "Look for separation or extreme values, and remove or bin that term",
            )
        self.passed["no coefficients at which a few patients carry the weight"] = None

    def _concentrated(self, weights: Array, person: Array, least_rest: float) -> bool:
        """Whether all but the heaviest few people carry less than `least_rest` of their even share."""
        each = np.sort(np.bincount(person, weights))
        rest = each[: max(len(each) - self.least + 1, 1)]
        return bool(rest.mean() < least_rest * each.mean())

    def _released_counts(self, question: AskCounts, counts: Counts) -> Counts:
        place, design = self.place, self.place.rows.design
        people = (
            count_tables(place.door, place.rows, place.census, question, people=True)
            if "person_key" in place.rows.values
            else counts
        )
        for variables, table in zip(question.tables, split_tables(people, design, question.tables)):
            if np.any((table > 0) & (table < self.least)) and not self.policy.round_counts:
                self._refuse(
                    f'the table of "{variables[-1]}" has a cell with 1 to {self.least - 1} people',
                    "Use wider bins or fewer parents, or send rounded counts with --round-counts",
                )
        for name in place.description.found:
            alone = count_tables(
                place.door, place.rows, place.census, AskCounts(((name,),)), people=people is not counts
            ).cells.sum(axis=0)
            if np.any(alone < self.least):
                self._refuse(
                    f'the name of a level of "{name}" that has 1 to {self.least - 1} people would leave',
                    "Declare its levels in the study file",
                )
        if not self.policy.round_counts:
            self.passed[f"no cell with 1 to {self.least - 1} people"] = None
            return counts
        self.passed[f"counts rounded to multiples of {self.least}"] = None
        cells = rounded(np.where(people.cells < self.least, people.cells, counts.cells), self.least)
        return Counts(counts.design, counts.sites, cells, np.full(len(cells), float(self.least)))

    def _refuse(self, reason: str, remedy: str) -> NoReturn:
        raise DisclosureError(f"Nothing was written: {reason}. {remedy}.")


def _people(block: Block) -> Array:
    """Each row's person, numbered from 0. Start-stop rows are taken to be clustered by person."""
    keys = block.extra.get("person_key", block.extra.get("cluster_key") if "t_entry" in block.extra else None)
    return np.arange(len(block)) if keys is None else np.unique(keys, return_inverse=True)[1]


def _greatest_leverage(block: Block, person: Array) -> float:
    """The largest share of any combination of the columns that one person's rows hold."""
    x = np.column_stack([np.ones(len(block)), block.x - block.x[0]])
    x[:, 1:] -= x[:, 1:].mean(axis=0)
    x *= np.sqrt(block.w)[:, None]
    x /= np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    values, vectors = np.linalg.eigh(x.T @ x)
    basis = x @ (vectors[:, values > 1e-13] / np.sqrt(values[values > 1e-13]))
    totals = np.bincount(person, np.einsum("nq,nq->n", basis, basis))
    return max(
        (float(np.linalg.norm(basis[person == p], 2)) ** 2 for p in np.flatnonzero(totals > ISOLATED)), default=0.0
    )
