"""Text files and workbooks give every case and every value, or a refusal whose remedies work."""

import datetime

import pandas as pd
import pytest

import bayesimpute as bi

pytestmark = pytest.mark.filterwarnings("ignore:In .*:UserWarning")
BODY = "".join(f"P{k},{'mf'[k % 2]},{k * 1.5},{k % 7}\n" for k in range(30))
TABLE = "id,sex,a,b\n" + BODY
SCORES = "".join(f"{20 + k},{k % 5 + 1}\n" for k in range(20))


@pytest.fixture(params=[".csv", ".xlsx"])
def read(request, tmp_path):
    """Reads lines of text, from a text file or from a workbook with the same cells."""

    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_text(content, encoding="utf-8")
        if request.param == ".xlsx":
            pytest.importorskip("python_calamine")
            plain = {"dtype": str, "keep_default_na": False, "skip_blank_lines": False}
            cells = pd.read_csv(path, names=range(8), **plain)
            path = path.with_suffix(".xlsx")
            settings = {"engine": "xlsxwriter", "engine_kwargs": {"options": {"strings_to_numbers": True}}}
            cells.to_excel(path, header=False, index=False, **settings)
        return bi.read(path, **options)

    return read


@pytest.fixture
def read_text(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return bi.read(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    ("tail", "rows"),
    [
        (",,,\nP30,m,,\nP31,f,,\n", 32),
        ("\nP30,,,\n", 31),
        ("\n,m,,\n,f,,\n,f,3,\n", 33),
        ("P30,x,,\nlate entry,,,\n", 32),
        ("Total,,652.5,85\n", 30),
        ("Total,,652.5,85\nMean,,21.75,2.83\n\nSource: the registry,,,\n", 30),
        ("\nAll values were checked twice,,,\nby the registry,,,\n", 30),
        ("* measured at home,,,\n", 30),
        ("id,sex,a,b\n" + BODY, 60),
    ],
)
def test_last_rows_with_one_reading(read, tail, rows):
    assert len(read(TABLE + tail)) == rows


@pytest.mark.parametrize(
    "tail",
    ["Total,,3,2\n", "Average,,3,2\n", ",,652.5,85\n", "Summe,,652.5,85\n", "\nConfidential,,,\n"]
    + ["withdrew before the visit,,,\n", "\nExported,2024-01-01,,\n"],
)
def test_last_rows_with_two_readings(read, tail):
    with pytest.raises(ValueError, match="row 3[23] .*footer=1.*footer=0"):
        read(TABLE + tail)
    assert len(read(TABLE + tail, footer=1)) == 30
    assert len(read(TABLE + tail, footer=0)) == 31


def test_names_after_an_empty_row_are_cases(read):
    rows = "name,sex,a,b\n" + "Ann Lee,f,1.5,2\nBo Chan,m,2.5,3\n" * 5
    assert len(read(rows + ",,,\nMary Ann Jones,f,,\n")) == 11
    with pytest.raises(ValueError, match="'Maria da silva'.*footer=0"):
        read(rows + ",,,\nMaria da silva,,,\n")
    assert read(rows + ",,,\nMaria da silva,,,\n", footer=0).name[10] == "Maria da silva"


@pytest.mark.parametrize("rows", ["A,1\nA,2\nA Total,3\nB,4\nB,5\nB Total,9\nC,1\n", "Total,10\nA,3\nB,7\n"])
def test_totals_among_the_cases(read, rows):
    with pytest.raises(ValueError, match=r"Total.*is the total of other rows.*text=\['site'\]"):
        read("site,x\n" + rows)
    assert len(read("site,x\n" + rows, text=["site"])) == rows.count("\n")


@pytest.mark.parametrize("last", ["SD", "Max", "average"])
def test_levels_named_like_statistics(read, last):
    assert len(read(f"kind,x\nsubtotal,1\ntotal,2\npartial,9\ntotal,4\n{last},3\n")) == 5


@pytest.mark.parametrize("names", ["place,2019", "place,0-14", "place,2020-01-01", "Q1,Q2"])
def test_names_that_look_like_values(read, names):
    assert list(read(f"{names}\nA1,1.5\nB2,2.5\n")) == names.split(",")


def test_a_case_with_every_cell_blank(read):
    assert len(read("x,y\n1.5,\n,\n,2.5\n3.5,4\n")) == 4
    assert len(read("id,y\n1,\n,\n2,2.5\n3,4\n")) == 3


def test_a_first_case_of_words_is_no_header(read):
    table = read("id,sex,a,b\nP99,f,refused,unknown\n" + BODY, missing=["refused", "unknown"])
    assert len(table) == 31
    with pytest.raises(ValueError, match="'not weighed'"):
        read("id,sex,a,b\nP99,f,not weighed,see notes\n" + BODY)
    assert read(",x\na,1.5\nb,2.5\n").x.to_dict() == {"a": 1.5, "b": 2.5}


@pytest.mark.parametrize(
    "content",
    [
        "Ann,1950,2010\nBo,1961,2015\nCy,1944,1999\n",
        "P1,34,170\nP2,41,165\nP3,29,180\n",
        "1,2,3\n4,5,6\n7,8,9\n",
        "m,yes\nf,no\nm,yes\nf,yes\n",
    ]
    + ["P1,m,\nP2,f,1.5\nP3,m,2.5\n"],
)
def test_a_file_with_no_header(read, content):
    with pytest.raises(ValueError, match=r"names=\[.*skip=0"):
        read(content)
    names = list("abc")[: content.split()[0].count(",") + 1]
    assert len(read(content, names=names)) == len(read(content, skip=0)) + 1 == content.count("\n")


@pytest.mark.parametrize(
    "rows",
    [
        'How old are you?,1. Rate us\n"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"\n',
        "How old are you?,How satisfied are you?\n",
        "years,(1 to 5)\n",
    ],
)
def test_further_rows_of_a_header(read, rows):
    table = read("Q1,Q2\n" + rows + SCORES)
    assert table.to_dict("list") == {"Q1": list(range(20, 40)), "Q2": [1, 2, 3, 4, 5] * 4}


def test_two_rows_of_a_survey_in_words(read):
    rows = "".join(f"R_{k},{'Yes' if k % 2 else 'No'},Anonymous\n" for k in range(20))
    assert read("ResponseId,Q1,Status\nResponse ID,Do you smoke,Response Type\n" + rows).shape == (20, 3)


def test_a_second_row_with_two_readings(read):
    content = "Q1,Q2\nAge at entry,Satisfaction\n" + SCORES
    with pytest.raises(ValueError, match="row 2 .*header=2.*header=1"):
        read(content)
    assert read(content, header=2).Q1.sum() == 590
    assert len(read(content, header=1, missing=["Age at entry", "Satisfaction"])) == 21


def test_a_second_row_of_single_words_above_levels(read):
    content = "Q1,Q2\nGender,Region\n" + "Male,North\nFemale,South\n" * 10
    with pytest.raises(ValueError, match="row 2 .*header=2.*header=1"):
        read(content)
    assert set(read(content, header=2).Q1) == {"Male", "Female"}


def test_names_that_span_columns(read):
    rows = "".join(f"{100 + k},{'Yes' if k % 2 else 'No'},{'Tea' * (k % 2)},Milk,{k}\n" for k in range(9))
    table = read("Respondent ID,Smoke?,Drinks,,Age\n,Response,Tea,Milk,Open-Ended Response\n" + rows)
    assert list(table) == ["Respondent ID", "Smoke?", "Drinks - Tea", "Drinks - Milk", "Age"]
    assert len(table) == 9
    for head in ("id,Pre,,Post,\n,a,b,a,b\n", ",Pre,,Post,\nid,a,b,a,b\n"):
        table = read(head + "1,2,3,4,5\n2,3,4,5,6\n3,1,1,1,1\n")
        assert list(table) == ["id", "Pre - a", "Pre - b", "Post - a", "Post - b"]
        assert len(table) == 3


def test_redcap_repeats_a_name(read):
    table = read("Record ID,Age,Complete?,Pain,Complete?\n1,40,Complete,3,Incomplete\n2,50,Complete,,\n")
    assert table.shape == (2, 5)


@pytest.mark.parametrize("codes", [["ZA", "BW"], ["EU", "AS", "SA"], ["EMEA", "APAC"], ["K", "CL"], ["US"]])
def test_na_among_codes(read, codes):
    content = "code,x\n" + "".join(f"{code},{k}\n" for k, code in enumerate([*codes, "NA"] * 3))
    with pytest.raises(ValueError, match=r"'code'.*text=\['code'\].*missing=\['NA'\]"):
        read(content)
    assert (read(content, text=["code"]).code == "NA").sum() == 3
    assert read(content, missing=["NA"]).code.isna().sum() == 3


@pytest.mark.parametrize("codes", [["M", "F"], ["YES", "NO"], ["AA", "AG"], ["Peru", "Chad"], ["NY", "TX"]])
def test_na_that_is_a_gap(read, codes):
    x = "NA" if "NY" in codes else 3
    assert read(f"code,x\n{codes[0]},1\nNA,2\n{codes[1]},{x}\n").code.isna().tolist() == [False, True, False]


@pytest.mark.parametrize(
    "answers",
    [["1", "2", "10", "1,2", "1,10"], ["1", "2", "3", "3,1"], ["1,2", "2,4"], ["101", "205", "101,205"]],
)
def test_answers_that_could_be_numbers(read, answers):
    content = "age,q5\n" + "".join(f'{20 + k},"{answer}"\n' for k, answer in enumerate(answers))
    with pytest.raises(ValueError, match=r"'q5'.*text=\['q5'\].*decimal="):
        read(content)
    assert read(content, text=["q5"]).q5.tolist() == answers
    assert read(content, decimal=",").q5.tolist() == [float(a.replace(",", ".")) for a in answers]


@pytest.mark.parametrize("several", ["1;2", "1|2", "1 2", "1, 2", "1,2,3"])
def test_answers_that_cannot_be_numbers(read, several):
    table = read(f'price,q5\n1.234,1\n2.345,"{several}"\n3.456,2\n4.567,3\n')
    assert table.q5.tolist() == ["1", several, "2", "3"]
    assert table.price[0] == 1.234


def test_answers_beside_decimal_commas(read_text):
    content = "w;half;q\n70,25;1,5;1\n71,5;2;1,3\n68;2,5;3\n69;5;2,3\n"
    with pytest.raises(ValueError, match="'q'"):
        read_text(content)
    assert read_text(content, text=["q"]).half.tolist() == [1.5, 2, 2.5, 5]


def test_words_among_few_measurements(read):
    with pytest.raises(ValueError, match="'crp' holds numbers, but also '<0.5'"):
        read("id,crp\n1,1.5\n2,<0.5\n3,2.25\n4,7.5\n")


def test_two_digit_years(read):
    content = "born,x\n25/12/50,1\n29/02/04,2\n"
    with pytest.raises(ValueError, match="'born'.*first_year="):
        read(content)
    assert read(content, first_year=1920).born.dt.year.tolist() == [1950, 2004]
    assert read(content, first_year=1900).born.dt.year.tolist() == [1950, 1904]
    assert read("seen,x\n25/12/98,1\n14/02/04,2\n").seen.dt.year.tolist() == [1998, 2004]
    with pytest.raises(ValueError, match="'seen'.*year may come first"):
        read("seen,x\n" + "".join(f"23-05-{day},1\n" for day in range(10, 22)))


def test_short_rows(read_text):
    content = TABLE + "P30,1.5,2\n"
    with pytest.raises(ValueError, match="row 32 .'P30'.*ragged=True"):
        read_text(content)
    assert read_text(content, ragged=True).a[30] == 2
    assert read_text(TABLE + "P30,m\nP31,f,2.5\nP32,m\n").b.isna().sum() == 3
    with pytest.raises(ValueError, match="ragged=True"):
        read_text("a b c\n1 2 3\n" + "4   6\n" * 3, "table.txt")


def test_a_cell_more_than_the_header(read_text):
    assert read_text('"a","b"\n"1",5,6\n"2",7,8\n').b.tolist() == [6, 8]
    content = "id,weight\n1,70,5\n2,80,2\n"
    with pytest.raises(ValueError, match=r"names=\[...\] and skip=1"):
        read_text(content)
    assert read_text(content, names=["id", "kg", "tenths"], skip=1).kg.tolist() == [70, 80]


def test_durations_as_text(read):
    table = read("took,x\n26:00:00,1\n-1:30:00,2\n-1 days +22:00:00,3\n2 days 01:15:00,4\n")
    assert (table.took / pd.Timedelta("1h")).tolist() == [26, -1.5, -2, 49.25]


@pytest.mark.parametrize("keys", ['".imp",".id"', '"",".imp",".id"'])
def test_a_stack_from_r_keeps_its_rows(read_text, keys):
    rows = [f"{k},{i},{'NA' if (k, i) == (0, 2) else i / 2}" for k in range(3) for i in range(1, 5)]
    labelled = (f'"{n}",{row}' if keys.startswith('""') else row for n, row in enumerate(rows, 1))
    table = read_text("\n".join([f'{keys},"x"', *labelled]))
    assert list(table) == [".imp", ".id", "x"]
    assert table[".imp"].tolist() == [0] * 4 + [1] * 4 + [2] * 4


def workbook(path, sheets, hidden=()):
    pytest.importorskip("python_calamine")
    with pd.ExcelWriter(path, engine="xlsxwriter") as book:
        for name, table in sheets.items():
            pd.DataFrame(table).to_excel(book, sheet_name=name, index=False)
            if name in hidden:
                book.sheets[name].hide()
            else:
                book.sheets[name].activate()
    return path


def test_which_sheet_holds_the_cases(tmp_path):
    def rows(n):
        return {"x": range(n), "y": 1.5}

    path = tmp_path / "a.xlsx"
    assert len(bi.read(workbook(path, {"old": rows(90), "now": rows(5)}, ["old"]))) == 5
    assert len(bi.read(path, sheet="old")) == 90
    assert len(bi.read(workbook(path, {"Code book": rows(90), "Sheet2": rows(5)}))) == 5
    for sheets, hidden in [
        ({"a": rows(90), "b": rows(1)}, []),
        ({"a": {"Hello": ["all"]}, "b": rows(9)}, ["b"]),
        ({"a": {"statistic": ["mean", "sd"], "x": [2.5, 1.5]}, "b": rows(90)}, ["b"]),
        ({"Patient info": rows(90), "b": rows(6)}, []),
    ]:
        with pytest.raises(ValueError, match="', 'b' may each hold.*sheet="):
            bi.read(workbook(path, sheets, hidden))


def test_long_identifiers_in_a_workbook(tmp_path):
    accounts = [10**18 + k for k in range(3)]
    path = workbook(tmp_path / "a.xlsx", {"a": {"account": map(str, accounts), "x": range(3)}})
    assert bi.read(path).account.tolist() == accounts
    path = workbook(path, {"a": {"account": accounts, "x": range(3)}})
    with pytest.raises(ValueError, match=r"'account'.*text=\['account'\]"):
        bi.read(path)
    assert len(bi.read(path, text=["account"])) == 3


@pytest.mark.parametrize(("form", "hours"), [("[h]:mm", [2.5, 26, 24, -1.5]), ("h:mm", [2.5, 26, 24, 49.25])])
def test_durations_in_a_workbook(tmp_path, form, hours):
    pytest.importorskip("python_calamine")
    with pytest.importorskip("xlsxwriter").Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "stay")
        sheet.write_column(1, 0, [hour / 24 for hour in hours], book.add_format({"num_format": form}))
    assert (bi.read(tmp_path / "a.xlsx").stay / datetime.timedelta(hours=1)).tolist() == hours
