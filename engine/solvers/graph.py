"""A causal diagram: arcs, and two-headed arcs for unmeasured common causes."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import networkx as nx


@dataclass(frozen=True)
class Diagram:
    variables: tuple[str, ...]  # each after its parents
    arcs: tuple[tuple[str, str], ...]
    confounded: tuple[tuple[str, str], ...] = ()

    def ordered(self, names: Collection[str]) -> tuple[str, ...]:
        return tuple(name for name in self.variables if name in names)

    def parents(self, names: Collection[str]) -> set[str]:
        return {parent for name in names for parent in self._directed.predecessors(name)}

    def ancestors(self, names: Collection[str], within: Collection[str]) -> set[str]:
        """The names themselves included."""
        reverse = self._directed.subgraph(within).reverse(copy=False)
        return {name for layer in nx.bfs_layers(reverse, list(names)) for name in layer}

    def component(self, name: str, within: Collection[str]) -> set[str]:
        """The variables that two-headed arcs join to this one."""
        return set(nx.node_connected_component(self._undirected.subgraph(within), name)) if self.confounded else {name}

    def components(self, within: Collection[str]) -> list[tuple[str, ...]]:
        return list(dict.fromkeys(self.ordered(self.component(name, within)) for name in self.ordered(within)))

    def conditions(self, name: str, within: Collection[str]) -> tuple[str, ...]:
        """What a variable's table conditions on: its component among its predecessors, and that component's parents."""
        earlier = set(self.variables[: self.variables.index(name) + 1]).intersection(within)
        component = self.component(name, earlier)
        return self.ordered((component | self.parents(component)) & earlier - {name})

    @cached_property
    def _directed(self) -> "nx.DiGraph[str]":
        graph: nx.DiGraph[str] = nx.DiGraph(self.arcs)
        graph.add_nodes_from(self.variables)
        return graph

    @cached_property
    def _undirected(self) -> "nx.Graph[str]":
        graph: nx.Graph[str] = nx.Graph(self.confounded)
        graph.add_nodes_from(self.variables)
        return graph
