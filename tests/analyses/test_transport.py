import itertools

import numpy as np
import polars as pl
import pytest
import rowless as rl
from scipy import stats

DIAGRAM = "A -> K; A -> Y; K -> Y; G -> Y"
OPTIONS = {"site": "site", "target": "t", "outcome": "Y", "differs": ["K"], "hidden": ["K"]}


def population(site, n, seed, reversed_k=False, states=2):
    random = np.random.default_rng([seed, ord(site[0])])
    a, g = random.integers(0, 3, n), random.integers(0, 3, n)
    k = random.random(n) < np.array([0.1, 0.5, 0.9])[2 - a if reversed_k else a]
    y = random.binomial(states - 1, 1 / (1 + np.exp(1.8 - 2.2 * k - 0.7 * g)))
    return pl.DataFrame({"site": site, "A": a, "K": k * 1, "G": g, "Y": y})


def both(n_source=300, n_target=40, seed=0, **options):
    return pl.concat([population("s", n_source, seed, **options), population("t", n_target, seed, True, **options)])


def figures(fit, name="auc"):
    return dict(fit.validation.select("design", name).iter_rows())


def score(row, k_rows, other_rows):
    """P(Y = 1 | the row's A and G) by enumeration, from tables that are counted afresh."""

    def chance(rows, child, parents, values, states):
        usable = [r for r in rows if r[child] is not None and all(r[p] == values[p] for p in parents)]
        return (sum(r[child] == values[child] for r in usable) + 1) / (len(usable) + states)

    joint = np.zeros(2)
    for a, k, g, y in itertools.product(range(3), range(2), range(3), range(2)):
        if row["A"] in (a, None) and row["G"] in (g, None):
            at = {"A": a, "K": k, "G": g, "Y": y}
            rest = (
                chance(other_rows, "A", "", at, 3)
                * chance(other_rows, "G", "", at, 3)
                * chance(other_rows, "Y", "AKG", at, 2)
            )
            joint[y] += rest * chance(k_rows, "K", "A", at, 2)
    return round(joint[1] / joint.sum(), 12)


@pytest.mark.parametrize("design", ["TT", "ST", "TrST"])
def test_subtracting_counts_equals_refitting(design):
    row = pl.int_range(pl.len())
    data = both(60, 22).with_columns(A=pl.when(row % 7 > 0).then("A"), K=pl.when(row % 5 > 0).then("K"))
    fit = rl.transport(DIAGRAM, data, **OPTIONS)
    source, target = (data.filter(site=site).to_dicts() for site in "st")

    def without(i, *gone):
        left = [r for j, r in enumerate(target) if j not in gone]
        return score(target[i], source if design == "ST" else left, left if design == "TT" else source)

    up, down = ([i for i, r in enumerate(target) if r["Y"] == y] for y in (1, 0))
    pairs = [(1 + np.sign(without(i, i, j) - without(j, i, j))) / 2 for i in up for j in down]
    alone = np.array([without(i, i) for i in range(len(target))])
    test = stats.mannwhitneyu(alone[up], alone[down], method="asymptotic")
    found = fit.validation.filter(design=design).row(0, named=True)
    assert (found["auc"], found["loo_auc"], found["loo_p_value"]) == pytest.approx(
        (np.mean(pairs), test.statistic / len(pairs), test.pvalue)
    )
    assert found["brier"] == pytest.approx(np.mean((alone - [r["Y"] for r in target]) ** 2))
    assert found["auc_low"] < found["auc"] < found["auc_high"]


def test_with_shuffled_labels_auc_is_a_half_and_the_papers_figure_is_not():
    data = both(80, 60)
    fits = [rl.transport(DIAGRAM, data.with_columns(pl.col("Y").shuffle(seed)), **OPTIONS) for seed in range(60)]
    assert np.mean([figures(fit)["TT"] for fit in fits]) == pytest.approx(0.5, abs=0.03)
    assert np.mean([figures(fit, "loo_auc")["TT"] for fit in fits]) < 0.47


def test_transport_beats_both_alternatives_under_a_hidden_shift():
    fits = [rl.transport(DIAGRAM, both(2_000, 60, seed), **OPTIONS) for seed in range(20)]
    mean = {design: np.mean([figures(fit)[design] for fit in fits]) for design in ("TT", "ST", "TrST")}
    assert mean["TrST"] > max(mean["TT"], mean["ST"]) + 0.02
    p_values = pl.concat(fit.shifts for fit in fits).group_by("variable").agg(pl.col("p_value").median())
    assert p_values.filter(pl.col("p_value") < 0.1)["variable"].to_list() == ["K"]


