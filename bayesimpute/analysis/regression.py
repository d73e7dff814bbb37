"""Fitting one regression to one table, in coordinates where units and collinearity do no harm."""

from typing import NamedTuple

import numpy as np

from bayesimpute.analysis.likelihoods import Likelihood, likelihood, logistic
from bayesimpute.analysis.mixed import RandomIntercept, term_df
from bayesimpute.formula.design import Response

_ALIASED = 1e-7  # of a column's length left after projection on earlier ones; R's tolerance
_WELL_CONDITIONED = 1e-4  # above this, Cholesky keeps 11 digits and is several times quicker than QR
_CONVERGED = 2e-9
_FLAT = 1e-11


class Regression(NamedTuple):
    """A fit. The multinomial repeats `kept` for each later level; the ordinal adds cuts after it."""

    kept: np.ndarray  # the columns of the matrix that are not aliased
    estimate: np.ndarray
    covariance: np.ndarray
    df: float
    log_likelihood: float
    variances: tuple[float, ...] = ()  # residual, then between groups
    r_squared: tuple[float, float] | None = None  # plain and adjusted
    term_df: np.ndarray | None = None  # where it differs from term to term


class DivergenceError(ArithmeticError):
    """The likelihood has no finite maximum. `args[0]` holds the matrix columns that run away."""


class _Basis(NamedTuple):
    """Uncorrelated columns of unit size: `z = x[:, kept] @ back - shift`."""

    z: np.ndarray
    kept: np.ndarray
    back: np.ndarray
    shift: np.ndarray


def _orthogonalise(x: np.ndarray, intercept: bool, centre: bool) -> _Basis:
    """`intercept` says that column 0 is the constant; `centre`, that the model has a constant somewhere."""
    rows = len(x)
    means = x.mean(axis=0) if centre else np.zeros(x.shape[1])
    if intercept:
        means[0] = 0
    x = x - means
    gram = x.T @ x
    lengths = np.sqrt(np.diag(gram))
    kept = np.flatnonzero(lengths > 1e-14 * np.abs(means) * np.sqrt(rows))
    if len(kept) >= rows:
        raise ValueError(f"The model has {len(kept)} coefficients for {rows} rows. Use fewer terms.")
    correlations = gram[np.ix_(kept, kept)] / np.outer(lengths[kept], lengths[kept])
    if np.linalg.eigvalsh(correlations).min(initial=1) > _WELL_CONDITIONED:
        triangle = np.linalg.cholesky(correlations).T
    else:
        while True:
            triangle = np.linalg.qr(x[:, kept], mode="r") / lengths[kept]
            aliased = np.abs(np.diag(triangle)) < _ALIASED
            if not aliased.any():
                break
            kept = np.delete(kept, aliased.argmax())
    back = np.linalg.inv(triangle) * np.sqrt(rows) / lengths[kept, None]
    z, shift = (back.T @ (x.T if len(kept) == len(gram) else x.T[kept])).T, means[kept] @ back
    if intercept:
        back[0] -= shift
        shift[:] = 0
    return _Basis(z, kept, back, shift)


def independent_columns(x: np.ndarray) -> np.ndarray:
    """The columns that earlier ones do not determine."""
    return _orthogonalise(x, intercept=False, centre=False).kept


