"""A methods paragraph for a paper, covering what Sterne and others (2009) ask to be reported."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from bayesimpute.plots.canvas import counted, percent
from bayesimpute.plots.patterns import missing_cells
from bayesimpute.plots.traces import independent_passes
from bayesimpute.pooling import Pooled
from bayesimpute.report.disclosure import Disclosure
from bayesimpute.sampling.convergence import unsettled
from bayesimpute.table import Column, Field, Table
from bayesimpute.version import __version__
from bayesimpute.wording import MOST_NAMED, joined, named, number, was

if TYPE_CHECKING:
    from bayesimpute.imputations import Imputations

_ANALYSES = {
    "linear": "a linear regression",
    "logistic": "a logistic regression",
    "firth": "a logistic regression with Firth's penalty",
    "poisson": "a Poisson regression",
    "multinomial": "a multinomial logistic regression",
    "ordinal": "a proportional-odds regression",
    "cox": "a Cox regression with Efron's rule for ties",
}


def methods_paragraph(result: "Imputations", pooled: Pooled | None = None) -> str:
    """What was missing, how it was imputed and checked and, given the analysis, how that was pooled.

    If `pool` drew fresh tables for that analysis, it is those that are described.
    """
    result = analysed(result, pooled)
    table = result.table
    sentences = list(_data(table))
    if table.n_cells:
        sentences += _overview(result)
        sentences += result.model.describe(table, result.posterior, result.run)
        sentences += [*_column_settings(table), *_sampling(result)]
    sentences += _unmodelled(table)
    if pooled is not None:
        sentences += _pooling(pooled, bool(table.n_cells))
    text = " ".join(sentences)
    for formula in filter(None, [result.run.analysis, pooled.formula if pooled else None]):
        text = text.replace(formula, Disclosure(table).formula(formula))
    return text


def analysed(result: "Imputations", pooled: Pooled | None) -> "Imputations":
    """The tables that the analysis was run on."""
    return result if pooled is None or pooled.redrawn is None else pooled.redrawn


def _data(table: Table) -> Iterator[str]:
    missing, records = missing_cells(table), counted(table.n_rows, "record")
    shares, incomplete = missing.mean(axis=0), missing.any(axis=1)
    if not incomplete.any():
        yield f"None of the {records} had a missing value."
        return
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    each = [f"{table.frame.columns[j]} ({percent(shares[j])})" for j in order]
    yield f"Of {records}, {incomplete.sum():,} ({percent(incomplete.mean())}) had at least one missing value."
    if len(order) <= MOST_NAMED:
        yield f"Values were missing in {joined(each)}."
    else:
        most = joined(each[:3])
        yield f"Values were missing in {len(order):,} of {len(shares):,} variables, most often in {most}."
    disclosure = Disclosure(table)
    for name, spec in table.columns.items():
        if spec.missing:
            shown = (code if disclosure.shared(name, code) else "a rare value" for code in spec.missing)
            codes = dict.fromkeys(number(code).strip() or "empty text" for code in shown)
            yield f"In {name}, {joined(codes)} {was(codes)} treated as missing."
        if spec.blank is not None:
            yield f"In {name}, a blank was taken to mean {number(spec.blank)}."


def _overview(result: "Imputations") -> Iterator[str]:
    sets, names = counted(len(result), "completed data set"), result.table.names
    kind = "multiple imputation" if len(result) > 1 else "imputation"
    created = f"We created {sets} by {kind} with bayesimpute {__version__}"
    if result.model.name != "traced":
        but = " except as stated below" * any(field.spec.delta is not None for field in result.table.fields)
        created += f" (seed {result.seed}), assuming that values were missing at random{but}"
    yield f"{created}."
    included = joined(names) if len(names) <= 2 * MOST_NAMED else f"{len(names):,} variables"
    yield f"The imputation model included {included}."


def _column_settings(table: Table) -> Iterator[str]:
    fields, disclosure = [table.fields[j] for j in table.incomplete], Disclosure(table)
    rule = disclosure.rule
    for field in fields:
        name, spec = field.name, field.spec
        if spec.predictors is not None:
            yield f"The predictors of {name} were limited to {joined(spec.predictors or ['an intercept'])}."
        if spec.derive:
            yield f"Missing values of {name} were computed as {rule(spec.derive)} (passive imputation)."
        if spec.only_if:
            condition = rule(spec.only_if)
            yield f"Where {condition} did not hold, missing values of {name} were set to {spec.otherwise}."
        if spec.bounds is not None and (limits := _limits(spec, rule)) and not spec.derive:
            yield f"Draws of {name} were restricted to {limits}."
        if spec.delta is not None:
            yield _shift(field, f" where {rule(spec.delta_if)}" if spec.delta_if else "", disclosure)
    drawn = [field for field in fields if not field.spec.derive]
    if floored := [field.name for field in drawn if field.spec.bounds is None and field.bounds[0] == 0]:
        yield f"Draws of {named(floored)} were restricted to non-negative values."
    shown = {note.column for note in table.notes if note.code in ("lower_end", "upper_end")}
    if ended := [field.name for field in drawn if field.name in shown]:
        yield f"Draws of {named(ended)} were kept within the ends of the scale that the data showed."
    if whole := [field.name for field in drawn if field.whole and field.kind != "date"]:
        yield f"Imputed values of {named(whole)} were whole numbers."


def _limits(spec: Column, rule: Callable[[str], str]) -> str:
    given = [
        f"at {'least' if side < 0 else 'most'} {rule(x) if side in spec.bound_expressions else number(x)}"
        for side, x in zip((-1, 1), spec.bounds or (), strict=True)
        if x not in (None, np.inf, -np.inf)
    ]
    return f"values of {' and '.join(given)}" if given else ""


def _shift(field: Field, where: str, disclosure: Disclosure) -> str:
    delta = field.spec.delta
    if isinstance(delta, Mapping):
        shown = {level: level if disclosure.shared(field.name, level) else "a rare level" for level in delta}
        amounts = joined(f"{number(shift)} for {shown[level]}" for level, shift in delta.items())
        change = f"the log-odds of the imputed levels of {field.name} were shifted by {amounts}"
    elif field.levelled:
        change = f"the log-odds of a higher imputed level of {field.name} were shifted by {number(delta)}"
    else:
        change = f"imputed values of {field.name} were shifted by {number(delta)}"
    return f"To represent values missing not at random, {change}{where} (delta adjustment)."


def _sampling(result: "Imputations") -> Iterator[str]:
    table, posterior = result.table, result.posterior
    if independent_passes(posterior):
        return
    chains, sweeps = posterior.trace.shape[:2]
    pymc = result.run.sampler == "pymc"
    yield (
        f"We ran {counted(chains, 'Markov chain')}{' in PyMC' * pymc} for {counted(sweeps, 'iteration')}"
        f"{' each' * (chains > 1)} after warm-up, and took the data sets at evenly spaced iterations."
    )
    if sweeps < 4:
        yield "The run was too short to assess convergence."
        return
    found = result.diagnostics()
    yield (
        "For the mean and standard deviation of each variable's imputed values, the largest rank-normalised "
        f"split R-hat was {found.r_hat.max():.2f} and the smallest effective sample size was "
        f"{int(found.ess.min()):,} (Vehtari and others, 2021)."
    )
    unmet = unsettled(posterior.trace, len(result))
    if lagging := [table.names[j] for j in np.compress(unmet, table.incomplete)]:
        yield f"The chains did not meet our convergence criteria for {named(lagging)}."
    if divergent := int(np.sum(posterior.statistics.get("diverging", 0))):
        yield f"The sampler reported {counted(divergent, 'divergent transition')}."


def _unmodelled(table: Table) -> Iterator[str]:
    if constant := [table.frame.columns[position] for position, _, _ in table.constant_gaps()]:
        yield f"Missing values of {named(constant)} were set to the only value observed in each."
    if table.carried:
        yield f"We left {named(table.carried)} out of the imputation model."
    if left := [name for name in table.carried if table.gaps_of(name).any()]:
        yield f"Missing values of {named(left)} were not imputed."


def _pooling(pooled: Pooled, imputed: bool) -> Iterator[str]:
    model = "the analysis model"
    if pooled.formula:
        model = f"{_ANALYSES.get(pooled.family or '', 'the model')} ({pooled.formula})"
    if not imputed:
        yield f"We fitted {model}."
        return
    small = ", with Barnard and Rubin's (1999) degrees of freedom" * bool(np.isfinite(pooled.df_complete))
    yield f"We fitted {model} to each data set and combined the estimates by Rubin's (1987) rules{small}."
    if pooled.untold:
        yield "The imputation model was not made compatible with this analysis, which may bias its estimates."
    yield f"The largest fraction of missing information was {pooled.summary()['fmi'].max():.2f}."
