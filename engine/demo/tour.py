"""Writes the synthetic network and its study files, and runs each of them."""

import re
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path

from ..analyses.identify import identify
from ..analyses.run import answer, run
from ..errors import StudyError, Waiting
from ..files import write_whole
from ..results.base import Result
from .generator import write_network

_MARK = ".rowless-demo"
FEWEST_PEOPLE = 8_000  # with fewer, the smallest site has too few strokes for every method


def tour(folder: Path, people: int, seed: int) -> Iterator[tuple[str, Result]]:
    if people < FEWEST_PEOPLE:
        raise StudyError(f"The demo needs at least {FEWEST_PEOPLE:,} people.")
    if not (folder / _MARK).exists() and any(
        (folder / name).exists() for name in ("sites", "studies", "results", "exchange")
    ):
        raise StudyError(f'"{folder}" holds folders that the demo would overwrite. Choose another --out.')
    write_whole(folder / _MARK, "")
    sites = write_network(folder / "sites", people, seed)
    studies = write_studies(folder / "studies")
    for name, study in studies.items():
        yield name, run(study, {"lakeside": sites["lakeside"]} if name == "coxkl" else sites)
    diagram = "age -> drug; age -> stroke; drug -> pressure; pressure -> stroke; drug <-> stroke"
    yield "identify", identify(diagram, differs=["age", "pressure"], treatment=["drug"], outcome=["stroke"])
    yield "lmm-by-files", _by_files(studies["lmm"], sites, folder / "exchange")


def write_studies(folder: Path) -> dict[str, Path]:
    cohort, models = (
        resources.files(f"{__package__}.studies").joinpath(f"{name}.toml").read_text("utf-8")
        for name in ("cohort", "models")
    )
    found = re.findall(r"^\[(\w+)\]\n(title.*\n)((?:.+\n)+)", models, re.M)
    return {
        name: write_whole(folder / f"{name}.toml", f"{title}{cohort}\n[model]\n{model}") for name, title, model in found
    }


def _by_files(study: Path, sites: Mapping[str, Path], exchange: Path) -> Result:
    for earlier in (*exchange.glob("questions-*.json"), *exchange.glob("answer-*.json")):
        earlier.unlink()
    while True:
        try:
            result: Result = run(study, exchange=exchange)
        except Waiting as waiting:
            for name in waiting.sites:
                answer(study, {name: sites[name]}, exchange=exchange)
        else:
            return result
