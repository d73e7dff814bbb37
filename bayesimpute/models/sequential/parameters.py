"""Hamiltonian Monte Carlo for one regression of a sequence, given completed rows.

A regression has *channels*: the log-odds of each level, or a number's mean and log(noise - floor). Its
parameters are ``theta[block, (slopes, then intercepts)]``, and a channel is a multiple of one block's
linear term plus one of that block's intercepts. A nominal column has a block for each level but one.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesimpute.numerics.compiler import kernel, vector_kernel
from bayesimpute.numerics.densities import FAR, LOG_ROOT_TWO_PI, exponentiate, log_mass
from bayesimpute.numerics.draws import categorical, truncated_quantile
from bayesimpute.numerics.linalg import solve_lower, solve_upper

TAIL_DF = 3  # of the Student-t priors: light enough to have a variance, heavy enough to let real effects go
BLOCK, MULTIPLE, INTERCEPT = range(3)
LOW, HIGH, FLOOR = range(3)


class Regression(NamedTuple):
    channels: np.ndarray  # [channel, (BLOCK, MULTIPLE, INTERCEPT)]; the intercept is a place in theta, or -1
    scales: np.ndarray  # like theta: the scale of each prior
    limits: np.ndarray  # (LOW, HIGH, FLOOR) for a number, and empty for levels
    terms: int  # how many rows of the design predict it


@vector_kernel
def _dot(matrix: np.ndarray, row: int, vector: np.ndarray) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += matrix[row, i] * vector[i]
    return total


@kernel
def predict(regression: Regression, theta: np.ndarray, design: np.ndarray) -> np.ndarray:
    """[channel, row], for a design [term, row]."""
    channels, n = regression.channels, design.shape[1]
    values, linear = np.zeros((len(channels), n)), np.empty(n)
    for b in range(len(theta)):
        for i in range(n):
            linear[i] = 0.0
        for t in range(regression.terms):
            slope = theta[b, t]
            for i in range(n):
                linear[i] += slope * design[t, i]
        for k in range(len(channels)):
            if channels[k, BLOCK] == b:
                multiple, place = float(channels[k, MULTIPLE]), channels[k, INTERCEPT]
                intercept = theta[b, place] if place >= 0 else 0.0
                for i in range(n):
                    values[k, i] = multiple * linear[i] + intercept
    return values


@kernel
def score(limits: np.ndarray, outcome: np.ndarray, values: np.ndarray) -> float:
    """The log-likelihood. Each of the channels' `values` is replaced with the derivative in it."""
    (count, n), total = values.shape, 0.0
    if not len(limits):
        logs, shares, product = np.empty(count), np.empty(count), 1.0
        for i in range(n):
            for k in range(count):
                logs[k] = values[k, i]
            top, odds = exponentiate(logs, np.intp(0), count, shares)
            total, product = total + logs[int(outcome[i])] - top, product * odds
            if product > 1e250:  # logarithms are slow
                total, product = total - math.log(product), 1.0
            for k in range(count):
                values[k, i] = (k == outcome[i]) - shares[k] * (1.0 / odds)
        return total - math.log(product)
    excess = math.exp(values[1, 0])
    inverse = 1.0 / (limits[FLOOR] + excess)
    for i in range(n):
        z = (outcome[i] - values[0, i]) * inverse
        low, high = (limits[LOW] - values[0, i]) * inverse, (limits[HIGH] - values[0, i]) * inverse
        by_mean, by_log_noise = z, z * z - 1.0
        if low > -FAR or high < FAR:
            mass = log_mass(low, high)
            total -= mass
            for edge, sign in ((low, 1.0), (high, -1.0)):
                if abs(edge) < np.inf:
                    hazard = sign * math.exp(-0.5 * edge * edge - LOG_ROOT_TWO_PI - mass)
                    by_mean -= hazard
                    by_log_noise -= hazard * edge
        total -= 0.5 * z * z
        values[0, i], values[1, i] = by_mean * inverse, by_log_noise * excess * inverse
    return total + n * (math.log(inverse) - LOG_ROOT_TWO_PI)


