"""The sentences that describe each model, read from what was fitted and not from its defaults."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from bayesimpute.chained import archive
from bayesimpute.chained.equations import Equation
from bayesimpute.chained.plan import Plan
from bayesimpute.graphs.row_coding import RowCoding
from bayesimpute.kernels.surface import THIN, UNSHRUNK
from bayesimpute.pooling.formula import Formula
from bayesimpute.report.wording import MOST_NAMED, joined, named
from bayesimpute.table import Field

if TYPE_CHECKING:
    from bayesimpute.imputations import Imputations

_MULTINOMIAL = "multinomial logistic regression"


def describe_model(result: "Imputations") -> list[str]:
    model = result.model
    if model.name not in _DESCRIPTIONS:
        return [f"The imputation model was {model!r}."]
    return _DESCRIPTIONS[model.name](result, model)


def _chained(result: "Imputations", model: Any) -> list[str]:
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


def _compatibility(result: "Imputations", drawn: list[Hashable]) -> tuple[list[str], list[Hashable]]:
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


def _naive_bayes(result: "Imputations", model: Any) -> list[str]:
    classes = (
        f"the class given by {model.target}"
        if model.target is not None
        else f"a latent class (at most {_components(result, model)}, with a Dirichlet prior on their weights)"
    )
    return [
        f"We used a Bayesian joint model in which the variables were independent given {classes}, with "
        "normal distributions for numeric variables, categorical distributions for the others, and "
        "hierarchical priors that shrank the classes towards one another.",
        *_point_masses(result),
    ]


def _mixture(result: "Imputations", model: Any) -> list[str]:
    count = _components(result, model)
    if count == 1:
        joint = "numeric variables were multivariate normal and categorical ones independent of one another"
    else:
        joint = (
            f"each record belonged to one of at most {count} latent components (with a Dirichlet prior on "
            "their weights; Rousseau and Mengersen, 2011), within which numeric variables were multivariate "
            "normal and categorical ones independent of one another"
        )
    sentences = [f"We used a Bayesian joint model in which {joint}."]
    if model.effect_scale and {field.levelled for field in result.table.fields} == {True, False}:
        sentences.append(
            "Each category also shifted the means of the numeric variables (Murray and Reiter, 2016)."
        )
    return [*sentences, *_point_masses(result)]


def _components(result: "Imputations", model: Any) -> int:
    weights = result.posterior.parameters.get("weight")
    return model.priors(RowCoding(result.table, {})).components if weights is None else weights.shape[-1]


def _point_masses(result: "Imputations") -> list[str]:
    names = [result.table.names[j] for j in dict.fromkeys(result.posterior.fixed["mass_fields"].tolist())]
    return [f"Repeated values of {named(names)} were modelled as point masses."] if names else []


def _sequential(result: "Imputations", model: Any) -> list[str]:
    table = result.table
    order = [table.names[j] for j in result.posterior.fixed["order"]]
    links = {
        "binary": "logistic regression for binary variables",
        "nominal": "multinomial logistic regression for nominal variables",
        "ordinal": "adjacent-category logit regression for ordinal variables",
    }
    used = dict.fromkeys(links.get(f.kind, "normal regression for numeric variables") for f in table.fields)
    return [
        "We used a Bayesian joint model, written as a sequence of regressions of each variable on those "
        f"before it (Ibrahim, Chen and Lipsitz, 1999): {joined(used)}, with Student-t priors on the "
        "coefficients.",
        _ordering(order, model.order == "wbiig", model.target),
    ]


def _biig(result: "Imputations", model: Any) -> list[str]:
    table = result.table
    order = [table.names[j] for j in result.posterior.fixed["order"] if j in table.incomplete]
    learner = "tree-augmented naive Bayes" if model.dependence == "tree" else "naive Bayes"
    sentences = [
        f"We used {model.name.upper()}, which fills the variables one at a time by {learner}, treating "
        "earlier fills as data.",
        _ordering(order, model.name == "wbiig", model.target),
    ]
    if numeric := not all(field.levelled for field in table.fields):
        rule = (
            "at quantiles"
            if model.target is None
            else f"by ChiMerge (Kerber, 1992) at the {model.significance:g} level"
        )
        sentences.append(f"Numeric variables were cut into at most {model.bins} bins {rule}.")
    prior = (
        "weights chosen by marginal likelihood"
        if model.smoothing == "adaptive"
        else f"weight {model.smoothing:g}"
    )
    sentences.append(
        "Each data set came from an independent pass that drew the probabilities from their Dirichlet "
        f"posterior (prior {prior}){' in PyMC' * (result.run.sampler == 'pymc')}, and then the missing values"
        f"{' (for numbers, a bin and then an observed value in it)' * numeric}."
    )
    return [*sentences, "A single pass of this kind gives only approximate posterior draws."]


def _ordering(order: list[Hashable], weighted: bool, target: Hashable | None) -> str:
    gain = f"{'entropy-weighted ' * weighted}information gain"
    about = "the other variables" if target is None else target
    shown = f" ({', '.join(map(str, order))})" if len(order) <= MOST_NAMED else ""
    return f"The order{shown} was set by {gain} about {about}."


def _traced(result: "Imputations", model: Any) -> list[str]:
    return ["The imputations were drawn from our own model, sampled in PyMC. [Describe that model here.]"]


_DESCRIPTIONS: dict[str, Callable[["Imputations", Any], list[str]]] = {
    "chained": _chained,
    "naive_bayes": _naive_bayes,
    "mixture": _mixture,
    "sequential": _sequential,
    "biig": _biig,
    "wbiig": _biig,
    "traced": _traced,
}
