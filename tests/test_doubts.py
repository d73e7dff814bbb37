"""Values that read two ways are refused with a remedy that works; values that read one way go through."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

import bayesimpute as bi
from bayesimpute.table import Table

N = 300


def impute(data, **options):
    return bi.impute(data, "linear", m=4, seed=0, progress=False, **options)


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def beside(values):
    return pd.DataFrame({"v": values, "z": np.random.default_rng(1).normal(size=len(values))})


def planted(values, *codes, rows=20):
    values = pd.Series(values).astype(
        float if pd.Series(values).dtype.kind == "i" else pd.Series(values).dtype
    )
    for k, code in enumerate(codes):
        values.iloc[k * rows : (k + 1) * rows] = code
    return values


def remedies(data):
    """The settings that the refusal suggests, as a user would paste them."""
    with pytest.raises(ValueError, match="Column 'v'") as refusal:
        Table.from_frame(data)
    return [eval(text, {"bi": bi}) for text in re.findall(r"columns=(\{.*?\)\})", str(refusal.value))]


def days(r):
    return (pd.Timestamp("2019-01-01") + pd.to_timedelta(r.integers(0, 900, N), "D")).as_unit("s")


CODED = {
    "measurement": (lambda r: r.normal(size=N), [-999], 60),
    "just one": (lambda r: r.normal(120, 15, N).round(), [999], 1),
    "most rows": (lambda r: r.normal(size=N), [-99], 250),
    "at both ends": (lambda r: r.normal(size=N), [-9999, 9999], 10),
    "single precision": (lambda r: r.normal(25, 4, N).astype("float32"), [99.9], 9),
    "age": (lambda r: r.integers(18, 81, N), [99], 15),
    "among the ages": (lambda r: r.integers(18, 104, N), [99], 60),
    "among the incomes": (lambda r: r.lognormal(9, 1, N).round(), [9999], 30),
    "yes or no": (lambda r: r.integers(0, 2, N), [9], 2),
    "five points": (lambda r: r.integers(1, 6, N), [9], 1),
    "two reasons": (lambda r: r.integers(1, 6, N), [8, 9], 6),
    "eleven points": (lambda r: r.integers(0, 11, N), [77, 88, 99], 4),
    "minus one in a count": (lambda r: r.poisson(3, N), [-1], 20),
    "minus one in a weight": (lambda r: r.gamma(2, 9, N), [-1], 2),
    "minus one in a scale": (lambda r: r.integers(1, 5, N), [-1], 20),
    "does not apply": (lambda r: r.integers(7, 22, N), [-2], 12),
    "negative reasons": (lambda r: r.integers(0, 20, N), [-3, -2, -1], 8),
    "long": (lambda r: r.lognormal(10, 0.6, N).round(), [9999998, 9999999], 3),
    "a sensor's own": (lambda r: r.normal(60, 9, N), [-200], 20),
    "a fill value": (lambda r: r.normal(size=N), [9.96921e36], 20),
    "the least integer": (lambda r: r.normal(300, 50, N).round(), [-32768], 2),
    "three places": (lambda r: r.normal(1, 0.2, N).round(3), [999.999], 2),
    "below a typing error": (lambda r: np.append(r.integers(18, 81, N), 1975), [999], 6),
    "dates": (days, [pd.Timestamp("1900-01-01"), pd.Timestamp("9999-12-31")], 3),
    **{
        word: (lambda r: r.choice(["yes", "no"], N), [word], 20)
        for word in ["N/A", "NA", "?", ".", "nan", "Missing", "unknown", "Don’t know", "9. Refused", "-99"]
        + ["99", "-1", "[Not Available]", "not_applicable", "(Missing)", "Unknown or Not Reported", "k.A."]
        + ["Not specified", "Legitimate skip", "NIU (not in universe)", "Respondent refused", "Weiß nicht"]
    },
    "codes as text": (lambda r: r.choice(list("1234"), N), ["99"], 20),
}


@pytest.mark.parametrize("case", CODED)
def test_suspected_codes_are_refused_until_declared(case, rng):
    make, codes, rows = CODED[case]
    data = beside(planted(make(rng), *codes, rows=rows))
    as_gaps, as_values = remedies(data)
    assert Table.from_frame(data, as_gaps).gaps_of("v")[: rows * len(codes)].all()
    assert Table.from_frame(data, as_gaps).n_cells == data.v.isin(data.v[: rows * len(codes)]).sum()
    assert Table.from_frame(data, as_values).n_cells == 0


PLAIN = {
    "an age of 99": lambda r: planted(r.integers(18, 86, N), 99, rows=1),
    "the very old": lambda r: r.normal(85, 6, N).round().clip(max=99),
    "oxygen": lambda r: r.choice([94, 95, 96, 97, 98, 99], N, p=[0.02, 0.05, 0.13, 0.3, 0.3, 0.2]),
    "refunds": lambda r: planted(-r.lognormal(6, 1, N).round(), -999, rows=2),
    "prices": lambda r: r.choice([9, 19, 49, 99, 199, 499, 999], N),
    "a few prices": lambda r: r.choice([29, 49, 99], N),
    "censored at a year": lambda r: planted(r.integers(1, 60, N), 365, rows=200),
    "no wage": lambda r: planted(r.normal(3e4, 1e3, N), 0),
    "loans": lambda r: r.choice(["approved", "declined"], N),
    "a drug": lambda r: r.choice(["Given", "Not given"], N),
    "tumours": lambda r: r.choice(["Complete response", "Partial response", "No response"], N),
    "bus routes": lambda r: r.choice(["A", "12", "99"], N),
    "doses": lambda r: r.choice([1, 2, 4, 8], N),
    "a count that skips 7": lambda r: np.repeat(
        [0, 1, 2, 3, 4, 5, 6, 8, 9], [35, 80, 75, 57, 28, 11, 11, 2, 1]
    ),
    "a count that skips 8": lambda r: np.repeat(
        [0, 1, 2, 3, 4, 5, 6, 7, 9], [57, 80, 70, 40, 19, 12, 10, 11, 1]
    ),
    "siblings": lambda r: np.repeat([0, 1, 2, 3, 4, 5, 8], [200, 60, 10, 9, 9, 5, 7]),
    "cylinders": lambda r: r.choice([3, 4, 5, 6, 8], N),
    "days a week": lambda r: r.choice([0, 1, 2, 3, 7], N),
    "nine points": lambda r: r.integers(1, 10, N),
    "a change": lambda r: r.integers(-1, 2, N),
    "no middle": lambda r: r.choice([-2, -1, 1, 2], N),
    "temperatures": lambda r: planted(r.normal(9, 3, N).round().clip(0), 0, -1, rows=1),
    "a long tail": lambda r: planted(r.geometric(0.5, N).clip(max=6), 9, rows=1),
    "a constant year": lambda r: planted(np.full(N, 2020), np.nan, rows=200),
    "one site": lambda r: planted(["Leeds"] * N, None),
    "countries": lambda r: r.choice(["NA", "ZA", "DK", "BW"], N),
    "elements": lambda r: r.choice(["Na", "Cl", "Ca", "K"], N),
    "a test's results": lambda r: r.choice(["-", "+", "++"], N),
    "no pain": lambda r: r.choice(["None", "Mild", "Severe"], N),
    "genotypes": lambda r: r.choice(["AA", "Aa", "aa"], N),
    "a flag": lambda r: r.choice(["Y", ""], N),
    "born in 1970": lambda r: pd.Timestamp("1970-01-01") + pd.to_timedelta(np.arange(N) * 20, "D"),
}


@pytest.mark.parametrize("case", PLAIN)
def test_values_with_one_reading_go_through(case, rng):
    data = beside(PLAIN[case](rng))
    assert (Table.from_frame(data).gaps_of("v") == data.v.isna()).all()


def test_declared_code_gives_the_slope_of_the_clean_table(rng):
    clean = beside(rng.normal(size=N)).eval("y = v + z").mask(rng.random((N, 3)) < [0.3, 0, 0])
    coded = clean.fillna(-999)
    assert impute(coded, columns=remedies(coded)[0])[0].equals(impute(clean)[0])


def test_declaring_one_code_does_not_hide_another(rng):
    data = beside(planted(rng.normal(size=N), -999, -998))
    with pytest.raises(ValueError, match=re.escape("missing=[-999, -998]")):
        impute(data, columns={"v": bi.Column(missing=[-999])})


def test_every_doubtful_column_is_named_at_once(rng):
    data = pd.DataFrame({f"q{j}": planted(rng.integers(1, 6, N), 99) for j in range(12)})
    with pytest.raises(ValueError) as refusal:
        impute(data)
    assert all(repr(name) in str(refusal.value) for name in data)


@pytest.mark.parametrize(
    ("tick", "dtype"),
    [(1, float), (1, "Int64"), ("Y", object), ("Yes", "string"), ("x", "category"), (True, "boolean")]
    + [(True, object), ("Asthma", None)],
)
def test_tick_box(tick, dtype, rng):
    ticked = rng.random(N) < 0.2
    data = beside(pd.Series([tick if on else None for on in ticked], dtype=dtype))
    data.loc[:20, "z"] = np.nan
    unticked, constant = remedies(data)
    result = impute(data, columns=unticked)
    assert ((result[0].v == tick) == ticked).all() and result[0].v.notna().all()
    assert (result.impute_new(data[~ticked][:3])[0].v != tick).all()
    assert (impute(data, columns=constant)[0].v == tick).all()


def test_tick_box_whose_one_is_labelled(rng, tmp_path):
    ticked = rng.random(N) < 0.7
    labels = {"v": {0: "No", 1: "Smoker"}}
    write = pytest.importorskip("pyreadstat").write_dta
    write(beside(np.where(ticked, 1, np.nan)), str(tmp_path / "a.dta"), variable_value_labels=labels)
    data = bi.read(tmp_path / "a.dta")
    assert impute(data, columns=remedies(data)[0])[0].v.tolist() == np.where(ticked, "Smoker", "No").tolist()


def test_lone_gap_word_is_refused_once_it_could_be_drawn(rng):
    data = beside(planted(rng.choice(["a", "b"], 500), "unknown", rows=1))
    assert Table.from_frame(data).fields[0].n_levels == 3
    data.loc[9, "v"] = None
    assert Table.from_frame(data, remedies(data)[0]).n_cells == 2


def test_empty_text_is_a_gap(rng):
    gapped = beside(planted(rng.choice(["a", "b", "c"], N), None, None))
    typed = gapped.assign(v=planted(gapped.v, "", " "))
    assert impute(typed)[0].equals(impute(gapped)[0])
    assert "" in set(impute(typed, columns={"v": bi.Column(real=[""])})[0].v)


def test_levels_spelt_two_ways(rng):
    data = beside(rng.choice(["Male", "male ", "Female"], N))
    assert Table.from_frame(data, remedies(data)[0]).fields[0].n_levels == 3


@pytest.mark.parametrize(("stray", "mark"), [("N/A", "."), ("<0.5", "."), ("1,5", ","), (None, ".")])
def test_measurements_held_as_text(stray, mark, rng):
    numbers = rng.gamma(9, size=N).round(2)
    data = beside(planted([str(number).replace(".", mark) for number in numbers], stray))
    with pytest.raises(ValueError) as refusal:
        impute(data)
    converted = eval(
        re.search(r"pd\.to_numeric.*'coerce'\)", str(refusal.value))[0], {"pd": pd, "data": data}
    )
    assert converted[20:].tolist() == numbers[20:].tolist()


def test_codes_are_refused_wherever_a_table_is_modelled(rng):
    data = beside(planted(rng.normal(size=N), -999))
    for call in (bi.missingness, bi.little_test, bi.BayesImputer().fit):
        with pytest.raises(ValueError, match="-999"):
            call(data)
    with pytest.raises(ValueError, match="new rows, column 'v' holds -999"):
        impute(data[20:]).impute_new({"v": -999, "z": None})


SERIALS = {
    "record": lambda r: np.arange(1, N + 1),
    "Unnamed: 0": lambda r: np.arange(N, 0, -1.0),
    "shuffled": lambda r: r.permutation(N) + 5000,
    "filtered": lambda r: np.sort(r.choice(2 * N, N, replace=False)),
    "PatientNo": lambda r: np.sort(r.choice(10**7, N, replace=False)),
    "SEQN": lambda r: r.choice(10**7, N, replace=False),
    "entered twice": lambda r: np.r_[np.arange(N - 1), 17],
    "two hospitals": lambda r: np.r_[10_001 : 10_001 + N // 2, 20_001 : 20_001 + N // 2],
    "subject_id": lambda r: np.arange(N) // 3,
    "account": lambda r: 10**18 + r.integers(0, 50, N),
}


@pytest.mark.parametrize("name", SERIALS)
def test_serial_numbers_never_predict(name, rng):
    data = beside(planted(np.sort(rng.normal(size=N)), np.nan))
    assert impute(data.assign(**{name: SERIALS[name](rng)}))[0].v.equals(impute(data)[0].v)


def test_times_and_sorted_measurements_are_no_serial_numbers(rng):
    data = pd.DataFrame({"year": np.arange(1950, 2020), "day": np.arange(70), "v": np.arange(1951, 2021)})
    data["income"] = np.sort(rng.lognormal(10, 1, 70).round())
    assert not Table.from_frame(data).carried
    assert not Table.from_frame(beside(np.arange(N)), {"v": bi.Column(kind="continuous")}).carried


def test_new_rows_may_lack_columns(rng):
    data = (
        beside(rng.normal(size=N)).eval("y = v + z").assign(g=pd.Categorical(rng.choice(["a", "b"], N)), k=7)
    )
    result, rows = impute(data), data[["z"]][:5]
    new = result.impute_new(rows)
    blank = rows.assign(v=np.nan, y=np.nan, g=None, k=np.nan)
    assert new.point().equals(result.impute_new(blank).point()) and new[0].notna().all(axis=None)
    assert [note.split(":")[0] for note in new.notes] == ["v", "y", "g", "k"]
    with pytest.raises(ValueError, match="lack the column 'v', but have 'V'"):
        result.impute_new(data.rename(columns={"v": "V"}))
    with pytest.raises(ValueError, match="none of the fitted columns"):
        result.impute_new({"other": 1})


@pytest.mark.parametrize("kind", ["imputer", "polars", "credal", "classic"])
def test_fitted_estimators_hold_nothing_carried(kind, rng):
    secrets = [f"secret-{k:04}" for k in range(N)]
    data = beside(planted(rng.normal(size=N), np.nan)).assign(name=secrets, tag=pd.Categorical(secrets))
    data.index, labels = pd.Index(secrets), rng.integers(0, 2, N)
    if kind == "polars":
        data = pytest.importorskip("polars").from_pandas(data)
    if kind == "credal":
        with pytest.warns(UserWarning, match="leaves out"):
            fitted = bi.CredalClassifier(imputer="linear", m=4, random_state=0).fit(data, labels)
        assert len(fitted.predict(data)) == N
    else:
        fitted = (
            bi.classic.EMImputer() if kind == "classic" else bi.BayesImputer("linear", m=4, random_state=0)
        )
        assert list(fitted.fit(data).transform(data)["name"]) == secrets
    assert b"secret" not in pickle.dumps(fitted)


def test_a_level_that_merges_unknown_with_an_answer_is_a_category():
    data = pd.DataFrame({"savings": ["little", "much", "unknown_or_no_account", None] * 10})
    assert Table.from_frame(data).fields[0].n_levels == 3
