"""The columns of a model, once it is known which variables are categorical and what their levels are."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .. import limits
from ..errors import StudyError, suggestion
from .formula import Formula, Term, read_formula
from .model import Model, fingerprint
from .syntax import Expression, columns_in, parse, show

INTERCEPT = "Intercept"


class Factor(NamedTuple):
    """A number, or with `level` the indicator of a categorical variable's level of that index."""

    variable: Expression
    level: int | None = None


class DesignColumn(NamedTuple):
    """A product of factors or, for an external score, a weighted sum of such products."""

    name: str
    term: str
    factors: tuple[Factor, ...]
    parts: tuple[tuple[float, tuple[Factor, ...]], ...] = ()


@dataclass(frozen=True)
class Design:
    model: Model
    dot: tuple[str, ...]  # what `.` stands for
    categories: Mapping[str, tuple[str, ...]]
    # Variables that keep a column for every level, because the reference is not agreed yet. Any agreed design
    # is then a selection from these columns, which is what lets a study by files find its levels in round one.
    unagreed: frozenset[str] = frozenset()

    @cached_property
    def formula(self) -> Formula:
        return read_formula(self.model.formula, self.dot, intercept=self.model.family == "cox")

    @cached_property
    def columns(self) -> tuple[DesignColumn, ...]:
        """The fixed columns, those that are random only, then the external scores. The intercept is none of them."""
        if self.model.family == "counts":
            return ()
        random = (column for terms, _ in self.formula.random for column in self._coded(terms))
        columns = tuple({column.name: column for column in (*self.fixed, *random, *self.scores)}.values())
        if len(columns) < len(self.fixed):
            raise StudyError("Two columns of the model get the same name. Rename one of the variables.")
        return columns

    @cached_property
    def fixed(self) -> tuple[DesignColumn, ...]:
        return self._coded(self.formula.terms)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def has_intercept(self) -> bool:
        return self.model.family != "cox" and () in self.formula.terms

    @cached_property
    def coefficient_names(self) -> list[str]:
        """Sites take a coefficient for every column and, outside Cox models, a first one for the intercept."""
        return self.names if self.model.family == "cox" else [INTERCEPT, *self.names]

    @property
    def positions(self) -> range:
        """Those of the coefficients that the formula's fixed part estimates."""
        first = int(self.model.family != "cox")
        return range(first - self.has_intercept, first + len(self.fixed))

    @property
    def fold_count(self) -> int:
        folds = self.model.folds
        return len(self.categories[folds]) if isinstance(folds, str) else folds or 0

    @cached_property
    def random_blocks(self) -> list[list[str]]:
        """The names of the random effects. Those within a block are correlated."""
        blocks = []
        for terms, correlated in self.formula.random:
            named = [(INTERCEPT, INTERCEPT)] * (() in terms) + [(c.term, c.name) for c in self._coded(terms)]
            grouped = itertools.groupby(named, key=(lambda _: "") if correlated else (lambda pair: pair[0]))
            blocks += [[name for _, name in group] for _, group in grouped]
        return blocks

    @cached_property
    def scores(self) -> tuple[DesignColumn, ...]:
        columns = []
        for m, score in enumerate(self.model.scores):
            name = f"(external {m + 1})"
            if isinstance(score, str):
                columns.append(DesignColumn(name, name, (Factor(score),)))
            else:
                parts = tuple((coefficient, self._factors_named(term)) for term, coefficient in score.items())
                columns.append(DesignColumn(name, name, (), parts))
        return tuple(columns)

    @cached_property
    def variables(self) -> list[Expression]:
        return variables_of(self.model, self.formula if self.model.formula else None, self.dot)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint([self.model, self.dot, self.categories, sorted(self.unagreed)])

    def _coded(self, terms: Sequence[Term]) -> tuple[DesignColumn, ...]:
        """R's coding: a factor loses its reference level where the rest of its term is in the model already."""
        columns: list[DesignColumn] = []
        spanned = {term for term in terms if not term}
        for term in filter(None, terms):
            if len(term) == 1 and isinstance(term[0], str) and term[0] not in self.categories:
                columns.append(DesignColumn(term[0], term[0], (Factor(term[0]),)))
            else:
                choices = [self._choices(v, tuple(u for u in term if u != v) in spanned) for v in term]
                limits.COLUMNS.check(len(columns) + math.prod(map(len, choices)), "The design")
                label = ":".join(map(show, term))
                for factors in itertools.product(*reversed(choices)):  # the first variable changes fastest
                    columns.append(DesignColumn(":".join(map(self._name, factors[::-1])), label, factors[::-1]))
                if all(variable in self.categories for variable in term):
                    spanned.add(())
            spanned.add(term)
        if any(column.name == INTERCEPT for column in columns):
            raise StudyError(f'A column cannot be called "{INTERCEPT}". Rename it, or write I({INTERCEPT}).')
        return tuple(columns)

    def _choices(self, variable: Expression, contrast: bool) -> list[Factor]:
        if not isinstance(variable, str) or variable not in self.categories:
            return [Factor(variable)]
        count = len(self.categories[variable])
        # A lone level keeps its column, so that it is dropped by name like any constant.
        first = int(contrast and variable not in self.unagreed and count > 1)
        return [Factor(variable, level) for level in range(first, count)]

    def _name(self, factor: Factor) -> str:
        name = show(factor.variable)
        return name if factor.level is None else f"{name}[{self.categories[name][factor.level]}]"

    def _factors_named(self, term: str) -> tuple[Factor, ...]:
        factors = []
        for variable, level in term_parts(term, self.dot):
            levels = self.categories.get(variable, ()) if isinstance(variable, str) else ()
            if level is not None and level not in levels and variable in self.unagreed:
                factors.append(Factor(variable, len(levels)))  # another site's level: zero here
            elif level is not None and level not in levels:
                known = [f"{show(variable)}[{level}]" for level in levels] or self.names
                raise StudyError(f'The external term "{term}" matches no column. {suggestion(term, known)}')
            else:
                factors.append(Factor(variable, None if level is None else levels.index(level)))
        if bare := [
            f.variable
            for f in factors
            if f.level is None and f.variable in self.categories and f.variable not in self.model.bins
        ]:
            known = [f"{bare[0]}[{level}]" for level in self.categories[str(bare[0])]]
            raise StudyError(f'The external term "{term}" must name a level of "{bare[0]}". {suggestion(term, known)}')
        return tuple(factors)


