"""Formulas over observed probabilities: built, printed and evaluated."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..aggregates import Array

Data = Literal["target", "source", "experiment"]


@dataclass(frozen=True)
class Probability:
    data: Data
    of: tuple[str, ...]
    given: tuple[str, ...] = ()
    do: tuple[str, ...] = ()


@dataclass(frozen=True)
class Product:
    factors: tuple["Estimand", ...]
    divisors: tuple["Estimand", ...] = ()


@dataclass(frozen=True)
class Sum:
    over: tuple[str, ...]
    of: "Estimand"


Estimand = Probability | Product | Sum


def free_in(estimand: Estimand) -> set[str]:
    match estimand:
        case Probability(_, of, given, do):
            return {*of, *given, *do}
        case Sum(over, of):
            return free_in(of) - set(over)
        case Product(factors, divisors):
            return set().union(*map(free_in, factors + divisors))


def leaves(estimand: Estimand) -> Iterator[Probability]:
    if isinstance(estimand, Probability):
        yield estimand
    else:
        for part in (estimand.of,) if isinstance(estimand, Sum) else estimand.factors + estimand.divisors:
            yield from leaves(part)


def product(factors: Iterable[Estimand], divisors: Iterable[Estimand] = ()) -> Product:
    """Flattened, with what stands both above and below the line cancelled."""
    above: list[Estimand] = []
    below: list[Estimand] = []
    for parts, up, down in ((factors, above, below), (divisors, below, above)):
        for part in parts:
            up += part.factors if isinstance(part, Product) else [part]
            down += part.divisors if isinstance(part, Product) else []
    for part in list(below):
        if part in above:
            above.remove(part)
            below.remove(part)
    return Product(tuple(above), tuple(below))


def summed(over: Iterable[str], estimand: Estimand) -> Product:
    """With the probabilities that sum to one removed, and the factors that do not vary taken outside."""
    whole, over = product([estimand]), list(over)
    factors = list(whole.factors)
    for _ in range(len(over)):
        for name in reversed(over):
            holders = [part for part in (*factors, *whole.divisors) if name in free_in(part)]
            if (
                len(holders) == 1
                and holders[0] in factors
                and isinstance(holders[0], Probability)
                and holders[0].of == (name,)
            ):
                factors.remove(holders[0])
                over.remove(name)
    inside = [[part for part in parts if free_in(part).intersection(over)] for parts in (factors, whole.divisors)]
    outside = [[part for part in parts if not free_in(part).intersection(over)] for parts in (factors, whole.divisors)]
    return product([*outside[0], *([Sum(tuple(over), product(*inside))] if over else [])], outside[1])


def written(estimand: Estimand, names: Mapping[str, str], bound: Collection[str], *, latex: bool) -> str:
    """A variable that is summed over while it also has a value outside the sum gets a prime."""
    match estimand:
        case Probability(data, of, given, do):
            held = [
                rf"\mathrm{{do}}({', '.join(names[v] for v in do)})"
                if latex
                else f"do({', '.join(names[v] for v in do)})"
            ] * bool(do)
            conditions = ", ".join([*held, *(names[v] for v in given)])
            star, bar = ("^*", r" \mid ") if latex else ("*", " | ")
            return (
                f"P{star * (data == 'target')}({', '.join(names[v] for v in of)}{bar * bool(conditions)}{conditions})"
            )
        case Sum(over, of):
            inner = {**names, **{v: names[v] + "'" for v in over if v in bound}}
            body, index = written(of, inner, {*bound, *over}, latex=latex), ", ".join(inner[v] for v in over)
            return rf"\left[\sum_{{{index}}} {body}\right]" if latex else f"[sum over {index} of {body}]"
        case Product(factors, divisors):
            above, below = (
                " ".join(written(part, names, bound, latex=latex) for part in parts) or "1"
                for parts in (factors, divisors)
            )
            return above if not divisors else rf"\frac{{{above}}}{{{below}}}" if latex else f"({above}) / ({below})"


def value_of(estimand: Estimand, counts: Mapping[Data, Array], axes: Mapping[str, int]) -> Array:
    """Arrays have an axis for each variable, of length 1 where they do not involve it, and a last one for the draws.

    A probability in an empty stratum is NaN, which only a weight of zero removes.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        match estimand:
            case Probability(data, of, _, _):
                joint = counts[data].sum(
                    axis=tuple(k for v, k in axes.items() if v not in free_in(estimand)), keepdims=True
                )
                return np.asarray(joint / joint.sum(axis=tuple(axes[v] for v in of), keepdims=True))
            case Sum(over, of):
                return np.asarray(value_of(of, counts, axes).sum(axis=tuple(axes[v] for v in over), keepdims=True))
            case Product(factors, divisors):
                total = np.ones((1,) * (len(axes) + 1))
                for factor in (value_of(part, counts, axes) for part in factors):
                    total = np.where((total == 0) | (factor == 0), 0, total * factor)
                for divisor in divisors:
                    total = total / value_of(divisor, counts, axes)
                return total
