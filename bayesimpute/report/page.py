"""Gather a result's figures, tables and findings, and write them as one page."""

import os
import warnings
from base64 import b64encode
from collections.abc import Iterator
from copy import copy
from importlib.resources import files
from io import BytesIO
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
import pandas as pd

from bayesimpute.files.atomic import check_destination, replacing
from bayesimpute.plots.calibration import overconfident
from bayesimpute.plots.canvas import Chart, counted, percent
from bayesimpute.plots.distributions import plot_distributions
from bayesimpute.plots.estimates import MOST_TERMS, plot_estimates, unimputed
from bayesimpute.plots.menu import pooled_analysis
from bayesimpute.plots.patterns import missing_cells
from bayesimpute.plots.traces import independent_passes
from bayesimpute.pooling import Pooled
from bayesimpute.pooling.display import rounded
from bayesimpute.report.disclosure import Disclosure
from bayesimpute.report.methods import analysed, methods_paragraph
from bayesimpute.sampling.convergence import unsettled
from bayesimpute.version import __version__
from bayesimpute.wording import named

if TYPE_CHECKING:
    from bayesimpute.imputations import Imputations

_MOST_FINDINGS = 12


class Section(NamedTuple):
    heading: str
    figure: Chart | None = None
    table: pd.DataFrame | None = None  # of text
    remarks: tuple[str, ...] = ()


def write_report(
    result: "Imputations",
    path: str | os.PathLike[str],
    analysis: Any,
    family: str | None,
    title: str,
    calibration: bool,
) -> None:
    """See `Imputations.report`."""
    if check_destination(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"A report is a web page, so its name must end in .html, and {path} does not.")
    wanted = analysis is not None or (result.run.analysis is not None and len(result) > 1)
    pooled = pooled_analysis(result, analysis, family) if wanted else None
    result = analysed(result, pooled)
    plot, findings, disclosure = result.plot, _findings(result), Disclosure(result.table)
    sections = [Section("Missing values", plot.patterns(), _columns(result))]
    if pooled is not None:
        sections.insert(0, _analysis(result, pooled, disclosure))
        findings += _analysis_findings(pooled, disclosure)
    if result.table.n_cells:
        imputed = plot_distributions(result.table, result.posterior, None, disclosure.open_levels)
        sections += [Section("Convergence", plot.traces()), Section("Imputed values", imputed)]
        if calibration:
            sections.append(checked := _calibration(result))
            found = None if checked.figure is None else checked.figure.table
            if found is not None and len(names := found.index[overconfident(found)]):
                findings.append(f"On hidden cells, the stated uncertainty was too small for {named(names)}.")
    page = _template().render(
        title=title,
        version=__version__,
        facts=_facts(result),
        findings=findings,
        methods=methods_paragraph(result, pooled),
        sections=sections,
        notes=[disclosure.formula(note.public) for note in result.notes],
        settings=_settings(result, disclosure),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["embedded"] = _embedded
    return environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))


def _embedded(figure: Chart) -> str:
    """The figure as the address of an image. Its text stays text, so the browser can draw any alphabet."""
    buffer = BytesIO()
    settings: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "bayesimpute", "savefig.bbox": None}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", facecolor="white", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"


def _facts(result: "Imputations") -> list[tuple[str, str]]:
    missing = missing_cells(result.table)
    return [
        (f"{missing.shape[0]:,} × {missing.shape[1]:,}", "rows and columns"),
        (percent(missing.mean()), f"of cells missing ({missing.sum():,})"),
        (percent(1 - missing.any(axis=1).mean()), "of rows complete"),
        (f"{len(result):,}", "completed tables"),
    ]


def _findings(result: "Imputations") -> list[str]:
    notes = [note.public for note in result.notes if not note.routine]
    if len(notes) > _MOST_FINDINGS:
        return [*notes[:_MOST_FINDINGS], f"{len(notes) - _MOST_FINDINGS:,} more are listed under Notes."]
    return notes


def _analysis_findings(pooled: Pooled, disclosure: Disclosure) -> list[str]:
    needed = pooled.imputations_needed()
    advice = (
        f"For standard errors that repeat to within 5% from seed to seed, use m = {needed}, not {pooled.m}."
    )
    fresh = ["The whole page describes the tables that were drawn afresh."] * (pooled.redrawn is not None)
    withheld = "A note on the analysis names a person or a rare level, and is in pooled.notes."
    notes = dict.fromkeys(note if disclosure.open_remark(note) else withheld for note in pooled.notes)
    return [*notes, *fresh, *[advice] * (needed > pooled.m)]


