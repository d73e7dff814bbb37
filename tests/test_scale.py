import os

import awkward
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import bayesimpute as bi
from bayesimpute import scale

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.filterwarnings("ignore:The chains did not settle")
QUICK = {"m": 3, "seed": 1, "sample": 100, "max_sweeps": 6, "progress": False}


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    ports = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs=ports, **settings
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def data():
    frame, rng = awkward.base(600)
    return awkward.holes(frame, rng).rename_axis("case")


def test_chains_and_analyses_on_a_cluster(client, data):
    here, there = (awkward.impute(data, max_sweeps=6, executor=executor) for executor in (None, client))
    assert_frame_equal(there.long(), here.long(), check_exact=True)
    assert_frame_equal(here.pool("y ~ x + g", executor=client).summary(), here.pool("y ~ x + g").summary())
    parent = os.getpid()
    pooled = here.pool(lambda table: ([float(os.getpid() != parent)], [[1.0]]), executor=client)
    assert pooled.summary().estimate.tolist() == [1]


def test_a_lost_worker_changes_nothing(client, data, tmp_path):
    def fragile(part):
        # The first pass draws the sample, so a second visit falls in the middle of the writing.
        if part.index[0] == 400:
            with open(tmp_path / "visits", "ab", buffering=0) as visits:
                visits.write(b".")
                if visits.tell() == 2:
                    os._exit(1)
        return part

    parts = dd.from_pandas(data, npartitions=6)
    here = scale.impute(parts, tmp_path / "here", **QUICK)
    there = scale.impute(
        parts.map_partitions(fragile, meta=parts), tmp_path / "there", executor=client, **QUICK
    )
    assert (tmp_path / "visits").stat().st_size == 3
    for left, right in zip(here, there, strict=True):
        assert_frame_equal(left.compute(), right.compute(), check_exact=True)


def test_a_parquet_folder(data, tmp_path):
    dd.from_pandas(data, npartitions=10).to_parquet(tmp_path / "in")
    scale.impute(tmp_path / "in", tmp_path / "out", **QUICK)
    result = scale.PartitionedImputations(tmp_path / "out")
    tables = [table.compute() for table in result]
    assert len(tables) == 3 and result.fit.table.n_rows == 100
    for table in tables:
        assert table.notna().all(axis=None)
        assert_frame_equal(table.mask(data.isna()), data, check_categorical=False, check_exact=True)
    assert_frame_equal(
        result.pool("y ~ x + g").summary(), bi.pooling.pool_tables(tables, "y ~ x + g").summary()
    )
    mean = result.pool(lambda table: ([table.x.mean().compute()], [[1.0]])).summary().estimate.iloc[0]
    assert mean == pytest.approx(np.mean([table.x.mean() for table in tables]))
    assert pd.read_parquet(tmp_path / "out").imputation.value_counts().tolist() == [600] * 3
    with pytest.raises(FileExistsError):
        scale.impute(tmp_path / "in", tmp_path / "out", **QUICK)


def test_partitions_share_the_draw_but_not_the_noise(tmp_path):
    rng = np.random.default_rng(0)
    block = pd.DataFrame({"x": rng.normal(size=1000), "y": np.nan})
    block.loc[:3, "y"] = rng.normal(size=4)
    parts = dd.from_pandas(pd.concat([block, block], ignore_index=True), npartitions=2)
    result = scale.impute(
        parts, tmp_path / "out", "linear", **QUICK | {"m": 12, "sample": 2000, "max_sweeps": 600}
    )
    fills = np.array([table.y.compute().to_numpy().reshape(2, -1)[:, 4:] for table in result])
    assert not (fills[:, 0] == fills[:, 1]).any()
    # Eight observed values leave the mean far less certain than the average of 996 draws around it.
    assert np.corrcoef(fills.mean(axis=2).T)[0, 1] > 0.9


def test_what_the_sample_would_miss(data, tmp_path):
    parts = [data[:300].assign(flag=0, count=np.arange(300) % 9), data[300:].assign(flag=0, count=2.0)]
    parts[1]["g"] = parts[1].g.cat.set_categories(["rare", "c", "b", "a"])
    for row, (name, value) in enumerate([("g", "rare"), ("flag", 1), ("count", -0.5), ("count", np.nan)]):
        parts[1].loc[400 + row, name] = value
    frame = dd.from_map(lambda i: parts[i], [0, 1], meta=parts[0][:0], enforce_metadata=False)
    result = scale.impute(frame, tmp_path / "out", **QUICK | {"sample": 30})
    table = result[0].compute()
    assert result.fit.table.n_rows <= 34
    assert (table.g[400], table.flag[401], table["count"][402]) == ("rare", 1, -0.5)
    assert table.notna().all(axis=None)


def test_a_failure_leaves_no_folder(data, tmp_path):
    broken = data.copy()
    broken.loc[599, "x"] = np.inf
    with pytest.raises(ValueError, match="'x' holds infinity"):
        scale.impute(dd.from_pandas(broken, npartitions=1), tmp_path / "out", **QUICK)
    assert not list(tmp_path.iterdir())


def test_a_formula_with_strata_or_an_untold_product(tmp_path):
    trial = bi.datasets.load("trial")[["time", "event", "age", "sex", "log_crp"]][:300]
    result = scale.impute(dd.from_pandas(trial, npartitions=2), tmp_path / "out", "linear", **QUICK)
    formula, tables = "Surv(time, event) ~ age + strata(sex)", [table.compute() for table in result]
    assert_frame_equal(
        result.pool(formula, redraw=False).summary(), bi.pooling.pool_tables(tables, formula).summary()
    )


def test_an_untold_product_is_refused_until_it_is_told(data, tmp_path):
    import statsmodels.formula.api as smf

    parts, formula = dd.from_pandas(data, npartitions=2), "y ~ x * g"
    plain = scale.impute(parts, tmp_path / "plain", "linear", **QUICK)
    told = scale.impute(parts, tmp_path / "told", "linear", analysis=formula, **QUICK)
    for analysis in (formula, lambda table: smf.ols(formula, table.compute()).fit()):
        with pytest.raises(ValueError, match="not told of x:g.*analysis=.*redraw=False"):
            plain.pool(analysis)
        assert plain.pool(analysis, redraw=False).untold == ("x:g",)
        assert not told.pool(analysis).notes


def test_tables_that_under_cover_say_so(data, tmp_path):
    result = scale.impute(dd.from_pandas(data, npartitions=2), tmp_path / "out", "naive_bayes", **QUICK)
    assert "under-cover" in repr(result.pool("y ~ x").summary())


@pytest.mark.parametrize("name", [None, "case"])
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(600),
        pd.Index(np.arange(600) // 2 * 7 + 1000),
        pd.Index([f"p{k:03}" for k in range(600)]),
        pd.date_range("2020-01-01", periods=600),
    ],
)
def test_the_index_is_kept(data, index, name, tmp_path):
    parts = dd.from_pandas(data.set_axis(index.rename(name)), npartitions=3)
    parts.to_parquet(tmp_path / "in")
    for k, source in enumerate([parts, tmp_path / "in"]):
        found = scale.impute(source, tmp_path / str(k), "linear", **QUICK)[1].compute()
        assert found.index.tolist() == index.tolist() and found.index.name == name
        assert list(found.columns) == list(data.columns)
