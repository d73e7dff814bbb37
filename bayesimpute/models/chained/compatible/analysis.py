"""One analysis of one table: what its links share, and the maker of those links."""

import numpy as np

from bayesimpute.formula.parsing import Formula
from bayesimpute.models.chained.chain import Link
from bayesimpute.models.chained.compatible.blocks import BlockLink, tied_blocks
from bayesimpute.models.chained.compatible.cluster_links import ClusterCovariateLink
from bayesimpute.models.chained.compatible.hazards import Clock, FollowUp, clocks_of
from bayesimpute.models.chained.compatible.links import CovariateLink, OutcomeLink
from bayesimpute.models.chained.compatible.outcomes import EquationOutcome, Outcome, analysis_scale
from bayesimpute.models.chained.compatible.predictors import Predictors
from bayesimpute.models.chained.compatible.rates import Counts
from bayesimpute.models.chained.compatible.roles import assign_roles, role_notes
from bayesimpute.models.chained.compatible.tails import with_long_tails
from bayesimpute.models.chained.compatible.terms import Rows, Terms
from bayesimpute.models.chained.features import CURVATURE
from bayesimpute.models.chained.kernels.design import PRODUCT
from bayesimpute.models.chained.kernels.surface import UNSHRUNK
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.recipes import Recipe, without
from bayesimpute.models.chained.structured import LinkMaker
from bayesimpute.sampling.run import Run
from bayesimpute.table.notes import Note

LIKELIHOOD_TREES = 0.1  # of an equation's; the formula explains most, and every candidate runs through them
_FEW_LEVELS = 6


