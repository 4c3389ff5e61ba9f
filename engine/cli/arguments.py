"""The commands and their options."""

import argparse
from typing import Any

from .. import __version__
from ..errors import SMALL_COUNT

# The arguments of `connect`, as flags.
READING: dict[str, dict[str, Any]] = {
    "schema": {"metavar": "NAME", "help": "the schema of the OMOP tables"},
    "vocabulary_schema": {"metavar": "NAME", "help": "the schema of the vocabulary, if it is another"},
    "results_schema": {"metavar": "NAME", "help": "the schema of cohort tables, if it is another"},
    "scratch_schema": {"metavar": "NAME", "help": "where PostgreSQL may keep working tables"},
    "vocabulary": {"metavar": "PLACE", "help": "a separate folder or .duckdb file with the vocabulary"},
    "separator": {"metavar": "MARK", "help": "between a CSV file's fields"},
    "decimal": {"metavar": "MARK", "help": 'the decimal mark, "." or ","'},
    "date_format": {"metavar": "FORMAT", "help": "such as %%d/%%m/%%Y"},
    "encoding": {"metavar": "NAME", "help": "utf-8, utf-16 or latin-1"},
    "skip": {"metavar": "LINES", "type": int, "help": "lines above the header"},
    "missing": {"metavar": "WORD", "action": "append", "help": "a further word for a missing value; may be repeated"},
}
_PLACES = "a CSV or Parquet file, a folder of OMOP tables, a .duckdb file or a postgresql:// URL"
_EXITS = "Exit codes: 0 done, 2 bad input, 3 refused by the disclosure rules, 75 waiting for answers."


class _Command(argparse.ArgumentParser):
    """Takes options before, between and after the places."""

    _mixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._mixing:
            return super().parse_known_args(args, namespace)
        self._mixing = True
        return self.parse_known_intermixed_args(args, namespace)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="rowless", description="Statistics across hospitals without moving patient rows.", epilog=_EXITS
    )
    top.add_argument("--version", action="version", version=f"rowless {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND", parser_class=_Command)

    def command(name: str, summary: str, *, study: bool = True, reads: bool = True) -> argparse.ArgumentParser:
        own: argparse.ArgumentParser = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", epilog=_EXITS
        )
        if study:
            own.add_argument("study", metavar="STUDY", help="a TOML study file")
        own.add_argument("--quiet", action="store_true", help="show no progress")
        if reads:
            own.add_argument("--json", action="store_true", help="print JSON, for machines")
            _reading(own)
        return own

    def places(own: argparse.ArgumentParser) -> None:
        own.add_argument("places", nargs="*", metavar="[NAME=]PLACE", help=_PLACES)

    def gate(own: argparse.ArgumentParser) -> None:
        own.add_argument(
            "--min-cell-count",
            type=int,
            default=SMALL_COUNT,
            metavar="N",
            help="the fewest people that a sum may be about (%(default)s)",
        )

    demo = command("demo", "make a synthetic network of hospitals and run every method on it", study=False, reads=False)
    demo.add_argument("--out", default="rowless-demo", metavar="DIR", help="where the data, studies and reports go")
    demo.add_argument("--people", type=int, default=20_000, metavar="N", help="over all sites (20000)")
    demo.add_argument("--seed", type=int, default=0, metavar="N", help="of the generator (0)")

    run = command("run", "run a study")
    places(run)
    run.add_argument("--out", metavar="DIR", help="write result.json, report.html and a CSV file for each table")
    run.add_argument("--exchange", metavar="DIR", help="sites without a place answer by files in this folder")
    run.add_argument(
        "--drop", action="append", default=[], metavar="SITE", help="go on without a site that does not answer"
    )
    run.add_argument(
        "--aggregates",
        action="append",
        metavar="[NAME=]PLACE",
        help='fit from the output of "rowless sql": a file, or a table of the one place',
    )
    run.add_argument("--into", metavar="SCHEMA", help="write the result's tables back into the database")

    answer = command("answer", "answer a study's open questions at a site")
    answer.add_argument("places", nargs=1, metavar="NAME=PLACE", help=_PLACES)
    answer.add_argument("--exchange", required=True, metavar="DIR", help="the folder with the questions")
    gate(answer)
    answer.add_argument(
        "--round-counts", action="store_true", help="round count tables instead of refusing small cells"
    )

    places(command("check", "validate a study and show its attrition, without fitting"))

    sql = command("sql", "print one SELECT of a study's aggregates", reads=False)
    sql.add_argument(
        "--dialect",
        default="duckdb",
        metavar="NAME",
        help="duckdb, postgres, spark, databricks, snowflake, bigquery, redshift or tsql",
    )
    sql.add_argument("--rows", action="store_true", help="select the analysis table instead")
    sql.add_argument("--table", metavar="NAME", help="the ready table of a study without a cohort")
    for name in ("schema", "vocabulary_schema", "results_schema"):
        sql.add_argument(f"--{name.replace('_', '-')}", **READING[name])

    query = command("query", "run one SELECT on a place", study=False)
    query.add_argument("places", nargs=1, metavar="PLACE", help=_PLACES)
    query.add_argument("select", metavar="SQL")
    query.add_argument("--csv", action="store_true", help="print every row, as CSV")

    pda = command("pda", "start, answer or fit a DLM study of R's pda", study=False)
    pda.add_argument("action", choices=("start", "answer", "fit"))
    pda.add_argument("folder", metavar="DIR", help="the folder with control.json")
    pda.add_argument(
        "places", nargs="*", metavar="STUDY | NAME=PLACE", help="the study to start, or the site that answers"
    )
    pda.add_argument("--out", metavar="DIR", help="as in run")
    gate(pda)
    return top


def _reading(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("reading the data")
    group.add_argument("--table", metavar="NAME", help="the ready table, where a place holds several")
    for name, options in READING.items():
        group.add_argument(f"--{name.replace('_', '-')}", **options)
    group = command.add_argument_group("resources")
    group.add_argument("--memory-limit", metavar="SIZE", help="DuckDB's, such as 8GB")
    group.add_argument("--threads", type=int, metavar="N", help="(all cores)")
    group.add_argument("--spill", metavar="DIR", help="where DuckDB puts what does not fit in memory")
