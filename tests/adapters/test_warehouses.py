"""One suite of every method, on DuckDB, PostgreSQL and Spark."""

import signal
import sqlite3
import subprocess
import sys
import time

import duckdb
import polars as pl
import pytest
import rowless as rl
from servers import PASSWORD, load_postgres
from support import REFERENCE, assert_same, by_files, needs_reference, write_study

COX = "Surv(days, died) ~ age + dose + sex"
METHODS = {
    "lmm": lambda d: rl.lmm("stay ~ log(age) + dose * sex + (1 + dose | site)", d, weights="w"),
    "linear": lambda d: rl.glm("stay ~ I(age / 7) + I(dose^1.5) + stage", d, site="site", bins={"dose": [3, 5.5]}),
    "logistic": lambda d: rl.glm("relapse ~ age + I(visits > 2) + stage", d, site="site", family="binomial"),
    "poisson": lambda d: rl.glm("visits ~ age + offset(log(years))", d, site="site", family="poisson", weights="w"),
    "cox": lambda d: rl.cox(
        "Surv(entry, days, died) ~ age + dose + strata(sex)",
        d,
        site="site",
        weights="w",
        cluster="family",
        diagnostics=True,
    ),
    "breslow": lambda d: rl.cox("Surv(I(age + days / 7 - age), died) ~ age + stage", d, ties="breslow"),
    "linear integrate": lambda d: rl.integrate("stay ~ age + dose", d, site="site", local="s1"),
    "cox integrate": lambda d: rl.integrate(COX, d, site="site", local="s1"),
    "coxkl": lambda d: rl.coxkl(COX, d, site="site", external={"age": 0.03}),
}
ODD = ["it's", 'a "b"; --', "back\\slash\\", "${spark.app.name}", "50% :x ?"]


@pytest.fixture(params=["duckdb", "postgres", "spark"])
def load(request, tmp_path):
    """Puts tables into a schema of one engine, and gives a Source for it."""

    def into_duckdb(tables):
        with duckdb.connect(tmp_path / "db.duckdb") as connection:
            connection.execute("CREATE SCHEMA cdm")
            for k, name in enumerate(tables):
                connection.execute(f"""CREATE TABLE cdm."{name.replace('"', '""')}" AS FROM '{tmp_path}/{k}.parquet'""")
        return rl.connect(tmp_path / "db.duckdb", schema="cdm")

    def into_postgres(tables):
        url, connection = request.getfixturevalue("postgres")
        for name, frame in tables.items():
            load_postgres(connection, "cdm", name, frame)
        return rl.connect(url, schema="cdm")

    def into_spark(tables):
        session = request.getfixturevalue("spark")
        for k, name in enumerate(tables):
            session.read.parquet(str(tmp_path / f"{k}.parquet")).createOrReplaceTempView(f"`{name}`")
        return rl.connect(session)

    def into_engine(tables):
        for k, frame in enumerate(tables.values()):
            frame.write_parquet(tmp_path / f"{k}.parquet")
        source = {"duckdb": into_duckdb, "postgres": into_postgres, "spark": into_spark}[request.param](tables)
        request.addfinalizer(source.close)
        return source

    return into_engine


def tables_of(folder):
    return {path.stem: pl.read_parquet(path) for path in folder.glob("*.parquet")}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_agrees_across_engines(trial, load, method):
    data = trial.with_columns(dose=pl.when(pl.col("age") != 50).then("dose").otherwise(float("nan")))
    fit, wanted = METHODS[method](load({"trial": data}).table("trial")), METHODS[method](data)
    assert_same(fit, wanted, 1e-8)
    assert fit.log_likelihood == pytest.approx(wanted.log_likelihood, rel=1e-10) and fit.warnings == wanted.warnings
    if getattr(wanted, "baseline_hazard", None) is not None:
        assert fit.baseline_hazard["cumulative_hazard"].to_numpy() == pytest.approx(
            wanted.baseline_hazard["cumulative_hazard"].to_numpy(), rel=1e-8
        )


