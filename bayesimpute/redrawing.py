"""Whether an analysis can be pooled over a result's tables as they stand, or needs tables drawn for it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from bayesimpute.formula.demands import Request, demands, meaning
from bayesimpute.formula.design import floats_of, levels_of
from bayesimpute.formula.parsing import Formula, family_name
from bayesimpute.models.base import Model
from bayesimpute.models.chained.links import Links
from bayesimpute.models.chained.roles import arrange, ungrouped, unmodelled
from bayesimpute.pooling.sources import Suited
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table
from bayesimpute.table.inference import MAX_LEVELS
from bayesimpute.table.rules import Rules


class CannotRedraw(Exception):
    """`args` say why there can be no compatible tables, and what would give them."""


def suit(
    request: Request, table: Table, fitted: Table, model: Model, run: Run, draw: Callable[..., Any] | None
) -> Suited:
    """The tables from `draw(formula, family)`, if the analysis needs any. Without it, the bias is accepted.

    `table` holds new rows, or is the `fitted` table itself.
    """
    parts, remarks, obstacle = _lacking(request, table, fitted, model, run)
    if not parts:
        return Suited(notes=remarks)
    untold = f"The imputation was not told of {', '.join(parts)}"
    caution = f"{untold}, which can bias these estimates, usually towards zero."
    if draw is None:
        return Suited(None, [f"{caution} The tables were pooled as they stand (redraw=False)."], parts)
    if obstacle is None:
        try:
            tables = draw(request.formula, request.family)
        except CannotRedraw as error:
            obstacle = error
        except ValueError as error:
            obstacle = _refused(request, request.formula, error)
    if obstacle:
        reason, remedy = obstacle.args
        raise ValueError(
            f"{caution} No compatible tables can be drawn, as {reason}. {remedy}, or accept the bias by "
            "pooling with redraw=False."
        )
    formula = request.formula if request.from_function else "this formula"
    note = (
        f"{untold}, so these tables were drawn afresh, compatible with {formula} (seed {run.seed}). "
        "redraw=False pools the original ones."
    )
    return Suited(tables, [note, *remarks])


def _refused(request: Request, formula: str | None, error: ValueError) -> CannotRedraw:
    """A fault in a formula that was read from a function. One in the user's own is raised as it is."""
    if not request.from_function:
        raise error
    return CannotRedraw(f"{formula} is refused ({str(error).rstrip('.')})", "Change the function")


def _lacking(
    request: Request, table: Table, fitted: Table, model: Model, run: Run
) -> tuple[list[str], Sequence[str], CannotRedraw | None]:
    """The parts of an analysis that the imputation was not told of, remarks, and any obstacle to a redraw."""
    if request.formula is None:
        if not request.unknown:
            return [], () if run.analysis else request.remarks, None
        if run.analysis is not None:
            assumed = f"It is assumed that the function's {request.unknown} is covered by {run.analysis}."
            return [], [assumed], None
        remedy = (
            "Compute it inside the fit's formula, add it to the data before imputing, name the model with "
            "impute(..., analysis=)"
        )
        reason = f"it is not clear how the function computes {request.unknown}"
        return [request.unknown], (), CannotRedraw(reason, remedy)
    try:
        formula = Formula.parse(request.formula, table.frame.columns)
    except ValueError as error:
        return ["the function's model"], (), _refused(request, "its formula", error)
    filled = {table.names[j] for j in table.incomplete}
    if filled.isdisjoint(formula.columns):
        return [], (), None
    rules = Rules(fitted)
    derived = {fitted.names[j] for j, rule in rules.derive.items() if rule.expression.nonlinear} & filled
    links = Links(fitted, formula)
    curved = {fitted.names[j] for j, relation in links.derived.items() if relation.curved} & filled
    if curved.intersection(formula.predictor_columns) and _obstacle(formula, fitted, model) is None:
        derived |= curved  # nobody asked for a found relation, so it is never the reason for a refusal
    ordered = (field.name for field in fitted.fields if field.kind not in ("binary", "nominal"))
    numeric = {name for name in ordered if levels_of(fitted.frame[name]) is None}
    parts = demands(formula, derived, numeric)
    if run.analysis is not None:
        told = Formula.parse(run.analysis, fitted.frame.columns)
        same = list(map(meaning, told.outcome)) == list(map(meaning, formula.outcome))
        if same and _likelihood(request.family) == _likelihood(run.family):
            parts = {key: part for key, part in parts.items() if key not in demands(told, derived, numeric)}
    if (group := ungrouped(fitted, formula)) is not None:
        parts["group"] = f"the clusters in {group}"
    overlooked = _overlooked(fitted, formula)
    parts |= {("carried", name): f"{name} (carried, as {fitted.carried[name]})" for name in overlooked}
    remarks = [
        f"{name} was kept out of the imputation, so the filled cells do not reflect it and its estimates "
        "shrink towards zero."
        for name in _modelled_by(formula)
        if name in table.carried and name not in overlooked
    ]
    obstacle = _obstacle(formula, fitted, model) if parts else None
    return list(parts.values()), [*remarks, *request.remarks], obstacle


