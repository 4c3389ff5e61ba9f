import numpy as np
import polars as pl
import pytest
import rowless as rl
from support import R, assert_like_r, assert_same, column


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("glm_gaussian", "stay ~ sex:stage + I(dose^2) + offset(age / 10) - 1", {"weights": "w"}),
        ("glm_binomial", "relapse ~ age + sex * stage", {"family": "binomial"}),
        ("glm_no_intercept", "relapse ~ 0 + age + dose", {"family": "binomial"}),
        ("glm_poisson", "visits ~ age + sex / dose + offset(log(years))", {"family": "poisson", "weights": "w"}),
    ],
)
def test_equals_r(trial, either_way, name, formula, options):
    fit = rl.glm(formula, trial, site="site", **options)
    assert_like_r(fit, name)
    assert fit.predict(trial.head(20))["prediction"].to_list() == pytest.approx(R[name]["fitted"], rel=1e-7)


def test_a_two_by_two_table_by_hand():
    data = pl.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [30, 10, 20, 40]})
    row = rl.glm("y ~ x", data, family="binomial", weights="n").coefficients.row(1, named=True)
    assert row["odds_ratio"] == pytest.approx(6)
    assert row["std_error"] == pytest.approx((1 / 30 + 1 / 10 + 1 / 20 + 1 / 40) ** 0.5)


@pytest.mark.parametrize(("family", "outcome"), [("gaussian", "stay"), ("binomial", "relapse"), ("poisson", "visits")])
def test_a_timestamp_loses_no_digits(trial, either_way, family, outcome):
    near, far = (
        rl.glm(f"{outcome} ~ age", trial.with_columns(pl.col("age") + shift), family=family) for shift in (0, 1.7e9)
    )
    assert column(far)[1] == pytest.approx(column(near)[1], rel=1e-7)
    assert column(far, "std_error")[1] == pytest.approx(column(near, "std_error")[1], rel=1e-7)


def test_separation_names_its_column_everywhere(trial, either_way, tmp_path):
    fit = rl.glm(
        "relapse ~ age + marker", trial.with_columns(marker=pl.col("relapse") * (pl.col("dose") > 5)), family="binomial"
    )
    assert not fit.converged
    assert '"marker" separates' in fit.warnings[0] and '"age"' not in fit.warnings[0]
    for shown in (
        fit.summary(),
        fit._repr_html_(),
        fit.report(tmp_path / "r.html").read_text(),
        fit.plot().get_suptitle(),
    ):
        assert "NOT CONVERGED" in shown


def test_collinear_columns_are_dropped_and_named(trial, either_way):
    data = trial.with_columns(twice=2 * pl.col("age") - pl.col("dose"), same=120.1)
    for family, outcome in (("gaussian", "stay"), ("binomial", "relapse")):
        fit = rl.glm(f"{outcome} ~ same + age + dose + twice", data, site="site", family=family)
        assert '"same" and "twice"' in fit.warnings[0]
        assert_same(fit, rl.glm(f"{outcome} ~ age + dose", data, family=family))


def test_evaluate_against_brute_force(trial):
    fit = rl.glm("relapse ~ age + stage", trial, family="binomial")
    scores, p, y = fit.evaluate(trial), fit.predict(trial)["prediction"].to_numpy(), trial["relapse"].to_numpy()
    gaps = np.round(p[y == 1][:, None] - p[y == 0], 12)
    assert scores["auc"] == pytest.approx(np.mean((gaps > 0) + (gaps == 0) / 2))
    assert scores["brier"] == pytest.approx(np.mean((p - y) ** 2))
    assert scores["deviance"] == pytest.approx(-2 * fit.log_likelihood)
    assert (scores["calibration_intercept"], scores["calibration_slope"]) == pytest.approx((0, 1), abs=1e-6)
    assert scores["calibration"]["n"].sum() == len(trial)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("visits ~ age", "binomial", "must be 0 or 1"),
        ("dose ~ age", "poisson", "a Poisson outcome is a count"),
        ("I(age > 0) ~ dose", "binomial", "Every row has the event"),
        ("stay ~ log(entry)", "gaussian", r'"log\(entry\)" .* infinite or undefined'),
        ("sex ~ age", "binomial", 'Column "sex" holds text'),
        ("stay ~ age", "logit", "family must be"),
        ("stay ~ poly(age, 2)", "gaussian", 'cannot use "poly"'),
    ],
)
def test_refusals(trial, formula, family, message):
    with pytest.raises(rl.RowlessError, match=message):
        rl.glm(formula, trial, family=family)
