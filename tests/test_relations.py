"""Relations that every complete row obeys are found and kept; bounds may be expressions."""

import numpy as np
import pandas as pd
import pytest

import bayesimpute as bi

pytestmark = pytest.mark.filterwarnings("ignore:The chains did not settle")  # they are cut short
N = 240
LINEAR = bi.ChainedEquations(trees=0)


def impute(data, model=LINEAR, m=4, **options):
    return bi.impute(data, model, m=m, seed=0, progress=False, **options)


def hidden(full, columns, share=0.2, seed=1):
    mask = np.random.default_rng(seed).random((len(full), len(columns))) < share
    return full.assign(**full[list(columns)].mask(mask))


def kept(result):
    return [note for note in result.notes if note.code == "relation"]


def found(data):
    """Without gaps there is nothing to sample, so this is quick."""
    notes = impute(data, m=1, columns=dict.fromkeys(data, bi.Column(real=True))).notes
    return [note for note in notes if note.code.startswith("relation")]


def people(n=N, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    height = 170 + 4 * z + 8 * rng.normal(size=n)
    weight = 75 + 0.6 * (height - 170) + 9 * rng.normal(size=n)
    bmi = weight / (height / 100) ** 2
    y = 0.2 * bmi + z + rng.normal(size=n)
    return pd.DataFrame({"height": height, "weight": weight, "bmi": bmi, "z": z, "y": y}).round(2)


BODY = ["height", "weight", "bmi"]


def bmi_holds(table):
    return np.allclose(table.bmi, table.weight / (table.height / 100) ** 2, atol=0.02)


def cases():
    rng = np.random.default_rng(0)
    a, b, c = rng.gamma(2, 5, (3, N))
    age, on, group = rng.integers(18, 80, N), rng.integers(0, 2, N), rng.integers(0, 4, N)
    dummies = pd.get_dummies(group, prefix="k").astype(float)
    places = pd.Series(rng.choice(list("abcdef"), N))
    regions = dict(zip("abcdef", ["north", "south", "east"] * 2, strict=True))
    day = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 300, N), "D"))
    return {
        "ratio": (people()[BODY], bmi_holds),
        "sum": (
            {"a": a.round(), "b": b.round(), "c": c.round(), "t": a.round() + b.round() + c.round()},
            lambda t: (t.t == t.a + t.b + t.c).all() and (t >= 0).all(axis=None),
        ),
        "logarithm": ({"a": a, "log": np.log(a)}, lambda t: np.allclose(t.log, np.log(t.a))),
        "square": ({"age": age, "square": age**2}, lambda t: (t.square == t.age**2).all()),
        "signed square": ({"x": a - 10, "square": (a - 10) ** 2}, lambda t: np.allclose(t.square, t.x**2)),
        "interaction": ({"a": a, "on": on, "both": a * on}, lambda t: np.allclose(t.both, t.a * t.on)),
        "chain": (
            {"a": a, "b": b, "ratio": a / b, "log": np.log(a / b)},
            lambda t: np.allclose(t.log, np.log(t.a / t.b)) and np.allclose(t.ratio, t.a / t.b),
        ),
        "band": (
            {"age": age, "band": np.where(age < 40, "young", np.where(age < 60, "middle", "old"))},
            lambda t: (
                t.groupby("band").age.agg(["min", "max"]).loc["middle"].tolist() == [40, 59]
                and (t.age.lt(40) == t.band.eq("young")).all()
            ),
        ),
        "any": ({"amount": a * on, "some": on}, lambda t: (t.amount.gt(0) == t.some).all()),
        "recoding": (
            {"place": places, "region": places.map(regions)},
            lambda t: (t.place.map(regions) == t.region).all(),
        ),
        "dummies": (dummies, lambda t: (t.filter(like="k_").sum(axis=1) == 1).all()),
        "dummies but one": (dummies.iloc[:, 1:], lambda t: (t.filter(like="k_").sum(axis=1) <= 1).all()),
        "part": ({"part": a * rng.random(N), "whole": a}, lambda t: (t.part <= t.whole).all()),
        "dates": (
            {"start": day, "stop": day + pd.to_timedelta(b.round() // 2, "D")},
            lambda t: (t.start <= t.stop).all(),
        ),
    }


@pytest.mark.parametrize("name", cases())
def test_relation_holds_in_tables_best_guesses_and_new_rows(name):
    columns, holds = cases()[name]
    full = pd.DataFrame(columns)
    result = impute(hidden(full, full.columns), bi.ChainedEquations(trees=5), max_sweeps=20)
    assert kept(result)
    new = result.impute_new(hidden(full, full.columns, 0.5, seed=2))
    assert all(map(holds, [*result, *new]))
    if name in ("ratio", "logarithm", "recoding", "band", "part", "dates"):
        assert holds(result.point()) and holds(new.point())


def test_nothing_is_found_by_chance():
    for seed in range(40):
        rng, n = np.random.default_rng(seed), [15, 40, 120, 400][seed % 4]
        scores = 0.8 * rng.normal(size=n) + 0.6 * rng.normal(size=(8, n))
        data = {
            "age": np.rint(40 + 10 * scores[0]),
            "height": np.round(170 + 9 * scores[1], 1),
            "pay": np.exp(4 + 0.6 * scores[2]).round(),
            "visits": rng.poisson(np.exp(0.5 * scores[3])),
            "scale": np.digitize(scores[4], [-1, 0, 1]),
            "common": scores[5] > 0,
            "rare": scores[6] < -1.2,
            "site": np.array(list("abc"))[np.digitize(scores[7], [-0.5, 0.5])],
        }
        assert not found(pd.DataFrame(data))


def test_near_misses_are_no_relations():
    rng = np.random.default_rng(0)
    year, a, b = np.arange(1950, 2010), *rng.gamma(4, 5, (2, N))
    assert not found(
        pd.DataFrame({"year": year, "population": (year + 0.3 * np.sin(year / 4)).round(3) / 40})
    )
    assert not found(pd.DataFrame({"a": a, "b": b, "total": a + b + 0.3 * rng.normal(size=N)}).round(2))
    assert not found(pd.DataFrame({"a": a, "double": 2 * a * np.exp(0.1 * rng.normal(size=N))}))
    assert not found(pd.DataFrame({"size": a + 500 * (b > 20), "kind": b > 20}))


def test_units_do_not_matter():
    data, factors = hidden(people(), BODY), pd.Series({"height": 1 / 2.54, "weight": 2.2046})
    first, second = impute(data, m=2), impute(data.assign(**(data[factors.index] * factors)), m=2)
    assert np.allclose(first[0][factors.index] * factors, second[0][factors.index], rtol=1e-3)


def test_observed_total_informs_its_missing_parts():
    """The gaps depend on the total. Means and a slope must be those before deletion."""
    errors = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        a, b, noise = rng.normal(size=(3, 300))
        full = pd.DataFrame({"a": a, "b": 0.5 * a + b, "total": 1.5 * a + b, "y": a + noise})
        data = full.copy()
        data.loc[rng.random(300) < np.where(full.total > 0, 0.6, 0.1), ["a", "b"]] = np.nan
        estimates = np.array(
            [[t.a.mean(), t.b.std(), np.polyfit(t.a, t.y, 1)[0]] for t in [full, *impute(data)]]
        )
        errors.append(estimates[1:].mean(axis=0) - estimates[0])
    assert (np.abs(np.mean(errors, axis=0)) < 4 * np.std(errors, axis=0, ddof=1) / np.sqrt(8)).all()


@pytest.mark.parametrize(
    "formula", ["y ~ bmi * z", "bmi ~ z * y", "weight ~ bmi + z", "y ~ height * weight + bmi"]
)
def test_analysis_may_name_any_of_the_columns(formula):
    full = people()
    result = impute(hidden(full, BODY), m=10, analysis=formula, max_sweeps=40)
    assert all(map(bmi_holds, result))
    pooled, before = result.pool(formula).summary(), impute(full, m=2).pool(formula).summary()
    assert (abs(pooled.estimate - before.estimate) < 2 * pooled.se).all()


def test_pool_redraws_for_a_column_and_its_square():
    rng = np.random.default_rng(0)
    x = rng.normal(5, 1, N).round(2)
    data = pd.DataFrame({"x": x, "square": x**2, "y": (x - 5) ** 2 + 0.5 * rng.normal(size=N)})
    data.loc[rng.random(N) < 0.3, ["x", "square"]] = np.nan
    pooled = impute(data, m=10).pool("y ~ x + square")
    assert all(np.allclose(table.square, table.x**2) for table in pooled.redrawn)
    assert abs(pooled.summary().estimate["square"] - 1) < 3 * pooled.summary().se["square"]


def test_outcome_may_be_a_band():
    full = people().assign(heavy=lambda t: 1.0 * (t.weight > 75))[["weight", "heavy", "height"]]
    data = full.copy()
    data.loc[:99, ["weight", "heavy"]] = np.nan
    result = impute(data, m=10, analysis="heavy ~ height")
    assert all((table.heavy == table.weight.gt(75))[abs(table.weight - 75) > 0.5].all() for table in result)
    assert result.long().heavy.groupby(level=1).nunique()[:100].mean() > 1.8  # the two do not hold each other


def test_relation_gives_way_to_an_analysis_that_it_would_make_impossible():
    data = hidden(people().assign(heavy=lambda t: 1.0 * (t.bmi > 26)), ["bmi", "heavy"])[
        ["bmi", "heavy", "z"]
    ]
    assert [n.code for n in impute(data, analysis="bmi ~ heavy").notes if "relation" in n.code] == [
        "relation_dropped"
    ]


@pytest.mark.parametrize(
    "column",
    [
        bi.Column(delta=5),
        bi.Column(method="pmm"),
        bi.Column(predictors=["z"]),
        bi.Column(only_if="z < 9", otherwise=0),
        bi.Column(bounds=(None, "height")),
    ],
)
def test_relation_yields_to_settings(column):
    assert not kept(impute(hidden(people(), BODY), m=2, columns={"weight": column}, max_sweeps=8))


def test_switching_off():
    result = impute(hidden(people(), BODY), bi.ChainedEquations(trees=0, relations=False))
    assert not kept(result) and not bmi_holds(result[0])


def test_declared_bounds_outrank_a_relation_in_new_rows():
    """Fitted on a complete table, and then given rows that no weight within its bounds can satisfy."""
    result = impute(people(), columns={"weight": bi.Column(bounds=(30, 120))})
    rows = pd.DataFrame(
        {"height": [200, np.nan, 0], "weight": np.nan, "bmi": [45, 25, np.nan], "z": 0, "y": 5}
    )
    for table in result.impute_new(rows):
        assert table.weight[0] == 120 and bmi_holds(table[1:2]) and np.isfinite(table).all(axis=None)


def test_groups_graphs_and_the_transformer():
    data = hidden(people(), BODY)
    grouped = impute(data.assign(site=np.arange(N) % 12), columns={"site": bi.Column(role="group")})
    assert bmi_holds(grouped[0]) and bmi_holds(grouped.impute_new(data.assign(site=99))[0])
    assert bmi_holds(
        bi.BayesImputer(LINEAR, random_state=0).set_output(transform="pandas").fit(people()).transform(data)
    )
    assert len(set(BODY) - set(LINEAR.build(data))) == 1


def test_saved_result_keeps_its_relations(tmp_path, monkeypatch):
    data = hidden(people().assign(heavy=lambda t: t.bmi > 26, low=lambda t: t.z - abs(t.y) % 1), BODY)
    result = impute(data)
    result.save(tmp_path / "result.nc")
    monkeypatch.setattr("bayesimpute.models.chained.model.find_relations", None)
    loaded = bi.load(tmp_path / "result.nc")
    assert loaded.table.relations == result.table.relations
    pd.testing.assert_frame_equal(loaded.impute_new(data)[0], result.impute_new(data)[0])


def test_notes_and_methods_say_what_was_found(tmp_path):
    result = impute(hidden(people(), BODY))
    (note,) = kept(result)
    assert "height**2" in note and not any(map(str.isdigit, note.public))
    result.report(tmp_path / "report.html", calibration=False)
    assert (
        note.public.rpartition(": ")[2] in (tmp_path / "report.html").read_text().split("complete record:")[1]
    )


def test_tipping_point_shifts_a_computed_column():
    full = people().assign(log=lambda t: np.log(t.weight))[["weight", "log", "z"]]
    full.loc[:60, ["weight", "log"]] = np.nan
    for column in ("weight", "log"):
        fits = bi.tipping_point(
            impute(full), f"{column} ~ 1", "Intercept", column=column, deltas=[1]
        ).summary()
        assert fits.estimate.diff().iloc[-1] == pytest.approx(61 / N)


def stays(n=60):
    rng = np.random.default_rng(0)
    admitted = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 20, n), "D"))
    left = admitted + pd.to_timedelta(2 + rng.poisson(1, n), "D")
    return hidden(pd.DataFrame({"admitted": admitted, "left": left}), ["admitted", "left"], 0.3)


