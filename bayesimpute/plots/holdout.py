"""Hide known cells and impute them again, to learn whether the stated uncertainty is honest."""

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.amputation import hide
from bayesimpute.models.chained.links import Links
from bayesimpute.sampling.chains import UNSETTLED
from bayesimpute.sampling.run import is_positive, is_whole, require
from bayesimpute.table import Field, Table
from bayesimpute.table.rules import Rules

if TYPE_CHECKING:
    from bayesimpute.imputations import Imputations

# A true value is equally likely in any of the 40 spaces between 39 draws, so their range is a 95% interval.
TABLES = 39
LEVELS = np.arange(1, 20) / 20
FEWEST_KNOWN = 10


class Checked(NamedTuple):
    """One column's hidden cells. Numbers have `places`, and levels `stated` and `right`."""

    field: Field
    error: float  # root mean square, or the share of wrong levels
    baseline: float  # the same, of the column's mean or commonest level
    places: np.ndarray  # where the truth fell among the draws, from 0 to 1; uniform if they are honest
    stated: np.ndarray  # the probability given to the likeliest level
    right: np.ndarray


@dataclass(frozen=True)
class Holdout:
    columns: list[Checked]
    share: float
    rows: int
    settled: bool

    def summary(self) -> pd.DataFrame:
        """By column: `cells`, the share that should be hits (`stated`), the share `found`, and the errors."""
        rows = []
        for one in self.columns:
            hits = one.right if one.field.levelled else covered(one.places, 0.95)
            stated = one.stated.mean() if one.field.levelled else 0.95
            rows.append([one.field.kind, len(hits), stated, hits.mean(), one.error, one.baseline])
        names = pd.Index([one.field.name for one in self.columns], tupleize_cols=False)
        return pd.DataFrame(rows, names, ["kind", "cells", "stated", "found", "error", "baseline_error"])


def covered(places: np.ndarray, level: float | np.ndarray) -> np.ndarray:
    """Whether each true value lay in the central interval of that level."""
    return np.abs(places - 0.5) <= level / 2


def hold_out(result: "Imputations", share: float, max_rows: int | None, new_rows: bool) -> Holdout:
    """Hide a share of each incomplete column's known cells at random, and repeat the run without them."""
    require("share", share, is_positive(share) and share <= 0.5, "above 0 and at most 0.5")
    enough = max_rows is None or is_whole(max_rows, FEWEST_KNOWN)
    require("max_rows", max_rows, enough, f"None or a whole number from {FEWEST_KNOWN}")
    rng = result.run.generator(7)
    table = result.table if new_rows else _unshifted(_sampled(result.table, max_rows, rng))
    table = result.model.prepare(table)
    chosen = _hidden_cells(table, share, rng)
    following = _following(table, chosen)
    masked, scored = _without(table, chosen | following), chosen & ~following
    seed = int(rng.integers(2**53))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f"The chains {UNSETTLED}")  # the caption says so
        if new_rows:
            again = result.impute_new(masked.frame, seed=seed)
        else:
            again = type(result).draw(masked, result.model, replace(result.run, m=TABLES, seed=seed))
    columns = [_check(table, again, j, np.flatnonzero(at), rng) for j, at in enumerate(scored) if at.any()]
    settled = not any(note.code == "unsettled" for note in again.posterior.notes)
    return Holdout(columns, share, table.n_rows, settled)


def _sampled(table: Table, most: int | None, rng: np.random.Generator) -> Table:
    """At most `most` rows, taken cluster by cluster if there are clusters."""
    if most is None or table.n_rows <= most:
        return table
    order = rng.permutation(table.n_rows)
    for field, coded in zip(table.fields, table.values, strict=True):
        if field.spec.role == "group":
            turns = rng.permutation(field.n_levels + 1)[np.nan_to_num(coded[order], nan=-1).astype(int)]
            order = order[np.argsort(turns, kind="stable")]
    return Table.from_frame(table.frame.iloc[np.sort(order[:most])], table.pinned_columns())


def _unshifted(table: Table) -> Table:
    """Without `delta`, which describes the real gaps and not cells that were hidden at random."""
    columns = {name: replace(spec, delta=None, delta_if=None) for name, spec in table.columns.items()}
    fields = tuple(replace(field, spec=columns.get(field.name, field.spec)) for field in table.fields)
    return replace(table, columns=columns, fields=fields)


def _hidden_cells(table: Table, share: float, rng: np.random.Generator) -> np.ndarray:
    """[field, row]. Derived columns, cluster labels and tick boxes are not imputed, so are not tested."""
    untested = {"derive", "role", "blank"}
    modelled = [j for j, field in enumerate(table.fields) if untested.isdisjoint(field.spec.given())]
    modelled = sorted(set(modelled) - set(Links(table).derived))
    hidden = np.zeros(table.values.shape, bool)
    for j in [j for j in modelled if j in table.incomplete] or modelled:
        rows = rng.permutation(np.flatnonzero(~np.isnan(table.values[j])))
        values = table.values[j, rows]
        if len(rows) >= FEWEST_KNOWN:
            # The column must keep its levels, or some spread.
            firsts = np.unique(values, return_index=True)[1]
            kept = firsts if table.fields[j].levelled else np.sort(firsts)[:2]
            hidden[j, np.delete(rows, kept)[: max(round(share * len(rows)), 1)]] = True
    if not hidden.any():
        raise ValueError(f"Calibration needs an imputed column with at least {FEWEST_KNOWN} known cells.")
    return hidden


def _following(table: Table, hidden: np.ndarray) -> np.ndarray:
    """The cells that follow from hidden ones, and must go too: a known BMI would give a weight away."""
    rules, following = Rules(table), np.zeros_like(hidden)
    for j, parents in ({j: rules.parents[j] for j in rules.order} | Links(table).parents).items():
        following[j] = (hidden[parents] | following[parents]).any(axis=0)
    return following


def _without(table: Table, hidden: np.ndarray) -> Table:
    """The table with more gaps and the same coding, so that its draws compare with the coded truth."""
    in_frame = np.zeros(table.frame.shape, bool)
    in_frame[:, [field.position for field in table.fields]] = hidden.T
    values = np.where(hidden, np.nan, table.values)
    values.flags.writeable = False
    return replace(table, frame=hide(table.frame, in_frame), values=values, source=None)


def _check(table: Table, again: "Imputations", j: int, rows: np.ndarray, rng: np.random.Generator) -> Checked:
    field, truth, posterior = table.fields[j], table.values[j, rows], again.posterior
    cells = again.table.starts[j] + np.searchsorted(again.table.gap_rows[j], rows)
    known, none = np.delete(table.values[j], again.table.gap_rows[j]), np.empty(0)
    if field.levelled:
        right = posterior.summary.mode[cells] == truth
        commonest = np.bincount(known.astype(int), minlength=1).argmax()
        stated = posterior.summary.probability[cells]
        return Checked(field, 1 - right.mean(), np.mean(truth != commonest), none, stated, right)
    draws = np.array([posterior.table_cells(k)[cells] for k in range(len(again))])
    differences = (field.numbers(draws) - field.numbers(truth)) / field.scale
    tied = np.abs(differences) < 1e-6
    # Ties are broken at random, or counts and point masses at zero would look better covered than they are.
    ranks = ((differences < 0) & ~tied).sum(axis=0) + rng.random(len(rows)) * (tied.sum(axis=0) + 1)
    error, baseline = (
        field.scale * float(np.sqrt(np.mean((guess - truth) ** 2)))
        for guess in (posterior.summary.mean[cells], known.mean())
    )
    return Checked(field, error, baseline, ranks / (len(draws) + 1), none, none)
