"""Rank-normalised split R-hat and bulk ESS (Vehtari and others, 2021), without ArviZ's import time."""

import numpy as np
from scipy.special import ndtri

MAX_R_HAT = 1.1
_NEGLIGIBLE = 1e-4  # in standard deviations of the column: the fills of an exact copy vary by less
FAR_APART = 1.25  # chains that end beyond this get a warning, not only a note


def r_hat_and_ess(trace: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both diagnostics of each quantity in ``trace[chain, draw, ...]``; NaN where it never moves."""
    chains, draws = trace.shape[:2]
    half = draws // 2
    if half < 2 or trace.size == 0:
        return np.full(trace.shape[2:], np.nan), np.full(trace.shape[2:], np.nan)
    split = np.concatenate([trace[:, :half], trace[:, draws - half :]]).astype(float)
    moves = np.ptp(split, axis=(0, 1)) > _NEGLIGIBLE
    split = _normal_scores(split)
    means = split.mean(axis=1, keepdims=True)
    spectrum = np.fft.rfft(split - means, 2 * half, axis=1)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, :half].mean(axis=0) / half
    within = covariance[0] * half / (half - 1)
    pooled = covariance[0] + means[:, 0].var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.sqrt(pooled / within)
        correlation = 1 - (within - covariance) / pooled
    correlation[0] = 1
    # Geyer's initial monotone sequence: sum pairs of lags while they stay positive and falling.
    pairs = correlation[: half - half % 2].reshape(half // 2, 2, *trace.shape[2:]).sum(axis=1)
    time = 2 * np.minimum.accumulate(np.maximum(pairs, 0), axis=0).sum(axis=0) - 1
    ess = 2 * chains * half / np.maximum(time, 1)
    return np.where(moves, r_hat, np.nan), np.where(moves, ess, np.nan)


def _normal_scores(split: np.ndarray) -> np.ndarray:
    """Each quantity's draws replaced by the normal quantiles of their ranks; ties share their mean rank."""
    flat = split.reshape(split.shape[0] * split.shape[1], -1)
    ranks = [
        ordered.searchsorted(draws, "left") + ordered.searchsorted(draws, "right") + 1
        for draws, ordered in zip(flat.T, np.sort(flat.T), strict=True)
    ]
    return ndtri((np.transpose(ranks) / 2 - 0.375) / (len(flat) + 0.25)).reshape(split.shape)


def column_diagnostics(trace: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The worst R-hat and ESS over each column's summaries in ``trace[chain, sweep, column, summary]``."""
    r_hat, ess = r_hat_and_ess(trace)
    r_hat, ess = np.fmax.reduce(r_hat, axis=-1), np.fmin.reduce(ess, axis=-1)
    # A column whose fills are certain has nothing to converge.
    return np.nan_to_num(r_hat, nan=1.0, posinf=np.inf), np.nan_to_num(ess, nan=trace[..., 0:1, 0].size)


def quick(trace: np.ndarray) -> np.ndarray:
    """Which columns forget their last draw within about three sweeps."""
    r_hat, ess = column_diagnostics(trace)
    return (r_hat <= MAX_R_HAT) & (3 * ess >= trace.shape[0] * trace.shape[1])


def unsettled(trace: np.ndarray, m: int) -> np.ndarray:
    """Which columns do not yet give m converged, nearly independent tables."""
    r_hat, ess = column_diagnostics(trace)
    return (r_hat > MAX_R_HAT) | (ess < m)
