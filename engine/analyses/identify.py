"""Decides whether a causal effect can be transported."""

from collections.abc import Sequence

import polars as pl

from ..errors import StudyError, listing
from ..results.identified import NEEDS, Identification, Witness, formula_text
from ..solvers.transportability import effect, effect_factors
from ..study.diagram import named_in, read_diagram


def identify(
    diagram: str, *, treatment: Sequence[str], outcome: Sequence[str], differs: Sequence[str] = ()
) -> Identification:
    """Whether the effect of `treatment` on `outcome` in the target follows from observations there, and from
    observations or experiments in a source in which the mechanisms of `differs` are not the same."""
    graph = read_diagram(diagram)
    treatment, outcome, differs = (
        named_in(graph, *pair) for pair in ((treatment, "treatment"), (outcome, "outcome"), (differs, "differs"))
    )
    if not treatment or not outcome or set(treatment) & set(outcome):
        raise StudyError(
            f"treatment and outcome each need variables of their own, but they are {listing(treatment)} and "
            f"{listing(outcome)}."
        )
    factors = effect_factors(graph, differs, treatment, outcome)
    stuck = next((factor for factor in factors if not factor.ways), None)
    chosen = [next(iter(factor.ways), None) for factor in factors]
    whole = None if stuck else effect(graph, factors, [data for data in chosen if data], outcome)
    asked = {*treatment, *outcome}
    rows = [
        {
            "variables": list(factor.component),
            "data": NEEDS[data] if data else "none suffices",
            "formula": formula_text(factor.ways[data], graph, {*asked, *(v for f in factors for v in f.component)})
            if data
            else None,
        }
        for factor, data in zip(factors, chosen)
    ]
    return Identification(
        diagram=graph,
        differs=differs,
        treatment=treatment,
        outcome=outcome,
        transportable=stuck is None,
        formula=formula_text(whole, graph, asked) if whole else None,
        latex=formula_text(whole, graph, asked, latex=True) if whole else None,
        factors=pl.DataFrame(rows),
        witness=Witness(stuck.component, stuck.trapped_in or ()) if stuck else None,
    )
