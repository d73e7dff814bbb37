"""The same chain, several times faster, for tables whose equations are all normal and linear."""

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.chain import Chain, Link, RegressionLink
from bayesimpute.models.chained.kernels.normal_equations import restore_products, update_from_products
from bayesimpute.models.chained.kernels.surface import cross_products
from bayesimpute.models.chained.plan import Plan

_FEWEST_ROWS = 150
_LEAST_UNEXPLAINED = 0.01  # below this share of a variance, differences of products lose their digits
_REFRESH = 16  # sweeps between recomputations, so that rounding cannot build up


def suits(plan: Plan, links: list[Link]) -> bool:
    """Whether every equation is a plain normal regression on all the other features."""
    if plan.priors.trees or plan.structure.active or plan.table.n_rows < _FEWEST_ROWS:
        return False
    recipes = [
        link.equation.recipe for link in links if type(link) is RegressionLink and not link.equation.choice
    ]
    plain = [r.warp.shape[1] == 2 and len(r.families) == len(plan.owners) - 1 for r in recipes]
    return sum(plain) == len(links) and np.diag(plan.joint.precision).max(initial=0) < 1 / _LEAST_UNEXPLAINED


class NormalChain(Chain):
    """Keeps one matrix of the features' cross products; an equation then needs only its gaps' rows."""

    links: list[RegressionLink]  # type: ignore[assignment]

    def __init__(self, plan: Plan, links: list[Link], rng: Generator) -> None:
        super().__init__(plan, links, rng)
        self.products = np.empty((0, 0))
        self.with_own, self.lines = {}, {}
        for link in self.links:
            recipe = link.equation.recipe
            self.with_own[link.j] = recipe._replace(
                sources=np.append(recipe.sources, plan.codings[link.j].first)
            )
            self.lines[link.j] = np.polyfit(recipe.warp[0], recipe.warp[1], 1)[::-1].copy()

    def sweep(self) -> None:
        if self.ties.fields():
            self.products = np.empty((0, 0))
            return super().sweep()
        if self.sweeps % _REFRESH == 0 or not self.products.size:
            self._refresh()
        for link in self.links:
            if link.j not in self.resting or self.sweeps % self.every == 0:
                self._visit(link)
        self.sweeps += 1

    def _visit(self, link: RegressionLink) -> None:
        j, equation, number = link.j, link.equation, link.equation.number
        assert number is not None
        sources = self.with_own[j].sources
        block = self.block(j, self.with_own[j], self.gaps[j])
        parameters = number.surface, number.prior, number.noise.settings
        update_from_products(self.rng, self.products, sources, block.design, self.lines[j], *parameters)
        noise = self.rng.standard_normal((1, block.size))  # with one component, no uniform is read
        self.put(j, *equation.predict(self, self.gaps[j], block).draw(noise))
        block.design[-1, : block.size] = self.features[sources[-1], self.gaps[j]]
        restore_products(self.products, sources, block.design)

    def _refresh(self) -> None:
        size, ones = len(self.features), self.features[0]
        lower = np.zeros((size + 4, size + 4))
        cross_products(self.features, ones, ones, lower, np.zeros(size))
        self.products = np.tril(lower[:size, :size]) + np.tril(lower[:size, :size], -1).T
