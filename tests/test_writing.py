import numpy as np
import pandas as pd
import pytest

import bayesimpute as bi
from bayesimpute.files import write

pytestmark = pytest.mark.filterwarnings("ignore:In .*:UserWarning", "ignore:R cannot learn")
FORMATS = [".csv", ".tsv", ".parquet", ".xlsx", ".dta", ".sav"]


@pytest.fixture
def original():
    return pd.DataFrame(
        {
            "id": ["007", "008", "009", "010"],
            "x": [0.1 + 0.2, np.nan, 1e-9, 4.0],
            "count": pd.array([1, 2, None, 4], dtype="Int64"),
            "grade": pd.Categorical(["low", None, "high", "low"], ["low", "high"], ordered=True),
            "town": ["Zürich", 'a "b", c', None, "Zürich"],
            "day": pd.to_datetime(["2024-01-31", None, "2024-03-01", "1999-12-31"]),
        }
    )


def completed(original, m=2):
    return [original.fillna(original.iloc[(0, 3)[k % 2]].to_dict()) for k in range(m)]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("layout", "keys"),
    [("long", ["imputation", "row"]), ("stata", ["_mj", "_mi"]), ("spss", ["Imputation_", "Case_"])],
)
@pytest.mark.filterwarnings("ignore:Some column names")
def test_every_format_gives_back_the_tables(tmp_path, original, suffix, layout, keys):
    pytest.importorskip("pyreadstat")
    tables = completed(original)
    write(original, tables, tmp_path / f"out{suffix}", layout)
    back = bi.read(tmp_path / f"out{suffix}")
    expected = pd.concat(tables if layout == "long" else [original, *tables], ignore_index=True)
    if (suffix, layout) != (".sav", "stata"):
        assert list(back) == [*keys, *original]
    assert back.iloc[:, 0].tolist() == [k for k in range(layout == "long", 3) for _ in range(4)]
    assert back.iloc[:, 1].tolist() == [1, 2, 3, 4] * (len(expected) // 4)
    for name in original:
        assert back[name].isna().tolist() == expected[name].isna().tolist()
        values = expected[name].dropna().tolist()
        # A workbook holds 16 significant digits.
        exact = (suffix, name) != (".xlsx", "x")
        assert back[name].dropna().tolist() == (values if exact else pytest.approx(values, rel=1e-15))


@pytest.mark.parametrize("suffix", FORMATS)
def test_dates_in_every_unit(tmp_path, suffix):
    pytest.importorskip("pyreadstat")
    days = pd.to_datetime(["1955-05-17", "2024-01-31"])
    times = {"day": days, "time": days + pd.Timedelta("10:20:30")}
    table = pd.DataFrame(
        {k + unit: v.as_unit(unit) for k, v in times.items() for unit in ("s", "ms", "us", "ns")}
    )
    write(table, [table], tmp_path / f"out{suffix}", "long")
    assert bi.read(tmp_path / f"out{suffix}").iloc[:, 2:].to_dict("list") == table.to_dict("list")


def test_mice_layout_spells_gaps_as_r_does(tmp_path, original):
    write(original, completed(original), tmp_path / "out.csv", "mice")
    raw = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert list(raw)[:2] == [".imp", ".id"]
    assert ((raw.iloc[:4, 2:] == "NA") == original.isna()).all(axis=None)
    assert not raw.iloc[4:].isin(["", "NA"]).any(axis=None)
    with pytest.raises(ValueError, match="'town' has a level 'NA'"):
        write(original.assign(town="NA"), [original], tmp_path / "out.csv", "mice")


def test_text_never_becomes_a_formula_or_link(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    table = pd.DataFrame({"=1+1": ["=SUM(A1:A2)", "{=A1}", "mailto:nobody", "0012"]})
    write(table, [table], tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["C"]
    assert [cell.value for cell in cells] == ["=1+1", *table["=1+1"]]
    assert all(cell.data_type == "s" and cell.hyperlink is None for cell in cells)
    with pytest.warns(UserWarning, match="looks like a formula"):
        write(table, [table], tmp_path / "out.csv")


@pytest.mark.parametrize("suffix", [".dta", ".sav"])
def test_names_and_levels_follow_the_other_programs_rules(tmp_path, suffix):
    readstat = pytest.importorskip("pyreadstat")
    table = pd.DataFrame({"wt (kg)": [1.0, 2, 3], "wt_kg": 2.0, 7: 3.0, "with": 4.0, "sex": ["f", "m", "f"]})
    with pytest.warns(UserWarning, match="wt .kg. -> wt_kg_2"):
        write(table, [table], tmp_path / f"out{suffix}")
    back, meta = getattr(readstat, f"read_{suffix[1:]}")(str(tmp_path / f"out{suffix}"))
    assert list(back)[2:] == ["wt_kg_2", "wt_kg", "v_7", "v_with", "sex"]
    assert meta.column_labels[2] == "wt (kg)"
    assert meta.variable_value_labels["sex"] == {0: "f", 1: "m"}


def test_the_index_is_kept_and_no_column_is_overwritten(tmp_path):
    table = pd.DataFrame({"row": [5, 6], "imputation": [7, 8]}, index=pd.Index(["p", "p"], name="patient"))
    write(table, [table], tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").to_dict("list") == {
        "imputation_": [1, 1],
        "row_": [1, 2],
        "patient": ["p", "p"],
        "row": [5, 6],
        "imputation": [7, 8],
    }


def test_a_failure_leaves_the_earlier_file(tmp_path, original):
    class Failing(list):
        def __getitem__(self, k):
            if k:
                raise OSError("disk full")
            return original

    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(OSError, match="disk full"):
        write(original, Failing([original] * 2), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("name", "layout", "m", "message"),
    [
        ("out.doc", None, 1, "extensions"),
        ("out.csv", "wide", 1, "layout must be"),
        ("out.xlsx", None, 300_000, "Excel sheet holds"),
        ("absent/out.csv", None, 1, "folder does not exist"),
    ],
)
def test_refusals_write_nothing(tmp_path, original, name, layout, m, message):
    with pytest.raises((ValueError, OSError), match=message):
        write(original, [original] * m, tmp_path / name, layout)
    assert not list(tmp_path.iterdir())
