"""Whatever our parsers are given, they give a result or a RowlessError."""

import json
import re
import shutil
from contextlib import suppress

import pytest
import rowless as rl
from hypothesis import given, settings
from hypothesis import strategies as st
from make_trial import trial as new_trial
from rowless.exchange.format import _checksum
from support import by_files, by_site, write_study

DATA = new_trial(200, sites=2)
BIF = """network n { } variable a { type discrete [ 2 ] { x, y }; property bins 1; }
variable b { type discrete [ 2 ] { x, y }; }
probability ( a ) { table 0.5, 0.5; } probability ( b | a ) { (x) 0.1, 0.9; default 1, 0; }"""
ODD = ["", " ", "\n", "\0", "é", "0", "-1", "1e999", "nan", "inf", "2.5", "true", '""', '"', "`", "[]", "{}", "9" * 30]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 12) | st.sampled_from([0.5, 1e300, "", "s1", "moments"]),
    st.lists,
    max_leaves=3,
)


def mutations(*texts):
    """Each text with a few of its words replaced, removed or repeated."""
    split = [re.findall(r'"[^"\n]*"|[\w.]+|<->|->|\s+|.', text) for text in texts]
    words = st.sampled_from(sorted({*ODD, *(word for text in split for word in text)}))

    def changed(text, edits):
        text = list(text)
        for place, word, replaces in edits:
            text[place % len(text)] = word + text[place % len(text)] * (not replaces)
        return "".join(text)

    return st.builds(
        changed,
        st.sampled_from(split),
        st.lists(st.tuples(st.integers(0, 10_000), words, st.booleans()), min_size=1, max_size=3),
    )


@settings(max_examples=400)
@given(
    formula=mutations(
        'Surv(entry, days, died == 1) ~ log(age) * stage + strata(sex) + offset(w) + I(sex %in% c("male") & !died)',
        "stay ~ 0 + (age + dose)^2 / factor(visits) + (1 + dose || site)",
        "relapse ~ . - stay + pmin(dose, 3) + I(-age^0.5) - 1",
    )
)
def test_formulas(formula):
    method = rl.cox if "Surv" in formula else rl.lmm if "|" in formula else rl.glm
    with suppress(rl.RowlessError):
        assert method(formula, DATA).summary()


@settings(max_examples=300)
@given(
    diagram=mutations(
        'X -> Z -> Y; X <-> Y, W <- { X "a b" } # note', 'dag { U [latent,pos="1,2"] U -> { X Y } Z -> X -> Y }'
    )
    | st.text()
)
def test_diagrams(diagram):
    with suppress(rl.RowlessError):
        assert rl.identify(diagram, differs=["Z"], treatment=["X"], outcome=["Y"]).summary()


@settings(max_examples=400)
@given(text=mutations(BIF) | st.text())
def test_bif(tmp_path, text):
    (tmp_path / "network.bif").write_text(text)
    with suppress(rl.RowlessError):
        network = rl.read_network(tmp_path / "network.bif")
        assert sum(network.posterior(next(reversed(network.states))).values()) == pytest.approx(1)


@settings(max_examples=300)
@given(data=st.data())
def test_study_files(hospitals, tmp_path, data):
    places, studies = hospitals
    more = (
        'x = { kind = "sql", expression = "age + 1" }\nq = { kind = "sql", query = "select person_id, 1 from death" '
        "}\n[model]"
    )
    (tmp_path / "study.toml").write_text(
        data.draw(mutations(*(path.read_text().replace("[model]", more) for path in studies.values())))
    )
    with suppress(rl.RowlessError):
        assert rl.run(tmp_path / "study.toml", {"lakeside": places["lakeside"]}).summary()


@pytest.fixture(scope="module")
def exchanged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exchanged")
    study = write_study(
        folder / "study.toml", ["s1", "s2"], method="cox", formula="Surv(days, died) ~ age + sex", diagnostics=True
    )
    by_files(study, by_site(DATA), folder)
    return folder


@settings(max_examples=250)
@given(
    data=st.data(),
    name=st.sampled_from(["answer-01-s1.json", "answer-02-s2.json", "questions-01.json", "questions-02.json"]),
)
def test_exchange_files_even_with_a_matching_checksum(exchanged, tmp_path, data, name):
    shutil.copytree(exchanged, tmp_path, dirs_exist_ok=True)
    content = holder = json.loads((tmp_path / name).read_text())
    while (
        isinstance(
            inner := holder[
                key := data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
            ],
            dict | list,
        )
        and inner
        and data.draw(st.integers(0, 5))
    ):
        holder = inner
    holder[key] = data.draw(JSON)
    (tmp_path / name).write_text(json.dumps(content | {"checksum": _checksum(content)}))
    with suppress(rl.RowlessError):
        assert rl.run(tmp_path / "study.toml", exchange=tmp_path).summary()
    if name.startswith("questions"):
        for later in tmp_path.glob("questions-0[34].json"):
            later.unlink()
        with suppress(rl.RowlessError):
            assert rl.answer(tmp_path / "study.toml", {"s1": by_site(DATA)["s1"]}, exchange=tmp_path).path.exists()
