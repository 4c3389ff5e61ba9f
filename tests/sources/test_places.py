import gzip
import hashlib

import duckdb
import numpy as np
import polars as pl
import pytest
import rowless as rl
from support import FIXTURES, assert_same

FORMULA = "stay ~ age + dose + sex + (1 | site)"
TEXT = (FIXTURES / "trial.csv").read_text()
HEADER, BODY = TEXT.split("\n", 1)
SEMICOLONS = TEXT.replace(",", ";")


def test_every_kind_of_place_gives_the_same_fit(trial, tmp_path):
    trial.write_parquet(tmp_path / "a [1].parquet")
    with duckdb.connect(tmp_path / "db.duckdb") as connection:
        connection.execute(f"CREATE TABLE stays AS FROM '{FIXTURES / 'trial.csv'}'")
    digest, memory = hashlib.sha256((tmp_path / "db.duckdb").read_bytes()).digest(), duckdb.connect()
    memory.execute(f"CREATE TEMP TABLE stays AS FROM '{FIXTURES / 'trial.csv'}'; CREATE TABLE other (x INT)")
    coded = trial.with_columns(
        pl.col("site").cast(pl.Categorical),
        pl.col("sex").cast(pl.Enum(["male", "female"])),
        pl.col("dose").cast(pl.Decimal(6, 2)),
        pl.col("age").cast(pl.UInt8),
    )
    stream = memory.cursor().sql(f"FROM '{FIXTURES / 'trial.csv'}'")
    for place in (
        FIXTURES / "trial.csv",
        str(tmp_path / "a [1].parquet"),
        tmp_path / "db.duckdb",
        rl.connect(memory).table("stays"),
        trial.lazy(),
        coded,
        stream,
    ):
        assert_same(rl.lmm(FORMULA, place), rl.lmm(FORMULA, trial), 1e-7)
    assert hashlib.sha256((tmp_path / "db.duckdb").read_bytes()).digest() == digest
    assert len(memory.sql("SHOW TABLES").fetchall()) == 2


