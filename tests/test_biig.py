import numpy as np
import pandas as pd
import pytest
from awkward import TABLES, check_contract
from numpy.testing import assert_allclose
from scipy import stats
from watermelon import watermelon

import bayesimpute as bi
from bayesimpute.models.biig.bin_values import Donors
from bayesimpute.models.biig.count_tables import bin_codes, posterior
from bayesimpute.models.biig.step import log_tables
from bayesimpute.table import Table

PUBLISHED = {
    "texture": {8: "hazy", 10: "blurry"},
    "navel": {6: "sunken", 15: "dented"},
    "colour": {1: "dark", 5: "dark", 13: "dark"},
    "root": {9: "bent", 17: "bent"},
    "sound": {3: "dull", 12: "crisp"},
    "touch": {2: "hard", 11: "soft"},
}
TINY = pd.DataFrame({"a": [*"xxxyyy", None, "x"], "b": [*"uuuvv", "u", "v", None]})


def linked(rows=600, seed=0):
    """b and c are near copies, so naive Bayes counts their evidence about a twice."""
    rng = np.random.default_rng(seed)
    a = rng.normal(size=rows)
    b = a + rng.normal(size=rows)
    data = pd.DataFrame(
        {"a": a, "b": b, "c": b + 0.1 * rng.normal(size=rows), "d": b + 0.1 * rng.normal(size=rows)}
    )
    return data, bi.ampute(data, 0.2, seed=seed)


def squared_error(truth, data, model):
    return ((bi.impute(data, model, m=1, seed=0).point() - truth) ** 2).a.sum()


@pytest.fixture
def uncompiled():
    import pytensor

    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.mark.parametrize(
    ("row", "expected"), [(8, [0.012978, 0.182506, 0.804516]), (10, [0.912590, 0.048125, 0.039286])]
)
def test_laplace_posterior(row, expected):
    assert_allclose(posterior_of(watermelon().drop(columns="good"), "texture")[row - 1], expected, atol=1e-6)


def posterior_of(data, name, rows=None):
    plan = bi.BIIG()._prepare(Table.from_frame(data), 0)
    step = plan.step(plan.table.index_of(name))
    counts = step.current_counts(plan.data.codes)
    logs = log_tables(step.tables(counts), counts)
    codes = plan.data.codes if rows is None else bin_codes(plan.bins, plan.table.like(rows).values)
    return posterior(step.factors, logs, codes, np.arange(codes.shape[1], dtype=np.uint32)).T


def test_laplace_posterior_of_a_new_row():
    data = watermelon().drop(columns="good")
    query = dict(zip(data, ["pale", "curled", "dull", None, "sunken", "hard"], strict=True))
    assert posterior_of(data, "texture", query)[0, 1] == pytest.approx(0.681144, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "changes"), [(bi.BIIG, {}), (bi.WBIIG, {"navel": {6: "dented", 15: "sunken"}})]
)
def test_published_fills(model, changes):
    point = bi.impute(watermelon(), model("good"), m=2).point()
    pd.testing.assert_frame_equal(point, watermelon().fillna(PUBLISHED | changes))


def test_numbers_get_their_bins_median_or_the_posterior_mean():
    data = pd.DataFrame({"x": [1, 2, 6, 20, 30, 70, np.nan], "g": [*"aaabbb", "b"]})
    assert bi.impute(data, bi.BIIG(bins=2)).point().x[6] == pytest.approx(30)
    assert bi.impute(data, bi.BIIG(bins=2, fill="mean")).point().x[6] == pytest.approx(0.2 * 3 + 0.8 * 40)


def test_the_draws_use_the_label_and_the_point_does_not():
    y = np.arange(400) % 2
    data = pd.DataFrame({"x": np.random.default_rng(0).normal(10 * y), "y": y})
    data.loc[:99, "x"] = np.nan
    result = bi.impute(data, bi.WBIIG("y"), m=5, seed=0)
    assert result.point().x[:100].nunique() == 1
    assert ((result[0].x > 5) == y)[:100].mean() > 0.9
    assert ((bi.impute(data, bi.WBIIG("y", label_in_point=True)).point().x > 5) == y).all()
    blind = bi.impute(data, bi.WBIIG("y"), m=1, seed=0, columns={"x": bi.Column(predictors=[])})
    assert abs(((blind[0].x > 5) == y)[:100].mean() - 0.5) < 4 * 0.05


