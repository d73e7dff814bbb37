import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesimpute.numerics import em

X = np.array([[0, 0], [1, 2], [4, 6], [5, 8], [1, np.nan], [np.nan, 7]])
START = em.Clusters(np.array([0.5, 0.5]), np.array([[0.0, 0], [5, 8]]), np.full((2, 2), 4.0))


def blobs(seed, rows=120):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=rows)
    x = rng.normal(size=(rows, 4)) + 4 * labels[:, None]
    return np.where(rng.random(x.shape) < 0.25, np.nan, x), labels


def test_worked_example():
    scale = em.column_scale(X)
    start = em.climb(X, START, scale, steps=0)
    assert start.log_likelihood[0] == pytest.approx(-21.628950, abs=1e-6)
    first = [0.999985, 0.997199, 0.002801, 0.000015, 0.867036, 0.002473]
    assert_allclose(start.responsibilities[:, 0], first, atol=1e-6)
    assert_allclose(em.responsibilities(X, START)[:, 0], first, atol=1e-6)
    step = em.climb(X, START, scale, steps=1).clusters
    assert step.weights[0] == pytest.approx(0.478251, abs=1e-6)
    assert_allclose(step.means, [[0.654164, 1.013063], [4.277844, 6.996223]], atol=1e-6)
    end = em.climb(X, START, scale)
    assert_allclose(end.clusters.means, [[2 / 3, 1], [4.5, 7]], atol=1e-6)
    assert end.log_likelihood[-1] == pytest.approx(-14.097660, abs=1e-6)
    assert_allclose(
        em.fill(X, end.responsibilities.round(), end.clusters.means)[4:], [[1, 1], [4.5, 7]], 1e-6
    )


@pytest.mark.parametrize("seed", range(5))
def test_log_likelihood_never_decreases(seed):
    history = em.em(blobs(seed)[0], 5, np.random.default_rng(seed)).log_likelihood
    assert len(history) > 3
    assert np.diff(history).min() > -1e-9


def test_an_empty_row_takes_the_weights():
    assert_allclose(
        em.responsibilities(np.full((1, 2), np.nan), START._replace(weights=np.r_[0.3, 0.7])), [[0.3, 0.7]]
    )


@pytest.mark.parametrize("factor, shift", [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_do_not_matter(factor, shift):
    x = blobs(0)[0]
    plain = em.em(x, 3, np.random.default_rng(1))
    moved = em.em(x * factor + shift, 3, np.random.default_rng(1))
    assert_allclose(moved.responsibilities, plain.responsibilities, atol=1e-4)


def test_one_cluster_per_class_is_the_class_mean():
    x, labels = blobs(1)
    fit = em.naive_bayes_em(x, labels, 1, np.random.default_rng(0))
    assert_allclose(fit.clusters.means, [np.nanmean(x[labels == c], axis=0) for c in range(3)])


def test_known_labels_are_kept_and_absent_ones_predicted():
    x, labels = blobs(2)
    given = np.where(np.arange(len(x)) < 60, labels, -1)
    given[0] = (given[0] + 1) % 3
    fit = em.naive_bayes_em(x, given, 2, np.random.default_rng(0))
    assert (fit.labels[:60] == given[:60]).all()
    assert (fit.labels[60:] == labels[60:]).mean() > 0.9
    assert_allclose(
        em.class_responsibilities(x, fit.labels, fit.clusters, fit.owners), fit.responsibilities, atol=1e-9
    )


def test_small_classes_and_columns_unseen_in_a_class():
    x = np.array([[1, np.nan], [2, 4.0], [3, 6.0], [3, 6.0]])
    fit = em.naive_bayes_em(x, np.array([0, 1, 1, 1]), 3, np.random.default_rng(0))
    assert fit.owners.tolist() == [0, 1, 1]
    assert em.fill(x, fit.responsibilities, fit.clusters.means)[0, 1] == pytest.approx(16 / 3)
