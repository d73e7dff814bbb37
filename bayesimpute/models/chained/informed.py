"""Draw a field given a column that depends on it, in the rows where that column is observed.

Pay tells of age even if it is asked only of adults, and a total tells of its items. Where such a column is
itself a gap it would only echo the last draw, so the usual equation leaves it out.
"""

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.chain import Link, State
from bayesimpute.models.chained.equations import Equation, Sample
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.ruled import Wrapper

_FEWEST_ROWS = 10


def informed(plan: Plan, link: Link) -> Link:
    """The link, with a further linear equation for each dependent column that says more than its rule."""
    table, rules, j = plan.table, plan.structure.rules, link.j
    spec, order = table.fields[j].spec, plan.order.tolist()
    if spec.predictors is not None or callable(spec.method) or j in plan.structure.cluster_level:
        return link
    for k in rules.order:
        predictors = [*plan.predictors(j), k]
        if k in rules.derive:
            sources, rule = rules.sources(rules.derive[k]), rules.derive[k]
            later = [s for s in sources if s not in rules.derive and order.index(s) > order.index(j)]
            if j not in sources or not later or table.fields[k].levelled or rule.compares:
                continue
            # With the later sources too, the draw would be certain, and they could never move.
            predictors = [p for p in predictors if p == k or not (p in later or p in rules.derive)]
        elif j in rules.sources(rules.only_if[k]) and table.fields[j].n_levels != 2:
            later = []
        else:
            continue
        responses = np.where(_answered(plan, k, plan.structure.known[k]), plan.responses(j), np.nan)
        seen = responses[~np.isnan(responses)]
        if len(seen) >= _FEWEST_ROWS and np.ptp(seen) and len(table.gap_rows[k]) < table.n_rows:
            link = InformedLink(link, k, later, responses, plan.side_equation(j, k, predictors, responses))
    return link


class InformedLink(Wrapper):
    """Redraws the gaps whose field k is observed and, if k is derived, not enough to settle them."""

    def __init__(self, inner: Link, k: int, later: list[int], responses: np.ndarray, side: Equation) -> None:
        super().__init__(inner)
        self.k, self.later, self.side = k, later, side
        self.rows = np.flatnonzero(~np.isnan(responses))
        self.values = responses[self.rows]
        self.sample: Sample | None = None

    def update(self, rng: Generator, state: State) -> None:
        self.inner.update(rng, state)
        self.sample = self.sample or self.side.sample(state, self.rows, self.values)
        self.side.update(rng, state, self.sample)

    def fill(self, state: State, noise: np.ndarray) -> None:
        self.inner.fill(state, noise)
        rows, known = state.gaps[self.j], state.table.values
        at = _answered(state.plan, self.k, known[self.k, rows])
        if self.later:
            at &= np.isnan(known[np.ix_(self.later, rows)]).any(axis=0)
        if at.any():
            values, expected = state.fills(self.j)
            values[at], means = self.side.predict(state, rows[at]).draw(np.ascontiguousarray(noise[:, at]))
            expected[at] = means.reshape(-1, expected.shape[1])
            state.put(self.j, values)

    def arrays(self) -> list[np.ndarray]:
        return [*self.inner.arrays(), *self.side.arrays()]


def _answered(plan: Plan, k: int, values: np.ndarray) -> np.ndarray:
    seen = ~np.isnan(values)
    return seen & (values != plan.table.fields[k].fallback) if k in plan.structure.gated else seen
