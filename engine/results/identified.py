"""The answer to whether an effect can be transported, and its estimate from counts."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np
import polars as pl

from .. import limits
from ..aggregates import Array
from ..errors import DataError, StudyError, listing
from ..questions import AskCounts
from ..sites.network import Plan, open_network
from ..sites.tables import split_tables
from ..solvers import estimand
from ..solvers.estimand import Estimand, free_in, leaves, value_of, written
from ..solvers.graph import Diagram
from ..solvers.transportability import effect, effect_factors
from ..sources.places import Data
from ..study.model import Bins, Levels, model_of
from .base import Result, Section

NEEDS: dict[estimand.Data, str] = {
    "target": "target observations",
    "source": "source observations",
    "experiment": "source experiment",
}
Samples = dict[estimand.Data, Array]


@dataclass(frozen=True)
class Witness:
    """`component` holds a variable that differs, and the target's observations cannot separate it from `within`."""

    component: tuple[str, ...]
    within: tuple[str, ...]


def formula_text(formula: Estimand, diagram: Diagram, bound: Collection[str], *, latex: bool = False) -> str:
    """P* is the target's distribution, and P the source's."""

    def escaped(name: str) -> str:
        special = {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}"}
        return r"\text{" + re.sub(r"[\\^~_%&#${}]", lambda found: special.get(found[0], "\\" + found[0]), name) + "}"

    return written(formula, {name: escaped(name) if latex else name for name in diagram.variables}, bound, latex=latex)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Identification(Result):
    method: ClassVar[str] = "identify"
    diagram: Diagram
    differs: tuple[str, ...]
    treatment: tuple[str, ...]
    outcome: tuple[str, ...]
    transportable: bool
    formula: str | None
    latex: str | None
    factors: pl.DataFrame  # variables, data, formula
    witness: Witness | None

    def heading(self) -> list[str]:
        asked = f"P*({', '.join(self.outcome)} | do({', '.join(self.treatment)}))"
        if self.witness:
            component, within = listing(self.witness.component), listing(self.witness.within)
            return [
                f"{asked} cannot be transported",
                f"The mechanism of {component} differs, and is confounded within {within}. "
                "Only an experiment in the target can tell.",
            ]
        return [f"{asked} can be transported", f"= {self.formula}"]

    def sections(self) -> list[Section]:
        return [Section("Factors", self.factors, "P* is the target's distribution, and P the source's.")]

    def plot_kinds(self) -> list[str]:
        return ["diagram"]

    def predict(self, data: Data) -> NoReturn:
        raise StudyError(
            "An identification is a formula, not a model of patients. Evaluate it on data with estimate()."
        )

    evaluate = predict

    def estimate(
        self,
        target: Data = None,
        source: Data = None,
        experiment: Data = None,
        *,
        levels: Levels | None = None,
        bins: Bins | None = None,
        draws: int = 1_000,
        seed: int = 0,
    ) -> pl.DataFrame:
        """The probability of each outcome under each treatment in the target, with a 95% bootstrap interval.

        `target` and `source` are observations, and `experiment` a trial in the source that randomized the treatment.
        Each factor uses the first of its possible data that is given. Rows that lack a needed value are left out.
        """
        places: dict[estimand.Data, Data] = {"target": target, "source": source, "experiment": experiment}
        formula = self._formula_for({data for data, place in places.items() if place is not None})
        needed = {
            data: self.diagram.ordered({v for leaf in leaves(formula) if leaf.data == data for v in free_in(leaf)})
            for data in places
        }
        needed = {data: variables for data, variables in needed.items() if variables}
        counts, states = self._counts({data: places[data] for data in needed}, needed, levels, bins)
        axes, shown = {name: k for k, name in enumerate(states)}, [*self.treatment, *self.outcome]

        def values(samples: Samples) -> Array:
            """(cells of treatment and outcome, draws)."""
            found = value_of(formula, samples, axes)
            found = np.broadcast_to(found, [len(states[v]) if v in shown else 1 for v in states] + [found.shape[-1]])
            return np.moveaxis(found, [axes[v] for v in shown], range(len(shown))).reshape(-1, found.shape[-1])

        point = values(counts)[:, 0]
        if np.isnan(point).any():
            raise DataError(_empty_stratum(formula, counts, states))
        random, each = np.random.default_rng(seed), max(1, 2_000_000 // math.prod(map(len, states.values())))
        batches = [min(each, draws - done) for done in range(0, draws, each)]
        drawn = [values({data: _redrawn(table, size, random) for data, table in counts.items()}) for size in batches]
        low, high = (
            np.nanquantile(np.column_stack([point, *drawn]), [0.025, 0.975], axis=1)
            if draws > 0
            else (point * np.nan,) * 2
        )
        cells = np.indices([len(states[name]) for name in shown]).reshape(len(shown), -1)
        labels = {name: np.array(states[name])[cell] for name, cell in zip(shown, cells)}
        return pl.DataFrame({**labels, "probability": point, "conf_low": low, "conf_high": high}).fill_nan(None)

    def _formula_for(self, given: set[estimand.Data]) -> Estimand:
        if not self.transportable:
            raise StudyError(f"{self.heading()[0]}, so there is no formula to estimate.")
        factors = effect_factors(self.diagram, self.differs, self.treatment, self.outcome)
        for factor in factors:
            if not given.intersection(factor.ways):
                wanted = " or ".join(f"{NEEDS[data]} ({data}=)" for data in factor.ways)
                raise StudyError(f"The factor of {listing(factor.component)} needs {wanted}. Pass that data.")
        return effect(
            self.diagram,
            factors,
            [next(data for data in factor.ways if data in given) for factor in factors],
            self.outcome,
        )

    def _counts(
        self,
        places: Mapping[estimand.Data, Data],
        needed: Mapping[estimand.Data, tuple[str, ...]],
        levels: Levels | None,
        bins: Bins | None,
    ) -> tuple[Samples, dict[str, tuple[str, ...]]]:
        """Each data set's joint counts, on axes that all of them share."""
        variables = self.diagram.ordered({*self.treatment, *self.outcome}.union(*needed.values()))
        sites: dict[str, Any] = {}
        for data, place in places.items():
            sites |= (
                {f"{data}/{key}": part for key, part in place.items()} if isinstance(place, Mapping) else {data: place}
            )
        question = AskCounts(tuple(needed.values()))
        with open_network(sites, Plan(model_of("counts", variables=variables, levels=levels, bins=bins))) as network:
            states = {name: network.design.categories[name] for name in variables}
            limits.TABLE_CELLS.check(
                math.prod(map(len, states.values())) if len(states) < 40 else math.inf, "The formula's joint table"
            )
            tables = split_tables(network.ask(question), network.design, question.tables)
        counts = {}
        for (data, own), table in zip(needed.items(), tables):
            total = table[[site.partition("/")[0] == data for site in network.sites]].sum(axis=0)
            if not total.any():
                raise DataError(f"No row of the {NEEDS[data]} has all of {listing(own)}. Check its columns.")
            counts[data] = total.reshape([len(states[v]) if v in own else 1 for v in variables] + [1])
        return counts, states


def _redrawn(counts: Array, size: int, random: np.random.Generator) -> Array:
    return random.multinomial(int(counts.sum()), counts.ravel() / counts.sum(), size).T.reshape(
        *counts.shape[:-1], size
    )


def _empty_stratum(formula: Estimand, counts: Samples, states: Mapping[str, tuple[str, ...]]) -> str:
    axes = {name: k for k, name in enumerate(states)}
    for leaf in leaves(formula):
        for cell in np.argwhere(np.isnan(value_of(leaf, counts, axes)))[:1]:
            stratum = ", ".join(f"{name} = {states[name][cell[axes[name]]]}" for name in (*leaf.do, *leaf.given))
            return (
                f"The formula needs {listing(leaf.of)} where {stratum}, but the {NEEDS[leaf.data]} hold no such row. "
                "Merge levels or use wider bins."
            )
    return "The formula divides by the probability of an empty stratum. Merge levels or use wider bins."
