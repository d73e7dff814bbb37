"""The default's tables keep effects whole, and stay sane beside impossible rows."""

import numpy as np
import pandas as pd
import pytest

import bayesimpute as bi
from bayesimpute.report import methods_paragraph


def impute(data, seed=0, **options):
    return bi.impute(data, seed=seed, progress=False, **options)


def codes(result, column):
    return {note.code for note in result.notes if note.column == column}


def slope(y, *terms):
    return np.linalg.lstsq(np.column_stack([*terms, np.ones(len(y))]).astype(float), y, rcond=None)[0][0]


def assert_unmoved(simulate, estimate, repetitions):
    """The mean change that imputing makes to an estimate is within three of its standard errors of none."""
    changes = []
    for seed in range(repetitions):
        full, hidden = simulate(np.random.default_rng(seed))
        tables = impute(full.assign(x=full.x.mask(hidden)), seed, m=10)
        changes.append(np.mean([estimate(table) for table in tables]) - estimate(full))
    assert abs(np.mean(changes)) < 3 * np.std(changes, ddof=1) / np.sqrt(repetitions)


def test_the_effect_of_a_skewed_covariate():
    def simulate(rng):
        z = rng.normal(size=2000)
        x = np.exp(0.4 * z + 0.6 * rng.normal(size=2000))
        return pd.DataFrame({"x": x, "z": z, "y": 0.4 * x + rng.normal(size=2000)}), rng.random(2000) < 0.5

    assert_unmoved(simulate, lambda d: slope(d.y, d.x, d.z), 25)


def test_the_spread_of_a_score_with_a_ceiling():
    def simulate(rng):
        z = rng.normal(size=400)
        x = np.rint(27 + 2 * z + 2 * rng.normal(size=400)).clip(0, 30)
        return pd.DataFrame({"x": x, "z": z}), rng.random(400) < 0.4

    assert_unmoved(simulate, lambda d: d.x.std(), 20)


def test_an_effect_within_sites_that_are_coded_as_numbers():
    def simulate(rng):
        site = rng.integers(1, 16, 600)
        x = 1.5 * rng.normal(size=16)[site] + rng.normal(size=600)
        y = 0.5 * x + 1.5 * rng.normal(size=16)[site] + rng.normal(size=600)
        return pd.DataFrame({"x": x, "site": site, "y": y}), rng.random(600) < 0.4

    assert_unmoved(simulate, lambda d: slope(d.y, d.x, pd.get_dummies(d.site).iloc[:, 1:]), 12)
    full, hidden = simulate(np.random.default_rng(0))
    result = impute(full.assign(x=full.x.mask(hidden)))
    assert "codes" in codes(result, "x")
    assert result.impute_new(pd.DataFrame({"site": [3, 40], "y": 0.0}))[0].x.notna().all()


def interacting(rng, strength=0.7):
    x, z = rng.normal(size=(2, 500))
    y = x + strength * x * z + rng.normal(size=500)
    return pd.DataFrame({"x": x, "z": z, "y": y}), rng.random(500) < 0.2 + 0.4 * (y > 0)


def test_an_interaction_that_nobody_named():
    assert_unmoved(interacting, lambda d: slope(d.y, d.x * d.z, d.x, d.z), 12)


def test_a_found_interaction_is_noted_saved_and_used_for_new_rows(tmp_path):
    full, hidden = interacting(np.random.default_rng(0))
    result = impute(full.assign(x=full.x.mask(hidden)))
    assert "interaction" in codes(result, "y") and "y ~ x * z" in methods_paragraph(result)
    result.save(tmp_path / "result.nc")
    rows = pd.DataFrame({"z": [2.0, -3.5], "y": 4.0})
    guesses = bi.load(tmp_path / "result.nc").impute_new(rows).point()
    pd.testing.assert_frame_equal(guesses, result.impute_new(rows).point())
    assert guesses.x[0] > 1 and guesses.x[1] < -1
    full, hidden = interacting(np.random.default_rng(0), 0.0)
    assert "interaction" not in codes(impute(full.assign(x=full.x.mask(hidden))), "y")


def test_a_curve_is_not_read_backwards_as_an_interaction():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        z, noise, error = rng.normal(size=(3, 500))
        x = 0.5 * z + noise
        y = np.where(rng.random(500) < 1 / (1 + np.exp(0.8 - z)), np.nan, x + 0.5 * z**2 + error)
        result = impute(pd.DataFrame({"x": x, "z": z, "y": y}), m=2, max_sweeps=2, chains=1)
        assert "interaction" not in {note.code for note in result.notes}


@pytest.fixture(scope="module")
def stones():
    """Four sizes that nearly determine each other through a ratio, a fifth of them hidden."""
    rng = np.random.default_rng(0)
    length = np.exp(1.7 + 0.2 * rng.normal(size=1500))
    width, depth = length * (1 + 0.01 * rng.normal(size=1500)), 62 + 1.4 * rng.normal(size=1500)
    height = depth * (length + width) / 200 + 0.004 * rng.normal(size=1500)
    truth = pd.DataFrame({"length": length, "width": width, "height": height, "depth": depth})
    hidden = rng.random(truth.shape) < 0.2
    hidden[:3] = [False, False, False, True]
    return truth, truth.mask(hidden)


@pytest.mark.parametrize("spoiled", [False, True])
def test_columns_that_nearly_determine_each_other_do_not_run_away(stones, spoiled):
    truth, data = stones[0], stones[1].copy()
    if spoiled:
        data.loc[:2, "height"] = [0, 0, 10 * data.height[2]]
    result = impute(data, max_sweeps=60)
    errors = ((result.point() - truth) / truth.std())[data.isna()]
    # Guessing the mean would have an error of 1, and no normal value of 1,500 lies 5 from it.
    assert ((errors**2).mean() < 1).all() and errors.abs().max().max() < 5
    assert ("contradicts" in codes(result, "height")) == spoiled
    assert result[0].height[:3].equals(data.height[:3])
