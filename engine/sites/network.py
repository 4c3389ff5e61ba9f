"""All sites of an analysis as one: it agrees the design, passes questions on and merges the answers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import msgspec
import numpy as np
import polars as pl

from .. import limits
from ..aggregates import Aggregate, Array, BySite, Derivatives, SiteCount
from ..errors import DataError, StudyError, listing, suggestion
from ..questions import A_co, AskDerivatives, Question
from ..solvers.newton import Effort
from ..sources.places import Data, sources_of
from ..study.cohort import Cohort
from ..study.design import Design
from ..study.model import Model
from .columns import Description, agreed_design
from .live import LiveSite
from .products import one_blas_thread

T = TypeVar("T")
Questions = Sequence[Question[Aggregate]]


class Remote(Protocol):
    """Sites that this process cannot query. Any method may raise Waiting."""

    warnings: list[str]

    def descriptions(self) -> list[Description]: ...
    def adopt(self, design: Design) -> list[SiteCount]: ...
    def attrition(self) -> list[pl.DataFrame]: ...
    def patterns(self) -> list[pl.DataFrame]: ...
    def answers(self, question: Question[A_co], also: Questions) -> list[A_co]:
        """`also` will be wanted if this turns out to be the last round, so it is asked in the same one."""


@dataclass(frozen=True)
class Plan:
    """What an analysis needs of its sites, known before any is asked."""

    model: Model
    opening: Questions = ()  # what round one asks of remote sites
    obstacle: str | None = None  # why it cannot be done by files, with the remedy
    live: tuple[str, ...] = ()  # sites that must not be remote
    site_optional: bool = False  # the keys of a mapping may stand for the site column
    penalized: bool = False


@dataclass(frozen=True)
class Federation:
    """Data that includes remote sites."""

    live: Data
    remote: Callable[[Plan], Remote]
    cohort: Cohort | None


class Network:
    def __init__(self, plan: Plan, live: Sequence[LiveSite], remote: Remote | None) -> None:
        self.remote, self._places = remote, live
        descriptions = self._each(live, lambda place: place.description) + (remote.descriptions() if remote else [])
        self.design = design = agreed_design(plan.model, descriptions)
        for name in set(plan.model.variables).intersection(*(d.absent for d in descriptions)):
            raise DataError(
                f'No site has the column "{name}". {suggestion(name, live[0].session.columns if live else [])}'
            )
        if not plan.penalized:
            limits.DENSE_COLUMNS.check(len(design.columns), "The design")
        counts = [c for found in self._each(live, lambda place: place.adopt(design)) for c in found]
        self.counts = sorted(counts + (remote.adopt(design) if remote else []), key=lambda count: count.site)
        self.sites = tuple(count.site for count in self.counts if count.n)
        self.live = [place for place in live if place.sites]
        if len(set(self.sites)) < len(self.sites):
            raise DataError(f'Two sources both hold the site "{max(self.sites, key=self.sites.count)}". Give it once.')
        if not self.sites:
            raise DataError(self._why_empty())

    @property
    def n(self) -> int:
        return sum(count.n for count in self.counts)

    @property
    def events(self) -> int:
        return sum(count.events or 0 for count in self.counts)

    def ask(self, question: Question[A_co], also: Questions = ()) -> A_co:
        parts = self.remote.answers(question, also) if self.remote else []
        parts += self._each(self.live, lambda place: answer_of(place, question))
        merged = type(parts[0]).merge(parts)
        return merged.take(self.sites) if isinstance(merged, BySite) else merged

    def place_of(self, site: str) -> LiveSite:
        return next(place for place in self.live if site in place.census.keys)

    def baselines(self, at: Array) -> pl.DataFrame | None:
        """Those of the live sites. A curve over time says too much about single patients to travel by file."""
        parts = self._each(self.live, lambda place: place.baseline(at))
        return pl.concat(parts).sort("site", "stratum", "time") if parts else None

    def patterns(self) -> pl.DataFrame:
        return pl.concat(self._each(self.live, LiveSite.patterns) + (self.remote.patterns() if self.remote else []))

    def require_site(self, name: str) -> None:
        if name not in self.sites:
            nearest = f" {suggestion(name, self.sites)}" * (len(self.sites) > 30)
            raise DataError(f'"{name}" is not a site with rows. The sites are {listing(self.sites, most=30)}.{nearest}')

    def effort(self, mean_weight: float, **changes: Any) -> Effort:
        """By files, the third evaluation is round four."""
        unit, columns = float(np.sqrt(mean_weight)), len(self.design.columns)
        if self.remote:
            return Effort(2e-7 * unit, most=8, settle_for=(2, 1e-3 * unit))
        return Effort(**{"tolerance": 1e-8 * unit, "thrifty": self.n * columns**2 > 5e6, **changes})

    def attrition(self) -> list[pl.DataFrame]:
        cohorts = [place for place in self._places if place.session.source.rules]
        own = self._each(
            cohorts,
            lambda place: place.session.cohort.attrition.select(pl.lit(place.key or "all").alias("site"), pl.all()),
        )
        return own + (self.remote.attrition() if self.remote else [])

    def warnings(self) -> list[str]:
        found = []
        for place in self._places:
            if place.session.source.rules:
                found += [*place.session.cohort.warnings, *filter(None, [place.session.cohort.emptiness])]
            elif not place.census.counts:
                found.append(f"There are no rows at {place.door.label}.")
        return found + (self.remote.warnings if self.remote else [])

    def sql(self) -> dict[str, str]:
        return next((place.door.sql for place in self.live), {})

    def _why_empty(self) -> str:
        for place in self._places:
            if place.session.source.rules and (cause := place.session.cohort.emptiness):
                return cause
        causes = dict.fromkeys(cause for count in self.counts for cause in count.dropped)
        if causes:
            return (
                f"No row is left after dropping those with missing values or for {listing(causes, last='or')}. "
                "Check those columns."
            )
        return "The data has no rows. Check the file or the table."

    @staticmethod
    def _each(places: Sequence[LiveSite], work: Callable[[LiveSite], T]) -> list[T]:
        """Separate servers work at the same time. DuckDB uses every core for one place already."""
        servers = {
            id(getattr(p.door.database, "connection", p.door.database))
            for p in places
            if not p.door.database.in_process
        }
        if len(servers) < 2 or len(servers) + any(p.door.database.in_process for p in places) < len(places):
            return [work(place) for place in places]
        with ThreadPoolExecutor(min(len(places), 32)) as pool:
            try:
                return list(pool.map(work, places))
            except BaseException:
                for place in places:
                    place.door.database.cancel()
                raise


def share_of(question: Question[A_co], sites: Iterable[str]) -> tuple[Question[A_co], list[int] | None]:
    """The part of a question that concerns these sites and, if it is a part, which of the points it keeps."""
    if not isinstance(question, AskDerivatives) or not question.sites:
        return question, None
    own = set(sites)
    kept = [i for i, site in enumerate(question.sites) if site in own]
    share: Any = AskDerivatives(
        **{**msgspec.structs.asdict(question), "at": question.at[kept], "sites": tuple(question.sites[i] for i in kept)}
    )
    return share, kept


def padded(answer: Derivatives | None, kept: list[int], whole: AskDerivatives, design: str) -> Any:
    """The answer to a part of a question, with zeros at the other sites' points."""
    m, q = whole.at.shape
    fields = [np.zeros(shape if order <= whole.order else 0) for order, shape in enumerate([(m,), (m, q), (m, q, q)])]
    if answer:
        for field, part in zip(fields[: whole.order + 1], (answer.log_likelihood, answer.score, answer.information)):
            field[kept] = part
    return Derivatives(design, whole.at, *fields)


