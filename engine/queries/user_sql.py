"""SQL from a study file, which may come from another institution.

It is parsed, checked against a list of harmless functions, and written out again with each table replaced by
the site's own. So it cannot read a file, write, or load an extension.
"""

import re
from collections.abc import Callable, Mapping

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import traverse_scope

from ..errors import StudyError, suggestion

# By sqlglot's class names, which cover every spelling of a function.
_HARMLESS = """
    Abs And ArgMax ArgMin Avg Case Cast Ceil Coalesce Concat Count CountIf Date DateAdd DateDiff DateFromParts DateSub
    DateTrunc Day DenseRank Exists Exp Extract FirstValue Floor Greatest If Lag LastValue Lead Least Left Length Ln Log
    LogicalAnd LogicalOr Lower Max Median Min Month Nullif Or Pow Quarter Rank Replace Right Round RowNumber Sign Sqrt
    StartsWith Stddev StddevPop StddevSamp StrToTime Substring Sum TimestampTrunc Trim TryCast Upper Variance Year
""".split()  # noqa: SIM905
_SIMPLE_NAME = re.compile(r"[A-Za-z_]\w*")
# Takes a table's name, its schema and the column names that the query mentions; gives a SELECT.
Resolver = Callable[[str, str | None, set[str]], str]


def checked_expression(text: str, columns: Mapping[str, str], where: str) -> tuple[str, set[str]]:
    """One row-wise expression over `columns` (name to SQL), and the names that it uses."""
    tree = exp.paren(parse_checked(text, where))
    if not isinstance(tree.this, exp.Condition) or tree.find(exp.Query, exp.Table, exp.AggFunc, exp.Window, exp.Star):
        raise StudyError(f'{where} must be one expression over the other variables. For a SELECT, use "query".')
    spelled = {name.casefold(): name for name in columns}
    used = set()
    for column in list(tree.find_all(exp.Column)):
        if column.table or column.name.casefold() not in spelled:
            raise StudyError(f'{where} uses "{column.name}", which is no variable. {suggestion(column.name, columns)}')
        used.add(name := spelled[column.name.casefold()])
        column.replace(sqlglot.parse_one(columns[name], read="duckdb"))
    return tree.sql("duckdb", comments=False), used


def checked_query(text: str, resolve: Resolver, where: str) -> tuple[str, list[str]]:
    """One SELECT over the site's tables, and the names of its columns, which are renamed c0, c1, ..."""
    tree = parse_checked(text, where)
    if not isinstance(tree, exp.Query):
        raise StudyError(f"{where} must be one SELECT. A study file cannot write, or change settings.")
    outputs = tree.named_selects if len(tree.named_selects) == len(tree.selects) else [""] * len(tree.selects)
    if tree.is_star:
        raise StudyError(f"{where} must name the columns that it selects, not *.")
    try:
        scopes = traverse_scope(tree)
        steps = {
            id(t)
            for scope in scopes
            for t in scope.tables
            if not t.db and t.name.lower() in map(str.lower, scope.cte_sources)
        }
    except sqlglot.errors.SqlglotError as error:
        raise StudyError(f"{where} is not valid: {error}.") from None
    mentioned = {name.name.lower() for name in tree.find_all(exp.Identifier)}
    for table in list(tree.find_all(exp.Table)):
        if not isinstance(table.this, exp.Identifier) or table.catalog or not _SIMPLE_NAME.fullmatch(table.name):
            raise StudyError(f"{where} may read the site's tables only, and no file or table function.")
        if id(table) not in steps:
            rows = sqlglot.parse_one(resolve(table.name, table.db or None, mentioned), read="duckdb")
            alias = table.args.get("alias") or exp.TableAlias(this=table.this)
            table.replace(exp.Subquery(this=rows, alias=alias, joins=table.args.get("joins")))
    names = ", ".join(f"c{j}" for j in range(len(outputs)))
    return f"SELECT * FROM ({tree.sql('duckdb', comments=False)}) AS q({names})", [name.lower() for name in outputs]


def parse_checked(text: str, where: str) -> exp.Expr:
    try:
        statements = [statement for statement in sqlglot.parse(text, read="duckdb") if statement]
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise StudyError(f"{where} is not valid SQL: {str(error).splitlines()[0]}") from None
    if len(statements) != 1:
        raise StudyError(f"{where} must be one SELECT or expression, not {len(statements)} statements.")
    for node in statements[0].walk():
        if isinstance(node, exp.Func) and type(node).__name__ not in _HARMLESS:
            name = node.name if isinstance(node, exp.Anonymous) else node.sql_name()
            raise StudyError(
                f'{where} calls "{name.lower()}". A study file may use plain arithmetic, text and date functions only.'
            )
        unsafe = (
            exp.DML | exp.DDL | exp.Command | exp.Into | exp.Lock | exp.Dot | exp.Placeholder | exp.Parameter | exp.Drop
        )
        if isinstance(node, unsafe) or (isinstance(node, exp.With) and node.recursive):
            raise StudyError(
                f"{where} must be one plain SELECT or expression. A study file cannot write or load anything."
            )
    return statements[0]
