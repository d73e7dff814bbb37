"""Names for the terms of an equation, and its parameters under them."""

from collections.abc import Iterator

import numpy as np

from bayesimpute.models.chained.equations import Equation
from bayesimpute.models.chained.kernels.noise import VARIANCE
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.regressions import Cumulative


def term_labels(plan: Plan, equation: Equation) -> tuple[list[str], list[str], list[str]]:
    """The terms after the intercept, the many-level factors, and all their levels."""
    table, recipe, features = plan.table, equation.recipe, ["intercept"]
    for field, coding in zip(table.fields, plan.codings, strict=True):
        name, levels = str(field.name), [] if field.levels is None else list(field.levels)
        if field.kind == "ordinal":
            own = [name, *(f"{name}>{level}" for level in levels)]
        elif len(coding.families) == len(levels):
            own = [f"{name}={level}" for level in levels]
        else:
            own = [f"{name}={levels[1]}" if len(levels) == 2 else name, f"score({name})"]
        features += own[: len(coding.families)]
    features += [f"cluster mean({features[source]})" for source in plan.means.sources]
    terms = [features[source] for source in recipe.sources[: len(recipe.families)] if source >= 0]
    for a, b in recipe.pairs:
        terms.append(f"{terms[a]}*{terms[b]}")
    terms += [f"similar rows {k + 1}" for k in range(len(recipe.families) - len(terms))]
    factors = [table.fields[k] for k in plan.owners[recipe.sources[len(recipe.families) :]]]
    effects = [f"{field.name}={level}" for field in factors for level in field.levels]
    return terms[1:], [str(field.name) for field in factors], effects


def named_parameters(plan: Plan, equation: Equation) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """The present coefficients, cut points and noise, as (kind, a label for each, values)."""
    field, terms = plan.table.fields[equation.j], ["intercept", *term_labels(plan, equation)[0]]
    if (number := equation.number) is not None:
        yield "coefficient", [f"{field.name} ~ {term}" for term in terms], number.surface.coefficients
        yield "sigma", [str(field.name)], np.sqrt(number.noise.settings[[VARIANCE]])
    if isinstance(choice := equation.choice, Cumulative):
        outcome = f"{field.name} (point mass)" if number else field.name
        yield "coefficient", [f"{outcome} ~ {term}" for term in terms], choice.surface.coefficients
        yield "cut", [f"{outcome} {k + 1}" for k in range(1, len(choice.cuts))], choice.cuts[1:]
    elif choice is not None:
        masses = [f"(point mass {k})" for k in range(len(choice.surfaces))]
        levels = masses if field.levels is None else field.levels
        first = choice.surfaces[0].coefficients  # only differences between levels are identified
        for level, surface in list(zip(levels, choice.surfaces, strict=True))[1:]:
            yield (
                "coefficient",
                [f"{field.name}={level} ~ {term}" for term in terms],
                surface.coefficients - first,
            )
