"""What a model asks of the rows. It is fixed before any site is asked."""

import hashlib
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

from .. import limits
from ..errors import StudyError

Family = Literal["gaussian", "binomial", "poisson", "cox", "counts"]
Level = str | int | float | bool
Levels = Mapping[str, Sequence[Level]]
Bins = Mapping[str, Sequence[float]]
Score = str | dict[str, float]  # an external risk score: a column, or coefficients by term


class Model(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Defaults are left out when it is stored, so a new field changes no earlier fingerprint."""

    family: Family
    formula: str = ""
    variables: tuple[str, ...] = ()  # of a network, which has no formula
    site: str | None = None
    levels: dict[str, tuple[str, ...]] = {}
    bins: dict[str, tuple[float, ...]] = {}
    factors: tuple[str, ...] = ()  # categorical though they hold numbers; their levels are found in the data
    weights: str | None = None
    cluster: str | None = None
    ties: Literal["efron", "breslow"] = "efron"
    scores: tuple[Score, ...] = ()
    folds: int | str | None = None
    seed: int = 0


def model_of(family: str, *, levels: Levels | None, bins: Bins | None, **fields: Any) -> Model:
    """A Model from a user's arguments, each of them checked."""
    try:
        plain = msgspec.to_builtins({"levels": levels or {}, "bins": bins or {}, **fields}, enc_hook=_plain)
        declared = msgspec.convert({"levels": plain["levels"]}, _Declared).levels
        as_text = {name: [level_text(level) for level in values] for name, values in declared.items()}
        model = msgspec.convert({**plain, "family": family, "levels": as_text}, Model)
    except (msgspec.ValidationError, TypeError) as error:
        raise StudyError(f"An argument is wrong: {str(error).replace('$.', '')}.") from None
    for name, values in model.levels.items():
        limits.LEVELS.check(len(values), f'Column "{name}"')
        if not values or len(set(values)) < len(values):
            raise StudyError(f'The levels of "{name}" must be a list without repeats, the reference first.')
    for name, cuts in model.bins.items():
        limits.LEVELS.check(len(cuts) + 1, f'Column "{name}"')
        if not cuts or not all(map(math.isfinite, cuts)) or any(a >= b for a, b in itertools.pairwise(cuts)):
            raise StudyError(f'The bins of "{name}" must be finite cut points in rising order, as in [40, 65, 80].')
        if name in model.levels:
            raise StudyError(f'"{name}" has both levels and bins. Keep one.')
    return model


class _Declared(msgspec.Struct):
    levels: dict[str, list[Level]]


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if hasattr(value, "__len__") else value.item() if hasattr(value, "item") else str(value)


def level_text(value: object) -> str:
    """A value as levels and site names spell it: 2.0 is "2", and True is "true"."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def bin_labels(cuts: Sequence[float]) -> tuple[str, ...]:
    edges = [level_text(cut) for cut in cuts]
    return (f"<{edges[0]}", *(f"{low} to <{high}" for low, high in itertools.pairwise(edges)), f">={edges[-1]}")


def fingerprint(content: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:32]
