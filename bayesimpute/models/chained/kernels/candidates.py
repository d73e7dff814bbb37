"""Choose among candidate values of a gap by the likelihood of the analysis's outcome."""

import math

import numpy as np

from bayesimpute.models.chained.kernels.design import interpolate
from bayesimpute.models.chained.kernels.noise import INFLATION, SHARE, SHIFT
from bayesimpute.numerics.compiler import kernel
from bayesimpute.numerics.densities import log_mass
from bayesimpute.numerics.hashing import GOLDEN, uniform_of

_TERM_LIMIT = 1e3  # standard deviations; it keeps single precision finite


@kernel
def spread_noise(keys: np.ndarray, stream: int, out: np.ndarray) -> None:
    """Fill ``out[(normal, uniform, uniform), cell, copy]`` from each cell's own uniform key alone."""
    for i in range(len(keys)):
        key = np.uint64(keys[i] * 2.0**53) * np.uint64(2047) + np.uint64(stream << 20) * GOLDEN
        spare = 0.0
        for k in range(out.shape[2]):
            if k % 2:
                out[0, i, k] = spare
            else:
                a = b = square = 2.0
                while square >= 1.0:  # Marsaglia's polar method
                    a, b = 2.0 * uniform_of(key + GOLDEN) - 1.0, 2.0 * uniform_of(key + GOLDEN + GOLDEN) - 1.0
                    key, square = key + GOLDEN + GOLDEN, a * a + b * b
                radius = math.sqrt(-2.0 * math.log(square) / square)
                out[0, i, k], spare = a * radius, b * radius
            for row in range(1, 3):
                key += GOLDEN
                out[row, i, k] = uniform_of(key)


@kernel
def _truncated_density(value: float, centre: float, precision: float, limits: np.ndarray) -> float:
    """The log density of a normal that is truncated to the limits, plus log(2 pi) / 2."""
    root = math.sqrt(precision)
    mass = log_mass((limits[0] - centre) * root, (limits[1] - centre) * root)
    return math.log(root) - 0.5 * precision * (value - centre) ** 2 - mass


@kernel
def score_numbers(
    warped: np.ndarray, centre: np.ndarray, precision: np.ndarray, settings: np.ndarray, out: np.ndarray
) -> None:
    """Add the log density of `warped[cell]` under each copy's distribution to ``out[cell, copy]``.

    Cells that are NaN are skipped, and what is the same for all of a cell's copies is left out.
    """
    copies = out.shape[1]
    share, shift, inflation = settings[SHARE], settings[SHIFT], settings[INFLATION]
    odds = share / (1.0 - share) / math.sqrt(inflation)
    for i in range(len(warped)):
        if math.isnan(warped[i]):
            continue
        for k in range(copies):
            error, p = warped[i] - centre[i * copies + k], float(precision[i * copies + k])
            narrow, wide = -0.5 * p * error * error, -0.5 * p * (error - shift) ** 2 / inflation
            if share > 0.0:
                excess = math.exp(min(narrow - wide, 700.0))
                out[i, k] += wide + math.log((odds + excess) * math.sqrt(p))
            else:
                out[i, k] += narrow + 0.5 * math.log(p)


@kernel
def narrow_to_present(
    present: np.ndarray,
    settings: np.ndarray,
    warp: np.ndarray,
    limits: np.ndarray,
    step: float,
    noise: np.ndarray,
    centre: np.ndarray,
    precision: np.ndarray,
) -> None:
    """Turn each cell's mixture into the one normal that it follows given a blurred look at its value.

    The look is the warped value plus noise of `step` standard deviations, and the component is drawn given
    the value. Both are auxiliary variables, so candidates from the result need no further weights.
    Each component is truncated to the warped `limits` on its own, as in `draw_numbers`.
    """
    share, shift, inflation = settings[SHARE], settings[SHIFT], settings[INFLATION]
    for i in range(len(present)):
        value = interpolate(present[i], warp[0], warp[1])
        at, p = float(centre[i]), float(precision[i])
        if share > 0.0:
            narrow = _truncated_density(value, at, p, limits)
            wide = _truncated_density(value, at + shift, p / inflation, limits)
            if noise[1, i] * (share + (1.0 - share) * math.exp(min(narrow - wide, 700.0))) < share:
                at, p = at + shift, p / inflation
        look = value + noise[0, i] * step / math.sqrt(p)
        centre[i] = (look + at * step * step) / (1.0 + step * step)
        precision[i] = p * (1.0 + 1.0 / (step * step))


