import itertools

import numpy as np
import polars as pl
import pytest
import rowless as rl
from make_trial import trial as new_trial
from rowless.analyses import integrate
from scipy import stats
from support import assert_same, by_site, column

COX, LINEAR, LOGISTIC = "Surv(days, died) ~ age + dose + sex", "stay ~ age + dose", "relapse ~ age + dose"
WEIGHTS = {"s2": 1.0, "s3": 0.5, "s4": 0.0, "s5": 0.25, "s6": 0.1}
MODELS = [
    (LINEAR, {}),
    (LOGISTIC, {"family": "binomial"}),
    ("visits ~ age + offset(log(years))", {"family": "poisson"}),
    (COX, {}),
]


def weighted(data, weights=WEIGHTS):
    return data.with_columns(k=pl.col("site").replace_strict(weights, default=1.0, return_dtype=pl.Float64))


def fit(formula, data, **options):
    return rl.integrate(formula, data, site="site", local="s1", **options)


def plain(formula, data, **options):
    return (
        rl.cox(formula, data, site="site", ties="breslow", robust=False, **options)
        if "Surv" in formula
        else rl.glm(formula, data, **options)
    )


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_fixed_weights_give_the_weighted_fit_and_the_likelihood_ratio_tests(trial, either_way, formula, options):
    found = fit(formula, trial, site_weights=WEIGHTS, ties="breslow", **options)
    assert column(found) == pytest.approx(column(plain(formula, weighted(trial), weights="k", **options)), rel=1e-7)
    alone, other, both = (
        plain(formula, trial.filter(pl.col("site").is_in(s)), **options) for s in (["s1"], ["s3"], ["s1", "s3"])
    )
    for name in ("estimate", "std_error"):
        assert found.local_coefficients[name].to_numpy() == pytest.approx(column(alone, name), rel=1e-5)
    statistic = 2 * (alone.log_likelihood + other.log_likelihood - both.log_likelihood)
    if formula == LINEAR:
        squares = [each.sigma**2 * (each.n - 3) for each in (alone, other, both)]
        statistic = both.n * np.log(squares[2] / (squares[0] + squares[1]))
    assert found.sites.filter(site="s3")["p_value"][0] == pytest.approx(
        stats.chi2.sf(statistic, len(column(alone))), rel=1e-6
    )


def test_press_equals_refitting_without_each_row(trial):
    data, local = weighted(trial), int((trial["site"] == "s1").sum())
    x, y, k = (
        np.column_stack([np.ones(len(data)), data["age"], data["dose"]]),
        data["stay"].to_numpy(),
        data["k"].to_numpy(),
    )
    errors = []
    for j in range(local):
        root = np.sqrt(k * (np.arange(len(y)) != j))
        errors.append(y[j] - x[j] @ np.linalg.lstsq(x * root[:, None], y * root)[0])
    assert fit(LINEAR, trial, site_weights=WEIGHTS).loss == pytest.approx(np.sum(np.square(errors)))


def test_the_cox_loss_is_close_to_refitting_and_the_score_form_is_closer():
    data = weighted(new_trial(300, seed=3))
    local = data.filter(site="s1")
    refitted = 0.0
    for j in range(len(local)):
        model = rl.cox(
            COX, data.filter(pl.int_range(pl.len()) != j), site="site", weights="k", ties="breslow", robust=False
        )
        refitted += (
            model.evaluate(local, None)["deviance"]
            - model.evaluate(local.filter(pl.int_range(pl.len()) != j))["deviance"]
        ) / 2
    score, martingale = (
        fit(COX, data, site_weights=WEIGHTS, ties="breslow", leave_out=form).loss for form in ("score", "martingale")
    )
    assert abs(score - refitted) < min(0.05, abs(martingale - refitted))


@pytest.mark.parametrize("formula", [COX, "Surv(entry, days, died) ~ age + dose + strata(sex)"])
def test_the_expansion_of_the_cox_loss_is_close_to_the_direct_form(monkeypatch, formula):
    data = new_trial(6_000, sites=2)
    direct = fit(formula, data, site_weights={"s2": 0.3}, weights="w")
    monkeypatch.setattr(integrate, "DIRECT", 10**9)
    assert direct.sites["n"][0] > 2_900
    exact = fit(formula, data, site_weights={"s2": 0.3}, weights="w")
    monkeypatch.setattr(integrate, "DIRECT", 0)
    assert fit(formula, data, site_weights={"s2": 0.3}, weights="w").loss == pytest.approx(exact.loss, abs=0.02)


