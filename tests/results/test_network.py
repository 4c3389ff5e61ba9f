import itertools
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
import rowless as rl
from hypothesis import given
from hypothesis import strategies as st
from rowless.results.network import BayesianNetwork


def random_network(seed, size=6):
    random, names = np.random.default_rng(seed), [f"n{k}" for k in range(size)]
    states = {name: tuple(f"s{k}" for k in range(random.integers(2, 4))) for name in names}
    parents = {name: tuple(other for other in names[:k] if random.random() < 0.4) for k, name in enumerate(names)}
    tables = {
        name: random.dirichlet(np.ones(len(states[name])), [len(states[p]) for p in parents[name]]) for name in names
    }
    return BayesianNetwork(states, parents, tables, {})


@given(seed=st.integers(0, 10_000))
def test_posteriors_equal_enumeration(seed):
    network, random = random_network(seed), np.random.default_rng(seed)
    names = list(network.states)
    operands = [(network.tables[n], [names.index(m) for m in (*network.parents[n], n)]) for n in names]
    joint, target = np.einsum(*itertools.chain(*operands), range(len(names))), random.choice(names)
    rows = [
        {n: str(random.choice(s)) if random.random() < 0.6 else None for n, s in network.states.items() if n != target}
        for _ in range(8)
    ]
    for row, found in zip(rows, network.predict(pl.DataFrame(rows), target).to_numpy()):
        part = joint[
            np.ix_(*(range(len(s)) if not row.get(n) else [s.index(row[n])] for n, s in network.states.items()))
        ]
        wanted = np.einsum(part, range(len(names)), [names.index(target)]) / part.sum()
        assert found == pytest.approx(wanted)
        assert list(network.posterior(target, row).values()) == pytest.approx(wanted)


def test_hundreds_of_findings_do_not_underflow():
    names = [f"f{k}" for k in range(600)]
    tables = {"y": np.array([0.5, 0.5])} | {
        name: np.array([[0.01, 0.99], [0.01 * 2 ** (1 / 600), 0.99]]) for name in names
    }
    network = BayesianNetwork(dict.fromkeys(tables, ("a", "b")), {"y": ()} | dict.fromkeys(names, ("y",)), tables, {})
    assert network.posterior("y", dict.fromkeys(names, "a"))["b"] == pytest.approx(2 / 3)


@pytest.fixture
def learned():
    data = pl.DataFrame({"age": [30, 40, 70, 70, None], 'odd, "name"': ["a (1)", "table", "table", None, "a (1)"]})
    return rl.learn_network(
        'age -> `odd, "name"` ', data, bins={"age": [40, 65]}, levels={'odd, "name"': ["a (1)", "table"]}, prior=0
    )


def test_a_row_with_a_missing_value_counts_where_it_can(learned):
    assert learned.posterior("age") == pytest.approx({"<40": 0.25, "40 to <65": 0.25, ">=65": 0.5})
    assert learned.table('odd, "name"')["probability"].to_list() == [1, 0, 0, 1, 0, 1]


def test_bad_evidence(learned):
    with pytest.raises(rl.DataError, match="impossible"):
        learned.posterior("age", {"age": 30, 'odd, "name"': "table"})
    with pytest.raises(rl.StudyError, match='"0" is not a state'):
        learned.posterior("age", {'odd, "name"': 0})
    with pytest.raises(rl.StudyError, match='Did you mean "age"'):
        learned.posterior("Age")


def test_bif_comes_back_whole(learned, tmp_path):
    for network in (learned, random_network(1)):
        again = rl.read_network(network.save(tmp_path / "network.bif"))
        assert (again.states, again.parents, again.bins) == (network.states, network.parents, network.bins)
        assert all(again.tables[name] == pytest.approx(table) for name, table in network.tables.items())


def test_bif_tables_defaults_and_comments(tmp_path):
    (tmp_path / "n.bif").write_text(
        """network "x" { property a = "b; c"; } // a comment
        variable a { type discrete[2] {"no" "yes"}; } /* another */ variable b { type discrete[2] {lo, hi}; }
        variable c { type discrete[2] {<5, >=5}; property position = (1, 2); }
        probability (a) { table .25 .75; } probability ("b" "a") { table 0.1 0.6 0.9 0.4; }
        probability (c | a) { (yes) 1, 0; default 0.5, 0.5; }"""
    )
    network = rl.read_network(tmp_path / "n.bif")
    assert network.tables["b"].tolist() == [[0.1, 0.9], [0.6, 0.4]] and network.tables["c"].tolist() == [
        [0.5, 0.5],
        [1, 0],
    ]


def test_pmml_and_dot_hold_the_network():
    network, space = random_network(2), {"": "http://www.dmg.org/PMML-4_4"}
    root = ElementTree.fromstring(network.to_pmml("n5"))
    assert root.find(".//MiningField[@usageType='target']", space).get("name") == "n5"
    for node in root.iterfind("BayesianNetworkModel/BayesianNetworkNodes/DiscreteNode", space):
        for row in node.findall("DiscreteConditionalProbability", space) or [node]:
            cell = tuple(
                network.states[p.get("parent")].index(p.get("value")) for p in row.findall("ParentValue", space)
            )
            assert [float(v.get("probability")) for v in row.findall("ValueProbability", space)] == network.tables[
                node.get("name")
            ][cell].tolist()
    assert network.to_dot().count("->") == sum(map(len, network.parents.values()))