@kernel
def resample(scores: np.ndarray, uniform: np.ndarray, chosen: np.ndarray) -> None:
    """Make each row of log weights into shares, and choose by them. A row with none possible gets -1."""
    for i in range(len(chosen)):
        top, total = -np.inf, 0.0
        for k in range(scores.shape[1]):
            top = scores[i, k] if scores[i, k] > top else top
        for k in range(scores.shape[1]):
            scores[i, k] = math.exp(scores[i, k] - top) if scores[i, k] > -np.inf else 0.0
            total += scores[i, k]
        chosen[i], left = -1, uniform[i]
        for k in range(scores.shape[1] if total > 0.0 else 0):
            scores[i, k] /= total
            if left >= 0.0 and scores[i, k] > 0.0:
                chosen[i], left = k, left - scores[i, k]


@kernel
def turn_away(candidates: np.ndarray, shares: np.ndarray, uniform: np.ndarray, chosen: np.ndarray) -> None:
    """Choose the candidate half way round from the first, on a circle that holds their shares in order.

    Any turn keeps the distribution. A half turn sends low values to middling or high ones and middling ones
    to either end, which offsets the way that a fill and the parameters fitted to it hold each other.
    """
    count = shares.shape[1]
    for i in range(len(chosen)):
        if shares[i, 0] == 0.0:
            continue
        values, place = candidates[i], 0.0
        for k in range(count):
            place += shares[i, k] * (values[k] < values[0])
        tied = 0.0
        for k in range(count):
            tied += shares[i, k] * (values[k] == values[0])
        place = (place + uniform[i] * tied + 0.5) % 1.0
        best = -1.0
        for k in range(count):
            below = 0.0
            for other in range(count):
                below += shares[i, other] * (values[other] < values[k])
            if shares[i, k] > 0.0 and best < below <= place:
                chosen[i], best = k, below


@kernel
def store_terms(terms: np.ndarray, shift: np.ndarray, out: np.ndarray, scores: np.ndarray) -> None:
    """Copy ``terms - shift`` to `out`. A row outside the formula's domain gets zeros, and scores -inf."""
    for t in range(len(terms)):
        for i in range(len(scores)):
            value = terms[t, i] - shift[t]
            if not math.isfinite(value):
                value, scores[i] = 0.0, -np.inf
            out[t, i] = min(max(value, -_TERM_LIMIT), _TERM_LIMIT)


@kernel
def draw_counts(
    means: np.ndarray, size: float, limits: np.ndarray, uniform: np.ndarray, out: np.ndarray
) -> None:
    """Negative binomial draws within the limits, by inversion; `out` gets them and their expectations."""
    for i in range(len(means)):
        mean = means[i]
        ratio, sd = mean / (mean + size), math.sqrt(mean + mean * mean / size)
        low = math.ceil(min(max(limits[0], mean - 7.0 * sd, 0.0), limits[1]))
        high = math.floor(min(limits[1], max(mean, low) + 8.0 * sd + 15.0 * (1.0 + mean / size)))
        # A wide distribution is summed in runs of counts, and is taken as flat within a run.
        run = 1 + (high - low) // 2000
        values, shares = np.empty((high - low) // run + 1), np.empty((high - low) // run + 1)
        top = -np.inf
        for k in range(len(values)):
            values[k] = y = low + k * run + (min(run, high - low - k * run + 1) - 1) / 2.0
            if k and run == 1:
                shares[k] = shares[k - 1] + math.log(ratio * (y + size - 1.0) / y)
            else:
                shares[k] = math.lgamma(y + size) - math.lgamma(y + 1.0) + y * math.log(ratio)
            top = max(top, shares[k])
        total = first = 0.0
        for k in range(len(values)):
            shares[k] = math.exp(shares[k] - top)
            total, first = total + shares[k], first + shares[k] * values[k]
        left, k = uniform[i] * total, 0
        while k < len(values) - 1 and left >= shares[k]:
            left, k = left - shares[k], k + 1
        out[0, i], out[1, i] = min(low + k * run + int(run * left / shares[k]), high), first / total
