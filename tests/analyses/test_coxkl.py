import numpy as np
import polars as pl
import pytest
import rowless as rl
from make_trial import trial as new_trial
from rowless.solvers import lasso
from scipy import optimize, special
from support import R, assert_same, by_site, column

FORMULA = "Surv(days, died) ~ age + dose + sex"
TRUTH = {"age": 0.03, "dose": -0.2, "sex[male]": 0.4}
WIDE = "Surv(days, died) ~ age + dose + sex + stage + years"


def genotypes(n, p, seed=0):
    random = np.random.default_rng(seed)
    x = random.binomial(2, 0.3, (n, p))
    score = x[:, :5] @ np.full(5, 0.6)
    death, censoring = random.exponential(np.exp(-score)), random.exponential(0.2, n)
    return pl.DataFrame(x).with_columns(t=np.minimum(death, censoring), e=death < censoring, score=score)


def breslow_score(x, time, event, eta):
    share = special.softmax(np.where(time[None] >= time[event, None], eta, -np.inf), axis=1)
    return (x[event] - share @ x).sum(axis=0)


def test_it_maximizes_the_likelihood_less_the_kullback_leibler_divergence(trial):
    data = trial.head(80).with_columns(score=(pl.col("age") / 30).sin() - pl.col("dose").sqrt())
    x, time, event = data.select("age", "dose").to_numpy(), data["days"].to_numpy(), data["died"].to_numpy() == 1
    at_risk = time[None] >= time[event, None]

    def log_shares(eta):
        return np.where(
            at_risk, eta - special.logsumexp(eta + np.zeros(at_risk.shape), b=at_risk, axis=1, keepdims=True), 0
        )

    def objective(beta):
        ours, theirs = log_shares(x @ beta), log_shares(data["score"].to_numpy())
        return (
            -ours[np.arange(event.sum()), np.flatnonzero(event)].sum()
            + 2 * (at_risk * np.exp(theirs) * (theirs - ours)).sum()
        )

    best = optimize.minimize(objective, np.zeros(2), method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-13}).x
    assert column(
        rl.coxkl("Surv(days, died) ~ age + dose", data, external="score", eta=2, ties="breslow")
    ) == pytest.approx(best, abs=1e-6)


def test_no_borrowing_is_cox_and_endless_borrowing_is_the_external_model(trial):
    formula, options = (
        "Surv(entry, days, died) ~ age + dose + sex + strata(stage)",
        {"site": "site", "weights": "w", "cluster": "family"},
    )
    assert_same(rl.coxkl(formula, trial, external=TRUTH, eta=0, **options), rl.cox(formula, trial, **options))
    assert column(rl.coxkl(formula, trial, external=TRUTH, eta=1e9, **options)) == pytest.approx(
        list(TRUTH.values()), abs=1e-8
    )


def test_row_order_a_constant_in_the_score_and_sources_change_nothing(trial):
    data = trial.with_columns(score=0.03 * pl.col("age") + pl.col("years") / 5)
    first = rl.coxkl(FORMULA, data, site="site", external="score")
    other = data.sample(fraction=1, shuffle=True, seed=0).with_columns(pl.col("score") + 500)
    for second in (
        rl.coxkl(FORMULA, other, site="site", external="score"),
        rl.coxkl(FORMULA, by_site(other), external="score"),
    ):
        assert second.eta == first.eta
        assert second.cross_validation["loss"].to_numpy() == pytest.approx(
            first.cross_validation["loss"].to_numpy(), rel=1e-7
        )
        assert_same(second, first, 1e-7)
    assert (
        rl.coxkl(FORMULA, data, site="site", external="score", seed=1).comparison["loss"][0]
        != first.comparison["loss"][0]
    )


@pytest.mark.parametrize("options", [{}, {"penalty": 0.03}, {"penalty": 0.02, "screen": 2}])
def test_the_loss_equals_refitting_without_each_fold(trial, options):
    data = trial.with_columns(fold=pl.int_range(pl.len()) % 3)
    options = {"site": "site", "external": TRUTH, "eta": 1.5, **options}
    total = 0.0
    for fold in range(3):
        training = data.filter(pl.col("fold") != fold)
        model = rl.coxkl(WIDE, training, folds=0, **options)
        total += (model.evaluate(data)["deviance"] - model.evaluate(training)["deviance"]) / 2
    assert rl.coxkl(WIDE, data, folds="fold", **options).cross_validation["loss"][0] == pytest.approx(
        total, abs=5e-3 if "penalty" in options else 1e-5
    )


def test_every_form_of_an_external_model_gives_the_same_fit(trial, tmp_path):
    published = rl.cox("Surv(days, died) ~ age + log(dose) + stage", new_trial(2_000, seed=9), bins={"age": [60]})
    options = {"eta": 2, "folds": 0}
    scored = trial.with_columns(score=published.predict(trial)["linear_predictor"])
    wanted = rl.coxkl("Surv(days, died) ~ dose + sex", scored, external="score", **options)
    published.coefficients.select("term", "estimate").write_csv(tmp_path / "model.csv")
    mapping = dict(published.coefficients.select("term", "estimate").iter_rows())
    for external, bins in (
        (published, None),
        (published.save(tmp_path / "model.json"), None),
        (mapping, {"age": [60]}),
        (tmp_path / "model.csv", {"age": [60]}),
    ):
        assert_same(rl.coxkl("Surv(days, died) ~ dose + sex", trial, external=external, bins=bins, **options), wanted)


