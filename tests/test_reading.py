import datetime
import gzip
import io
import json
import sys
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesimpute as bi


@pytest.fixture(autouse=True)
def unexpected_notes_are_errors():
    with warnings.catch_warnings(action="error", category=UserWarning):
        yield


def clean(rows=30):
    i = np.arange(rows)
    return pd.DataFrame(
        {
            "id": [f"{n:05d}" for n in i * 7],
            "site": np.array(["Zürich", "None", "Nîmes"])[i % 3],
            "weight": np.where(i % 7 == 3, np.nan, 60.25 + i * 1.5),
            "cost": 1000 + 37 * i,
            "seen": pd.Timestamp("2024-01-03") + pd.to_timedelta(5 * i, unit="D"),
            "alive": i % 2 == 0,
        }
    )


def same(read, expected):
    pd.testing.assert_frame_equal(read, expected, check_dtype=False, check_exact=True)
    assert [dtype.kind for dtype in read.dtypes] == [dtype.kind for dtype in expected.dtypes]


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return bi.read(tmp_path / name, **options)

    return read


def csv(table, **options):
    return table.to_csv(index=False, **{"lineterminator": "\n", **options})


SPELLINGS = {
    "plain": lambda t: csv(t),
    "tabs": lambda t: csv(t, sep="\t"),
    "bars": lambda t: csv(t, sep="|"),
    "decimal comma": lambda t: csv(t, sep=";", decimal=","),
    "quoted decimal comma": lambda t: csv(t, decimal=","),
    "thousands commas": lambda t: csv(t.assign(cost=t.cost.map("{:,}".format))),
    "thousands points": lambda t: csv(
        t.assign(cost=t.cost.map("{:,}".format).str.replace(",", ".")), sep=";", decimal=","
    ),
    "thousands spaces": lambda t: csv(t.assign(cost=t.cost.map("{:,}".format).str.replace(",", "\xa0"))),
    "windows lines": lambda t: csv(t, lineterminator="\r\n"),
    "old mac lines": lambda t: csv(t, lineterminator="\r"),
    "byte-order mark": lambda t: csv(t).encode("utf-8-sig"),
    "utf-16": lambda t: csv(t, sep="\t").encode("utf-16"),
    "all quoted": lambda t: csv(t, quoting=1),
    "spaces": lambda t: csv(t).replace(",", " , "),
    "trailing separators": lambda t: csv(t).replace("\n", ",\n") + ",,,,,,\n\n",
    "separator line": lambda t: "sep=;\n" + csv(t, sep=";"),
    "decomposed accent": lambda t: csv(t).replace("ü", "u\u0308", 1),
    **{f"gap {gap}": lambda t, gap=gap: csv(t, na_rep=gap) for gap in ("NA", "N/A", "n/a", ".", " ", "#N/A")},
    **{
        f"date {form}": lambda t, form=form: csv(t, date_format=form)
        for form in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%d%b%Y", "%B %d, %Y")
    },
    "date and clock": lambda t: csv(t, date_format="%m/%d/%Y %I:%M %p"),
}


# The header is sought in the first 200 rows.
@pytest.mark.parametrize("rows", [30, 250])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_give_the_clean_table(read, spelling, rows):
    same(read(SPELLINGS[spelling](clean(rows))), clean(rows))


def insert(text, line, extra):
    lines = text.splitlines()
    return "\n".join([*lines[:line], extra, *lines[line:]])


CLUTTER = {
    "title": (lambda s: "Trial export,,,,,\n,,,,,\n" + s, "Row 3 was taken as the header"),
    "details": (lambda s: "Exported,2024-01-01\nRows,30\n" + s, "Row 3 was taken as the header"),
    "group names": (lambda s: "Who,,Measured,Billed,When,\n" + s, "Row 2 was taken as the header"),
    "units": (lambda s: insert(s, 1, ",,kg,EUR,,"), "Rows 1 to 2 were taken as the header"),
    "empty row": (lambda s: insert(s, 5, ",,,,,"), "Empty rows"),
    "total": (lambda s: s + f"Total,,,{pd.read_csv(io.StringIO(s)).cost.sum()},,\n", "summary of the rows"),
    "footnote": (lambda s: s + "\nCollected by the registry\n", "notes below"),
    "windows-1252": (lambda s: s.encode("cp1252"), "read as cp1252"),
}


@pytest.mark.parametrize("rows", [30, 250])
@pytest.mark.parametrize("clutter", CLUTTER)
def test_clutter_is_left_out_and_reported(read, clutter, rows):
    change, message = CLUTTER[clutter]
    with pytest.warns(UserWarning, match=message):
        same(read(change(csv(clean(rows)))), clean(rows))