def test_transport_and_the_lasso_agree_across_engines(trial, load):
    source = load({"trial": trial}).table("trial")
    options = {"site": "site", "target": "s1", "outcome": "relapse", "differs": ["age"], "bins": {"age": [60]}}
    ours, wanted = (rl.transport("age -> relapse; stage -> relapse", data, **options) for data in (source, trial))
    assert ours.validation.equals(wanted.validation)
    ours, wanted = (rl.cox(COX, data, penalty=0.05).coefficients["estimate"].to_numpy() for data in (source, trial))
    assert ours == pytest.approx(wanted, abs=1e-9)


def test_odd_names_stay_names_and_levels_stay_text(trial, load):
    data = trial.select(
        "stay",
        "days",
        "died",
        pl.col("age").alias('a "b"; c'),
        site=pl.Series(ODD * 96),
        kind=pl.Series(ODD * 96).shuffle(1),
    )
    source = load({"my; 'table'": data}).table("my; 'table'")
    assert_same(
        rl.lmm('stay ~ `a "b"; c` + kind + (1 | site)', source), rl.lmm('stay ~ `a "b"; c` + kind + (1 | site)', data)
    )
    ours, wanted = (rl.integrate("stay ~ kind", each, site="site", local=ODD[2]) for each in (source, data))
    assert_same(ours, wanted)


def test_dates_and_booleans_are_numbers(trial, load):
    data = trial.with_columns(day=(pl.col("age") * 100).cast(pl.Int32).cast(pl.Date), flag=pl.col("died") == 1)
    fit = rl.glm("stay ~ day + flag", load({"trial": data}).table("trial"))
    assert fit.coefficients["estimate"].to_numpy() == pytest.approx(
        rl.glm("stay ~ I(age * 100) + died", trial).coefficients["estimate"].to_numpy()
    )


def test_a_study_and_its_printed_sql_agree_across_engines(hospitals, load, tmp_path):
    places, studies = hospitals
    source = load(tables_of(places["west"]))
    study = tmp_path / "study.toml"
    study.write_text(
        studies["lmm"]
        .read_text()
        .replace("(1 + drug | site)", "(1 | ward)")
        .replace("[model]", 'ward = { kind = "care_site" }\n[model]')
    )
    wanted = rl.run(study, places["west"])
    assert_same(rl.run(study, source), wanted)
    printed = rl.to_sql(study, dialect=source.database.dialect, schema=source.schemas.cdm)
    assert_same(rl.run(study, aggregates=source.query(printed)), wanted)


@needs_reference
def test_the_edge_cases_and_atlas_give_the_same_cohort_on_every_engine(load, hospitals):
    edges, study = REFERENCE / "omop" / "edges", REFERENCE / "studies" / "edges.toml"
    with rl.connect(edges) as folder:
        tables = {path.stem: folder.table(path.stem).collect() for path in edges.glob("*.csv")}
    ours, wanted = rl.cohort(study, load(tables)), rl.cohort(study, edges)
    assert (
        ours.collect().with_columns(pl.col(pl.Float64).round(9)).rows()
        == wanted.collect().with_columns(pl.col(pl.Float64).round(9)).rows()
    )
    assert ours.attrition.equals(wanted.attrition)


def gibleed(*names):
    with rl.connect(REFERENCE / "omop" / "gibleed") as folder:
        return {
            name: folder.table(name)
            .collect()
            .select(pl.selectors.ends_with("_ID", "_DATE", "BIRTH", "COUNT", "DAYS", "REASON", "SUPPLY"))
            .rename(str.lower)
            for name in names
        }


@needs_reference
def test_an_atlas_cohort_runs_on_every_engine(load):
    source = load(gibleed("person", "observation_period", "drug_era", "concept"))
    assert len(rl.cohort(REFERENCE / "studies" / "atlas" / "celecoxib.toml", source).collect()) == 1_800


@needs_reference
def test_gibleed_in_a_read_only_session(postgres):
    url, connection = postgres
    for name, frame in gibleed(
        "person", "observation_period", "drug_exposure", "condition_occurrence", "concept_ancestor"
    ).items():
        load_postgres(connection, "vocabulary" if "concept" in name else "cdm", name, frame)
    connection.execute("CREATE TABLE cdm.death (person_id bigint, death_date date)")
    study = REFERENCE / "studies" / "bleeding.toml"
    with rl.connect(
        f"{url}?options=-c%20default_transaction_read_only%3Don", schema="cdm", vocabulary_schema="vocabulary"
    ) as source:
        assert_same(rl.run(study, source), rl.run(study, REFERENCE / "omop" / "gibleed"))