def test_sampled_pairs_agree_with_all_pairs(monkeypatch):
    data = both(600, 300, states=3)
    exact = rl.transport(DIAGRAM, data, **OPTIONS)
    monkeypatch.setattr("rowless.solvers.validation.MOST_PAIRS", 500)
    assert figures(rl.transport(DIAGRAM, data, **OPTIONS)) == pytest.approx(figures(exact), abs=0.04)
    assert exact.predict(data).columns == ["Y[0]", "Y[1]", "Y[2]"]
    assert exact.evaluate(data.filter(site="t"))["auc"] == pytest.approx(figures(exact)["TrST"], abs=0.02)


def test_a_confounded_component_comes_from_the_target_whole():
    fit = rl.transport(f"{DIAGRAM}; K <-> G", both(), **OPTIONS)
    assert dict(fit.shifts.select("variable", "taken_from").iter_rows()) == {
        "A": "source",
        "K": "target",
        "G": "target",
        "Y": "source",
    }
    assert fit.network.parents["G"] == ("A", "K")


def test_several_sources_and_a_variable_that_the_target_never_measured():
    source, target = population("s", 400, 0).drop("site"), population("t", 50, 0).drop("site", "G")
    places = {"a": source.head(100), "b": source.tail(300), "t": target}
    fit = rl.transport(DIAGRAM, places, **{**OPTIONS, "site": None})
    assert 'never measured what the tables of "G" and "Y" need' in fit.warnings[0]
    assert fit.network.tables["Y"] == pytest.approx(rl.learn_network(DIAGRAM, source).tables["Y"])
    assert fit.network.tables["K"] == pytest.approx(rl.learn_network("A -> K", target).tables["K"])


def test_levels_keep_their_order_and_a_state_may_be_unseen():
    fit = rl.transport(DIAGRAM, both(), levels={"A": [2, 0, 1, 9]}, **OPTIONS)
    assert fit.network.states["A"] == ("2", "0", "1", "9")
    assert fit.network.posterior("A")["9"] == pytest.approx(1 / 304)


def test_a_test_set_with_one_class_is_explained():
    fit = rl.transport(DIAGRAM, both().with_columns(Y=pl.when(site="t").then(1).otherwise("Y")), **OPTIONS)
    assert figures(fit)["TrST"] is None and any("compares two classes" in warning for warning in fit.warnings)


@pytest.mark.parametrize(
    ("diagram", "options", "message"),
    [
        (f"{DIAGRAM}; Y -> A", {}, "cycle: A -> .* -> A"),
        (DIAGRAM, {"differs": ["k"]}, 'Did you mean "K"'),
        (DIAGRAM, {"target": "u"}, '"u" is not a site'),
        (f"{DIAGRAM}; Z -> Y", {}, '"Z" .* is continuous'),
        (f"{DIAGRAM}; Q -> Y", {}, 'No site has the column "Q"'),
        (DIAGRAM, {"levels": {"A": [0, 1]}}, '"A" .* outside its levels'),
        (DIAGRAM, {"levels": {name: list(range(200)) for name in "AKG"}}, "limit of 1,000,000 cells"),
    ],
)
def test_refusals(diagram, options, message):
    with pytest.raises(rl.RowlessError, match=message):
        rl.transport(diagram, both().with_columns(Z=np.linspace(0, 1, 340)), **{**OPTIONS, **options})


def test_a_frame_is_counted_like_a_file(tmp_path):
    random = np.random.default_rng(3)
    data = both().with_columns(pl.col("G").cast(pl.String), A=pl.col("A") + random.random(340), K=pl.col("K") > 0)
    data = data.with_columns(pl.when(pl.Series(random.random(340) > 0.1)).then(name).alias(name) for name in "AKGY")
    data.write_parquet(tmp_path / "rows.parquet")
    ours, in_sql = (rl.learn_network(DIAGRAM, place, bins={"A": [1, 2]}) for place in (data, tmp_path / "rows.parquet"))
    assert ours.states == in_sql.states
    assert all(ours.table(name).equals(in_sql.table(name)) for name in "AKGY")


def test_the_interval_of_an_overfitted_auc_still_covers_a_half():
    covered = []
    for seed in range(80):
        data = both(n_target=60, seed=seed).with_columns(pl.col("Y").shuffle(seed))
        own = rl.transport(DIAGRAM, data, **OPTIONS).validation.row(by_predicate=pl.col("design") == "TT", named=True)
        covered.append(own["auc_low"] <= 0.5 <= own["auc_high"])
    assert np.mean(covered) >= 0.92
