"""Log-likelihoods of the regression families, each with its score and information."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesimpute.formula.design import Response

_SMALL_STRATUM, _BATCH_ROWS = 50, 500


class Slope(NamedTuple):
    """A log-likelihood at one point."""

    value: float
    score: np.ndarray
    information: np.ndarray


Likelihood = Callable[[np.ndarray], Slope]


def expit(eta: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(eta, -700)))


def _gram(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if weights.min() < 0:
        return (x.T * weights) @ x
    root = x.T * np.sqrt(weights)
    return root @ root.T  # NumPy sees the symmetry and does half the work


def logistic(x: np.ndarray, response: Response, beta: np.ndarray) -> Slope:
    # Working from the chance of the level not seen keeps tiny residuals exact, which shows separation.
    sign = 2.0 * response.y - 1
    margin = sign * (x @ beta + response.offset)
    tail = np.exp(-np.abs(margin))
    other = np.where(margin > 0, tail, 1) / (1 + tail)
    value = (np.minimum(margin, 0) - np.log1p(tail)).sum()
    return Slope(value, (sign * other) @ x, _gram(x, tail / (1 + tail) ** 2))


def firth(x: np.ndarray, response: Response, beta: np.ndarray) -> Slope:
    """The logistic likelihood times Jeffreys' prior (Firth, 1993). Its curvature holds leverages fixed."""
    plain = logistic(x, response, beta)
    sign, determinant = np.linalg.slogdet(plain.information)
    if sign <= 0:
        return plain._replace(value=-np.inf)
    eta = x @ beta + response.offset
    weights = expit(eta) * expit(-eta)
    leverage = weights * ((x @ np.linalg.inv(plain.information)) * x).sum(axis=1)
    score = plain.score + (leverage * (0.5 - expit(eta))) @ x
    return Slope(plain.value + determinant / 2, score, _gram(x, weights * (1 + leverage)))


def poisson(x: np.ndarray, response: Response, beta: np.ndarray) -> Slope:
    eta = x @ beta + response.offset
    mean = np.exp(eta)
    return Slope(response.y @ eta - mean.sum(), (response.y - mean) @ x, _gram(x, mean))


