"""The clusters of new rows: those of the fitted table, and those that it never saw."""

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.clusters import Clusters, Profile, cluster_values
from bayesimpute.models.chained.setup import Setup
from bayesimpute.models.chained.state import State
from bayesimpute.models.chained.steps.conditional import Step
from bayesimpute.table import Table

_CANDIDATES = 24


def profile(state: State, cells: np.ndarray, shifted: np.ndarray) -> Profile:
    """What one completed table, before and after any `delta`, says of its clusters. It is put in `state`."""
    assert state.clusters
    codes, count, structure, values = state.clusters.codes, len(state.clusters.sizes), state.structure, []
    for fill in (shifted, cells):
        state.put_all(fill)
        columns = {j: structure.applicable(j, state.column(j)) for j in structure.cluster_level}
        values.append({j: cluster_values(codes, column, count) for j, column in columns.items()})
    members = np.unique(codes, return_index=True)[1]
    return Profile(state.features[state.clusters.means.first :, members], *values[::-1])


def batch_ends(setup: Setup, rows: Table, step: int) -> list[int]:
    """Where to end batches of about `step` new rows, so that no cluster lies in two of them."""
    ends = np.minimum(np.arange(step, rows.n_rows + step, step), rows.n_rows)
    if (group := setup.structure.group) is None:
        return ends.tolist()
    codes, places = rows.values[group].astype(np.intp), np.arange(rows.n_rows)
    last = np.zeros(codes.max() + 1, int)
    np.maximum.at(last, codes, places)
    unseen = codes >= setup.table.fields[group].n_levels
    free = np.flatnonzero(np.maximum.accumulate(np.where(unseen, last[codes], places)) == places) + 1
    return np.unique(free[np.searchsorted(free, ends)]).tolist()


class Newcomers:
    """Gives each unseen cluster the random intercept of a fitted one, equation by equation.

    The fitted intercepts are a sample from their distribution. Resampling them by the likelihood of the new
    cluster's observed rows draws from its posterior.
    """

    def __init__(self, setup: Setup, group: int, part: Table, copies: int, common: bool) -> None:
        self.feature = int(setup.features.codings[group].first)
        self.fitted = setup.table.fields[group].n_levels
        labels = part.values[group].astype(np.intp)
        unseen = labels >= self.fitted
        distinct, which = np.unique(labels[unseen], return_inverse=True)
        self.count, self.copies, self.common = len(distinct), copies, common
        self.rows = np.flatnonzero(np.tile(unseen, copies))
        self.which = (which + self.count * np.arange(copies)[:, None]).ravel()
        codes = np.tile(labels, copies)
        codes[self.rows] = self.fitted + self.which
        self.clusters = Clusters(setup.features.means, codes, self.fitted)
        self.values = part.values.copy()  # with codes that the fitted equations know
        self.values[group, unseen] = 0
        self._donors: dict[int, np.ndarray] = {}

    def start(self, state: State, fitted: Profile, fixed: Generator, own: Generator) -> None:
        """Begin under a new parameter draw. The last copy's noise is its `own`; the others' is `fixed`."""
        self._uniforms = np.empty((2, len(self.values), self.copies, self.count))
        self._uniforms[:] = fixed.random((2, len(self.values), self.copies, 1))
        self._uniforms[:, :, -1] = own.random((2, len(self.values), 1 if self.common else self.count))
        state.clusters, self.clusters.profile = self.clusters, fitted
        self.clusters.average(state.features)

    def prepare(self, state: State, step: Step, choose: bool) -> None:
        """Point the unseen clusters' rows at their donors for this step, after choosing them if asked."""
        if self.count:
            if choose:
                self._donors[step.j] = self._choose(state, step)
            state.features[self.feature, self.rows] = self._donors[step.j][self.which]

    def _choose(self, state: State, step: Step) -> np.ndarray:
        offset, pick = self._uniforms[:, step.j].reshape(2, -1)
        count = min(_CANDIDATES, self.fitted)
        candidates = ((offset + np.arange(count)[:, None]) / count * self.fitted).astype(np.intp)
        values, heights = state.table.values[step.j, self.rows], np.zeros(candidates.shape)
        used = state.structure.answered(step.j, values)
        if step.conditionals and used.any() and state.leaders(step.j) is None:
            rows, which = self.rows[used].astype(np.int32), self.which[used]
            for donors, height in zip(candidates, heights, strict=True):
                state.features[self.feature, rows] = donors[which]
                family, parameters, _ = step.equation.predict(state, rows)
                height[:] = np.bincount(
                    which, family.logpdf(parameters, values[used]).clip(-1e30), len(height)
                )
        totals = np.cumsum(np.exp(heights - heights.max(axis=0)), axis=0)
        return candidates[(totals < pick * totals[-1]).sum(axis=0), np.arange(len(pick))]
