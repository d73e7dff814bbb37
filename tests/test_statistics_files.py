"""SPSS, Stata, SAS and Parquet files keep their meaning from read to write."""

import decimal
import shutil
import subprocess

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bayesimpute as bi
from bayesimpute.files import write

readstat = pytest.importorskip("pyreadstat")
pytestmark = pytest.mark.filterwarnings("ignore:In .*:UserWarning", "ignore:R cannot learn")
LABELS = {
    "died": {0: "alive", 1: "dead"},
    "trend": {-1: "worse", 0: "same", 5: "better", 7: "cured"},
    "pain": {0: "none", 4: "worst"},
}
QUICK = {"m": 2, "seed": 1, "progress": False, "model": "linear"}


def store(path, columns, **options):
    writer = {".dta": readstat.write_dta, ".sav": readstat.write_sav, ".xpt": readstat.write_xport}
    writer[path.suffix](pd.DataFrame(columns), str(path), **options)
    return path


def stored(path):
    return getattr(readstat, f"read_{path.suffix[1:]}")(str(path), disable_datetime_conversion=True)


def rewritten(table, path):
    write(table, [table], path, "long")
    return stored(path)


@pytest.fixture(params=[".dta", ".sav"])
def source(request, tmp_path):
    rng = np.random.default_rng(0)
    columns = {
        "x": rng.normal(size=60),
        "died": rng.choice([0, 1, np.nan], 60),
        "trend": rng.choice([-1, 0, 5, np.nan], 60),
        "pain": np.arange(60.0) % 5,
    }
    captions = {"died": "Died in follow-up", "x": "Größe"}
    return store(
        tmp_path / f"a{request.param}", columns, variable_value_labels=LABELS, column_labels=captions
    )


@pytest.mark.parametrize("suffix", [".dta", ".sav"])
def test_codes_and_labels_survive_the_whole_way(source, tmp_path, suffix):
    data = bi.read(source)
    data[data.x > -1.5].assign(z=lambda d: d.x**2).to_parquet(tmp_path / "a.parquet")
    bi.impute(bi.read(tmp_path / "a.parquet"), **QUICK).save(tmp_path / "a.nc")
    result, out = bi.load(tmp_path / "a.nc"), tmp_path / f"b{suffix}"
    for tables in (result, result.impute_new(data.assign(z=1.0))):
        tables.write(out)
        frame, meta = stored(out)
        assert meta.variable_value_labels == LABELS
        assert meta.column_names_to_labels["died"] == "Died in follow-up"
        assert meta.column_names_to_labels["x"] == "Größe"
    pd.testing.assert_frame_equal(frame.iloc[:60, 2:6], stored(source)[0], check_dtype=False)


def test_a_written_parquet_file_keeps_the_codes(source, tmp_path):
    data = bi.read(source)
    write(data, [data, data], tmp_path / "b.parquet")
    back = bi.read(tmp_path / "b.parquet").iloc[:, 2:]
    assert rewritten(back, tmp_path / "c.dta")[1].variable_value_labels == LABELS


