"""A study by files equals the live one, in few rounds, and takes no file that is not its own."""

import json
import shutil

import polars as pl
import pytest
import rowless as rl
from make_trial import trial as new_trial
from support import assert_same, by_files, by_site, write_study

COX = "Surv(days, died) ~ age + dose + sex + stage"
EXTERNAL = {"age": 0.02, "sex[male]": 0.6, "years": 0.1}
STUDIES = {
    "lmm": ({"method": "lmm", "formula": "stay ~ age + dose * stage + (1 + dose | site)", "weights": "w"}, 1),
    "linear": ({"method": "glm", "formula": "stay ~ . - family - entry"}, 1),
    "logistic": ({"method": "glm", "formula": "relapse ~ age + sex * stage", "family": "binomial"}, 4),
    "poisson": ({"method": "glm", "formula": "visits ~ 0 + dose + stage + offset(log(years))", "family": "poisson"}, 4),
    "cox": (
        {
            "method": "cox",
            "formula": "Surv(entry, days, died) ~ age + dose + stage + strata(sex)",
            "weights": "w",
            "diagnostics": True,
        },
        4,
    ),
    "coxkl": ({"method": "coxkl", "formula": COX, "external": EXTERNAL}, 4),
    "coxkl of two": (
        {"method": "coxkl", "formula": COX, "external": [EXTERNAL, "years"], "eta": [[1, 0], [2, 1]], "folds": 3},
        4,
    ),
    "linear integrate": (
        {"method": "integrate", "formula": "stay ~ age + stage", "local": "s1", "site_intercepts": True},
        1,
    ),
    "cox integrate": ({"method": "integrate", "formula": COX, "local": "s1"}, 5),
    "full integrate": (
        {"method": "integrate", "formula": COX, "local": "s1", "search": "full", "leave_out": "martingale"},
        5,
    ),
    "logistic integrate": (
        {
            "method": "integrate",
            "formula": "relapse ~ age + stage",
            "family": "binomial",
            "local": "s1",
            "search": "two-parameter",
        },
        5,
    ),
}


@pytest.fixture(scope="module")
def places():
    """One site lacks the reference level, and another the last."""
    sites = by_site(new_trial(1_500, seed=4, sites=3))
    return sites | {
        "s2": sites["s2"].filter(pl.col("stage") != "I"),
        "s3": sites["s3"].filter(pl.col("stage") != "III"),
    }


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("name", STUDIES)
def test_files_equal_the_live_fit(places, tmp_path, name, mixed):
    model, most = STUDIES[name]
    study = write_study(tmp_path / "study.toml", places, **model)
    live = rl.run(study, places)
    fit, rounds = by_files(study, places, tmp_path / "exchange", ["s1"] * ("local" in model) + ["s2"] * mixed)
    assert rounds <= most and fit.converged and fit.sites["n"].equals(live.sites["n"])
    assert_same(fit, live, 1e-3 if "local" in model else 1e-6)
    for figure in ("loss", "log_likelihood", "null_log_likelihood", "concordance", "eta"):
        if getattr(live, figure, None) is not None:
            assert getattr(fit, figure) == pytest.approx(getattr(live, figure), rel=1e-6)
    for table in ("proportional_hazards", "cross_validation", "comparison"):
        if getattr(live, table, None) is not None:
            keys = [getattr(live, table).columns[0]]
            ours = getattr(fit, table).join(getattr(live, table), on=keys, how="semi")
            assert ours.select(pl.col(pl.Float64)).to_numpy() == pytest.approx(
                getattr(live, table).select(pl.col(pl.Float64)).to_numpy(), rel=1e-4, abs=1e-6
            )


def test_the_source_side_of_transport_takes_one_round(places, tmp_path):
    model = {
        "method": "transport",
        "formula": "stage -> relapse; sex -> relapse",
        "target": "s1",
        "outcome": "relapse",
        "differs": ["stage"],
    }
    study = write_study(tmp_path / "study.toml", places, **model)
    (fit, rounds), live = by_files(study, places, tmp_path / "exchange", ["s1"]), rl.run(study, places)
    assert rounds == 1 and fit.validation.tail(3).equals(live.validation.tail(3)) and fit.shifts.equals(live.shifts)


def test_one_place_may_hold_several_sites(tmp_path):
    data = new_trial(1_200, sites=4)
    places = {"a": data.filter(pl.col("site") < "s3"), "b": data.filter(pl.col("site") >= "s3")}
    study = write_study(tmp_path / "study.toml", places, method="cox", formula=COX, site="site")
    assert_same(by_files(study, places, tmp_path / "exchange")[0], rl.run(study, places), 1e-6)


def test_an_answer_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for n in (600, 30_000):
        places = by_site(new_trial(n, sites=2))
        by_files(write_study(tmp_path / "study.toml", places, method="cox", formula=COX), places, tmp_path / str(n))
        sizes.append(max(path.stat().st_size for path in (tmp_path / str(n)).glob("answer-*")))
    assert sizes[1] < 1.05 * sizes[0]


@pytest.fixture
def begun(places, tmp_path):
    """A Cox study whose first round is answered."""
    study, folder = write_study(tmp_path / "study.toml", places, method="cox", formula=COX), tmp_path / "exchange"
    with pytest.raises(rl.Waiting) as waiting:
        rl.run(study, exchange=folder)
    assert waiting.value.sites == ("s1", "s2", "s3") and not waiting.value.provisional
    for name, place in places.items():
        rl.answer(study, {name: place}, exchange=folder)
    return study, folder