def test_cases_that_resemble_clutter_are_kept(read):
    table = read("kind,a,b,c\ntotal,1,2,3\npartial,2,3,4\nNA,NA,NA,NA\ntotal,3,4,5\npartial,,,\n")
    assert table.shape == (5, 4)
    assert list(read("country,2019,2020\nPeru,1.5,2\nChad,2.5,3\n")) == ["country", "2019", "2020"]
    assert len(read("a,b\n" + "1.5,2.5\n" * 300 + "NA,NA\n1.5,2.5\n\n")) == 302
    assert read("x\n1\n\n3\n").x.isna().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "more than one column is called 'a'"),
        ("1.5,2\n3.5,4\n", r"names=\["),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells"),
        ("a,b\n" + "1,x\n" * 300 + '2,"y\n3,z\n', "quotation mark in row 302"),
        ("a;b\n1.234;x\n2.500;y\n", "column 'a'.*decimal="),
        ("a\tb\n1,234\tx\n2,500\ty\n", "column 'a'.*decimal="),
        ('a,b\n1.5,"7,2"\n2.5,"2,3"\n', "column 'b'.*decimal points"),
        ("a,b\n01/02/2024,1\n03/04/2024,2\n", "column 'a'.*dayfirst="),
        ("a,b\n13/02/2024,1\n02/14/2024,2\n", "some with the day first"),
        ("a,b\n2024-01-05,1\n2024-02-31,2\n2024-03-01,3\n", "'2024-02-31' .first in row 3"),
    ],
)
def test_what_is_unclear_is_refused(read, content, message):
    with pytest.raises(ValueError, match=f"Cannot read table.csv: .*{message}"):
        read(content)


def test_options_settle_what_is_unclear(read):
    assert read("a;b\n1.234;x\n", decimal=",").a[0] == 1234
    assert read("a;b\n1.234;x\n", decimal=".").a[0] == 1.234
    assert read("a,b\n01/02/2024,1\n", dayfirst=True).a[0].month == 2
    assert read("a,b\n01/02/2024,1\n", dayfirst=False).a[0].month == 1
    assert read("a,b\n01/02/2024,25/12/2024\n").a[0].month == 2
    assert read("1.5,2\n3.5,4\n", names=["a", "b"]).a.tolist() == [1.5, 3.5]
    assert read("x,y\n7,8\n1,2\n", skip=1).to_dict("list") == {"7": [1], "8": [2]}
    assert read("a,b\nДа,1\n".encode("cp1251"), encoding="cp1251").a[0] == "Да"
    assert read("a:b\n1:2\n", name="table.data", sep=":").b[0] == 2
    assert read("a  b\n 1   2\n3 4 \n", name="table.txt").b.tolist() == [2, 4]
    same(read(gzip.compress(csv(clean()).encode()), name="table.csv.gz"), clean())


@pytest.mark.parametrize("row", [0, 140, 299])
def test_a_stray_word_is_named_wherever_it_is(read, row):
    table = clean(300).astype({"weight": object})
    table.loc[row, "weight"] = "refused"
    with pytest.raises(ValueError, match=f"column 'weight' .*'refused' .first in row {row + 2}"):
        read(csv(table))
    assert np.isnan(read(csv(table), missing=["refused"]).weight[row])
    assert read(csv(table), text=["weight"]).weight[row] == "refused"


def test_levels_that_mix_numbers_and_words_stay_text(read):
    with pytest.warns(UserWarning, match=r"'3\+'"):
        assert read("children,x\n0,1\n1,2\n2,3\n3+,4\n").children.tolist() == ["0", "1", "2", "3+"]


def test_identifiers_keep_every_digit(read):
    late = read("zip,x\n" + "90210,1\n" * 3000 + "02134,1\n")
    assert late.zip.iloc[-1] == "02134"
    codes = read("icd,sort,item\n008.45,12-34-5678,(1)\n250.10,40-47-1984,(2)\n")
    assert codes.iloc[0].tolist() == ["008.45", "12-34-5678", "(1)"]
    names = [f"P{i}" for i in range(1500)]
    assert read("id,x\n" + ",1\n".join([*names, ""])).id.tolist() == names
    assert read("id,x\n9007199254740993,1\n,2\n").id[0] == 9007199254740993
    assert read("id,x\n123456789012345678901,1\n5,2\n").id[0] == "123456789012345678901"


def test_missing_codes_are_kept_until_named(read):
    table = clean().fillna({"weight": -999})
    same(read(csv(table)), table)
    same(read(csv(table), missing=[-999]), clean())
    assert read("age,x\n40,1\n72,1\n95,1\n99,1\n").age.max() == 99


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1.5,#DIV/0!\n2,3\n", "spreadsheet errors"),
        ("seen,x\n25/12/19,1\n", "two-digit years"),
        ("date,x\n45322,1\n", "counts of days"),
    ],
)
def test_doubts_are_reported(read, content, message):
    with pytest.warns(UserWarning, match=message):
        read(content)


def test_times_signs_and_row_labels(read):
    table = read(
        ',at,took,change\nr1,2024-03-31T01:00+01:00,1:30:00,−1.5\nr2,2024-03-31T03:00+02:00,,"(2.5)"\n'
    )
    assert table.index.tolist() == ["r1", "r2"]
    assert table["at"].diff().iloc[1] == pd.Timedelta("1h")
    assert table.took.iloc[0] == pd.Timedelta("90min")
    assert table.change.tolist() == [-1.5, -2.5]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20), st.booleans())
