"""The outcome's equation under an analysis, and its likelihood as a factor of a covariate's step."""

import numpy as np
from numpy.random import Generator

from bayesimpute.formula.parsing import Formula
from bayesimpute.models.chained.analysis.clock import clocks_of
from bayesimpute.models.chained.analysis.columns import Columns, FormulaColumns, Rows
from bayesimpute.models.chained.analysis.scale import analysis_scale
from bayesimpute.models.chained.design import FORMULA, PRODUCT, Design
from bayesimpute.models.chained.equation import Equation, Sample
from bayesimpute.models.chained.families.base import Arrays, Named, Target, under
from bayesimpute.models.chained.setup import Setup
from bayesimpute.models.chained.spec import CURVATURE, Priors, Spec
from bayesimpute.models.chained.state import State
from bayesimpute.models.chained.steps.conditional import Factor
from bayesimpute.models.chained.steps.relations import following

LIKELIHOOD_TREES = 0.1  # of an equation's; the formula explains most, and every candidate runs through them


class Analysis:
    """One analysis of one table: what the equations of its outcome share."""

    def __init__(self, setup: Setup, formula: Formula, family: str | None) -> None:
        table, derived = setup.table, setup.structure.rules.derive
        self.setup, self.j, cells = setup, setup.roles.outcome[0], _any_fill(setup)
        self.columns = columns = FormulaColumns(table, formula, family, cells)
        self.field, self.family, left = table.fields[self.j], columns.design.family, formula.outcome[0]
        observed = setup.structure.responses(self.j)[~np.isnan(setup.structure.responses(self.j))]
        self.scale, self.clocks = None, {}
        if formula.survival:
            self.clocks = clocks_of(
                columns.design, Rows(columns, table, np.arange(table.n_rows)).columns(cells)
            )
        elif self.family == "linear" and not self.field.levelled:
            rules = [derived[j] for name in left.columns if (j := columns.fields.get(name)) in derived]
            if not any(rule.expression.nonlinear for rule in rules):
                self.scale = analysis_scale(self.field, observed, columns)
        elif self.family == "poisson" and not (self.field.whole and left.label == str(self.field.name)):
            self.family = "linear"
        elif self.family == "poisson" and self.field.numbers(observed).min() < 0:
            raise ValueError(f"A Poisson model needs counts, and {self.field.name} is negative in some rows.")
        self.reads = {
            name for part in formula.outcome + formula.strata for name in part.columns if self.clocks
        }

    def equation(self, spec: Spec, priors: Priors) -> "OutcomeEquation":
        """The outcome's equation with this spec, to which the formula's terms are added."""
        features, sources = self.setup.features, spec.sources[: len(spec.groups)]
        # The formula states what its columns do. Anything more is a departure from it, and is shrunk hard.
        own = np.flatnonzero(np.isin(features.owners[: features.means.first], self.setup.roles.adjusted))
        spec = spec._replace(
            groups=np.where(np.isin(sources, own) | (sources == PRODUCT), CURVATURE, spec.groups)
        )
        if (
            self.scale is not None
        ):  # if that is curved, or the spec's is, the noise was judged on another scale
            curved = max(self.scale[0].shape[1], spec.transformation.shape[1]) > 2 and spec.counts.sum() >= 50
            spec = spec._replace(transformation=self.scale[0], flexible_noise=spec.flexible_noise | curved)
        widths = {cause: clock.widths for cause, clock in self.clocks.items()}
        target = Target(self.field, spec.with_formula(self.columns.count), priors, self.family, widths)
        return OutcomeEquation(self, target)

    def likelihood(self, j: int) -> "Likelihood":
        """The outcome's model as covariate j sees it: without whatever would echo j's present fill."""
        setup, (first, _, averaged) = self.setup, self.setup.features.means
        dropped = np.isin(setup.features.owners, [*setup.roles.hidden, *setup.structure.descendants[j]])
        dropped[first:] |= averaged == j
        priors = setup.priors._replace(trees=int(LIKELIHOOD_TREES * setup.priors.trees))
        return Likelihood(setup, j, self.equation(setup.spec(self.j).without(dropped), priors))

    def rows(self, state: State, rows: np.ndarray) -> Rows:
        return state.remember(("formula", rows.tobytes()), lambda: Rows(self.columns, state.table, rows))

    def outcomes(self, state: State, rows: np.ndarray, columns: Columns) -> np.ndarray:
        """The rows' coded outcomes, NaN where unknown. A missing time or event stands at its present fill."""
        if self.clocks:
            return np.stack([clock.spells(columns) for clock in self.clocks.values()], axis=1)
        if state.fitted and self.j in state.structure.gated:
            return state.structure.responses(self.j)[rows]
        known = state.layout.known.get(self.j, state.table.values[self.j])
        return state.structure.applicable(self.j, known[rows])

    def present(self, state: State, rows: np.ndarray) -> np.ndarray:
        """The `outcomes` under the present fill."""
        known = self.rows(state, rows)
        if known.outcomes is None or not self.reads.isdisjoint(known.incomplete):
            known.outcomes = self.outcomes(state, rows, known.columns(state.cells))
        return known.outcomes


