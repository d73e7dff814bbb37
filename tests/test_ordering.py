import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from watermelon import watermelon

import bayesimpute as bi
from bayesimpute.numerics.binning import numeric_bins
from bayesimpute.numerics.information import divergence
from bayesimpute.ordering import visit_order
from bayesimpute.table import Table

WEIGHTS = pd.DataFrame({"a": [1, 2, 3, 4], "b": [10, 10, 20, 40], "c": [0, 0, 0, 1]})


def names(data, **options):
    table = Table.from_frame(data)
    return [table.names[j] for j in visit_order(table, **options)]


def test_watermelon_gains_weights_and_orders():
    data = watermelon()
    ranks = bi.rank_columns(data, "good")
    assert list(ranks.index) == ["colour", "texture", "navel", "root", "sound", "touch"]
    ranks = ranks.loc[data.columns[:-1]]
    assert_allclose(ranks.gain, [0.251966, 0.171178, 0.144803, 0.423560, 0.288825, 0.005713], atol=1e-6)
    assert_allclose(ranks.weight, [0.201690, 0.179315, 0.064670, 0.090125, 0.113799, 0.350401], atol=1e-6)
    assert_allclose(ranks.score, ranks.gain * ranks.weight)
    plain = ["texture", "navel", "colour", "root", "sound", "touch", "good"]
    assert names(data, target="good", weighted=False) == plain


def test_entropy_weights_and_directions():
    assert_allclose(
        [1 - divergence(WEIGHTS[c].to_numpy()) for c in "abc"], [0.729574, 0.405639, 0], atol=1e-6
    )
    assert 1 - divergence(WEIGHTS.c.to_numpy(), negative=True) == pytest.approx(0.792481, abs=1e-6)
    assert_allclose(bi.rank_columns(WEIGHTS).weight.sort_index(), [0.145017, 0.318729, 0.536254], atol=1e-6)
    turned = bi.rank_columns(WEIGHTS, directions={"c": "negative"})
    assert_allclose(turned.weight.sort_index(), [0.252191, 0.554283, 0.193526], atol=1e-6)


def test_constant_columns_weigh_nothing_unless_all_are_constant():
    assert bi.rank_columns(WEIGHTS.assign(k=7.0)).iloc[-1].tolist() == [0, 0, 0]
    assert bi.rank_columns(pd.DataFrame({"a": [1, 1], "b": [2, 2]})).weight.tolist() == [0.5, 0.5]


def test_with_no_target_a_gain_is_the_sum_over_the_other_columns():
    from sklearn.metrics import mutual_info_score

    data = watermelon()
    for name, gain in bi.rank_columns(data).gain.items():
        pairs = [data[[name, other]].dropna() for other in data if other != name]
        nats = sum(len(pair) / 17 * mutual_info_score(*pair.to_numpy().T) for pair in pairs)
        assert gain == pytest.approx(nats / np.log(2))


@pytest.mark.parametrize("target", [None, "species"])
def test_units_do_not_matter(target):
    data = bi.datasets.load("penguins")
    moved = data.assign(bill_length_mm=data.bill_length_mm * 1e-9, body_mass_g=data.body_mass_g + 1e9)
    pd.testing.assert_frame_equal(bi.rank_columns(moved, target), bi.rank_columns(data, target))


@pytest.mark.parametrize("shape", [(30_000, 4), (60, 520)])
def test_long_and_wide_tables_rank_related_columns_first(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape)
    related = range(shape[1] - max(2, shape[1] // 10), shape[1])
    x[:, related] = x[:, [-1]] + 0.1 * x[:, related]
    order = visit_order(Table.from_frame(x), weighted=False)
    assert sorted(order) == list(range(shape[1]))
    assert set(order[: len(related)]) == set(related)


def test_a_pile_of_ties_gets_one_bin_and_the_rest_share_the_others():
    x = np.r_[np.zeros(600), np.arange(1.0, 401)]
    assert np.bincount(numeric_bins(x, 5).code(x)).tolist() == [600, 100, 100, 100, 100]


def test_errors_name_the_column():
    with pytest.raises(ValueError, match="Did you mean 'good'"):
        bi.rank_columns(watermelon(), "goods")
    with pytest.raises(ValueError, match="'a' must be 'positive' or 'negative'"):
        bi.rank_columns(WEIGHTS, directions={"a": "down"})
