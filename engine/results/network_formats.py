"""BIF in and out; PMML and DOT out."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import NoReturn
from xml.etree import ElementTree

import networkx as nx
import numpy as np

from .. import __version__, limits
from ..aggregates import Array
from ..errors import StudyError
from ..study.diagram import in_causal_order
from .network import BayesianNetwork

_WORD = r"""(?:[^\s{}()\[\],;|"/]|/(?![/*]))+"""
_TOKEN = re.compile(rf"""//[^\n]*|/\*.*?(?:\*/|\Z)|,|("(?:[^"\\]|\\.)*"|{_WORD}|\S)""", re.S)
_KEYWORDS = ("table", "default", "property", "variable", "probability", "type", "network")


def _rows(network: BayesianNetwork, name: str) -> Iterator[tuple[tuple[str, ...], list[float]]]:
    table = network.tables[name]
    return zip(
        itertools.product(*(network.states[p] for p in network.parents[name])),
        table.reshape(-1, table.shape[-1]).tolist(),
    )


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def write_bif(network: BayesianNetwork) -> str:
    def words(*texts: str) -> str:
        return ", ".join(
            text if re.fullmatch(_WORD, text) and text not in _KEYWORDS else _quoted(text) for text in texts
        )

    lines = ["network unknown {", "}"]
    for name, states in network.states.items():
        lines += [f"variable {words(name)} {{", f"  type discrete [ {len(states)} ] {{ {words(*states)} }};"]
        lines += [f"  property bins {' '.join(map(repr, network.bins[name]))};", "}"] if name in network.bins else ["}"]
    for name, parents in network.parents.items():
        lines.append(f"probability ( {words(name)}{f' | {words(*parents)}' if parents else ''} ) {{")
        lines += [
            f"  {f'({words(*given)})' if given else 'table'} {', '.join(map(repr, row))};"
            for given, row in _rows(network, name)
        ]
        lines.append("}")
    return "\n".join(lines) + "\n"


def write_dot(network: BayesianNetwork) -> str:
    arcs = [f"{_quoted(parent)} -> {_quoted(name)}" for name, parents in network.parents.items() for parent in parents]
    return "digraph network {\n" + "".join(f"  {line};\n" for line in [*map(_quoted, network.states), *arcs]) + "}\n"


def write_pmml(network: BayesianNetwork, target: str | None) -> str:
    add = ElementTree.SubElement
    root = ElementTree.Element("PMML", xmlns="http://www.dmg.org/PMML-4_4", version="4.4")
    add(add(root, "Header"), "Application", name="rowless", version=__version__)
    dictionary = add(root, "DataDictionary", numberOfFields=str(len(network.states)))
    model = add(root, "BayesianNetworkModel", modelName="network", functionName="classification")
    schema, nodes = add(model, "MiningSchema"), add(model, "BayesianNetworkNodes")
    for name, states in network.states.items():
        field = add(dictionary, "DataField", name=name, optype="categorical", dataType="string")
        field.extend(ElementTree.Element("Value", value=state) for state in states)
        add(schema, "MiningField", name=name, usageType="target" if name == target else "active")
        node = add(nodes, "DiscreteNode", name=name)
        for given, row in _rows(network, name):
            holder = add(node, "DiscreteConditionalProbability") if given else node
            holder.extend(
                ElementTree.Element("ParentValue", parent=p, value=s) for p, s in zip(network.parents[name], given)
            )
            holder.extend(
                ElementTree.Element("ValueProbability", value=s, probability=repr(p)) for s, p in zip(states, row)
            )
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def read_bif(text: str, label: str) -> BayesianNetwork:
    return _Bif(text, label).network()


class _Bif:
    def __init__(self, text: str, label: str) -> None:
        self.label, self.tokens = label, (token[1] for token in _TOKEN.finditer(text) if token[1])
        self.found = BayesianNetwork({}, {}, {}, {})
        self.within = "its start"

    def network(self) -> BayesianNetwork:
        blocks = []
        for keyword in self.tokens:
            heading = self.until("{")
            self.within = f"{keyword} {' '.join(heading)}"[:80]
            if keyword not in ("network", "variable", "probability"):
                self.fail('"network", "variable" or "probability" was expected')
            blocks.append((keyword, self.within, heading, list(self.statements())))
        for wanted, read in (("variable", self.variable), ("probability", self.probability)):
            for keyword, self.within, heading, statements in blocks:
                if keyword == wanted:
                    read(heading, statements)
        found, self.within = self.found, "its end"
        if not found.states or set(found.tables) != set(found.states):
            self.fail(
                f'"{next((name for name in found.states if name not in found.tables), "a variable")}" has no '
                "probability block"
            )
        graph: nx.DiGraph[str] = nx.DiGraph(
            [(parent, name) for name, parents in found.parents.items() for parent in parents]
        )
        in_causal_order(graph, list(found.states))
        return found

    def variable(self, heading: list[str], statements: list[list[str]]) -> None:
        kinds = [statement for statement in statements if statement[:2] == ["type", "discrete"]]
        if len(heading) != 1 or _plain(heading[0]) in self.found.states or len(kinds) != 1:
            self.fail("each variable needs a name of its own and one discrete type")
        name, states = _plain(heading[0]), tuple(map(_plain, kinds[0][6:-1]))
        if kinds[0][2:6] != ["[", str(len(states)), "]", "{"] or not states or len(set(states)) < len(states):
            self.fail("the states are repeated, or not as many as declared")
        self.found.states[name] = states
        limits.DIAGRAM.check(len(self.found.states), self.label)
        limits.LEVELS.check(len(states), f'"{name}"')
        for statement in statements:
            if statement[:2] == ["property", "bins"]:
                self.found.bins[name] = tuple(self.numbers(statement[2:], len(states) - 1).tolist())

    def probability(self, heading: list[str], statements: list[list[str]]) -> None:
        names, states = [_plain(word) for word in heading if word not in ("(", ")", "|")], self.found.states
        if not names or len(set(names)) < len(names) or not set(names) <= set(states) or names[0] in self.found.tables:
            self.fail("it must name a declared variable, once, and then its parents")
        name, *parents = names
        shape = [len(states[member]) for member in (*parents, name)]
        limits.TABLE_CELLS.check(math.prod(shape) if len(shape) < 40 else math.inf, f'The table of "{name}"')
        table = np.full(shape, np.nan)
        for first, *rest in sorted(statements, key=lambda statement: statement[0] != "default"):
            if first == "default":
                table[...] = self.numbers(rest, shape[-1])
            elif first == "table":  # in which the variable's own state changes slowest
                table[...] = np.moveaxis(self.numbers(rest, table.size).reshape(shape[-1], *shape[:-1]), 0, -1)
            elif first != "property":
                given = list(map(_plain, rest[: len(parents)]))
                if (
                    first != "("
                    or rest[len(parents) :][:1] != [")"]
                    or not all(s in states[p] for s, p in zip(given, parents))
                ):
                    self.fail(f"the row ({', '.join(given)}) does not name a state of each parent")
                table[tuple(states[p].index(s) for s, p in zip(given, parents))] = self.numbers(
                    rest[len(parents) + 1 :], shape[-1]
                )
        if not (np.all(table >= 0) and np.allclose(table.sum(axis=-1), 1, atol=0.02)):
            self.fail("each row must be present, and hold probabilities that sum to 1")
        self.found.parents[name], self.found.tables[name] = tuple(parents), table / table.sum(axis=-1, keepdims=True)

    def statements(self) -> Iterator[list[str]]:
        for first in self.tokens:
            if first == "}":
                return
            if first != ";":
                yield [first, *self.until(";")]
        self.fail("the file ends too early")

    def until(self, end: str) -> list[str]:
        return list(itertools.takewhile(end.__ne__, self.tokens))

    def numbers(self, words: list[str], count: int) -> Array:
        try:
            values = np.array([float(word) for word in words]).reshape(count)
        except ValueError:
            values = np.array([np.nan])
        if not np.all(np.abs(values) < 1e150):
            self.fail(f"{count} numbers were expected")
        return values

    def fail(self, problem: str) -> NoReturn:
        raise StudyError(f"{self.label} is not a BIF network: at {self.within}, {problem}. Mend or export it again.")


def _plain(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word[1:-1], flags=re.S) if word.startswith('"') and len(word) > 1 else word
