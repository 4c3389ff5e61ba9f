"""Transports a Bayesian network from source sites to a target, and shows how well it predicts there."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from ..aggregates import Array
from ..errors import SMALL_COUNT, DataError, StudyError, listing
from ..questions import AskCounts
from ..results.regression import chi_square_tail
from ..results.transported import TransportFit
from ..sites.network import Network, Plan, open_network
from ..sites.tables import rounded, split_tables
from ..solvers.graph import Diagram
from ..solvers.validation import ROC_GRID, Cohort, Validation, shift_test, validate
from ..sources.places import Data
from ..study.diagram import named_in, read_diagram
from ..study.model import Bins, Levels, level_text, model_of
from .common import announced, shared_fields
from .network import family_tables, network_of


@dataclass(frozen=True)
class _Counted:
    """Each variable's table in both populations."""

    source: list[Array]
    target: list[Array]

    def choose(self, wanted: Sequence[bool]) -> list[bool]:
        """Whether each table comes from the target: as wanted, unless only the other population has it."""
        return [bool(want if s.any() == t.any() else t.any()) for want, s, t in zip(wanted, self.source, self.target)]

    def tables(self, from_target: Sequence[bool]) -> list[Array]:
        return [t if chosen else s for chosen, s, t in zip(from_target, self.source, self.target)]


def transport(
    diagram: str,
    data: Data,
    *,
    target: str,
    outcome: str,
    site: str | None = None,
    differs: Sequence[str] = (),
    hidden: Sequence[str] = (),
    prior: float = 1,
    seed: int = 0,
    levels: Levels | None = None,
    bins: Bins | None = None,
) -> TransportFit:
    """Take the tables of the variables that `differs` lists from the `target` site, and the rest from all others.

    `hidden` variables are summed out when predicting `outcome`. `prior` is added to every cell of every table.
    """
    graph, target = read_diagram(diagram), level_text(target)
    differs, hidden, (outcome, *others) = (
        named_in(graph, differs, "differs"),
        named_in(graph, hidden, "hidden"),
        named_in(graph, outcome, "outcome") or ("", ""),
    )
    if others or outcome in hidden:
        raise StudyError("outcome is one variable of the diagram, and not a hidden one.")
    if not isinstance(prior, int | float) or not 0 < prior < np.inf:
        raise StudyError("prior must be above 0: without it, a row that is left out could be impossible.")
    question, model = (
        family_tables(graph),
        model_of("counts", variables=graph.variables, site=site, levels=levels, bins=bins),
    )
    with open_network(data, Plan(model, [question], live=(target,))) as network:
        network.require_site(target)
        if len(network.sites) < 2:
            raise DataError(f'Transport needs a source site beside "{target}". Add one, or use learn_network.')
        counts, is_target = network.ask(question), np.array(network.sites) == target
        by_site = split_tables(counts, network.design, question.tables)
        counted = _Counted(
            [table[~is_target].sum(axis=0) for table in by_site], [table[is_target][0] for table in by_site]
        )
        # A confounded component is one mechanism, so it comes from the target whole.
        wanted = [bool(graph.component(name, graph.variables).intersection(differs)) for name in graph.variables]
        chosen = counted.choose(wanted)
        tables = counted.tables(chosen)
        exact = network_of(network.design, question, tables, prior)
        blurred = [np.where(table < SMALL_COUNT, rounded(table, SMALL_COUNT), table) for table in tables]

        found = _validate(network, graph, question, counted, chosen, target, outcome, hidden, prior, seed)
        notes = _notes(graph, counted, wanted, found, outcome)
        if coarse := [name for name, step in zip(counts.sites, counts.rounded_to) if step > 1]:
            notes.append(
                f"The counts of {listing(coarse)} were rounded to multiples of {counts.rounded_to.max():.0f} before "
                "they left the site."
            )
        if any(np.any(a != b) for a, b in zip(tables, blurred)):
            notes.append(
                "Some cells hold 1 to 4 patients. "
                "A saved result rounds those to 0 or 5, so it predicts a little differently."
            )
        statistic, df = np.array([shift_test(s, t) for s, t in zip(counted.source, counted.target)]).T
        shifts = {
            "statistic": statistic,
            "df": df.astype(int),
            "p_value": np.where(df > 0, chi_square_tail(statistic, df), np.nan),
        }
        result = TransportFit(
            **shared_fields(network, None, notes),
            **_validation_tables(found),
            diagram=graph,
            target=target,
            outcome=outcome,
            differs=differs,
            hidden=hidden,
            shifts=pl.DataFrame(
                {"variable": graph.variables, **shifts, "taken_from": np.where(chosen, "target", "source")}
            ).fill_nan(None),
            saved_network=network_of(network.design, question, blurred, prior),
            _exact_network=exact,
        )
    return announced(result)


