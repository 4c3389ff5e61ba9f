"""Folds that balance events within strata, and depend on nothing but a site's own rows and the seed."""

import numpy as np

from ..aggregates import Array
from .block import Block


def assign_folds(block: Block, count: int, seed: int, scores: int) -> Array:
    """A cluster's or a person's rows stay together. The last `scores` columns only break ties."""
    own = block.x.shape[1] - scores
    # Rounded, so that equal rows get equal signatures whatever the order of the additions.
    signatures = [block.x[:, own:].sum(axis=1), block.w, block.x[:, :own] @ np.cos(np.arange(own)), block.shift]
    keys = [s.astype(np.float32) for s in signatures] + [block.extra.get("t_entry", block.y), block.extra["t_exit"]]
    order = np.lexsort([*keys, block.y, block.stratum])
    unit = block.extra.get("cluster_key", block.extra.get("person_key", np.arange(len(block)))).astype(np.int64)
    unit = unit * (int(block.site.max()) + 1) + block.site
    # Each unit is dealt as its last row in that order, which is an event if it has one in its last stratum.
    _, last, member = np.unique(unit[order][::-1], return_index=True, return_inverse=True)
    leaders = order[::-1][last]
    by_rank = np.argsort(-last)
    site = block.site[leaders[by_rank]]
    first = np.searchsorted(site, site)
    place = np.arange(len(site)) - first
    luck = np.random.default_rng(abs(seed)).random(len(site))[place]
    dealt = by_rank[np.lexsort([luck, block.y[leaders[by_rank]], block.stratum[leaders[by_rank]]])]
    # Sites start dealing at different folds, or many small ones would fill the first fold.
    start = (block.extra["t_exit"][leaders[by_rank][first]] * 6_180.339_887 % 1 * count).astype(int)
    fold_of_unit, folds = np.empty(len(site), int), np.empty(len(block), int)
    fold_of_unit[dealt] = (place + start) % count
    folds[order[::-1]] = fold_of_unit[member]
    return folds
