"""EM for a mixture of diagonal Gaussians on rows with gaps, and its start from naive Bayes.

Arrays are [row, column] with NaN gaps. Each step is one matrix product with the rows' sufficient
statistics, so NumPy is as fast as a compiled loop here and there is nothing to compile.
"""

from typing import NamedTuple

import numpy as np

VARIANCE_FLOOR = 1e-3  # as a share of the column's overall variance
STEPS, TOLERANCE = 200, 1e-6


class Clusters(NamedTuple):
    weights: np.ndarray  # [cluster]
    means: np.ndarray  # [cluster, column]
    variances: np.ndarray  # [cluster, column]


class Fit(NamedTuple):
    clusters: Clusters
    responsibilities: np.ndarray  # [row, cluster]
    log_likelihood: np.ndarray  # at the start and after each step


class ClassFit(NamedTuple):
    classifier: Clusters  # naive Bayes: one cluster per class
    labels: np.ndarray  # [row]: the known class, or else the predicted one
    clusters: Clusters  # those of all classes, stacked
    owners: np.ndarray  # [cluster]: its class
    responsibilities: np.ndarray  # [row, cluster]: zero outside the row's class
    steps: int  # the most that any class took


class Scale(NamedTuple):
    centre: np.ndarray
    spread: np.ndarray


def column_scale(x: np.ndarray) -> Scale:
    """Each column's mean and standard deviation; 0 and 1 stand in where they are not defined."""
    seen = ~np.isnan(x)
    count = np.maximum(seen.sum(axis=0), 1)
    first = np.nan_to_num(x[seen.argmax(axis=0), np.arange(x.shape[1])])
    centre = first + np.nansum(x - first, axis=0) / count  # exact for a constant column
    spread = np.sqrt(np.nansum((x - centre) ** 2, axis=0) / count)
    return Scale(centre, np.where(spread > 0, spread, 1.0))


def _statistics(x: np.ndarray, scale: Scale) -> np.ndarray:
    """[row, 3 * column]: 1, z and z**2 of each standardised cell, and zeros for a gap."""
    seen = ~np.isnan(x)
    z = np.where(seen, (x - scale.centre) / scale.spread, 0.0)
    return np.hstack([seen, z, z * z])


def _expect(statistics: np.ndarray, clusters: Clusters, scale: Scale) -> tuple[np.ndarray, float]:
    mean = (clusters.means - scale.centre) / scale.spread
    precision = scale.spread**2 / clusters.variances
    constant = np.log(2 * np.pi * clusters.variances) + mean**2 * precision
    log_joint = np.hstack([-constant / 2, mean * precision, -precision / 2]) @ statistics.T
    with np.errstate(divide="ignore"):
        log_joint += np.log(clusters.weights)[:, None]
    top = log_joint.max(axis=0)
    joint = np.exp(log_joint - top)
    total = joint.sum(axis=0)
    return (joint / total).T, float(np.sum(top + np.log(total)))


def _maximise(statistics: np.ndarray, shares: np.ndarray, old: Clusters, scale: Scale) -> Clusters:
    count, total, squares = np.split(shares.T @ statistics, 3, axis=1)
    known = count > 1e-12
    count = np.where(known, count, 1.0)
    mean = total / count
    variance = np.maximum(squares / count - mean**2, VARIANCE_FLOOR)
    return Clusters(
        shares.mean(axis=0),
        np.where(known, scale.centre + scale.spread * mean, old.means),
        np.where(known, scale.spread**2 * variance, old.variances),
    )


def responsibilities(x: np.ndarray, clusters: Clusters) -> np.ndarray:
    """[row, cluster]: each row's posterior over the clusters, given its observed cells."""
    scale = Scale(clusters.weights @ clusters.means, np.sqrt(clusters.weights @ clusters.variances))
    return _expect(_statistics(x, scale), clusters, scale)[0]


def fill(x: np.ndarray, shares: np.ndarray, means: np.ndarray) -> np.ndarray:
    """A copy of x with each gap set to its posterior mean."""
    return np.where(np.isnan(x), shares @ means, x)


