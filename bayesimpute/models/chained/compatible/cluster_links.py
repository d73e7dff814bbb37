"""The link of a covariate that has one value a cluster and enters the analysis in a product or a curve."""

from typing import Any

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.chain import State
from bayesimpute.models.chained.compatible.links import CovariateLink
from bayesimpute.models.chained.compatible.terms import Arrays, Rows
from bayesimpute.models.chained.ruled import applicable
from bayesimpute.table import Table


class ClusterCovariateLink(CovariateLink):
    """A cluster's rows share their candidates, and choose among them by their joint likelihood."""

    def update(self, rng: Generator, state: State) -> None:
        assert state.clusters is not None
        self._start_on_support(state)
        values = applicable(state, self.j, state.column(self.j))
        rows = np.flatnonzero(~np.isnan(values))
        rows = np.sort(rows[np.unique(state.clusters.codes[rows], return_index=True)[1]])
        self.prior.update(rng, state, self.prior.sample(state, rows, values[rows]))
        self._update_outcome(rng, state)
        if self.prior.number:  # n rows narrow the choice about sqrt(n) times, and each step is 4 times finer
            self.steps[0] = np.ceil(np.log(state.clusters.sizes.mean()) / np.log(16))

    def fill(self, state: State, noise: np.ndarray) -> None:
        assert state.clusters is not None
        leaders = state.clusters.leaders(self.j, state.table.gap_rows[self.j])
        present = state.fills(self.j)[0]
        present[:] = present[leaders]
        super().fill(state, noise[:, leaders])

    def _likelihood(self, state: State, rows: Rows, present: Arrays, candidates: np.ndarray) -> Any:
        assert state.clusters is not None
        leaders = state.clusters.leaders(self.j, rows.rows)
        scores = super()._likelihood(state, rows, present, candidates)
        return np.column_stack([np.bincount(leaders, column)[leaders] for column in scores.T])

    def _gaps(self, table: Table) -> list[tuple[slice, Rows]]:
        """One batch, so that no cluster is split."""
        if self._batches[0] is not table:
            self._batches = table, [(slice(None), Rows(self.terms, table, table.gap_rows[self.j]))]
        return self._batches[1]