class OutcomeEquation(Equation):
    """Its design also holds the formula's terms. A gap in the outcome is integrated out."""

    def __init__(self, analysis: Analysis, target: Target) -> None:
        values = analysis.setup.structure.responses(analysis.j)
        super().__init__(analysis.j, target, Sample(np.zeros(len(values)) if analysis.clocks else values))
        at = np.flatnonzero(target.spec.sources == FORMULA)
        self.analysis, self.terms = analysis, slice(at[0], at[-1] + 1) if len(at) else slice(0)
        if analysis.scale is not None:
            self.limits = np.array(analysis.scale[1])[:, None]

    def design(self, state: State, rows: np.ndarray) -> Design:
        formula, columns = self.analysis.columns, self.analysis.rows(state, rows).columns(state.cells)
        return state.design(
            self.j, self.spec, rows, lambda matrix: formula.write(columns, matrix[self.terms])
        )

    def data(self, state: State) -> tuple[Design, Arrays]:
        assert self.sample
        if not self.analysis.clocks:
            return super().data(state)
        design = self.design(state, self.sample.rows)
        return design, self.family.response(design, self.analysis.present(state, self.sample.rows))

    def labelled(self, setup: Setup) -> Named:
        """None: the formula's terms are rotated, and the others are only departures from them."""
        return iter(())


class Likelihood(Factor):
    """The outcome's likelihood, as a function of covariate j."""

    def __init__(self, setup: Setup, j: int, equation: OutcomeEquation) -> None:
        self.j, self.equation, self.analysis = j, equation, equation.analysis
        coding, sources = setup.features.codings[j], equation.spec.sources
        self.places = np.flatnonzero(np.isin(sources, coding.rows))  # of its features in the design
        self.coding, self.features = coding._replace(first=np.array(0)), sources[self.places] - coding.first
        computed = setup.structure.descendants[j].intersection(setup.structure.derived)
        self.changing = {
            name: k for name, k in self.analysis.columns.fields.items() if k == j or k in computed
        }

    def update(self, rng: Generator, state: State) -> None:
        self.equation.update(rng, state)

    def state(self) -> dict[str, np.ndarray]:
        return under("outcome", self.equation.state())

    def log_weights(self, state: State, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        (design, columns, logs), family = self.trial(state, rows, candidates), self.equation.family
        if self.analysis.reads.isdisjoint(self.changing):
            values = self.analysis.present(state, rows).repeat(candidates.shape[1], axis=0)
        else:
            values = self.analysis.outcomes(state, rows, columns)
        values[unknown := np.isnan(values.reshape(len(values), -1)[:, 0])] = 0
        return (logs + np.where(unknown, 0, family.logpdf(family.predict(design), values))).reshape(
            candidates.shape
        )

    def trial(
        self, state: State, rows: np.ndarray, candidates: np.ndarray
    ) -> tuple[Design, Columns, np.ndarray]:
        """For each row and candidate: the design, the formula's columns, and -inf outside its domain."""
        formula, copies, flat = self.analysis.columns, candidates.shape[1], candidates.ravel()
        columns = {
            name: v.repeat(copies) for name, v in self.analysis.rows(state, rows).columns(state.cells).items()
        }
        logs, features = np.zeros(len(flat)), np.empty((len(self.coding.groups), len(flat)), np.float32)
        for name, k in self.changing.items():
            coded = flat if k == self.j else self._derived(state, rows, k, candidates)
            reading = formula.readings[name]
            if reading.reach or k != self.j:
                low, high = reading.reach or (-np.inf, np.inf)
                logs[~((coded >= low) & (coded <= high))] = -np.inf
                coded = np.nan_to_num(coded)
            columns[name] = reading(coded)
        self.coding.write(features, np.arange(len(flat)), flat)

        def edit(matrix: np.ndarray) -> None:
            matrix[self.places] = features[self.features]
            logs[:] += formula.write(columns, matrix[self.equation.terms])

        return state.design(self.equation.j, self.equation.spec, rows.repeat(copies), edit), columns, logs

    def _derived(self, state: State, rows: np.ndarray, k: int, candidates: np.ndarray) -> np.ndarray:
        """Derived field k under each candidate. Where it is observed, it stays as it is."""
        if k in state.structure.links.derived:
            return following(state, self.j, k, rows, candidates).ravel()
        found = state.table.values[k, rows, None].repeat(candidates.shape[1], axis=1)
        blank = np.isnan(found[:, 0])
        for c in state.trying(self.j, rows, candidates):
            found[blank, c] = state.reader.derived(k, rows[blank], state.cells)
        return found.ravel()


def _any_fill(setup: Setup) -> np.ndarray:
    """Cells that repeat each column's observed values, so that every level and function of them is valid."""
    table, structure = setup.table, setup.structure
    cells = np.zeros(table.n_cells)
    for j in table.incomplete:
        cells[table.span(j)] = np.resize(table.values[j][~np.isnan(table.values[j])], len(table.gap_rows[j]))
    for j in structure.rules.derive:
        cells[table.span(j)] = np.nan_to_num(structure.reader.derived(j, table.gap_rows[j], cells))
    return cells