def _analysis(result: "Imputations", pooled: Pooled, disclosure: Disclosure) -> Section:
    names = {"se": "SE", "fmi": "FMI", "mc_error": "MC error"}
    table = rounded(pooled.summary()).rename(columns=names).rename_axis("term")
    remarks = ["Coefficients are on the scale of the linear predictor, with 95% limits. MC is Monte Carlo."]
    remarks, terms = remarks * bool(pooled.formula), None
    if not all(shown := [disclosure.open_term(term) for term in pooled.terms]):
        table = table[shown]
        terms = list(table.index[:MOST_TERMS])
        remarks.append(f"Left out: {counted(shown.count(False), 'term')} of single people or rare levels.")
    if table.empty:
        return Section("Analysis", remarks=tuple(remarks))
    public = copy(pooled)
    public.formula = pooled.formula and disclosure.formula(pooled.formula)
    figure = plot_estimates(unimputed(result.table, result.posterior), public, terms, None, notes=False)
    return Section("Analysis", figure, table, tuple(remarks))


def _columns(result: "Imputations") -> pd.DataFrame:
    table, posterior = result.table, result.posterior
    kinds = {field.name: field.kind for field in table.fields} | dict.fromkeys(table.carried, "not modelled")
    kinds |= {field.name: "derived" for field in table.fields if field.spec.derive}
    kinds |= {field.name: "cluster" for field in table.fields if field.spec.role == "group"}
    counts = missing_cells(table).sum(axis=0)
    shown = {
        "kind": [kinds.get(name, "constant") for name in table.frame.columns],
        "missing": [f"{count:,}" for count in counts],
        "share": [percent(count / table.n_rows) for count in counts],
    }
    if table.n_cells and not independent_passes(posterior) and posterior.trace.shape[1] >= 4:
        shown |= {name: [""] * len(counts) for name in ("R-hat", "ESS", "settled")}
        found, lagging = result.diagnostics(), unsettled(posterior.trace, len(result))
        for j, r_hat, ess, lags in zip(table.incomplete, found.r_hat, found.ess, lagging, strict=True):
            at = table.fields[j].position
            shown["R-hat"][at], shown["ESS"][at] = f"{r_hat:.2f}", f"{int(ess):,}"
            shown["settled"][at] = "no" if lags else "yes"
    return pd.DataFrame(shown, pd.Index(map(str, table.frame.columns), name="column"))


def _calibration(result: "Imputations") -> Section:
    try:
        figure = result.plot.calibration()
    except ValueError:  # its message may name a row
        remark = "Known cells could not be imputed again; result.plot.calibration() says why."
        return Section("Calibration", remarks=(remark,))
    assert figure.table is not None
    found = figure.table
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = found["error"].to_numpy() / found["baseline_error"].to_numpy()
    shown = {
        "hidden cells": found["cells"].map("{:,}".format),
        "stated": found["stated"].map("{:.0%}".format),
        "found": found["found"].map("{:.0%}".format),
        "relative error": [f"{ratio:.2f}" if np.isfinite(ratio) else "" for ratio in ratios],
    }
    remarks = (
        "Stated and found are the share of true values inside their 95% interval or, for categories, at the "
        "likeliest level. Relative error compares the best guess with the column's mean or commonest level: "
        "near 1, the other columns say little about it.",
        "The cells were hidden completely at random, so this cannot show that the real gaps are missing "
        "at random.",
    )
    return Section("Calibration", figure, pd.DataFrame(shown).rename_axis("column"), remarks)


def _settings(result: "Imputations", disclosure: Disclosure) -> Iterator[tuple[str, str]]:
    run = result.run
    yield "model", repr(result.model)
    asked: dict[str, Any] = {"m": run.m, "chains": run.chains}
    if result.model.name != "traced":
        asked |= {name: getattr(run, name) for name in ("seed", "sampler", "max_sweeps", "family")}
        asked["analysis"] = run.analysis and disclosure.formula(run.analysis)
    yield "run", ", ".join(f"{name}={value!r}" for name, value in asked.items() if value is not None)
    for name, spec in result.table.columns.items():
        given = ((key, disclosure.setting(name, key, value)) for key, value in spec.given().items())
        yield f"column {name}", f"Column({', '.join(f'{key}={text}' for key, text in given)})"
