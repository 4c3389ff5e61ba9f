"""The two ways of taking sums agree with each other, and the derivatives with finite differences."""

import numpy as np
import pytest
from make_trial import trial as new_trial
from rowless.questions import AskDerivatives, AskMeat
from rowless.sites import sql_sums
from rowless.sites.network import Plan, open_network
from rowless.study.model import Model

MODELS = {
    "efron": Model(
        family="cox",
        formula="Surv(entry, days, died) ~ age + dose + stage + strata(sex) + offset(w)",
        site="site",
        weights="w",
        cluster="family",
    ),
    "breslow": Model(family="cox", formula="Surv(days, died) ~ age + dose * sex", site="site", ties="breslow"),
    "binomial": Model(family="binomial", formula="relapse ~ age + dose + stage", site="site", weights="w"),
    "poisson": Model(family="poisson", formula="visits ~ age + dose * sex + offset(log(years))", site="site"),
    "gaussian": Model(family="gaussian", formula="stay ~ age + dose * sex + offset(years)", site="site", weights="w"),
}


@pytest.fixture(params=["SQL", "streamed", "split"])
def ways(request, monkeypatch, name):
    monkeypatch.setattr(sql_sums, "STREAMED_FROM", 1 if request.param == "streamed" else 1_000)
    with open_network(new_trial(300), Plan(MODELS[name])) as network:
        [place] = network.live
        if request.param == "split":
            monkeypatch.setattr(place.door.database, "most_columns", 7)
        yield place.resident, sql_sums.SqlSums(place.door, place.rows, place.census)


def assert_equal_sums(first, second):
    for field in first.__struct_fields__:
        if isinstance(wanted := getattr(first, field), np.ndarray):
            assert getattr(second, field) == pytest.approx(wanted, rel=1e-9, abs=1e-9), field


@pytest.mark.parametrize("name", MODELS)
def test_sql_and_memory_take_the_same_sums(name, ways):
    memory, sql = ways
    if name == "gaussian":
        assert_equal_sums(memory.moments(), sql.moments())
        return
    assert_equal_sums(memory.spread(), sql.spread())
    cox = MODELS[name].family == "cox"
    at = np.random.default_rng(0).normal(0, 0.05, (2, 4 + (not cox)))
    shared = {} if cox else {"centre": (55.0, 4.0, 0.5, 0.5)}
    details = [{"order": 0}, {"order": 1}, {}, {"sites": ("s5", "s2")}]
    for detail in details + [{"time_power": 1, "time_centre": 20.0}, {"time_power": 2}, {"martingale": True}] * cox:
        question = AskDerivatives(at, **shared, **detail)
        assert_equal_sums(memory.derivatives(question), sql.derivatives(question))
    if cox:
        assert_equal_sums(memory.meat(AskMeat(at[:1])), sql.meat(AskMeat(at[:1])))


@pytest.mark.parametrize("name", [name for name in MODELS if name != "gaussian"])
def test_derivatives_match_finite_differences(name):
    cox = MODELS[name].family == "cox"
    at, centre = np.random.default_rng(1).normal(0, 0.05, 4 + (not cox)), () if cox else (55.0, 4.0, 0.5, 0.5)
    with open_network(new_trial(300), Plan(MODELS[name])) as network:
        here, ahead, behind = (
            network.ask(AskDerivatives(at + step * np.eye(len(at)), 2, centre)) for step in (0, 1e-6, -1e-6)
        )
    assert (ahead.log_likelihood - behind.log_likelihood) / 2e-6 == pytest.approx(here.score[0], rel=1e-6, abs=1e-6)
    assert (behind.score - ahead.score) / 2e-6 == pytest.approx(here.information[0], rel=1e-6, abs=1e-5)
