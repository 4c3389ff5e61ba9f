import json

import numpy as np
import polars as pl
import pytest
import rowless as rl
from support import REFERENCE, assert_same, by_site, needs_reference, write_study

MODEL = {"method": "lmm", "formula": "stay ~ stage + dose + (1 | site)", "levels": {"stage": ["II", "I", "III"]}}


def answered(folder, places):
    study = write_study(folder / "study.toml", places, **MODEL)
    rl.pda_start(study, folder)
    return study, [rl.pda_answer(folder, {name: place}) for name, place in places.items()]


def test_files_that_sites_write_give_the_live_fit(trial, tmp_path):
    study, files = answered(tmp_path, by_site(trial))
    assert list(json.loads(files[0].read_text())) == ["SiX", "SiXY", "SiY", "ni"]
    fit = rl.pda_fit(tmp_path)
    assert_same(fit, rl.run(study, by_site(trial)), 1e-7)
    assert not fit.warnings


def test_rounding_is_warned_about_where_it_matters(trial, tmp_path):
    for path in answered(tmp_path, by_site(trial.with_columns(pl.col("dose") / 1_000)))[1]:
        path.write_text(
            json.dumps({key: np.round(values, 4).tolist() for key, values in json.loads(path.read_text()).items()})
        )
    assert 'matters for "dose"' in rl.pda_fit(tmp_path).warnings[-1]


def test_the_gate_and_the_column_count_are_checked(trial, tmp_path):
    _, files = answered(tmp_path, by_site(trial))
    with pytest.raises(rl.DisclosureError):
        rl.pda_answer(tmp_path, {"s1": trial.head(8)})
    files[0].write_text('{"SiX": [[5]], "SiXY": [[1]], "SiY": [2], "ni": [5]}')
    with pytest.raises(rl.ExchangeError, match="does not hold the 4 columns"):
        rl.pda_fit(tmp_path)


@needs_reference
def test_pdas_own_files_give_lme4s_answer():
    fit = rl.pda_fit(REFERENCE / "pda")
    assert fit.variance_components["covariance"][0] == pytest.approx(0.7798988, abs=1e-5) and not fit.warnings
