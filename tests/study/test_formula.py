import polars as pl
import pytest
import rowless as rl
from rowless.study.design import Design
from rowless.study.diagram import read_diagram
from rowless.study.model import Model

LEVELS = {"f": ("a", "b", "c"), "g": ("u", "v")}


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("x * f", "x f[b] f[c] x:f[b] x:f[c]"),
        ("f:x + z", "z f[a]:x f[b]:x f[c]:x"),
        ("0 + f + g", "f[a] f[b] f[c] g[v]"),
        ("x + f - 1", "x f[a] f[b] f[c]"),
        ("f * g", "f[b] f[c] g[v] f[b]:g[v] f[c]:g[v]"),
        ("g / f", "g[v] g[u]:f[b] g[v]:f[b] g[u]:f[c] g[v]:f[c]"),
        ("(x + z + g)^2 - x:z", "x z g[v] x:g[v] z:g[v]"),
        (". - z + log(x) + I(x^2)", "x wt.loss log(x) I(x^2)"),
        ("z:x + x:z + x:x", "x z:x"),
    ],
)
def test_columns_are_those_of_rs_model_matrix(right, names):
    design = Design(Model(family="gaussian", formula=f"y ~ {right}"), ("x", "z", "wt.loss"), LEVELS)
    assert design.names == names.split()


def test_bins_are_closed_on_the_left_and_integers_do_not_overflow():
    data = pl.DataFrame(
        {
            "y": [1.0, 2, 4, 8, 16, 32],
            "a b": [39.0, 39.9, 40, 64, 65, 90],
            "n": pl.Series([1, 2, 3, 4, 5, 6], dtype=pl.Int32) * 10**8,
        }
    )
    fit = rl.glm("y ~ 0 + `a b`", data, bins={"a b": [40, 65]})
    assert dict(fit.coefficients[:, :2].iter_rows()) == pytest.approx(
        {"a b[<40]": 1.5, "a b[40 to <65]": 6, "a b[>=65]": 24}
    )
    assert rl.glm("I(-n^2 / 2 + y) ~ y + I(n * n)", data).coefficients["estimate"][2] == pytest.approx(-0.5)


def test_the_dot_leaves_out_columns_with_another_role(trial):
    data = trial.select("site", "family", "w", "days", "died", "sex", "age", person_id=pl.int_range(pl.len()))
    fit = rl.cox("Surv(days, died) ~ . + strata(sex)", data, site="site", weights="w", cluster="family")
    assert fit.coefficients["term"].to_list() == ["age"]
    with pytest.raises(rl.StudyError, match='removes "agee"'):
        rl.glm("days ~ . - agee", data)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ " + "x + " * 200_000 + "x",
        "y ~ " + "(" * 500 + "x" + ")" * 500,
        "y ~ " + "*".join(f"x{j}" for j in range(30)),
        "y ~ " + "log(" * 30 + "x" + ")" * 30,
    ],
)
def test_a_formula_past_a_limit_is_refused(formula):
    with pytest.raises(rl.StudyError, match="past the limit|nested too deeply"):
        rl.glm(formula, pl.DataFrame({"y": [1.0], "x": [1.0]}))


def test_a_diagram_pasted_from_dagitty():
    diagram = read_diagram(
        """dag {
        bb="0,0,1,1"
        "Blood pressure" [exposure,pos="-2.2,1.5"]
        U [latent,pos="0.1,0.2"]
        Y [outcome]
        A -> { "Blood pressure" Y } U -> Y
        "Blood pressure" <- U [pos="1,1"]
        A <-> Y
        }"""
    )
    assert diagram.variables == ("A", "Blood pressure", "Y")
    assert set(diagram.arcs) == {("A", "Blood pressure"), ("A", "Y")}
    assert set(diagram.confounded) == {("A", "Y"), ("Blood pressure", "Y")}
    with pytest.raises(rl.StudyError, match='in "quotes"'):
        read_diagram("Blood pressure -> Y")
