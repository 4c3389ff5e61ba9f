"""How much to borrow from each external score: CoxKL's η, and the search for it."""

from collections.abc import Callable, Sequence

import numpy as np

from ..aggregates import Array

Eta = tuple[float, ...]  # one number for each external model
# From 0 to the practically infinite. Searches stay on this lattice, so files can ask about all of it at once.
LATTICE = (0.0, *(float(f"{10 ** (k / 8):.3g}") for k in range(-15, 24)), 1e6)


def shares(etas: Sequence[Eta]) -> Array:
    """The tilt is Σ share_m Ũ_m."""
    values = np.array(etas, float).reshape(len(etas), -1)
    return np.asarray(values / (1 + values.sum(axis=1, keepdims=True)))


def search_eta(losses: Callable[[list[Eta]], list[float]], models: int, finest: int = 1) -> None:
    """Visits a coarse grid and refines near the best. Several models take turns, so no product grid is needed."""
    top, seen = len(LATTICE) - 1, dict[tuple[int, ...], float]()

    def best_of(places: list[tuple[int, ...]]) -> tuple[int, ...]:
        new = [place for place in dict.fromkeys(places) if place not in seen]
        seen.update(zip(new, losses([tuple(LATTICE[k] for k in place) for place in new]) if new else ()))
        return min(seen, key=lambda place: (round(seen[place], 7), place))

    def along(here: tuple[int, ...], moving: Sequence[int], steps: Sequence[int]) -> list[tuple[int, ...]]:
        return [tuple(min(max(k + step * (m in moving), 0), top) for m, k in enumerate(here)) for step in steps]

    here, coarse = (0,) * models, range(-top, top + 1, 4)
    directions = [[m] for m in range(models)] + [list(range(models))] * (models > 1)
    here = best_of([place for moving in directions for place in along(here, moving, coarse)])
    for steps in [coarse] * 2 * (models > 1) + [(-step, step) for step in (2, 1) if step >= finest]:
        for moving in directions:
            here = best_of(along(here, moving, steps))
