"""The files of a DLM study in R's pda package: control.json, and each site's raw cross-products."""

import datetime
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from .. import limits
from ..aggregates import Array, Moments, SiteCount
from ..errors import SMALL_COUNT, ExchangeError, StudyError, listing, suggestion
from ..exchange.gate import Gate, Policy
from ..exchange.given import GivenSums
from ..files import FilePath, write_whole
from ..questions import AskMoments
from ..sites.columns import with_declared
from ..sites.live import LiveSite
from ..sites.network import Federation, Plan
from ..sources.places import Place, sources_of
from ..study.design import Design
from ..study.file import read_study
from ..study.model import Level, model_of
from .glm import glm
from .lmm import lmm
from .run import plan_of

One = Annotated[list[Any], msgspec.Meta(min_length=1, max_length=1)]  # R writes a single value as a list


class _Control(msgspec.Struct):
    model: One
    sites: list[str]
    outcome: One
    variables: list[str]
    heterogeneity: list[bool] = []
    heterogeneity_effect: list[str] = []
    variables_heterogeneity: list[str] | dict[str, Any] = []
    variables_lev: dict[str, list[Level]] = {}

    @property
    def fixed(self) -> str:
        return f"`{self.outcome[0]}` ~ {' + '.join(f'`{name}`' for name in self.variables) or '1'}"


class _SiteFile(msgspec.Struct):
    SiX: list[list[float]]
    SiXY: list[One]
    SiY: One
    ni: One


def pda_start(study: FilePath, folder: FilePath) -> Path:
    """Write control.json for a study's linear model, so that sites can answer with R's pda."""
    read = read_study(study)
    model = plan_of(read).model
    formula = with_declared(model, (), {}).formula if model.family == "gaussian" else None
    terms = [term for term in formula.terms if term] if formula else []
    plain = (
        formula
        and all(len(term) == 1 and isinstance(term[0], str) for term in terms)
        and isinstance(formula.outcome, str)
    )
    if (
        not formula
        or not plain
        or () not in formula.terms
        or formula.has_dot
        or formula.offsets
        or model.bins
        or model.weights
        or formula.random not in ((), ((((),), True),))
        or not read.sites
    ):
        raise StudyError(
            "pda takes a study with sites and a linear model of plain columns, with a random intercept at most. "
            "Simplify it, or use --exchange."
        )
    variables = [term[0] for term in terms]
    single = {
        "project_name": read.name,
        "step": "initialize",
        "model": "DLM",
        "family": "gaussian",
        "outcome": formula.outcome,
        "optim_maxit": 100,
    }
    single |= {
        "lead_site": read.sites[0],
        "upload_date": str(datetime.date.today()),
        "heterogeneity": bool(formula.random),
        "heterogeneity_effect": "random",
    }
    control = {name: [value] for name, value in single.items()}
    levels = {name: states for name, states in model.levels.items() if name in variables}
    return write_whole(
        Path(folder) / "control.json",
        msgspec.json.encode({**control, "sites": read.sites, "variables": variables, "variables_lev": levels}),
    )


def pda_answer(folder: FilePath, data: Mapping[str, Place], *, min_cell_count: int = SMALL_COUNT) -> Path:
    """Write the one site's file for the pda study in `folder`, if the disclosure rules allow it."""
    control = _control(folder)
    if not isinstance(data, Mapping) or len(data) != 1 or not set(data) <= set(control.sites):
        raise StudyError(
            "Name the one site that answers, as in NAME=PLACE. "
            f"{suggestion(str(next(iter(data), '')) if isinstance(data, Mapping) else '', control.sites)}"
        )
    model = model_of("gaussian", formula=control.fixed, levels=control.variables_lev, bins=None)
    with sources_of(data) as sources, next(iter(sources.values())).session() as session:
        place = LiveSite(session, next(iter(sources)), model)
        if place.description.found:
            raise StudyError(
                f"{listing(place.description.found)} holds text, but control.json gives it no levels. "
                "Ask the coordinator to add variables_lev."
            )
        place.adopt(with_declared(model, (), {}))
        sums = Gate(place, Plan(model), Policy(min_cell_count)).released(AskMoments(), place.answer(AskMoments()))
    assert isinstance(sums, Moments)
    raw = sums.gram(np.zeros(1))
    raw[0, 0] = place.census.n
    content = {
        "SiX": raw[:-1, :-1].tolist(),
        "SiXY": raw[:-1, -1:].tolist(),
        "SiY": [float(raw[-1, -1])],
        "ni": [place.census.n],
    }
    return write_whole(_site_path(folder, next(iter(data))), msgspec.json.encode(content))


