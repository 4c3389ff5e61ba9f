"""Whether, and how, a causal effect in the target follows from its observations and the source's experiments."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .estimand import Data, Estimand, Probability, free_in, product, summed
from .graph import Diagram


@dataclass(frozen=True)
class Factor:
    """Q[C]: the distribution of a confounded component when all else is held fixed."""

    component: tuple[str, ...]
    ways: dict[Data, Estimand]  # of getting it, the preferred one first
    trapped_in: tuple[str, ...] | None  # the larger component that observations cannot separate it from


def effect_factors(
    diagram: Diagram, differs: Collection[str], treatment: Collection[str], outcome: Collection[str]
) -> list[Factor]:
    """The effect is the product of these, summed over their variables other than the outcome."""
    relevant = diagram.ancestors(outcome, diagram.variables)
    untreated = diagram.ancestors(outcome, set(diagram.variables) - set(treatment))
    factors = []
    for component in diagram.components(untreated):
        ways: dict[Data, Estimand] = {}
        shared, trapped_in = not set(component).intersection(differs), None
        places: tuple[Data, ...] = ("source", "target") if shared else ("target",)
        for data in places:
            found = _from_observations(diagram, component, relevant, data)
            ways, trapped_in = (ways, found) if isinstance(found, tuple) else (ways | {data: found}, None)
        if shared:  # under the treatment, these are components of the graph that remains, so one experiment serves all
            held = diagram.ordered(treatment)
            ways["experiment"] = product(
                Probability("experiment", (v,), diagram.conditions(v, untreated), held) for v in component
            )
        factors.append(Factor(component, ways, trapped_in))
    return factors


def effect(diagram: Diagram, factors: Sequence[Factor], chosen: Sequence[Data], outcome: Collection[str]) -> Estimand:
    over = diagram.ordered({v for factor in factors for v in factor.component} - set(outcome))
    return summed(over, product(factor.ways[data] for factor, data in zip(factors, chosen)))


def _from_observations(
    diagram: Diagram, component: tuple[str, ...], relevant: set[str], data: Data
) -> Estimand | tuple[str, ...]:
    """Tian's algorithm. Where it fails, the component in which it got stuck."""
    wanted, within = set(component), diagram.component(component[0], relevant)
    found: Estimand = product(Probability(data, (v,), diagram.conditions(v, relevant)) for v in diagram.ordered(within))
    while within != wanted:
        ancestral = diagram.ancestors(wanted, within)
        if ancestral == within:
            return diagram.ordered(within)
        found, order = summed(diagram.ordered(within - ancestral), found), diagram.ordered(ancestral)
        within = diagram.component(component[0], ancestral)
        places = [order.index(v) for v in diagram.ordered(within)]
        # The sum over all of an ancestral set is 1, so the first variable needs no divisor.
        found = product(
            (summed(order[k + 1 :], found) for k in places), (summed(order[k:], found) for k in places if k)
        )
    # The value cannot depend on other variables that the formula still mentions, so it is averaged over them.
    idle = diagram.ordered(free_in(found) - wanted - diagram.parents(wanted))
    return summed(idle, product([Probability(data, idle), found])) if idle else found
