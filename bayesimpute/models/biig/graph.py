"""The PyMC model of one step of BIIG or WBIIG: a column's naive Bayes tables, and the bins of its gaps."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesimpute.models.biig.step import Step


def tables_model(step: Step, counts: np.ndarray, entries: Sequence[str], bins: Sequence[str]) -> pm.Model:
    """Dirichlet tables and their multinomial counts, [entry, bin] or, for many passes, [pass, entry, bin].

    Predictors with the same number of levels share one variable, such as ``conditional_3``. The
    deterministic ``tables`` lays all of them out as `entries` names them.
    """
    batch = {"imputation": np.arange(len(counts))} if counts.ndim == 3 else {}
    prior = np.broadcast_to(step.prior, counts.shape)
    sizes = np.diff(step.groups, append=len(entries))
    with pm.Model(coords=batch | {"entry": entries, "bin": bins}) as model:
        marginal = _dirichlet("marginal", prior[..., 0, :], counts[..., 0, :], (*batch, "bin"))
        parts, places = [marginal[..., None, :]], [np.zeros(1, int)]
        for size in np.unique(sizes[1:]):
            firsts = step.groups[1:][sizes[1:] == size]
            model.add_coord(f"predictor_{size}", [entries[first].rpartition(" = ")[0] for first in firsts])
            model.add_coord(f"level_{size}", np.arange(size))
            place = firsts[:, None] + np.arange(size)
            dims = (*batch, f"predictor_{size}", "bin", f"level_{size}")
            concentration, seen = (x[..., place, :].swapaxes(-1, -2) for x in (prior, counts))
            conditional = _dirichlet(f"conditional_{size}", concentration, seen, dims)
            parts.append(conditional.swapaxes(-1, -2).reshape((*counts.shape[:-2], place.size, len(bins))))
            places.append(place.ravel())
        order = np.argsort(np.concatenate(places))
        tables = pt.take(pt.concatenate(parts, axis=-2), order, axis=counts.ndim - 2)
        pm.Deterministic("tables", tables, dims=(*batch, "entry", "bin"))
    return model


def step_model(step: Step, codes: np.ndarray, entries: Sequence[str], bins: Sequence[str]) -> pm.Model:
    """`tables_model` of the binned table `codes`, with each gap's bin as the latent variable ``missing``."""
    counts, rows = step.current_counts(codes), step.data.rows(step.column).astype(np.intp)
    child, size, parent, first = step.factors.T
    x, given = codes[np.ix_(child, rows)].T, np.where(parent >= 0, codes[np.ix_(parent, rows)].T, -1)
    entry = np.where(x >= 0, first + (1 + given) * size + x, 0)
    informative = (x >= 0) & counts.any(axis=1)[entry]
    with tables_model(step, counts, entries, bins) as model:
        model.add_coord("row", rows)
        logs = pt.log(model["tables"])
        evidence = (logs[entry] * informative[..., None]).sum(axis=1)
        pm.Categorical("missing", logit_p=logs[0] + evidence, dims="row")
    return model


def _dirichlet(name: str, prior: np.ndarray, counts: np.ndarray, dims: tuple[str, ...]) -> pt.TensorVariable:
    if prior.shape[-1] == 1:  # one bin: there is nothing to learn
        return pt.ones(prior.shape)
    shares = pm.Dirichlet(name, prior.copy(), dims=dims)
    pm.Multinomial(f"{name}_counts", counts.sum(axis=-1), shares, observed=counts, dims=dims)
    return shares
