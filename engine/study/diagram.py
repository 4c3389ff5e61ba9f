"""Reads a causal diagram: `A -> B; B <-> C`, or the model code that DAGitty shows."""

import itertools
import re
from collections.abc import Iterable, Sequence

import networkx as nx

from .. import limits
from ..errors import StudyError, suggestion
from ..solvers.graph import Diagram

_TOKEN = re.compile(
    r"""[ \t\r]*(?:(?P<comment>\#.*|\w+[ \t]*=[ \t]*"[^"]*")|(?P<arrow><->|->|<-)|(?P<name>[\w.]+|"[^"]+"|`[^`]+`)"""
    r"""|(?P<marks>\[(?:"[^"]*"|[^\]"\[])*\])|(?P<brace>[{}])|(?P<stop>[;,\n]|\Z)|(?P<other>.))"""
)


def read_diagram(text: str) -> Diagram:
    if not isinstance(text, str):
        raise StudyError('A diagram is text, as in "Age -> Stage; Stage -> Survival".')
    limits.FORMULA.check(len(text), "The diagram")
    wrapped = re.fullmatch(r"dag\s*\{(.*)\}", text.strip(), re.S)
    names, arcs, confounded, latent = _statements(wrapped[1] if wrapped else text, loose=bool(wrapped))
    if not set(names) - latent:
        raise StudyError('The diagram has no variables. Write arcs, as in "Age -> Stage; Stage -> Survival".')
    graph: nx.DiGraph[str] = nx.DiGraph(arcs)
    graph.add_nodes_from(names)
    order = in_causal_order(graph, names)
    for name in (name for name in order if name in latent):  # its children share an unmeasured cause
        children = list(graph.successors(name))
        partners = [other for pair in confounded if name in pair for other in pair if other != name]
        confounded = [pair for pair in confounded if name not in pair]
        confounded += [*itertools.combinations(children, 2), *itertools.product(partners, children)]
        graph.add_edges_from(list(itertools.product(graph.predecessors(name), children)))
        graph.remove_node(name)
    pairs = dict.fromkeys((min(pair), max(pair)) for pair in confounded if pair[0] != pair[1])
    return Diagram(tuple(name for name in order if name not in latent), tuple(graph.edges), tuple(pairs))


def in_causal_order(graph: "nx.DiGraph[str]", names: Sequence[str]) -> list[str]:
    position = {name: k for k, name in enumerate(names)}
    try:
        return list(nx.lexicographical_topological_sort(graph, key=position.__getitem__))
    except nx.NetworkXUnfeasible:
        cycle = [arc[0] for arc in nx.find_cycle(graph)]
        raise StudyError(
            f"The diagram has a cycle: {' -> '.join([*cycle, cycle[0]])}. Remove or reverse one of those arcs."
        ) from None


def named_in(diagram: Diagram, names: str | Iterable[str], argument: str) -> tuple[str, ...]:
    if not isinstance(names, Iterable):
        raise StudyError(f"{argument} takes the names of variables.")
    listed = (names,) if isinstance(names, str) else tuple(dict.fromkeys(map(str, names)))
    for name in listed:
        if name not in diagram.variables:
            raise StudyError(
                f'{argument} names "{name}", which is not in the diagram. {suggestion(name, diagram.variables)}'
            )
    return listed


def _statements(text: str, *, loose: bool) -> tuple[list[str], list[tuple[str, str]], list[tuple[str, str]], set[str]]:
    """The names, arcs, two-headed arcs and latent variables. DAGitty's `loose` form needs no separators."""
    names: dict[str, None] = {}
    arcs: list[tuple[str, str]] = []
    confounded: list[tuple[str, str]] = []
    latent: set[str] = set()
    left: list[str] = []
    group: list[str] | None = None
    arrow = ""
    for token in _TOKEN.finditer(text):
        kind, value = token.lastgroup, token[token.lastgroup or 0]
        right = None
        if kind == "name" and (group is not None or arrow or loose or not left):
            names[name := value[1:-1] if value[0] in '"`' else value] = None
            limits.DIAGRAM.check(len(names), "The diagram")
            right, group = ([name], None) if group is None else (None, [*group, name])
        elif kind == "brace" and (value == "{") == (group is None):
            right, group = (None, []) if value == "{" else (list(dict.fromkeys(group or ())), None)
        elif kind == "arrow" and left and not arrow and group is None:
            arrow = value
        elif kind == "marks":
            latent.update(left if re.search(r"\b(latent|unobserved)\b", re.sub(r'"[^"]*"', "", value)) else ())
        elif kind == "stop" and not arrow and (group is None or value):
            left = left if group is not None else []
        elif kind != "comment":
            rest = text[token.start() :].strip()
            raise StudyError(
                f"The diagram cannot be read at {f'“{rest[:30]}”' if rest else 'its end'}. "
                "Write arcs as A -> B or A <-> B, "
                'end each with ";" or a new line, and put a name with spaces in "quotes".'
            )
        if right is not None:
            pairs = (
                list(itertools.product(right, left) if arrow == "<-" else itertools.product(left, right))
                if arrow
                else []
            )
            (confounded if arrow == "<->" else arcs).extend(pairs)
            limits.COLUMNS.check(len(arcs) + len(confounded), "The diagram")
            left, arrow = right, ""
    return list(names), arcs, confounded, latent
