"""What a solver may ask of a site. A question is plain data, so it can travel in a file."""

from typing import Generic, TypeVar

from msgspec import Struct

from .aggregates import Aggregate, Array, Counts, Derivatives, Moments, OwnFits, Spread, Total

A_co = TypeVar("A_co", bound=Aggregate, covariant=True)
NO_FOLD = -1


class Question(
    Struct,
    Generic[A_co],
    frozen=True,
    eq=False,
    omit_defaults=True,
    forbid_unknown_fields=True,
    tag_field="ask",
    tag=lambda name: name[3:].lower(),
):
    pass


class AskMoments(Question[Moments], frozen=True):
    pass


class AskSpread(Question[Spread], frozen=True):
    pass


class AskOwnFits(Question[OwnFits], frozen=True):
    pass


class AskDerivatives(Question[Derivatives], frozen=True):
    """At each row of `at`. A GLM's coefficients start with its intercept, which is taken at `centre`."""

    at: Array
    order: int = 2  # 0: the log-likelihood; 1: with the score; 2: with the information too
    centre: tuple[float, ...] = ()
    sites: tuple[str, ...] = ()  # point i is for this site's rows alone
    folds: tuple[int, ...] = ()  # point i leaves this fold out
    # The rest is for Cox models.
    time_power: int = 0  # each event counts (time − time_centre) to this power: the proportional-hazards test
    time_centre: float = 0.0
    martingale: bool = False  # in place of the information, Σ D x x' about the D-weighted mean


class AskSparse(Question[Derivatives], frozen=True):
    """Cox derivatives of a wide design, where only `columns` have coefficients. Live sites only."""

    at: Array  # (m, len(columns))
    columns: Array
    order: int
    fold: int = NO_FOLD
    everywhere: bool = False  # the score, and at order 2 the information's diagonal, over all columns


class AskMeat(Question[Total], frozen=True):
    """Σ u u' over rows or clusters, where u is the `shares`-weighted sum of their score residuals at the points."""

    at: Array
    shares: tuple[float, ...] = (1.0,)


class AskPairs(Question[Total], frozen=True):
    """At each point, the weight of concordant, discordant and tied pairs within strata."""

    at: Array
    folds: tuple[int, ...] = ()  # point i is judged on this fold alone
    columns: tuple[int, ...] | None = None  # those that `at` is about, if not all


class AskFolds(Question[Total], frozen=True):
    """A row for each fold: its weight, its events and, given a centre, its sums and squares about that."""

    centre: tuple[float, ...] = ()


class AskCounts(Question[Counts], frozen=True):
    tables: tuple[tuple[str, ...], ...]  # each by its variables


AnyQuestion = AskMoments | AskSpread | AskOwnFits | AskDerivatives | AskMeat | AskPairs | AskFolds | AskCounts
