import numpy as np
import polars as pl
import pytest
import rowless as rl
from hypothesis import given
from hypothesis import strategies as st
from make_trial import trial as new_trial
from support import R, assert_like_r, assert_same, by_site, column

PLAIN = "Surv(days, died) ~ age + dose + stage"


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("cox_efron", PLAIN, {}),
        (
            "cox_entry_cluster",
            "Surv(entry, days, died) ~ age + stage + offset(dose / 10) + strata(sex)",
            {"weights": "w", "cluster": "family"},
        ),
        ("cox_breslow_weighted", "Surv(entry, days, died) ~ age + dose", {"weights": "w", "ties": "breslow"}),
    ],
)
def test_equals_coxph(trial, either_way, name, formula, options):
    fit = rl.cox(formula, trial, site="site", diagnostics=True, **options)
    assert_like_r(fit, name)
    assert fit.robust == bool(options)
    assert fit.concordance == pytest.approx(R[name]["concordance"], abs=1e-10)
    assert fit.tests.filter(test="score")["statistic"][0] == pytest.approx(R[name]["score"], rel=1e-8)
    assert fit.proportional_hazards["statistic"].to_list() == pytest.approx(R[name]["zph"], rel=1e-6)


def test_survival_and_baseline_equal_survfit(trial, either_way):
    fit, wanted = rl.cox(PLAIN, trial, site="site"), R["survival"]
    predicted = fit.predict(trial[wanted["rows"]], times=wanted["times"])
    assert predicted.select("^survival_.*$").to_numpy() == pytest.approx(np.array(wanted["values"]), abs=1e-8)
    assert (predicted["risk_20"] + predicted["survival_20"]).to_numpy() == pytest.approx(1)
    nobody = pl.DataFrame({"age": [0], "dose": [0], "stage": ["I"]})
    at_zero = fit.predict(nobody, times=R["baseline"]["time"], baseline="s2").select("^survival_.*$").row(0)
    assert -np.log(at_zero) == pytest.approx(R["baseline"]["hazard"], rel=1e-7)


def test_brier_scores_equal_r(trial):
    fit = rl.cox(PLAIN, trial, diagnostics=True)
    scores = fit.evaluate(trial, times=R["survival"]["times"])
    assert scores["brier"]["brier"].to_list() == pytest.approx(R["brier"], abs=1e-8)
    assert scores["integrated_brier"] == pytest.approx(np.trapezoid(R["brier"], [5, 20, 45]) / 40)
    assert (scores["concordance"], scores["deviance"]) == pytest.approx((fit.concordance, -2 * fit.log_likelihood))


def test_a_tied_case_by_hand(either_way):
    # Rows with x = 1 and x = 0 fail together at time 1, and a second x = 0 is censored later. With r = exp(β),
    # Breslow's likelihood r / (r + 2)² peaks at r = 2; Efron's r / ((r + 2)(r + 3) / 2) at r² = 6.
    data = pl.DataFrame({"t": [1, 1, 2], "e": [1, 1, 0], "x": [1, 0, 0]})
    breslow, efron = (rl.cox("Surv(t, e) ~ x", data, ties=ties) for ties in ("breslow", "efron"))
    assert (column(breslow)[0], column(breslow, "std_error")[0]) == pytest.approx((np.log(2), 2**0.5))
    assert (breslow.log_likelihood, breslow.null_log_likelihood) == pytest.approx((np.log(1 / 8), np.log(1 / 9)))
    assert (column(efron, "hazard_ratio")[0], efron.null_log_likelihood) == pytest.approx((6**0.5, np.log(1 / 6)))


@given(seed=st.integers(0, 10_000))
def test_whole_weights_are_repeated_rows(seed):
    data = new_trial(120, seed).with_columns(w=pl.col("w").ceil().cast(int))
    repeated = data[np.repeat(np.arange(len(data)), data["w"])]
    formula = "Surv(entry, days, died) ~ age + dose"
    assert_same(
        rl.cox(formula, data, site="site", weights="w", ties="breslow"),
        rl.cox(formula, repeated, site="site", ties="breslow"),
    )


def test_splitting_rows_in_time_changes_nothing(trial, either_way):
    cut = (pl.col("days") / 2).floor()
    early, late = (
        trial.filter(cut > 0).with_columns(start=0.0, days=cut, died=pl.col("died") * 0),
        trial.with_columns(start=cut),
    )
    split = rl.cox("Surv(start, days, died) ~ age + dose + stage", pl.concat([early, late]), site="site")
    assert_same(split, rl.cox(PLAIN, trial, site="site"))


def test_origins_units_and_rounding_noise_change_nothing(trial, either_way):
    fit = rl.cox(PLAIN, trial, site="site")
    far = pl.col("age") + 1.7e9 + 1e5 * pl.col("site").str.slice(1).cast(int)
    noisy = (pl.col("age") + pl.col("days") / 365.25) - pl.col("age")
    assert trial.select(noisy).n_unique() > trial["days"].n_unique()
    for changed in ({"age": far}, {"days": noisy}, {"days": pl.col("days") + 1.7e9}):
        assert_same(rl.cox(PLAIN, trial.with_columns(**changed), site="site"), fit, 1e-6)


def test_a_site_without_events_or_with_one_row_adds_nothing(trial, either_way):
    sites = by_site(trial)
    more = sites | {"quiet": sites["s1"].with_columns(died=0), "one": sites["s1"].head(1), "none": sites["s1"].head(0)}
    assert_same(rl.cox(PLAIN, more, robust=True), rl.cox(PLAIN, sites, robust=True))


def test_many_small_strata_equal_a_few_large_sources(either_way):
    data = new_trial(1_200)
    halves = {"a": data.head(150), "b": data.tail(-150)}
    formula = "Surv(days, died) ~ age + dose + strata(family)"
    assert_same(rl.cox(formula, data, robust=True), rl.cox(formula, halves, robust=True))


def test_a_model_without_terms_gives_the_baseline(trial, either_way):
    fit = rl.cox("Surv(days, died) ~ 1", trial, ties="breslow")
    first = trial.filter(days=1)["died"].sum() / len(trial)
    assert fit.predict(trial.head(1), times=1)["survival_1"][0] == pytest.approx(np.exp(-first))
    assert "(none)" in fit.summary()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"died": pl.col("died") + 1}, r"holds 1 and 2.*Surv\(days, died == 2\)"),
        ({"days": pl.col("days") - 3}, '"days" .* is negative'),
        ({"died": pl.lit(0)}, "No row has an event"),
        ({"age": pl.lit(float("inf"))}, '"age" .* is infinite'),
    ],
)
def test_refusals(trial, change, message):
    with pytest.raises(rl.DataError, match=message):
        rl.cox(PLAIN, trial.with_columns(**change), site="site")


def test_a_boolean_or_text_event_works(trial):
    words = trial.with_columns(flag=pl.col("died") == 1, state=pl.col("died").replace_strict({0: "alive", 1: "dead"}))
    for event in ("flag", 'state == "dead"', 'state %in% c("dead", "gone")'):
        assert_same(rl.cox(f"Surv(days, {event}) ~ age", words), rl.cox("Surv(days, died) ~ age", trial))
