"""Bayesian networks from counts, or from a file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .. import limits
from ..aggregates import Array
from ..errors import DataError, StudyError
from ..files import FilePath
from ..questions import AskCounts
from ..results.network import BayesianNetwork
from ..sites.network import Plan, open_network
from ..sites.tables import split_tables
from ..solvers.graph import Diagram
from ..solvers.inference import smoothed
from ..sources.places import Data
from ..study.design import Design
from ..study.diagram import read_diagram
from ..study.model import Bins, Levels, model_of


def learn_network(
    diagram: str, data: Data, *, prior: float = 1, levels: Levels | None = None, bins: Bins | None = None
) -> BayesianNetwork:
    """A network whose tables are all sites' counts, with `prior` added to every cell."""
    graph = read_diagram(diagram)
    if not isinstance(prior, int | float) or not 0 <= prior < np.inf:
        raise StudyError("prior is the count that is added to every cell: 0 or more.")
    question = family_tables(graph)
    with open_network(
        data, Plan(model_of("counts", variables=graph.variables, levels=levels, bins=bins), [question])
    ) as network:
        counts = split_tables(network.ask(question), network.design, question.tables)
        return network_of(network.design, question, [table.sum(axis=0) for table in counts], prior)


def read_network(path: FilePath) -> BayesianNetwork:
    """A network from a BIF file."""
    from ..results.network_formats import read_bif

    return read_bif(limits.SIDE_FILE.read_text(Path(path)), f'"{path}"')


def family_tables(diagram: Diagram) -> AskCounts:
    return AskCounts(tuple((*diagram.conditions(name, diagram.variables), name) for name in diagram.variables))


def network_of(design: Design, question: AskCounts, counts: Sequence[Array], prior: float) -> BayesianNetwork:
    names = [table[-1] for table in question.tables]
    for name in names:
        if not design.categories[name]:
            raise DataError(f'"{name}" is missing in every row. Remove it from the diagram.')
    return BayesianNetwork(
        {name: design.categories[name] for name in names},
        {table[-1]: table[:-1] for table in question.tables},
        {name: smoothed(table, prior) for name, table in zip(names, counts)},
        {name: cuts for name, cuts in design.model.bins.items() if name in names},
    )