class Analysis:
    """Settles the order and the recipes of `plan` for ``run.analysis``, so make it before any link."""

    def __init__(self, plan: Plan, run: Run) -> None:
        if not isinstance(run.analysis, str):
            raise TypeError(f"analysis= takes a formula such as 'y ~ x * z', not {run.analysis!r}.")
        if run.sampler == "pymc":
            raise ValueError(
                "analysis= needs the compiled sampler. Leave out sampler=, or put the analysis in a PyMC "
                "model of your own with bi.latent."
            )
        table, structure = plan.table, plan.structure
        self.plan, self.formula = plan, Formula.parse(run.analysis, table.frame.columns)
        self.roles = assign_roles(structure, self.formula)
        cells = _any_fill(plan)
        self.terms = Terms(table, self.formula, run.family, cells)
        self.lead = self.roles.outcome[0]
        self.field, responses = table.fields[self.lead], plan.responses(self.lead)
        self.observed = responses[~np.isnan(responses)]
        self.family, self.scale = self.terms.design.family, None
        self.clocks: list[Clock] = []
        (left, *_), derived = self.formula.outcome, structure.rules.derive
        self.counted = self.family == "poisson" and self.field.whole and left.label == str(self.field.name)
        if self.formula.survival:
            self.clocks = clocks_of(
                self.terms.design, Rows(self.terms, table, np.arange(table.n_rows)).arrays(cells)
            )
        elif self.family == "linear" and not self.field.levelled:
            rules = [derived[j] for name in left.columns if (j := self.terms.fields.get(name)) in derived]
            if not any(rule.expression.nonlinear for rule in rules):
                self.scale = analysis_scale(self.field, self.observed, self.terms)
        self.read = [j for name, j in self.terms.fields.items() if name in self.formula.predictor_columns]
        self._reorder()
        for j in self.roles.covariates:
            if j in table.incomplete:
                self._covariate_recipe(j)
        plan.recipe(self.lead)
        drawn = [j for j in plan.order if j in self.roles.covariates and j in table.incomplete]
        self.host = next((j for j in drawn if j not in structure.cluster_level), None)
        self.blocks = tied_blocks(plan, self.roles) if len(table.incomplete) > 1 else []

    def link(self, usual: LinkMaker, plan: Plan, j: int) -> Link:
        if j in self.roles.covariates:
            self._covariate_recipe(j)
            kind = ClusterCovariateLink if j in plan.structure.cluster_level else CovariateLink
            link = kind(plan, j, self.terms, self._likelihood(j), self._fitted_rows())
            return BlockLink(link, self.blocks, self.roles.hidden) if self.blocks and j == self.host else link
        if j == self.lead and j not in self.roles.usual:
            outcome = self._outcome(plan.recipe(j), [], plan.priors.trees)
            return OutcomeLink(plan, j, self.terms, outcome, self._fitted_rows())
        return usual(plan, j)

    def notes(self) -> list[Note]:
        return role_notes(self.plan.table, self.plan.structure, self.formula, self.roles)

    def _covariate_recipe(self, j: int) -> None:
        """Without the outcome, and with no shrinkage of what the analysis adjusts for."""
        plan = self.plan
        if j in plan.recipes:
            return
        recipe = plan.recipe(j, [k for k in plan.predictors(j) if k not in self.roles.hidden])
        adjusted: list[int] = []
        for k in self.read:
            field, rows = plan.table.fields[k], plan.codings[k].rows
            adjusted += rows[:1] if field.kind != "nominal" else rows if field.n_levels <= _FEW_LEVELS else ()
        families = np.where(
            np.isin(recipe.sources[: len(recipe.families)], adjusted), UNSHRUNK, recipe.families
        )
        plan.recipes[j] = recipe._replace(families=families, warp=with_long_tails(recipe.warp))

    def _likelihood(self, j: int) -> Outcome:
        """The outcome's model as covariate j sees it: without whatever would echo j's present fill."""
        plan = self.plan
        dropped = np.isin(plan.owners, [*self.roles.hidden, *plan.structure.descendants[j]])
        dropped[plan.means.first :] |= plan.owners[plan.means.first :] == j
        return self._outcome(
            without(plan.recipe(self.lead), dropped), [j], int(LIKELIHOOD_TREES * plan.priors.trees)
        )

    def _outcome(self, recipe: Recipe, changing: list[int], trees: int) -> Outcome:
        priors, limits = self.plan.priors._replace(trees=trees), self.field.limits
        # The recipe was chosen without the formula, so some of its clear terms only imitate the formula's.
        sources = recipe.sources[: len(recipe.families)]
        own = np.flatnonzero(np.isin(self.plan.owners[: self.plan.means.first], self.read))
        departures = np.isin(sources, own) | (sources == PRODUCT)
        recipe = recipe._replace(families=np.where(departures, CURVATURE, recipe.families))
        if self.scale is not None:
            warp, limits = self.scale
            bent = warp.shape[1] > 2 or recipe.warp.shape[1] > 2  # then its noise was judged on another scale
            rich = recipe.rich_noise | (bent and len(self.observed) >= 50)
            recipe = recipe._replace(warp=warp, rich_noise=rich)
        predictors = Predictors(self.plan, self.lead, recipe, self.terms.count, changing)
        if self.clocks:
            return FollowUp(self.clocks, predictors, priors)
        if self.counted:
            return Counts(self.field, predictors, priors, self.observed)
        return EquationOutcome(self.field, predictors, priors, self.family, limits)

    def _fitted_rows(self) -> np.ndarray:
        """A gap in the outcome is integrated out, but a missing time or event stands at its present fill."""
        if self.formula.survival:
            return np.arange(self.plan.table.n_rows)
        return np.flatnonzero(~np.isnan(self.plan.responses(self.lead)))

    def _reorder(self) -> None:
        """A covariate ignores a filled outcome, so that must be redrawn before any other link reads it."""
        plan = self.plan
        turn = np.zeros(len(plan.order), int)
        turn[self.roles.covariates], turn[self.roles.outcome] = 1, 2
        for j in plan.structure.rules.order:
            turn[j] = turn[[j, *plan.structure.rules.parents[j]]].max()
        plan.order = plan.order[np.argsort(turn[plan.order], kind="stable")]


def _any_fill(plan: Plan) -> np.ndarray:
    """Cells that repeat each column's observed values, so that every level and function of them is valid."""
    table, structure = plan.table, plan.structure
    cells = np.zeros(table.n_cells)
    for j in table.incomplete:
        cells[table.span(j)] = np.resize(table.values[j][~np.isnan(table.values[j])], len(table.gap_rows[j]))
    for j in structure.derived:
        cells[table.span(j)] = np.nan_to_num(structure.reader.derived(j, table.gap_rows[j], cells))
    return cells