def waiting_of(study, folder, **options):
    with pytest.raises(rl.Waiting) as waiting:
        rl.run(study, exchange=folder, **options)
    return waiting.value


def test_running_twice_changes_nothing_and_shows_the_provisional_estimate(begun, places):
    study, folder = begun
    first = waiting_of(study, folder)
    assert first.provisional["dose"] == pytest.approx(rl.run(study, places).coefficients["estimate"][1], abs=0.002)
    rl.answer(study, {"s1": places["s1"]}, exchange=folder)
    files = {path: path.read_bytes() for path in folder.iterdir()}
    (folder / ".killed.part").write_text('{"rowless": "ans')
    answered = rl.answer(study, {"s1": places["s1"]}, exchange=folder)
    assert (waiting_of(study, folder).round, waiting_of(study, folder).sites) == (2, ("s2", "s3"))
    assert files == {path: path.read_bytes() for path in folder.glob("[!.]*")}
    assert "the log-likelihood and its derivatives" in repr(answered) and "no patient isolated" in repr(answered)


def test_a_site_can_be_dropped_midway(begun, places):
    study, folder = begun
    for _ in range(8):
        try:
            fit = rl.run(study, exchange=folder, drop=["s3"] if (folder / "answer-02-s2.json").exists() else [])
            break
        except rl.Waiting:
            for name in ("s1", "s2"):
                rl.answer(study, {name: places[name]}, exchange=folder)
    assert_same(fit, rl.run(study, {name: places[name] for name in ("s1", "s2")}), 1e-6)
    assert '"s3" was dropped' in fit.warnings[0]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:400]), "truncated"),
        (lambda path: path.write_text(path.read_text().replace('"n": ', '"n": 1', 1)), "edited"),
        (lambda path: path.write_text(path.read_text().replace('"format": 1', '"format": 2')), "newer"),
        (lambda path: shutil.copy(path, path.with_name("from the mail.json")), "two files"),
    ],
)
def test_a_damaged_file_is_named(begun, damage, message):
    study, folder = begun
    damage(folder / "answer-01-s2.json")
    with pytest.raises(rl.ExchangeError, match=f"answer-01-s2.json.*{message}"):
        rl.run(study, exchange=folder)


def test_a_file_that_was_only_renamed_or_laid_out_anew_is_fine(begun):
    study, folder = begun
    (folder / "reply (1).json").write_text(
        "\ufeff" + json.dumps(json.loads((folder / "answer-01-s2.json").read_text()), indent=4), newline="\r\n"
    )
    (folder / "answer-01-s2.json").unlink()
    assert waiting_of(study, folder).round == 2


def test_files_of_another_study_site_or_round_are_named(begun, places, tmp_path):
    study, folder = begun
    with pytest.raises(rl.ExchangeError, match="another study"):
        rl.run(write_study(tmp_path / "other.toml", places, method="cox", formula=COX, ties="breslow"), exchange=folder)
    with pytest.raises(rl.ExchangeError, match='comes from "s3"'):
        rl.run(write_study(tmp_path / "fewer.toml", ["s1", "s2"], method="cox", formula=COX), exchange=folder)
    waiting_of(study, folder)
    rl.answer(study, {"s1": places["s1"]}, exchange=folder)
    (folder / "questions-02.json").unlink()
    with pytest.raises(rl.ExchangeError, match="old round"):
        rl.run(study, exchange=folder)


def test_data_that_changed_between_rounds_is_caught_on_both_sides(begun, places, tmp_path):
    study, folder = begun
    waiting_of(study, folder)
    changed = places["s1"].with_columns(days=pl.col("days").reverse())
    with pytest.raises(rl.ExchangeError, match="has changed"):
        rl.answer(study, {"s1": changed}, exchange=folder)
    (tmp_path / "mail").mkdir()
    shutil.copy(folder / "questions-02.json", tmp_path / "mail")
    shutil.copy(rl.answer(study, {"s1": changed}, exchange=tmp_path / "mail").path, folder)
    with pytest.raises(rl.ExchangeError, match='"s1" changed'):
        rl.run(study, exchange=folder)
    rl.answer(study, {"s2": places["s2"].sample(fraction=1, shuffle=True, seed=0)}, exchange=folder)


def test_a_site_name_cannot_steer_a_file(places, tmp_path):
    named = dict(zip(["../../up", "A/b", "a/B"], places.values()))
    fit, _ = by_files(
        write_study(tmp_path / "study.toml", named, method="glm", formula="stay ~ age"), named, tmp_path / "in" / "here"
    )
    assert len(fit.sites) == 3 and {path.parent for path in tmp_path.rglob("*.json")} == {tmp_path / "in" / "here"}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"method": "cox", "formula": COX, "penalty": 0.1}, "thousands of rounds"),
        ({"method": "coxkl", "formula": COX, "external": ["years", "w"]}, "List the candidates"),
        ({"method": "integrate", "formula": COX, "local": "s1"}, "cannot answer by files"),
    ],
)
def test_what_files_cannot_do_is_refused_before_round_one(tmp_path, model, message):
    with pytest.raises(rl.StudyError, match=message):
        rl.run(write_study(tmp_path / "study.toml", ["s1", "s2"], **model), exchange=tmp_path / "exchange")
    assert not (tmp_path / "exchange").exists()
