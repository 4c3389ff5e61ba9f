"""Stated limits, well above real use. Input past one is refused at once."""

from dataclasses import dataclass
from pathlib import Path

from .errors import StudyError


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    remedy: str

    def check(self, size: float, subject: str) -> None:
        if size > self.most:
            raise StudyError(f"{subject} is past the limit of {self.most:,} {self.unit}. {self.remedy}")

    def read(self, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                content = file.read(self.most + 1)
        except OSError as error:
            raise StudyError(f'Cannot read "{path}": {error.strerror}. Check the path.') from None
        self.check(len(content), f'"{path}"')
        return content

    def read_text(self, path: Path) -> str:
        try:
            return self.read(path).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise StudyError(f'"{path}" is not in the UTF-8 encoding. Save it again as UTF-8.') from None


STUDY_FILE = Limit(2_000_000, "bytes", "Keep long lists in files of their own.")
SIDE_FILE = Limit(50_000_000, "bytes", "Check that it is the right file.")
ANSWER_FILE = Limit(200_000_000, "bytes", "Ask about fewer columns or candidates.")
RESULT_FILE = Limit(1_000_000_000, "bytes", "Check that it is the right file.")
FORMULA = Limit(500_000, "characters", 'Write "." for all other columns.')
NESTING = Limit(40, "nested operations", "Compute the value in a column of its own.")
INTERACTION = Limit(12, "variables in one interaction", "Leave out the high-order interactions.")
LEVELS = Limit(1_000, "levels", "Group the levels, or use the column as the site or in strata().")
COLUMNS = Limit(100_000, "model columns", "Use fewer terms or levels.")
DENSE_COLUMNS = Limit(2_000, "columns in a model without a penalty", "Use fewer terms, or a penalized Cox model.")
RESIDENT_CELLS = Limit(1_000_000_000, "rows times columns held in memory", "Use fewer columns or a smaller cohort.")
RANDOM_EFFECTS = Limit(30, "random effects", "Use fewer random slopes.")
CANDIDATES = Limit(20_000, "candidates", "List fewer values of eta and penalty.")
DIAGRAM = Limit(1_000, "variables", "Leave out variables that do not bear on the outcome.")
TABLE_CELLS = Limit(1_000_000, "cells", "Use fewer parents or wider bins.")
CONTRACTION_CELLS = Limit(50_000_000, "cells", "Observe more variables, or remove arcs.")
