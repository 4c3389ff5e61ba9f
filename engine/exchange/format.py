"""The files of questions and answers: versioned, readable JSON at full precision, with a checksum."""

import hashlib
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from .. import limits
from ..aggregates import Counts, Derivatives, Moments, OwnFits, SiteCount, Spread, Total
from ..errors import ExchangeError
from ..files import write_whole
from ..questions import AnyQuestion
from ..sites.columns import Description
from ..sites.network import Plan
from ..study.file import Study
from ..study.model import fingerprint

FORMAT = 1


class _File(Struct, frozen=True, kw_only=True, tag_field="rowless"):
    format: int = FORMAT
    study: str  # its fingerprint
    round: int
    checksum: str = ""


class QuestionFile(_File, frozen=True, kw_only=True, tag="questions"):
    title: str
    sites: tuple[str, ...]
    design: Description | None  # None in round one, where each site answers with the levels that it finds
    questions: tuple[AnyQuestion, ...]


class AttritionRow(Struct, frozen=True):
    step: str
    n: int | None
    people: int | None
    dropped: int | None


class AnswerFile(_File, frozen=True, kw_only=True, tag="answer"):
    site: str
    questions: str  # the checksum of the file that it answers
    data: str  # a digest of the rows, which shows whether they changed between rounds
    min_cell_count: int
    rules_passed: tuple[str, ...]
    warnings: tuple[str, ...]
    description: Description
    columns: tuple[str, ...]
    counts: tuple[SiteCount, ...]
    attrition: tuple[AttritionRow, ...]
    sums: tuple[Moments | Spread | OwnFits | Derivatives | Total | Counts | None, ...]  # one for each question


F = TypeVar("F", QuestionFile, AnswerFile)


def study_fingerprint(study: Study, plan: Plan) -> str:
    """The model counts too, since it holds what the study's side files say."""
    return fingerprint([study.fingerprint, plan.model])


def questions_path(folder: Path, round_: int) -> Path:
    return folder / f"questions-{round_:02d}.json"


def answer_path(folder: Path, round_: int, site: str) -> Path:
    """The name is made of harmless characters; a digest keeps names apart that differ in others, or in case."""
    plain = re.sub(r"[^a-z0-9_-]", "_", site.lower())[:60]
    return folder / f"answer-{round_:02d}-{plain}{f'-{fingerprint(site)[:8]}' * (plain != site)}.json"


def write_file(path: Path, file: F) -> F:
    content = msgspec.json.decode(msgspec.json.encode(file, enc_hook=lambda array: array.tolist()))
    content["checksum"] = _checksum(content)
    text = msgspec.json.format(msgspec.json.encode(content), indent=1)
    limits.ANSWER_FILE.check(len(text), f'"{path.name}"')
    # A matrix is easier to read with each row on one line.
    write_whole(
        path, re.sub(rb"\[\n[-+\d.e,\s]*\]", lambda row: b"[" + b" ".join(row[0][1:-1].split()) + b"]", text) + b"\n"
    )
    return msgspec.structs.replace(file, checksum=content["checksum"])


def read_file(path: Path) -> QuestionFile | AnswerFile | None:
    """None for a JSON file that is neither, such as a result."""
    text = limits.ANSWER_FILE.read(path).removeprefix(b"\xef\xbb\xbf")
    again = "Ask for it again, and copy it unchanged."
    try:
        content = msgspec.json.decode(text)
        if not isinstance(content, dict) or "rowless" not in content:
            if path.name.startswith(("answer-", "questions-")):
                raise ExchangeError(f'"{path}" is not a file of rowless\'s questions or answers. {again}')
            return None
        if isinstance(content.get("format"), int) and content["format"] > FORMAT:
            raise ExchangeError(
                f'"{path}" has format {content["format"]}, which is newer than this rowless reads. Upgrade rowless.'
            )
        if content.get("checksum") != _checksum(content):
            raise ExchangeError(f'"{path}" was edited after it was written: its checksum does not match. {again}')
        return msgspec.convert(content, QuestionFile | AnswerFile, dec_hook=_array)
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        raise ExchangeError(f'"{path}" is truncated or damaged ({error}). {again}') from None


def read_folder(folder: Path, study: str, pattern: str = "*.json") -> list[tuple[Path, QuestionFile | AnswerFile]]:
    """Files are known by what they hold, since e-mail changes their names."""
    found = [(path, read_file(path)) for path in sorted(folder.glob(pattern)) if not path.name.startswith(".")]
    for path, file in found:
        if file and file.study != study:
            raise ExchangeError(
                f'"{path}" belongs to another study, or to another version of this one. Every site needs the same '
                "study file, and each study its own folder."
            )
    return [(path, file) for path, file in found if file]


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(msgspec.json.encode({**content, "checksum": ""}, order="sorted")).hexdigest()


def _array(_: Any, values: Any) -> Any:
    array = np.array(values, float)
    if not np.isfinite(array).all():
        raise ValueError("a number is missing")
    return array
