"""The same chain, several times faster, for tables whose equations are all normal and linear."""

from typing import Any

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.assembly import Assembly
from bayesimpute.models.chained.chain import SEARCH_AT, Chain
from bayesimpute.models.chained.families.products import restore_products
from bayesimpute.models.chained.terms.linear import cross_products

_FEWEST_ROWS = 150
_LEAST_UNEXPLAINED = 0.01  # below this share of a variance, differences of products lose their digits
_REFRESH = 16  # sweeps between recomputations, so that rounding cannot build up


def suits(assembly: Assembly) -> bool:
    """Whether every equation is a plain normal regression on all the other features, and nothing more."""
    setup = assembly.setup
    asked = any(field.spec.method or field.spec.delta is not None for field in setup.table.fields)
    ruled = setup.structure.active or setup.structure.linked
    if setup.priors.trees or ruled or assembly.analysis or assembly.by_pymc or asked:
        return False
    unexplained, terms = (
        1 / np.diag(setup.rough_fill.precision).max(initial=1),
        len(setup.features.owners) - 1,
    )
    if setup.table.n_rows < _FEWEST_ROWS or unexplained < _LEAST_UNEXPLAINED:
        return False
    equations = map(assembly.equation, setup.table.incomplete)
    return all(one.family.plain and len(one.spec.groups) == terms for one in equations)


class NormalChain(Chain):
    """Keeps one matrix of the features' cross products; an equation then needs only its gaps' rows."""

    def __init__(self, assembly: Assembly, rng: Generator) -> None:
        super().__init__(assembly, rng)
        self.products, self.visits = np.empty((0, 0)), list[Any]()
        for step in self.steps:  # each design gets the field itself as a last row
            spec, own = assembly.setup.spec(step.j), assembly.setup.features.codings[step.j].first
            self.visits.append((step.equation, spec._replace(sources=np.append(spec.sources, own))))

    def sweep(self) -> None:
        state = self.state
        if self.sweeps == SEARCH_AT:
            self.blocks.search(self.rng, state)
        if self.blocks.fields():
            return super().sweep()
        if self.sweeps % _REFRESH == 0:
            size, ones = len(state.features), state.features[0]
            lower = np.zeros((size + 4, size + 4))
            cross_products(state.features, ones, ones, lower, np.zeros(size))
            self.products = np.tril(lower[:size, :size]) + np.tril(lower[:size, :size], -1).T
        for equation, spec in self.visits:
            j, family = equation.j, equation.family
            if j in self.resting and self.sweeps % self.every:
                continue
            design = state.design(j, spec, state.gaps[j])
            family.update_from_products(self.rng, self.products, spec.sources, design)
            noise = self.rng.standard_normal((1, design.size))  # with one component, no uniform is read
            values, state.fills(j)[1][:, 0] = family.draw(family.predict(design), noise, equation.limits)
            state.put(j, values)
            design.matrix[-1, : design.size] = state.features[spec.sources[-1], state.gaps[j]]
            restore_products(self.products, spec.sources, design.matrix)
        self.sweeps += 1
