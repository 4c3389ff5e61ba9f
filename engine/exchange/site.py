"""A site's side of a study by files: answer the open questions, if the gate lets the answers out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..aggregates import SiteCount
from ..errors import ExchangeError, RowlessError, StudyError, few, suggestion
from ..masking import is_small, masked_attrition
from ..questions import NO_FOLD
from ..sites.columns import with_declared
from ..sites.live import LiveSite
from ..sites.network import Plan, share_of
from ..sources.source import Source
from ..study.file import Study
from .format import (
    AnswerFile,
    AttritionRow,
    QuestionFile,
    answer_path,
    read_file,
    read_folder,
    study_fingerprint,
    write_file,
)
from .gate import Gate, Policy

_CONTENTS = {
    "Moments": "means and cross-products of the columns",
    "Spread": "means and squares of the columns",
    "OwnFits": "the site's own estimate, with the likelihood's derivatives there",
    "Derivatives": "the log-likelihood and its derivatives",
    "Total": "totals for standard errors and concordance",
    "Counts": "count tables",
}


@dataclass(frozen=True, repr=False)
class Answered:
    """Printed, it tells a data steward what is about to leave."""

    path: Path
    file: AnswerFile

    def __repr__(self) -> str:
        file, sizes = self.file, dict[str, int]()
        for sums in filter(None, file.sums):
            numbers = sum(value.size for value in msgspec.structs.astuple(sums) if isinstance(value, np.ndarray))
            sizes[type(sums).__name__] = sizes.get(type(sums).__name__, 0) + numbers
        rows = sum(count.n for count in file.counts)
        holds = [
            f"counts of rows ({few(rows)} are used), people and events",
            f"the names of the columns: {', '.join(file.columns) or 'none'}",
        ]
        holds += ["the cohort's attrition"] * bool(file.attrition)
        holds += [f"the levels of {name}: {', '.join(levels)}" for name, levels in file.description.found.items()]
        holds += [f"{_CONTENTS[kind]} ({count:,} numbers)" for kind, count in sizes.items()]
        lines = [
            f'Round {file.round} of "{file.site}" is answered in {self.path}',
            "It holds:",
            *(f"  - {item}" for item in holds),
        ]
        return "\n".join(
            [
                *lines,
                "It passed these rules:",
                *(f"  - {rule}" for rule in file.rules_passed),
                *(f"Warning: {w}" for w in file.warnings),
            ]
        )


def answer_at_site(study: Study, plan: Plan, name: str, source: Source, folder: Path, policy: Policy) -> Answered:
    if name not in study.sites:
        raise StudyError(f'"{name}" is not among the sites of the study. {suggestion(name, study.sites)}')
    rounds = sorted(
        (
            f
            for _, f in read_folder(folder, study_fingerprint(study, plan), "*questions*.json")
            if isinstance(f, QuestionFile)
        ),
        key=lambda f: f.round,
    )
    if not rounds:
        raise ExchangeError(
            f'There are no questions in "{folder}". Put the coordinator\'s file there, named as it came.'
        )
    asked, earlier = rounds[-1], _own_answers(folder, name, rounds[-1].round)
    with source.session() as session:
        place = LiveSite(session, name, plan.model, site_optional=plan.site_optional)
        found = place.description
        place.adopt(with_declared(plan.model, found.dot, found.found, agreed=False))
        gate = Gate(place, plan, policy)
        for path, answer in earlier:
            if answer.study == asked.study and answer.data != gate.digest and (answer.round, asked.round) != (1, 1):
                raise ExchangeError(
                    f'The data has changed since "{path}" was written. '
                    "Answer from the same data, or ask the coordinator to start again in a new folder."
                )
        # An earlier round is answered too if its file has gone missing from a folder that holds its questions.
        lost = [each for each in rounds[:-1] if each.round not in [answer.round for _, answer in earlier]]
        files = [_answer(place, gate, plan, each, name) for each in [*lost, asked]]
    written = [Answered(path := answer_path(folder, file.round, name), write_file(path, file)) for file in files]
    return written[-1]


def _own_answers(folder: Path, name: str, latest: int) -> list[tuple[Path, AnswerFile]]:
    found = []
    for path in (answer_path(folder, number, name) for number in range(1, min(latest, 100) + 1)):
        try:
            file = read_file(path) if path.exists() else None
        except RowlessError:  # damaged, so it is written again
            continue
        found += [(path, file)] if isinstance(file, AnswerFile) else []
    return found


def _answer(place: LiveSite, gate: Gate, plan: Plan, asked: QuestionFile, name: str) -> AnswerFile:
    shares = [share_of(question, place.sites) for question in asked.questions if _well_formed(question)]
    gate.check_round(asked.round, [share for share, _ in shares])
    if asked.design:
        own = place.description
        if set(asked.design.dot) != set(own.dot) or not set(own.found) <= set(asked.design.found) <= set(
            place.table.columns
        ):
            raise ExchangeError(
                "The questions are about other columns than this site's. "
                "Has its data changed? Ask the coordinator to start again."
            )
        place.adopt(with_declared(plan.model, asked.design.dot, asked.design.found))
    design = place.rows.design
    if len(shares) < len(asked.questions) or not all(_fits(share, design) for share, kept in shares if kept != []):
        raise ExchangeError(
            f"The questions of round {asked.round} do not fit this study's design. "
            "Ask the coordinator for the file again."
        )
    if asked.design:
        gate.check_folds()
    sums = [None if kept == [] else gate.released(share, place.answer(share)) for share, kept in shares]
    counts = [_masked(count, gate.least) for count in place.census.counts]
    cohort = place.session.cohort if place.session.source.rules else None
    attrition: list[AttritionRow] = []
    if cohort:
        unsaid = any(None in count.dropped.values() for count in counts)
        table = masked_attrition(
            cohort.attrition, place.census.n, sum(c.people or 0 for c in counts), hide_last=unsaid, least=gate.least
        )
        attrition = [AttritionRow(*row) for row in table.iter_rows()]
    return AnswerFile(
        study=asked.study,
        round=asked.round,
        site=name,
        questions=asked.checksum,
        data=gate.digest,
        min_cell_count=gate.least,
        rules_passed=tuple(gate.passed),
        warnings=tuple(cohort.warnings if cohort else ()),
        description=place.description,
        columns=tuple(design.names or design.model.variables),
        counts=tuple(counts),
        attrition=tuple(attrition),
        sums=tuple(sums),  # type: ignore[arg-type]
    )


def _well_formed(question: Any) -> bool:
    at = getattr(question, "at", np.zeros((1, 1)))
    labels = (getattr(question, name, ()) for name in ("sites", "folds", "shares"))
    return (
        at.ndim == 2
        and all(len(values) in (0, len(at)) for values in labels)
        and getattr(question, "order", 0) in (0, 1, 2)
    )


def _fits(question: Any, design: Any) -> bool:
    if not hasattr(question, "at"):
        return True
    centred = len(getattr(question, "centre", ())) == len(design.columns) * (design.model.family != "cox")
    folds = all(NO_FOLD <= fold < design.fold_count for fold in getattr(question, "folds", ()))
    return bool(
        question.at.shape[1] == len(design.coefficient_names)
        and centred
        and folds
        and getattr(question, "columns", None) is None
    )


def _masked(count: SiteCount, least: int) -> SiteCount:
    dropped = {cause: None if is_small(rows, least) else rows for cause, rows in count.dropped.items()}
    return msgspec.structs.replace(count, dropped=dropped)