def compatible_setting(text: str, family: Any, table: Table, run: Run) -> tuple[Table, Run]:
    """The table and run that ``impute(..., analysis=text, family=family)`` would have had."""
    table = _table_for(Formula.parse(text, table.frame.columns), table)
    family = None if family is None else family_name(family)
    return table, replace(run, analysis=text, family=family, sampler="auto", common_noise=False)


def _table_for(formula: Formula, table: Table) -> Table:
    changes: dict[Hashable, dict[str, Any]]
    changes = {name: {"kind": kind} for name, kind in _overlooked(table, formula).items()}
    if (group := ungrouped(table, formula)) is not None:
        changes[group] = {"role": "group"}
    if not changes:
        return table
    specs = {name: replace(table.spec_of(name), **new) for name, new in changes.items()}
    return Table.from_frame(table.frame if table.source is None else table.source, table.columns | specs)


def _modelled_by(formula: Formula) -> list[Hashable]:
    """The columns that a formula reads as numbers or factors."""
    return [name for name in formula.columns if not any(name in group.columns for group in formula.group)]


def _overlooked(table: Table, formula: Formula) -> dict[Hashable, str]:
    """The formula's columns that were carried only by inference, with the kind that would model each."""
    kinds = {}
    for name in _modelled_by(formula):
        if name not in table.carried or table.spec_of(name).role is not None:
            continue
        seen = table.frame[name][~table.gaps_of(name)]
        if seen.empty:
            continue
        if (levels := levels_of(seen)) is None:
            numbers = floats_of(seen)
            counts = (numbers >= 0).all() and (numbers % 1 == 0).all()
            kinds[name] = "date" if seen.dtype.kind in "mM" else "count" if counts else "continuous"
        elif len(levels) <= MAX_LEVELS:
            kinds[name] = "nominal"
    return kinds


def _likelihood(family: Any) -> str | None:
    """The families that an outcome's own kind does not lead to."""
    name = None if family is None else family_name(family)
    return name if name in ("poisson", "multinomial") else None


def _obstacle(formula: Formula, table: Table, model: Model) -> CannotRedraw | None:
    if "analysis" not in model.supports:
        return CannotRedraw(f"{type(model).__name__} cannot draw them", "Impute with the default model")
    for name, spec in table.columns.items():
        if callable(spec.method):
            from bayesimpute.storage.results import UnsavedFunction

            if isinstance(spec.method, UnsavedFunction):
                reason = f"the function that imputed {name!r} was not saved"
                return CannotRedraw(reason, "Impute again with that function")
    if absent := [name for name in formula.columns if name not in table.frame.columns]:
        return CannotRedraw(f"the fitted table lacks {absent[0]!r}", "Impute a table that has it")
    if (group := ungrouped(table, formula)) is not None:
        if other := [name for name, spec in table.columns.items() if spec.role == "group"]:
            reason = f"the table is grouped by {other[0]!r}"
            return CannotRedraw(reason, f"Impute with {group!r} as the group")
        if table.gaps_of(group).any():
            return CannotRedraw(f"{group!r} has gaps", "Drop those rows before imputing")
    table = _table_for(formula, table)
    if carried := unmodelled(table, formula):
        return CannotRedraw(carried, "Impute with that column modelled, by bi.Column(kind=...) and no role")
    try:
        arrange(table, replace(formula, group=()))
    except ValueError:
        reason = "its outcome and its predictors follow from each other"
        return CannotRedraw(reason, "Take the predictor that follows from the outcome out of the formula")
    return None