EDITS = {
    "renamed level": (
        lambda s: s.cat.rename_categories({"same": "level"}),
        {1: "worse", 2: "level", 3: "better"},
    ),
    "new order": (
        lambda s: s.cat.reorder_categories(["better", "same", "worse"], ordered=True),
        {1: "better", 2: "same", 3: "worse"},
    ),
    "same order": (lambda s: s.cat.as_ordered(), LABELS["trend"]),
    "new reference": (lambda s: s.cat.reorder_categories(["same", "worse", "better"]), LABELS["trend"]),
    "swapped": (lambda s: s.cat.rename_categories({"worse": "better", "better": "worse"}), LABELS["trend"]),
    "added level": (lambda s: s.cat.add_categories("gone").fillna("gone"), LABELS["trend"] | {8: "gone"}),
    "text": (lambda s: s.astype(object), LABELS["trend"]),
    "numbers": (lambda s: s.cat.codes, None),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_levels_never_get_wrong_labels(source, tmp_path, edit):
    change, labels = EDITS[edit]
    data, out = bi.read(source), tmp_path / f"b{source.suffix}"
    data["trend"] = change(data.trend)
    assert rewritten(data, out)[1].variable_value_labels.get("trend") == labels
    back = bi.read(out).trend
    if data.trend.dtype == "category":
        pd.testing.assert_series_equal(back, data.trend)
    assert back.dropna().tolist() == data.trend.dropna().tolist()


@pytest.mark.parametrize(
    "recode", [lambda s: 4 - s, lambda s: s + 1, lambda s: s / 4, lambda s: s.clip(0, 2)]
)
def test_a_recoded_scale_loses_its_labels(source, tmp_path, recode):
    data = bi.read(source)
    assert (
        "pain"
        not in rewritten(data.assign(pain=recode(data.pain)), tmp_path / "b.sav")[1].variable_value_labels
    )


def test_renamed_and_sorted_columns_keep_their_codes(source, tmp_path):
    data = bi.read(source)
    labels = rewritten(data.rename(columns=str.upper), tmp_path / "b.dta")[1].variable_value_labels
    assert labels == {name.upper(): value for name, value in LABELS.items()}
    assert rewritten(data.sort_values("pain"), tmp_path / "b.dta")[1].variable_value_labels == LABELS


@pytest.mark.parametrize(
    ("codes", "labels", "numeric"),
    [
        ([1, 2, 3], {1: "low", 3: "high"}, True),
        ([1, 2, 3, 4, 5], {1: "low", 3: "neither", 5: "high"}, True),
        ([0, 1, 2, -1, -2, 98], {-1: "Proxy", -2: "Refused", 98: "Don't know", 0: "none"}, True),
        ([0, 1], {0: "Original data"}, True),
        ([1, 2, 3, 4], {1: "north", 2: "south", 3: "east"}, False),
    ],
)
def test_partly_labelled_columns(tmp_path, codes, labels, numeric):
    data = bi.read(store(tmp_path / "a.sav", {"q": codes}, variable_value_labels={"q": labels}))
    assert (data.q.dtype != "category") == numeric
    frame, meta = rewritten(data, tmp_path / "b.dta")
    assert (frame.q.tolist(), meta.variable_value_labels["q"]) == (codes, labels)


def test_codes_that_are_text_or_fractions(tmp_path):
    columns = {"fam": ["Y", "N", "", "Y"], "dose": [0.5, 1, 1.5, 0.5]}
    labels = {"fam": {"Y": "yes", "N": "no", "U": "unsure"}, "dose": {0.5: "half", 1: "one", 1.5: "more"}}
    data = bi.read(store(tmp_path / "a.sav", columns, variable_value_labels=labels))
    frame, meta = rewritten(data, tmp_path / "b.sav")
    assert (frame[list(columns)].to_dict("list"), meta.variable_value_labels) == (columns, labels)
    with pytest.warns(UserWarning, match="Stata labels only whole numbers"):
        frame, meta = rewritten(data, tmp_path / "b.dta")
    assert frame.dose.tolist() == columns["dose"]
    assert meta.variable_value_labels == {"fam": {0: "no", 1: "yes"}, "dose": {1: "one"}}
    assert bi.read(tmp_path / "b.dta").dose.tolist() == data.dose.tolist()


@pytest.mark.parametrize("suffix", [".dta", ".sav", ".parquet", ".xlsx"])
def test_the_order_of_levels_comes_back(tmp_path, suffix):
    pytest.importorskip("python_calamine")
    levels = {
        "grade": ["low", "unused", "très high", "NA"],
        "dose": [20, 5, 10, 1],
        "half": [0.5, 1.0, 1.5, 2.0],
        "padded": ["10", "02", "1", "3"],
        "wordy": ["z" * 200, "b", "a" * 200, "c"],
    }
    table = pd.DataFrame(
        {name: pd.Categorical.from_codes([3, 0, -1, 2], v, True) for name, v in levels.items()}
    )
    table["arm"] = pd.Categorical(["drug", "placebo"] * 2, ["placebo", "drug"])
    table["band"] = pd.cut([1, 30, 7, 8], [0, 5, 10, 50])
    write(table, [table], tmp_path / f"a{suffix}", "long")
    expected = table.assign(band=table.band.cat.rename_categories(str))
    pd.testing.assert_frame_equal(bi.read(tmp_path / f"a{suffix}").iloc[:, 2:], expected)


def test_stata_labels_alone_give_no_order(source):
    assert not bi.read(source).trend.cat.ordered


@pytest.fixture
def births(tmp_path):
    columns = {"births": [2.0, "a", np.nan, "b", 0.0], "job": [1.0, "a", 2.0, 2.0, 1.0]}
    return store(
        tmp_path / "a.dta",
        {name: pd.Series(values, dtype=object) for name, values in columns.items()},
        missing_user_values={"births": ["a", "b"], "job": ["a"]},
        variable_value_labels={"job": {1: "clerk", 2: "cook", "a": "retired"}},
    )


def test_extended_missing_values_must_be_settled(births, tmp_path):
    with pytest.raises(ValueError, match="'births' holds .a.*'job' holds .a .'retired'.*'births:.a': 'gap'"):
        bi.read(births)
    for options in ({"declared": {"*": "gap"}}, {"missing": [".a", ".b"]}):
        assert bi.read(births, **options).isna().sum().tolist() == [3, 1]
    data = bi.read(births, declared={"births:.a": 0, ".b": "gap", "retired": "keep"})
    assert data.births.fillna(-1).tolist() == [2, 0, -1, -1, 0]
    assert data.job.tolist() == ["clerk", "retired", "cook", "cook", "clerk"]
    with pytest.raises(ValueError, match="'births' holds numbers"):
        bi.read(births, declared={"*": "keep"})
    with pytest.raises(ValueError, match="names 'birth:.a'"):
        bi.read(births, declared={"birth:.a": 0})
    meta = rewritten(bi.read(births, declared={"*": "gap"}), tmp_path / "b.dta")[1]
    assert meta.variable_value_labels["job"] == {1: "clerk", 2: "cook", "a": "retired"}


def test_declared_values_on_the_command_line(births, tmp_path, capsys):
    from bayesimpute.cli import main

    def run(*options):
        with pytest.raises(SystemExit) as stop:
            main(
                ["impute", str(births), "-o", str(tmp_path / "b.csv"), "-m", "1", "--model=linear", *options]
            )
        return stop.value.code

    assert run() == 1
    assert "--declared='births:.a=0'" in capsys.readouterr().err
    assert run("--declared=births:.a=7", "--declared=job:.a=keep", "--declared=*=gap") == 0
    assert bi.read(tmp_path / "b.csv").loc[1, ["births", "job"]].tolist() == [7, "retired"]


def test_special_missing_values_of_a_transport_file(tmp_path):
    path = store(tmp_path / "a.xpt", {"s": ["ab", "c", "d"], "x": [1.0, np.nan, np.nan]})
    before, _, after = path.read_bytes().rpartition(b"." + bytes(7))
    path.write_bytes(before + b"N" + bytes(7) + after)
    with pytest.raises(ValueError, match="'x' holds .n"):
        bi.read(path)
    assert bi.read(path, declared={".N": 0}).x.fillna(-1).tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    ("label", "by_design", "refused"),
    [("Refused", False, False), ("MISSING", False, False), (None, False, False), ("Don't know", True, False)]
    + [
        ("MISSING", True, True),
        (None, True, True),
        ("Not applicable", False, True),
        ("No partner", False, True),
    ],
)
def test_user_missing_values(tmp_path, label, by_design, refused):
    alive = np.arange(90) % 2
    day = np.where(alive if by_design else np.arange(90) % 3 == 0, 9.0, 1 + np.arange(90) % 7)
    labels = {"day": {9: label}} if label else {}
    columns = {"alive": alive, "day": day}
    path = store(tmp_path / "a.sav", columns, variable_value_labels=labels, missing_ranges={"day": [9]})
    if refused:
        with pytest.raises(ValueError, match="'day' holds 9.*'day:9': 'keep'"):
            bi.read(path)
    assert (bi.read(path, declared={"day:9": "gap"} if refused else None).day.isna() == (day == 9)).all()
    assert (bi.read(path, declared={9: "keep"}).day == day).all()