def test_a_spark_frame_is_data_and_leaves_no_view_behind(trial, spark, tmp_path):
    trial.write_parquet(tmp_path / "trial.parquet")
    before = spark.sql("SHOW TABLES").count()
    assert_same(rl.cox(COX, spark.read.parquet(str(tmp_path / "trial.parquet"))), rl.cox(COX, trial))
    assert spark.sql("SHOW TABLES").count() == before


def test_any_db_api_connection_with_a_dialect(trial):
    with sqlite3.connect(":memory:") as connection:
        connection.execute(f"CREATE TABLE trial ({', '.join(trial.columns)})")
        connection.executemany(f"INSERT INTO trial VALUES ({', '.join('?' * trial.width)})", trial.rows())
        with pytest.raises(rl.StudyError, match="dialect="):
            rl.connect(connection)
        source = rl.connect(connection, dialect="sqlite").table("trial")
        for method in ("lmm", "poisson", "cox"):
            assert_same(METHODS[method](source), METHODS[method](trial))


@pytest.fixture
def loaded(postgres, trial):
    load_postgres(postgres[1], "public", "trial", trial)
    return postgres


def test_a_design_past_the_column_limit_is_split(loaded, trial):
    formula, data = "stay ~ factor(age) + sex * stage + factor(visits) * dose", rl.connect(loaded[0]).table("trial")
    fit = rl.glm(formula, data)
    assert len(fit.design.columns) > 60
    assert_same(fit, rl.glm(formula, trial), 1e-7)


def test_select_rights_suffice_and_a_missing_right_is_named(loaded, trial):
    url, connection = loaded
    role = f"r{url[-12:]}"
    connection.execute(
        f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; REVOKE ALL ON DATABASE {url.rpartition('/')[2]} FROM PUBLIC"
    )
    connection.execute(f"GRANT CONNECT ON DATABASE {url.rpartition('/')[2]} TO {role}")
    with rl.connect(url.replace("owner", role)) as source:
        with pytest.raises(rl.DataError, match="permission denied for table trial.*SELECT"):
            rl.cox(COX, source)
        connection.execute(f"GRANT SELECT ON trial TO {role}")
        assert_same(rl.cox(COX, source, site="site"), rl.cox(COX, trial, site="site"))


def test_scratch_tables_go_after_a_failure_too(hospitals, postgres, tmp_path):
    url, connection = postgres
    for name, frame in tables_of(hospitals[0]["lakeside"]).items():
        load_postgres(connection, "cdm", name, frame)
    connection.execute("CREATE SCHEMA scratch")
    study = tmp_path / "study.toml"
    study.write_text(hospitals[1]["cox"].read_text().replace("stroke_days, stroke_event", "stroke_days, age"))
    for options in ({}, {"scratch_schema": "scratch"}):
        with rl.connect(url, schema="cdm", **options) as source:
            fit = rl.run(hospitals[1]["cox"], source)
            assert (
                sum("drug_exposure" in sql for sql in fit.provenance.sql.values()) == 2
            )  # the cohort, and the check of its concepts
            with pytest.raises(rl.DataError, match="must be 0 or 1"):
                rl.run(study, source)
            assert connection.execute("SELECT count(*) FROM pg_class WHERE relname LIKE 'rowless%'").fetchone() == (0,)


def test_no_message_holds_the_password(loaded):
    url, connection = loaded
    wrong = {
        url.replace(PASSWORD, f"{PASSWORD}x"): "password authentication failed",
        f"{url}x": "does not exist",
        f"{url}?{PASSWORD}": "malformed",
    }
    for place, message in wrong.items():
        with pytest.raises(rl.DataError, match=message) as refusal:
            rl.connect(place)
        assert PASSWORD not in str(refusal.value)
    with pytest.raises(rl.DataError, match='no table "trial" in the schema "nowhere"'):
        rl.connect(url, schema="nowhere").table("trial")
    source = rl.connect(url).table("trial")
    assert PASSWORD not in repr(source) + str(rl.glm("stay ~ age", source).to_dict())
    connection.execute(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() AND pid <> "
        "pg_backend_pid()"
    )
    with pytest.raises(rl.DataError, match="while .*connection to PostgreSQL was lost"):
        rl.glm("stay ~ age", source)