def class_moments(x: np.ndarray, labels: np.ndarray, classes: int, scale: Scale) -> Clusters:
    """Gaussian naive Bayes by maximum likelihood. A column unseen in a class takes the overall moments."""
    shape = (classes, 1)
    overall = Clusters(np.ones(classes), np.tile(scale.centre, shape), np.tile(scale.spread**2, shape))
    return _maximise(_statistics(x, scale), np.eye(classes)[labels], overall, scale)


def random_start(x: np.ndarray, components: int, rng: np.random.Generator, scale: Scale) -> Clusters:
    """Distinct random rows as means, with the columns' variances. Fewer if x has fewer distinct rows."""
    whole = class_moments(x, np.zeros(len(x), dtype=int), 1, scale)
    chosen: dict[bytes, np.ndarray] = {}
    for index in rng.permutation(len(x)):
        row = np.where(np.isnan(x[index]), whole.means[0], x[index])
        chosen[row.tobytes()] = row
        if len(chosen) == components:
            break
    k = len(chosen)
    return Clusters(np.full(k, 1 / k), np.array(list(chosen.values())), np.tile(whole.variances, (k, 1)))


def climb(
    x: np.ndarray, start: Clusters, scale: Scale, steps: int = STEPS, tolerance: float = TOLERANCE
) -> Fit:
    """EM steps from `start`, until the log-likelihood per row gains less than `tolerance`."""
    statistics, clusters = _statistics(x, scale), start
    shares, value = _expect(statistics, clusters, scale)
    history = [value]
    for _ in range(steps):
        clusters = _maximise(statistics, shares, clusters, scale)
        shares, value = _expect(statistics, clusters, scale)
        history.append(value)
        if abs(history[-1] - history[-2]) < tolerance * len(x):
            break
    return Fit(clusters, shares, np.array(history))


def em(
    x: np.ndarray, components: int, rng: np.random.Generator, steps: int = STEPS, tolerance: float = TOLERANCE
) -> Fit:
    """Classic EM from a random start. It finds a local optimum."""
    scale = column_scale(x)
    return climb(x, random_start(x, components, rng, scale), scale, steps, tolerance)


def naive_bayes_em(
    x: np.ndarray,
    labels: np.ndarray,
    components: int,
    rng: np.random.Generator,
    steps: int = STEPS,
    tolerance: float = TOLERANCE,
) -> ClassFit:
    """Predict the absent labels by naive Bayes, then run EM with `components` clusters in each class.

    `labels` holds class codes from 0, and -1 where the class is unknown. At least one must be known.
    """
    scale, known = column_scale(x), labels >= 0
    classifier = class_moments(x[known], labels[known], labels.max() + 1, scale)
    labels = labels.copy()
    labels[~known] = responsibilities(x[~known], classifier).argmax(axis=1)
    fits = {}
    for label in np.unique(labels):
        rows = x[labels == label]
        fits[label] = climb(rows, random_start(rows, components, rng, scale), scale, steps, tolerance)
    owners = np.concatenate([np.full(len(fit.clusters.weights), label) for label, fit in fits.items()])
    shares = np.zeros((len(x), len(owners)))
    for label, fit in fits.items():
        shares[np.ix_(labels == label, owners == label)] = fit.responsibilities
    weights, means, variances = map(np.concatenate, zip(*(f.clusters for f in fits.values()), strict=True))
    clusters = Clusters(weights * np.bincount(labels)[owners] / len(x), means, variances)
    longest = max(len(fit.log_likelihood) - 1 for fit in fits.values())
    return ClassFit(classifier, labels, clusters, owners, shares, longest)


def class_responsibilities(
    x: np.ndarray, labels: np.ndarray, clusters: Clusters, owners: np.ndarray
) -> np.ndarray:
    """[row, cluster]: each row's posterior over the clusters of its own class."""
    shares = np.zeros((len(x), len(owners)))
    for label in np.unique(labels):
        rows, own = labels == label, owners == label
        weights = clusters.weights[own] / clusters.weights[own].sum()
        within = Clusters(weights, clusters.means[own], clusters.variances[own])
        shares[np.ix_(rows, own)] = responsibilities(x[rows], within)
    return shares
