import json
from pathlib import Path

import numpy as np
import pytest
import rowless as rl

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures"
REFERENCE = ROOT.parent / "shared" / "reference"
R = json.loads((FIXTURES / "r_answers.json").read_text())
needs_reference = pytest.mark.skipif(not REFERENCE.exists(), reason="the outside reference cases are not here")


def column(fit, name="estimate"):
    return fit.coefficients[name].to_numpy()


def assert_near(fit, estimate, std_error, tolerance):
    """In units of the standard errors."""
    assert np.abs((column(fit) - estimate) / std_error).max() < tolerance
    assert np.abs(column(fit, "std_error") / std_error - 1).max() < tolerance


def assert_same(fit, other, tolerance=1e-8):
    assert fit.coefficients["term"].to_list() == other.coefficients["term"].to_list()
    assert_near(fit, column(other), column(other, "std_error"), tolerance)


def assert_like_r(fit, name, tolerance=1e-7):
    assert_near(fit, R[name]["estimate"], np.array(R[name]["std_error"]), tolerance)
    assert fit.log_likelihood == pytest.approx(R[name]["log_likelihood"], abs=1e-6)


def by_site(frame):
    return {key: part.drop("site") for (key,), part in frame.partition_by("site", as_dict=True).items()}


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + " }"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def write_study(path, sites=(), head="", **model):
    lines = [
        f"sites = {toml(list(sites))}",
        head,
        "[model]",
        *(f"{key} = {toml(value)}" for key, value in model.items()),
    ]
    path.write_text("\n".join(lines))
    return path


def by_files(study, places, folder, live=(), **policy):
    """The result, and how many rounds it took."""
    for rounds in range(12):
        try:
            return rl.run(study, {name: places[name] for name in live}, exchange=folder), rounds
        except rl.Waiting as waiting:
            for name in waiting.sites:
                rl.answer(study, {name: places[name]}, exchange=folder, **policy)
    raise AssertionError("the exchange does not end")
