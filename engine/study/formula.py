"""R's algebra of model terms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .. import limits
from ..errors import StudyError
from .syntax import Call, Expression, Text, columns_in, parse, show

Term = tuple[Expression, ...]  # the variables of an interaction; () is the intercept


@dataclass(frozen=True)
class Survival:
    time: Expression
    event: Expression
    entry: Expression | None = None


@dataclass(frozen=True)
class Formula:
    outcome: Expression | Survival
    terms: tuple[Term, ...]
    offsets: tuple[Expression, ...]
    strata: tuple[str, ...]
    random: tuple[tuple[tuple[Term, ...], bool], ...]  # each bar's terms, and whether they are correlated
    group: str | None
    factors: frozenset[str]  # columns inside factor()
    has_dot: bool
    mentioned: frozenset[str]  # columns on the right, also those that are only removed

    @property
    def roles(self) -> dict[str, Expression]:
        """The expressions on the left, by what they are for."""
        if not isinstance(self.outcome, Survival):
            return {"y": self.outcome}
        entry = {} if self.outcome.entry is None else {"t_entry": self.outcome.entry}
        return {**entry, "t_exit": self.outcome.time, "y": self.outcome.event}

    @property
    def role_columns(self) -> list[str]:
        """Columns that `.` leaves out."""
        expressions = [*self.roles.values(), *self.offsets, *self.strata, *filter(None, [self.group])]
        return [name for expression in expressions for name in columns_in(expression)]


def read_formula(text: str, dot: Sequence[str] = (), *, intercept: bool = False) -> Formula:
    """`dot` lists the columns that `.` stands for; `intercept` keeps one whatever the formula says."""
    match parse(text):
        case Call("~", (left, right)):
            algebra = _Algebra(dot)
            terms = algebra.model(right)
            return Formula(
                _outcome(left),
                tuple(dict.fromkeys([(), *terms])) if intercept else terms,
                tuple(algebra.offsets),
                tuple(dict.fromkeys(algebra.strata)),
                tuple(algebra.random),
                algebra.group,
                frozenset(algebra.factors),
                algebra.has_dot,
                frozenset(columns_in(right)) - {"."},
            )
    raise StudyError('A formula has the outcome, then "~", then the terms, as in "stay ~ age + sex".')


def _outcome(left: Expression) -> Expression | Survival:
    match left:
        case Call("Surv", (time, event)):
            return Survival(time, event)
        case Call("Surv", (entry, time, event)):
            return Survival(time, event, entry)
        case Call("Surv", _):
            raise StudyError("Write Surv(time, event), or Surv(entry, time, event) for delayed entry.")
    if not columns_in(left):
        raise StudyError('The outcome, to the left of "~", must use a column.')
    return left


@dataclass
class _Algebra:
    dot: Sequence[str]
    offsets: list[Expression] = field(default_factory=list)
    strata: list[str] = field(default_factory=list)
    random: list[tuple[tuple[Term, ...], bool]] = field(default_factory=list)
    factors: set[str] = field(default_factory=set)
    order: dict[Expression, int] = field(default_factory=dict)  # of first mention, which names an interaction
    group: str | None = None
    has_dot: bool = False

    def model(self, node: Expression, *, top: bool = True) -> tuple[Term, ...]:
        """The intercept, unless it is removed, then main effects, then interactions."""
        parts = node.arguments if isinstance(node, Call) and node.function == "+" else (node,)
        return tuple(sorted(self.sum([1.0, *(part for part in parts if not (top and self.special(part)))]), key=len))

    def special(self, node: Expression) -> bool:
        match node:
            case Call("offset", (inner,)):
                self.offsets.append(inner)
            case Call("strata", names):
                if not all(isinstance(name, str) for name in names):
                    raise StudyError("strata() takes column names. To group a number, give it bins.")
                self.strata += map(str, names)
            case Call("(", (Call("|" | "||" as bar, (effects, group)),)):
                if not isinstance(group, str) or self.group not in (None, group):
                    raise StudyError(
                        "Random effects have one grouping column, the site. Nested or crossed ones need rows."
                    )
                self.group = group
                self.random.append((self.model(effects, top=False), bar == "|"))
            case _:
                return False
        return True

    def sum(self, parts: Iterable[Expression]) -> list[Term]:
        terms: dict[Term, None] = {}
        for part in parts:
            if part == 0.0:
                terms.pop((), None)
            elif isinstance(part, Call) and part.function == "-":
                for term in self.terms(part.arguments[0]):
                    terms.pop(term, None)
            else:
                terms.update(dict.fromkeys(self.terms(part)))
        return list(terms)

    def terms(self, node: Expression) -> list[Term]:
        match node:
            case ".":
                self.has_dot = True
                return [self.variable(name) for name in self.dot]
            case str():
                return [self.variable(node)]
            case 1.0:
                return [()]
            case Call("+" | "(", parts):
                return self.sum(parts)
            case Call(":" | "*" | "/" as operator, (first, second)):
                left, right = self.terms(first), self.terms(second)
                if operator == "/":
                    return [*left, *self.cross([tuple(v for term in left for v in term)], right)]
                return [*left, *right, *self.cross(left, right)] if operator == "*" else self.cross(left, right)
            case Call("^", (base, float(power))) if power.is_integer() and power >= 1:
                terms = first_order = self.terms(base)
                if len(terms) == 1:
                    raise StudyError(f'In a formula "^" crosses terms. For a power, write I({show(node)}).')
                for _ in range(min(int(power), len(first_order)) - 1):
                    terms = list(dict.fromkeys([*terms, *self.cross(terms, first_order)]))
                return terms
            case Call("factor" | "as.factor" | "C", (str(name),)):
                self.factors.add(name)
                return [self.variable(name)]
            case Call("offset" | "strata" | "|" | "||" | "Surv" | "~", _):
                raise StudyError(
                    f'"{show(node)}" cannot stand there. Add it alone, as in "y ~ x + (1 | site) + offset(o)".'
                )
            case Call(function, _) if function not in ("-", "^") and columns_in(node):
                return [self.variable(node)]
        hint = "Column names go in `backticks`." if isinstance(node, Text) else "Put arithmetic inside I()."
        raise StudyError(f"{show(node)} is not a term of a formula. {hint}")

    def variable(self, expression: Expression) -> Term:
        self.order.setdefault(expression, len(self.order))
        return (expression,)

    def cross(self, left: list[Term], right: list[Term]) -> list[Term]:
        limits.COLUMNS.check(len(left) * len(right), "The formula")
        crossed = dict.fromkeys(tuple(sorted({*a, *b}, key=self.order.__getitem__)) for a in left for b in right)
        limits.INTERACTION.check(max(map(len, crossed), default=0), "The formula")
        return list(crossed)
