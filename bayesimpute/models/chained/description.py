"""The sentences that describe each model, read from what was fitted and not from its defaults."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from bayesimpute.formula.parsing import Formula
from bayesimpute.models.chained import archive
from bayesimpute.models.chained.equations import Equation
from bayesimpute.models.chained.kernels.surface import THIN, UNSHRUNK
from bayesimpute.models.chained.plan import Plan
from bayesimpute.table import Field
from bayesimpute.wording import joined, named

_MULTINOMIAL = "multinomial logistic regression"


def describe(result: Any, model: Any) -> list[str]:
    table = result.table
    plan = archive.restore(table, model.priors, result.posterior.fixed)
    fields = [table.fields[j] for j in table.incomplete if not table.fields[j].spec.derive]
    own = [field.name for field in fields if callable(field.spec.method)]
    compatibility, outcomes = _compatibility(result, [field.name for field in fields])
    usual = [field for field in fields if field.name not in (*own, *outcomes)]
    sentences = ["We used Bayesian chained equations (fully conditional specification; van Buuren, 2007)."]
    if own:
        sentences.append(f"For {named(own)} we specified our own regression in PyMC.")
    if usual:
        equations = {field.name: plan.equation(table.names.index(field.name)) for field in usual}
        links: dict[str, list[Hashable]] = defaultdict(list)
        for field in usual:
            links[_link(field, equations[field.name])].append(field.name)
        regressions = joined(f"{link} ({named(names)})" for link, names in links.items())
        sentences.append(f"Incomplete variables were modelled given the others, by {regressions}.")
        # The levels of a nominal variable share out a number of trees of their own.
        sentences += _equations(equations, "" if _MULTINOMIAL in links else f"{model.trees} ")
    return [*sentences, *_clusters(plan), *compatibility]


def _link(field: Field, equation: Equation) -> str:
    if equation.number is not None:
        flexible = (
            len(equation.number.surface.forest.leaves) or equation.choice or equation.recipe.warp.shape[1] > 2
        )
        return "regression on a continuous scale" if flexible else "normal linear regression"
    if len(equation.recipe.counts) == 2:
        return "logistic regression"
    return _MULTINOMIAL if field.kind == "nominal" else "cumulative logit regression"


def _equations(equations: dict[Hashable, Equation], trees: str) -> list[str]:
    def having(test: Callable[[Equation], Any]) -> list[Hashable]:
        return [name for name, equation in equations.items() if test(equation)]

    sentences = ["The coefficients had a horseshoe shrinkage prior (Carvalho, Polson and Scott, 2010)."]
    if treed := having(lambda e: e.recipe.split_weights.any()):
        which = "Each equation" if len(treed) == len(equations) else f"The equations of {named(treed)}"
        sentences.append(
            f"{which} also held a sum of {trees}soft Bayesian regression trees, for non-linearity and "
            "interactions (Chipman, George and McCulloch, 2010; Linero and Yang, 2018)."
        )
    errors: dict[tuple[Hashable, ...], list[str]] = defaultdict(list)
    errors[*having(lambda e: e.number and e.number.noise.settings[1])].append("were a mixture of two normals")
    errors[*having(lambda e: e.number and len(e.number.noise.forest.leaves))].append(
        "had a variance that could depend on the predictors"
    )
    sentences += [f"The errors of {named(names)} {joined(how)}." for names, how in errors.items() if names]
    extras = {
        "a monotone transformation": having(lambda e: e.recipe.warp.shape[1] > 2),
        "point masses at repeated values": having(lambda e: e.number and e.choice),
        "squares or products of predictors": having(lambda e: len(e.recipe.pairs)),
        "predictors taken from similar records": having(lambda e: e.recipe.search.width),
    }
    if having(lambda e: UNSHRUNK in e.recipe.families[1:]):
        sentences.insert(1, "Effects that were clear in a preliminary fit had a wide normal prior instead.")
    if thin := having(lambda e: THIN in e.recipe.families):
        sentences.append(
            f"The effects of categories in which {named(thin)} had seldom been observed had a normal prior, "
            "so that the imputations carry the uncertainty about them."
        )
    if chosen := [f"{what} (for {named(names)})" for what, names in extras.items() if names]:
        sentences.append(f"Preliminary checks on the data added {joined(chosen)}.")
    return sentences


def _clusters(plan: Plan) -> list[str]:
    table, structure = plan.table, plan.structure
    if structure.group is None:
        return []
    group = table.fields[structure.group]
    sentences = [
        f"Clustering by {group.name} ({group.n_levels:,} clusters) was modelled by random intercepts, with "
        "the cluster means of the predictors as further terms."
    ]
    if shared := [table.names[j] for j in structure.cluster_level if j in table.incomplete]:
        sentences.append(f"We imputed {named(shared)} once for each cluster.")
    return sentences


def _compatibility(result: Any, drawn: list[Hashable]) -> tuple[list[str], list[Hashable]]:
    """What ``analysis=`` did, which only the notes record, and the outcomes that it drew."""
    if result.run.analysis is None:
        return [], []
    formula, notes = Formula.parse(result.run.analysis, result.table.frame.columns), result.posterior.notes
    exact, rough = (
        [name for name in drawn if any((note.column, note.code) == (name, how) for note in notes)]
        for how in ("compatible", "approximate")
    )
    sentences = []
    if exact:
        sentences.append(
            f"We drew {named(exact)} compatibly with the analysis model {formula.text} (Bartlett and others, "
            "2015), taking any other variables as auxiliary predictors of the outcome."
        )
    if rough:
        sentences.append(f"For {named(rough)}, compatibility with the analysis model was only approximate.")
    return sentences, [name for name in exact if name in formula.outcome_columns]
