"""The parts of a PyMC graph that naive Bayes and the mixture share: classes, factors and point masses."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesimpute.models.latent_class.coding import RowCoding
from bayesimpute.models.latent_class.parameters import LEVEL_SHAPE, VARIANCE_SHAPE, ClassPriors
from bayesimpute.models.latent_class.rows import GAP, SEEN, UNDER_MASS, Rows
from bayesimpute.sampling.pymc import gaps
from bayesimpute.sampling.pymc.column_step import by_column
from bayesimpute.table import Table

_EDGE = 1e-6


def labels(coding: RowCoding, priors: ClassPriors) -> Any:
    """The class weights, and each row's class."""
    model, count = pm.modelcontext(None), priors.components
    if count == 1:
        pm.Deterministic("weight", pt.ones(1), dims="component")
        return pt.zeros(coding.table.n_rows, dtype=int)
    weight = pm.Dirichlet("weight", np.full(count, priors.weight), dims="component")
    if coding.target is not None:
        return _levels(coding.table, coding.target, weight)
    model.add_coord("row", range(coding.table.n_rows))
    return by_column(pm.Categorical("label", weight, dims="row"), count)


def variance(name: str, scale: float, dims: tuple[str, ...]) -> Any:
    return pm.InverseGamma(name, VARIANCE_SHAPE, scale**2, dims=dims or None)


def means(priors: ClassPriors) -> Any:
    spread = pt.sqrt(variance("mean_variance", priors.mean_scale, ("number",)))
    return pm.Normal("mean", 0, spread, dims=("component", "number"))


def shared_variances(priors: ClassPriors) -> Any:
    return priors.floors + pm.Exponential("shared_variance", 1, dims="number")


def factors(coding: RowCoding, priors: ClassPriors, label: Any) -> dict[int, Any]:
    """The level probabilities, and each factor's completed codes by field."""
    if not coding.factors:
        return {}
    model, names = pm.modelcontext(None), coding.coords()["level"]
    weight = pm.Gamma("level_weight", LEVEL_SHAPE, LEVEL_SHAPE / priors.level_weight, dims="level")
    probabilities, codes = [], {}
    for j, first, last in zip(coding.factors, coding.edges, coding.edges[1:], strict=False):
        model.add_coord(f"level_{j}", names[first:last])
        own = pm.Dirichlet(f"probability_{j}", weight[first:last], dims=("component", f"level_{j}"))
        probabilities.append(own)
        p = own[label]
        codes[j] = _mass_codes(coding, j, p) if j in coding.masses else _levels(coding.table, j, p)
    pm.Deterministic("level_probability", pt.concatenate(probabilities, axis=1), dims=("component", "level"))
    return codes


def number(coding: RowCoding, j: int, codes: dict[int, Any], mu: Any, sigma: Any) -> Any:
    """A completed normal column. Where the field has point masses, it is latent under them."""
    table = coding.table
    if j not in coding.masses:
        return gaps.generated(coding.table, j, gaps.normal(table, j, mu, sigma))
    completed = pt.zeros(table.n_rows)
    names = {SEEN: gaps.observed_name(j), UNDER_MASS: f"under_mass_{j}", GAP: f"off_mass_{j}"}
    for status, name in names.items():
        rows = np.flatnonzero(coding.status(j) == status)
        if not len(rows):
            continue
        given = {"mu": gaps.at_rows(mu, rows), "sigma": gaps.at_rows(sigma, rows)}
        dim = gaps.dimension(f"gap_{j}" if status == GAP else f"{name}_cell", table, j, rows)
        if status != GAP:
            observed = table.values[j, rows] if status == SEEN else None
            completed = completed[rows].set(pm.Normal(name, **given, dims=dim, observed=observed))
        else:
            latent = gaps.confined_normal(name, coding.limits(j), **given, dims=dim)
            completed = completed[rows].set(latent)
            masses, code = coding.masses[j], codes[j][rows]
            cells = pt.switch(code < len(masses) - 1, pt.as_tensor(np.nan_to_num(masses))[code], latent)
            pm.Deterministic(gaps.gap_name(j), cells, dims=dim)
    return completed


def point_of(coding: RowCoding, state: dict[str, np.ndarray], rows: Rows) -> dict[str, np.ndarray]:
    """A chain's state under the graph's names, moved off the edges of its support."""
    point = state | {"label": rows.labels, "weight": _inside_simplex(state["weight"])}
    point["shared_variance"] = np.maximum(state["shared_variance"], _EDGE)
    if coding.target is not None:
        point[gaps.gap_name(coding.target)] = rows.labels[coding.known < 0]
    for f, j in enumerate(coding.factors):
        name = f"mass_{j}" if j in coding.masses else gaps.gap_name(j)
        point[name] = rows.levels[rows.unknown[:, f], f] - rows.edges[f]
        own = state["level_probability"][:, rows.edges[f] : rows.edges[f + 1]]
        point[f"probability_{j}"] = _inside_simplex(own)
    for a, j in enumerate(coding.numbers):
        low, high, status = rows.low[a], rows.high[a], rows.status[:, a]
        margin = _EDGE * min(high - low, 1.0)
        inside = np.clip(rows.numbers[status == GAP, a], low + margin, high - margin)
        point[f"off_mass_{j}" if j in coding.masses else gaps.gap_name(j)] = inside
        point[f"under_mass_{j}"] = rows.numbers[status == UNDER_MASS, a]
    return point


def _inside_simplex(probabilities: np.ndarray) -> np.ndarray:
    lifted = np.maximum(probabilities, _EDGE)
    return lifted / lifted.sum(axis=-1, keepdims=True)


def _levels(table: Table, j: int, p: Any) -> Any:
    return gaps.generated(table, j, gaps.categorical(table, j, p))


def _mass_codes(coding: RowCoding, j: int, p: Any) -> Any:
    """Which point mass each cell of field j is at."""
    codes = coding.codes(j)
    seen, absent = np.flatnonzero(codes >= 0), np.flatnonzero(codes < 0)
    dim = gaps.dimension(f"observed_cell_{j}", coding.table, j, seen)
    observed = pm.Categorical(f"observed_mass_{j}", p[seen], dims=dim, observed=codes[seen])
    if not len(absent):
        return observed
    dim = gaps.dimension(f"gap_{j}", coding.table, j, absent)
    latent = by_column(pm.Categorical(f"mass_{j}", p[absent], dims=dim), len(coding.masses[j]))
    if j not in coding.numbers:
        pm.Deterministic(gaps.gap_name(j), pt.as_tensor(coding.masses[j])[latent], dims=dim)
    return pt.as_tensor(codes)[seen].set(observed)[absent].set(latent)
