"""A Bayesian network: its tables, exact inference, and the formats that it is written in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ..aggregates import Array
from ..errors import DataError, StudyError, listing, one_of, suggestion
from ..files import FilePath, write_whole
from ..sites.new_rows import NewRows, read_new_rows
from ..solvers.inference import MISSING, posteriors
from ..sources.places import Data
from ..study.design import Design
from ..study.model import Model, bin_labels, level_text


@dataclass(frozen=True, eq=False, repr=False)
class BayesianNetwork:
    states: dict[str, tuple[str, ...]]
    parents: dict[str, tuple[str, ...]]
    tables: dict[str, Array]  # with an axis for each parent, and a last one for the variable
    bins: dict[str, tuple[float, ...]]  # the cut points of the variables that data holds as numbers

    def __repr__(self) -> str:
        return f"<BayesianNetwork: {len(self.states)} variables, {sum(map(len, self.parents.values()))} arcs>"

    def table(self, variable: str) -> pl.DataFrame:
        """One variable's conditional probabilities, a row for each cell."""
        names = (*self.parents[self._known(variable)], variable)
        cells = np.indices(self.tables[variable].shape).reshape(len(names), -1)
        columns = {name: np.array(self.states[name])[cell] for name, cell in zip(names, cells)}
        return pl.DataFrame({**columns, "probability": self.tables[variable].ravel()})

    def posterior(self, variable: str, given: Mapping[str, Any] | None = None) -> dict[str, float]:
        """The probability of each state, given the states (or, with bins, the values) of any other variables."""
        evidence = np.full((1, len(self.states)), MISSING)
        for name, state in (given or {}).items():
            evidence[0, list(self.states).index(self._known(name))] = (
                MISSING if state is None else self._code(name, state)
            )
        own = evidence[0, list(self.states).index(self._known(variable))]
        found = self._posteriors(evidence, variable)[0]
        found = found if own == MISSING else found * (np.arange(len(found)) == own)
        if not found.sum() > 0:
            raise DataError(
                f"The evidence on {listing(given or ())} is impossible in this network. Check those states."
            )
        return dict(zip(self.states[variable], (found / found.sum()).tolist()))

    def predict(
        self, data: Data, variable: str, *, hidden: Sequence[str] = (), keep: Sequence[str] = ()
    ) -> pl.DataFrame:
        """The posterior of `variable` for each row. Missing values, absent columns and `hidden` ones are summed out."""
        rows, found = self.scored(data, variable, hidden, keep)
        return rows.beside(**{f"{variable}[{state}]": column for state, column in zip(self.states[variable], found.T)})

    def scored(
        self, data: Data, variable: str, hidden: Sequence[str], keep: Sequence[str] = (), *, outcome: bool = False
    ) -> tuple[NewRows, Array]:
        """The rows, whose `products` are the level codes of all variables, and their posteriors."""
        unread = {*map(self._known, hidden), *[self._known(variable)] * (not outcome)}
        names = [name for name in self.states if name not in unread]
        levels = {name: self.states[name] for name in names if name not in self.bins}
        design = Design(Model(family="counts", variables=tuple(names), levels=levels, bins=self.bins), (), self.states)
        rows = read_new_rows(data, design, None, keep=keep)
        evidence = np.full((len(rows.usable), len(self.states)), MISSING, np.int16)
        evidence[:, [name not in unread for name in self.states]] = rows.products
        found = self._posteriors(evidence, variable)
        if np.isnan(found).any():
            raise DataError(
                "The evidence of some rows is impossible in this network. "
                "Check their states, or learn with a prior above 0."
            )
        return NewRows(rows.kept, rows.usable, rows.values, evidence), found

    def to_bif(self) -> str:
        from .network_formats import write_bif

        return write_bif(self)

    def to_pmml(self, target: str | None = None) -> str:
        from .network_formats import write_pmml

        return write_pmml(self, target and self._known(target))

    def to_dot(self) -> str:
        from .network_formats import write_dot

        return write_dot(self)

    def save(self, path: FilePath) -> Path:
        """As BIF, PMML 4.4 or Graphviz DOT, by the file's ending."""
        writers = {
            ".bif": self.to_bif,
            ".pmml": self.to_pmml,
            ".xml": self.to_pmml,
            ".dot": self.to_dot,
            ".gv": self.to_dot,
        }
        one_of("A network file's ending", Path(path).suffix.lower(), list(writers))
        return write_whole(path, writers[Path(path).suffix.lower()]())

    def _posteriors(self, evidence: Array, variable: str) -> Array:
        index, tables = {name: v for v, name in enumerate(self.states)}, [self.tables[name] for name in self.states]
        families = [tuple(index[member] for member in (*self.parents[name], name)) for name in self.states]
        sizes, positive = [len(states) for states in self.states.values()], all(table.all() for table in tables)
        return posteriors(
            families, sizes, lambda v, at, _: np.atleast_1d(tables[v][at]), evidence, index[variable], positive=positive
        )

    def _known(self, name: str) -> str:
        if name not in self.states:
            raise StudyError(f'The network has no variable "{name}". {suggestion(str(name), self.states)}')
        return name

    def _code(self, name: str, state: Any) -> int:
        if name in self.bins and isinstance(state, int | float | np.number) and np.isfinite(state):
            state = bin_labels(self.bins[name])[np.searchsorted(self.bins[name], state, side="right")]
        spellings = [level_text(state), str(state), str(state).upper()][: 1 + 2 * isinstance(state, bool)]
        for spelling in spellings:
            if spelling in self.states[name]:
                return self.states[name].index(spelling)
        raise StudyError(f'"{state}" is not a state of "{name}". Its states are {listing(self.states[name], most=20)}.')
