import json

import msgspec
import numpy as np
import polars as pl
import pytest
import rowless as rl
from make_trial import trial as new_trial
from rowless.exchange.format import questions_path, read_file, write_file
from rowless.questions import AskDerivatives, AskMoments
from support import REFERENCE, assert_same, by_files, by_site, needs_reference, write_study

DATA = new_trial(300, sites=1).drop("site")
ROW = pl.int_range(pl.len())
COX = {"method": "cox", "formula": "Surv(days, died) ~ age + dose"}
NETWORK = {"method": "transport", "formula": "stage -> relapse; sex -> relapse", "target": "home", "outcome": "relapse"}


def linear(formula, **more):
    return {"method": "glm", "formula": formula, **more}


def opened(tmp_path, model):
    study = write_study(tmp_path / "study.toml", ["home", "away"], **model)
    with pytest.raises(rl.Waiting):
        rl.run(study, {"home": DATA}, exchange=tmp_path)
    return study


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (linear("stay ~ 1"), DATA.head(4), "fewer than 5 people"),
        (linear("stay ~ age"), DATA.with_columns(person_id=ROW % 4), "fewer than 5 people"),
        (COX, DATA.with_columns(died=ROW < 4), "fewer than 5 people with an event"),
        (linear("relapse ~ age", family="binomial"), DATA.with_columns(relapse=ROW > 2), '"relapse" has 1 to 4'),
        (linear("stay ~ age + dose + days + years"), DATA.head(14), "more than one for every 3 people"),
        (linear("stay ~ flag"), DATA.with_columns(flag=7 + (ROW < 3)), '"flag" has 1 to 4'),
        (linear("stay ~ flag"), DATA.with_columns(flag=ROW < 12, person_id=ROW // 3), '"flag" has 1 to 4'),
        (
            linear("stay ~ stage", levels={"stage": ["0", "I", "II", "III"]}),
            DATA.with_columns(stage=pl.when(ROW < 2).then(pl.lit("0")).otherwise("stage")),
            r'"stage\[0\]" has 1 to 4',
        ),
        (linear("stay ~ a + b"), DATA.with_columns(a=ROW < 100, b=ROW < 101), "isolates one patient"),
        (
            linear("stay ~ a + b"),
            DATA.with_columns(a=ROW < 99, b=ROW < 102, person_id=ROW // 3),
            "isolates one patient",
        ),
        (
            linear("stay ~ age", weights="w"),
            DATA.with_columns(w=pl.col("years") * (1 + 2e3 * (ROW < 4))),
            "nearly all of the weights",
        ),
        (linear("stay ~ age"), DATA.with_columns(pl.col("stay") + 1e5 * (ROW == 7)), "one patient.s outcome"),
        (NETWORK, DATA.head(60), "cell with 1 to 4"),
    ],
)
def test_each_rule_refuses_and_writes_nothing(tmp_path, model, data, message):
    study = opened(tmp_path, model)
    with pytest.raises(rl.DisclosureError, match=message):
        rl.answer(study, {"away": data}, exchange=tmp_path)
    assert not list(tmp_path.glob("answer*"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"questions": (AskDerivatives(np.array([[0.0, 8.0]])),)}, "nearly all the weight"),
        ({"questions": (AskDerivatives(np.zeros((50, 2))),)}, "50 values"),
        ({"questions": (AskDerivatives(np.zeros((1, 2)), time_power=40),)}, "not one that this study's method asks"),
        ({"questions": (AskMoments(),)}, "not one that this study's method asks"),
        ({"round": 11}, "more than 10 rounds"),
    ],
)
def test_later_questions_are_judged_too(tmp_path, change, message):
    study = opened(tmp_path, COX)
    rl.answer(study, {"away": DATA}, exchange=tmp_path)
    with pytest.raises(rl.Waiting):
        rl.run(study, {"home": DATA}, exchange=tmp_path)
    write_file(path := questions_path(tmp_path, 2), msgspec.structs.replace(read_file(path), **change))
    with pytest.raises(rl.DisclosureError, match=message):
        rl.answer(study, {"away": DATA}, exchange=tmp_path)
    assert len(list(tmp_path.glob("answer*"))) == 1


