"""From bins back to values: within a bin, a column is distributed as its observed values there."""

from typing import NamedTuple

import numpy as np

from bayesimpute.numerics.compiler import kernel


@kernel
def _invert(
    probabilities: np.ndarray, shares: np.ndarray, edges: np.ndarray, bins: np.ndarray, picks: np.ndarray
) -> None:
    for k in range(len(shares)):
        share, b = shares[k], 0
        while b < len(probabilities) - 1 and share >= probabilities[b, k]:
            share -= probabilities[b, k]
            b += 1
        size = edges[b + 1] - edges[b]
        place = int(share / probabilities[b, k] * size) if share < probabilities[b, k] else size
        bins[k], picks[k] = b, edges[b] + (place if place < size else size - 1)


@kernel
def _polya_urn(bins: np.ndarray, uniforms: np.ndarray, edges: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """A pick from each given bin. It goes back into that bin's urn, which lies from urn[firsts[bin]]."""
    drawn, urn, picks = np.zeros_like(firsts), np.empty(len(bins), np.int64), np.empty(len(bins), np.int64)
    for k, b in enumerate(bins):
        size = edges[b + 1] - edges[b]
        ball = int(uniforms[k] * (size + drawn[b]))
        picks[k] = edges[b] + ball if ball < size else urn[firsts[b] + ball - size]
        urn[firsts[b] + drawn[b]] = picks[k]
        drawn[b] += 1
    return picks


class Donors(NamedTuple):
    """A column's observed values in rising order. Bin b holds values[edges[b]:edges[b + 1]]."""

    values: np.ndarray
    edges: np.ndarray
    medians: np.ndarray  # these three by bin
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, cuts: np.ndarray) -> "Donors":
        values = np.sort(x)[: np.count_nonzero(~np.isnan(x))]
        edges = np.r_[0, np.searchsorted(values, cuts, side="right"), len(values)]
        sizes, middle = np.diff(edges), edges[:-1] + edges[1:]
        means = np.add.reduceat(values, edges[:-1]) / sizes
        variances = np.add.reduceat((values - np.repeat(means, sizes)) ** 2, edges[:-1]) / sizes
        return cls(values, edges, values[(middle - 1) // 2] / 2 + values[middle // 2] / 2, means, variances)

    def moments(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean and standard deviation, given its distribution over the bins, [bin, row]."""
        mean = (self.means[:, None] * probabilities).sum(axis=0)
        squares = self.variances[:, None] + (self.means[:, None] - mean) ** 2
        return mean, np.sqrt((squares * probabilities).sum(axis=0))

    def quantile(self, probabilities: np.ndarray, share: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's bin and value at the given share of its distribution."""
        rows = probabilities.shape[1]
        bins, picks = np.empty(rows, np.int16), np.empty(rows, np.int64)
        _invert(probabilities, np.full(rows, share), self.edges, bins, picks)
        return bins, self.values[picks]

    def bootstrap(self, bins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A value in each given bin, under one Bayesian bootstrap of the observed values (Rubin, 1981)."""
        counts = np.bincount(bins, minlength=len(self.means))
        return self.values[_polya_urn(bins, rng.random(len(bins)), self.edges, np.cumsum(counts) - counts)]