def test_the_users_open_transaction_is_left_as_it_was(loaded):
    _, connection = loaded
    with connection.transaction(force_rollback=True):
        connection.execute("DELETE FROM trial WHERE site = 's1'")
        assert len(rl.cox(COX, connection, site="site").sites) == 5
        connection.execute("DELETE FROM trial")
    assert connection.execute("SELECT count(*) FROM trial").fetchone() == (480,)


def test_separate_servers_work_at_the_same_time_and_may_answer_by_files(loaded, trial, tmp_path):
    url, connection = loaded
    # Each reading waits until it sees the other one running, and fails if it never does.
    connection.execute(
        """CREATE FUNCTION meet() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_advisory_lock_shared(1);
        FOR i IN 1..500 LOOP
            IF (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory') > 1 THEN RETURN true; END IF;
            PERFORM pg_sleep(0.01);
        END LOOP; RAISE 'alone'; END $$; CREATE VIEW met AS SELECT * FROM trial WHERE (SELECT meet())"""
    )
    assert rl.glm("stay ~ age", {name: rl.connect(url).table("met") for name in "ab"}).n == 960
    places = {"a": rl.connect(url).table("trial"), "b": trial}
    study = write_study(tmp_path / "study.toml", places, method="cox", formula=COX)
    assert_same(by_files(study, places, tmp_path)[0], rl.run(study, places), 1e-6)


def test_ctrl_c_cancels_the_running_query(loaded):
    url, connection = loaded
    command = subprocess.Popen(
        [sys.executable, "-m", "rowless", "query", url, "SELECT pg_sleep(60)"], stderr=subprocess.PIPE, text=True
    )

    def sleeping():
        return connection.execute("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'").fetchone()[0]

    for _ in range(300):
        if sleeping():
            break
        time.sleep(0.05)
    assert sleeping()
    command.send_signal(signal.SIGINT)
    assert command.wait(20) == 130 and not sleeping()


@pytest.mark.parametrize("load", ["duckdb", "postgres"], indirect=True)
def test_into_replaces_one_studys_rows_in_one_transaction(load, trial, tmp_path):
    source = load({"trial": trial, "rowless_tests": pl.DataFrame({"study": ["other"], "df": [1]})}).table("trial")
    first = write_study(tmp_path / "first.toml", method="lmm", formula="stay ~ age + (1 | site)")
    rl.run(write_study(tmp_path / "second's.toml", method="glm", formula="stay ~ age"), source, into="cdm")
    rl.run(first, source, into="cdm")
    fit = rl.run(write_study(first, method="cox", formula=COX), source, into="cdm")
    counts = "SELECT study, count(*) AS n FROM rowless_coefficients GROUP BY study ORDER BY study"
    assert source.query(counts).rows() == [("first", 3), ("second's", 2)]
    assert source.query("SELECT * FROM rowless_random_effects").is_empty()
    assert (
        source.query("SELECT estimate FROM rowless_coefficients WHERE term = 'dose'").item()
        == fit.coefficients["estimate"][1]
    )
    with pytest.raises(rl.DataError, match='writing the results into "nowhere"'):
        rl.run(first, source, into="nowhere")
    assert source.query("SELECT count(*) FROM rowless_tests WHERE study = 'other'").item() == 1


def test_a_failed_write_leaves_the_earlier_rows(trial, tmp_path):
    trial.write_parquet(tmp_path / "trial.parquet")
    connection = duckdb.connect()
    connection.execute(f"CREATE TABLE trial AS FROM '{tmp_path}/trial.parquet'; CREATE SCHEMA out")
    study = write_study(tmp_path / "study.toml", method="glm", formula="stay ~ age")
    rl.run(study, connection, into="out")
    connection.execute("DROP TABLE out.rowless_results; CREATE TABLE out.rowless_results (study TEXT, method INTEGER)")
    with pytest.raises(rl.DataError):
        rl.run(write_study(study, method="glm", formula="stay ~ age + dose"), connection, into="out")
    assert connection.sql("SELECT count(*) FROM out.rowless_coefficients").fetchall() == [(2,)]
    with pytest.raises(rl.StudyError, match="DuckDB or PostgreSQL"):
        rl.run(study, trial, into="out")