def test_counts_of_filled_cells_equal_a_fresh_count():
    plan = bi.BIIG(dependence="tree")._prepare(Table.from_frame(linked()[1]), 0)
    filled = plan.data.codes.copy()
    filled[[1, 3]] = np.where(filled[[1, 3]] < 0, np.arange(600) % 5, filled[[1, 3]])
    step = plan.step(0)
    assert (step.factors[:, 2] >= 0).sum() == 2
    found = step.current_counts(filled)
    for child, size, parent, first in step.factors:
        for given in [None, *(range(5) if parent >= 0 else [])]:
            rows = (filled[0] >= 0) & (filled[child] >= 0) & (given is None or filled[parent] == given)
            start = first if given is None else first + (1 + given) * size
            expected = np.histogram2d(filled[child, rows], filled[0, rows], bins=np.arange(6))[0]
            assert_allclose(found[start : start + size], expected)


def test_a_tree_stops_counting_copies_twice():
    truth, data = linked(2000)
    naive, tree = (squared_error(truth, data, bi.WBIIG(fill="mean", dependence=d)) for d in ["naive", "tree"])
    assert tree < naive


def test_adaptive_smoothing_mutes_noise():
    truth = linked(200)[0][["a", "b"]].join(pd.DataFrame(np.random.default_rng(1).normal(size=(200, 40))))
    data = bi.ampute(truth, 0.4, seed=0, columns=["a"])
    laplace, adaptive = (
        squared_error(truth, data, bi.WBIIG(fill="mean", smoothing=s)) for s in [1, "adaptive"]
    )
    assert adaptive < laplace


def exact_shares():
    """P(a = y in row 6, b = v in row 7) in TINY, by quadrature over each step's Beta posteriors."""

    def expectation(marginal, second, first):
        grid = (np.arange(60) + 0.5) / 60
        p, q, r = np.ix_(
            *(stats.beta.ppf(grid, 1 + hits, 1 + misses) for hits, misses in (marginal, second, first))
        )
        return np.mean(p * q / (p * q + (1 - p) * r))

    a_is_y = expectation((3, 4), (2, 1), (0, 3))
    b_is_v = [expectation((3, 4), (1, 2), (3, 1)), expectation((3, 4), (0, 3), (3, 1))]
    return np.array([[p * (1 - q), p * q] for p, q in zip([1 - a_is_y, a_is_y], b_is_v, strict=True)]).ravel()


@pytest.mark.parametrize(("sampler", "m"), [("auto", 1000), ("pymc", 100)])
def test_draws_follow_the_exact_distribution(sampler, m):
    result = bi.impute(TINY, "biig", m=m, seed=0, sampler=sampler, max_sweeps=25, progress=False)
    a, b = result.posterior.cells[0].astype(int).T
    assert stats.chisquare(np.bincount(2 * a + b, minlength=4), m * exact_shares()).pvalue > 1e-3
    drawn = result.to_arviz().posterior.tables.sel(entry="P(a = y)").to_numpy().ravel()
    assert stats.kstest(drawn, stats.beta(4, 5).cdf).pvalue > 1e-3
    pd.testing.assert_frame_equal(result.point(), bi.impute(TINY, "biig").point())
    check_contract(TINY, result.impute_new(TINY))


