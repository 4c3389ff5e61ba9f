"""Cox models with something to tune: chooses η and the penalty by cross-validation, and compares the alternatives."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from ..aggregates import Array
from ..errors import DataError, StudyError
from ..questions import NO_FOLD, AskDerivatives, AskFolds, AskPairs, AskSparse
from ..results.cox import CoxFit, CoxKlFit, baseline_fields
from ..results.regression import coefficient_table
from ..results.survival import concordance, kaplan_meier
from ..sites.network import Network, Plan, open_network
from ..solvers.basis import CONSTANT
from ..solvers.tilt import LATTICE, Eta, search_eta
from ..sources.places import Data
from ..study.model import Model
from .common import shared_fields
from .likelihood import OPENING
from .penalized import PenalizedFits
from .tilted import TiltedFits
from .tuning import Final, Trial, Tuning

Fits = TiltedFits | PenalizedFits


def tuned_cox(
    data: Data, model: Model, tuning: Tuning, folds: int | str, seed: int, *, diagnostics: bool = False
) -> CoxFit:
    if not isinstance(folds, str | int | np.integer) or (
        not isinstance(folds, str) and (folds == 1 or not 0 <= folds <= 1_000)
    ):
        raise StudyError("folds is a number from 2 to 1,000, the name of a column, or 0 for no cross-validation.")
    if tuning.chooses_eta and (not folds or tuning.path_only):
        raise StudyError("Choosing eta needs folds. Give one eta, or cross-validate.")
    wanted = folds and not tuning.path_only and (tuning.chooses or model.scores)
    model = msgspec.structs.replace(
        model, folds=(folds if isinstance(folds, str) else int(folds)) if wanted else None, seed=int(seed)
    )
    obstacle = (
        "A penalized fit takes thousands of rounds. Use penalty = 0 with fewer terms, or live sites."
        if tuning.penalized
        else None
    )
    if tuning.etas is None and len(model.scores) > 1:
        obstacle = obstacle or "A search over several external models takes many rounds. List the candidates for eta."
    with open_network(data, Plan(model, OPENING, obstacle, penalized=tuning.penalized)) as network:
        count, notes = _usable_folds(network, tuning)
        fits = PenalizedFits(network, count, tuning) if tuning.penalized else TiltedFits(network, count)
        _check_scores(network, fits)
        plain = (0.0,) * len(model.scores)
        if network.remote:  # everything that the search could want, in the same rounds
            fits.prepare([*(tuning.etas or [(eta,) for eta in LATTICE]), *[plain, None] * bool(count)])
            _usable_folds(network, tuning, ask=True)
        trials = _cross_validate(network, fits, tuning) if count else []
        best = _best(network, trials, tuning) if trials else None
        eta, penalty = (best.eta, best.penalty) if best else ((tuning.etas or [plain])[0], 0.0)
        final = fits.final(eta, penalty)
        fields = _fields(network, fits, final, [*notes, *_edge_notes(trials, best, tuning), *_backwards_notes(network)])
        fields |= {
            "penalty": penalty if best else final.path[-1][1],
            "l1_ratio": tuning.l1_ratio,
            "cross_validation": _table(network, trials, tuning),
        }
        if not model.scores:
            return CoxFit(
                **fields,
                concordance=concordance(network.ask(AskPairs(final.at[None])).values[0]) if diagnostics else None,
            )
        if best:
            fields["comparison"] = _comparison(network, fits, tuning, trials, best)
            if not network.remote:
                fields["risk_groups"] = kaplan_meier(
                    pl.concat(place.resident.risk_groups(best.coefficients, best.columns) for place in network.live)
                )
        return CoxKlFit(**fields, eta=eta, robust=not tuning.penalized)


def _usable_folds(network: Network, tuning: Tuning, *, ask: bool = False) -> tuple[int, list[str]]:
    """The number of folds. Where nothing is tuned they serve only the comparison, which can be left out."""
    design, count = network.design, network.design.fold_count
    problem = None
    if count == 1 or count > network.events > 0:
        problem = f"There are {count} folds, but cross-validation needs two or more, each with an event. Change folds."
    elif count and network.events and (ask or not network.remote):
        empty = np.flatnonzero(network.ask(AskFolds()).values[:, 1] == 0)
        if len(empty):
            name = (
                design.categories[design.model.folds][empty[0]] if isinstance(design.model.folds, str) else empty[0] + 1
            )
            problem = (
                f'The fold "{name}" has no events. Use fewer folds, or give a number and let rowless balance them.'
            )
    if problem and (tuning.chooses or ask):
        raise DataError(problem)
    return (0, [f"The out-of-fold comparison is left out. {problem}"]) if problem else (count, [])


def _score_name(network: Network, m: int) -> str:
    scores = network.design.model.scores
    return f'The external score "{scores[m]}"' if isinstance(scores[m], str) else f"The score of external model {m + 1}"


def _check_scores(network: Network, fits: Fits) -> None:
    spread, first = fits.spread, len(network.design.fixed)
    within = np.sqrt(spread.squares.sum(axis=0) / spread.weight.sum())
    for m in range(len(network.design.scores)):
        if within[first + m] <= CONSTANT * np.abs(spread.means[:, first + m]).max():
            raise DataError(
                f"{_score_name(network, m)} is constant at each site, so it ranks nobody. Check it, or use cox."
            )


def _backwards_notes(network: Network) -> list[str]:
    units = np.eye(len(network.design.scores))
    found = (
        [concordance(pairs) for pairs in network.ask(_pairs(network, units, _score_columns(network))).values]
        if len(units)
        else []
    )
    return [
        f"{_score_name(network, m)} ranks patients backwards (concordance {value:.2f}). "
        "A higher score must mean a higher risk: check its sign."
        for m, value in enumerate(found)
        if value is not None and value < 0.5 - 0.45 / np.sqrt(network.events)
    ]


def _cross_validate(network: Network, fits: Fits, tuning: Tuning) -> list[Trial]:
    if tuning.etas is not None:
        return fits.trials(tuning.etas)
    trials: list[Trial] = []

    def losses(etas: list[Eta]) -> list[float]:
        trials.extend(found := fits.trials(etas))
        merit = _merit(network, found, tuning)
        return [min(value for value, trial in zip(merit, found) if trial.eta == eta) for eta in etas]

    search_eta(losses, len(network.design.scores), finest=2 if tuning.penalized else 1)
    return sorted(trials, key=lambda trial: (trial.eta, -trial.penalty))


def _merit(network: Network, trials: Sequence[Trial], tuning: Tuning) -> Array:
    """Lower is better."""
    return np.array([1 - (_concordance(network, t) or 0) if tuning.by_concordance else t.loss for t in trials])


def _best(network: Network, trials: Sequence[Trial], tuning: Tuning) -> Trial:
    merit = _merit(network, trials, tuning)
    best = trials[int(np.round(merit, 7).argmin())]
    if not tuning.one_se:
        return best
    bar = merit.min() + _standard_error(network, best, tuning)
    return max(
        (t for t, value in zip(trials, merit) if t.eta == best.eta and value <= bar), key=lambda trial: trial.penalty
    )


def _standard_error(network: Network, trial: Trial, tuning: Tuning, events: Array | None = None) -> float:
    """From how the folds differ, per event or per pair."""
    if tuning.by_concordance and events is None:
        pairs = _fold_pairs(network, trial)
        parts, sizes, unit = pairs @ [1, 0, 0.5], pairs.sum(axis=1), max(pairs.sum(), 1e-300)
    else:
        parts, sizes, unit = trial.losses, network.ask(AskFolds()).values[:, 1] if events is None else events, 1.0
    rates = parts / np.maximum(sizes, 1e-300)
    return float(np.sqrt(sizes @ (rates - parts.sum() / sizes.sum()) ** 2 * sizes.sum() / (len(sizes) - 1)) / unit)


def _score_columns(network: Network) -> Array:
    return np.arange(len(network.design.fixed), len(network.design.columns))


def _pairs(network: Network, at: Array, columns: Array, folds: Sequence[int] = ()) -> AskPairs:
    if not network.remote:
        return AskPairs(at, tuple(folds), tuple(columns.tolist()))
    return AskPairs(at @ np.eye(len(network.design.columns))[columns], tuple(folds))


def _fold_pairs(network: Network, trial: Trial) -> Array:
    return network.ask(_pairs(network, trial.coefficients, trial.columns, range(len(trial.losses)))).values


def _concordance(network: Network, trial: Trial) -> float | None:
    return concordance(_fold_pairs(network, trial).sum(axis=0))


def _table(network: Network, trials: Sequence[Trial], tuning: Tuning) -> pl.DataFrame | None:
    if not trials:
        return None
    events = network.ask(AskFolds()).values[:, 1]
    columns: dict[str, Any] = {"eta": [list(trial.eta) for trial in trials]} if network.design.scores else {}
    columns |= {
        "penalty": [t.penalty for t in trials],
        "loss": [t.loss for t in trials],
        "std_error": [_standard_error(network, t, tuning, events) for t in trials],
    }
    return pl.DataFrame(
        columns | ({"concordance": [_concordance(network, t) for t in trials]} if tuning.by_concordance else {})
    )


def _edge_notes(trials: Sequence[Trial], best: Trial | None, tuning: Tuning) -> list[str]:
    if (
        best
        and tuning.penalized
        and tuning.penalties is None
        and best.penalty == min(t.penalty for t in trials if t.eta == best.eta)
    ):
        return [
            "The best penalty is the smallest that was tried. List smaller candidates to see whether they do better."
        ]
    return []


def _comparison(network: Network, fits: Fits, tuning: Tuning, trials: Sequence[Trial], best: Trial) -> pl.DataFrame:
    plain, folds, scores = (0.0,) * len(best.eta), len(best.losses), _score_columns(network)
    models = {"internal": _best(network, [t for t in trials if t.eta == plain] or fits.trials([plain]), tuning)}
    for m, unit in enumerate(np.eye(len(scores))):
        if network.remote:
            at = np.tile(np.eye(len(network.design.columns))[scores[m]], (folds + 1, 1))
            values = network.ask(AskDerivatives(at, 0, folds=(*range(folds), NO_FOLD))).log_likelihood
        else:
            values = np.array(
                [network.ask(AskSparse(unit[None], scores, 0, f)).log_likelihood[0] for f in (*range(folds), NO_FOLD)]
            )
        models["external" + f" {m + 1}" * (len(scores) > 1)] = Trial(
            (), 0, values[:-1] - values[-1], scores, np.tile(unit, (folds, 1))
        )
    models |= {"stacking": _best(network, fits.trials([None]), tuning), "CoxKL": best}
    return pl.DataFrame(
        {
            "model": list(models),
            "loss": [t.loss for t in models.values()],
            "concordance": [_concordance(network, t) for t in models.values()],
        }
    )


def _fields(network: Network, fits: Fits, final: Final, notes: list[str]) -> dict[str, Any]:
    steps = sorted(final.path, key=lambda step: (step[0], -step[1]))
    labels = pl.DataFrame({"eta": [list(eta) for eta, *_ in steps], "penalty": [step[1] for step in steps]})
    path = labels[np.repeat(np.arange(len(steps)), [len(step[2]) for step in steps])].with_columns(
        term=pl.Series([term for step in steps for term in step[2]], dtype=pl.String),
        estimate=np.concatenate([step[3] for step in steps]),
    )
    return {
        **baseline_fields(network.baselines(final.at)),
        **shared_fields(network, fits.spread, final.notes + notes),
        "converged": final.converged,
        "events": network.events,
        "risk_spread": float(np.linalg.norm(final.at * fits.spread.deviation[:-2])),
        "coefficients": coefficient_table("cox", final.terms, final.estimate, final.covariance),
        "covariance": final.covariance,
        "log_likelihood": final.log_likelihood,
        "null_log_likelihood": final.null_log_likelihood,
        "path": path if network.design.scores else path.drop("eta"),
    }
