"""derive, only_if, bounds and pmm, in fitted tables, best guesses and new rows."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import bayesimpute as bi
from bayesimpute import Column

BMI = "weight / (height / 100)**2"
SMOKES = {"only_if": "smoker == 'yes'", "otherwise": 0}


def impute(data, columns, model="linear", **options):
    return bi.impute(data, model, columns=columns, **({"m": 6, "seed": 1, "progress": False} | options))


def hide(data, rng, **rates):
    return data.assign(
        **{name: data[name].mask(rng.random(len(data)) < rate) for name, rate in rates.items()}
    )


def people(n=300, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 80, n)
    height = rng.normal(170, 9, n)
    smoker = rng.random(n) < 0.3
    data = pd.DataFrame({"age": age, "height": height, "weight": height - 95 + rng.normal(0, 9, n)})
    return data.assign(
        bmi=data.eval(BMI),
        smoker=pd.Categorical(np.where(smoker, "yes", "no")),
        cigarettes=np.where(smoker, 5.0 + rng.poisson(12, n), np.nan),
    ), rng


def everything(result):
    return [*result, result.point()]


def test_rules_hold_together_in_tables_guesses_and_new_rows_of_a_loaded_result(tmp_path):
    trial = bi.datasets.simulate_trial(400, 10, seed=1).data.assign(obese=np.nan)
    trial.loc[(trial.centre == "C03") | (trial.index % 7 == 0), "hospital"] = np.nan
    columns = {
        "obese": Column(derive="bmi >= 30"),
        "bmi": Column(derive=BMI),
        "cigarettes": Column(**SMOKES, bounds=(1, None), method="pmm", delta=2),
        "centre": Column(role="group"),
        "weight": Column(delta=3, delta_if="treatment == 'drug'"),
        "smoker": Column(delta=0.5),
    }
    result = impute(trial, columns, "auto")
    result.save(tmp_path / "fit.nc")
    rows = bi.datasets.simulate_trial(60, 12, seed=2).data.assign(obese=np.nan)
    rows.loc[rows.centre.isin(["C03", "C12"]), "hospital"] = np.nan
    rows.loc[:3, "age"] = np.nan
    new = bi.load(tmp_path / "fit.nc").impute_new(rows)
    pd.testing.assert_frame_equal(new[2], result.impute_new(rows)[2])
    for table in everything(result) + everything(new):
        assert table.notna().all().all()
        np.testing.assert_allclose(table.bmi, table.eval(BMI), rtol=1e-12)
        assert (table.obese == (table.bmi >= 30)).all()
        assert ((table.cigarettes == 0) == (table.smoker == "no")).all()
        assert table.groupby("centre", observed=True).hospital.nunique().max() == 1
    cells = result.cells().query("column == 'cigarettes'").set_index("row")
    never = cells.loc[trial.index[trial.smoker == "no"], ["estimate", "sd", "lower", "upper"]]
    assert (never.astype(float).abs() < 1e-12).all().all()
    assert (cells.estimate == result.point().cigarettes[cells.index]).all()


def test_a_structured_chain_survives_pickling_and_threads():
    class Pickling(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            return super().submit(function, *pickle.loads(pickle.dumps(arguments)))

    data, rng = people(120)
    data = hide(data, rng, weight=0.2, bmi=0.5, smoker=0.2).assign(site=np.arange(120) % 8)
    columns = {
        "bmi": Column(derive=BMI),
        "cigarettes": Column(**SMOKES, method="pmm", delta=1),
        "site": Column(role="group"),
    }
    with Pickling(1) as executor:
        pd.testing.assert_frame_equal(impute(data, columns, executor=executor)[3], impute(data, columns)[3])


def test_a_derived_column_does_not_feed_back():
    truth, rng = people(600)
    data = hide(truth[["age", "height", "weight"]], rng, weight=0.4)
    data["bmi"] = data.eval(BMI)
    result = impute(data, {"bmi": Column(derive=BMI)}, m=20)
    cells = result.cells().query("column == 'weight'")
    assert cells.sd.mean() == pytest.approx(9, rel=0.15)
    assert result.diagnostics().ess.min() > 30
    with pytest.raises(ValueError, match="'bmi' is derived from 'weight'"):
        impute(data, {"bmi": Column(derive=BMI), "weight": Column(predictors=["bmi"])})


def test_an_observed_derived_value_settles_a_missing_source():
    truth, rng = people()
    data = hide(truth[["age", "height", "weight", "bmi"]], rng, weight=0.2, height=0.1)
    result = impute(data, {"bmi": Column(derive=BMI)})
    known = data.height.notna()
    for table in result:
        np.testing.assert_allclose(table.weight[known], truth.weight[known], rtol=1e-6)
        np.testing.assert_allclose(table.bmi, table.eval(BMI), rtol=1e-6)
    row = result.impute_new({"age": 40, "height": 200, "weight": np.nan, "bmi": 22})
    assert row.point().weight[0] == pytest.approx(88)


def test_an_observed_total_settles_a_missing_item():
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(
        {"a": rng.integers(0, 2, 200), "b": rng.integers(0, 5, 200), "c": rng.poisson(9, 200)}
    )
    truth = truth.assign(total=truth.sum(axis=1)).astype("Int64")
    data = truth.copy()
    for k, name in enumerate(truth):
        data.loc[k::8, name] = pd.NA
    for table in everything(impute(data, {"total": Column(derive="a + b + c")})):
        pd.testing.assert_frame_equal(table, truth)


def test_draws_stay_where_a_derived_column_is_defined_and_agree_with_an_observed_class():
    rng = np.random.default_rng(0)
    x = rng.uniform(0.01, 2, 300)
    data = hide(pd.DataFrame({"x": x, "z": rng.normal(size=300), "log": np.nan, "high": x > 1.8}), rng, x=0.4)
    for table in impute(data, {"log": Column(derive="log(x)"), "high": Column(derive="x > 1.8")}):
        np.testing.assert_allclose(table.log, np.log(table.x))
        assert (table.high == (table.x > 1.8)).all()


def test_derived_labels_dates_and_odd_names():
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 600, 150), "D")
    data = pd.DataFrame({"in": start, "stay (d)": 1.0 + rng.poisson(6, 150), "x": rng.normal(size=150)})
    data = hide(data, rng, **{"stay (d)": 0.3, "x": 0.2})
    data["out"] = data["in"] + pd.to_timedelta(data["stay (d)"], "D")
    data["late"] = pd.Series(pd.NA, data.index, "boolean")
    data["sign"] = pd.Categorical([None] * 150, ["minus", "plus"])
    data["band"] = pd.Categorical([None] * 150, ["low", "mid", "high"], ordered=True)
    columns = {
        "out": Column(derive="`in` + `stay (d)`"),
        "late": Column(derive="out >= '2021-01-01'"),
        "sign": Column(derive="where(x > 0, 'plus', 'minus')"),
        "band": Column(derive="cut(x, [-99, -1, 1, 99])"),
    }
    result = impute(data, columns)
    for table in result:
        assert (table.dtypes == data.dtypes).all()
        assert ((table.out - table["in"]).dt.days == table["stay (d)"]).all()
    for table in everything(result):
        assert (table.late == (table.out >= "2021-01-01")).all()
        assert ((table.sign == "plus") == (table.x > 0)).all()
        assert (table.band.cat.codes == np.digitize(table.x, [-1, 1])).all()


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_derived_column_with_no_observed_value_predicts_in_any_units(unit):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 200))
    truth = pd.DataFrame({"a": a * unit, "b": b, "ab": np.nan, "y": a * b + rng.normal(0, 0.1, 200)})
    guess = impute(hide(truth, rng, y=0.3), {"ab": Column(derive="a * b")}).point()
    assert (guess.y - truth.y).abs().max() < 0.4


def test_carried_and_constant_columns_in_expressions():
    data, rng = people(100)
    data = hide(data[["height", "weight"]].assign(k=2.0, unit="kg"), rng, weight=0.3, k=0.2, unit=0.2)
    data = data.assign(dose=np.nan, factor=np.arange(100.0), arm=["a", "b"] * 50)
    columns = {
        "dose": Column(derive="weight * k + factor", only_if="arm == 'a' and unit == 'kg'", otherwise=0),
        "factor": Column(role="carry"),
        "arm": Column(role="carry"),
    }
    result = impute(data, columns)
    rows = data.iloc[:9, ::-1].assign(arm=list("abcabcabc"))
    for table in everything(result) + everything(result.impute_new(rows)):
        np.testing.assert_allclose(table.dose, (table.weight * 2 + table.factor) * (table.arm == "a"))
    with pytest.raises(ValueError, match="The new rows lack 'factor'"):
        result.impute_new(rows.drop(columns="factor"))
    with pytest.raises(ValueError, match="needs 'factor' in row 4"):
        impute(data.assign(factor=data.factor.mask(data.index == 4)), columns)


@pytest.mark.parametrize("zeros_recorded", [False, True])
def test_an_incomplete_condition_is_imputed_without_bias(zeros_recorded):
    truth, rng = people(3000)
    truth = truth[["age", "smoker", "cigarettes"]]
    data = hide(truth.fillna({"cigarettes": 0}) if zeros_recorded else truth, rng, smoker=0.4, cigarettes=0.3)
    result = impute(data, {"cigarettes": Column(**SMOKES)}, m=10)
    for table in everything(result):
        assert ((table.cigarettes == 0) == (table.smoker == "no")).all()
    blank = data.smoker.isna() & data.cigarettes.isna()
    share = np.mean([(table.smoker[blank] == "yes").mean() for table in result])
    true_share = (truth.smoker[blank] == "yes").mean()
    # The smokers among those rows are known only as a share of all the rows with an unknown condition.
    assert abs(share - true_share) < 3 * np.sqrt(0.21 * data.smoker.isna().sum() * 1.7) / blank.sum()
    filled = [table.cigarettes[data.cigarettes.isna() & (table.smoker == "yes")].mean() for table in result]
    assert np.mean(filled) == pytest.approx(17, abs=0.5)


def test_otherwise_may_be_a_new_level_or_out_of_bounds():
    data, rng = people()
    smokes = data.smoker == "yes"
    data["brand"] = pd.Series(rng.choice(["a", "b", "c"], 300)).where(smokes)
    data["ticked"] = pd.Series("yes", data.index).where(smokes)
    data["since"] = pd.Series(rng.uniform(1, 40, 300)).where(smokes)
    data = hide(data.drop(columns=["bmi", "cigarettes"]), rng, smoker=0.2, brand=0.3, since=0.3, ticked=0.3)
    columns = {
        "brand": Column(only_if="smoker == 'yes'", otherwise="none"),
        "ticked": Column(only_if="smoker == 'yes'", otherwise="no", real=["yes"]),
        "since": Column(only_if="brand != 'none'", otherwise=-0.1, bounds=(1, 40)),
    }
    for table in impute(data, columns):
        assert ((table.brand == "none") == (table.smoker == "no")).all()
        assert (table.ticked == table.smoker.astype(str)).all()
        assert ((table.since == -0.1) == (table.smoker == "no")).all()
        assert table.since[table.smoker == "yes"].between(1, 40).all()


def test_a_numeric_condition_keeps_its_link_with_the_gated_column():
    rng = np.random.default_rng(0)
    age = rng.uniform(10, 70, 800)
    truth = pd.DataFrame({"age": age, "pay": np.where(age >= 18, age + rng.normal(0, 4, 800), np.nan)})
    data = hide(truth, rng, age=0.3)
    result = impute(data, {"pay": Column(only_if="age >= 18", otherwise=0)})
    paid = data.age.isna() & data.pay.notna()
    assert all((table.age[paid] >= 18).all() for table in result)
    assert (result.point().age - truth.age)[paid].std() < 6


def test_observed_values_that_break_a_rule_are_kept_and_noted():
    data, _ = people(100)
    data.loc[data.index[data.smoker == "no"][:2], "cigarettes"] = 500
    data.loc[0, "bmi"] = 90
    data.loc[data.index[data.smoker == "yes"][:8], "cigarettes"] = np.nan
    result = impute(data, {"cigarettes": Column(**SMOKES), "bmi": Column(derive=BMI)})
    assert any(note.startswith("cigarettes: 2 observed values lie") for note in result.notes)
    assert any(note.startswith("bmi: 1 observed values disagree") for note in result.notes)
    assert result[0].cigarettes[data.cigarettes.isna()].max() < 50
    assert result[0].bmi[0] == 90


def test_bounds_truncate_and_do_not_clip():
    rng = np.random.default_rng(0)
    data = hide(pd.DataFrame({"x": rng.normal(size=400), "y": rng.uniform(0, 1, 400)}), rng, y=0.5)
    result = impute(data, {"y": Column(bounds=(0, 1))})
    fills = pd.concat([result.long().y, result.impute_new(data.assign(y=np.nan)).long().y])
    assert ((fills > 0) & (fills < 1)).all()


@pytest.mark.parametrize("model", ["linear", "auto"])
def test_matching_gives_observed_values_of_similar_rows(model):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    truth = pd.DataFrame({"x": x, "y": np.exp(x + rng.normal(0, 0.2, 400))})
    data = hide(truth, rng, y=0.3)
    result = impute(data, {"y": Column(method="pmm")}, model)
    new = result.impute_new(truth.assign(y=np.nan))
    assert result.long().y.isin(data.y).all() and new.long().y.isin(data.y).all()
    assert np.log(result[0].y / truth.y)[data.y.isna()].std() < 0.4


def test_matching_breaks_ties_cell_by_cell_and_carries_the_uncertainty():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"arm": ["a", "b"] * 200, "y": rng.normal(size=400) + [0, 5] * 200})
    data.loc[100:, "y"] = np.nan
    result = impute(data, {"y": Column(method="pmm")}, m=60)
    gaps = (data.arm == "a") & data.y.isna()
    assert result[0].y[gaps].nunique() > 20
    observed = data.y[data.arm == "a"].dropna()
    between = np.var([table.y[gaps].mean() for table in result], ddof=1)
    proper = observed.var() * (1 / len(observed) + 1 / gaps.sum())
    assert abs(between / proper - 1) < 3 * np.sqrt(2 / 59)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"bmi": {"derive": "wieght / 2"}}, "of column 'bmi'.*Did you mean 'weight'"),
        ({"bmi": {"derive": "open('notes.txt')"}}, "cannot call 'open'"),
        ({"bmi": {"derive": "weight.mean()"}}, "cannot call"),
        ({"bmi": {"derive": "scale(weight)"}}, "cannot call 'scale'"),
        ({"bmi": {"derive": "weight[0]"}}, "only columns, arithmetic"),
        ({"bmi": {"derive": "3"}}, "names no column"),
        ({"bmi": {"derive": "weight / height"}}, "disagrees with"),
        ({"bmi": {"derive": BMI}, "weight": {"derive": "bmi"}}, "circle"),
        ({"blank": {"derive": "1 / (age - age)"}}, "no valid value in row 0"),
        ({"blank": {"derive": "smoker"}}, "categorical dtype"),
        ({"bmi": {"derive": BMI, "delta": 1}}, "set delta on the columns it reads"),
        ({"cigarettes": {"only_if": "smoker = 'yes'", "otherwise": 0}}, "write =="),
        ({"cigarettes": {"only_if": "smoker == 'Yes'", "otherwise": 0}}, "not among the levels"),
        ({"cigarettes": {"only_if": "age", "otherwise": 0}}, "true or false"),
        ({"cigarettes": {"only_if": "age > 999", "otherwise": 0}}, "holds in no row"),
        ({"cigarettes": {"only_if": "age > 30", "otherwise": "none"}}, "cannot hold"),
        ({"cigarettes": {"only_if": "age > 30", "otherwise": np.nan}}, "every gap gets filled"),
        ({"smoker": {"only_if": "age > 30", "otherwise": "young"}}, "add_categories"),
        ({"blank": SMOKES}, "not modelled"),
        ({"age": {"role": "carry", "method": "pmm"}}, "never imputed"),
        ({"age": {"role": "carry"}, "weight": {"predictors": ["age"]}}, "not modelled"),
    ],
)
def test_rules_that_cannot_work_are_refused(columns, message):
    with pytest.raises(ValueError, match=message):
        impute(people(60)[0].assign(blank=np.nan), {name: Column(**spec) for name, spec in columns.items()})


def test_columns_with_rules_have_their_coefficients_in_arviz():
    data = bi.datasets.load("trial")[["age", "height", "weight", "bmi", "smoker", "cigarettes"]][:150]
    result = impute(data, {"bmi": Column(derive=BMI), "cigarettes": Column(**SMOKES)})
    labels = set(result.to_arviz().posterior["coefficient_of"].to_numpy())
    assert {f"{name} ~ age" for name in ("height", "weight", "smoker", "cigarettes")} <= labels


def test_a_draw_beyond_the_breaks_of_a_cut_is_drawn_again():
    x = np.random.default_rng(0).uniform(-1, 1, 200)
    data = pd.DataFrame({"x": np.where(np.arange(200) < 60, np.nan, x)})
    data["band"] = pd.Categorical([None] * 200, ["low", "high"], ordered=True)
    for table in impute(data, {"band": Column(derive="cut(x, [-1, 0, 1])")}):
        assert table.x.between(-1, 1).all()
        assert ((table.band == "high") == (table.x > 0)).all()
    with pytest.raises(ValueError, match="outside the breaks"):
        impute(data, {"band": Column(derive="cut(x, [-0.5, 0, 1])")})


@pytest.mark.parametrize("setting", [{"method": "pmm"}, {"predictors": ["z", "b"]}, {"bounds": (-9, 9)}, {}])
def test_near_copies_move_together_whatever_their_settings(setting):
    rng = np.random.default_rng(0)
    z = rng.normal(size=400)
    a = z + 0.5 * rng.normal(size=400)
    data = pd.DataFrame({"z": z, "a": a, "b": a + 1e-3 * rng.normal(size=400), "high": a > 0})
    data.loc[:99, ["a", "b"]] = np.nan
    result = impute(data, {"a": Column(**setting), "high": Column(derive="a > 0")}, m=20)
    draws = np.array([table.a[:100] for table in result])
    assert ((draws > 0) == (a[:100] > 0)).all()
    assert np.median(draws[::2].std(axis=0)) > 0.3  # within one chain; 0.5 less what the class tells
    assert any(note.code == "blocked" for note in result.notes)


@pytest.mark.parametrize("model", ["linear", "auto"])
def test_a_block_shows_the_outcome_what_is_derived_from_each_of_its_columns(model):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    w = x + 0.2 * rng.normal(size=400)
    data = pd.DataFrame({"x": x, "w": w, "v": w**2, "y": w**2 + 0.3 * rng.normal(size=400)})
    data.loc[:159, ["x", "w", "v"]] = np.nan
    result = impute(data, {"v": Column(derive="w**2")}, model, analysis="y ~ x + v", m=20)
    slope = result.pool("y ~ x + v").summary().loc["v"]
    assert any(note.code == "blocked" for note in result.notes)
    assert slope.se < 0.03 and abs(slope.estimate - 1) < 4 * slope.se


@pytest.mark.parametrize("analysis", [None, "y ~ dose + z"])
def test_a_follow_up_that_comes_to_apply_is_drawn_afresh(analysis):
    """`otherwise` is far below every dose. It must neither linger, nor narrow the next draw."""
    rng = np.random.default_rng(0)
    user, z = rng.random(600) < 0.5, rng.normal(size=600)
    dose = np.where(user, rng.normal(20, 3, 600), 0)
    data = pd.DataFrame({"z": z, "user": user * 1.0, "dose": dose, "half": dose / 2})
    data["y"] = 0.05 * dose + z + rng.normal(size=600)
    data.loc[:199, ["user", "dose", "half"]] = np.nan
    columns = {"dose": Column(only_if="user == 1", otherwise=0), "half": Column(derive="dose / 2")}
    tables = impute(data, columns, analysis=analysis, m=20)
    spreads = np.array([table.dose[:200][table.user[:200] == 1].std() for table in tables])
    assert abs(spreads.mean() - dose[200:][user[200:]].std()) < 4 * spreads.std(ddof=1) / np.sqrt(20)


@pytest.mark.parametrize("shifted", ["height", "weight"])
def test_a_delta_leaves_an_observed_derived_value_true(shifted):
    data, rng = people()
    data = hide(data[["age", "height", "weight", "bmi"]], rng, height=0.3, weight=0.3, bmi=0.3)
    for table in impute(data, {"bmi": Column(derive=BMI), shifted: Column(delta=2)}):
        np.testing.assert_allclose(table.bmi, table.eval(BMI), rtol=1e-6)


def test_notes_describe_the_equation_that_an_analysis_gives_its_outcome():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    data = pd.DataFrame(
        {"x": x, "few": rng.poisson(0.8, 300) * 1.0, "skew": np.exp(x + rng.normal(size=300))}
    )
    data = hide(data, rng, few=0.2, skew=0.2)

    def codes(name, **options):
        return {note.code for note in impute(data, {}, "auto", **options).notes if note.column == name}

    assert "few_values" in codes("few") - codes("few", analysis="few ~ x", family="poisson")
    assert "transformed" in codes("skew") - codes("skew", analysis="skew ~ x")