@pytest.mark.parametrize(
    "content",
    [
        SEMICOLONS.encode(),
        SEMICOLONS.replace(".", ",").encode(),
        TEXT.replace(",", "\t").encode(),
        TEXT.replace(",", ", ").encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        f"{HEADER.upper().replace(',', ' , ')}\n{BODY}".encode(),
        f"{TEXT}\n\n{',' * HEADER.count(',')}\n".replace("\ns3", "\n\ns3", 1).encode(),
        f"Stays in 2020\n\n{TEXT}".encode(),
        f"Stays in 2020{',' * HEADER.count(',')}\n{',' * HEADER.count(',')}\n{TEXT}".encode(),
        gzip.compress(TEXT.encode()),
    ],
    ids=[
        "semicolons",
        "decimal commas",
        "tabs",
        "spaces",
        "Windows",
        "header",
        "empty rows",
        "title",
        "padded title",
        "gzip",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(trial, tmp_path, content):
    (path := tmp_path / f"saved.csv{'.gz' * content.startswith(bytes([31, 139]))}").write_bytes(content)
    fit = rl.lmm(FORMULA, path)
    assert_same(fit, rl.lmm(FORMULA, trial))
    assert not fit.warnings


def written(tmp_path, frame, **options):
    frame.write_csv(tmp_path / "table.csv", **options)
    return tmp_path / "table.csv"


def test_labels_stay_text_and_missing_values_are_counted(trial, tmp_path):
    row = pl.int_range(pl.len())
    data = trial.with_columns(
        pl.col("site").str.replace("s", "0"),
        sex=pl.lit("F"),
        age=pl.when(row >= 7).then("age"),
        dose=pl.when(row % 60 > 0).then("dose"),
    )
    fit = rl.lmm(FORMULA, written(tmp_path, data, null_value="NA"))
    assert fit.sites["site"].to_list() == [f"0{k}" for k in range(1, 7)] and fit.design.categories["sex"] == ("F",)
    assert fit.n == 480 - 14 and fit.dropped.filter(site="01").rows() == [("01", "age", 7), ("01", "dose", 2)]


@pytest.mark.parametrize("position", [3, 9_000])
def test_a_stray_word_never_makes_a_number_categorical(tmp_path, position):
    random = np.random.default_rng(0)
    data = pl.DataFrame({"y": random.normal(size=10_000), "x": random.integers(0, 5, 10_000).astype(str)})
    data[position, "x"] = "unknown"
    for place in (written(tmp_path, data), data):
        with pytest.raises(rl.DataError, match='"x" .* holds numbers, and words in fewer than 5 rows'):
            rl.glm("y ~ x", place)
    assert rl.glm("y ~ x", rl.connect(tmp_path / "table.csv", missing=["unknown"])).n == 9_999


def test_what_is_ambiguous_names_the_option(trial, tmp_path):
    days = trial.with_columns(day=(pl.col("age") * 100).cast(pl.Int32).cast(pl.Date))
    wanted = rl.glm("stay ~ day", days)
    for form in ("%Y-%m-%d 00:00:00", "%Y%m%d", "%Y/%m/%d"):
        assert_same(rl.glm("stay ~ day", written(tmp_path, days, date_format=form)), wanted)
    with pytest.raises(rl.DataError, match="date_format="):
        rl.glm("stay ~ day", written(tmp_path, days, date_format="%d/%m/%Y"))
    assert_same(rl.glm("stay ~ day", rl.connect(tmp_path / "table.csv", date_format="%d/%m/%Y")), wanted)

    (tmp_path / "latin.csv").write_text(TEXT.replace("s1,", "Zürich,"), encoding="latin-1")
    with pytest.raises(rl.DataError, match="encoding="):
        rl.lmm(FORMULA, tmp_path / "latin.csv")
    assert "Zürich" in rl.lmm(FORMULA, rl.connect(tmp_path / "latin.csv", encoding="latin-1")).sites["site"]

    with pytest.raises(rl.DataError, match='decimal=","'):
        rl.glm(
            "stay ~ cost",
            written(
                tmp_path, trial.select(pl.col("stay").round().cast(int), cost=pl.format("1,{}", pl.col("family") + 100))
            ),
        )


def test_a_broken_line_is_refused_and_not_quoted(tmp_path):
    for lines in (0, 30_000):
        (tmp_path / "broken.csv").write_text("y,x\n" + "1,2\n3,5\n" * (10 + lines) + "4,Jane Roe,7\n" + "1,4\n" * 5)
        with pytest.raises(rl.DataError, match="broken.csv") as refusal:
            rl.glm("y ~ x", tmp_path / "broken.csv")
        assert "Roe" not in str(refusal.value)


def test_an_identifier_does_not_become_a_factor(trial):
    with pytest.raises(rl.DataError, match='"name" .* like an identifier'):
        rl.glm("stay ~ .", trial.with_columns(name=pl.format("patient {}", pl.int_range(pl.len()))))


def test_site_names_come_from_keys_values_or_both(trial):
    halves = {"x": trial.filter(site="s1"), "y": trial.filter(site="s2")}
    assert rl.glm("stay ~ 1", halves).sites["site"].to_list() == ["x", "y"]
    assert rl.glm("stay ~ 1", halves, site="sex").sites["site"].to_list() == [
        "x/female",
        "x/male",
        "y/female",
        "y/male",
    ]
    assert rl.glm("stay ~ 1", trial.with_columns(pl.col("died").cast(float)), site="died").sites["site"].to_list() == [
        "0",
        "1",
    ]
    assert rl.glm("stay ~ 1", trial).sites["site"].to_list() == ["all"]


def test_a_value_outside_the_levels_names_the_site_and_only_common_values(trial):
    data = trial.with_columns(stage=pl.when(pl.int_range(pl.len()) == 0).then(pl.lit("Jane Roe")).otherwise("stage"))
    with pytest.raises(rl.DataError, match='"stage" at sites "s1".*outside its levels.*: "III"') as refusal:
        rl.glm("stay ~ stage", data, site="site", levels={"stage": ["I", "II"]})
    assert "Roe" not in str(refusal.value)
    with pytest.raises(rl.StudyError, match='Did you mean "stage"'):
        rl.glm("stay ~ stage", data, levels={"Stage": ["I"]})


def test_a_query_reads_and_never_writes(hospitals):
    source = rl.connect(hospitals[0]["west"])
    assert source.query("select count(*) from PERSON p join death using (person_id)").item() == len(
        source.table("death").collect()
    )
    connection = duckdb.connect()
    connection.execute("CREATE TABLE t AS SELECT 1 AS x")
    for statement in ("delete from t", "select 1; drop table t", "create table u as select 1"):
        with pytest.raises(rl.StudyError, match="never writes"):
            rl.connect(connection).query(statement)


def test_resources_can_be_set(monkeypatch, tmp_path, trial):
    for variable in ("ROWLESS_MEMORY_LIMIT", "ROWLESS_SPILL"):
        monkeypatch.setenv(variable, "")
    rl.configure(memory_limit="300MiB", spill=tmp_path)
    limit, spill = (
        rl.connect(trial).query("select current_setting('memory_limit'), current_setting('temp_directory')").row(0)
    )
    assert limit == "300.0 MiB" and spill.startswith(str(tmp_path))


def test_no_row_is_lost_or_gained(trial, tmp_path):
    data = trial.with_columns(pl.col("site").replace({"s2": "#2", "s3": "'t Gooi", "s4": "St James'"}))
    assert_same(rl.lmm(FORMULA, written(tmp_path, data)), rl.lmm(FORMULA, trial))
    totals = trial.select(pl.lit("Total").alias("site"), pl.col("age", "stay").sum())
    with pytest.raises(rl.DataError, match="row of totals"):
        rl.glm("stay ~ age", written(tmp_path, pl.concat([trial[totals.columns], totals])))


@pytest.mark.parametrize("spelling", ["Male", "male.", "ｍale"])
def test_a_second_spelling_does_not_become_a_level(trial, spelling):
    data = trial.with_columns(sex=pl.when(pl.int_range(pl.len()) < 9).then(pl.lit(spelling)).otherwise("sex"))
    with pytest.raises(rl.DataError, match='values of "sex" differ only'):
        rl.glm("stay ~ sex", data)
    assert len(rl.glm("stay ~ sex", data, levels={"sex": ["female", "male", spelling]}).coefficients) == 3


@pytest.mark.parametrize("formula", ["stay ~ age", "stay ~ . - age"])
@pytest.mark.parametrize("text", ["Secret,1,2\nOther,3,4\n", "name,age,stay\n" + "A,1,2\n" * 9 + "Secret,3,4,note\n"])
def test_a_row_that_is_taken_for_the_header_is_not_quoted(text, formula, tmp_path):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(rl.RowlessError, match="header") as refusal:
        rl.glm(formula, tmp_path / "rows.csv", bins={"age": [2]})
    assert "Secret" not in str(refusal.value)
