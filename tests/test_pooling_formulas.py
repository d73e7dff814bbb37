"""Parsing formulas and building their matrices."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import RESULTS
from oracle.tables import completed, new_points
from pooling_tables import study

from bayesimpute.formula.design import Design
from bayesimpute.formula.parsing import Formula
from bayesimpute.pooling import pool_tables
from bayesimpute.pooling.contrasts import read_contrasts

TABLES = study()
TABLE = TABLES[0]


def matrix(formula, table=TABLE):
    design = Design(formula, table)
    return pd.DataFrame(design.matrix(design.encode(table)), columns=design.names)


@pytest.mark.parametrize(
    "right",
    [
        "x * z + I(z**2)",
        "g * sex + x:g",
        "g:sex",
        "0 + g + sex",
        "g / x - 1",
        "(x + z + sex)**2 - x:z",
        "np.log(z) + center(x) + standardize(z) + I(x > 0)",
        "C(school) + C(g, Treatment('b')):x",
        "C(g, Treatment(reference='c')) + C(sex, levels=['male', 'female'])",
        "bs(x, df=5) * sex + bs(z, knots=[2, 3], degree=2)",
    ],
)
def test_names_and_values_are_those_of_patsy(right):
    import patsy

    theirs = patsy.dmatrix(right, TABLE.astype({"g": object, "sex": object}), return_type="dataframe")
    ours = matrix(f"y ~ {right}")
    assert sorted(ours.columns) == sorted(theirs.columns)
    assert_allclose(ours, theirs[ours.columns], atol=1e-12)


@pytest.mark.parametrize("basis", RESULTS["bases"])
def test_bases_are_those_of_r_within_and_beyond_the_knots(basis):
    ours = Design(f"y ~ {basis}", completed("large")[0]).matrix({"z": new_points()})
    theirs = np.column_stack([np.ones(len(ours)), RESULTS["bases"][basis]])
    if basis.startswith("ns"):  # the same curves, with other coefficients
        assert ours.shape == theirs.shape
        ours = ours @ np.linalg.lstsq(ours, theirs)[0]
    assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("a = -1", [1, 0, 1]), ("a == b", [1, -1, 0]), ("1e-3 * a", [0.001, 0, 0]), ("a - 2 * -b", [1, 2, 0])],
)
def test_contrasts_may_hold_signs_and_exponents(text, expected):
    _, weights, constants = read_contrasts(text, ["a", "b"])
    assert [*weights[0], *constants] == expected


def test_natural_splines_and_polynomials_are_those_of_formulaic_and_patsy():
    import formulaic
    import patsy

    design, beyond = Design("y ~ cr(z, df=4)", TABLE), np.linspace(-3, 9, 30)
    spec = patsy.dmatrix("0 + cr(z, df=4)", TABLE).design_info
    assert_allclose(
        design.matrix({"z": beyond})[:, 1:], patsy.dmatrix(spec, {"z": beyond})[:, 1:], atol=1e-10
    )
    assert_allclose(matrix("y ~ poly(z, 3)"), formulaic.model_matrix("poly(z, 3)", TABLE), atol=1e-10)
    assert matrix("y ~ ns(z, df=3)").shape[1] == 4


def test_r_spellings():
    ours = matrix("y ~ I(x^2 + z) + I(x > 0 & g == 'a' | z < 2) + as.factor(sex) + cut(z, [0, 3, 9])")
    x, z = TABLE["x"], TABLE["z"]
    expected = [x**2 + z, (x > 0) & (TABLE["g"] == "a") | (z < 2), TABLE["sex"] == "male", z > 3]
    assert_allclose(ours.iloc[:, 1:], np.array(expected, float).T)


def test_ordered_levels_compare_by_their_order():
    ours = matrix("y ~ I(grade >= 'low') + I('mid' > grade) + I(g in ['a', 'c'])")
    expected = [TABLE["grade"] >= "low", TABLE["grade"] < "mid", TABLE["g"] != "b"]
    assert_allclose(ours.iloc[:, 1:], np.transpose(expected))


def test_the_dot_is_every_other_column():
    assert list(matrix("y ~ . - z", TABLE[["x", "y", "z", "sex"]])) == ["Intercept", "x", "sex[T.male]"]


@pytest.mark.parametrize(
    "name", ["wt (kg)", "a:b", "kg/m2", "class", "Solar.R", "µg", "a~b", "x | y", 3, "log"]
)
def test_any_column_name(name):
    ours = matrix(f"y ~ `{name}` + log(Q('{name}'))", TABLE.rename(columns={"z": name}))
    assert list(ours) == ["Intercept", str(name), f"log({name})"]
    assert_allclose(ours.iloc[:, 2], np.log(TABLE["z"]))


@pytest.mark.parametrize(
    "dtypes",
    [
        {"x": "Float64", "visits": "Int64", "g": "string", "sick": "boolean"},
        {"x": "double[pyarrow]", "visits": "int32[pyarrow]", "g": "string[pyarrow]", "sick": "bool[pyarrow]"},
        {"x": object, "visits": "uint8", "g": "category", "sick": bool},
    ],
)
def test_dtypes_change_nothing(dtypes):
    formula = "sick ~ x + I(-visits**3) + g"
    other = pool_tables([table.astype(dtypes) for table in TABLES], formula)
    assert_allclose(other.summary(), pool_tables(TABLES, formula).summary())


def test_dates_and_durations_count_in_days():
    days = pd.to_timedelta(TABLE["time"], unit="D")
    ours = matrix("y ~ wait + day", TABLE.assign(wait=days, day=pd.Timestamp("1970-01-11") + days))
    assert_allclose(ours[["wait", "day"]], np.transpose([TABLE["time"], TABLE["time"] + 10]))


def test_terms_say_what_they_read_and_how():
    formula = Formula.parse("Surv(time, dead == 1) ~ x * g + I(x * z) + log(z) + scale(y) + I(y / 10)", TABLE)
    assert formula.survival and formula.outcome_columns == ("time", "dead")
    assert {term.label: (term.columns, term.product, term.nonlinear) for term in formula.terms} == {
        "x": (("x",), False, False),
        "g": (("g",), False, False),
        "I(x * z)": (("x", "z"), False, True),
        "log(z)": (("z",), False, True),
        "scale(y)": (("y",), False, False),
        "I(y / 10)": (("y",), False, False),
        "x:g": (("x", "g"), True, False),
    }


def test_part_of_the_matrix_from_a_few_rows_with_the_callers_codes():
    design = Design("y ~ bs(x, df=4) * g + z + C(school, ref=3):x", TABLE, levels={"g": ["c", "b", "a"]})
    design = pickle.loads(pickle.dumps(design))
    arrays = design.encode(TABLE)
    assert (arrays["g"] == TABLE["g"].map({"c": 0, "b": 1, "a": 2})).all()
    few = {name: arrays[name][:2] for name in ("x", "g", "school")}
    assert_allclose(design.matrix(few, reading="x"), design.matrix(arrays)[:2, design.positions("x")])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ print(x)", "cannot call 'print'"),
        ("y ~ np.load('x')", "cannot call 'load'"),
        ("y ~ I(x.mean())", "cannot call"),
        ("y ~ I(x[0])", "only columns, arithmetic"),
        ("y ~ {[z for z in x]}", "no column|only columns"),
        ("y ~ log(*x)", "only columns, arithmetic"),
        ("y ~ log(z, x)", "log takes 1"),
        ("y ~ visit", "Did you mean 'visits'"),
        ("y ~ x + x^2", r"write I\(x \*\* 2\)"),
        ("y ~ log(z)**2", r"write I\(log"),
        ("y ~ x +", "Cannot read"),
        ("y ~ (x", "Cannot read"),
        ("y ~ x ~ z", "Cannot read"),
        ("x + z", "two sides"),
        ("y + x ~ z", "one outcome"),
        ("y ~ y + x", "both sides"),
        ("y ~ 0", "nothing to estimate"),
        ("y ~ 2:x", "reads no column"),
        ("y ~ I(g == 'd')", "'d' is not among the levels"),
        ("y ~ I(g > 'a')", "no order"),
        ("y ~ log(g)", "needs numbers"),
        ("y ~ I(log(x) < 0)", "outside a function's domain"),
        ("y ~ I([x, z])", "one value for each row"),
        ("y ~ log(x)", r"log\(x\) is not finite"),
        ("y ~ bs(x)  + bs(sick, df=6)", "knots must differ"),
        ("y ~ C(x)", "identifier"),
        ("y ~ x + (x | school)", "one random intercept"),
        ("sick ~ x + (1 | school)", "for linear models"),
        ("y ~ x + strata(g)", "Cox model"),
        ("Surv(time) ~ x", r"Surv\(time, event\)"),
        ("Surv(time, school) ~ x", "Say which is the event"),
        ("Surv(time, sex) ~ x", "Say which is the event"),
        ("Surv(time, entry, dead) ~ x", "entry must come before"),
    ],
)
def test_bad_formulas_say_what_to_do(formula, message):
    with pytest.raises(ValueError, match=message):
        pool_tables(TABLES, formula)
