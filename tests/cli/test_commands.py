import json
import subprocess
import sys

import polars as pl
import pytest
import rowless as rl
import sqlglot
from rowless.cli import main, output
from rowless.queries.dialects import PRINTED
from support import FIXTURES, assert_same, by_site, write_study

TRIAL = FIXTURES / "trial.csv"
LMM = {"method": "lmm", "formula": "stay ~ age + stage + (1 | site)", "levels": {"stage": ["I", "II", "III"]}}


@pytest.fixture
def rowless(capsys):
    def call(*arguments):
        code = main(list(map(str, arguments)))
        return code, *capsys.readouterr()

    return call


def test_the_demo_runs_every_method_and_finds_what_was_planted(rowless, tmp_path):
    code, printed, _ = rowless("demo", "--out", tmp_path)
    results = {path.name: rl.load(path) for path in (tmp_path / "results").iterdir()}
    assert code == 0 and {r.method for r in results.values()} == {
        "lmm",
        "glm",
        "cox",
        "integrate",
        "coxkl",
        "transport",
        "identify",
    }
    assert_same(results["lmm-by-files"], results["lmm"])
    assert (
        results["lmm"]
        .coefficients.filter(term="drug[new]")
        .select(pl.lit(-4).is_between("conf_low", "conf_high"))
        .item()
    )
    assert results["integrate"].sites.sort("weight")["site"][0] == "hillside"
    assert max(map(len, printed.splitlines()[:-1])) <= 80


def test_run_writes_its_files_and_replaces_only_its_own(rowless, tmp_path):
    study, out = write_study(tmp_path / "study.toml", **LMM), tmp_path / "out"
    code, printed, _ = rowless("run", study, "--out", out, TRIAL, "--json")
    assert code == 0 and json.loads(printed) == json.loads((out / "result.json").read_text())
    assert pl.read_csv(out / "coefficients.csv").equals(rl.load(out).coefficients)
    (out / "notes.csv").write_text("mine")
    assert rowless("run", write_study(study, method="glm", formula="stay ~ age"), TRIAL, "--out", out)[0] == 0
    assert {path.name for path in out.iterdir()} == {
        "result.json",
        "report.html",
        "coefficients.csv",
        "sites.csv",
        "characteristics.csv",
        "notes.csv",
    }
    (tmp_path / "sites.csv").write_text("mine")
    assert rowless("run", study, TRIAL, "--out", tmp_path)[0] == 2 and (tmp_path / "sites.csv").read_text() == "mine"


def test_bad_input_is_one_message_and_exit_2(rowless, tmp_path):
    study = write_study(tmp_path / "study.toml", **LMM)
    (tmp_path / "latin.csv").write_text(TRIAL.read_text().replace("s1", "é"), encoding="latin-1")
    cases = {
        ("run", study, tmp_path / "absent.csv"): "No file or folder",
        ("run", study): "no data",
        ("run", tmp_path / "absent.toml", TRIAL): "Cannot read",
        ("run", study, tmp_path / "latin.csv"): '--encoding "latin-1"',
        ("run", write_study(tmp_path / "typo.toml", **LMM, relm=False), TRIAL): 'Did you mean "reml"',
        ("run", write_study(tmp_path / "text.toml", **LMM, reml="false"), TRIAL): "model.reml is wrong",
        ("query", TRIAL, "select nothing from data"): "nothing",
        ("sql", write_study(tmp_path / "cox.toml", method="cox", formula="Surv(days, died) ~ age")): "iterative",
    }
    for arguments, message in cases.items():
        code, printed, error = rowless(*arguments)
        assert (code, printed, error.count("\n")) == (2, "", 1) and message in error


def test_check_shows_the_attrition_even_of_an_empty_cohort(rowless, hospitals, tmp_path):
    places, studies = hospitals
    code, printed, _ = rowless("check", studies["cox"], places["west"], f"N={places['north']}")
    assert code == 0 and "Observed for 365 days before" in printed and "The study is valid" in printed
    assert rowless("check", studies["cox"])[0] == 0
    (tmp_path / "empty.toml").write_text(studies["cox"].read_text().replace("min_age = 30", "min_age = 130"))
    code, printed, error = rowless("check", tmp_path / "empty.toml", places["west"])
    assert code == 2 and "Entries found" in printed and "Aged 130 or more" in error