def test_floats_are_read_exactly(tmp_path_factory, values, comma):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    table = pd.DataFrame({"x": values, "y": 0.5})
    table.to_csv(path, index=False, **({"sep": ";", "decimal": ","} if comma else {}))
    with warnings.catch_warnings(action="ignore"):
        assert bi.read(path).x.tolist() == values


def test_the_table_can_be_edited(read):
    table = read(csv(clean(250)))
    for name in table:
        table.loc[0, name] = table.loc[1, name]
    assert table.loc[0].equals(table.loc[1])


def test_workbook(tmp_path):
    pytest.importorskip("python_calamine")
    path = tmp_path / "book.XLSX"
    with pd.ExcelWriter(path, engine="xlsxwriter") as book:
        pd.DataFrame({"Read me": ["Made up"]}).to_excel(book, sheet_name="notes", index=False)
        clean().to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"].write(0, 0, "A title")
        pd.DataFrame({"arm": "", "x": [1.234, 2.345]}).to_excel(book, sheet_name="merged", index=False)
        book.sheets["merged"].merge_range(1, 0, 2, 0, "placebo")
        book.sheets["merged"].hide()
    with pytest.warns(UserWarning, match="Sheet 'data' was read"):
        same(bi.read(path), clean())
    assert bi.read(path, sheet=2).to_dict("list") == {"arm": ["placebo"] * 2, "x": [1.234, 2.345]}
    with pytest.raises(ValueError, match="sheets are 'notes', 'data'"):
        bi.read(path, sheet="Data")


def test_open_document(tmp_path):
    pytest.importorskip("python_calamine")
    cells = ['"string" office:string-value="x"', '"float" office:value="1.5"']
    rows = "".join(
        f"<table:table-row><table:table-cell office:value-type={c}/></table:table-row>" for c in cells
    )
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f'<table:table table:name="data">{rows}</table:table>')
    assert bi.read(tmp_path / "a.ods").to_dict("list") == {"x": [1.5]}


def test_value_labels_and_declared_codes(tmp_path):
    readstat = pytest.importorskip("pyreadstat")
    stored = pd.DataFrame(
        {
            "grade": [3.0, 1, 9, 2, 1],
            "twice": [1.0, 2, 3, 1, 2],
            "pain": [0.0, 3, 4, 6, 10],
            "flag": ["Y", "", "Y", "", ""],
            "town": ["Ayr", "", "Ely", "Ayr", "Ely"],
            "day": [datetime.date(2024, 1, n) for n in range(1, 6)],
        }
    )
    readstat.write_sav(
        stored,
        str(tmp_path / "a.sav"),
        variable_value_labels={
            "grade": {1: "low", 2: "middle", 3: "high", 9: "refused"},
            "twice": {1: "other", 2: "other"},
            "pain": {0: "none", 10: "worst"},
        },
        missing_ranges={"grade": [9]},
        variable_measure={"grade": "ordinal"},
    )
    table = bi.read(tmp_path / "a.sav")
    assert table.grade.dtype == pd.CategoricalDtype(["low", "middle", "high"], ordered=True)
    assert table.grade.cat.codes.tolist() == [2, 0, -1, 1, 0]
    assert list(table.twice.cat.categories) == ["other (1)", "other (2)", "3"]
    assert table.isna().sum().tolist() == [1, 0, 0, 0, 1, 0]
    assert table.day.dtype.kind == "M"


def test_parquet_keeps_its_types(tmp_path):
    table = clean().astype({"site": "category", "cost": "Int64"})
    table.to_parquet(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(bi.read(tmp_path / "a.parquet"), table)


@pytest.mark.parametrize("name", ["a.xlsx", "a.sav", "a.dta", "a.sas7bdat", "a.xpt", "a.parquet", "a.docx"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    pytest.importorskip("pyreadstat")
    with pytest.raises(ValueError, match=f"Cannot read {name}"):
        read("a,b\n1,2\n" * 20, name=name)


def test_a_missing_reader_names_the_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(ImportError, match=r"bayesimpute\[files\]"):
        read("x", name="a.sav")


def test_files_from_other_programs(shared):
    warnings.simplefilter("ignore", UserWarning)
    # Each of these holds one blank string, which is a gap here.
    blanks = {"sample_missing.sav": {"mychar": 1}, "hadley.sas7bdat": {"gender": 1}}
    for name, expected in json.loads((shared / "files" / "expected.json").read_text()).items():
        options = {"sheet": "arts", "footer": 4} if name == "deaths.xlsx" else {"declared": {"*": "gap"}}
        table = bi.read(shared / "files" / name, **options)
        gaps = table.isna().sum()
        assert list(table.shape) == expected["shape"], name
        assert gaps[gaps > 0].to_dict() == expected["missing_by_column"] | blanks.get(name, {}), name