def pda_fit(folder: FilePath, *, reml: bool = True, site_variances: bool = False) -> Any:
    """Fit the pda study in `folder` from its sites' files: by `lmm` if it has random effects, and else by `glm`."""
    control = _control(folder)
    sites = Federation({}, lambda plan: _given(control, with_declared(plan.model, (), {}), folder), None)
    if not any(control.heterogeneity):
        return glm(control.fixed, sites, levels=control.variables_lev)
    if control.heterogeneity_effect != ["random"]:
        raise StudyError(
            'Only random site effects can be fitted from pda\'s files. Set heterogeneity_effect to "random".'
        )
    slopes = "".join(f" + `{name}`" for name in control.variables_heterogeneity if name != "Intercept")
    return lmm(
        f"{control.fixed} + (1{slopes} || site)",
        sites,
        reml=reml,
        site_variances=site_variances,
        levels=control.variables_lev,
    )


def _given(control: _Control, design: Design, folder: FilePath) -> GivenSums:
    raw = np.array([_cross_products(_site_path(folder, site), design) for site in control.sites])
    n = raw[:, 0, 0]
    moments = Moments.from_products(design.fingerprint, control.sites, n, 0 * n, np.zeros(1), raw)
    # What half a unit in the fourth decimal, and the 15 digits that R prints, can do to each sum of squares.
    squares = np.einsum("kii->ki", raw)[:, 1:]
    whole = np.all(squares % 1 == 0, axis=0) & squares.any(axis=0)
    noise = 5e-5 * ~whole * np.all(raw == raw.round(4)) * (1 + 2 * np.abs(moments.means)) + 5e-15 * squares
    coarse = noise.sum(axis=0) > 1e-5 * np.abs(np.einsum("kii->i", moments.scatter))
    names = [name for name, matters in zip([*design.names, str(control.outcome[0])], coarse) if matters]
    warnings = [
        f"pda's files are rounded to four decimals, which matters for {listing(names)}. "
        "Centre and rescale that, and ask again."
    ] * bool(names)
    return GivenSums(design, [SiteCount(site, int(rows)) for site, rows in zip(control.sites, n)], moments, warnings)


def _cross_products(path: Path, design: Design) -> Array:
    """Of [1, columns, outcome]. The file has no names, so the order is that of control.json."""
    file, width = _read(path, _SiteFile), len(design.columns) + 1
    try:
        xy = np.array(file.SiXY, float).reshape(width, 1)
        raw = np.block([[np.array(file.SiX, float).reshape(width, width), xy], [xy.T, np.array([file.SiY], float)]])
    except (ValueError, TypeError):
        raw = np.zeros((1, 1))
    if raw[0, 0] < 1 or [raw[0, 0]] != file.ni or not np.allclose(raw, raw.T):
        raise ExchangeError(
            f'"{path}" does not hold the {width} columns of control.json ({listing(["Intercept", *design.names])}). '
            "Check variables_lev."
        )
    return raw


def _control(folder: FilePath) -> _Control:
    control: _Control = _read(Path(folder) / "control.json", _Control)
    if control.model != ["DLM"] or not control.sites:
        raise StudyError(
            f'control.json is for the model {control.model[0]}. Only "DLM" studies with sites can be read.'
        )
    return control


def _site_path(folder: FilePath, site: str) -> Path:
    if not re.fullmatch(r"\w[\w .-]*", site):
        raise StudyError(f'The site name "{site}" cannot be part of a file name. Use letters, digits, "-" and "_".')
    return Path(folder) / f"{site}_initialize.json"


def _read(path: Path, kind: type) -> Any:
    try:
        return msgspec.json.decode(limits.ANSWER_FILE.read_text(path), type=kind)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ExchangeError(f'"{path}" is not a whole pda file ({error}). Ask for it again.') from None