def answer_of(place: LiveSite, question: Question[A_co]) -> A_co:
    share, kept = share_of(question, place.sites)
    if kept is None or not isinstance(question, AskDerivatives) or len(kept) == len(question.at):
        return place.answer(question)
    return padded(place.answer(share) if kept else None, kept, question, place.rows.design.fingerprint)  # type: ignore[arg-type,no-any-return]


@contextmanager
def open_network(data: Data, plan: Plan) -> Iterator[Network]:
    federation = data if isinstance(data, Federation) else None
    with sources_of(federation.live if federation else data) as sources, ExitStack() as sessions, one_blas_thread():
        cohort = federation.cohort if federation else next((s.rules for s in sources.values() if s.rules), None)
        plan = with_cohort(plan, cohort)
        remote = federation.remote(plan) if federation else None
        if not sources and not remote:
            raise StudyError("There is no data: name at least one site's place.")
        opened = {key: sessions.enter_context(source.session()) for key, source in sources.items()}
        live = [LiveSite(session, key, plan.model, site_optional=plan.site_optional) for key, session in opened.items()]
        yield Network(plan, live, remote)


def with_cohort(plan: Plan, cohort: Cohort | None) -> Plan:
    """A cohort's variables bring their own levels, unless the model declares others."""
    if cohort is None:
        return plan
    model = plan.model
    ids = tuple(name for name, variable in cohort.variables.items() if variable.kind == "care_site")
    model = msgspec.structs.replace(model, levels={**cohort.levels, **model.levels}, factors=ids)
    return replace(plan, model=model)