def test_query(rowless):
    assert rowless("query", TRIAL, "select sex, count(*) as n from trial group by 1 order by 1 limit 1", "--csv")[
        1
    ].startswith("sex,n\nfemale,2")
    assert json.loads(rowless("query", TRIAL, "select count(*) as n from data", "--json")[1]) == [{"n": 480}]


def test_progress_goes_to_standard_error(rowless, tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_PATIENCE", -1)
    study = write_study(tmp_path / "study.toml", method="cox", formula="Surv(days, died) ~ age + dose", penalty="cv")
    assert "fold 3 of 5" in rowless("run", study, TRIAL)[2] and not rowless("run", study, TRIAL, "--quiet")[2]


@pytest.mark.parametrize("dialect", PRINTED)
def test_printed_sql_is_one_select_of_each_dialect(rowless, hospitals, dialect):
    for options in (["lmm"], ["transport"], ["cox", "--rows"]):
        code, printed, _ = rowless(
            "sql", hospitals[1][options[0]], "--dialect", dialect, "--schema", "cdm", *options[1:]
        )
        [tree] = sqlglot.parse(printed, read=dialect)
        assert code == 0 and isinstance(tree, sqlglot.exp.Select) and len(list(tree.find_all(sqlglot.exp.With))) == 1


@pytest.mark.parametrize("name", ["lmm", "transport"])
def test_a_fit_from_printed_aggregates_equals_the_live_one(rowless, hospitals, tmp_path, name):
    places, study = hospitals[0], hospitals[1][name]
    for site, place in places.items():
        (tmp_path / f"{site}.csv").write_text(rowless("query", place, rowless("sql", study)[1], "--csv")[1])
    code, _, error = rowless(
        "run", study, *(f"--aggregates={site}={tmp_path / site}.csv" for site in places), "--out", tmp_path / "out"
    )
    assert code == 0, error
    fit, live = rl.load(tmp_path / "out"), rl.run(study, places)
    assert_same(fit, live) if name == "lmm" else None
    assert name == "lmm" or fit.validation["auc"].to_list() == live.validation["auc"].to_list()


def test_printed_aggregates_carry_their_faults_and_their_study(trial, tmp_path):
    study = write_study(tmp_path / "study.toml", **LMM)
    with pytest.raises(rl.DataError, match='"s1".* outside their levels'):
        rl.run(
            study,
            aggregates=rl.connect(trial.with_columns(pl.col("stage").replace("III", "3"))).query(rl.to_sql(study)),
        )
    sums = rl.connect(trial).query(rl.to_sql(study))
    with pytest.raises(rl.DataError, match="no tables with the aggregates of this study"):
        rl.run(write_study(study, **LMM, weights="w"), aggregates=sums)
    model = {"method": "integrate", "formula": "stay ~ age", "site": "site", "local": "s2"}
    borrowed = rl.run(
        write_study(study, **model), trial.filter(site="s2"), aggregates=rl.connect(trial).query(rl.to_sql(study))
    )
    assert_same(borrowed, rl.run(study, trial))


def test_a_study_by_files_with_each_site_in_its_own_process(trial, tmp_path):
    def call(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "rowless", *arguments, "--exchange", "mail"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )

    places = by_site(trial.filter(pl.col("site") < "s3"))
    study = write_study(tmp_path / "study.toml", places, method="cox", formula="Surv(days, died) ~ age + stage")
    for name, frame in places.items():
        frame.write_csv(tmp_path / f"{name}.csv")
    shown = []
    while (done := call("run", "study.toml", "--out", "out")).returncode == 75:
        shown.append(done.stdout)
        assert len(shown) > 1 or call("answer", "study.toml", "s1=s1.csv", "--min-cell-count", "100").returncode == 3
        assert all("passed these rules" in call("answer", "study.toml", f"{name}={name}.csv").stdout for name in places)
    assert (
        done.returncode == 0
        and len(shown) <= 4
        and 'waiting for "s1" and "s2"' in shown[0]
        and "Provisional" in shown[1]
    )
    assert_same(rl.load(tmp_path / "out"), rl.run(study, places), 1e-6)


def test_help_loads_no_library():
    script = "import sys, rowless.cli; rowless.cli.parser(); print({'numpy', 'polars', 'duckdb'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "set()\n"
    )