def test_a_fold_is_judged_like_a_site(tmp_path):
    places = {"home": DATA, "away": DATA.with_columns(died=ROW % 25 == 0)}
    study = write_study(tmp_path / "study.toml", places, **COX | {"method": "coxkl", "external": {"age": 0.03}})
    with pytest.raises(rl.DisclosureError, match="fold .* fewer than 5 people with an event. Use fewer folds"):
        by_files(study, places, tmp_path, ["home"])


def test_only_the_site_sets_the_rules(tmp_path):
    with pytest.raises(rl.StudyError, match='"min_cell_count" is not a key'):
        rl.run(write_study(tmp_path / "study.toml", ["a"], **linear("stay ~ age", min_cell_count=1)), exchange=tmp_path)
    study = opened(tmp_path, linear("stay ~ 1"))
    with pytest.raises(rl.DisclosureError, match="fewer than 11"):
        rl.answer(study, {"away": DATA.head(10)}, exchange=tmp_path, min_cell_count=11)
    assert rl.answer(study, {"away": DATA.head(4)}, exchange=tmp_path, min_cell_count=3).file.min_cell_count == 3


def test_a_site_may_send_rounded_counts_and_the_result_says_so(tmp_path):
    places = {"home": DATA, "away": DATA.head(60)}
    fit, _ = by_files(
        write_study(tmp_path / "study.toml", places, **NETWORK), places, tmp_path, ["home"], round_counts=True
    )
    assert any("rounded to multiples of 5" in warning for warning in fit.warnings)
    assert all(
        cell % 5 == 0 for cell in json.loads((tmp_path / "answer-01-away.json").read_text())["sums"][0]["cells"][0]
    )


def test_no_patients_value_or_small_count_is_in_an_answer(tmp_path):
    data = DATA.with_columns(
        person_id=ROW + 987_654_000,
        days=pl.col("days") + 0.123_456,
        age=pl.when(ROW > 1).then(pl.col("age") + 0.654_321),
    )
    by_files(write_study(tmp_path / "study.toml", ["away"], **COX, diagnostics=True), {"away": data}, tmp_path)
    for text in (path.read_text() for path in tmp_path.glob("answer*")):
        assert not any(mark in text for mark in ("987654", ".123456", ".654321"))
        assert json.loads(text)["counts"][0]["dropped"] == {"age": None}


@pytest.mark.parametrize("seed", range(6))
def test_ordinary_small_studies_pass(tmp_path, seed):
    places = by_site(new_trial(320, seed, sites=4))
    study = write_study(
        tmp_path / "study.toml", places, method="cox", formula="Surv(days, died) ~ age + dose + sex + stage"
    )
    fit, rounds = by_files(study, places, tmp_path)
    assert rounds <= 4
    assert_same(fit, rl.run(study, places), 1e-6)


@pytest.mark.parametrize("name", ["lmm", "glm", "cox", "integrate", "transport"])
def test_the_demo_studies_pass(hospitals, tmp_path, name):
    places, studies = hospitals
    fit, _ = by_files(studies[name], places, tmp_path, ["lakeside"], round_counts=name == "transport")
    assert fit.n == rl.run(studies[name], places).n and fit.attrition["site"].n_unique() == 6


@needs_reference
@pytest.mark.parametrize("name", ["bleeding", "prescriptions"])
def test_the_gibleed_studies_pass(tmp_path, name):
    places = {path.name: path for path in (REFERENCE / "omop" / "gibleed_sites").iterdir()}
    study = tmp_path / "study.toml"
    study.write_text(f"sites = {json.dumps(list(places))}\n" + (REFERENCE / "studies" / f"{name}.toml").read_text())
    fit, rounds = by_files(study, places, tmp_path)
    assert rounds <= 4
    assert_same(fit, rl.run(study, places), 1e-6)
