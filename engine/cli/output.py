"""What the commands print and write."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import msgspec

from ..errors import StudyError
from ..files import write_whole
from ..results.base import Result
from ..results.storage import to_csv, to_json
from ..results.text import inert

_PATIENCE = 2.0  # seconds before the first line of progress, and between lines


def say(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    shown = "\n".join(map(inert, text.split("\n")))
    print(shown.encode(stream.encoding or "utf-8", "replace").decode(stream.encoding or "utf-8"), file=stream)


@contextmanager
def progress(*, quiet: bool) -> Iterator[None]:
    """On long work, the present step goes to standard error every few seconds."""
    started = shown = time.monotonic()

    class Steps(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            nonlocal shown
            if not quiet and time.monotonic() - shown > _PATIENCE:
                shown = time.monotonic()
                say(f"[{shown - started:3.0f} s] {record.getMessage()}", sys.stderr)

    log, handler = logging.getLogger("rowless"), Steps(logging.INFO)
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def write_outputs(result: Result, folder: Path) -> None:
    """Everything is made before anything is written, and only an earlier result's files are replaced."""
    from ..results.report import report_html

    shared = result.masked()
    files = {"result.json": to_json(shared), "report.html": report_html(shared).encode()}
    files |= {f"{name}.csv": to_csv(table).encode() for name, table in shared.tables().items()}
    earlier = _earlier_files(folder)
    for name in files:
        if (folder / name).exists() and name not in earlier:
            raise StudyError(
                f'"{folder / name}" is not from an earlier result, and would be overwritten. Choose another --out.'
            )
    for name, content in files.items():
        write_whole(folder / name, content)
    for name in earlier - set(files):
        (folder / name).unlink(missing_ok=True)


def _earlier_files(folder: Path) -> set[str]:
    try:
        before = msgspec.json.decode((folder / "result.json").read_bytes(), type=dict)
    except (OSError, msgspec.MsgspecError):
        return set()
    tables = [
        name
        for name, rows in before.items()
        if name.isidentifier()
        and isinstance(rows, list)
        and name != "warnings"
        and all(isinstance(r, dict) for r in rows)
    ]
    return {"result.json", "report.html", *(f"{name}.csv" for name in tables)} if "method" in before else set()
