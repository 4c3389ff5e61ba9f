"""The part of R's syntax that formulas use: text to a tree, and back."""

import re
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from .. import limits
from ..errors import StudyError


@dataclass(frozen=True)
class Text:
    value: str


class Call(NamedTuple):
    """A function or an operator. `+` takes any number of operands, and `a - b` is `a + (-b)`."""

    function: str
    arguments: tuple["Expression", ...]


Expression = str | float | Text | Call  # a str is a column's name

_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)L?|(?P<name>{_NAME})|`(?P<quoted>[^`]+)`"""
    r"""|(?P<text>"[^"]*"|'[^']*')|(?P<operator>\|\||%in%|\*\*|[=!<>]=|[-+*/^:~|&!<>(),])|(?P<end>\Z)|(?P<other>.))""",
    re.S,
)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_POWER = {"~": 1, "|": 2, "||": 2, "&": 3, **dict.fromkeys(COMPARISONS, 5), "+": 6, "-": 6, "*": 7, "/": 7}
_POWER |= {"%in%": 8, ":": 9, "^": 11}


def parse(text: str) -> Expression:
    limits.FORMULA.check(len(text), "The formula")
    parser = _Parser(text)
    tree = parser.expression(0, 0)
    parser.expect("end", "")
    return tree


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0
        self.tokens = [(m.lastgroup or "", m[m.lastgroup or 0], m.start()) for m in _TOKEN.finditer(text)]

    def expression(self, power: int, depth: int) -> Expression:
        left = self.operand(depth)
        while _POWER.get(operator := self.operator(), 0) > power:
            depth += 1
            if operator in "+-":
                parts = [left]
                while (sign := self.operator()) in ("+", "-"):
                    self.at += 1
                    part = self.expression(_POWER["+"], depth)
                    parts.append(part if sign == "+" else Call("-", (part,)))
                left = Call("+", tuple(parts))
            else:
                self.at += 1
                left = Call(operator, (left, self.expression(_POWER[operator] - (operator == "^"), depth)))
        return left

    def operand(self, depth: int) -> Expression:
        limits.NESTING.check(depth, "The formula")
        kind, value, _ = self.tokens[self.at]
        if kind in ("end", "other") or (kind == "operator" and value not in "(-+!"):
            self.fail("a column, a number or a function")
        self.at += 1
        if kind == "number":
            if float(value) > 1e150:
                self.fail("a smaller number before")
            return float(value)
        if kind == "text":
            return Text(value[1:-1])
        if kind == "operator":
            inner = self.expression({"(": 0, "!": 4}.get(value, 10), depth + 1)
            if value == "(":
                self.expect("operator", ")")
            return Call(value, (inner,))
        if kind == "name" and self.operator() == "(":
            arguments: list[Expression] = []
            while not arguments or self.operator() == ",":
                self.at += 1
                arguments.append(self.expression(0, depth + 1))
            self.expect("operator", ")")
            return Call(value, tuple(arguments))
        return {"TRUE": 1.0, "FALSE": 0.0}.get(value, value) if kind == "name" else value

    def operator(self) -> str:
        kind, value, _ = self.tokens[self.at]
        return value.replace("**", "^") if kind == "operator" else "none"

    def expect(self, kind: str, value: str) -> None:
        if self.tokens[self.at][:2] != (kind, value):
            self.fail(f'"{value}"' if value else "an operator such as +")
        self.at += 1

    def fail(self, wanted: str) -> NoReturn:
        rest = self.text[self.tokens[self.at][2] :].strip()
        place = f'at "{rest[:30]}"' if rest else "at its end"
        raise StudyError(f"The formula needs {wanted} {place}. Put a name with spaces or signs in `backticks`.")


def show(expression: Expression) -> str:
    """An expression as it is named in results. Parentheses are nodes of the tree, so none need adding."""
    match expression:
        case str():
            return expression
        case Text(value):
            return f'"{value}"'
        case Call("(", (inner,)):
            return f"({show(inner)})"
        case Call("+" | "-" | "!" as sign, (inner,)):
            return sign + show(inner)
        case Call("+", (first, *rest)):
            return show(first) + "".join(f" - {s[1:]}" if s[0] == "-" else f" + {s}" for s in map(show, rest))
        case Call(operator, (left, right)) if operator in _POWER:
            return (operator if operator in "^:/" else f" {operator} ").join([show(left), show(right)])
        case Call(function, arguments):
            return f"{function}({', '.join(map(show, arguments))})"
    return f"{expression:.15g}"


def columns_in(expression: Expression) -> list[str]:
    if isinstance(expression, Call):
        return [name for argument in expression.arguments for name in columns_in(argument)]
    return [expression] if isinstance(expression, str) else []
