"""One function a command. Each returns the exit code."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from ..analyses import run as studies
from ..errors import DataError, StudyError, Waiting
from ..results.base import Result
from ..results.storage import to_csv, to_json
from ..results.text import table_text
from ..sources.places import configure, connect
from ..sources.source import Source
from .arguments import READING
from .output import say, write_outputs


def set_resources(given: Namespace) -> None:
    configure(**{name: getattr(given, name, None) for name in ("memory_limit", "threads", "spill")})


def demo(given: Namespace) -> int:
    from ..demo.tour import tour

    folder = Path(given.out)
    for name, result in tour(folder, given.people, given.seed):
        write_outputs(result, folder / "results" / name)
        say(f"{result.summary()}\n\n{'=' * 80}")
    say(f"The data, study files and reports are in {folder}. Open {folder / 'results' / 'lmm' / 'report.html'}")
    return 0


def run(given: Namespace) -> int:
    # An aggregate that is no file or URL is a table of the one place, which then holds no rows of its own for the fit.
    in_place = (
        len(given.places) == 1
        and len(given.aggregates or ()) == 1
        and not _is_place(given.aggregates[0].partition("=")[2] or given.aggregates[0])
    )
    with _opened(given, given.places) as data, _opened(given, [] if in_place else given.aggregates or []) as aggregates:
        if in_place and isinstance(data, Source):
            schema, _, table = given.aggregates[0].rpartition(".")
            data, aggregates = None, connect(data, schema=schema or None).table(table)
        try:
            result = studies.run(
                given.study, data, exchange=given.exchange, drop=given.drop, aggregates=aggregates, into=given.into
            )
        except Waiting as waiting:
            _show_waiting(waiting, as_json=given.json)
            return waiting.exit_code
    return _show(result, given)


def answer(given: Namespace) -> int:
    with _opened(given, given.places) as data:
        answered = studies.answer(
            given.study,
            data,
            exchange=given.exchange,
            min_cell_count=given.min_cell_count,
            round_counts=given.round_counts,
        )
    say(
        _json({"path": str(answered.path), "round": answered.file.round, "rules_passed": answered.file.rules_passed})
        if given.json
        else repr(answered)
    )
    return 0


def check(given: Namespace) -> int:
    from ..analyses.check import check_study

    with _opened(given, given.places) as data:
        found = check_study(given.study, data)
    if given.json:
        say(_json({**{name: table.to_dicts() for name, table in found.tables.items()}, "warnings": found.warnings}))
    else:
        blocks = [f"{name.capitalize()}\n{table_text(table, 200)}" for name, table in found.tables.items()]
        say(
            "\n\n".join(
                [
                    *blocks,
                    *(f"Warning: {warning}" for warning in found.warnings),
                    *["The study is valid."] * (not found.error),
                ]
            )
        )
    if found.error:
        raise DataError(found.error)
    return 0


def sql(given: Namespace) -> int:
    options = {
        name: getattr(given, name)
        for name in ("dialect", "rows", "table", "schema", "vocabulary_schema", "results_schema")
    }
    text = studies.to_sql(given.study, **options)
    (say if sys.stdout.isatty() else print)(text)
    return 0


def query(given: Namespace) -> int:
    with _connected(given, given.places[0]) as source:
        rows = source.query(given.select)
    if given.csv:
        (say if sys.stdout.isatty() else print)(to_csv(rows).removesuffix("\n"))
    else:
        say(rows.write_json() if given.json else table_text(rows, 200, exact=True))
    return 0


def pda(given: Namespace) -> int:
    from ..analyses.pda import pda_answer, pda_fit, pda_start

    if len(given.places) != (given.action != "fit"):
        raise StudyError(
            'Write "rowless pda start DIR STUDY", "rowless pda answer DIR NAME=PLACE" or "rowless pda fit DIR".'
        )
    if given.action == "fit":
        return _show(pda_fit(given.folder), given)
    if given.action == "start":
        say(f"Wrote {pda_start(given.places[0], given.folder)}")
        return 0
    with _opened(given, given.places) as data:
        say(
            f"Wrote {pda_answer(given.folder, data, min_cell_count=given.min_cell_count)}, which passed the "
            "disclosure rules."
        )
    return 0


def _show(result: Result, given: Namespace) -> int:
    say(to_json(result).decode().rstrip() if given.json else result.summary())
    if given.out:
        write_outputs(result, Path(given.out))
        say(f"Wrote result.json, report.html and the tables to {given.out}", sys.stderr)
    return 0


def _show_waiting(waiting: Waiting, *, as_json: bool) -> None:
    if as_json:
        say(_json({"waiting_for": waiting.sites, "round": waiting.round, "provisional": waiting.provisional}))
        return
    if waiting.provisional:
        table = pl.DataFrame(
            {"term": list(waiting.provisional), "provisional estimate": list(waiting.provisional.values())}
        )
        say(f"Provisional: these will change, so do not report them.\n{table_text(table, 50)}\n")
    say(str(waiting))


def _json(content: Any) -> str:
    return msgspec.json.encode(content).decode()


def _is_place(text: str) -> bool:
    return text.startswith(("postgresql://", "postgres://")) or Path(text[:1_000]).exists()


def _connected(given: Namespace, place: str) -> Source:
    source = connect(place, **{name: getattr(given, name) for name in READING if getattr(given, name) is not None})
    return source.table(given.table) if given.table else source


@contextmanager
def _opened(given: Namespace, places: Sequence[str]) -> Iterator[Any]:
    """None, one Source, or a Source for each name. Several places without names are named after their files."""
    with ExitStack() as stack:
        sources: dict[str, Source] = {}
        for text in places:
            name, _, place = (
                text.partition("=")
                if "=" in text and not _is_place(text) and "://" not in text.partition("=")[0]
                else ("", "", text)
            )
            if not name and len(places) > 1:
                name = "" if "://" in place else Path(place).resolve().name.partition(".")[0]
            if name in sources or (not name and len(places) > 1):
                raise StudyError("Each place needs a name of its own, as in north=PLACE south=PLACE.")
            sources[name] = stack.enter_context(_connected(given, place))
        yield sources.get("", sources or None)
