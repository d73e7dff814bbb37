"""The scale on which a linear analysis sees its outcome, such as that of ``log(y) ~ x``."""

from collections.abc import Callable

import numpy as np

from bayesimpute.models.chained.analysis.columns import FormulaColumns
from bayesimpute.table import Field

_KNOTS, _TRIES = 24, 16


def analysis_scale(
    field: Field, observed: np.ndarray, terms: FormulaColumns
) -> tuple[np.ndarray, tuple[float, float]] | None:
    """The transformation that gives a linear analysis's outcome, and the coded limits of its domain.

    None if the formula's left side is no monotone function of the number alone.
    """
    (outcome,), distinct, limits = terms.design.formula.outcome, np.unique(observed), list(field.limits)
    if len(distinct) < 2 or (outcome.nonlinear and outcome.columns != (field.name,)):
        return None
    knots = line = distinct[[0, -1]]
    if outcome.nonlinear:
        transform = _left_side(field, terms)
        values = transform(distinct)
        if not np.isfinite(values).all():
            raise ValueError(
                f"In the analysis, {outcome.label} is not finite in some rows. Change the formula."
            )
        sign = np.sign(values[-1] - values[0])
        if not (sign * np.diff(values) >= 0).all() or len(np.unique(values)) < 0.9 * len(values):
            return None
        even = np.searchsorted(sign * values, sign * np.linspace(values[0], values[-1], _KNOTS)[:-1])
        points = np.unique([*distinct[even], *np.quantile(observed, np.linspace(0, 1, _KNOTS // 2))]).tolist()
        for side, way in enumerate((-1, 1)):
            end, step = points[-side], (distinct[-1] - distinct[0]) / 16
            blocked = False
            for _ in range(_TRIES):
                here, there = transform(np.array([end, end + way * step]))
                if np.isfinite(there) and way * sign * (there - here) > 0:
                    end, step = end + way * step, step * (0.5 if blocked else 1.5)
                    points.insert(len(points) * side, end)
                else:
                    step, blocked = step / 2.5, True
            limits[side] = (max, min)[side](limits[side], end)
        line, first = np.unique(sign * transform(np.array(points)), return_index=True)
        knots = np.array(points)[first]
    transformed = np.interp(observed, knots, line)
    return np.array([knots, (line - transformed.mean()) / transformed.std()]), (limits[0], limits[1])


def _left_side(field: Field, terms: FormulaColumns) -> Callable[[np.ndarray], np.ndarray]:
    """The outcome at coded values; NaN where it, or it at the nearest whole number, is not finite."""
    reading = terms.readings[field.name]
    smooth = reading._replace(scale=reading.scale * 2**20, center=reading.center * 2**20)
    smooth = smooth._replace(per_unit=reading.per_unit * 2**20) if field.whole else reading

    def transform(coded: np.ndarray) -> np.ndarray:
        arrays = {name: values.repeat(2 * len(coded)) for name, values in terms.example.items()}
        arrays[field.name] = np.concatenate([smooth(coded), reading(coded)])
        exact, rounded = terms.design.response(arrays).y.reshape(2, -1)
        return np.where(np.isfinite(rounded), exact, np.nan)

    return transform
