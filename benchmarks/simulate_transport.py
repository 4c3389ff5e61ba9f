"""A hidden variable whose dependence on age is reversed in a small target; and the same with shuffled outcomes."""

import numpy as np
import polars as pl
import rowless as rl
from scipy import special

from .timing import header, replicated, row

REPLICATES = 200


def replicate(task: tuple[bool, int]) -> pl.DataFrame:
    shuffled, seed = task
    random, target = np.random.default_rng(seed), np.arange(2_060) >= 2_000
    age, gene = random.integers(0, 3, (2, len(target)))
    frail = random.random(len(target)) < np.array([0.1, 0.5, 0.9])[np.where(target, 2 - age, age)]
    died = random.random(len(target)) < special.expit(2.2 * frail + 0.7 * gene - 1.8)
    data = pl.DataFrame(
        {
            "site": target,
            "age": age,
            "gene": gene,
            "frail": frail,
            "died": random.permutation(died) if shuffled else died,
        }
    )
    diagram = "age -> frail; age -> died; frail -> died; gene -> died"
    fit = rl.transport(diagram, data, site="site", target="true", outcome="died", differs=["frail"], hidden=["frail"])
    return fit.validation.with_columns(outcome=pl.lit("shuffled" if shuffled else "real"))


def main() -> None:
    table = pl.concat(
        replicated(replicate, [(shuffled, seed) for shuffled in (False, True) for seed in range(REPLICATES)])
    )
    header("Outcome", "Design", "Mean `auc`", "Mean `loo_auc`", "Interval excludes 0.5, %", "`loo_p_value` < 0.05, %")
    for (outcome, design), part in table.partition_by("outcome", "design", as_dict=True).items():
        excludes, rejects = (part["auc_low"] > 0.5) | (part["auc_high"] < 0.5), part["loo_p_value"] < 0.05
        row(
            outcome,
            design,
            f"{part['auc'].mean():.3f}",
            f"{part['loo_auc'].mean():.3f}",
            f"{100 * excludes.mean():.0f}",
            f"{100 * rejects.mean():.0f}",
        )
