"""The headline workloads, from a polars frame to the finished result, beside their peers and targets."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import rowless as rl

from . import peers
from .data import alarm_or_its_like, diagram_of, drawn_from, genotypes, network, patients, terms
from .timing import header, row, seconds, shown


def report(
    workload: str,
    ours: float,
    others: dict[str, float | None],
    must: tuple[str, float] | float,
    aim: tuple[str, float] | float | None,
) -> None:
    """A target is a ratio to a peer, or seconds."""

    def verdict(target: tuple[str, float] | float | None) -> str:
        if not isinstance(target, tuple):
            return "" if target is None else f"{target:g} s: {'met' if ours <= target else '**missed**'}"
        peer = others[target[0]]
        return (
            f"{target[1]:g}× {target[0]}: "
            f"{'not run' if peer is None else 'met' if peer / ours >= target[1] else '**missed**'}"
        )

    mark = peers.PATIENCE.mark
    beside = "; ".join(f"{name} {mark(s)}{shown(s)} ({mark(s)}{shown(s / ours)}×)" for name, s in others.items() if s)
    row(workload, shown(ours), beside, verdict(must), verdict(aim))


def mixed() -> None:
    data = patients(1_000_000, 20, 200)
    for name, slopes, must in (("random intercept", "1", 25), ("two correlated slopes", "1 + x0 + x1", 50)):
        formula = f"y ~ {terms(data)} + ({slopes} | site)"
        ours = seconds(lambda formula=formula: rl.lmm(formula, data))
        others = {
            "statsmodels": peers.statsmodels(data, "lmm", slopes),
            "lme4": peers.in_r(data, f"lmer({formula}, d)"),
        }
        report(
            f"`lmm`, 1M × 20, 200 sites, {name}",
            ours,
            others,
            ("statsmodels", must),
            ("statsmodels", {25: 40, 50: 100}[must]),
        )


def cox() -> None:
    shapes = {
        "1M × 20, 10 sites, whole days": patients(1_000_000, 20, 10),
        "1M × 20, no tied times": patients(1_000_000, 20, 10, ties=False),
        "1M × 20, 100,000 strata": patients(1_000_000, 20, 1).with_columns(site=pl.int_range(pl.len()) // 10),
        "100,000 × 200": patients(100_000, 200, 10),
    }
    for name, data in shapes.items():
        formula, headline = f"Surv(time, event) ~ {terms(data)} + strata(site)", "whole" in name
        ours, others = (
            seconds(lambda data=data, formula=formula: rl.cox(formula, data)),
            {"lifelines": peers.lifelines(data)},
        )
        if headline:
            bare = (
                'coxph.fit(x, y, as.integer(d$site), NULL, NULL, coxph.control(), NULL, "breslow", NULL, resid = FALSE)'
            )
            others["coxph"] = peers.in_r(data, f"coxph({formula}, d)")
            others["its C fitter"] = peers.in_r(
                data, bare, 'x <- as.matrix(d[grep("^x", names)]); y <- Surv(d$time, d$event)'
            )
        report(
            f"`cox`, {name}",
            ours,
            others,
            ("lifelines", 6 if headline else 1),
            ("its C fitter", 2) if headline else None,
        )


def integrate() -> None:
    def timed(outcome: str, local: int, sites: int, each: int, columns: int, search: str) -> float:
        data = patients(local + sites * each, columns, 1).with_columns(
            site=np.repeat(range(sites + 1), [local] + [each] * sites)
        )
        return seconds(lambda: rl.integrate(f"{outcome} ~ {terms(data)}", data, site="site", local="0", search=search))

    stated, survival = "intasymm†", "Surv(time, event)"
    for search, of_cox, of_linear in (("full", 8.5, 2.3), ("two-parameter", 8.8, 15.5)):
        report(
            f"`integrate`, Cox, 300 + 3 × 500, {search}",
            timed(survival, 300, 3, 500, 5, search),
            {stated: of_cox},
            (stated, 40),
            (stated, 100),
        )
        report(
            f"`integrate`, linear, 1,000 + 8 × 20,000, {search}",
            timed("y", 1_000, 8, 20_000, 10, search),
            {stated: of_linear},
            0.1,
            0.05,
        )
    for search in ("averaged", "full"):
        report(
            f"`integrate`, Cox, 100 external sites, {search}", timed(survival, 300, 100, 500, 5, search), {}, 60, None
        )
        report(
            f"`integrate`, Cox, 100,000 local rows, {search}",
            timed(survival, 100_000, 3, 100_000, 5, search),
            {},
            60,
            None,
        )


def coxkl() -> None:
    stated, external = "BregSurv†", {f"x{j}": np.cos(j) / 4.5 + 0.03 * np.sin(5 * j) for j in range(20)}
    for rows, theirs, must, aim in ((2_000, 2.4, 5, 20), (20_000, 43, 20, 50)):
        data = patients(rows, 20, 1, ties=False)
        ours = seconds(
            lambda data=data: rl.coxkl(
                f"Surv(time, event) ~ {terms(data)}", data, external=external, eta=np.geomspace(0.01, 100, 50)
            )
        )
        report(f"`coxkl`, {rows:,} × 20, 50 η × 5 folds", ours, {stated: theirs}, (stated, must), (stated, aim))

    wide, formula = genotypes(777, 10_000)[0], "Surv(time, event) ~ . - score"
    glmnet = 'glmnet(x, Surv(d$time, d$event), family = "cox", lambda.min.ratio = 0.05, cox.ties = "breslow")'
    others = {"glmnet": peers.in_r(wide, glmnet, 'x <- as.matrix(d[grep("^x", names)])')}
    report(
        "lasso path, 777 × 10,000, η = 0",
        seconds(lambda: rl.cox(formula, wide, penalty="path")),
        others,
        ("glmnet", 1),
        ("glmnet", 2),
    )
    tops = {
        eta: rl.coxkl(formula, wide, external="score", eta=eta, penalty="path").path["penalty"].max() for eta in (0, 3)
    }
    ours = seconds(
        lambda: rl.coxkl(formula, wide, external="score", eta=3, penalty=tops[3] * np.geomspace(1, 0.05, 100), folds=0)
    )
    report("lasso path, 777 × 10,000, η = 3", ours, {stated: 2.9}, (stated, 3), None)
    ours = seconds(
        lambda: rl.coxkl(formula, wide, external="score", eta=[0, 0.25, 0.5, 1, 2, 3, 5, 10, 30, 100], penalty="cv")
    )
    report("the default paths for 10 η × 5 folds", ours, {stated: 150}, 30, 15)


def networks() -> None:
    model, random = alarm_or_its_like(os.environ.get("ALARM_BIF")), np.random.default_rng(0)
    data = drawn_from(model, 1_000_000)
    for name, frame in (
        ("text", data),
        ("categories", data.cast({name: pl.Enum(states) for name, states in model.states.items()})),
    ):
        ours = seconds(lambda frame=frame: rl.learn_network(diagram_of(model), frame))
        report(
            f"network tables, 37 nodes, 1M rows of {name}",
            ours,
            {"pgmpy": peers.pgmpy_tables(model, frame)},
            ("pgmpy", 3),
            ("pgmpy", 6),
        )

    small = network(4, seed=5)
    rows = drawn_from(small, 5_000).with_columns(site=pl.int_range(pl.len()) % 5)
    ours = seconds(lambda: rl.transport(diagram_of(small), rows, site="site", target="0", outcome="n3", differs=["n1"]))
    report(
        "leave-one-out, 4 nodes, 5,000 rows",
        ours,
        {"pyAgrum": peers.pyagrum_leave_one_out(small, rows, "n3")},
        ("pyAgrum", 100),
        ("pyAgrum", 500),
    )

    target = list(model.states)[5]
    gaps = data.head(100_000).select(
        pl.when(pl.Series(random.random(100_000) > 0.2)).then(name).alias(name) for name in data.columns
    )
    ours = seconds(lambda: model.predict(gaps, target))
    report(
        "100,000 posteriors, 20% missing",
        ours,
        {"pyAgrum": peers.pyagrum_posteriors(model, gaps, target)},
        ("pyAgrum", 3),
        ("pyAgrum", 10),
    )


def main() -> None:
    header("Workload", "rowless, s", "Peers, s (ratio)", "Must", "Aim")
    for part in (mixed, cox, integrate, coxkl, networks):
        part()
    ours = seconds(lambda: subprocess.run([sys.executable, "-m", "rowless", "--help"], check=True, capture_output=True))
    report("`rowless --help`", ours, {}, 0.3, 0.15)
