"""`bi.latent` inside a user's model, and `bi.from_trace` on what they sample."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from awkward import TABLES, check_contract
from graph_checks import uncompiled  # noqa: F401

import bayesimpute as bi
from bayesimpute.models.sequential.regressions import SLOPE

pytestmark = pytest.mark.filterwarnings("ignore:The chains did not settle")


def test_tensors_are_in_the_units_of_the_data():
    data = pd.DataFrame(
        {
            "weight": [70.5, np.nan, 81.0, 64.2, 90.1, 77.7, 60.0],
            "age": [30, 41, 52, 63, 74, 85, 96],
            "arm": pd.Categorical([*"cbcb", None, *"bc"], ["unused", "c", "b"]),
            "sex": [1, 2, 2, 1, 1, 2, np.nan],
            "word": ["no", "yes", None, "no", "no", "yes", "no"],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta([0, 3, 5, None, 9, 1, 2], "D"),
            "same": [2.5] * 6 + [np.nan],
            "empty": np.nan,
        }
    )
    with pm.Model():
        columns = bi.latent(data)
    drawn = pd.DataFrame(dict(zip(columns, pm.draw(list(columns.values()), random_seed=0), strict=True)))
    expected = data.drop(columns="empty").assign(
        arm=[1, 2, 1, 2, np.nan, 2, 1], word=[0, 1, np.nan, 0, 0, 1, 0], day=[0, 3, 5, np.nan, 9, 1, 2]
    )
    np.testing.assert_allclose(drawn.where(expected.notna()), expected, atol=1e-12)
    assert drawn.notna().all().all()
    assert drawn.arm.dtype.kind == "i"
    with pytest.raises(KeyError, match="nothing is observed"):
        columns["empty"]


def test_gaps_depend_on_the_other_columns():
    data = TABLES["plain"]().assign(z=np.linspace(-1, 1, 60))[["x", "y", "z"]]
    with pm.Model() as graph:
        bi.latent(data)
    links = set(graph.coords["column_slope_of"])
    assert links - {"x ~ y", "y ~ x"} == {"x ~ z", "y ~ z"}
    assert len(links) == 3


@pytest.mark.parametrize("transform", [lambda y: y, np.exp, lambda y: pm.Data("held", y)])
def test_an_outcome_in_the_table_does_not_count_twice(transform):
    data = TABLES["plain"]()[["x", "y"]].dropna(subset="y")
    with pm.Model() as graph:
        x = bi.latent(data)["x"]
        logp, point = graph.compile_logp(graph["observed_0"]), graph.initial_point()
        assert logp(point) != logp(point | {SLOPE: np.ones(1)})
        with pytest.warns(UserWarning, match="observes column 'y'"):
            pm.Normal("outcome", x, 1, observed=transform(data.y))
    assert logp(point) == logp(point | {SLOPE: np.ones(1)})


def test_misuse_is_named():
    data = TABLES["plain"]()
    with pytest.raises(ValueError, match="inside `with pm.Model"):
        bi.latent(data)
    with pm.Model():
        with pytest.raises(ValueError, match="does not support delta"):
            bi.latent(data, {"x": bi.Column(delta=1)})
        assert list(bi.latent(data.dropna())) == ["x", "y", "g"]
        with pytest.raises(ValueError, match="one call"):
            bi.latent(data)


@pytest.fixture(scope="module")
def sampled():
    data = TABLES["plain"]()[["x", "g"]]
    data.iloc[0] = np.nan
    with pm.Model(coords={"arm": list("abc")}):
        arm = bi.latent(data)["g"]
        pm.Normal("effect", dims="arm")
        pm.Potential("never_b", pm.math.switch(pm.math.eq(arm, 1) & data.g.isna().to_numpy(), -1e3, 0))
        return data, pm.sample(
            10, tune=10, chains=1, random_seed=0, quiet=True, compute_convergence_checks=False
        )


def test_a_trace_becomes_tables(sampled, tmp_path):
    data, trace = sampled
    assert not trace.sample_stats["coupled_columns"].any()
    result = bi.from_trace(trace, data, m=5)
    check_contract(data, result)
    assert len(result) == 5
    assert "b" not in set(result.cells().estimate)
    result.save(tmp_path / "own.nc")
    loaded = bi.load(tmp_path / "own.nc")
    assert loaded[4].equals(result[4])
    assert list(loaded.to_arviz().posterior["effect"].arm.values) == list("abc")
    with pytest.raises(ValueError, match="read from a trace"):
        result.impute_new(data)


def test_a_trace_of_other_data_is_refused(sampled):
    data, trace = sampled
    with pytest.raises(ValueError, match="other values of column 'x'"):
        bi.from_trace(trace, data.assign(x=data.x**2))
    with pytest.raises(ValueError, match="not those of column 'w'"):
        bi.from_trace(trace, data.rename(columns={"x": "w"}), m=2)
    with pytest.raises(ValueError, match="cannot give m=20"):
        bi.from_trace(trace, data)
    with pytest.raises(ValueError, match="'x' has a rule"):
        bi.from_trace(trace, data, columns={"x": bi.Column(delta=1)})
    with pytest.raises(ValueError, match="no posterior"):
        bi.from_trace(data, data)


def test_separate_traces_are_joined_with_a_warning(sampled):
    data, trace = sampled
    with pytest.warns(UserWarning, match="sampled on its own"):
        check_contract(data, bi.from_trace({"x": trace, "g": trace}, data, m=3))
    with pytest.raises(ValueError, match=r"No trace was given for \['g'\]"):
        bi.from_trace({"x": trace}, data)


def test_a_trace_of_a_class_model_with_a_point_mass():
    data, model = TABLES["zeros"]()[["g", "dose"]], bi.NaiveBayes(target="g")
    quick = {"tune": 0, "chains": 1, "quiet": True, "compute_convergence_checks": False}
    trace = pm.sample(3, model=model.build(data), random_seed=0, nuts={"max_treedepth": 1}, **quick)
    check_contract(data, bi.from_trace(trace, data, m=3))