def term_parts(term: str, known: Iterable[str] = ()) -> list[tuple[Expression, str | None]]:
    """The variables and levels in a name such as `age:sex[female]` or `log(bili)`."""
    if ":" in term and term in known:
        return [(term, None)]
    parts: list[tuple[Expression, str | None]] = []
    for part in re.findall(r"(?:\[.*?\](?=:|$)|[^:])+", term) or [term]:
        if found := re.fullmatch(r"([^\[]+)\[(.*)\]", part, re.S):
            parts.append((found[1], found[2]))
        else:
            parts.append((parse(part) if re.match(r"\w+\(.*\)$|`", part) else part, None))
    return parts


def variables_of(model: Model, formula: Formula | None, dot: Sequence[str]) -> list[Expression]:
    """Every variable of the terms, the external scores and the folds, before any levels are known."""
    if formula is None:
        return list(model.variables)
    terms = [*formula.terms, *(term for terms, _ in formula.random for term in terms)]
    variables = list(itertools.chain.from_iterable(terms))
    for score in model.scores:
        variables += [score] if isinstance(score, str) else [v for term in score for v, _ in term_parts(term, dot)]
    return list(dict.fromkeys(variables + ([model.folds] if isinstance(model.folds, str) else [])))


def columns_of(expressions: Iterable[Expression]) -> list[str]:
    return list(dict.fromkeys(name for expression in expressions for name in columns_in(expression)))
