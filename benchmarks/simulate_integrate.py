"""The four scenarios of the paper on cross-validated integration: 50 local rows, and 200 in each external set."""

import numpy as np
import polars as pl
import rowless as rl
from scipy import special

from .timing import header, replicated, row

REPLICATES = 200
# External sets: how many, how many of them have the local coefficients, and how many have nearly those.
SCENARIOS = {1: (4, 2, 0), 2: (4, 1, 1), 3: (8, 4, 0), 4: (8, 2, 2)}
TERMS = "x0 + x1 + x2 + x3 + x4"
FORMULAS = {"linear": f"y ~ 0 + {TERMS}", "Cox": f"Surv(time, event) ~ {TERMS}"}


def sample(scenario: int, seed: int) -> tuple[pl.DataFrame, pl.DataFrame, np.ndarray]:
    """The training data, 450 more local rows, and the true coefficients."""
    random, (count, same, near) = np.random.default_rng([scenario, seed]), SCENARIOS[scenario]

    def mixing() -> np.ndarray:
        """Gives unit variances and a random correlation."""
        matrix = random.normal(size=(5, 5)) if scenario > 1 else np.eye(5)
        return matrix / np.linalg.norm(matrix, axis=0)

    def rows(site: str, n: int, mix: np.ndarray, beta: np.ndarray) -> pl.DataFrame:
        x = random.normal(size=(n, 5)) @ mix
        noisy = x @ beta + 0.5 * random.normal(size=n) * (
            np.sqrt(0.5 + special.expit(x.sum(axis=1))) if scenario == 4 else 1
        )
        death, censoring = random.exponential(np.exp(-noisy)), random.exponential(np.exp(-x[:, 0] * beta[0]))
        return pl.DataFrame(x, schema=TERMS.split(" + ")).with_columns(
            site=pl.lit(site), y=noisy, time=np.minimum(death, censoring), event=death < censoring
        )

    beta, mix = random.normal(scenario > 2, 1, 5), mixing()
    local, distances = rows("local", 500, mix, beta), [0] * same + [0.2] * near + [1] * (count - same - near)
    external = [
        rows(f"e{k}", 200, mixing() if scenario > 2 else mix, beta + d * random.normal(size=5))
        for k, d in enumerate(distances)
    ]
    return pl.concat([local.head(50), *external]), local.tail(450), beta


def replicate(task: tuple[str, int, int]) -> list[dict[str, object]]:
    model, scenario, seed = task
    (training, test, beta), (count, same, _) = sample(scenario, seed), SCENARIOS[scenario]

    def fit(**options: object) -> object:
        return rl.integrate(FORMULAS[model], training, site="site", local="local", **options)

    fits = {search: fit(search=search) for search in ("averaged", "two-parameter", "full")}
    if model == "Cox":
        fits["two-parameter, martingale"] = fit(search="two-parameter", leave_out="martingale")
    p_values = fits["averaged"].sites["p_value"].fill_null(0)[:count]
    fixed = {
        "local only": [0] * count,
        "pool everything": [1] * count,
        "p > 0.05": p_values > 0.05,
        "true weights": np.arange(count) < same,
    }
    fits |= {
        name: fit(site_weights={f"e{k}": float(w) for k, w in enumerate(weights)}) for name, weights in fixed.items()
    }
    found = []
    for method, result in fits.items():
        table, scores = result.coefficients, result.evaluate(test)
        found.append(
            {"model": model, "scenario": scenario, "seed": seed, "method": method}
            | {
                "estimation": float(((table["estimate"] - beta) ** 2).sum()),
                "prediction": scores.get("deviance") or scores["rmse"] ** 2,
            }
            | {
                "coverage": float(
                    np.mean((table["conf_low"].to_numpy() <= beta) & (beta <= table["conf_high"].to_numpy()))
                )
            }
        )
    return found


def reduction(log_ratios: pl.Series) -> str:
    """As in the paper: from the mean log-ratio to the local fit's error, with its 95% interval."""
    mean, margin = log_ratios.mean(), 1.96 * log_ratios.std() / len(log_ratios) ** 0.5
    middle, low, high = (100 * (1 - np.exp(value)) for value in (mean, mean + margin, mean - margin))
    digits = int(abs(middle) < 20)
    return f"{middle:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def main() -> None:
    tasks = [(model, scenario, seed) for model in FORMULAS for scenario in SCENARIOS for seed in range(REPLICATES)]
    table = pl.DataFrame([entry for found in replicated(replicate, tasks) for entry in found])
    errors = pl.col("estimation", "prediction").log()
    table = table.with_columns(
        (errors - errors.filter(pl.col("method") == "local only").first()).over("model", "scenario", "seed")
    )
    for (model,), own in table.partition_by("model", as_dict=True).items():
        print(f"\n{model}:\n")
        header("Scenario", "Method", "Estimation error, % lower", "Prediction error, % lower", "Coverage, %")
        for (scenario, method), part in own.partition_by("scenario", "method", as_dict=True).items():
            lower = (
                ["", ""] if method == "local only" else [reduction(part[name]) for name in ("estimation", "prediction")]
            )
            row(scenario, method, *lower, f"{100 * part['coverage'].mean():.0f}")
        means = dict(own.group_by("method", maintain_order=True).agg(pl.col("estimation").mean()).iter_rows())
        ratios = ", ".join(f"{method} {np.exp(value - means['averaged']):.2f}" for method, value in means.items())
        print(f"\nSquared estimation error relative to averaged (geometric mean over the scenarios): {ratios}")
