"""Seeded inputs. Half of the covariates are normal and half binary; about a quarter of the Cox times are events."""

import numpy as np
import polars as pl
import rowless as rl
from rowless.results.network import BayesianNetwork


def patients(rows: int, columns: int, sites: int, *, ties: bool = True, levels: int = 0, seed: int = 0) -> pl.DataFrame:
    random, beta = np.random.default_rng(seed), np.cos(np.arange(columns)) / np.sqrt(columns)
    x = {f"x{j}": random.integers(0, 2, rows) if j % 2 else random.normal(size=rows) for j in range(columns)}
    site, risk = random.integers(0, sites, rows), sum(b * values for b, values in zip(beta, x.values()))
    effects = np.random.default_rng(1).normal(0, [1, 0.3, 0.3], (sites, 3))[site]
    death, censoring = random.exponential(3_000 / np.exp(risk)), random.exponential(1_000, rows)
    time = np.minimum(death, censoring)
    frame = pl.DataFrame(
        {
            "site": pl.Series([f"s{k}" for k in range(sites)]).gather(site),
            **x,
            "y": risk + effects[:, 0] + effects[:, 1] * x["x0"] + effects[:, 2] * x["x1"] + random.normal(size=rows),
            "time": np.ceil(time) if ties else time,
            "event": (death < censoring).astype(np.int64),
        }
    )
    return (
        frame.with_columns(kind=pl.Series([f"k{k}" for k in range(levels)]).gather(random.integers(0, levels, rows)))
        if levels
        else frame
    )


def terms(frame: pl.DataFrame) -> str:
    return " + ".join(name for name in frame.columns if name.startswith(("x", "kind")))


def genotypes(
    rows: int, columns: int, *, causal: int = 46, events: float = 0.18, seed: int = 0
) -> tuple[pl.DataFrame, np.ndarray]:
    """Variants x0, x1, ..., the first ones causal, and a `score` that knows those up to noise. Also the truth."""
    random, fixed = np.random.default_rng(seed), np.random.default_rng(7)
    x = random.binomial(2, fixed.uniform(0.05, 0.5, columns), (rows, columns)).astype(float)
    beta = np.append(fixed.normal(0, 0.22, causal), np.zeros(columns - causal))
    score = x[:, :causal] @ (beta[:causal] + fixed.normal(0, 0.2, causal))
    death, censoring = random.exponential(np.exp(-x @ beta)), random.exponential(1, rows)
    censoring *= np.quantile(death / censoring, events)
    frame = pl.DataFrame(x, schema=[f"x{j}" for j in range(columns)])
    return frame.with_columns(time=np.minimum(death, censoring), event=death <= censoring, score=score), beta


def network(nodes: int = 37, seed: int = 0) -> BayesianNetwork:
    """Shaped like ALARM: two to four states, and about 1.3 parents a node."""
    random, names = np.random.default_rng(seed), [f"n{k}" for k in range(nodes)]
    states = {name: tuple("abcd"[: random.choice([2, 3, 4], p=[0.35, 0.45, 0.2])]) for name in names}
    counts = random.choice([0, 1, 2, 3], nodes, p=[0.3, 0.2, 0.42, 0.08])
    parents = {
        name: tuple(map(str, random.permutation(names[max(k - 12, 0) : k])[: counts[k]]))
        for k, name in enumerate(names)
    }
    tables = {
        name: random.dirichlet(np.ones(len(states[name])), [len(states[p]) for p in parents[name]]) for name in names
    }
    return BayesianNetwork(states, parents, tables, {})


def drawn_from(model: BayesianNetwork, rows: int, seed: int = 0) -> pl.DataFrame:
    random, codes = np.random.default_rng(seed), dict[str, np.ndarray]()
    while waiting := [name for name in model.states if name not in codes and set(model.parents[name]) <= set(codes)]:
        for name in waiting:
            bounds = model.tables[name].cumsum(axis=-1)[..., :-1][
                tuple(codes[parent] for parent in model.parents[name])
            ]
            codes[name] = (random.random((rows, 1)) > bounds).sum(axis=1)
    return pl.DataFrame({name: pl.Series(states).gather(codes[name]) for name, states in model.states.items()})


def diagram_of(model: BayesianNetwork) -> str:
    return "; ".join(
        [*model.states, *(f"{parent} -> {name}" for name, parents in model.parents.items() for parent in parents)]
    )


def alarm_or_its_like(path: str | None) -> BayesianNetwork:
    return rl.read_network(path) if path else network()
