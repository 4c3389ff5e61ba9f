"""What every result can do."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import polars as pl

from .. import __version__
from ..errors import StudyError, one_of
from ..files import FilePath, write_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Section(NamedTuple):
    """A table as people read it, in the terminal, a notebook and the report."""

    title: str
    table: pl.DataFrame
    note: str = ""

    def sides(self) -> list[str]:
        """How each column is aligned. A name that starts with a space heads numbers that are written out already."""
        return [
            "right" if dtype.is_numeric() or name.startswith(" ") else "left"
            for name, dtype in self.table.schema.items()
        ]


@dataclass(frozen=True)
class Provenance:
    title: str = ""
    study: str = ""  # the study file's text
    sql: Mapping[str, str] = field(default_factory=dict)  # each step's first query, at the first live site
    versions: Mapping[str, str] = field(default_factory=lambda: {"rowless": __version__})


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    method: ClassVar[str]
    warnings: tuple[str, ...] = ()
    provenance: Provenance = field(default_factory=Provenance)

    def heading(self) -> list[str]:
        """What was fitted, then the main facts, a line each."""
        raise NotImplementedError

    def sections(self) -> list[Section]:
        raise NotImplementedError

    def plot_kinds(self) -> list[str]:
        """The kinds that `plot` takes, the default first."""
        return []

    def masked(self) -> Self:
        """This result as it may be shared: nothing in it is about fewer than five patients."""
        return self

    def tables(self) -> dict[str, pl.DataFrame]:
        values = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if not f.name.startswith("_")}
        return {name: value for name, value in values.items() if isinstance(value, pl.DataFrame) and value.width}

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, with exact counts. `save` and `report` mask the small ones."""
        from .storage import to_dict

        return to_dict(self)

    def summary(self) -> "Summary":
        from .text import summary_text

        return Summary(summary_text(self.masked()))

    def save(self, path: FilePath) -> Path:
        from .storage import to_json

        return write_whole(path, to_json(self))

    def report(self, path: FilePath) -> Path:
        """Write one self-contained HTML file."""
        from .report import report_html

        return write_whole(path, report_html(self.masked()))

    def plot(self, kind: str | None = None) -> "Figure":
        from .plots import draw

        kinds = self.plot_kinds()
        if not kinds:
            raise StudyError("This result has nothing to plot: its model has no terms.")
        one_of("kind", kind or kinds[0], kinds)
        return draw(self.masked(), kind or kinds[0])

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from .report import summary_html

        return summary_html(self.masked())


class Summary(str):
    """Text that shows as itself at the prompt, without quotes."""

    def __repr__(self) -> str:
        return str(self)
