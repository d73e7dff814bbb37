"""The stable tier of a saved result serves other programs, and outlives the sampler's state."""

import json
import shutil
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

import bayesimpute as bi
from bayesimpute.cli import app
from bayesimpute.report import methods_paragraph

pytestmark = pytest.mark.filterwarnings("ignore:The chains did not settle")
MODELS = ["linear", "mixture", "naive_bayes", "sequential", "biig"]
RELEASED = Path(__file__).parent / "saved" / "format_1"


@cache
def people():
    rng, n = np.random.default_rng(0), 80
    x, z = rng.normal(size=(2, n))
    frame = pd.DataFrame(
        {
            "x": 50 + 10 * x,
            "z": z,
            "y": x + x * z + rng.normal(size=n),
            "visits": pd.array(rng.poisson(20, n), "Int32"),
            "site": pd.Categorical(rng.choice(["nörd", "south", "west"], n)),
            "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(400, size=n), "D"),
        },
        index=pd.Index([f"p{k}" for k in range(n)], name="person"),
    )
    return frame.mask(rng.random(frame.shape) < 0.1)


@cache
def fitted(model):
    return bi.impute(people(), model, m=3, seed=1, max_sweeps=8, progress=False)


def saved(result, folder):
    result.save(folder / "fit.nc")
    return folder / "fit.nc"


def without_state(result, folder):
    with h5py.File(path := saved(result, folder), "a") as file:
        del file["state"]
    return path


def refitted(notes):
    return sum("fitted again, with the saved table" in note for note in notes)


def test_xarray_rebuilds_the_tables_and_reads_the_rest(tmp_path):
    result = fitted("linear")
    with xr.open_datatree(saved(result, tmp_path), engine="h5netcdf", decode_times=False) as file:
        table, cells = file["table"].to_dataset().load(), file["cells"].to_dataset().load()
        assert json.loads(file.attrs["settings"])["run"]["seed"] == 1
        assert list(file["index/person"].values) == list(people().index)
        assert list(file["notes/code"].values) == [note.code for note in result.notes]
        assert list(file["traces/trace"].incomplete.values) == list(result.diagnostics().index)
        xr.testing.assert_equal(file["posterior/sigma"], result.to_arviz()["posterior"]["sigma"])
    for position, column in enumerate(table.values()):
        own = cells.isel(cell=cells.column == position, imputation=2)
        fills = own.imputed.values
        levels = column.attrs.get("levels")
        column[own.row.values] = fills if levels is None else np.array(levels)[fills.astype(int)]
    found = xr.decode_cf(table).to_dataframe().set_axis(people().index)
    assert_frame_equal(found.astype(people().dtypes), result[2], check_exact=True)
    shown, own = result.cells().query("column == 'x'"), cells.isel(cell=cells.column == 0)
    for name, measure in {"mean": "estimate", "sd": "sd", "lower": "lower", "upper": "upper"}.items():
        np.testing.assert_allclose(own[name], shown[measure].astype(float), rtol=1e-6)


def test_r_rebuilds_a_table(tmp_path):
    script = """
        if (!requireNamespace("ncdf4", quietly = TRUE)) quit(status = 3)
        file <- ncdf4::nc_open("fit.nc")
        get <- function(name) c(ncdf4::ncvar_get(file, name))
        fills <- ncdf4::ncvar_get(file, "cells/imputed")[, 3]
        table <- list()
        for (name in grep("^table/", names(file$var), value = TRUE)) {
            own <- get("cells/column") == length(table)
            levels <- ncdf4::ncatt_get(file, name, "levels")
            filled <- if (levels$hasatt) levels$value[fills[own] + 1] else fills[own]
            table[[basename(name)]] <- replace(get(name), get("cells/row")[own] + 1, filled)
        }
        write.csv(table, "table.csv", row.names = FALSE)
    """
    saved(fitted("linear"), tmp_path)
    (tmp_path / "read.R").write_text(script)
    code = subprocess.run(["Rscript", "read.R"], cwd=tmp_path).returncode if shutil.which("Rscript") else 3
    if code == 3:
        pytest.skip("R with ncdf4 is not on the path")
    found, expected = pd.read_csv(tmp_path / "table.csv"), fitted("linear")[2].reset_index(drop=True)
    found["seen"] = people().seen.min() + pd.to_timedelta(found.seen, "D")
    assert_frame_equal(found.astype(expected.dtypes), expected)


def test_nothing_large_is_stored_twice(tmp_path):
    with h5py.File(saved(result := fitted("mixture"), tmp_path)) as file:
        spare = result.posterior.cells.size - len(result) * result.table.n_cells
        assert file["bayesimpute/float64_values"].size == spare
        assert "float64_values" not in file["state"]


@pytest.mark.parametrize("model", MODELS)
def test_a_whole_state_needs_no_refit(model, tmp_path):
    result = fitted(model)
    filled = bi.load(saved(result, tmp_path)).impute_new(people()[:9])
    assert not refitted(filled.notes)
    assert_frame_equal(filled[1], result.impute_new(people()[:9])[1])


