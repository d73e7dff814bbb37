"""The clusters of new rows: those of the fitted table, and those that it never saw."""

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.chain import Link, State
from bayesimpute.models.chained.clusters import Clusters, Profile, cluster_values
from bayesimpute.models.chained.equations import Equation, Levels, Sample
from bayesimpute.models.chained.features import observed_features
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.ruled import applicable, equation_of
from bayesimpute.table import Table

_CANDIDATES = 24


def profile(plan: Plan, cells: np.ndarray, shifted: np.ndarray) -> Profile:
    """What one completed table, before and after any `delta`, says of its clusters."""
    state = completed_state(plan, cells)
    assert state.clusters is not None
    codes, count = state.clusters.codes, len(state.clusters.sizes)
    member = np.unique(codes, return_index=True)[1]
    values = []
    for fill in (cells, shifted):
        state.cells[:], fields = fill, plan.structure.cluster_level
        values.append(
            {j: cluster_values(codes, applicable(state, j, state.column(j)), count) for j in fields}
        )
    return Profile(state.features[plan.means.first :, member], *values)


def completed_state(plan: Plan, cells: np.ndarray) -> State:
    """The fitted table under one draw of its cells."""
    table = plan.table
    features = observed_features(plan.codings, table.values, len(plan.means.fields))
    state = State(plan, table, features, plan.borrowed(table.incomplete), cells.astype(float))
    for j in table.incomplete:
        state.put(j, state.cells[table.span(j)])
    if state.clusters is not None:
        state.clusters.average(features)
    return state


def batch_ends(plan: Plan, rows: Table, step: int) -> list[int]:
    """Where to end batches of about `step` new rows, so that no cluster lies in two of them."""
    ends = np.minimum(np.arange(step, rows.n_rows + step, step), rows.n_rows)
    if (group := plan.structure.group) is None:
        return ends.tolist()
    codes, places = rows.values[group].astype(np.intp), np.arange(rows.n_rows)
    last = np.zeros(codes.max() + 1, int)
    np.maximum.at(last, codes, places)
    unseen = codes >= plan.table.fields[group].n_levels
    free = np.flatnonzero(np.maximum.accumulate(np.where(unseen, last[codes], places)) == places) + 1
    return np.unique(free[np.searchsorted(free, ends)]).tolist()


class Newcomers:
    """Gives each unseen cluster the random intercept of a fitted one, equation by equation.

    The fitted intercepts are a sample from their distribution. Resampling them by the likelihood of the new
    cluster's observed rows draws from its posterior.
    """

    def __init__(self, plan: Plan, group: int, part: Table, copies: int, common: bool) -> None:
        self.feature, self.fitted = int(plan.codings[group].first), plan.table.fields[group].n_levels
        labels = part.values[group].astype(np.intp)
        unseen = labels >= self.fitted
        distinct, which = np.unique(labels[unseen], return_inverse=True)
        self.count, self.copies, self.common = len(distinct), copies, common
        self.rows = np.flatnonzero(np.tile(unseen, copies))
        self.which = (which + self.count * np.arange(copies)[:, None]).ravel()
        codes = np.tile(labels, copies)
        codes[self.rows] = self.fitted + self.which
        self.clusters = Clusters(plan.means, codes, self.fitted)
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

    def prepare(self, state: State, link: Link, choose: bool) -> None:
        """Point the unseen clusters' rows at their donors for this link, after choosing them if asked."""
        if self.count:
            if choose:
                self._donors[link.j] = self._choose(state, link)
            state.features[self.feature, self.rows] = self._donors[link.j][self.which]

    def _choose(self, state: State, link: Link) -> np.ndarray:
        offset, pick = self._uniforms[:, link.j].reshape(2, -1)
        count = min(_CANDIDATES, self.fitted)
        candidates = ((offset + np.arange(count)[:, None]) / count * self.fitted).astype(np.intp)
        values, structure = state.table.values[link.j, self.rows], state.plan.structure
        used = ~np.isnan(values)
        if link.j in structure.gated and link.j not in structure.derived:
            used &= values != state.table.fields[link.j].fallback
        equation, heights = equation_of(link), np.zeros(candidates.shape)
        if equation and used.any() and link.j not in structure.cluster_level:
            rows, which = self.rows[used], self.which[used]
            sample = equation.sample(state, rows, values[used])
            for donors, height in zip(candidates, heights, strict=True):
                state.features[self.feature, rows] = donors[which]
                height[:] = np.bincount(which, _log_likelihood(equation, state, sample), len(height))
        totals = np.cumsum(np.exp(heights - heights.max(axis=0)), axis=0)
        return candidates[(totals < pick * totals[-1]).sum(axis=0), np.arange(len(pick))]


def _log_likelihood(equation: Equation, state: State, sample: Sample) -> np.ndarray:
    """Each row's, up to terms that an intercept leaves alone, and with the noise taken as normal."""
    predictive, found = equation.predict(state, sample.rows), np.zeros(len(sample.rows))
    if predictive.shares is not None:
        codes = np.minimum(sample.codes, predictive.shares.shape[1] - 1)
        found += np.log(np.maximum(predictive.shares[np.arange(len(codes)), codes], 1e-300))
    if not isinstance(predictive, Levels):
        at = np.searchsorted(sample.rows, sample.numeric_rows)
        _, share, shift, inflation = predictive.settings
        errors = sample.warped - predictive.centre[at] - share * shift
        found[at] -= 0.5 * errors**2 * predictive.precision[at] / (1 - share + share * inflation)
    return found
