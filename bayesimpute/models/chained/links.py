"""Which kind of link fills each field."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bayesimpute.models.chained.chain import Chain, Link, RegressionLink
from bayesimpute.models.chained.kernels.surface import THIN
from bayesimpute.models.chained.normal_chain import NormalChain, suits
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.shifts import Shifter
from bayesimpute.models.chained.structured import LinkMaker, structure_notes, structured
from bayesimpute.sampling.run import Run
from bayesimpute.table.notes import Note

_NAMED_LEVELS = 3
SUPPORTED = frozenset(
    {"predictors", "method", "derive", "only_if", "otherwise", "delta", "delta_if", "group", "analysis"}
)


def link_maker(plan: Plan, run: Run) -> LinkMaker:
    """Settle the recipes that the run needs, and return what makes a fresh link for any field."""
    analysis = None
    if run.analysis is not None:
        from bayesimpute.models.chained.compatible.analysis import Analysis

        analysis = Analysis(plan, run)
        plan.remarks.append(analysis.notes)
    elif run.family is not None:
        raise ValueError("family= is the family of analysis=. Give that formula too, or leave family out.")
    for j in plan.table.incomplete:
        if j not in plan.structure.derived:
            plan.recipe(j)
    make: LinkMaker = RegressionLink
    if run.sampler == "pymc" or any(callable(field.spec.method) for field in plan.table.fields):
        from bayesimpute.models.chained.pymc_links import PyMCLinks

        pymc = PyMCLinks(run)
        plan.remarks.append(pymc.notes)
        make = pymc if run.sampler == "pymc" else partial(_own_or, pymc, make)
    return structured(plan, partial(analysis.link, make) if analysis else make)


def chain_starter(plan: Plan, run: Run) -> Callable[[np.random.Generator], Chain]:
    make_link = link_maker(plan, run)
    plan.borrowed(plan.recipes)  # searched once, for all the chains
    return partial(_start, plan, make_link, Shifter(plan) if plan.structure.shifted else None)


def plan_notes(plan: Plan) -> list[Note]:
    """What the links decided on their own, each naming its column."""
    remarks = (note for remarks in plan.remarks for note in remarks())
    return [*structure_notes(plan), *_thin_notes(plan), *remarks]


def _thin_notes(plan: Plan) -> Iterator[Note]:
    table = plan.table
    for j in table.incomplete:
        if j not in plan.recipes or THIN not in plan.recipes[j].families:
            continue
        levels = [
            f"{table.names[k]} = {table.fields[k].decode(np.array([level]))[0]}" for k, level in plan.thin(j)
        ]
        if len(levels) > _NAMED_LEVELS:
            levels[_NAMED_LEVELS:] = [f"and {len(levels) - _NAMED_LEVELS} more"]
        places = f"where {', '.join(levels)}", "at some levels of other columns"
        texts = (f"seldom observed {place}; its fills there are less certain" for place in places)
        yield Note(table.names[j], "sparse_levels", *texts)


def _own_or(own: LinkMaker, usual: LinkMaker, plan: Plan, j: int) -> Link:
    return (own if callable(plan.table.fields[j].spec.method) else usual)(plan, j)


def _start(plan: Plan, make_link: LinkMaker, shifts: Shifter | None, rng: np.random.Generator) -> Chain:
    links = [make_link(plan, j) for j in plan.order if len(plan.table.gap_rows[j])]
    return (
        NormalChain(plan, links, rng)
        if shifts is None and suits(plan, links)
        else Chain(plan, links, rng, shifts)
    )