def _validate(
    network: Network,
    graph: Diagram,
    question: AskCounts,
    counted: _Counted,
    transported: list[bool],
    target: str,
    outcome: str,
    hidden: Sequence[str],
    prior: float,
    seed: int,
) -> dict[str, tuple[int, Validation | None]]:
    """For each design, the rows tested and how it did. Sites that answer by files have no rows here to test."""
    index = {name: v for v, name in enumerate(graph.variables)}
    families, codes = (
        [tuple(index[name] for name in table) for table in question.tables],
        [f"v{v}" for v in index.values()],
    )
    patterns = network.patterns().filter(pl.col(f"v{index[outcome]}") >= 0)
    sides = {
        side: patterns.filter((pl.col("site") == target) == side).group_by(codes).agg(pl.col("n").sum()).sort(codes)
        for side in (False, True)
    }
    source, own = counted.choose([False] * len(index)), counted.choose([True] * len(index))
    found = {}
    for design, (from_target, on_target) in {
        "SS": (source, False),
        "TT": (own, True),
        "ST": (source, True),
        "TrST": (transported, True),
    }.items():
        rows, from_these = sides[on_target], [chosen == on_target for chosen in from_target]
        cohort = Cohort(
            rows[codes].to_numpy(order="c"),
            rows["n"].to_numpy(),
            families,
            counted.tables(from_target),
            from_these,
            prior,
            index[outcome],
            [index[name] for name in hidden],
        )
        found[design] = int(cohort.n.sum()), validate(cohort, seed)
    return found


def _validation_tables(found: dict[str, tuple[int, Validation | None]]) -> dict[str, Any]:
    figures = [name for name in Validation.__dataclass_fields__ if name != "roc"]
    rows = [
        {"design": design, "n": n, **{name: v and asdict(v)[name] for name in figures}}
        for design, (n, v) in found.items()
    ]
    # Rounded, since an exact curve would show each patient as a step.
    curves = [
        pl.DataFrame({"design": design, "false_positive_rate": ROC_GRID, "sensitivity": v.roc.round(2)})
        for design, (_, v) in found.items()
        if v
    ]
    return {
        "validation": pl.DataFrame(rows, schema_overrides=dict.fromkeys(figures, pl.Float64)),
        "roc": pl.concat(curves) if curves else None,
    }


def _notes(
    graph: Diagram, counted: _Counted, wanted: list[bool], found: dict[str, tuple[int, Validation | None]], outcome: str
) -> list[str]:
    notes = []
    for lacking, other, tables in (("target", "source", counted.target), ("source", "target", counted.source)):
        if names := [name for name, table in zip(graph.variables, tables) if not table.any()]:
            notes.append(
                f"The {lacking} never measured what the tables of {listing(names)} need, so every design takes them "
                f"from the {other}."
            )
    if stuck := [
        name for name, want, table in zip(graph.variables, wanted, counted.target) if want and not table.any()
    ]:
        notes.append(f"{listing(stuck)} differs between the populations, yet has to come from the source. Expect bias.")
    for design, (n, validation) in found.items():
        if validation is None and design in ("SS", "TT"):
            side = "source" if design == "SS" else "target"
            cause = (
                f'all have the same "{outcome}", and an AUC compares two classes'
                if n
                else f'with a known "{outcome}" are not at hand'
            )
            notes.append(f"Nothing was tested on the {side}: its rows {cause}.")
    return notes