def test_several_models_need_no_product_grid():
    fit = rl.coxkl(FORMULA, new_trial(150, seed=2), external=[TRUTH, {"years": 2.0}, {"age": -0.05}])
    assert len(fit.cross_validation) < 200 and fit.eta[0] > 2 * max(fit.eta[1:])
    assert fit.comparison["model"].to_list() == [
        "internal",
        "external 1",
        "external 2",
        "external 3",
        "stacking",
        "CoxKL",
    ]


def test_the_criterion_can_be_concordance(trial):
    fit = rl.coxkl(FORMULA, trial, external=TRUTH, eta=[0, 1, 10], criterion="concordance")
    assert list(fit.eta) == fit.cross_validation.sort("concordance")["eta"][-1].to_list()
    last = fit.risk_groups.filter(pl.col("time") <= 3).group_by("group").agg(pl.col("survival").min())
    assert last.sort("survival")["group"].to_list() == ["high", "middle", "low"]


@pytest.mark.parametrize(
    ("name", "penalty", "l1_ratio"), [("lasso", 0.05, 1), ("elastic_net", 0.03, 0.4), ("ridge", 0.2, 0)]
)
@pytest.mark.parametrize("largest_support", [0, 700])
def test_penalized_fits_equal_glmnet(trial, monkeypatch, name, penalty, l1_ratio, largest_support):
    monkeypatch.setattr(lasso, "LARGEST_SUPPORT", largest_support)
    fit = rl.cox(WIDE, trial, site="site", ties="breslow", penalty=penalty, l1_ratio=l1_ratio)
    assert fit.converged and column(fit) == pytest.approx(R[name], abs=2e-6)


@pytest.mark.parametrize("l1_ratio", [1, 0.3, 0])
def test_a_wide_fit_meets_the_optimality_conditions(tmp_path, l1_ratio):
    data = genotypes(150, 1_600).with_columns(twin=pl.col("column_0"))
    data.write_parquet(tmp_path / "wide.parquet")
    options = {
        "external": "score",
        "eta": 1,
        "penalty": 0.03,
        "l1_ratio": l1_ratio,
        "folds": 0,
        "unpenalized": ["column_9"],
    }
    fit = rl.coxkl("Surv(t, e) ~ .", tmp_path / "wide.parquet", **options)
    assert max(map(len, fit.provenance.sql.values())) < 2_000
    x, beta = data.drop("t", "e", "score").to_numpy().astype(float), column(fit)
    ours, theirs = (
        breslow_score(x, data["t"].to_numpy(), data["e"].to_numpy(), eta)
        for eta in (x @ beta, data["score"].to_numpy())
    )
    factor, s = 0.03 * (np.arange(len(beta)) != 9), x.std(axis=0)
    pull = (ours - theirs / 2) / len(x) / s - factor * (1 - l1_ratio) * s * beta
    assert np.abs(pull - factor * l1_ratio * np.sign(beta))[beta != 0].max() < 1e-6
    assert np.all(np.abs(pull[beta == 0]) <= 0.03 * l1_ratio + 1e-6) and beta[9] != 0


def test_joint_tuning_and_the_one_standard_error_rule():
    data = genotypes(160, 200)
    best, cautious = (
        rl.coxkl("Surv(t, e) ~ .", data, external="score", eta=[0, 5], penalty="cv", rule=rule)
        for rule in ("best", "one-se")
    )
    assert best.eta == (5,) and len(best.cross_validation) == 200 and np.all(column(best)[:5] > 0)
    assert cautious.penalty > best.penalty
    assert best.path.filter(penalty=best.penalty)["estimate"].to_list() == [b for b in column(best) if b]


def test_screening_does_not_leak_into_the_tuning():
    noise = genotypes(120, 800).drop("score", *(f"column_{j}" for j in range(5)))
    fit = rl.cox("Surv(t, e) ~ .", noise, penalty=[1, 0.01], screen=15)
    # Columns that were screened on all rows would predict the held-out ones, and the small penalty would win.
    assert fit.penalty == 1


def test_a_backwards_score_is_warned_about(trial):
    with pytest.warns(rl.RowlessWarning, match="backwards"):
        assert rl.coxkl(FORMULA, trial, external={term: -b for term, b in TRUTH.items()}).eta[0] < 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"external": {"agee": 1}}, 'external term "agee".*Did you mean "age"'),
        ({"external": {"sex[Male]": 1}}, r'Did you mean "sex\[male\]"'),
        ({"external": {"sex": 1}}, "must name a level"),
        ({"external": "one"}, '"one" is constant'),
        ({"external": "scor"}, 'no column "scor"'),
        ({"eta": -1}, "eta cannot be negative"),
        ({"external": [TRUTH, TRUTH], "eta": [1, 2, 3]}, "list of 2 numbers"),
        ({"folds": "died"}, 'fold "0" has no events'),
        ({"penalty": 0.1, "unpenalized": ["ag"]}, 'Did you mean "age"'),
    ],
)
def test_refusals(trial, options, message):
    with pytest.raises(rl.RowlessError, match=message):
        rl.coxkl(FORMULA, trial.with_columns(one=1.0), **{"external": TRUTH, **options})


def test_more_columns_than_events_need_a_penalty():
    with pytest.raises(rl.DataError, match="more columns.*penalty"):
        rl.coxkl("Surv(t, e) ~ .", genotypes(60, 80), external="score")
