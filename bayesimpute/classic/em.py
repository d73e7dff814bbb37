"""Imputation by EM for a mixture of diagonal Gaussians, from a random start or from naive Bayes."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from bayesimpute.classic.base import Imputer, class_codes, is_quantity
from bayesimpute.numerics import em
from bayesimpute.sampling.run import require_choice
from bayesimpute.table import Table

_UNLABELLED_COMPONENTS = 3


def _numbers(table: Table) -> np.ndarray:
    return table.values[[j for j, field in enumerate(table.fields) if not field.levelled]].T


@dataclass(repr=False, eq=False, kw_only=True)
class _ClusterImputer(Imputer):
    """The clusters come from the numeric columns. A categorical gap gets its cluster's commonest level."""

    fill: str = "soft"
    max_iter: int = em.STEPS
    tol: float = em.TOLERANCE
    random_state: Any = None

    def _settings(self, components: int) -> tuple[int, np.random.Generator, int, float]:
        check_scalar(components, "n_components", Integral, min_val=1)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        check_scalar(self.tol, "tol", Real, min_val=0)
        require_choice("fill", self.fill, "soft", "hard")
        return components, np.random.default_rng(self.random_state), self.max_iter, self.tol

    def _keep(self, table: Table, clusters: em.Clusters, shares: np.ndarray) -> np.ndarray:
        self.weights_, self.means_, self.variances_ = clusters
        self._level_shares = {}
        for j, (field, x) in enumerate(zip(table.fields, table.values, strict=True)):
            if field.levelled:
                codes, weights = x[~np.isnan(x)].astype(int), shares[~np.isnan(x)].T
                counts = np.array([np.bincount(codes, own, field.n_levels) for own in weights])
                counts += 1e-9 * counts.sum(axis=0)  # for a cluster in which the column is never observed
                self._level_shares[j] = counts / counts.sum(axis=1, keepdims=True)
        return self._from_shares(table, shares)

    def _from_shares(self, table: Table, shares: np.ndarray) -> np.ndarray:
        if self.fill == "hard":
            shares = np.eye(shares.shape[1])[shares.argmax(axis=1)]
        values = table.values.copy()
        numeric = [j for j in range(len(values)) if j not in self._level_shares]
        values[numeric] = em.fill(_numbers(table), shares, self.means_).T
        for j, levels in self._level_shares.items():
            values[j, table.gap_rows[j]] = (shares[table.gap_rows[j]] @ levels).argmax(axis=1)
        return values

    def _clusters(self) -> em.Clusters:
        return em.Clusters(self.weights_, self.means_, self.variances_)


@dataclass(repr=False, eq=False)
class EMImputer(_ClusterImputer):
    """Fill gaps from a mixture of Gaussians with diagonal covariances, fitted by EM from random rows.

    EM finds a local optimum. Only numeric columns shape the clusters; a categorical gap gets the commonest
    level of its row's clusters.

    Parameters
    ----------
    n_components : int, optional
        By default the number of classes in `y`, which has no other use, or else 3.
    fill : {"soft", "hard"}
        The clusters' means weighted by the row's posterior, or the mean of its likeliest cluster.
    max_iter, tol : int, float
        Stop after this many steps, or once the log-likelihood per row gains less than `tol`.
    random_state : int, optional

    Attributes
    ----------
    weights_, means_, variances_ : ndarray
        By cluster and, for the last two, by numeric column that is not constant.
    log_likelihood_ : ndarray
        At the start and after each of the `n_iter_` steps.
    """

    n_components: int | None = None

    def _fit(self, table: Table, y: np.ndarray | None) -> np.ndarray:
        components = self.n_components
        if components is None:
            components = _UNLABELLED_COMPONENTS if y is None or is_quantity(y) else len(class_codes(y)[1])
        fit = em.em(_numbers(table), *self._settings(components))
        self.log_likelihood_, self.n_iter_ = fit.log_likelihood, len(fit.log_likelihood) - 1
        return self._keep(table, fit.clusters, fit.responsibilities)

    def _fill(self, table: Table) -> np.ndarray:
        return self._from_shares(table, em.responsibilities(_numbers(table), self._clusters()))


@dataclass(repr=False, eq=False)
class NaiveBayesEMImputer(_ClusterImputer):
    """NB-EM (Zou Wei and Wang Huijin): classify each row by naive Bayes, then run EM inside each class.

    Training rows keep their known labels. Rows whose label is missing, and all rows given to `transform`,
    get the class that Gaussian naive Bayes predicts from their observed numbers.

    Parameters
    ----------
    n_components : int
        Clusters in each class, capped at its number of distinct rows. With 1, a gap gets its class's mean.
    fill, max_iter, tol, random_state
        As for `EMImputer`.

    Attributes
    ----------
    labels_ : ndarray
        Each training row's class, known or predicted.
    classes_, weights_, means_, variances_ : ndarray
        The classes, and the clusters of all classes in their order.
    n_iter_ : int
        The most steps that any class took.
    """

    _needs_target = True

    n_components: int = 2

    def predict(self, X: Any) -> np.ndarray:
        """The class that `transform` takes each row to be in."""
        table = self._read(X)[1]
        return self.classes_[self._classify(table)]

    def _fit(self, table: Table, y: np.ndarray | None) -> np.ndarray:
        labels, self.classes_ = class_codes(np.asarray(y))
        fit = em.naive_bayes_em(_numbers(table), labels, *self._settings(self.n_components))
        self._classifier, self._owners = fit.classifier, fit.owners
        self.labels_, self.n_iter_ = self.classes_[fit.labels], fit.steps
        return self._keep(table, fit.clusters, fit.responsibilities)

    def _classify(self, table: Table) -> np.ndarray:
        return em.responsibilities(_numbers(table), self._classifier).argmax(axis=1)

    def _fill(self, table: Table) -> np.ndarray:
        x, classes = _numbers(table), self._classify(table)
        return self._from_shares(table, em.class_responsibilities(x, classes, self._clusters(), self._owners))