def test_a_code_that_only_one_group_has(tmp_path):
    alive = np.arange(90) % 3 > 0
    columns = {
        "alive": alive * 1.0,
        "day": np.where(alive & (np.arange(90) % 4 > 0), 9.0, 1 + np.arange(90) % 7),
    }
    with pytest.raises(ValueError, match="'day' holds 9 .in 45 of the 60 rows where alive is 1"):
        bi.read(store(tmp_path / "a.sav", columns, missing_ranges={"day": [9]}))


def test_a_gap_is_filled_only_where_it_applies(tmp_path):
    male = np.arange(40) % 2
    births = pd.Series(np.arange(40.0) % 5, dtype=object).mask(male == 1, "a").mask(np.arange(40) == 2)
    path = store(tmp_path / "a.dta", {"male": male, "births": births}, missing_user_values={"births": ["a"]})
    columns = {"births": bi.Column(only_if="male == 0", otherwise=0)}
    filled = bi.impute(bi.read(path, declared={".a": "gap"}), columns=columns, **QUICK)[0].births
    assert filled.notna().all() and (filled[male == 1] == 0).all()


STATA_DATES = {
    "%tdDD/NN/CCYY": (21989, "2020-03-15"),
    "%-td": (-1, "1959-12-31"),
    "%dD_m_Y": (21989, "2020-03-15"),
    "%tcDDmonCCYY_HH:MM": (1899887400500, "2020-03-15 10:30:00.5"),
    "%tC": (1899887427000, "2020-03-15 10:30"),
    "%tw": (3130, "2020-03-11"),
    "%tmCCYY-NN": (722, "2020-03-01"),
    "%tq": (-1, "1959-10-01"),
    "%th": (121, "2020-07-01"),
    "%ty": (2020, "2020-01-01"),
}


