"""Results that a release saved still show what it showed. Each folder's make.py says how they came."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved_records import by_column, dtypes, parameters

import bayesimpute as bi

FOLDER = Path(__file__).parent / "saved"
CASES = sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/*.nc"))
NO_NEW_ROWS = {"traced": "does not know the model", "function": "your own function"}


@pytest.fixture(params=CASES)
def case(request):
    if request.param.endswith("polars"):
        pytest.importorskip("polars")
    return FOLDER / request.param


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    @cache
    def load(path, again):
        if again:
            load(path, False).save(path := tmp_path_factory.mktemp("saved") / path.name)
        return bi.load(path)

    return load


@pytest.fixture(params=["as released", "saved again"])
def result(case, opened, request):
    return opened(case.with_suffix(".nc"), request.param == "saved again")


@pytest.fixture
def shown(case):
    return json.loads(case.with_suffix(".json").read_text())


def assert_same(table, expected, tolerance=1e-8):
    found = by_column(table)
    for name, values in expected.items():
        near = [pytest.approx(x, rel=tolerance) if isinstance(x, float) else x for x in values]
        assert found[name] == near, name


def test_every_model_is_among_the_cases():
    models = {"auto", "linear", "mixture", "naive_bayes", "sequential", "biig", "wbiig", "traced"}
    assert models <= {Path(name).name for name in CASES}


def test_tables_cells_and_notes_are_unchanged(result, shown):
    assert list(dtypes(result[0]).items()) == list(shown["dtypes"].items())
    for table, expected in zip(result, shown["tables"], strict=True):
        assert_same(table, expected)
    assert_same(result.point(), shown["point"])
    assert_same(result.cells(), shown["cells"])
    assert_same(result.diagnostics(), shown["diagnostics"], 1e-6)
    assert result.notes == shown["notes"]


def test_parameters_keep_their_labels_and_draws(result, shown):
    found = parameters(result)
    assert found.keys() == shown["parameters"].keys()
    for name, expected in shown["parameters"].items():
        assert found[name]["labels"] == expected["labels"], name
        for measure in ("mean", "sd"):
            assert found[name][measure] == pytest.approx(expected[measure], rel=1e-6, abs=1e-9), name


def test_the_tables_pool(result, shown):
    summary = result.pool(shown["formula"], redraw=False).summary()
    assert_same(summary, {name: shown["pooled"][name] for name in ("index", "estimate")}, 1e-4)


def distance(found, expected, sds):
    """How many standard deviations of their difference lie between two fills."""
    if isinstance(expected, str):
        kind = pd.Timedelta if expected.startswith("P") else pd.Timestamp
        return abs(kind(found) - kind(expected)) / pd.Timedelta(
            seconds=np.hypot(*(pd.Timedelta(sd).total_seconds() for sd in sds))
        )
    return abs(found - expected) / max(np.hypot(*sds), 1e-9)


def test_new_rows_are_filled_much_as_they_were(case, result, shown):
    """A refit has other draws and may have other priors, so fills are judged against both fits' spreads."""
    if case.name in NO_NEW_ROWS:
        with pytest.raises(ValueError, match=NO_NEW_ROWS[case.name]):
            result.impute_new(result.table.frame)
        return
    filled = result.impute_new(pd.read_parquet(f"{case}_new.parquet"))
    assert not any(None in column for table in filled for column in by_column(table).values())
    found, expected = by_column(filled.cells()), shown["new_cells"]
    assert (found["row"], found["column"]) == (expected["row"], expected["column"])
    distances, agreements = [], []
    for new, own, old, sd, chance in zip(
        found["estimate"],
        found["sd"],
        expected["estimate"],
        expected["sd"],
        expected["probability"],
        strict=True,
    ):
        if sd is not None:
            distances.append(distance(new, old, (own, sd)))
        elif chance > 0.8:
            agreements.append(new == old)
    assert np.median(distances) < 1
    assert agreements.count(False) <= 1