@pytest.mark.parametrize("settings", [{}, {"delta": -3}, {"method": "pmm"}])
def test_bounds_in_other_columns_bind_both(settings, tmp_path):
    result = impute(stays(), columns={"left": bi.Column(bounds=("admitted + 2", "2020-02-15"), **settings)})
    result.save(tmp_path / "result.nc")
    new = bi.load(tmp_path / "result.nc").impute_new(stays())
    assert all((table.left - table.admitted).dt.days.min() >= 2 for table in [*result, *new])


def test_curved_bound():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, 100)
    data = hidden(pd.DataFrame({"x": x, "y": x**2 * rng.beta(4, 1, 100)}), ["x", "y"], 0.3)
    assert all(
        (t.y <= t.x**2 + 1e-9).all() for t in impute(data, columns={"y": bi.Column(bounds=(0, "x**2"))})
    )


@pytest.mark.parametrize(
    ("bounds", "model", "message"),
    [
        (("admitted + 3", None), "linear", "is broken by .* observed values"),
        (("admited", None), "linear", "Did you mean 'admitted'"),
        (("left - 1", None), "linear", "reads the column itself"),
        (("admitted", None), "mixture", "does not support an expression in bounds"),
    ],
)
def test_unusable_bounds(bounds, model, message):
    with pytest.raises(ValueError, match=message):
        impute(stays(), model, columns={"left": bi.Column(bounds=bounds)})
