import dataclasses
import io
import json
import re
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
import rowless as rl
from make_trial import trial as new_trial
from rowless.results.storage import to_csv
from support import FIXTURES, write_study

COX = "Surv(days, died) ~ age + dose + stage"
FITS = {
    "lmm": lambda d: rl.lmm("stay ~ age + stage + (1 + dose | site)", d),
    "lmm with site variances": lambda d: rl.lmm("stay ~ (1 | site)", d, site_variances=True),
    "glm": lambda d: rl.glm("relapse ~ age + stage", d, site="site", family="binomial"),
    "cox": lambda d: rl.cox(f"{COX} + strata(sex)", d, site="site", diagnostics=True),
    "lasso": lambda d: rl.cox(COX, d, penalty="cv"),
    "empty lasso": lambda d: rl.cox(COX, d, penalty=9),
    "integrate": lambda d: rl.integrate(COX, d, site="site", local=d["site"][0], search="two-parameter"),
    "linear integrate": lambda d: rl.integrate("stay ~ age + stage", d, site="site", local=d["site"][0]),
    "coxkl": lambda d: rl.coxkl(COX, d, site="site", external={"age": 0.03}),
    "coxkl lasso": lambda d: rl.coxkl(
        COX, d, external=["years", {"age": 0.03}], eta=[[0, 0], [1, 2]], penalty=[0.1, 0.01]
    ),
    "transport": lambda d: rl.transport(
        "age -> relapse; stage -> relapse; age <-> stage",
        d,
        site="site",
        target=d["site"][0],
        outcome="relapse",
        differs=["age"],
        bins={"age": [62]},
    ),
}
HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    "$\\broken{$ & co",
    "\x1b[31m[bold]red",
    "A very long name of a teaching hospital " * 4,
    "北京",
]


@pytest.fixture(scope="module")
def data():
    return new_trial(1_500, sites=3)


@pytest.mark.parametrize("name", FITS)
def test_a_result_comes_back_whole(data, tmp_path, name):
    fit = FITS[name](data)
    again = rl.load(fit.save(tmp_path / "result.json"))
    assert again.to_dict() == fit.to_dict() == json.loads(json.dumps(fit.to_dict(), allow_nan=False))
    assert again.summary() == fit.summary() and again.plot_kinds() == fit.plot_kinds()
    assert again.predict(data).equals(fit.predict(data)) and again.evaluate(data)["n"] == len(data)
    assert all(fit.to_dict()[table] == frame.to_dicts() for table, frame in fit.tables().items())
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.n = 0


