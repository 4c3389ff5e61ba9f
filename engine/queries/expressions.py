"""A formula's expressions in SQL. Where R would give NaN or an infinity these give NULL, on every engine."""

from collections.abc import Mapping, Sequence

from ..adapters.base import Column, text_literal
from ..errors import DataError, StudyError, suggestion
from ..study.syntax import COMPARISONS, Call, Expression, Text, show
from .templates import flag, number

_FUNCTIONS = {
    "I": "({0})",
    "(": "({0})",
    "as.numeric": "({0})",
    "log": "ln(CASE WHEN {0} > 0 THEN {0} END)",
    "log2": "(ln(CASE WHEN {0} > 0 THEN {0} END) / ln(CAST(2 AS DOUBLE)))",
    "log10": "(ln(CASE WHEN {0} > 0 THEN {0} END) / ln(CAST(10 AS DOUBLE)))",
    "log1p": "ln(CASE WHEN {0} > -1 THEN 1 + {0} END)",
    "sqrt": "sqrt(CASE WHEN {0} >= 0 THEN {0} END)",
    "exp": "CASE WHEN {0} < -300 THEN 0 WHEN {0} < 300 THEN exp({0}) END",
    "abs": "abs({0})",
    "floor": "CAST(floor({0}) AS DOUBLE)",
    "pmin": "CASE WHEN {0} <= {1} THEN {0} WHEN {0} > {1} THEN {1} END",
    "pmax": "CASE WHEN {0} >= {1} THEN {0} WHEN {0} < {1} THEN {1} END",
    "ifelse": "CASE WHEN {0} <> 0 THEN {1} WHEN {0} = 0 THEN {2} END",
    "*": "({0} * {1})",
    "/": "({0} / NULLIF({1}, 0))",
    "^": "CASE WHEN {0} > 0 OR ({0} = 0 AND {1} >= 0) OR ({0} < 0 AND {1} = floor({1})) THEN power({0}, {1}) END",
}
_LONGEST = 100_000  # characters; the guards above repeat their operands, so deep nesting would double and double
_TRUTH = {"true": 1.0, "false": 0.0}


def as_number(expression: Expression, columns: Mapping[str, Column]) -> str:
    match expression:
        case str():
            return _column_as_number(expression, columns[expression])
        case Text(value):
            raise StudyError(
                f'"{value}" is text, where the formula needs a number. Compare it, as in I(sex == "{value}").'
            )
        case Call("+", parts):
            return f"({' + '.join(as_number(part, columns) for part in parts)})"
        case Call("-", (part,)):
            return f"(-{as_number(part, columns)})"
        case Call("^", (base, 2.0 | 3.0 as power)):
            return _bounded(f"({' * '.join([as_number(base, columns)] * int(power))})")
        case Call(operator, _) if operator in (*COMPARISONS, "&", "|", "!", "%in%"):
            condition = _condition(expression, columns)
            return _bounded(f"CAST(CASE WHEN {condition} THEN 1 WHEN NOT ({condition}) THEN 0 END AS DOUBLE)")
        case Call(function, arguments):
            if function not in _FUNCTIONS:
                known = suggestion(function, filter(str.isidentifier, _FUNCTIONS))
                raise StudyError(f'A formula cannot use "{function}". {known} For a curve, use I(x^2) or bins.')
            wanted = sum(f"{{{j}}}" in _FUNCTIONS[function] for j in range(3))
            if len(arguments) != wanted:
                raise StudyError(f"{show(expression)} has {len(arguments)} arguments, but {function} takes {wanted}.")
            return _bounded(_FUNCTIONS[function].format(*(as_number(argument, columns) for argument in arguments)))
    return f"CAST({number(expression)} AS DOUBLE)"


def is_missing(column: Column) -> str:
    """NaN is how pandas and numpy spell a missing number. All three engines hold it equal to itself."""
    return f"{column.sql} IS NULL" + (
        f" OR CAST({column.sql} AS DOUBLE) = CAST('NaN' AS DOUBLE)" * (column.kind == "number")
    )


def level_code(column: Column, levels: Sequence[str]) -> str:
    """The index of a value's level. A numeric column is compared as numbers, so that 1.0 is the level "1"."""
    if column.kind in ("integer", "number", "boolean"):
        value = _column_as_number("", column) if column.kind != "integer" else column.sql
        literals = [_number_named(level, whole=column.kind == "integer") for level in levels]
    else:
        value, literals = f"CAST({column.sql} AS VARCHAR)", [text_literal(level) for level in levels]
    branches = " ".join(f"WHEN {literal} THEN {code}" for code, literal in enumerate(literals) if literal)
    return f"CASE {value} {branches} END" if branches else "CAST(NULL AS INTEGER)"


def bin_code(name: str, column: Column, cuts: Sequence[float]) -> str:
    value = _column_as_number(name, column)
    branches = " ".join(f"WHEN {value} < {number(cut)} THEN {code}" for code, cut in enumerate([*cuts, 1e150]))
    return f"CASE WHEN {value} < -1e150 THEN NULL {branches} END"


def _number_named(level: str, *, whole: bool) -> str:
    if whole and level.removeprefix("-").isdecimal():
        return str(int(level))  # a 64-bit id does not fit a DOUBLE
    try:
        value = _TRUTH[level.lower()] if level.lower() in _TRUTH else float(level)
    except ValueError:
        return ""
    return number(value) if abs(value) < 1e150 else ""


def _column_as_number(name: str, column: Column) -> str:
    if column.kind in ("integer", "number"):
        return f"CAST({column.sql} AS DOUBLE)"
    if column.kind == "boolean":
        return f"CAST({flag(column.sql)} AS DOUBLE)"
    if column.kind == "date":  # days since 1970 and, below, seconds: as R counts them
        return f"CAST(date_diff('day', DATE '1970-01-01', {column.sql}) AS DOUBLE)"
    if column.kind == "timestamp":
        return f"CAST(epoch({column.sql}) AS DOUBLE)"
    raise DataError(
        f'Column "{name}" holds {"text" if column.kind == "text" else "neither numbers nor text"}, where the model '
        "needs numbers. "
        'If words stand for missing values, list them in missing=[...]; for decimal commas, set decimal=","; '
        "write negative numbers as -1.5; "
        f'for a category, write {name} == "yes".'
    )


def _condition(expression: Expression, columns: Mapping[str, Column]) -> str:
    match expression:
        case Call("&" | "|" as operator, parts):
            return f"({(' AND ' if operator == '&' else ' OR ').join(_condition(part, columns) for part in parts)})"
        case Call("!", (part,)):
            return f"NOT ({_condition(part, columns)})"
        case Call("%in%", (left, Call("c", choices))):
            return f"({' OR '.join(_condition(Call('==', (left, choice)), columns) for choice in choices)})"
        case Call("%in%", _):
            raise StudyError('Write %in% with a list, as in stage %in% c("III", "IV").')
        case Call("==" | "!=" as operator, (str(name), Text(value)) | (Text(value), str(name))):
            return f"COALESCE({level_code(columns[name], [value])}, 1) = {int(operator == '!=')}"
        case Call(operator, (left, right)) if operator in COMPARISONS:
            sign = {"==": "=", "!=": "<>"}.get(operator, operator)
            return f"{as_number(left, columns)} {sign} {as_number(right, columns)}"
    return f"{as_number(expression, columns)} <> 0"


def _bounded(sql: str) -> str:
    if len(sql) > _LONGEST:
        raise StudyError("An expression of the formula is nested too deeply. Compute it in a column of its own.")
    return sql