@pytest.mark.parametrize(("formula", "options"), [MODELS[0], MODELS[3]])
def test_the_full_search_beats_a_grid(formula, options):
    data = new_trial(240, seed=5, sites=3)
    grid = [
        fit(formula, data, site_weights={"s2": a, "s3": b}, **options).loss
        for a, b in itertools.product([0, 0.1, 0.4, 1], repeat=2)
    ]
    full, two = (fit(formula, data, search=search, **options) for search in ("full", "two-parameter"))
    assert full.loss <= min(*grid, two.loss) + 1e-3
    low, high = two.thresholds
    for weight, p_value in two.sites.filter(pl.col("site") != "s1").select("weight", "p_value").iter_rows():
        assert (
            weight == pytest.approx(np.clip((p_value - low) / max(high - low, 1e-3), 0, 1), abs=2e-3)
            or abs(p_value - low) < 1e-4
        )


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_order_origin_and_unit_change_nothing(trial, formula, options):
    first = fit(formula, trial, **options)
    other = by_site(trial.sample(fraction=1, shuffle=True, seed=1).with_columns(pl.col("age") * 365.25 + 7e5))
    second = rl.integrate(formula, dict(reversed(other.items())), local="s1", **options)
    assert second.sites["weight"].to_numpy() == pytest.approx(first.sites["weight"].to_numpy(), abs=1e-5)
    assert second.loss == pytest.approx(first.loss, rel=1e-7)


def test_a_bad_site_is_shut_out():
    data = new_trial(1_500, sites=3).with_columns(dose=pl.when(site="s3").then(-pl.col("dose")).otherwise("dose"))
    weights = dict(fit(COX, data).sites.select("site", "weight").iter_rows())
    assert weights["s3"] < 0.02 and weights["s2"] > 0.3


@pytest.mark.parametrize(("formula", "options"), MODELS[:3])
def test_site_intercepts_lend_slopes_only(trial, formula, options):
    weights = WEIGHTS | {"s4": 0.7}
    found = fit(formula, trial, site_weights=weights, site_intercepts=True, **options)
    fixed = rl.glm(f"{formula} + site", weighted(trial, weights), weights="k", **options)
    assert column(found) == pytest.approx(column(fixed)[: len(column(found))], rel=1e-6)
    assert found.sites["df"][1] == len(column(found)) - 1


def test_without_an_external_site_it_is_the_local_fit(trial):
    found = fit(COX, trial.filter(site="s1"))
    assert "no external site" in found.warnings[0] and found.loss == pytest.approx(found.local_loss)
    assert_same(found, rl.cox(COX, trial.filter(site="s1")), 1e-5)


def test_predictions_use_the_local_baseline(trial):
    found, local = fit(COX, trial, site_weights=dict.fromkeys(WEIGHTS, 0)), rl.cox(COX, trial.filter(site="s1"))
    assert found.predict(trial.tail(5), times=30).to_numpy() == pytest.approx(
        local.predict(trial.tail(5), times=30).to_numpy(), rel=1e-6
    )


def test_awkward_sites(trial):
    tiny = fit(LINEAR, pl.concat([trial.head(3), trial.filter(pl.col("site") != "s1")]))
    assert tiny.local_loss is None and "cannot be fitted alone" in tiny.warnings[0] and tiny.sites["weight"].sum() > 1

    constant = fit(COX, trial.with_columns(dose=pl.when(site="s1").then(1.0).otherwise("dose")))
    assert "dose" not in constant.local_coefficients["term"] and constant.sites["df"][1] == 2

    quiet = fit(COX, trial.with_columns(died=pl.when(site="s2").then(0).otherwise("died")))
    assert quiet.sites.filter(site="s2").select("weight", "p_value", "df").row(0) == (0, None, 0)

    marked = trial.with_columns(dose=pl.when(site="s1").then(pl.col("relapse") + 4.0).otherwise("dose"))
    separated = fit(LOGISTIC, marked, family="binomial")
    assert separated.converged and separated.local_loss is None


def test_refusals(trial):
    with pytest.raises(rl.DataError, match='"s9" is not a site.*"s1", "s2"'):
        rl.integrate(LINEAR, trial, site="site", local="s9")
    for weights, message in (({"s2": 1}, "no weight for"), (WEIGHTS | {"s2": 2}, "from 0 to 1")):
        with pytest.raises(rl.StudyError, match=message):
            fit(LINEAR, trial, site_weights=weights)
