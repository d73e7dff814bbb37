"""One joint model of a table, in which each column is regressed on those before it."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesimpute.models.sequential.parameters import TAIL_DF
from bayesimpute.models.sequential.regressions import (
    INTERCEPT,
    NOISE,
    SLOPE,
    PriorScales,
    Regressions,
    dimension,
)
from bayesimpute.sampling.pymc import gaps


def add_regressions(regressions: Regressions, priors: PriorScales, active: Any = None) -> dict[int, Any]:
    """Add the equations to the model in context, and return every completed field, coded.

    `active` is for a table inside a user's analysis. It multiplies the slopes, so that edges can be cut after
    the graph is built, and predictive draws then keep the observed values.
    """
    table = regressions.table
    parameters = _parameters(regressions, priors)
    equations = {equation.field: equation for equation in regressions.equations}
    completed: dict[int, Any] = {}
    terms: list[Any] = []
    for j in regressions.order:
        levelled = table.fields[j].levelled
        if equation := equations.get(j):
            linear = pt.dot(regressions.intercepts[j].matrix, parameters[INTERCEPT][equation.intercepts])
            if terms:
                slopes = parameters[SLOPE] if active is None else parameters[SLOPE] * active
                slopes = slopes[equation.slopes].reshape((equation.n_terms, -1))
                effects = pt.dot(slopes, regressions.responses[j].matrix.T) if levelled else slopes
                linear = linear + pt.dot(pt.concatenate(terms, axis=1), effects)
            if levelled:
                completed[j] = gaps.categorical(table, j, pt.special.softmax(linear, axis=-1))
            else:
                completed[j] = _numeric(regressions, j, linear[..., 0], parameters[NOISE][equation.noise])
            if active is None:
                completed[j] = gaps.generated(table, j, completed[j])
        else:
            completed[j] = pt.as_tensor(table.values[j].astype(int if levelled else float))
        coding = pt.as_tensor(regressions.terms[j].matrix)
        terms.append(coding[completed[j]] if levelled else completed[j][:, None])
    return completed


def _parameters(regressions: Regressions, priors: PriorScales) -> dict[str, Any]:
    scales = priors.slope_scale * regressions.slope_scales if regressions.equations else 1.0
    families = {
        SLOPE: (pm.StudentT, {"nu": TAIL_DF, "sigma": scales}),
        INTERCEPT: (pm.StudentT, {"nu": TAIL_DF, "sigma": priors.intercept_scale}),
        # The floor keeps a column that is an exact copy of another from making the density unbounded.
        NOISE: (pm.TruncatedNormal, {"sigma": priors.noise_scale, "lower": priors.noise_floor}),
    }
    parameters = {}
    for name, labels in regressions.coordinates().items():
        if labels:
            family, settings = families[name]
            pm.modelcontext(None).add_coord(dimension(name), labels)
            parameters[name] = family(name, dims=dimension(name), **settings)
    return parameters


def _numeric(regressions: Regressions, j: int, mu: Any, sigma: Any) -> Any:
    """Observed values are truncated too: fitting a whole normal but drawing from a part shifts the mean."""
    limits = zip(("lower", "upper"), regressions.limits(j), strict=True)
    bounds = {side: limit for side, limit in limits if np.isfinite(limit)}
    family = pm.TruncatedNormal if bounds else pm.Normal

    def distribution(name: str, rows: np.ndarray, **options: Any) -> Any:
        return family(name, gaps.at_rows(mu, rows), sigma, **bounds, **options)

    return gaps.column(regressions.table, j, distribution)