class Elements(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href", "xlink:href")]

    def handle_data(self, text):
        self.text += text


@pytest.mark.parametrize("name", FITS)
def test_users_text_stays_text_in_every_form(tmp_path, name):
    names, stages = dict(zip([f"s{k + 1}" for k in range(6)], HOSTILE)), dict(zip(["I", "II", "III"], HOSTILE))
    fit = FITS[name](new_trial(600).with_columns(pl.col("site").replace(names), pl.col("stage").replace(stages)))
    page = Elements(fit.report(tmp_path / "report.html").read_text())
    assert "script" not in page.tags | Elements(fit._repr_html_()).tags and "svg" in page.tags
    assert all(link.startswith("#") for link in page.links)
    assert HOSTILE[0] in page.text or len(fit.sites) == 1
    assert "\x1b" not in fit.summary() and max(map(len, fit.summary().splitlines())) <= 80
    for table in fit.tables().values():
        cells = pl.read_csv(io.StringIO(to_csv(table)), infer_schema=False).select(
            c for c, t in table.schema.items() if t == pl.String
        )
        assert not any(cell and cell[0] in "=+-@" for row in cells.rows() for cell in row)


def test_plots_have_named_kinds_and_take_five_hundred_sites():
    fit = rl.lmm("stay ~ age + (1 + dose | site)", new_trial(5_000, sites=500))
    figure = fit.plot("sites")
    assert (
        figure.get_size_inches()[1] < 8
        and [len(axes.lines[0].get_xdata()) for axes in figure.axes] == [len(fit.sites) - len(fit.withheld_sites())] * 2
    )
    assert fit.plot().axes[0].lines[0].get_xdata() == pytest.approx(fit.coefficients["estimate"][1])
    with pytest.raises(rl.StudyError, match='"forest" or "sites"'):
        fit.plot("roc")


def saved(fit, tmp_path):
    return json.loads(fit.save(tmp_path / "result.json").read_text())


def test_small_counts_are_masked_also_against_subtraction(trial, tmp_path):
    row = pl.int_range(pl.len())
    data = trial.with_columns(
        site=pl.when(row < 2).then(pl.lit("tiny")).otherwise("site"),
        age=pl.when(row < 477).then("age"),
        rare=(row % 100 == 5) | (row > 400),
    )
    fit = rl.lmm("stay ~ age + rare + (1 | site)", data)
    content = saved(fit, tmp_path)
    assert fit.sites.filter(site="tiny")["n"][0] == 2 and fit.dropped["rows"][0] == 3
    shown = [site["n"] for site in content["sites"] if site["n"]]
    assert len(shown) == 5 and content["n"] - sum(shown) > 50 and content["dropped"][0]["rows"] is None
    assert "age missing (fewer than 5)" in content["warnings"][0]
    assert [row["estimate"] for row in content["random_effects"] if row["site"] == "tiny"] == [None]
    hidden = {(row["site"], row["term"]) for row in content["characteristics"] if row["mean"] is None}
    # s1 is the next smallest site, whose means would give those of the tiny one back.
    assert {("tiny", "stay"), ("s1", "stay"), ("s2", "rare")} <= hidden and ("s2", "age") not in hidden
    assert saved(rl.load(tmp_path / "result.json"), tmp_path) == content


def test_no_two_counts_of_the_attrition_differ_by_a_few(hospitals, tmp_path):
    places, studies = hospitals
    fit = rl.run(studies["cox"], places)
    assert fit.attrition["dropped"].is_between(1, 4).any()
    content = saved(fit, tmp_path)
    for site in content["sites"]:
        counts = [
            row[key]
            for row in content["attrition"]
            if row["site"] == site["site"]
            for key in ("n", "people")
            if row[key]
        ] + [site["n"]]
        assert len(counts) > 4 and not any(0 < a - b < 5 for a in counts for b in counts)


@pytest.mark.parametrize("seed", range(5))
def test_a_saved_baseline_has_steps_of_five_events_on_round_times(tmp_path, seed):
    data = new_trial(400, seed).with_columns(pl.col("days") + (pl.col("dose") / 17 if seed % 2 else 0))
    fit = rl.cox(f"{COX} + strata(sex)", data, site="site")
    steps = pl.DataFrame(saved(fit, tmp_path)["baseline_hazard"]).filter(pl.col("events").is_not_null())
    for (site, stratum), curve in steps.partition_by("site", "stratum", as_dict=True).items():
        events = data.filter(site=site, sex=stratum.removeprefix("sex="), died=1)["days"]
        assert np.diff([(events <= time).sum() for time in curve["time"]]).min() >= 5
        assert all(re.fullmatch(r"\d+\.\d\d?", str(time)) for time in curve["time"])
    exact, stepped = (each.predict(data, times=15)["survival_15"] for each in (fit, rl.load(tmp_path / "result.json")))
    assert 0 < (exact - stepped).abs().mean() < 0.06


def test_a_saved_network_does_not_give_small_cells_back(trial, tmp_path):
    fit = FITS["transport"](trial.head(110))
    assert any("rounds those" in warning for warning in fit.warnings)
    table = rl.load(fit.save(tmp_path / "result.json")).network.tables["relapse"]
    odds = {(a + 1) / (b + 1) for a in (0, *range(5, 30)) for b in (0, *range(5, 30))}
    assert all(any(abs(row[0] / row[1] - each) < 1e-9 for each in odds) for row in table.reshape(-1, 2))
    assert not np.allclose(table, fit.network.tables["relapse"])


def test_a_file_that_is_no_result_is_refused(tmp_path):
    for text, message in (
        ("[1]", "not a whole"),
        ('{"format": 1, "method": "lmm"}', "not a whole"),
        ('{"format": 2}', "newer"),
    ):
        (tmp_path / "result.json").write_text(text)
        with pytest.raises(rl.StudyError, match=message):
            rl.load(tmp_path / "result.json")


@pytest.mark.parametrize("path", sorted((FIXTURES / "format-1").glob("results/*.json")), ids=lambda path: path.stem)
def test_results_stored_in_format_1_open_whole(path, trial):
    result, stored = rl.load(path), json.loads(path.read_text())
    assert {key: result.to_dict()[key] for key in stored} == stored and result.summary()
    assert result.method == "identify" or result.predict(trial).null_count().sum_horizontal().item() == 0


def test_an_exchange_stored_in_format_1_still_finishes(trial, tmp_path):
    folder = FIXTURES / "format-1" / "exchange"
    fit, live = (
        rl.run(folder / "study.toml", exchange=folder),
        rl.run(
            write_study(tmp_path / "live.toml", method="cox", formula=COX, site="site"),
            trial.filter(pl.col("site") < "s3"),
        ),
    )
    assert fit.coefficients["estimate"].to_list() == pytest.approx(live.coefficients["estimate"].to_list(), abs=1e-8)


def test_a_lone_patients_site_effect_does_not_follow_from_the_others(trial, tmp_path):
    data = pl.concat([trial, trial.head(1).with_columns(site=pl.lit("tiny"))])
    saved = rl.load(rl.lmm("stay ~ (1 | site)", data).save(tmp_path / "fit.json"))
    hidden = set(saved.random_effects.filter(pl.col("estimate").is_null())["site"])
    assert len(hidden) == 2 and "tiny" in hidden
    assert set(saved.characteristics.filter(pl.col("mean").is_null())["site"]) == hidden


@pytest.mark.parametrize("level", ["rare", "A first"])
def test_the_coefficient_of_one_patient_is_neither_shown_nor_saved(level, trial, tmp_path):
    data = pl.concat([trial, trial.head(1).with_columns(stage=pl.lit(level), stay=33.333)])
    for fit in (
        rl.glm("stay ~ stage", data),
        rl.lmm("stay ~ 0 + stage + (1 | site)", data),
        rl.integrate("stay ~ stage", data, site="site", local="s1"),
    ):
        saved = rl.load(fit.save(tmp_path / "fit.json"))
        assert fit.predict(data)["prediction"].null_count() == 0
        ours, loaded = (result.predict(data)["prediction"] for result in (fit, saved))
        assert loaded[-1] is None and (ours - loaded).abs().fill_null(0).max() < 1e-9
        assert level != "rare" or loaded.null_count() == 1
        assert "rests on one patient" in fit.summary() and fit.report(tmp_path / "report.html")
