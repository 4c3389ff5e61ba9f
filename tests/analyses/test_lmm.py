import numpy as np
import polars as pl
import pytest
import rowless as rl
from hypothesis import given
from hypothesis import strategies as st
from make_trial import trial as new_trial
from rowless.solvers import mixed
from scipy import stats
from support import R, assert_like_r, assert_near, assert_same, by_site, column

SLOPE = "stay ~ age + dose * sex + stage + (1 + dose | site)"


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("lmm_slope", SLOPE, {}),
        ("lmm_weighted_ml", "stay ~ log(age) + dose + (1 + dose || site)", {"weights": "w", "reml": False}),
        ("lmm_no_intercept", "stay ~ 0 + stage + dose + (0 + dose | site)", {}),
    ],
)
def test_equals_lme4(trial, either_way, name, formula, options):
    fit = rl.lmm(formula, trial, **options)
    assert_like_r(fit, name, 1e-5)
    assert fit.sigma == pytest.approx(R[name]["sigma"], rel=1e-6)
    assert column(fit, "df") == pytest.approx(R[name]["df"], rel=1e-4)
    predicted = fit.predict(trial.head(20))
    assert predicted["prediction"].to_list() == pytest.approx(R[name]["fitted"], abs=1e-5)
    assert predicted["population"].to_list() == pytest.approx(R[name]["population"], abs=1e-5)


def test_site_variances_equal_nlme(trial):
    assert_like_r(rl.lmm("stay ~ age + dose + (1 | site)", trial, site_variances=True), "lmm_site_variances", 1e-4)


def test_many_site_variances_need_no_dense_curvature(monkeypatch):
    data = new_trial(3_000, sites=60)
    dense = rl.lmm("stay ~ age + (1 | site)", data, site_variances=True)
    monkeypatch.setattr(mixed, "MANY_VARIANCES", 10)
    sparse = rl.lmm("stay ~ age + (1 | site)", data, site_variances=True)
    assert_same(sparse, dense, 1e-7)
    assert column(sparse, "df") == pytest.approx(column(dense, "df"), rel=0.01)


def test_balanced_case_by_hand():
    # Site means 2, 5, 8: the mean square between is 18 and within is 2, so the site variance is (18 - 2) / 2.
    fit = rl.lmm("y ~ (1 | g)", pl.DataFrame({"g": list("aabbcc"), "y": [1, 3, 4, 6, 7, 9]}))
    assert (fit.sigma**2, fit.variance_components["covariance"][0]) == pytest.approx((2, 8))
    assert fit.coefficients.select("estimate", "std_error", "df").row(0) == pytest.approx((5, 3**0.5, 2), rel=1e-6)
    assert fit.random_effects["estimate"].to_list() == pytest.approx([-8 / 3, 0, 8 / 3], abs=1e-7)
    test = fit.tests.row(0, named=True)
    assert test["p_value"] == pytest.approx(stats.chi2.sf(test["statistic"], 1) / 2)


@given(seed=st.integers(0, 10_000))
def test_row_order_and_spread_over_sources_change_nothing(seed):
    data = new_trial(200, seed)
    fit, shuffled = rl.lmm(SLOPE, data), data.sample(fraction=1, shuffle=True, seed=seed)
    first = pl.col("site").is_in(["s1", "s4"])
    for other in (shuffled, by_site(shuffled), {"a": data.filter(first), "b": data.filter(~first).lazy()}):
        assert_same(rl.lmm(SLOPE, other), fit, 1e-6)


@given(shift=st.sampled_from([-1e3, 2020.0, 1.7e9]), seed=st.integers(0, 100))
def test_a_shifted_covariate_moves_only_the_intercept(shift, seed):
    data, formula = new_trial(200, seed), "stay ~ dose + age + (1 + age | site)"
    fit, moved = rl.lmm(formula, data), rl.lmm(formula, data.with_columns(pl.col("age") + shift))
    assert column(moved)[1:] == pytest.approx(column(fit)[1:], abs=1e-6 * column(fit, "std_error")[1:].min())
    assert moved.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-6)


def test_sites_that_differ_far_more_than_patients_lose_no_digits(trial):
    apart = trial.with_columns(pl.col("stay") + 1e5 * pl.col("site").str.slice(1).cast(int) ** 2)
    fit, within = rl.lmm("stay ~ age + (1 | site)", apart), rl.glm("stay ~ age + site", trial)
    assert fit.converged
    assert column(fit)[1] == pytest.approx(column(within)[1], rel=1e-5)
    assert fit.sigma == pytest.approx(within.sigma, rel=1e-6)


def test_a_singular_fit_is_named_and_equals_least_squares(trial):
    flat = trial.with_columns(pl.col("stay") - pl.col("stay").mean().over("site"))
    with pytest.warns(rl.RowlessWarning, match="singular"):
        fit = rl.lmm("stay ~ (1 | site)", flat)
    plain = rl.glm("stay ~ 1", flat)
    assert fit.singular and fit.variance_components["covariance"][0] == 0
    assert_near(fit, column(plain), column(plain, "std_error"), 1e-6)


def test_a_new_site_gets_the_population_and_a_missing_value_gets_null(trial):
    fit = rl.lmm(SLOPE, by_site(trial))
    new = trial.head(3).with_columns(site=pl.Series(["s1", "elsewhere", "s1"]), age=pl.Series([60, 60, None]))
    known, unknown, lacking = fit.predict(new).rows()
    assert known[0] != known[1] and unknown[0] == unknown[1] and lacking == (None, None)
    assert fit.predict({"s1": new.drop("site").head(1)}).row(0) == pytest.approx(known)
    assert fit.evaluate(trial)["rmse"] < fit.evaluate(trial.drop("site"))["rmse"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("stay ~ age", "needs a random effect"),
        ("stay ~ (1 | site) + (1 | sex)", "one grouping column"),
        ("stay ~ (1 | site) + (dose | site)", "each random effect once"),
        ("stay ~ (1 | one)", "at least two sites"),
        ("stay ~ (1 | row)", "as many sites as there are rows"),
        ("stay ~ (1 + one | site)", '"one" is constant'),
        ("one ~ (1 | site)", "does not vary"),
        ("stay ~ agee + (1 | site)", 'no column "agee". Did you mean "age"'),
    ],
)
def test_refusals(trial, formula, message):
    with pytest.raises(rl.RowlessError, match=message):
        rl.lmm(formula, trial.with_columns(one=1.0, row=np.arange(len(trial))))