@pytest.mark.parametrize("form", STATA_DATES)
def test_stata_dates(tmp_path, form):
    number, date = STATA_DATES[form]
    data = bi.read(store(tmp_path / "a.dta", {"t": [float(number), np.nan]}, variable_format={"t": form}))
    assert data.t.tolist() == [pd.Timestamp(date), pd.NaT]
    frame, meta = rewritten(data, tmp_path / "b.dta")
    assert form == "%tC" or (frame.t[0], meta.original_variable_types["t"]) == (number, form)
    assert bi.read(tmp_path / "b.dta").t.tolist() == data.t.tolist()


def test_filled_months_are_months(tmp_path):
    data = bi.read(store(tmp_path / "a.dta", {"t": [722.0, np.nan]}, variable_format={"t": "%tm"}))
    write(data, [data.fillna(pd.Timestamp("2020-05-28"))], tmp_path / "b.dta", "long")
    assert stored(tmp_path / "b.dta")[0].t.tolist() == [722, 725]


@pytest.mark.parametrize(
    ("suffix", "forms", "number"),
    [
        (".sav", "ADATE10 JDATE7 SDATE10 MOYR8 QYR8 WKYR10 DATETIME20", 159764 * 86400),
        (".xpt", "DATE9. MONYY7. YYMMDDN8. WORDDATE18. E8601DA10. YYQ6. JULIAN7.", 21989),
        (".xpt", "DATETIME20. E8601DT19. DTDATE9. DATEAMPM22.", 21989 * 86400),
    ],
)
def test_spss_and_sas_dates(tmp_path, suffix, forms, number):
    formats = {f"t{j}": form for j, form in enumerate(forms.split())}
    path = store(tmp_path / f"a{suffix}", dict.fromkeys(formats, [float(number)]), variable_format=formats)
    assert set(bi.read(path).iloc[0]) == {pd.Timestamp("2020-03-15")}


