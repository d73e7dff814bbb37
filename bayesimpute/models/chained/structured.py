"""Wrap each field's link as its `Column` asks, and make best guesses obey the rules as the tables do."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bayesimpute.models.chained.agreement import AgreeingLink
from bayesimpute.models.chained.chain import Link
from bayesimpute.models.chained.informed import informed
from bayesimpute.models.chained.matching import NearestLink, matching
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.ruled import ClusterLink, DerivedLink, GatedLink
from bayesimpute.models.chained.shifts import shift_note
from bayesimpute.sampling.posterior import CellSummary
from bayesimpute.table.notes import Note
from bayesimpute.table.rules import Reader

LinkMaker = Callable[[Plan, int], Link]


def structured(plan: Plan, make: LinkMaker) -> LinkMaker:
    """What makes each field's whole link, given what makes the link that draws it."""
    for j in plan.structure.cluster_level:
        if callable(plan.table.fields[j].spec.method):
            raise ValueError(
                f"{plan.table.names[j]!r} has one value a cluster, but its method= models rows. Remove it."
            )
    return partial(_wrapped, make)


def _wrapped(make: LinkMaker, plan: Plan, j: int) -> Link:
    structure, field = plan.structure, plan.table.fields[j]
    if j in structure.derived:
        return DerivedLink(j)
    link = make(plan, j)
    matched = field.spec.method == "pmm" and not field.levelled
    link = matching(plan, link) if matched else link
    if structure.descendants[j] and (fuller := informed(plan, link)) is not link:
        link = NearestLink(plan, fuller) if matched else fuller
    if structure.descendants[j] or (j in structure.gated and field.levelled):
        link = AgreeingLink(plan, link)
    if j in structure.cluster_level:
        link = ClusterLink(link)
    return GatedLink(link) if j in structure.gated else link


def structure_notes(plan: Plan) -> list[Note]:
    table, notes = plan.table, list(plan.structure.notes)
    for j, field in enumerate(table.fields):
        if field.spec.method == "pmm" and field.levelled:
            notes.append(
                Note(field.name, "unmatched", "needs no matching, as only its observed levels are ever drawn")
            )
        if field.spec.delta is not None:
            notes.append(shift_note(field, j in table.incomplete))
    return notes


def obey_rules(reader: Reader, summary: CellSummary) -> None:
    """Make the best guesses of derived and gated fields follow from those of the fields that they read."""
    table, rules = reader.table, reader.rules
    if not rules.order:
        return
    guesses = summary.mean.astype(float)
    for j in table.incomplete:
        if table.fields[j].levelled and not table.fields[j].averaged:
            guesses[table.span(j)] = summary.mode[table.span(j)]
    for j in (j for j in rules.order if j in table.incomplete):
        field, span, rows = table.fields[j], table.span(j), table.gap_rows[j]
        own, applies = guesses[span], np.ones(len(rows), bool)
        if j in rules.only_if:
            applies = reader.holds(rules.only_if[j], rows, guesses, means=True)
            own[~applies] = field.fallback
        if j in rules.derive:
            computed = reader.code(j, reader.evaluate(rules.derive[j], rows[applies], guesses, means=True))
            own[applies] = np.where(np.isnan(computed), own[applies], computed)
        if field.levelled:
            mode, chance = summary.mode[span], summary.probability[span]
            level = np.where(own == np.rint(own), own, mode)
            chance[level != mode] = 1 - chance[level != mode] if field.n_levels == 2 else np.nan
            mode[:] = level
        if field.averaged or not field.levelled:
            summary.mean[span] = own
