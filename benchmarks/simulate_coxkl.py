"""CoxKL beside the internal model, the external score alone and stacking, judged on new patients."""

import numpy as np
import polars as pl
import rowless as rl

from .data import genotypes
from .timing import header, replicated, row

BETA = np.array([0.3, -0.3, 0.3, -0.3, 0.3, -0.3])
TERMS = [f"x{j}" for j in range(6)]
SETTINGS = {
    **dict.fromkeys(("good", "fair", "useless", "reversed", "missing covariates", "non-linear"), 200),
    "genotypes": 20,
}
METHODS = ("internal", "external", "stacking", "CoxKL")


def sample(setting: str, seed: int) -> tuple[pl.DataFrame, pl.DataFrame, np.ndarray]:
    """100 patients to fit, of whom about half have an event, and 2,000 to test; or the genotype study's 3 to 1."""
    if setting == "genotypes":
        data, beta = genotypes(1_036, 10_000, seed=seed)
        return data.head(777), data.tail(259), beta
    random = np.random.default_rng(seed)
    x = np.column_stack([random.normal(size=(2_100, 4)), 2 * random.integers(0, 2, (2_100, 2))])
    score = {
        "good": x @ (BETA + random.normal(0, 0.04, 6)),
        "fair": x @ (BETA + random.normal(0, 0.2, 6)),
        "useless": random.normal(0, 0.7, len(x)),
        "reversed": -x @ BETA,
        "missing covariates": x[:, :3] @ BETA[:3],
        "non-linear": np.sign(x[:, :4]) @ BETA[:4] + np.tanh(x[:, 4:] @ BETA[4:]),  # as from shallow trees
    }[setting]
    death, censoring = random.exponential(np.exp(-x @ BETA)), random.exponential(1, len(x))
    data = pl.DataFrame(x, schema=TERMS).with_columns(
        score=score, time=np.minimum(death, censoring), event=death < censoring
    )
    return data.head(100), data.tail(2_000), BETA


def replicate(task: tuple[str, int]) -> list[dict[str, object]]:
    setting, seed = task
    training, test, beta = sample(setting, seed)
    wide = {"penalty": "cv"} if setting == "genotypes" else {}
    fits = {
        "internal": rl.cox("Surv(time, event) ~ . - score", training, **wide),
        "external": rl.cox("Surv(time, event) ~ offset(score)", training),
        "stacking": rl.cox("Surv(time, event) ~ .", training, **wide, unpenalized=["score"] * bool(wide)),
        "CoxKL": rl.coxkl(
            "Surv(time, event) ~ .", training, external="score", **wide, eta=[0, 1, 3, 10, 100] if wide else "cv"
        ),
    }
    truth, found = test.drop("score", "time", "event").to_numpy() @ beta, []
    for method, fit in fits.items():
        # In the linear predictor, since a score has no coefficients to compare.
        error = float(np.var(fit.predict(test)["linear_predictor"].to_numpy() - truth))
        found.append(
            {"setting": setting, "method": method, "error": error, "concordance": fit.evaluate(test)["concordance"]}
        )
    return found


def main() -> None:
    tasks = [(setting, seed) for setting, count in SETTINGS.items() for seed in range(count)]
    table = pl.DataFrame([entry for found in replicated(replicate, tasks) for entry in found])
    header("External model", "Replicates", *METHODS, "CoxKL less internal, in concordance")
    for (setting,), part in table.partition_by("setting", as_dict=True).items():
        own = {method: part.filter(method=method) for method in METHODS}
        gain = own["CoxKL"]["concordance"] - own["internal"]["concordance"]
        cells = [f"{each['error'].mean():.3f} / {each['concordance'].mean():.3f}" for each in own.values()]
        row(setting, len(gain), *cells, f"{gain.mean():+.3f} ± {1.96 * gain.std() / len(gain) ** 0.5:.3f}")
