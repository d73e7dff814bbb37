"""The figures show the result's own numbers, keep users' text as text, and leave matplotlib as it was."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from awkward import TABLES, impute
from matplotlib import pyplot
from matplotlib.patches import StepPatch
from matplotlib.text import Text

import bayesimpute as bi
from bayesimpute.plots import canvas, scales
from bayesimpute.plots.estimates import unimputed

FORMULA = "y ~ x + g"


@pytest.fixture(scope="module")
def data():
    return TABLES["plain"]()


@pytest.fixture(scope="module")
def result(data):
    return impute(data, "linear", m=10)


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def test_patterns_show_the_counts_of_each_pattern(data, result):
    figure = result.plot.patterns()
    above, grid, beside = figure.axes
    names = [label.get_text() for label in grid.get_yticklabels()]
    strips = map(tuple, grid.collections[0].get_array().T.astype(bool))
    drawn = dict(zip(strips, above.containers[0].datavalues, strict=True))
    assert drawn == data[names].isna().value_counts().to_dict()
    assert list(beside.containers[0].datavalues) == list(data[names].isna().sum())


def test_traces_are_in_the_columns_units_and_pass_through_the_tables(data):
    moved = data.assign(x=1000 + 50 * data.x)
    result = impute(moved, "linear")
    mean, spread = result.plot.traces("x").axes
    for table in result:
        fills = table.x[moved.x.isna()]
        for ax, value in ((mean, fills.mean()), (spread, fills.std(ddof=0))):
            assert min(np.abs(line.get_ydata() - value).min() for line in ax.lines) < 1e-6


def test_traces_name_chains_that_disagree(data):
    result = impute(data, "linear")
    assert "have settled" in result.plot.traces("x").title
    result.posterior.trace[0, :, 1] += 5
    figure = result.plot.traces()
    assert figure.title == "The chains have not settled in 1 of 3 columns"
    assert sum(text.endswith(": not settled") for text in texts(figure)) == 1


def test_independent_passes_are_not_called_chains(data, result):
    for passes in (impute(data, "biig"), result.impute_new(data.head(20))):
        figure = passes.plot.traces("x")
        assert "no chains" in figure.title
        assert len(figure.axes[0].lines[0].get_ydata()) == len(passes)


def test_distributions_are_those_of_the_data_and_the_tables(data, result):
    numbers, levels = result.plot.distributions(["x", "g"]).axes
    seen, *_, filled = (patch.get_data() for patch in numbers.findobj(StepPatch))
    fills = pd.concat(table[data.x.isna()].x for table in result)
    for drawn, values in ((seen, data.x.dropna()), (filled, fills)):
        counts = np.histogram(values.clip(drawn.edges[0], drawn.edges[-1]), drawn.edges)[0]
        assert drawn.values == pytest.approx(counts / len(values))
    shares = pd.concat(table[data.g.isna()].g for table in result).value_counts(normalize=True, sort=False)
    assert [line[0, 0] for line in levels.collections[0].get_segments()] == pytest.approx(list(shares))


def test_values_beyond_the_axis_are_named():
    data = TABLES["plain"]()
    data.loc[data.x.first_valid_index(), "x"] = 5e6
    assert "end bin: up to 5,000,000" in texts(impute(data, "biig", m=20).plot.distributions("x"))


def test_rounded_values_fill_the_bins_evenly(result):
    tenths = np.round(np.arange(100) / 10, 1)
    edges = scales.bin_edges(result.table.fields[0], tenths, 0, 9.9, 27)
    assert len(set(scales.bin_shares(tenths, edges)[:-1])) == 1


def test_scatter_marks_the_imputed_rows(data, result):
    seen, filled = result.plot.scatter("x", "y", table=3).axes[0].lines
    gaps = data[["x", "y"]].isna().any(axis=1)
    assert filled.get_xydata() == pytest.approx(result[3].loc[gaps, ["x", "y"]].to_numpy())
    assert len(seen.get_xydata()) == (~gaps).sum()


def test_a_row_shows_its_own_cells():
    data = TABLES["shuffled index"]()
    result = impute(data, "linear")
    label = data.index[data.x.isna()][2]
    draws, interval, estimate = result.plot.row(label).axes[0].lines
    cell = result.cells().query("row == @label and column == 'x'").iloc[0]
    assert draws.get_xdata() == pytest.approx([table.x[label] for table in result])
    assert [*estimate.get_xdata(), *interval.get_xdata()] == pytest.approx(
        [cell.estimate, cell.lower, cell.upper]
    )


def test_estimates_stand_beside_complete_cases(data, result):
    figure, rows = result.plot.estimates(FORMULA), data.dropna()
    design = np.column_stack([np.ones(len(rows)), rows.x, rows.g == "b", rows.g == "c"])
    complete = figure.table["complete cases"].estimate[["Intercept", "x", "g[T.b]", "g[T.c]"]]
    assert list(complete) == pytest.approx(np.linalg.lstsq(design, rows.y)[0])
    pooled = result.pool(FORMULA).summary().loc["x"]
    interval = f"{pooled.estimate:.2f} ({pooled.lower:.2f} to {pooled.upper:.2f})"
    assert interval.replace("-", "−") in texts(figure)
    assert f"keep {len(rows)} of 60 rows" in figure.caption
    assert "Intercept" not in texts(figure)


def test_ratios_are_drawn_where_they_lie():
    result = impute(TABLES["dtypes"]()[["flag", "y", "nullable"]], "linear")
    pooled = result.pool("flag ~ y + nullable")
    figure = result.plot.estimates(pooled)
    assert figure.title.startswith("Odds ratios")
    assert figure.axes[0].lines[1].get_xdata() == pytest.approx(list(pooled.ratios().ratio[1:]))
    assert result.plot.estimates(pooled, ratios=False, terms="y").title.startswith("Estimates")


def test_estimates_do_without_complete_cases(data):
    disjoint = data.assign(x=data.x.where(data.y.isna()))
    figure = impute(disjoint, "biig").plot.estimates("y ~ x")
    assert "too few" in figure.caption
    assert list(figure.table.columns.levels[0]) == ["imputed"]


def test_complete_cases_keep_the_rows_that_rules_settle():
    data = (
        bi.datasets.simulate_trial(120, 2)
        .data[["height", "weight", "smoker", "cigarettes"]]
        .assign(bmi=np.nan)
    )
    columns = {
        "bmi": bi.Column(derive="weight / (height / 100)**2"),
        "cigarettes": bi.Column(only_if="smoker == 'yes'", otherwise=0),
    }
    result = impute(data, "linear", columns=columns, max_sweeps=10)
    before = unimputed(result.table, result.posterior)
    pd.testing.assert_series_equal(before.cigarettes, data.cigarettes.mask(data.smoker == "no", 0))
    assert before.bmi.to_numpy() == pytest.approx(data.eval(columns["bmi"].derive).to_numpy(), nan_ok=True)


@pytest.mark.parametrize("name", sorted(set(TABLES) - {"wide", "dtypes"}))
def test_awkward_tables_have_figures(name):
    result = impute(TABLES[name](), "biig")
    for figure in (result.plot.patterns(), result.plot.distributions(), result.plot.row()):
        assert figure.title
        assert bool(figure.axes) == (figure.title != "Nothing was imputed")
        assert all(np.isfinite([*ax.get_xlim(), *ax.get_ylim()]).all() for ax in figure.axes)


def test_a_wide_table_says_what_it_leaves_out():
    plot = impute(pd.concat([TABLES["wide"]().add_prefix(k) for k in "abcde"], axis=1), "biig").plot
    assert "the 60 with most gaps are shown" in plot.patterns().caption
    assert "the 20 with most gaps are shown" in plot.distributions().caption


def test_names_stay_text_and_matplotlib_stays_as_it_was():
    names = [r"$\broken{$", "_$x^$", "a\x00\nb"]
    data = TABLES["plain"]()
    data["g"] = data.g.cat.rename_categories(["$5 to $_", "$^$", "c"])
    result = impute(data.set_axis(names, axis=1), "biig")
    settings, open_figures = dict(dict.items(matplotlib.rcParams)), pyplot.get_fignums()
    plot = result.plot
    figures = [
        plot.patterns(),
        plot.traces(),
        plot(),
        plot.row(),
        plot.scatter(*names[1:]),
        plot.calibration(),
    ]
    figures.append(plot.estimates(lambda t: (pd.Series(t.iloc[0, :2], dtype=float), np.eye(2))))
    for figure in figures:
        figure.savefig(
            io.BytesIO(), format="svg"
        )  # matplotlib would fail to parse these names as mathematics
        assert any(names[1] in text for text in texts(figure))
    assert dict(dict.items(matplotlib.rcParams)) == settings
    assert pyplot.get_fignums() == open_figures


def test_a_figure_draws_itself_in_a_notebook(result):
    assert result.plot.patterns()._repr_png_().startswith(b"\x89PNG")


def test_show_hands_the_figure_to_pyplot(result, monkeypatch):
    figure, shown = result.plot.patterns(), []
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.gcf()))
    figure.show()
    pyplot.close(figure)
    assert shown == [figure]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda plot: plot.traces("xx"), "Did you mean 'x'"),
        (lambda plot: plot.distributions([]), "columns is empty"),
        (lambda plot: plot.distributions("whole"), "'whole' has no gaps"),
        (lambda plot: plot.scatter("x", "y", 4), "from 0 to 3"),
        (lambda plot: plot.row(0), "3 rows have the label 0"),
        (lambda plot: plot.row("nobody"), "0 rows have the label"),
        (lambda plot: plot.row(position=60), "below 60"),
        (lambda plot: plot.estimates(), "Give the analysis"),
        (lambda plot: plot.estimates(FORMULA, terms=["z"]), "no term 'z'"),
        (lambda plot: plot.estimates(FORMULA, ratios=True), "no ratios"),
        (lambda plot: plot.calibration(10), "at most 0.5"),
    ],
)
def test_wrong_requests_are_explained(call, message):
    plot = impute(TABLES["duplicate index"]().assign(whole=np.arange(60) % 5), "biig").plot
    with pytest.raises(ValueError, match=message):
        call(plot)


@pytest.mark.parametrize(
    ("share", "text"),
    [(0, "0%"), (1e-5, "<0.1%"), (0.034, "3.4%"), (0.5, "50%"), (0.996, "99.6%"), (1, "100%")],
)
def test_a_share_never_rounds_to_none_or_all(share, text):
    assert canvas.percent(share) == text