@pytest.mark.parametrize("settings", [{}, {"dependence": "tree", "smoothing": "adaptive"}])
def test_the_graph_has_the_samplers_density(settings, uncompiled):
    """The graph's log-density differs from the sampler's by one constant, at any tables and bins."""
    import pymc as pm

    data, model = linked(200)[1].assign(e=list("pq") * 100), bi.WBIIG(**settings)
    plan = model._prepare(Table.from_frame(data), 0)
    j, codes = list(plan.point_codes(plan.point(), range(4)))[-1]
    step, graph = plan.step(j), model.build(data)[data.columns[j]]
    counts = step.current_counts(codes)
    terms = [
        pm.logp(rv, graph.rvs_to_values[rv] if rv in graph.observed_RVs else rv).sum()
        for rv in graph.basic_RVs
    ]
    density = pm.compile(graph.free_RVs, [sum(terms), graph["tables"]])
    rng, differences = np.random.default_rng(0), []
    for _ in range(3):
        shares = [
            rng.dirichlet(np.ones(rv.type.shape[-1] or rv.shape[-1].eval()), rv.shape[:-1].eval())
            for rv in graph.free_RVs[:-1]
        ]
        bins = rng.integers(5, size=len(plan.data.rows(j)))
        logp, tables = density(*shares, bins)
        chances = posterior(step.factors, log_tables(tables, counts), codes, plan.data.rows(j))
        ours = (
            np.sum((counts + step.prior - 1) * np.log(tables))
            + np.log(chances[bins, np.arange(len(bins))]).sum()
        )
        differences.append(logp - ours)
    assert np.ptp(differences) < 1e-8


def test_build_names_each_step_and_draws_from_the_prior(uncompiled):
    import pymc as pm

    graphs = bi.BIIG("good").build(watermelon())
    assert list(graphs) == ["texture", "navel", "colour", "root", "sound", "touch"]
    graph = graphs["texture"]
    assert graph.coords["row"] == (7, 9)
    assert "good = yes" in graph.coords["entry"]
    assert_allclose(pm.draw(graph["tables"], random_seed=0)[0].sum(), 1)


@pytest.mark.parametrize("name", ["dtypes", "times"])
def test_graphs_of_awkward_tables_have_a_finite_density(name, uncompiled):
    graph = next(iter(bi.WBIIG().build(TABLES[name]()).values()))
    assert np.isfinite(graph.compile_logp()(graph.initial_point()))


def test_values_in_a_bin_carry_the_doubt_about_its_distribution():
    """The mean of g Bayesian-bootstrap draws from n donors has variance s2 (g + n) / (g (n + 1))."""
    donors, rng = Donors.of(np.arange(10.0), np.empty(0)), np.random.default_rng(0)
    means = [donors.bootstrap(np.zeros(90, np.int16), rng).mean() for _ in range(2000)]
    assert np.var(means) == pytest.approx(8.25 * 100 / (90 * 11), rel=4 * np.sqrt(2 / 2000))


@pytest.mark.parametrize(("fill", "dependence"), [("median", "naive"), ("median", "tree"), ("mean", "tree")])
def test_new_rows_replay_the_fit_even_from_a_file(fill, dependence, tmp_path):
    data = bi.ampute(bi.datasets.load("penguins"), 0.2, seed=0)
    result = bi.impute(data, bi.WBIIG("species", fill=fill, dependence=dependence), m=3, seed=2**70)
    new = result.impute_new(data)
    pd.testing.assert_frame_equal(new.cells(), result.cells())
    result.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bi.load(tmp_path / "fit.nc").impute_new(data).long(), new.long())


def test_new_table_k_uses_the_probabilities_of_table_k():
    data = pd.DataFrame({"a": [*"xy", *[None] * 2000]})
    result = bi.impute(data, "biig", m=10, seed=0)
    drawn = result.to_arviz().posterior.tables.sel(entry="P(a = y)").to_numpy().ravel()
    for tables in (result, result.impute_new(data[2:])):
        assert_allclose([(table.a == "y").mean() for table in tables], drawn, atol=4.5 * 0.5 / np.sqrt(2000))


def test_threads_do_not_change_a_large_result():
    data = bi.ampute(np.random.default_rng(0).normal(size=(8000, 30)), seed=0)
    one, two = (bi.impute(data, "wbiig", m=4, seed=0, n_jobs=jobs).posterior.cells for jobs in (1, 2))
    assert (one == two).all()


def test_a_negative_direction_changes_the_order():
    ranks = bi.rank_columns(watermelon(), "good", directions={"colour": "negative"})
    notes = bi.impute(watermelon(), bi.WBIIG("good", negative=["colour"])).notes
    assert [note.split(":")[0] for note in notes if "of the pass" in note] == list(ranks.index)
    assert ranks.index[0] != "colour"


@pytest.mark.parametrize("settings", [{"bins": 1}, {"smoothing": 0}, {"dependence": "tan"}, {"fill": "mode"}])
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        bi.WBIIG(**settings)
