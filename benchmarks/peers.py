"""The peers. Each gives its seconds with the data already in its own kind of frame, or None if it is not installed."""

import importlib.util
import logging
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from rowless.results.network import BayesianNetwork

from .data import terms
from .timing import seconds


@dataclass
class Patience:
    """A peer is stopped after this long. That time is then its figure, and is shown as a lower bound."""

    seconds: int = 45

    def mark(self, taken: float) -> str:
        return ">" * (taken == self.seconds)


PATIENCE = Patience()


def in_r(data: pl.DataFrame, call: str, prepare: str = "") -> float | None:
    """`call` sees the data as `d`. A quick one is repeated, since R's clock counts milliseconds."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        text = [name for name, dtype in data.schema.items() if dtype == pl.String]
        data.with_columns(pl.col(text).rank("dense")).cast(pl.Float64).to_numpy().T.tofile(f"{folder}/data")
        Path(folder, "names").write_text("\n".join(data.columns) + "\n")
        script = f"""suppressMessages({{library(lme4); library(survival); library(glmnet)}})
            names <- readLines("names")
            d <- as.data.frame(matrix(readBin("data", "double", {data.height * data.width}), {data.height}))
            d <- setNames(d, names)
            for (name in c({", ".join(f'"{name}"' for name in text)})) d[[name]] <- factor(d[[name]])
            {prepare}
            invisible(gc()); cat("", file = "ready")
            times <- c(); while (length(times) < 7 && sum(times) < 3) times <- c(times, system.time({call}, FALSE)[[3]])
            cat(max(min(times), 0.001))"""
        with subprocess.Popen(["Rscript", "-e", script], cwd=folder, stdout=subprocess.PIPE, text=True) as r:
            while r.poll() is None and not Path(folder, "ready").exists():
                time.sleep(0.05)
            try:
                printed = r.communicate(timeout=PATIENCE.seconds + 3)[0]  # runs are repeated for 3 s
            except subprocess.TimeoutExpired:
                r.kill()
                return PATIENCE.seconds
    return float(printed.split()[-1]) if r.returncode == 0 else None


def in_python(module: str, prepared: Callable[[], Callable[[], object]]) -> float | None:
    if not importlib.util.find_spec(module):
        return None
    work = prepared()
    signal.signal(signal.SIGALRM, lambda *_: sys.exit())  # which no `except Exception` in the peer catches
    signal.alarm(PATIENCE.seconds + 3)
    try:
        return seconds(work)
    except SystemExit:
        return PATIENCE.seconds
    finally:
        signal.alarm(0)


def statsmodels(data: pl.DataFrame, model: str, slopes: str = "1") -> float | None:
    def prepared() -> Callable[[], object]:
        import statsmodels.api as sm
        import statsmodels.formula.api as smf

        frame, right = data.to_pandas(), terms(data)
        return {
            "lmm": lambda: smf.mixedlm(f"y ~ {right}", frame, groups=frame["site"], re_formula=f"~ {slopes}").fit(),
            "linear": lambda: smf.ols(f"y ~ {right}", frame).fit().bse,
            "logistic": lambda: smf.logit(f"event ~ {right}", frame).fit(disp=0),
            "poisson": lambda: smf.glm(f"event ~ {right}", frame, family=sm.families.Poisson()).fit(),
        }[model]

    return in_python("statsmodels", prepared)


def lifelines(data: pl.DataFrame) -> float | None:
    def prepared() -> Callable[[], object]:
        from lifelines import CoxPHFitter

        frame = data.drop("y")
        frame = (frame.to_dummies("kind", drop_first=True) if "kind" in frame else frame).to_pandas()
        return lambda: CoxPHFitter().fit(frame, "time", "event", strata=["site"])

    return in_python("lifelines", prepared)


def pgmpy_tables(model: BayesianNetwork, data: pl.DataFrame) -> float | None:
    def prepared() -> Callable[[], object]:
        from pgmpy.estimators import BayesianEstimator
        from pgmpy.models import DiscreteBayesianNetwork

        logging.disable(logging.INFO)
        graph, frame = DiscreteBayesianNetwork(), data.to_pandas()
        graph.add_nodes_from(model.states)
        graph.add_edges_from((parent, name) for name, parents in model.parents.items() for parent in parents)
        return lambda: BayesianEstimator(graph, frame).get_parameters(prior_type="K2")

    return in_python("pgmpy", prepared)


def pyagrum_posteriors(model: BayesianNetwork, data: pl.DataFrame, target: str) -> float | None:
    def prepared() -> Callable[[], object]:
        import pyagrum

        with tempfile.TemporaryDirectory() as folder:
            engine = pyagrum.LazyPropagation(pyagrum.loadBN(str(model.save(f"{folder}/network.bif"))))
        engine.addTarget(target)
        rows = [{name: state for name, state in row.items() if state} for row in data.drop(target).to_dicts()]
        return lambda: [(engine.setEvidence(row), engine.posterior(target)[0]) for row in rows]

    return in_python("pyagrum", prepared)


def pyagrum_leave_one_out(model: BayesianNetwork, data: pl.DataFrame, target: str) -> float | None:
    """Refits without each row, for one design."""

    def prepared() -> Callable[[], object]:
        import pyagrum

        with tempfile.TemporaryDirectory() as folder:
            template = pyagrum.loadBN(str(model.save(f"{folder}/network.bif")))
        frame = data.select(*model.states).to_pandas()

        def without(j: int, row: dict[str, str]) -> object:
            learner = pyagrum.BNLearner(frame.drop(index=j), template)
            learner.useSmoothingPrior(1)
            return pyagrum.getPosterior(learner.learnParameters(template.dag()), target=target, evs=row)

        return lambda: [without(j, row) for j, row in enumerate(data.select(*model.states).drop(target).to_dicts())]

    return in_python("pyagrum", prepared)
