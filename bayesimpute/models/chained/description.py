"""What the chained equations decided on their own, as notes, and a methods paragraph worded from those."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from bayesimpute.formula.expressions import quoted
from bayesimpute.models.chained.assembly import Assembly
from bayesimpute.models.chained.calibration import CalibratedEquation
from bayesimpute.models.chained.equation import Equation
from bayesimpute.models.chained.links import Links
from bayesimpute.models.chained.setup import Setup
from bayesimpute.models.chained.spec import FACTOR, MAIN, SPARSE
from bayesimpute.models.chained.steps.delta import delta_note
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table
from bayesimpute.table.notes import Note
from bayesimpute.wording import joined, named

_NAMED_LEVELS = 3
_DRAWN_BY, _FOUND = "drawn by ", "plainly follows "
_KEPT = "every complete row obeys this, and so do the fills: "
_ADDED = {
    "transformed": "a monotone transformation",
    "point_masses": "point masses at repeated values",
    "duplicates": "the values of duplicate records",
    "products": "squares or products of predictors",
    "neighbours": "predictors taken from similar records",
    "flexible_noise": "errors from a mixture of two normals whose variance could depend on the predictors",
    "codes": "effects for each value of whole numbers that may be codes",
}


def decisions(assembly: Assembly, blocked: np.ndarray) -> Iterator[Note]:
    """Every choice that was made for the user. `blocked` marks the fields that had block updates."""
    setup, table, roles = assembly.setup, assembly.setup.table, assembly.setup.roles
    yield from setup.structure.notes
    yield from _relations(setup.structure.links)
    places = {j: k for k, j in enumerate((j for j in setup.order.tolist() if j in table.incomplete), 1)}
    weighed = any(j in table.incomplete for j in roles.covariates)
    for j, (field, coding) in enumerate(zip(table.fields, setup.features.codings, strict=True)):
        said = {"visited": f"step {places[j]} of {len(places)} in a sweep"} if j in places else {}
        if j in table.incomplete and j not in setup.structure.derived and not callable(field.spec.method):
            yield from _choices(setup, assembly.equation(j))
        if j in table.incomplete and (grid := assembly.grid(j)) is not None:
            nearest = j in roles.covariates or roles.draws_outcome(j)
            how = "a draw moves to the nearest" if nearest else "they are chosen by predictive mean matching"
            said["observed_values"] = f"filled only with its {len(grid):,} observed values; {how}"
        if (
            assembly.analysis
            and weighed
            and j == assembly.analysis.j
            and (clocks := assembly.analysis.clocks)
        ):
            pieces = (f"{clock.widths.shape[1]} pieces for {cause}s" for cause, clock in clocks.items())
            said["baseline"] = f"its baseline hazard is constant on each of {joined(pieces)}"
        if j in table.incomplete and j in roles.usual:
            said["approximate"] = (
                f"drawn by its usual equation, which only approximates the analysis, as {roles.usual[j]}"
            )
        elif j in table.incomplete and roles.formula and j in (*roles.covariates, *roles.outcome):
            said["compatible"] = f"drawn compatible with {roles.formula.text}"
        if weighed and j in roles.restating and j not in setup.structure.following(roles.outcome):
            said["restates"] = "restates the outcome, so it does not predict the analysis's covariates"
        if roles.formula and j in roles.outcome and not assembly.told:
            said["interaction"] = f"{_FOUND}the regression {roles.formula.text}"
        if blocked[j]:
            said["blocked"] = (
                "redrawn together with other gaps of its row, as they predict each other closely"
            )
        if coding.scores.size:
            said["normal_scores"] = "far from normal, so it also predicts by its normal scores"
        if coding.groups[0] == FACTOR and j != setup.structure.group:
            said["random_effects"] = "has many levels, so it predicts by random intercepts"
        if field.spec.method == "pmm" and field.levelled:
            said["unmatched"] = "needs no matching, as only its observed levels are ever drawn"
        yield from (Note(field.name, code, text) for code, text in said.items())
        if field.spec.delta is not None:
            yield delta_note(field, j in table.incomplete)
    yield from assembly.samplers.notes() if assembly.samplers else ()


def _relations(links: Links) -> Iterator[Note]:
    table, names = links.table, [quoted(name) for name in links.table.names]
    for relation in table.relations or ():
        idle = set(relation.fields).isdisjoint(table.incomplete)
        if relation in links.relations:
            code, start = (
                ("relation_for_new_rows", "every row obeys this, and so will new rows' fills: ")
                if idle
                else ("relation", _KEPT)
            )
        elif idle:
            continue
        else:
            code, start = (
                "relation_dropped",
                "the analysis needs its outcome drawn freely, so the fills may break this: ",
            )
        texts = (start + text for text in (relation.statement(names), relation.kind(names)))
        yield Note(table.names[relation.fields[0]], code, *texts)


def _choices(setup: Setup, equation: Equation) -> Iterator[Note]:
    j, spec, table, features = equation.j, equation.spec, setup.table, setup.features
    name, labels = table.names[j], features.labels(j, spec)
    first = np.count_nonzero(spec.sources[: len(spec.groups)] >= 0)
    kept, offered = set(features.owners[spec.sources[spec.sources > 0]]), set(setup.offered(j))
    which = {
        "point_masses": labels.levels[1:][: len(spec.masses)],
        "products": labels.terms[first - 1 :][: len(spec.pairs)],
        "codes": [str(table.names[k]) for k in features.owners[np.intersect1d(spec.sources, features.codes)]],
    }
    parts = [
        *equation.family.parts,
        *["products"] * bool(len(spec.pairs)),
        *["codes"] * bool(which["codes"]),
        *["neighbours"] * bool(len(spec.near_fields)),
    ]
    yield Note(name, "family", _DRAWN_BY + equation.family.title)
    for code in (code for code in _ADDED if code in parts):
        text = f"modelled with {_ADDED[code]}"
        yield Note(name, code, f"{text} ({', '.join(which[code])})" if code in which else text, text)
    if isinstance(equation, CalibratedEquation) and equation.needed:
        yield Note(name, "calibrated", "its draws are calibrated to its observed variance and covariances")
    if "few_values" in parts:
        yield Note(name, "few_values", f"has just {len(spec.support)} values, so only those are drawn")
    if offered - kept and j not in setup.structure.cluster_level:
        yield Note(
            name, "screened", f"predicted from the {len(kept)} of {len(offered)} columns that screened best"
        )
    if MAIN in spec.groups[1:]:
        yield Note(name, "shrunk", "has few rows for its predictors, so their effects are shrunk")
    if sides := [table.names[k] for k in setup.structure.descendants[j] if f"{j} given {k}" in setup.specs]:
        yield Note(name, "informed", f"has a further equation for the rows where {joined(sides)} is observed")
    if SPARSE in spec.groups:
        pairs = setup.sparse_levels(j)
        levels = [f"{table.names[k]} = {table.fields[k].decode(np.array([level]))[0]}" for k, level in pairs]
        if len(levels) > _NAMED_LEVELS:
            levels[_NAMED_LEVELS:] = [f"and {len(levels) - _NAMED_LEVELS} more"]
        places = f"where {', '.join(levels)}", "at some levels of other columns"
        yield Note(
            name,
            "sparse_levels",
            *(f"seldom observed {at}; its fills there are less certain" for at in places),
        )


def sentences(table: Table, notes: Sequence[Note], run: Run, trees: int) -> Iterator[str]:
    """The notes outlive the sampler's state, so this holds for a result that any version saved."""
    having, regressions = defaultdict[str, list[Hashable]](list), defaultdict[str, list[Hashable]](list)
    kept: list[str] = []
    for note in notes:
        having[note.code].append(note.column)
        if note.code == "family":
            regressions[note.text.removeprefix(_DRAWN_BY)].append(note.column)
        if note.code == "relation":
            kept.append((note.without_values or "").removeprefix(_KEPT))
    fields = [table.fields[j] for j in table.incomplete]
    yield "We used Bayesian chained equations (fully conditional specification; van Buuren, 2007)."
    if own := [field.name for field in fields if callable(field.spec.method)]:
        yield f"For {named(own)} we specified our own regression in PyMC."
    if any(not field.spec.derive and field.name not in own for field in fields):
        kinds = [f"{title} ({named(names)})" for title, names in regressions.items()] or ["regression"]
        yield f"Incomplete variables were modelled given the others, by {joined(kinds)}."
        yield (
            "Effects that the records could support had a wide normal prior, and any others a horseshoe "
            "prior (Carvalho, Polson and Scott, 2010)."
        )
        if trees:
            yield (
                f"The regressions also held a sum of {trees} soft Bayesian trees (fewer in some), for "
                "non-linearity and interactions (Chipman, George and McCulloch, 2010; Linero and Yang, 2018)."
            )
    if calibrated := having["calibrated"]:
        yield f"Draws of {named(calibrated)} were calibrated to the observed variances and covariances."
    if kept:
        yield f"The imputations kept what we found to hold in every complete record: {'; '.join(kept)}."
    if sparse := having["sparse_levels"]:
        yield (
            f"The effects of categories in which {named(sparse)} had seldom been observed had a normal "
            "prior, so that the imputations carry the uncertainty about them."
        )
    if added := [f"{what} (for {named(having[code])})" for code, what in _ADDED.items() if having[code]]:
        yield f"Preliminary checks on the data added {joined(added)}."
    for group in (field for field in table.fields if field.spec.role == "group"):
        yield (
            f"Clustering by {group.name} ({group.n_levels:,} clusters) was modelled by random intercepts, "
            "with the cluster means of the predictors as further terms."
        )
    if matched := [f.name for f in fields if f.spec.method == "pmm" and f.name not in having["compatible"]]:
        yield f"Predictive mean matching limited {named(matched)} to observed values."
    if moved := [f.name for f in fields if f.spec.method == "pmm" and f.name not in matched]:
        yield f"Draws of {named(moved)} were moved to the nearest observed value."
    if shared := [field.name for field in fields if field.name in having["cluster_level"]]:
        yield f"We imputed {named(shared)} once for each cluster."
    if exact := having["compatible"]:
        found = (
            f"{n.text.removeprefix(_FOUND)}, which the data showed" for n in notes if n.code == "interaction"
        )
        model = next(found, f"the analysis model {run.analysis}")
        yield (
            f"We drew {named(exact)} compatibly with {model} (Bartlett and others, "
            "2015), taking any other variables as auxiliary predictors of the outcome."
        )
    if rough := having["approximate"]:
        yield f"For {named(rough)}, compatibility with the analysis model was only approximate."
