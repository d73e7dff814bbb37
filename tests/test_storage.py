import datetime
import decimal
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import awkward
import h5netcdf
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import bayesimpute as bi
from bayesimpute.storage import container


def identical(left, right):
    assert_frame_equal(left, right, check_exact=True, check_index_type=True, check_column_type=True)


@pytest.fixture(scope="module")
def result():
    return awkward.impute(awkward.TABLES["plain"](), max_sweeps=8)


@pytest.fixture
def saved(result, tmp_path):
    result.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("name", awkward.TABLES)
def test_awkward_tables_come_back_whole(name, tmp_path):
    data = awkward.TABLES[name]()
    before = awkward.impute(data, m=2, max_sweeps=4)
    before.save(tmp_path / "fit.nc")
    after = bi.load(tmp_path / "fit.nc")
    identical(after.table.frame, data)
    identical(after[1], before[1])
    np.testing.assert_array_equal(after.posterior.cells, before.posterior.cells, strict=True)
    xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf", decode_timedelta=True).load().close()
    identical(after.cells(), before.cells())
    identical(after.impute_new(data[:3])[0], before.impute_new(data[:3])[0])
    assert (after.notes, after.run, after.model) == (before.notes, before.run, before.model)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx", ".dta", ".sav"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_awkward_dtypes_can_be_written(suffix, tmp_path):
    pytest.importorskip("pyreadstat")
    for name in ("dtypes", "arrow", "times", "multi-level index", "integer labels", "carried"):
        data = awkward.TABLES[name]()
        awkward.impute(data, "linear", m=1, max_sweeps=4).write(tmp_path / f"out{suffix}", layout="stata")
        gaps = bi.read(tmp_path / f"out{suffix}").iloc[:, -data.shape[1] :].isna().to_numpy()
        assert (gaps[:60] == data.isna().to_numpy()).all(), name
        assert name == "carried" or not gaps[60:].any(), name


def test_rare_dtypes_and_labels(tmp_path):
    stamps = pd.date_range("2024-03-30", periods=3, tz="Europe/Paris", name="day")
    frame = pd.DataFrame(
        {
            "mixed": pd.Series([1, "1", None], dtype=object),
            "gaps": pd.Series([pd.NA, pd.NaT, np.nan], dtype=object),
            "things": [decimal.Decimal("1.10"), (1, b"x"), datetime.time(1, 2)],
            "text as objects": pd.Series(["a", "\0é", ""], dtype=object),
            "python text": pd.array(["a", None, "c"], dtype="string[python]"),
            "bins": pd.cut([1, 5, 9], [0, 3, 10]),
            "sparse": pd.arrays.SparseArray([0, 0, 2.5], fill_value=0),
            "large": np.array([2**64 - 1, 0, 1], "uint64"),
            "half": np.array([0.1, np.inf, np.nan], "float16"),
            "zoned": stamps.as_unit("ms"),
        }
    ).set_axis(stamps)
    frame["essay"] = pd.array(["a", None, "é" * 100_000], dtype="string")
    frame["nullable"] = pd.array([2**62 + 1, None, 0], dtype="Int64")
    frame["row"], frame["a/b"], frame["a_b"], frame[""], frame["characters_1"] = range(5)
    data = pd.concat([frame] * 10).assign(x=np.r_[np.nan, np.arange(29.0) ** 2], y=np.sin(np.arange(30)))
    data = data.astype({"bins": frame.bins.dtype})
    labelled = data[["x", "y"]].set_axis(pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]), axis=1)
    daily = data.set_axis(pd.date_range("2024-03-20", periods=30, tz="Europe/Paris"))
    for table in (labelled, daily, data):
        carried = {name: bi.Column(role="carry") for name in frame if name in table}
        bi.impute(table, "biig", m=1, columns=carried).save(tmp_path / "fit.nc")
        back = bi.load(tmp_path / "fit.nc").table.frame
        identical(back, table)
    assert list(map(type, back.gaps)) == list(map(type, data.gaps))
    with xr.open_dataset(tmp_path / "fit.nc", group="table", engine="h5netcdf") as shown:
        assert [column.long_name for column in shown.values()] == list(data)


def test_column_settings_and_a_second_save(tmp_path):
    data = awkward.TABLES["plain"]().fillna({"x": -999})
    columns = {"x": bi.Column(missing=[-999], bounds=(None, 50))}
    before = awkward.impute(data, columns=columns, max_sweeps=8, seed=2**70)
    before.save(tmp_path / "fit.nc")
    bi.load(tmp_path / "fit.nc").save(tmp_path / "fit.nc")
    after = bi.load(tmp_path / "fit.nc")
    assert (after.table.columns, after.seed) == (columns, 2**70)
    identical(after.point(), before.point())
    identical(after.diagnostics(), before.diagnostics())


