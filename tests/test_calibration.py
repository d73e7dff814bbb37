"""Re-imputing known cells passes an honest model, and catches one that is too sure."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from awkward import TABLES, holes, impute
from scipy import stats

import bayesimpute as bi
from bayesimpute.models.base import Model
from bayesimpute.plots.calibration import chance_range, overconfident
from bayesimpute.plots.holdout import LEVELS, covered, hold_out
from bayesimpute.sampling.posterior import Posterior

SEEN = []


@dataclass
class Marginal(Model):
    """Draws each column from its observed values, as is exact for independent columns, or shrinks them."""

    name = "marginal"
    supports = frozenset({"derive", "only_if", "otherwise", "delta", "group"})
    shrink: float = 1.0

    def sample(self, table, run):
        SEEN.append(table)
        rng, parts = run.generator(0), []
        for field, values, rows in zip(table.fields, table.values, table.gap_rows, strict=True):
            drawn = rng.choice(values[~np.isnan(values)], (1, run.m, len(rows)))
            parts.append(drawn * (1 if field.levelled else self.shrink))
        return Posterior.from_draws(table, np.concatenate(parts, axis=2), run.m)

    build = sample_new = None


@pytest.fixture(scope="module")
def independent():
    rng, n = np.random.default_rng(0), 4000
    columns = {
        "normal": rng.normal(size=n),
        "count": rng.poisson(1.0, n).astype(float),
        "piled": rng.gamma(2, size=n) * (rng.random(n) < 0.4),
        "level": rng.choice(["a", "b"], n, p=[0.8, 0.2]),
    }
    return holes(pd.DataFrame(columns), rng, 0.1)


def test_exact_draws_cover_at_every_level_even_with_ties(independent):
    for column in hold_out(impute(independent, Marginal()), 0.25, None, False).columns:
        if column.field.levelled:
            stated, found, cells = column.stated.mean(), column.right.mean(), len(column.right)
        else:
            stated, found, cells = LEVELS, covered(column.places[:, None], LEVELS).mean(0), len(column.places)
        # The draws rest on three times as many cells, whose own error adds a third to the variance.
        assert np.all(np.abs(found - stated) < 4 * np.sqrt(4 / 3 * stated * (1 - stated) / cells))


def test_a_model_that_is_too_sure_is_caught(independent):
    honest, sure = (impute(independent, Marginal(shrink)).plot.calibration().table for shrink in (1, 0.5))
    assert not overconfident(honest).any()
    assert overconfident(sure)[0]
    # Half the spread leaves a 95% interval about one standard deviation each way.
    assert sure.found["normal"] == pytest.approx(0.69, abs=4 * np.sqrt(0.69 * 0.31 / sure.cells["normal"]))
    assert list(honest.cells) == [round(0.1 * count) for count in independent.count()]


def test_errors_are_in_the_columns_units_and_the_seed_fixes_them():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    data = pd.DataFrame({"x": x, "y": 100 * (x + 0.1 * rng.normal(size=1000))})
    data.loc[:9, "y"] = np.nan
    result = impute(data, "linear")
    found = result.plot.calibration().table
    assert list(found.index) == ["y"]
    assert list(found.loc["y", ["error", "baseline_error"]]) == pytest.approx([10, 100], rel=4 / np.sqrt(200))
    pd.testing.assert_frame_equal(found, hold_out(result, 0.1, 5000, False).summary())


def test_nothing_gives_a_hidden_cell_away_and_delta_is_lifted():
    data = bi.datasets.simulate_trial(400, 8).data
    columns = {
        "centre": bi.Column(role="group"),
        "weight": bi.Column(delta=5),
        "bmi": bi.Column(derive="weight / (height / 100)**2"),
        "cigarettes": bi.Column(only_if="smoker == 'yes'", otherwise=0),
    }
    holdout = hold_out(impute(data, Marginal(), columns=columns), 0.3, 200, False)
    table = SEEN[-1]
    frame = table.frame
    assert frame.bmi[frame.weight.isna() | frame.height.isna()].isna().all()
    assert frame.cigarettes[frame.smoker.isna()].isna().all()
    assert (np.isnan(table.values.T) == frame[table.names].isna().to_numpy()).all()
    assert table.fields[table.names.index("weight")].spec == replace(columns["weight"], delta=None, real=True)
    assert list(holdout.summary().index) == ["height", "weight", "smoker", "cigarettes", "stage", "log_crp"]
    sizes = frame.centre.value_counts()
    assert len(frame) == 200
    assert (sizes != data.centre.value_counts()[sizes.index])[sizes > 0].sum() <= 1


def test_every_level_stays_observed():
    data = TABLES["80 levels"]()
    hold_out(impute(data, Marginal(), columns={"site": bi.Column(kind="nominal")}), 0.5, None, False)
    assert SEEN[-1].frame.site.nunique() == data.site.nunique()


def test_new_rows_are_checked_against_the_stored_fit(monkeypatch):
    data = TABLES["plain"]()
    new = impute(data, "biig").impute_new(data.tail(30))
    monkeypatch.setattr(bi.BIIG, "sample", None)
    assert new.plot.calibration(0.2).table.cells.sum() == sum(round(0.2 * n) for n in data.tail(30).count())


def test_the_range_of_chance_is_binomial():
    stated = np.array([0.05, 0.5, 0.95, 0.999])
    for cells in (1, 7, 300):
        assert chance_range(stated, cells) == pytest.approx(
            np.array(stats.binom.interval(0.95, cells, stated)) / cells
        )
