"""One column's naive Bayes model on binned data, optionally tree-augmented: a step of BIIG and WBIIG.

See `count_tables` for the layout of the arrays.
"""

from typing import NamedTuple

import numpy as np

from bayesimpute.models.biig.count_tables import Binned, count_fills, count_rows
from bayesimpute.numerics.information import shared_bits

_TREE_COLUMNS, _TREE_ROWS, _TREE_LEVELS = 24, 10_000, 32
_STRENGTHS = 2.0 ** np.arange(-1, 12)


class Step(NamedTuple):
    data: Binned
    column: int
    factors: np.ndarray
    groups: np.ndarray  # the entry at which each distribution over a predictor's levels begins
    prior: np.ndarray  # [entry, 1]: Dirichlet concentrations
    counts: np.ndarray  # of the observed cells, with the spare entry and level

    def current_counts(self, filled: np.ndarray) -> np.ndarray:
        """[entry, level]: the counts when the cells filled so far are taken as data."""
        counts = self.counts.copy()
        count_fills(self.data, filled, self.column, self.factors, counts)
        return counts[:-1, :-1]

    def tables(self, counts: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """[entry, level]: the posterior mean of the probability tables or, given a generator, a draw."""
        mass = counts + self.prior
        if rng is not None:
            mass = rng.standard_gamma(mass) + 1e-300  # a gamma of tiny shape can underflow
        totals = _group_totals(mass, self.groups)
        totals[0] = mass[0].sum()
        return mass / totals

    def mean_logs(self, filled: np.ndarray) -> np.ndarray:
        """The `log_tables` of the posterior mean."""
        counts = self.current_counts(filled)
        return log_tables(self.tables(counts), counts)


def _spanning_forest(weights: np.ndarray) -> np.ndarray:
    """Prim's maximum spanning tree, without its edges of negative weight: each node's parent, or -1."""
    parents, best = np.full(len(weights), -1), np.zeros(len(weights))
    free = np.ones(len(weights), dtype=bool)
    while free.any():
        node = np.argmax(np.where(free, best, -1))
        free[node] = False
        closer = free & (weights[node] > best)
        parents[closer], best[closer] = node, weights[node, closer]
    return parents


def tree_parents(data: Binned, column: int, predictors: np.ndarray) -> np.ndarray:
    """Each predictor's parent or -1, by mutual information given the response (Friedman and others, 1997).

    The tree spans the predictors that say most about the response. An edge must pay for itself by AIC.
    """
    rows = np.flatnonzero(data.codes[column] >= 0)
    rows = rows[:: -(-len(rows) // _TREE_ROWS)]
    parents, sizes = np.full(len(predictors), -1), data.sizes[predictors]
    small = np.flatnonzero(sizes <= _TREE_LEVELS)
    if len(small) < 2:
        return parents
    involved = np.r_[column, predictors[small]]
    codes = data.codes[np.ix_(involved, rows)]
    relevance = shared_bits(codes, data.sizes[involved], slice(1, None), slice(1))[:, 0]
    best = np.argsort(-relevance.round(6), kind="stable")[:_TREE_COLUMNS]
    nodes, members, everyone = small[best], codes[1 + best], slice(None)
    bits = sum(
        shared_bits(members[:, codes[0] == v], sizes[nodes], everyone, everyone)
        for v in range(data.sizes[column])
    )
    parameters = data.sizes[column] * np.outer(sizes[nodes] - 1, sizes[nodes] - 1)
    tree = _spanning_forest((np.log(2) * bits - parameters).round(6))
    parents[nodes] = np.where(tree >= 0, predictors[nodes[tree]], -1)
    return parents


def _group_totals(table: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each entry's total over its group."""
    return np.repeat(np.add.reduceat(table, groups), np.diff(groups, append=len(table)), axis=0)


def _adaptive_prior(counts: np.ndarray, groups: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Centre each table on independence from the response, as firmly as its marginal likelihood favours."""
    from scipy.special import gammaln

    pooled = counts.sum(axis=1, keepdims=True) + 1.0
    centre, totals = pooled / _group_totals(pooled, groups), np.add.reduceat(counts, groups)
    strength = _STRENGTHS[:, None, None]
    cells = (gammaln(counts + strength * centre) - gammaln(strength * centre)).sum(axis=2)
    sums = (gammaln(totals + strength) - gammaln(strength)).sum(axis=2)
    by_group = np.add.reduceat(cells, groups, axis=1) - sums
    by_table = np.add.reduceat(by_group, np.searchsorted(groups, firsts), axis=1)
    chosen = _STRENGTHS[by_table.round(6).argmax(axis=0)]
    prior = centre * np.repeat(chosen, np.diff(firsts, append=len(counts)))[:, None]
    prior[0] = 1.0
    return prior


def plan_step(
    data: Binned, column: int, predictors: np.ndarray, tree: bool = False, smoothing: float | str = 1.0
) -> Step:
    """Lay out the tables that predict `column`, and count the observed cells."""
    parents = tree_parents(data, column, predictors) if tree else np.full(len(predictors), -1)
    sizes, copies = data.sizes[predictors], 1 + np.where(parents >= 0, data.sizes[parents], 0)
    firsts = np.cumsum(np.r_[1, sizes * copies])
    factors = np.column_stack([predictors, sizes, parents, firsts[:-1]]).astype(np.int64)
    groups = np.cumsum(np.r_[0, 1, np.repeat(sizes, copies)])[:-1]
    counts = np.zeros((firsts[-1] + 1, data.sizes[column] + 1), dtype=np.int32)
    count_rows(data.codes, column, factors, counts)
    if smoothing == "adaptive":
        tables = np.r_[0, firsts[:-1], (firsts[:-1] + sizes)[parents >= 0]]
        prior = _adaptive_prior(counts[:-1, :-1], groups, np.sort(tables))
    else:
        prior = np.full((firsts[-1], 1), float(smoothing))
    return Step(data, column, factors, groups, prior, counts)


def log_tables(probabilities: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The tables as `posterior` reads them. A level unseen in training, like a gap, says nothing."""
    logs = np.zeros((len(counts) + 1, counts.shape[1]))
    np.log(probabilities, out=logs[:-1], where=counts.any(axis=1, keepdims=True))
    return logs


def likeliest(probabilities: np.ndarray) -> np.ndarray:
    """Each row's likeliest level. Ties go to the first, whatever the rounding."""
    return np.argmax(probabilities >= probabilities.max(axis=0) * (1 - 1e-10), axis=0)
