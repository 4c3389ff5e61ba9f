"""Writes a result's tables back into the database that the study ran on."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import polars as pl

from ..errors import StudyError
from ..results.base import Result
from ..results.storage import flat, to_json
from ..sources.door import Door
from ..sources.places import Data, sources_of


@contextmanager
def destination(data: Data, schema: str | None) -> Iterator[Callable[[str, Result], None]]:
    """Gives the function that writes. A place that cannot take results is refused now, before the fit."""
    if schema is None:
        yield lambda study, result: None
        return
    with sources_of({} if data is None else data) as sources:
        source = next(iter(sources.values()), None)
        if source is None or not source.database.takes_results or (isinstance(data, Mapping) and len(data) > 1):
            raise StudyError(
                "Results can be written into one DuckDB or PostgreSQL database, in a single transaction. "
                "For other places, load the CSV files of --out."
            )

        def write(study: str, result: Result) -> None:
            tables = {name: flat(table) for name, table in result.masked().tables().items()}
            tables["results"] = pl.DataFrame({"method": [result.method], "result": [to_json(result).decode()]})
            with Door(source.database, source.label).step(f'writing the results into "{schema}"'):
                source.database.replace_rows(schema, tables, "study", study)

        yield write