def _maximise(function: Likelihood, theta: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Newton's method with step halving: the maximum, the covariance there, and its height.

    Under separation the likelihood flattens while the steps stay long. That raises `DivergenceError`
    with the last step.
    """
    at, step = function(theta), np.ones(len(theta))
    for _ in range(steps):
        try:
            np.linalg.cholesky(at.information)
            covariance = np.linalg.inv(at.information)
        except np.linalg.LinAlgError:
            break
        step = covariance @ at.score
        size = np.abs(step).max(initial=0) / (1 + np.abs(theta).max(initial=0))
        if size < _CONVERGED and np.abs(covariance).max(initial=0) < 1 / _FLAT:
            return theta + step, covariance, at.value
        if not np.isfinite(size) or (step @ at.score < _FLAT and size > 1e-4):
            break
        step *= min(1, 3 / size)
        for _ in range(40):
            ahead = function(theta + step)
            if ahead.value >= at.value - 1e-12 * abs(at.value):
                break
            step /= 2
        theta, at = theta + step, ahead
    raise DivergenceError(step)


def _linear(x: np.ndarray, basis: _Basis, response: Response, reml: bool) -> Regression:
    z, back = basis.z, basis.back
    (rows, width), y = z.shape, response.y - response.offset
    theta = y @ z / rows
    residual = y - z @ theta
    # One round of refinement, for an outcome far from zero.
    theta += residual @ z / rows
    residual = y - z @ theta
    squares = residual @ residual
    constant = int(abs((z.mean(axis=0) ** 2).sum() - 1) < 1e-9)  # whether the columns span one
    total = ((y - y.mean() * constant) ** 2).sum()
    if response.cluster is not None:
        mixed = RandomIntercept(z, residual, response.cluster).fit(reml)
        estimate, covariance = back @ (theta + mixed.estimate), back @ mixed.covariance @ back.T
        df = term_df(x[:, basis.kept], response.cluster)
        return Regression(basis.kept, estimate, covariance, df.max(), mixed.height, mixed.variances, None, df)
    covariance = back @ back.T * squares / (rows - width) / rows
    height = -rows / 2 * (np.log(2 * np.pi * squares / rows) + 1)
    explained = (1 - squares / total, 1 - squares / total * (rows - constant) / (rows - width))
    return Regression(
        basis.kept, back @ theta, covariance, rows - width, height, (squares / rows,), explained
    )


def regress(
    family: str, x: np.ndarray, response: Response, intercept: bool, levels: int = 0, reml: bool = True
) -> Regression:
    """Fit by maximum likelihood, leaving out columns that earlier ones determine."""
    if family == "cox" and response.cluster is not None:
        # Only differences within a stratum count, so a column that the strata determine becomes zero.
        x = x - x[np.unique(response.cluster, return_index=True)[1][response.cluster]]
    with np.errstate(all="ignore"):
        basis = _orthogonalise(x, intercept, intercept or family in ("cox", "ordinal"))
        if family == "linear":
            return _linear(x, basis, response, reml)
        z, back, y = basis.z, basis.back, response.y
        rows, width = z.shape
        start = -response.offset @ z / rows
        if family == "poisson":
            start += np.log((y + y.mean()) / 2 + 0.01) @ z / rows
        elif family == "multinomial":
            start, back = np.zeros(width * (levels - 1)), np.kron(np.eye(levels - 1), back)
        elif family == "ordinal":
            below = np.bincount(y, minlength=levels).cumsum()[:-1] / rows
            start = np.concatenate([start, np.log(below / (1 - below)) + response.offset.mean()])
            cuts = np.hstack([np.tile(basis.shift, (levels - 1, 1)), np.eye(levels - 1)])
            back = np.vstack([np.pad(back, ((0, 0), (0, levels - 1))), cuts])
        try:
            # Firth's steps use an approximate curvature, so they converge only linearly.
            steps = 1000 if family == "firth" else 100
            theta, covariance, height = _maximise(likelihood(family, z, response), start, steps)
        except DivergenceError as error:
            moves = np.abs(back @ error.args[0])
            moves = moves[:width] if family == "ordinal" else moves.reshape(-1, width).max(axis=0)
            moves = moves * np.ptp(x[:, basis.kept], axis=0)
            raise DivergenceError(basis.kept[moves >= 0.05 * moves.max(initial=0)]) from None
    if family == "firth":
        covariance = np.linalg.inv(logistic(z, response, theta).information)
    df = (y.sum() if family == "cox" else rows) - len(theta)
    return Regression(basis.kept, back @ theta, back @ covariance @ back.T, max(df, 1), height)


def log_likelihood(
    family: str, x: np.ndarray, response: Response, estimate: np.ndarray, variances: np.ndarray
) -> float:
    """The log-likelihood at given parameters, on the same scale as `Regression.log_likelihood`."""
    if family != "linear":
        return likelihood(family, x, response)(estimate).value
    residual = response.y - response.offset - x @ estimate
    if response.cluster is not None:
        return RandomIntercept(x, residual, response.cluster).height(*variances)
    return -(len(x) * np.log(2 * np.pi * variances[0]) + residual @ residual / variances[0]) / 2