@pytest.mark.parametrize("model", MODELS)
def test_without_the_state_all_is_shown_and_new_rows_refit_once(model, tmp_path, monkeypatch):
    result, fits = fitted(model), []
    loaded = bi.load(saved(bi.load(without_state(result, tmp_path)), tmp_path))
    sample = type(result.model).sample
    monkeypatch.setattr(type(result.model), "sample", lambda *given: fits.append(1) or sample(*given))
    assert repr(loaded) == repr(result)
    assert_frame_equal(loaded.cells(), result.cells())
    assert_frame_equal(loaded.pool("y ~ x").estimates, result.pool("y ~ x").estimates)
    for group in {"posterior", "log_likelihood"} & {*(shown := result.to_arviz())}:
        for name, draws in shown[group].data_vars.items():
            xr.testing.assert_equal(loaded.to_arviz()[group][name], draws)
    assert not fits
    filled = loaded.impute_new(people()[:30])
    again = filled.impute_new(people()[:9])
    assert_frame_equal(filled[1], result.impute_new(people()[:30])[1])
    assert [note.code for note in again.notes].count("refitted") == 1 == len(fits)
    assert refitted(filled.pool("y ~ x").notes) == 1 and loaded.notes == result.notes


@pytest.mark.parametrize("model", MODELS[1:])
def test_the_methods_need_no_state(model, tmp_path):
    result = fitted(model)
    loaded = bi.load(without_state(result, tmp_path))
    assert methods_paragraph(loaded) == methods_paragraph(result)


def test_a_state_of_another_version_refits_for_every_tool(tmp_path, monkeypatch):
    result = fitted("linear")
    path, tip = saved(result, tmp_path), ("y ~ x", "x", "x", [-5, 5])
    monkeypatch.setattr(bi.ChainedEquations, "state_version", bi.ChainedEquations.state_version + 1)
    loaded = bi.load(path)
    found = bi.tipping_point(loaded, *tip)
    assert refitted(found.notes) == 1 and "another version" in repr(found)
    assert_frame_equal(found.summary(), bi.tipping_point(result, *tip).summary())
    assert refitted(loaded.pool("y ~ x * z").notes) == 1 and not refitted(loaded.pool("y ~ x").notes)
    assert_frame_equal(loaded[0], result[0])
    people().to_parquet(rows := tmp_path / "rows.parquet")
    done = CliRunner().invoke(app, ["impute", str(rows), "--fit", str(path), "-o", str(tmp_path / "a.csv")])
    assert refitted([done.output]), done.output
    old = bi.load(RELEASED / "rules.nc")
    assert refitted(old.impute_new(old.table.frame).notes) and "sigma" in old.to_arviz()["posterior"]


def swap(manifest):
    text = manifest.replace('"mean_variance"', "?").replace('"shared_variance"', '"mean_variance"')
    return text.replace("?", '"shared_variance"')


@pytest.mark.parametrize("change", [swap, lambda text: text.replace('"weight"', '"other"'), str.upper])
def test_a_changed_state_is_not_used(change, tmp_path):
    with h5py.File(path := saved(fitted("mixture"), tmp_path), "a") as file:
        text = change(file["state"].pop("manifest")[:].tobytes().decode())
        file["state/manifest"] = np.frombuffer(text.encode(), np.uint8)
    assert refitted(bi.load(path).impute_new(people()[:3]).notes)


def test_a_flipped_bit_in_the_state_spares_the_rest(tmp_path):
    with h5py.File(path := saved(fitted("linear"), tmp_path)) as file:
        at = file["state/float64_values"].id.get_chunk_info(0).byte_offset + 10
    whole = path.read_bytes()
    path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    assert_frame_equal((loaded := bi.load(path))[0], fitted("linear")[0])
    assert refitted(loaded.impute_new(people()[:3]).notes)


@pytest.mark.parametrize("model", MODELS[1:])
def test_a_state_that_the_model_does_not_build_is_not_used(model):
    result = fitted(model)
    for part in ("parameters", "fixed"):
        arrays = getattr(result.posterior, part)
        for name in [name for name, array in arrays.items() if array.size][:2]:
            lacking = {key: array for key, array in arrays.items() if key != name}
            for changed in (lacking, arrays | {name: arrays[name][..., None]}):
                posterior = replace(result.posterior, **{part: changed})
                odd = bi.Imputations(result.table, posterior, result.model, result.run)
                assert refitted(odd.impute_new(people()[:3]).notes), name


@pytest.mark.parametrize(("model", "module"), [("biig", "biig"), ("mixture", "latent_class")])
def test_large_groups_are_worked_out_from_the_state(model, module, tmp_path, monkeypatch):
    monkeypatch.setattr(f"bayesimpute.models.{module}.model.SAVED_VALUES", 0)
    group, name = ("posterior", "tables") if model == "biig" else ("log_likelihood", "observed")
    found = bi.load(saved(result := fitted(model), tmp_path)).to_arviz()
    xr.testing.assert_equal(found[group][name], result.to_arviz()[group][name])
    assert "cells" in bi.load(without_state(result, tmp_path)).to_arviz()["posterior"]


def test_format_1_gives_no_label_to_a_vector_of_another_length(tmp_path):
    shutil.copy(RELEASED / "auto.nc", path := tmp_path / "old.nc")
    with h5py.File(path, "a") as file:
        text = file.pop("manifest")[:].tobytes().decode().replace('"trees", 60', '"trees", 59')
        file["manifest"] = np.frombuffer(text.encode(), np.uint8)
    assert list(bi.load(path).to_arviz()["posterior"].data_vars) == ["cells"]
