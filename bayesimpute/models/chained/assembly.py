"""Put each column's step together from what its settings ask for. No part knows of another."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from bayesimpute.models.base import require_shapes
from bayesimpute.models.chained.calibration import CalibratedEquation
from bayesimpute.models.chained.equation import Equation, Limits, Sample
from bayesimpute.models.chained.families.base import Target
from bayesimpute.models.chained.matching import MatchedEquation
from bayesimpute.models.chained.setup import Setup
from bayesimpute.models.chained.state import State
from bayesimpute.models.chained.steps import constraints, relations
from bayesimpute.models.chained.steps.bounds import Bounds
from bayesimpute.models.chained.steps.conditional import Conditional, Factor, Settler, Step
from bayesimpute.models.chained.steps.delta import BEFORE_DELTA
from bayesimpute.relations.forms import Order
from bayesimpute.sampling.posterior import Posterior
from bayesimpute.sampling.run import Run
from bayesimpute.table import Field

if TYPE_CHECKING:
    from bayesimpute.models.chained.analysis.outcome import Analysis, Likelihood
    from bayesimpute.models.chained.pymc_samplers import Samplers

_FEWEST_ROWS = 10  # for an equation of their own
_FLEXIBLE_SIDE = 10, 0.15  # the number and the share of a field's drawn gaps that earn a side its trees
AnyEquation = TypeVar("AnyEquation", bound=Equation)


class Assembly:
    """Makes fresh steps for one table and run. It settles every spec first, so chains only read them."""

    def __init__(self, setup: Setup, run: Run) -> None:
        self.setup, self.by_pymc, self.told = setup, run.sampler == "pymc", run.analysis is not None
        self.analysis: Analysis | None = None
        self.samplers: Samplers | None = None
        self._samples: dict[int, Sample] = {}
        if run.family is not None and not self.told:
            raise ValueError(
                "family= is the family of analysis=. Give that formula too, or leave family out."
            )
        if setup.roles.formula:
            from bayesimpute.models.chained.analysis import outcome

            self.analysis = outcome.Analysis(setup, setup.roles.formula, run.family)
        if self.by_pymc or any(callable(field.spec.method) for field in setup.table.fields):
            from bayesimpute.models.chained import pymc_samplers

            self.samplers = pymc_samplers.Samplers(run)
        self.steps()
        setup.borrowed()

    def steps(self) -> list[Step]:
        """A step for each incomplete field, in the order of a sweep."""
        return [self.step(j) for j in self.setup.order.tolist() if len(self.setup.table.gap_rows[j])]

    def restore(self, posterior: Posterior, draw: tuple[int, int]) -> list[Step]:
        """Steps with the parameters of a (chain, draw), whose names and shapes must be just theirs."""
        stored = {name: draws[draw] for name, draws in posterior.parameters.items() if name != BEFORE_DELTA}
        named = named_state(steps := self.steps())
        require_shapes(stored, {name: array.shape for name, array in named.items()})
        for name in named.keys() & stored.keys():
            named[name][...] = stored[name]
        return steps

    def step(self, j: int) -> Step:
        setup, structure, field = self.setup, self.setup.structure, self.setup.table.fields[j]
        if j in structure.links.fields:
            return self._linked_step(j)
        if j in structure.derived:
            return Step(j, [], [partial(constraints.compute, j)])
        factors: list[Factor] = []
        settlers: list[Settler] = []
        if structure.descendants[j]:
            factors.append(dependents := constraints.Dependents(setup, j))
            settlers += [] if field.levelled else [dependents.solve]
        if j in structure.cluster_level:
            settlers.append(partial(constraints.copy_cluster, j))
        if j in structure.gated:
            factors += [constraints.SeenLevels(setup, j)] if field.levelled else []
            settlers.append(partial(constraints.give_otherwise, j))
        likelihood, otherwise = self.likelihood(j), field.otherwise if j in structure.gated else None
        own = self.samplers if callable(field.spec.method) else None
        equation = own.own_equation(setup, j) if own else self.equation(j)
        limits, grid, weighed = None, self.grid(j), list(factors)
        if (bounds := Bounds(structure, j)).own or bounds.reading:
            limits = None if field.levelled else bounds.limits
            factors.append(bounds)
            weighed += [bounds] * bool(field.levelled or bounds.irregular or own or grid is not None)
        conditionals = [Conditional(j, equation, [*weighed, *likelihood], grid, otherwise, None, limits)]
        conditionals += [
            Conditional(j, side, weighed, None, otherwise, where, limits)
            for side, where in self._side_equations(j)
        ]
        blockable = len(conditionals) == 1 and j not in structure.cluster_level and not own
        return Step(j, conditionals, settlers, factors, likelihood, blockable)

    def spare_step(self, j: int) -> Step:
        """Field j's further equations that only new rows can need."""
        links = self.setup.structure.links
        if j not in links.fields or j in links.derived:
            return Step(j, [])
        return Step(j, self._linked_conditionals(j, spare=True))

    def _linked_step(self, j: int) -> Step:
        solved = any(one.solvable and j in one.fields for one in self.setup.structure.links.relations)
        settlers = [partial(relations.follow, j)] * solved
        if j in self.setup.structure.derived:
            return Step(j, [], settlers)
        likelihood, (factors, limits) = self.likelihood(j), self._linked_constraints(j)
        where = partial(relations.owned, j, 0) if solved else None
        main = Conditional(j, self.equation(j), [*factors, *likelihood], self.grid(j), None, where, limits)
        conditionals = [main, *self._linked_conditionals(j, spare=False)]
        # A block may propose past a follower's bounds: the field's own draw comes next, and mends that.
        fenced = factors or relations.Course(self.setup.structure.links.fitted, j).loose
        return Step(j, conditionals, settlers, [relations.Agreement(j)] if fenced else [], likelihood, True)

    def _linked_constraints(self, j: int) -> tuple[list[Factor], Limits | None]:
        if self.setup.table.fields[j].levelled:
            return [relations.Agreement(j)], None
        irregular = relations.Course(self.setup.structure.links.fitted, j).irregular()
        return [relations.Agreement(j)] * irregular, partial(relations.limits, j)

    def _linked_conditionals(self, j: int, spare: bool) -> list[Conditional]:
        """An equation for each set of columns that follows from field j in some rows, given all the rest."""
        setup, links, found = self.setup, self.setup.structure.links, []
        fitted, (factors, limits) = relations.equations(links, j, spare=False), self._linked_constraints(j)
        owners, sample = links.fitted.owners(j, fitted), Sample(setup.structure.responses(j))
        enough = max(_FLEXIBLE_SIDE[0], _FLEXIBLE_SIDE[1] * np.count_nonzero(owners >= 0))
        for k, left_out in list(enumerate(relations.equations(links, j, spare)))[
            len(fitted) if spare else 1 :
        ]:
            trees = setup.priors.trees // 2 * bool(np.count_nonzero(owners == k) >= enough)
            predictors = [p for p in range(len(setup.order)) if p != j and p not in left_out]
            name = f"without {' and '.join(map(str, sorted(left_out)))}"
            spec = setup.side_spec(j, name, predictors, sample.values, flexible=trees > 0)
            spec = spec.without(np.zeros(len(setup.features.owners), bool))  # only the main one may borrow
            target = Target(setup.table.fields[j], spec, setup.priors._replace(trees=trees))
            side = self._observed((j, name), target, Sample(sample.values))
            found.append(
                Conditional(j, side, factors, self.grid(j), None, partial(relations.owned, j, k), limits)
            )
        return found

    def equation(self, j: int) -> Equation:
        """Field j's own distribution, unless the user gives that."""
        setup, field, roles = self.setup, self.setup.table.fields[j], self.setup.roles
        if self.analysis and roles.draws_outcome(j):
            return self._sampled((j,), self.analysis.equation(setup.spec(j), setup.priors))
        if j in roles.covariates:
            # Fitted to all rows, the equation would cost more than a plain one if it had as many trees.
            share = max(1 - len(setup.table.gap_rows[j]) / setup.table.n_rows, 0.5)
            priors = setup.priors._replace(trees=int(np.ceil(share * setup.priors.trees)))
            return self._sampled((j,), Equation(j, Target(field, setup.spec(j), priors), None))
        if j not in self._samples:
            self._samples[j] = Sample(setup.structure.responses(j))
        return self._observed((j,), Target(field, setup.spec(j), setup.priors), self._samples[j])

    def likelihood(self, j: int) -> list["Likelihood"]:
        """The analysis's, if field j is one of its covariates."""
        if not (self.analysis and j in self.setup.roles.covariates):
            return []
        likelihood = self.analysis.likelihood(j)
        self._sampled((j, "outcome"), likelihood.equation)
        return [likelihood]

    def reduced(self, j: int, left_out: list[int], completed: bool) -> Equation:
        """Field j's equation without some predictors, for a block update."""
        setup = self.setup
        spec = setup.spec(j).without(np.isin(setup.features.owners, left_out))
        # With columns left out, the noise has more to explain.
        spec = spec._replace(flexible_noise=spec.flexible_noise | (setup.priors.trees > 0))
        priors = setup.priors._replace(trees=setup.priors.trees // 2)
        if self.analysis and setup.roles.draws_outcome(j):
            return self.analysis.equation(spec, priors)
        sample = None if completed else Sample(setup.structure.responses(j))
        return Equation(j, Target(setup.table.fields[j], spec, priors), sample)

    def _observed(self, key: tuple[Any, ...], target: Target, sample: Sample) -> Equation:
        j, field = key[0], target.field
        if _is_matched(field):
            return self._sampled(key, MatchedEquation(j, target, sample))
        if not field.levelled and ((limits := self._row_limits(j)) or target.priors.trees):
            return self._sampled(key, CalibratedEquation(j, target, sample, limits))
        return self._sampled(key, Equation(j, target, sample))

    def _row_limits(self, j: int) -> Limits | None:
        """What other columns allow field j in every row, if they confine it without following from it."""
        structure = self.setup.structure
        if (bounds := Bounds(structure, j)).own or bounds.linear:
            return bounds.row_limits
        orders = [one for one in structure.links.relations if isinstance(one, Order) and j in one.fields]
        orders = [order for order in orders if structure.descendants[j].isdisjoint(order.fields)]
        return partial(relations.order_limits, j, orders) if orders else None

    def _sampled(self, key: tuple[object, ...], equation: AnyEquation) -> AnyEquation:
        if self.samplers and self.by_pymc:
            equation.sampler = self.samplers.sampler(key)
        return equation

    def grid(self, j: int) -> np.ndarray | None:
        """The only values that a number may take: those observed, or those that the formula can read."""
        if _is_matched(self.setup.table.fields[j]):
            return self.setup.landmarks(j, every=True)
        return (
            self.analysis.columns.allowed(j) if self.analysis and j in self.setup.roles.covariates else None
        )

    def _side_equations(self, j: int) -> Iterator[tuple[Equation, partial[np.ndarray]]]:
        """A linear equation given each dependent column that says more than its rule, where it is observed.

        Pay tells of age even if it is asked only of adults, and a total tells of its items. Where such a
        column is itself a gap it would only echo the last draw, so the main equation leaves it out.
        """
        setup, structure, table = self.setup, self.setup.structure, self.setup.table
        field, rules = table.fields[j], structure.rules
        if field.spec.predictors is not None or callable(field.spec.method) or j in structure.cluster_level:
            return
        for k in (k for k in rules.order if k in structure.descendants[j]):
            rule, predictors, later = rules.derive.get(k) or rules.only_if[k], setup.predictors(j), []
            if k in rules.derive:
                later = setup.later_sources(j, k)
                # With the later sources too, the draw would be certain, and they could never move.
                predictors = [p for p in predictors if p not in later and p not in rules.derive]
                telling = bool(later) and not (table.fields[k].levelled or rule.compares)
            else:
                telling = field.n_levels != 2
            sample = Sample(
                np.where(structure.answered(k, structure.known[k]), structure.responses(j), np.nan)
            )
            enough = len(sample.rows) >= _FEWEST_ROWS and np.ptp(sample.values[sample.rows]) > 0
            if telling and enough and j in rules.sources(rule) and len(table.gap_rows[k]) < table.n_rows:
                spec = setup.side_spec(j, f"given {k}", [*predictors, k], sample.values)
                target = Target(field, spec, setup.priors._replace(trees=0))
                yield self._observed((j, k), target, sample), partial(_informed, j, k, later)


def _is_matched(field: Field) -> bool:
    return field.spec.method == "pmm" and not field.levelled


def _informed(j: int, k: int, later: list[int], state: State) -> np.ndarray:
    """Field j's gaps whose field k is observed and, if k is derived, not enough to settle them."""
    rows, known = state.gaps[j], state.table.values
    unsettled = np.isnan(known[np.ix_(later, rows)]).any(axis=0) if later else True
    return state.structure.answered(k, known[k, rows]) & unsettled


def named_state(steps: list[Step]) -> dict[str, np.ndarray]:
    return {name: array for step in steps for name, array in step.state().items()}