@pytest.mark.parametrize(
    ("name", "form", "hour"),
    [
        ("a.sav", "TIME8", 3600),
        ("a.sav", "DTIME11", 3600),
        ("a.xpt", "HHMM5.", 3600),
        ("a.dta", "%tcHH:MM", 36e5),
    ],
)
@pytest.mark.parametrize("suffix", [".dta", ".sav", ".csv", ".xlsx", ".parquet"])
def test_durations(tmp_path, name, form, hour, suffix):
    hours = [2.5, 26, 49.25, -1.5]
    data = bi.read(store(tmp_path / name, {"stay": np.multiply(hours, hour)}, variable_format={"stay": form}))
    write(data, [data], tmp_path / f"b{suffix}", "long")
    for table in (data, bi.read(tmp_path / f"b{suffix}")):
        assert (table.stay / pd.Timedelta("1h")).tolist() == hours


@pytest.mark.parametrize("kind", [pa.int64(), pa.uint64(), pa.decimal128(20, 0)])
@pytest.mark.parametrize("suffix", [".dta", ".sav", ".csv", ".xlsx", ".parquet"])
def test_long_identifiers(tmp_path, kind, suffix):
    accounts = [10**18 + k for k in (1, 1, 2, 3)]
    cells = map(decimal.Decimal, accounts) if pa.types.is_decimal(kind) else accounts
    pq.write_table(pa.table({"account": pa.array([*cells, None], kind)}), tmp_path / "a.parquet")
    data = bi.read(tmp_path / "a.parquet")
    for table in (data, data.astype("category")):
        write(table, [table], tmp_path / f"b{suffix}", "mice" if suffix == ".csv" else "long")
        assert [int(cell) for cell in bi.read(tmp_path / f"b{suffix}").account.dropna()[:4]] == accounts


@pytest.mark.parametrize("layout", ["long", "mice", "stata"])
@pytest.mark.parametrize("dtype", ["boolean", object, "category", "bool[pyarrow]"])
def test_truths_have_one_spelling(tmp_path, layout, dtype):
    table = pd.DataFrame({"b": pd.array([True, None, False], "boolean")})
    write(table.astype(dtype), [table.fillna(True).astype(dtype)], tmp_path / "a.csv", layout)
    assert set(pd.read_csv(tmp_path / "a.csv", dtype=str).b.dropna()) == {"TRUE", "FALSE"}


def test_write_gives_r_the_order_of_levels(tmp_path):
    levels = ["low", '"); stop("x', "back\\slash", "sep=é", "01"]
    table = pd.DataFrame({"my grade": pd.Categorical([*levels, None], levels, True), "x": np.arange(6.0)})
    with pytest.warns(UserWarning, match="R cannot learn the order") as caught:
        write(table, [table.fillna("low")], tmp_path / "a.csv", "mice")
    code = str(caught[0].message).split("\n", 1)[1]
    assert r'levels = c("low", "\U{22}); stop(\U{22}x", "back\U{5c}slash", "sep\U{3d}\U{e9}", "01")' in code
    if not (rscript := shutil.which("Rscript")):
        return
    (tmp_path / "a.R").write_text(f"{code}\ncat(as.integer(mice::complete(imp)$my.grade))")
    done = subprocess.run([rscript, tmp_path / "a.R"], capture_output=True, text=True)
    if "no package called" not in done.stderr:
        assert done.stdout == "1 2 3 4 5 1", done.stderr
