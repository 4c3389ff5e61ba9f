"""Checks a site's sums, and turns those of round one, taken with its own levels, into sums of the agreed design."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from ..aggregates import Aggregate, Array, BySite, Counts, Derivatives, Moments, OwnFits, Spread, Total
from ..questions import AskCounts, AskDerivatives, AskFolds, AskMeat, AskMoments, AskOwnFits, AskPairs, AskSpread
from ..sites.tables import split_tables, table_shapes
from ..study.design import Design


def is_answer(sums: Aggregate, question: Any, design: Design, sites: Sequence[str]) -> bool:
    """Whether the sums are of the design, sites, kind and shape that the question calls for."""
    k, p, q = len(sites), len(design.columns), len(design.coefficient_names)
    expected: tuple[type, list[tuple[int, ...]]]
    match question:
        case AskMoments():
            expected = Moments, [(k,), (k,), (k,), (k, p + 1), (k, p + 1, p + 1)]
        case AskSpread():
            expected = Spread, [(k,), (k, p + 2), (k, p + 2)]
        case AskOwnFits():
            expected = OwnFits, [(k, p), (k, q), (k,), (k, q), (k, q, q), (k,)]
        case AskDerivatives(at=at, order=order):
            expected = (
                Derivatives,
                [at.shape, (len(at),), at.shape if order else (0,), (*at.shape, q) if order == 2 else (0,)],
            )
        case AskCounts(tables=tables):
            expected = Counts, [(k, sum(map(math.prod, table_shapes(design, tables)))), (k,)]
        case AskMeat():
            expected = Total, [(q, q)]
        case AskPairs(at=at):
            expected = Total, [(len(at), 3)]
        case AskFolds():
            expected = Total, [(design.fold_count, 2)]
    arrays = [value for name in sums.__struct_fields__ if isinstance(value := getattr(sums, name), np.ndarray)]
    shapes = [array.shape for array in arrays]
    same = len(shapes) == len(expected[1]) and all(
        a == b or 0 == math.prod(a) == math.prod(b) for a, b in zip(shapes, expected[1])
    )
    weighted = not isinstance(sums, Moments | Spread) or bool(np.all(sums.weight > 0))
    return (
        same
        and weighted
        and type(sums) is expected[0]
        and sums.design == design.fingerprint
        and (not isinstance(sums, BySite) or sums.sites == tuple(sites))
    )


def aligned(sums: Aggregate, question: Any, own: Design, agreed: Design) -> Aggregate:
    """Each agreed column is one of the site's own, or is zero there."""
    sums, pick = replace(sums, design=agreed.fingerprint), _selection(own.names, agreed.names)
    match sums:
        case Moments():
            pick = _with_more(pick, 1)
            return replace(sums, means=sums.means @ pick, scatter=pick.T @ sums.scatter @ pick)
        case Spread():
            return replace(sums, means=sums.means @ _with_more(pick, 2), squares=sums.squares @ _with_more(pick, 2))
        case OwnFits():
            return _own_fits(sums, pick, own, agreed)
        case Counts():
            tables = []
            for variables, table in zip(question.tables, split_tables(sums, own, question.tables)):
                for name in variables:  # each step moves the first variable's axis to the end
                    table = np.tensordot(
                        table, _selection(own.categories.get(name, ()), agreed.categories.get(name, ())), (1, 0)
                    )
                tables.append(table.reshape(len(table), -1))
            return replace(sums, cells=np.hstack(tables))
    return sums


def _own_fits(fits: OwnFits, pick: Array, own: Design, agreed: Design) -> OwnFits:
    """The site's quadratic, with the coefficients that the agreed design lacks held at zero."""
    coefficients = _selection(own.coefficient_names, agreed.coefficient_names)
    expansion = fits.about(None)
    at = fits.at @ coefficients
    moved = expansion.moved_to(at @ coefficients.T).through(coefficients, at)
    return OwnFits(
        fits.design, fits.sites, fits.centre @ pick, at, moved.log_likelihood, moved.score, moved.information, fits.best
    )


def _selection(own: Sequence[str], agreed: Sequence[str]) -> Array:
    return np.asarray(np.array(own, object).reshape(-1, 1) == np.array(agreed, object).reshape(1, -1), float)


def _with_more(pick: Array, count: int) -> Array:
    """With further columns at the end, which both designs have."""
    wider = np.pad(pick, (0, count))
    wider[-count:, -count:] = np.eye(count)
    return wider
