"""Formulas are tested by value, against causal models whose true effects are computed exactly."""

import itertools
import json

import numpy as np
import polars as pl
import pytest
import rowless as rl
from rowless.solvers.estimand import value_of
from rowless.solvers.transportability import effect, effect_factors
from rowless.study.diagram import read_diagram
from support import REFERENCE, needs_reference


def causal_models(graph, differs, seed):
    """Gives the joint distribution of the binary variables, in the source or the target, with some held at random."""
    random, names = np.random.default_rng(seed), [*graph.variables, *graph.confounded]

    def table(name):
        causes = (
            [*graph.parents([name]), *(pair for pair in graph.confounded if name in pair)]
            if name in graph.variables
            else []
        )
        return random.dirichlet([0.7, 0.7], (2,) * len(causes)) * 0.9 + 0.05, [names.index(n) for n in (*causes, name)]

    source = {name: table(name) for name in names}
    target = source | {name: table(name) for name in differs}

    def joint(population, randomized=()):
        tables = {"source": source, "target": target}[population] | {
            n: (np.full(2, 0.5), [names.index(n)]) for n in randomized
        }
        return np.einsum(*itertools.chain(*tables.values()), list(range(len(graph.variables))), optimize="greedy")[
            ..., None
        ]

    return joint


def assert_true_effect(diagram, differs, treatment, outcome, seed=0):
    graph = read_diagram(diagram)
    joint, axes = causal_models(graph, differs, seed), {name: k for k, name in enumerate(graph.variables)}
    others = tuple(k for name, k in axes.items() if name not in (*treatment, *outcome))
    truth = joint("target", treatment).sum(axis=others, keepdims=True) * 2 ** len(treatment)
    data = {"target": joint("target"), "source": joint("source"), "experiment": joint("source", treatment)}
    factors = effect_factors(graph, differs, treatment, outcome)
    for preference in itertools.permutations(data):
        formula = effect(graph, factors, [min(factor.ways, key=preference.index) for factor in factors], outcome)
        assert np.abs(value_of(formula, data, axes) - truth).max() < 1e-9, diagram


def test_random_diagrams_give_the_true_effect():
    random, verdicts = np.random.default_rng(0), []
    for seed in range(400):
        names = list("ABCDEFG")[: random.integers(3, 8)]
        arcs = [
            f"{a} {kind} {b}"
            for a, b in itertools.combinations(names, 2)
            for kind, p in (("->", 0.4), ("<->", 0.25))
            if random.random() < p
        ]
        treatment = random.choice(names[:-1], random.integers(1, 3), replace=False).tolist()
        case = {
            "differs": [name for name in names if random.random() < 0.4],
            "treatment": treatment,
            "outcome": names[-1:],
        }
        verdicts.append(rl.identify("; ".join(names + arcs), **case).transportable)
        if verdicts[-1]:
            assert_true_effect("; ".join(names + arcs), **case, seed=seed)
    assert 200 < sum(verdicts) < 390


@needs_reference
def test_the_reference_diagrams_give_the_true_effect():
    cases = [case for case in json.loads((REFERENCE / "identify.json").read_text()) if case["expect"]["transportable"]]
    assert any(case["name"].startswith("deep") for case in cases)
    for case in cases:
        assert_true_effect(case["formula"], **case["options"])


def test_the_printed_formula_primes_a_variable_that_is_summed_inside():
    found = rl.identify("X -> Z; Z -> Y; X <-> Y", differs=["Z"], treatment=["X"], outcome=["Y"])
    assert found.formula == "[sum over Z of P*(Z | X) [sum over X' of P(X') P(Y | X', Z)]]"
    assert r"\sum_{\text{X}'}" in found.latex
    assert found.factors["data"].to_list() == ["target observations", "source observations"]


def test_the_witness():
    found = rl.identify("X -> Y; X <-> Y", differs="Y", treatment="X", outcome="Y")
    assert found.to_dict()["witness"] == {"component": ["Y"], "within": ["X", "Y"]} and found.formula is None
    with pytest.raises(rl.StudyError, match="cannot be transported"):
        found.estimate(pl.DataFrame({"X": [0]}))


def sample(joint, names, n, seed):
    cells = np.random.default_rng(seed).choice(joint.size, n, p=joint.ravel())
    return pl.DataFrame(dict(zip(names, np.unravel_index(cells, joint.shape))))


def test_estimate_from_an_experiment_and_the_targets_observations():
    found = rl.identify("Z -> X; Z -> Y; X -> Y; X <-> Y", differs=["Z"], treatment=["X"], outcome=["Y"])
    joint, names = causal_models(found.diagram, ["Z"], 3), found.diagram.variables
    truth, covered = 2 * joint("target", "X").sum(axis=0).ravel(), []
    for seed in range(60):
        target, trial = (
            sample(joint("target"), names, 2_000, seed).select("Z"),
            sample(joint("source", "X"), names, 2_000, 100 + seed),
        )
        table = found.estimate(target, experiment=trial, draws=300)
        covered.append((table["conf_low"].to_numpy() < truth) & (truth < table["conf_high"].to_numpy()))
    assert table.select("X", "Y").rows() == [("0", "0"), ("0", "1"), ("1", "0"), ("1", "1")]
    assert 0.88 < np.mean(covered) < 0.995
    with pytest.raises(rl.StudyError, match="needs source experiment"):
        found.estimate(target, source=trial)
    with pytest.raises(rl.DataError, match="X = 1, Z = 0"):
        found.estimate(target, experiment=trial.filter((pl.col("X") == 0) | (pl.col("Z") == 1)))
