"""The part that each column plays in an analysis: outcome, covariate, or neither."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesimpute.formula.parsing import Formula
from bayesimpute.models.chained.structure import Structure
from bayesimpute.table import Table

_PROXY = 0.95  # the share of an outcome's variance, in ranks, that marks a column as a restatement of it
_SAMPLE = 5000


class Roles(NamedTuple):
    """Fields by their part. Any that is not named here keeps its usual step."""

    formula: Formula | None = None
    outcome: Sequence[int] = ()  # one field, or those of a time and an event
    covariates: Sequence[int] = ()  # drawn given the outcome's likelihood
    adjusted: Sequence[int] = ()  # the fields that the formula's terms read
    restating: Sequence[int] = ()  # they follow from the outcome, so they say nothing more of a covariate
    usual: Mapping[int, str] = {}  # in the formula but with the usual step, and why

    @property
    def hidden(self) -> set[int]:
        """What a covariate's equation, and the outcome's likelihood, must not read."""
        return {*self.outcome, *self.restating}

    def draws_outcome(self, j: int) -> bool:
        return j in self.outcome[:1] and j not in self.usual

    def ordered(self, structure: Structure, order: list[int]) -> np.ndarray:
        """A covariate ignores a filled outcome, so that must be redrawn before any other step reads it."""
        turn = np.zeros(len(order), int)
        turn[list(self.covariates)], turn[list(self.outcome)] = 1, 2
        for j, parents in structure.parents.items():
            turn[j] = turn[[j, *parents]].max()
        return np.array(sorted(order, key=turn.__getitem__), int)


def unmodelled(table: Table, formula: Formula) -> str | None:
    """Why no tables can be drawn for this formula, if a column that it reads is carried through."""
    grouping = {name for expression in formula.group for name in expression.columns}
    for name in (name for name in formula.columns if name in table.carried and name not in grouping):
        return f"{name!r} is not modelled ({table.carried[name]})"
    return None


def ungrouped(table: Table, formula: Formula) -> Hashable | None:
    """The column of ``(1 | column)``, unless it is the table's group."""
    for name in (name for expression in formula.group for name in expression.columns):
        if name not in table.columns or table.columns[name].role != "group":
            return name
    return None


def sources(structure: Structure, names: Iterable[Hashable]) -> list[int]:
    """The drawn fields behind some columns: themselves, or what they are derived from."""
    fields = (structure.table.names.index(name) for name in names if name in structure.table.names)
    return list(dict.fromkeys(source for j in fields for source in structure.sources(j)))


def arrange(table: Table, formula: Formula | str | None) -> tuple[Structure, Roles]:
    """A table's structure under an analysis, if there is one, and its columns' parts in that."""
    if formula is None:
        return Structure(table), Roles()
    if not isinstance(formula, Formula | str):
        raise TypeError(f"analysis= takes a formula such as 'y ~ x * z', not {formula!r}.")
    if isinstance(formula, str):
        formula = Formula.parse(formula, table.frame.columns)
    structure = Structure(table, formula)
    return structure, _assign_roles(structure, formula)


def _assign_roles(structure: Structure, formula: Formula) -> Roles:
    table, where = structure.table, f"analysis={formula.text!r}"
    if reason := unmodelled(table, formula):
        raise ValueError(f"{where} cannot be used: {reason}. Give it a bi.Column(kind=...), or take it out.")
    name = ungrouped(table, formula)
    if name is not None and name not in {field.name for field in table.fields if field.levelled}:
        raise ValueError(f"{where} has clusters. Add columns={{{name!r}: bi.Column(role='group')}}.")
    named = [*formula.predictor_columns, *(name for stratum in formula.strata for name in stratum.columns)]
    right = sources(structure, named)
    entry = sources(structure, formula.outcome[0].columns) if len(formula.outcome) == 3 else []
    left = sources(structure, (name for part in formula.outcome[-2:] for name in part.columns))
    outcome = [j for j in left if j not in right and j not in entry]
    if not outcome:
        raise ValueError(f"The outcome of {where} is constant, or made of its predictors alone. Change it.")
    if not formula.survival:
        outcome = [max(outcome, key=lambda j: len(table.gap_rows[j]))]
    following = structure.following(outcome)
    if clash := [name for name in named if name in table.names and table.names.index(name) in following]:
        raise ValueError(f"In {where}, the predictor {clash[0]!r} follows from the outcome. Take it out.")
    usual = {}
    curved = sources(
        structure, (n for term in formula.terms if term.product or term.nonlinear for n in term.columns)
    )
    for j in [*right, *outcome]:
        if (j in structure.cluster_level and j not in curved) or j == structure.group:
            usual[j] = "it has one value a cluster"
        elif callable(table.fields[j].spec.method):
            usual[j] = "its method= is your own"
        elif j in outcome and formula.survival:
            usual[j] = "it is a time or an event"
        elif gated := [k for k in right if k in structure.descendants[j]]:
            usual[j] = f"it decides whether {table.names[gated[0]]} applies"
    others = [j for j in range(len(table.fields)) if j not in {*right, *left, *entry, *following}]
    proxies = [j for j in others if j != structure.group and any(_restates(table, j, k) for k in outcome)]
    adjusted = [table.names.index(name) for name in formula.predictor_columns if name in table.names]
    covariates = [j for j in right if j not in usual]
    return Roles(formula, outcome, covariates, adjusted, [*following, *proxies], usual)


def _restates(table: Table, j: int, outcome: int) -> bool:
    """Whether field j all but fixes the outcome, or is a grouping of it, and is never known without it.

    Given such a column the outcome's likelihood would be flat, and the formula would have no say.
    """
    x, y = table.values[j], table.values[outcome]
    if np.count_nonzero(np.isnan(y) & ~np.isnan(x)):
        return False
    both = np.flatnonzero(~np.isnan(x))
    both = both[:: 1 + len(both) // _SAMPLE]
    x, y = x[both], y[both]
    levels, outcome_levels = table.fields[j].n_levels, table.fields[outcome].n_levels
    if len(both) < max(20, 5 * levels) or not np.ptp(x) or not np.ptp(y):
        return False
    if not levels:
        return not outcome_levels and np.corrcoef(_ranks(x), _ranks(y))[0, 1] ** 2 > _PROXY
    codes, ranks = x.astype(np.intp), _ranks(y)
    sizes = np.maximum(np.bincount(codes), 1)
    if (np.bincount(codes, ranks) ** 2 / sizes).sum() > _PROXY * (ranks @ ranks):
        return True
    changes = np.count_nonzero(np.diff(codes[np.lexsort((codes, y))]))
    return bool(changes < len(np.unique(codes)) and len(np.unique(y + 1j * codes)) == len(np.unique(y)))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Centred, with ties at their mean."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[which] - len(values) / 2
