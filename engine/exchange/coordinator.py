"""The coordinator's side of a study by files.

Each run replays the analysis from its start. A question that the folder's files answer is answered from them; the
first that they do not becomes the next round, and the run stops with Waiting. So no state is kept but the files.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import numpy as np
import polars as pl

from ..aggregates import Aggregate, SiteCount, Spread
from ..errors import ExchangeError, StudyError, Waiting, listing, suggestion
from ..questions import A_co, AskDerivatives, Question
from ..sites.columns import Description, with_declared
from ..sites.network import Plan, Questions, padded, share_of
from ..study.design import Design
from ..study.file import Study
from .alignment import aligned, is_answer
from .format import AnswerFile, QuestionFile, questions_path, read_folder, study_fingerprint, write_file
from .recall import Recall


class Coordinator:
    def __init__(self, study: Study, plan: Plan, folder: Path, live: Sequence[str | None], drop: Sequence[str]) -> None:
        self.study, self.plan, self.folder = study, plan, folder
        self.names = _remote_sites(study, plan, live, drop)
        self.fingerprint = study_fingerprint(study, plan)
        self.warnings = [f"{listing(drop)} was dropped from the study."] * bool(drop)
        self.rounds: dict[int, QuestionFile] = {}
        self.files: dict[tuple[int, str], tuple[Path, AnswerFile]] = {}
        self._read(drop)
        if 1 not in self.rounds:
            self._write(None, plan.opening)
        if self._unanswered(1):
            self._wait(1)
        self.first = [self.files[1, name][1] for name in self.names]
        self.warnings += [warning for answer in self.first for warning in answer.warnings]

    def descriptions(self) -> list[Description]:
        return [answer.description for answer in self.first]

    def adopt(self, design: Design) -> list[SiteCount]:
        declared = {*design.model.levels, *design.model.bins}
        self.design = design
        self.agreed = Description(
            design.dot, {name: levels for name, levels in design.categories.items() if name not in declared}
        )
        self.sites = [count.site for answer in self.first for count in answer.counts if count.n]
        self.recall = Recall()
        for number, asked in sorted(self.rounds.items()):
            if not self._unanswered(number) and asked.design in (None, self.agreed):
                for index, question in enumerate(asked.questions):
                    self._remember(number, index, question)
        return [count for answer in self.first for count in answer.counts]

    def attrition(self) -> list[pl.DataFrame]:
        schema = {"site": pl.String, "step": pl.String, **dict.fromkeys(("n", "people", "dropped"), pl.Int64)}
        rows = [[(answer.site, *msgspec.structs.astuple(row)) for row in answer.attrition] for answer in self.first]
        return [pl.DataFrame(own, schema=schema, orient="row") for own in rows if own]

    def patterns(self) -> list[pl.DataFrame]:
        return []

    def answers(self, question: Question[A_co], also: Questions) -> list[A_co]:
        share, kept = share_of(question, self.sites)
        found = None if kept == [] else self.recall.find(share)
        if found is None and kept != []:
            self._ask([share, *(share_of(other, self.sites)[0] for other in also)])
        if isinstance(question, AskDerivatives) and kept is not None:
            found = padded(found, kept, question, self.design.fingerprint)  # type: ignore[arg-type]
        return [found]  # type: ignore[list-item]

    def _read(self, drop: Sequence[str]) -> None:
        files = read_folder(self.folder, self.fingerprint)
        for path, asked in files:
            if (
                isinstance(asked, QuestionFile)
                and self.rounds.setdefault(asked.round, asked).checksum != asked.checksum
            ):
                raise ExchangeError(
                    f'"{path}" is a second file of questions for round {asked.round}. Move the stray one away.'
                )
        for path, answer in files:
            if isinstance(answer, QuestionFile) or answer.site in drop:
                continue
            if answer.site not in self.names:
                raise ExchangeError(
                    f'"{path}" comes from "{answer.site}", which is not a site that answers by files '
                    f"({listing(self.names)}). Move it away, or add the site to the study."
                )
            if answer.round not in self.rounds or self.rounds[answer.round].checksum != answer.questions:
                raise ExchangeError(
                    f'"{path}" answers an old round, or questions that are not in this folder. '
                    f'Move it away, and send "{answer.site}" the current questions.'
                )
            other, _ = self.files.setdefault((answer.round, answer.site), (path, answer))
            if other != path:
                raise ExchangeError(
                    f'"{other}" and "{path}" are two files for round {answer.round} of "{answer.site}". Keep one.'
                )
        for (_, site), (path, answer) in self.files.items():
            if (1, site) in self.files and answer.data != self.files[1, site][1].data:
                raise ExchangeError(
                    f'The data of "{site}" changed between round 1 and "{path}". The site must answer from the data '
                    "that it started with, or the study start again in a new folder."
                )

    def _remember(self, number: int, index: int, question: Any) -> None:
        parts = []
        for name, first in zip(self.names, self.first):
            path, answer = self.files[number, name]
            sites = [count.site for count in first.counts if count.n]
            share, kept = share_of(question, sites)
            sums = answer.sums[index] if index < len(answer.sums) else None
            design = self.design if number > 1 else self._own_design(answer)
            if kept != [] and (sums is None or not is_answer(sums, share, design, sites)):
                raise ExchangeError(
                    f'"{path}" holds the sums of another design. "{name}" must answer again, with this study file.'
                )
            if kept is not None:
                sums = padded(sums, kept, question, design.fingerprint)  # type: ignore[arg-type]
            parts.append(aligned(sums, question, design, self.design) if number == 1 else sums)  # type: ignore[arg-type]
        merged: Aggregate = type(parts[0]).merge(parts)  # type: ignore[union-attr,arg-type]
        if isinstance(merged, Spread):
            self.recall.scale = np.append(
                [1.0] * (self.design.model.family != "cox"), np.hypot(merged.deviation, 1e-6 * merged.centre)[:-2]
            )
        self.recall.add(number, question, merged)

    def _own_design(self, answer: AnswerFile) -> Design:
        found = answer.description
        if numeric := set(self.agreed.found) - set(found.found) - set(found.absent):
            raise ExchangeError(
                f'{listing(sorted(numeric))} holds numbers at "{answer.site}" and text elsewhere. '
                "Declare its levels in the study file, or mend the data."
            )
        return with_declared(self.plan.model, found.dot, found.found, agreed=False)

    def _ask(self, questions: Questions) -> NoReturn:
        wanted = [
            q
            for q in questions
            if (not isinstance(q, AskDerivatives) or len(q.at)) and self.recall.find(q, peek=True) is None
        ]
        for number, asked in sorted(self.rounds.items()):
            if (
                self._unanswered(number)
                and asked.design == self.agreed
                and self.recall.would_answer(asked.questions, wanted[0])
            ):
                self._wait(number)
        self._wait(self._write(self.agreed, wanted))

    def _write(self, design: Description | None, questions: Any) -> int:
        number = 1 if design is None else max(self.rounds) + 1
        file = QuestionFile(
            study=self.fingerprint,
            round=number,
            title=self.study.title,
            sites=tuple(self.names),
            design=design,
            questions=tuple(questions),
        )
        self.rounds[number] = write_file(questions_path(self.folder, number), file)
        return number

    def _unanswered(self, number: int) -> list[str]:
        return [name for name in self.names if (number, name) not in self.files]

    def _wait(self, number: int) -> NoReturn:
        waiting = self._unanswered(number)
        raise Waiting(
            f"Round {number}: waiting for {listing(waiting, most=50)}. "
            f'Send them "{questions_path(self.folder, number)}", '
            "put their answers beside it, and run this again.",
            waiting,
            number,
        )


def _remote_sites(study: Study, plan: Plan, live: Sequence[str | None], drop: Sequence[str]) -> list[str]:
    if not study.sites or len(set(study.sites)) < len(study.sites) or not all(study.sites):
        raise StudyError('A study by files names each of its sites once, at the top: sites = ["north", "south"].')
    if None in live:
        raise StudyError("In a study by files, each place needs its site's name, as in north=PLACE.")
    for name in (*map(str, live), *drop):
        if name not in study.sites:
            raise StudyError(f'"{name}" is not among the sites of the study. {suggestion(name, study.sites)}')
    if both := [name for name in drop if name in live]:
        raise StudyError(f"{listing(both)} is dropped, but also has a place. Leave out the place.")
    if plan.obstacle:
        raise StudyError(f"This study cannot be done by files. {plan.obstacle}")
    for name in plan.live:
        if not any(key == name or name.startswith(f"{key}/") for key in live):
            raise StudyError(
                f'"{name}" judges the model on its own rows, so it cannot answer by files. '
                f"Run the study there, with {name}=PLACE."
            )
    remote = [name for name in study.sites if name not in live and name not in drop]
    if not remote:
        raise StudyError("No site is left to answer by files. Leave out the exchange folder.")
    return remote