def test_a_function_is_left_out_and_says_so(result, tmp_path):
    table = replace(result.table, columns={"x": bi.Column(method=lambda: None)})
    with pytest.warns(UserWarning, match="function that imputes 'x' is not saved"):
        bi.Imputations(table, result.posterior, result.model, result.run).save(tmp_path / "fit.nc")
    loaded = bi.load(tmp_path / "fit.nc")
    identical(loaded[0], result[0])
    with pytest.raises(ValueError, match="'x' was imputed by your own function"):
        loaded.table.columns["x"].method()


def test_objects_that_need_pickle_are_refused(saved):
    data = awkward.TABLES["plain"]().assign(shape=[object() for _ in range(60)])
    earlier = saved.read_bytes()
    with pytest.raises(ValueError, match="Column 'shape'.*cannot be saved"):
        awkward.impute(data, max_sweeps=4).save(saved)
    assert saved.read_bytes() == earlier


def test_cut_and_corrupted_files(saved):
    whole = saved.read_bytes()
    with h5py.File(saved) as file:
        numbers = file["table/x"].id.get_chunk_info(0).byte_offset + 100
    flipped = whole[:numbers] + bytes([whole[numbers] ^ 1]) + whole[numbers + 1 :]
    for content in (whole[:20], whole[: len(whole) // 2], whole[:-1], flipped):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="cut short or damaged"):
            bi.load(saved)


def test_foreign_and_newer_files(saved):
    with h5netcdf.File(saved, "a") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(ValueError, match="format 99.*Upgrade"):
        bi.load(saved)
    h5netcdf.File(saved, "w").close()
    with pytest.raises(ValueError, match="not one that result.save wrote"):
        bi.load(saved)
    for content in (b"", b"a,b\n1,2\n", pickle.dumps([1])):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved result"):
            bi.load(saved)
    with container.writing(saved) as group:
        group("bayesimpute").pool(["record", "Unlisted", ["dict"]], [])
    with pytest.raises(ValueError, match="damaged"):
        bi.load(saved)


def test_a_kill_during_save_leaves_the_earlier_file(result, saved):
    script = """if True:
        import sys, numpy
        from bayesimpute.storage import container

        with container.writing(sys.argv[1]) as group:
            group("pools").pool(None, [numpy.zeros(1000)])
            print("midway", flush=True)
            input()
    """
    command = [sys.executable, "-c", script, saved]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        assert writer.stdout.readline() == "midway\n"
        writer.kill()
    identical(bi.load(saved)[0], result[0])


def test_the_earliest_saved_file_opens():
    stem = Path(__file__).parent / "saved" / "format_1"
    loosely = {"check_dtype": False, "check_categorical": False, "check_column_type": False}
    assert_frame_equal(bi.load(f"{stem}.nc")[2], pd.read_parquet(f"{stem}_table.parquet"), **loosely)


def test_polars_in_polars_out(tmp_path):
    pl = pytest.importorskip("polars")
    data = pl.from_pandas(awkward.TABLES["plain"]()).with_columns(
        count=(pl.col("x") * 10).cast(pl.Int16),
        flag=pl.col("y") > 0,
        word=pl.col("g").cast(pl.String),
        grade=pl.col("g").cast(pl.String).cast(pl.Enum(["c", "b", "a"])),
        day=(pl.col("y") * 100).cast(pl.Int32).cast(pl.Date),
        nan=pl.col("y").cast(pl.Float32).fill_null(float("nan")),
    )
    result = awkward.impute(data, max_sweeps=4)
    result.save(tmp_path / "fit.nc")
    loaded = bi.load(tmp_path / "fit.nc")
    for table in (result[0], result.point(), loaded[0], loaded.impute_new(data)[0]):
        assert table.schema == data.schema
        assert not any(table.fill_nan(None).null_count().row(0))
        for column in data.fill_nan(None):
            assert table[column.name].filter(column.is_not_null()).equals(column.drop_nulls())
    assert loaded[0].equals(result[0])


def test_saving_never_replaces_a_data_file(result, tmp_path):
    data = tmp_path / "study.CSV"
    data.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match=r"result\.write"):
        result.save(data)
    assert data.read_text() == "a,b\n1,2\n"
