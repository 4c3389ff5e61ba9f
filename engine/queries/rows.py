"""A design bound to one site's table: the SQL of every value that a row contributes."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

from ..adapters.base import NUMERIC, Table
from ..study.design import Design, DesignColumn, Factor, columns_of
from ..study.syntax import Expression, show
from .expressions import as_number, bin_code, is_missing, level_code
from .templates import flag, number, render

PERSON = "person_id"
TIED = 1e-9  # times closer than this share of their size differ by rounding noise


class RowState(IntEnum):
    INCOMPLETE = 0
    USED = 1
    WEIGHTLESS = 2
    NEVER_AT_RISK = 3


@dataclass(frozen=True)
class Rows:
    """Values go by aliases: v0, v1, ... for the variables, s0, ... for the strata, and y, w, shift and so on."""

    design: Design
    table: Table
    outcome: bool = True  # False for new rows that are to be predicted
    absent: frozenset[str] = frozenset()  # variables of a network that this site never measured
    within_levels: frozenset[str] = frozenset()  # variables that are known to hold no value outside their levels

    @cached_property
    def alias(self) -> dict[Expression, str]:
        return {variable: f"v{j}" for j, variable in enumerate(self.design.variables)}

    @cached_property
    def strata(self) -> dict[str, str]:
        names = self.design.formula.strata if self.design.model.formula else ()
        return {f"s{j}": name for j, name in enumerate(names) if name in self.table.columns}

    @cached_property
    def roles(self) -> dict[str, Expression]:
        model = self.design.model
        if not model.formula:
            return {}
        offsets = {f"o{j}": offset for j, offset in enumerate(self.design.formula.offsets)}
        weights = {"w": model.weights} if model.weights in self.table.columns and model.weights else {}
        return {**self.design.formula.roles, **weights, **offsets} if self.outcome else offsets

    @cached_property
    def direct(self) -> dict[str, str]:
        """Variables that need no check and no SQL, since they lie in memory as finite numbers."""
        columns, categories = self.table.columns, self.design.categories
        return {
            a: v
            for v, a in self.alias.items()
            if isinstance(v, str)
            and v not in categories
            and v in columns
            and columns[v].clean
            and columns[v].kind in NUMERIC
        }

    @cached_property
    def computed(self) -> dict[str, Expression]:
        """What each of the other aliases stands for."""
        variables = {alias: v for v, alias in self.alias.items() if alias not in self.direct and v not in self.absent}
        return {**variables, **self.raw, **self.roles, **self.strata}

    @cached_property
    def raw(self) -> dict[str, Expression]:
        """Binned variables that an external score uses as numbers."""
        factors = (f for score in self.design.scores for _, factors in score.parts for f in factors)
        return {
            f"raw_{self.alias[f.variable]}": f.variable
            for f in factors
            if f.level is None and f.variable in self.design.model.bins
        }

    @cached_property
    def values(self) -> dict[str, str]:
        model, columns = self.design.model, self.table.columns
        values = {alias: self._value(alias, expression) for alias, expression in self.computed.items()}
        values |= {self.alias[name]: "CAST(NULL AS INTEGER)" for name in self.absent}
        if model.family == "counts":  # to tell a missing value from one outside the levels
            values |= {f"has_{alias}": f"1 - {flag(is_missing(columns[str(v)]))}" for alias, v in self.computed.items()}
        keys = {"cluster_key": model.cluster, "person_key": PERSON}
        return values | {
            alias: columns[name].sql for alias, name in keys.items() if name and name in columns and self.outcome
        }

    @cached_property
    def all_values(self) -> dict[str, str]:
        return {alias: as_number(name, self.table.columns) for alias, name in self.direct.items()} | self.values

    @cached_property
    def site(self) -> str:
        name = self.design.model.site
        return self.table.columns[name].sql if name and name in self.table.columns else "0"

    @cached_property
    def missing(self) -> dict[str, str]:
        """For each column that a row needs, the condition that it lacks it."""
        model, columns = self.design.model, self.table.columns
        keys = [name for name in (model.site, model.cluster) if name and name in columns and self.outcome]
        return {
            name: is_missing(columns[name])
            for name in [*columns_of(self.computed.values()), *keys]
            if not columns[name].clean
        }

    @cached_property
    def state(self) -> str:
        model, values = self.design.model, self.values
        # A row with a missing value still counts in the tables of a network that it can inform.
        needed = [sql for name, sql in self.missing.items() if model.family != "counts" or name == model.site]
        branches = {RowState.INCOMPLETE: " OR ".join(needed)}
        if "w" in values:
            branches[RowState.WEIGHTLESS] = f"{values['w']} = 0"
        if "t_entry" in values:
            entry, exit_ = values["t_entry"], values["t_exit"]
            branches[RowState.NEVER_AT_RISK] = (
                f"{exit_} >= 0 AND {exit_} < 1e150 AND {entry} >= {exit_} * (1 - {TIED}) AND ({entry} >= {exit_} OR "
                f"{exit_} <> floor({exit_}))"
            )
        cases = " ".join(f"WHEN {condition} THEN {state:d}" for state, condition in branches.items() if condition)
        return f"CASE {cases} ELSE {RowState.USED:d} END" if cases else f"{RowState.USED:d}"

    @property
    def shift(self) -> str:
        return " + ".join(alias for alias in self.roles if alias.startswith("o")) or "CAST(0 AS DOUBLE)"

    def factor_alias(self, factor: Factor) -> str:
        alias = self.alias[factor.variable]
        return f"raw_{alias}" if factor.level is None and f"raw_{alias}" in self.raw else alias

    def label(self, alias: str) -> str:
        return show(self.computed[alias])

    def inputs(self, values: dict[str, str] | None = None) -> str:
        """The step that gives every row's site, state and values."""
        values = self.values if values is None else values
        return render("aggregates/inputs", table=self.table.sql, site=self.site, state=self.state, values=values)

    @cached_property
    def context(self) -> dict[str, Any]:
        """What the templates of the sums need to know: the `inputs` step, and the design's columns x0, x1, ..."""
        carried = [alias for alias in ("t_entry", "t_exit", "y", "cluster_key", *self.strata) if alias in self.values]
        return {
            "inputs": self.inputs(self.all_values),
            "carried": carried,
            "weight": "w" if "w" in self.values else "CAST(1 AS DOUBLE)",
            "shift": self.shift,
            "columns": {f"x{j}": self._column(column) for j, column in enumerate(self.design.columns)},
        }

    def _value(self, alias: str, expression: Expression) -> str:
        model, columns = self.design.model, self.table.columns
        if isinstance(expression, str) and alias[0] in "vs":
            if expression in model.bins:
                return bin_code(expression, columns[expression], model.bins[expression])
            if expression in self.design.categories:
                return level_code(columns[expression], self.design.categories[expression])
            if alias[0] == "s":
                return columns[expression].sql
        return as_number(expression, columns)

    def _column(self, column: DesignColumn) -> str:
        if column.parts:
            return " + ".join(
                f"{number(coefficient)} * {self._product(factors)}" for coefficient, factors in column.parts
            )
        return self._product(column.factors)

    def _product(self, factors: tuple[Factor, ...]) -> str:
        return " * ".join(
            self.factor_alias(f)
            if f.level is None
            else f"CAST({flag(f'{self.alias[f.variable]} = {f.level}')} AS DOUBLE)"
            for f in factors
        )