def softmax(x: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """Each level's probability, a level to a row. `beta` runs through the terms for each later level."""
    eta = np.vstack([np.zeros(len(x)), beta.reshape(-1, x.shape[1]) @ x.T])
    odds = np.exp(eta - eta.max(axis=0))
    return odds / odds.sum(axis=0)


def multinomial(x: np.ndarray, response: Response, beta: np.ndarray) -> Slope:
    p = softmax(x, beta)
    k, width = len(p) - 1, x.shape[1]
    information = np.empty((k, width, k, width))
    for a in range(k):
        for b in range(a + 1):
            information[a, :, b] = information[b, :, a] = _gram(x, p[a + 1] * ((a == b) - p[b + 1]))
    residual = (np.arange(1, k + 1)[:, None] == response.y) - p[1:]
    value = np.log(p[response.y, np.arange(len(x))]).sum()
    return Slope(value, (residual @ x).ravel(), information.reshape(k * width, -1))


def ordinal(x: np.ndarray, response: Response, theta: np.ndarray) -> Slope:
    """Proportional odds: logit P(y <= j) = cut_j - x beta. `theta` is beta, then the cuts."""
    width, y = x.shape[1], response.y
    eta = x @ theta[:width] + response.offset
    cuts = np.concatenate([[-np.inf], theta[width:], [np.inf]])
    high, low = cuts[y + 1] - eta, cuts[y] - eta
    below_high, above_high, below_low, above_low = expit(high), expit(-high), expit(low), expit(-low)
    p = below_high * above_low * -np.expm1(low - high)
    which = np.arange(len(cuts) - 2)
    d_high, d_low = np.hstack([-x, y[:, None] == which]), np.hstack([-x, y[:, None] == which + 1])
    u, v = below_high * above_high / p, below_low * above_low / p
    scores = d_high * u[:, None] - d_low * v[:, None]
    curvature = _gram(d_high, u * (above_high - below_high)) - _gram(d_low, v * (above_low - below_low))
    return Slope(np.log(p).sum(), scores.sum(axis=0), scores.T @ scores - curvature)


def _tail_sums(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each start, the sum of the columns of `values` from there on."""
    sums = np.zeros((len(values), values.shape[1] + 1))
    np.cumsum(values[:, ::-1], axis=1, out=sums[:, 1:])
    return sums[:, values.shape[1] - starts]


class _RiskSets:
    """Cox's partial likelihood with Efron's rule for ties, for the rows of one or more whole strata."""

    def __init__(self, x: np.ndarray, response: Response, rows: np.ndarray) -> None:
        assert response.time is not None
        time, entry = response.time[rows], None if response.entry is None else response.entry[rows]
        if response.cluster is not None and np.ptp(stratum := response.cluster[rows]):
            # Strata are laid end to end on one clock, and each row enters late, where its own begins.
            both = np.array([time, np.full(len(rows), -np.inf) if entry is None else entry])
            time, entry = np.unique(both, return_inverse=True)[1].reshape(2, -1) + stratum * both.size
        by_time = np.argsort(time, kind="stable")
        rows, time = rows[by_time], time[by_time]
        self.terms = np.vstack([np.ones(len(rows)), x[rows].T])
        self.offset = response.offset[rows]
        self.events = np.flatnonzero(response.y[rows])
        moments, self.first, self.tie, sizes = np.unique(
            time[self.events], return_index=True, return_inverse=True, return_counts=True
        )
        self.share = (np.arange(len(self.events)) - self.first[self.tie]) / sizes[self.tie]
        self.at_risk = np.searchsorted(time, moments)
        self.passed = np.searchsorted(moments, time, side="right")
        self.late = None
        if entry is not None:
            entry = entry[by_time]
            order = np.argsort(entry)
            entered = np.searchsorted(moments, entry, side="right")
            self.late = order, np.searchsorted(entry[order], moments), entered

    def __call__(self, beta: np.ndarray) -> Slope:
        x = self.terms[1:]
        eta = beta @ x + self.offset
        eta -= eta.max()
        weighted = self.terms * np.exp(eta)
        risk = _tail_sums(weighted, self.at_risk)
        if self.late is not None:
            risk -= _tail_sums(weighted[:, self.late[0]], self.late[1])
        tied = np.add.reduceat(weighted[:, self.events], self.first, axis=1)
        sums = risk[:, self.tie] - self.share * tied[:, self.tie]
        total, means = sums[0], sums[1:] / sums[0]
        hazard = np.concatenate([[0], np.add.reduceat(1 / total, self.first).cumsum()])
        exposure = hazard[self.passed] - (0 if self.late is None else hazard[self.late[2]])
        exposure[self.events] -= np.add.reduceat(self.share / total, self.first)[self.tie]
        return Slope(
            (eta[self.events] - np.log(total)).sum(),
            (x[:, self.events] - means).sum(axis=1),
            _gram(x.T, weighted[0] * exposure) - means @ means.T,
        )


def _cox(x: np.ndarray, response: Response) -> Likelihood:
    batches = [np.arange(len(x))]
    if response.cluster is not None:
        # Small strata, such as matched sets, share a batch. Large ones would lose digits if they did.
        sizes = np.bincount(response.cluster)
        small = sizes < _SMALL_STRATUM
        batch = np.where(small, -1 - (sizes * small).cumsum() // _BATCH_ROWS, np.arange(len(sizes)))
        order = np.argsort(batch[response.cluster])
        batches = np.split(order, np.flatnonzero(np.diff(batch[response.cluster[order]])) + 1)
    parts = [_RiskSets(x, response, rows) for rows in batches if response.y[rows].any()]
    return lambda beta: Slope._make(map(sum, zip(*(part(beta) for part in parts), strict=True)))


def likelihood(family: str, x: np.ndarray, response: Response) -> Likelihood:
    """The log-likelihood of a family other than the linear one, as a function of its parameters."""
    if family == "cox":
        return _cox(x, response)
    functions = (logistic, firth, poisson, multinomial, ordinal)
    return partial({function.__name__: function for function in functions}[family], x, response)