@kernel
def simulate(limits: np.ndarray, values: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """An outcome for each row, at these quantiles."""
    count, n = values.shape
    outcome, logs, shares = np.empty(n), np.empty(count), np.empty(count)
    for i in range(n):
        if len(limits):
            mean, sd = values[0, i], limits[FLOOR] + math.exp(values[1, i])
            z = truncated_quantile(uniforms[i], (limits[LOW] - mean) / sd, (limits[HIGH] - mean) / sd)
            outcome[i] = mean + sd * z
        else:
            for k in range(count):
                logs[k] = values[k, i]
            exponentiate(logs, np.intp(0), count, shares)
            outcome[i] = categorical(uniforms[i], shares)
    return outcome


@kernel
def _log_prior(regression: Regression, theta: np.ndarray, gradient: np.ndarray) -> float:
    """Up to a constant. Sets `gradient`."""
    total, width = 0.0, theta.shape[1]
    for b in range(len(theta)):
        for a in range(width):
            value, square = theta[b, a], regression.scales[b, a] ** 2
            if len(regression.limits) and a == width - 1:
                excess = math.exp(value)
                noise = regression.limits[FLOOR] + excess
                total += value - 0.5 * noise * noise / square
                gradient[b, a] = 1.0 - noise * excess / square
            else:
                total -= 0.5 * (TAIL_DF + 1) * math.log1p(value * value / (TAIL_DF * square))
                gradient[b, a] = -(TAIL_DF + 1) * value / (TAIL_DF * square + value * value)
    return total


@kernel
def log_posterior(
    regression: Regression, theta: np.ndarray, design: np.ndarray, outcome: np.ndarray, gradient: np.ndarray
) -> float:
    """Up to a constant. Sets `gradient`."""
    channels, values, pull = regression.channels, predict(regression, theta, design), np.empty(len(outcome))
    total = score(regression.limits, outcome, values) + _log_prior(regression, theta, gradient)
    for b in range(len(theta)):
        for i in range(len(pull)):
            pull[i] = 0.0
        for k in range(len(channels)):
            if channels[k, BLOCK] == b:
                multiple, summed = float(channels[k, MULTIPLE]), 0.0
                for i in range(len(pull)):
                    pull[i] += multiple * values[k, i]
                    summed += values[k, i]
                if channels[k, INTERCEPT] >= 0:
                    gradient[b, channels[k, INTERCEPT]] += summed
        for t in range(regression.terms):
            gradient[b, t] += _dot(design, t, pull)
    return total


@kernel
def hamiltonian_step(
    regression: Regression,
    theta: np.ndarray,
    design: np.ndarray,
    outcome: np.ndarray,
    metric: np.ndarray,
    momentum: np.ndarray,
    size: float,
    leaps: int,
    slack: float,
) -> float:
    """Move `theta` along a leapfrog path if its energy rises by less than `slack`, an exponential draw.

    `metric` holds each block's Cholesky factor, and `momentum` is standard normal. Returns the probability
    of accepting.
    """
    trial, force, width, gain = theta.copy(), np.empty(theta.shape), theta.shape[1], 0.0
    for leap in range(leaps + 1):
        density = log_posterior(regression, trial, design, outcome, force)
        gain += density if leap == leaps else -density if leap == 0 else 0.0
        for b in range(len(theta)):
            solve_lower(metric[b], force[b], width)
            for a in range(width):
                gain += 0.5 * momentum[b, a] ** 2 if leap == 0 else 0.0
                momentum[b, a] += (size if 0 < leap < leaps else 0.5 * size) * force[b, a]
                gain -= 0.5 * momentum[b, a] ** 2 if leap == leaps else 0.0
                force[b, a] = momentum[b, a]
            solve_upper(metric[b], force[b], width)
            for a in range(width if leap < leaps else 0):
                trial[b, a] += size * force[b, a]
    if not abs(gain) < np.inf:
        return 0.0
    for b in range(len(theta) if gain > -slack else 0):
        for a in range(width):
            theta[b, a] = trial[b, a]
    return math.exp(min(gain, 0.0))
