"""The same chain, several times faster, for tables whose equations are all normal and linear."""

from typing import Any

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.assembly import Assembly
from bayesimpute.models.chained.chain import SEARCH_AT, Chain
from bayesimpute.models.chained.equation import Equation
from bayesimpute.models.chained.families.noise import VARIANCE, update_variance
from bayesimpute.models.chained.families.normal import Normal
from bayesimpute.models.chained.terms.linear import Prior, cross_products, draw_coefficients
from bayesimpute.numerics.compiler import kernel, vector_kernel

_FEWEST_ROWS = 150
_LEAST_UNEXPLAINED = 0.01  # below this share of a variance, differences of products lose their digits
_REFRESH = 16  # sweeps between recomputations, so that rounding cannot build up


def suits(assembly: Assembly) -> bool:
    """Whether every equation is a plain normal regression on all the other features, and nothing more."""
    setup = assembly.setup
    asked = any(field.spec.method or field.spec.delta is not None for field in setup.table.fields)
    if setup.priors.trees or setup.structure.active or assembly.analysis or assembly.by_pymc or asked:
        return False
    if (
        setup.table.n_rows < _FEWEST_ROWS
        or np.diag(setup.rough_fill.precision).max(initial=0) > 1 / _LEAST_UNEXPLAINED
    ):
        return False
    equations = [assembly.equation(j) for j in setup.table.incomplete]
    terms = len(setup.features.owners) - 1
    return all(
        isinstance(one, Equation)
        and type(one.family) is Normal
        and one.family.plain
        and len(one.spec.groups) == terms
        for one in equations
    )


class NormalChain(Chain):
    """Keeps one matrix of the features' cross products; an equation then needs only its gaps' rows."""

    def __init__(self, assembly: Assembly, rng: Generator) -> None:
        super().__init__(assembly, rng)
        self.products, self.visits = np.empty((0, 0)), list[Any]()
        for step in self.steps:
            spec, first = assembly.setup.spec(step.j), assembly.setup.features.codings[step.j].first
            line = np.polyfit(spec.transformation[0], spec.transformation[1], 1)[::-1].copy()
            self.visits.append(
                (step.conditionals[0].equation, spec._replace(sources=np.append(spec.sources, first)), line)
            )

    def sweep(self) -> None:
        state = self.state
        if self.sweeps == SEARCH_AT:
            self.blocks.search(self.rng, state)
        if self.blocks.blocks:
            return super().sweep()
        if self.sweeps % _REFRESH == 0:
            size, ones = len(state.features), state.features[0]
            lower = np.zeros((size + 4, size + 4))
            cross_products(state.features, ones, ones, lower, np.zeros(size))
            self.products = np.tril(lower[:size, :size]) + np.tril(lower[:size, :size], -1).T
        for equation, spec, line in self.visits:
            j, family, linear = equation.j, equation.family, equation.family.predictor.linear
            if j in self.resting and self.sweeps % self.every:
                continue
            design = state.design(j, spec, state.gaps[j])
            own = linear.prior, linear.coefficients[0], linear.local[0], linear.overall[0], family.settings
            update_from_products(self.rng, self.products, spec.sources, design.matrix, line, *own)
            noise = self.rng.standard_normal((1, design.size))  # with one component, no uniform is read
            values, state.fills(j)[1][:, 0] = family.draw(family.predict(design), noise, equation.limits)
            state.put(j, values)
            design.matrix[-1, : design.size] = state.features[spec.sources[-1], state.gaps[j]]
            restore_products(self.products, spec.sources, design.matrix)
        self.sweeps += 1


@kernel
def update_from_products(
    rng: Generator,
    products: np.ndarray,
    sources: np.ndarray,
    gaps: np.ndarray,
    line: np.ndarray,
    prior: Prior,
    coefficients: np.ndarray,
    local: np.ndarray,
    overall: np.ndarray,
    settings: np.ndarray,
) -> None:
    """Take the rows of `gaps` out of the field's cross products, and draw its parameters from the rest.

    `gaps` holds the `sources`, the last of which is the field itself. The
    response is ``line[0] + line[1] * field``. The other rows' products are left in `products` for the field's
    own row and column; `restore_products` completes them.
    """
    size = len(sources)
    terms = size - 1
    gram, score = np.zeros((size + 4, size + 4)), np.zeros(size)
    cross_products(gaps, gaps[0], gaps[0], gram, score)
    seen = np.zeros((size, size))
    for a in range(size):
        for b in range(a + 1):
            seen[a, b] = seen[b, a] = products[sources[a], sources[b]] - gram[a, b]
    step = np.zeros(terms)
    for a in range(terms):
        step[a] = line[0] * seen[a, 0] + line[1] * seen[a, terms]
        for b in range(terms):
            step[a] -= seen[a, b] * coefficients[b]
            gram[a, b] = seen[a, b] / settings[VARIANCE]
        step[a] /= settings[VARIANCE]
    draw_coefficients(rng, gram, step, prior, coefficients, local, overall)
    for a in range(size):  # the errors are this combination of the sources
        score[a] = line[1] if a == terms else (line[0] if a == 0 else 0.0) - coefficients[a]
    squares = 0.0
    for a in range(size):
        products[sources[a], sources[terms]] = products[sources[terms], sources[a]] = seen[a, terms]
        for b in range(size):
            squares += score[a] * seen[a, b] * score[b]
    update_variance(rng, settings, seen[0, 0], max(squares, 0.0))


@vector_kernel
def restore_products(products: np.ndarray, sources: np.ndarray, gaps: np.ndarray) -> None:
    """Add back the rows of `gaps`, with the field's new values, to its row and column."""
    own, values = sources[-1], gaps[-1]
    for a in range(len(sources)):
        x, total = gaps[a], 0.0
        for i in range(len(values)):
            total += x[i] * values[i]
        products[own, sources[a]] = products[sources[a], own] = products[own, sources[a]] + total
