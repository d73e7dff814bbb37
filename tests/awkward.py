"""Ordinary tables that break imputers, and the contract that every result must meet on them."""

import datetime
import warnings

import numpy as np
import pandas as pd

import bayesimpute as bi


def base(n=60, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    frame = pd.DataFrame({"x": z + rng.normal(size=n), "y": z + 0.5 * rng.normal(size=n)})
    frame["g"] = pd.Categorical(np.array(["a", "b", "c"])[np.digitize(z + rng.normal(size=n), [-0.5, 0.5])])
    return frame, rng


def holes(frame, rng, rate=0.2):
    frame = frame.copy()
    for j in range(frame.shape[1]):
        frame.isetitem(j, frame.iloc[:, j].mask(rng.random(len(frame)) < rate))
    return frame


def _added(n=60, **makers):
    frame, rng = base(n)
    return holes(frame.assign(**{name: make(frame, rng) for name, make in makers.items()}), rng)


def _dtypes():
    frame, rng = base()
    n = len(frame)
    words = rng.choice(["u", "v", "w"], n)
    frame = frame.assign(
        integer=pd.array(rng.integers(-5, 50, n), dtype="Int64"),
        small=pd.array(rng.integers(0, 256, n), dtype="UInt8"),
        flag=pd.array(frame.x > 0, dtype="boolean"),
        text=pd.array(words, dtype="string"),
        objects=pd.Series(words[::-1], dtype=object),
        truth=pd.Series(frame.y > 0, dtype=object),
        single=frame.x.astype("float32") + rng.normal(size=n).astype("float32"),
        nullable=pd.array(rng.normal(size=n), dtype="Float64"),
        grade=pd.Categorical(rng.choice(["low", "mid", "high"], n), ["low", "mid", "high"], ordered=True),
        zero_one=(frame.x > 0.3).astype(float),
    )
    frame = holes(frame, rng)
    frame.loc[0, "objects"], frame.loc[1, "objects"] = None, pd.NA
    return frame.assign(plain_int=np.arange(n) % 7, plain_bool=np.arange(n) % 2 == 0)


def _arrow():
    frame, rng = base()
    n = len(frame)
    frame = frame.assign(
        count=rng.poisson(20, n), word=rng.choice(["u", "v"], n), flag=frame.x > 0, when=_days(frame, rng)
    )
    frame = holes(frame.drop(columns="g"), rng).astype({"flag": "boolean"})
    return frame.convert_dtypes(dtype_backend="pyarrow")


def _days(frame, rng):
    return pd.Timestamp("2020-01-01") + pd.to_timedelta((100 * frame.x).round(), "D")


def _times():
    return _added(
        day=_days,
        zoned=lambda d, r: (_days(d, r) + pd.to_timedelta(r.integers(0, 9e4, len(d)), "s")).dt.tz_localize(
            "UTC"
        ),
        stay=lambda d, r: pd.to_timedelta(r.integers(1, 500, len(d)), "h"),
        month=lambda d, r: _days(d, r).dt.to_period("M"),
        born=lambda d, r: [
            datetime.date(1980, 1, 1) + datetime.timedelta(int(k)) for k in r.integers(0, 900, 60)
        ],
    )


def _three_values():
    frame = _added()
    return frame.assign(rare=pd.Series([1.5, 2.25, 7.0]).reindex(frame.index))


def _empty_rows():
    frame = _added()
    frame.iloc[[0, 7, 59]] = np.nan
    return frame


def _wide():
    rng = np.random.default_rng(0)
    return holes(pd.DataFrame(rng.normal(size=(12, 1)) + rng.normal(size=(12, 20))).add_prefix("v"), rng, 0.1)


def _labelled(labels):
    return _added().set_axis(labels, axis=1)


def _indexed(index):
    return _added().set_axis(index)


TABLES = {
    "plain": _added,
    "exact copy": lambda: _added(copy=lambda d, r: d.x),
    "near copy": lambda: _added(copy=lambda d, r: d.x + 1e-3 * r.normal(size=len(d))),
    "constants": lambda: _added(number=lambda d, r: 2.5, word=lambda d, r: "same"),
    "empty rows": _empty_rows,
    "three values": _three_values,
    "wide": _wide,
    "separation": lambda: _added(side=lambda d, r: np.where(d.x > 0, "right", "left")),
    "rare and unused levels": lambda: _added(
        level=lambda d, r: pd.Categorical(
            ["rare"] + ["usual", "other"] * 29 + ["usual"], ["unused", "usual", "other", "rare"]
        )
    ),
    "80 levels": lambda: _added(240, site=lambda d, r: [f"s{k % 80}" for k in range(240)]),
    "nothing missing": lambda: base()[0],
    "one column": lambda: _added()[["x"]],
    "categories only": lambda: _added(h=lambda d, r: np.where(d.x > 0, "p", "q"))[["g", "h"]],
    "dtypes": _dtypes,
    "arrow": _arrow,
    "times": _times,
    "integer labels": lambda: _labelled([2, 0, 1]),
    "odd names": lambda: _labelled(["wt (kg)", "a:b", "kg/m2"]),
    "duplicate index": lambda: _indexed(np.arange(60) // 3),
    "shuffled index": lambda: _indexed(np.random.default_rng(1).permutation(60)),
    "multi-level index": lambda: _indexed(
        pd.MultiIndex.from_product([list("abc"), range(20)], names=["s", "t"])
    ),
    "zeros": lambda: _added(dose=lambda d, r: np.where(d.x > 0, r.gamma(2, size=len(d)), 0.0)),
    "counts": lambda: _added(visits=lambda d, r: r.poisson(np.exp(0.5 * d.x)).astype(float)),
    "heavy tails": lambda: _added(wild=lambda d, r: r.standard_cauchy(len(d)) ** 3),
    "carried": lambda: _added(name=lambda d, r: [f"p{k}" for k in range(60)], nothing=lambda d, r: np.nan),
    "nothing to model": lambda: pd.DataFrame({"same": [1.0, np.nan, 1.0], "nothing": np.nan}),
}


def impute(data, model="auto", **options):
    """`bi.impute`, without the warnings that awkward tables rightly get."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Gaps are left|The chains did not settle")
        return bi.impute(data, model, **({"m": 4, "seed": 0, "progress": False} | options))


def check_contract(data, result):
    """Same shape, labels, dtypes and observed cells; every gap filled with a valid value."""
    gaps = data.isna().to_numpy()
    for k, table in enumerate([result.point(), *result]):
        pd.testing.assert_index_equal(table.index, data.index)
        pd.testing.assert_index_equal(table.columns, data.columns)
        pd.testing.assert_series_equal(table.dtypes, data.dtypes)
        for j, name in enumerate(data.columns):
            before, after = data.iloc[:, j], table.iloc[:, j]
            seen, fills = before[~gaps[:, j]], after[gaps[:, j]]
            pd.testing.assert_series_equal(after[~gaps[:, j]], seen, check_exact=True)
            if name in result.table.carried:
                assert fills.isna().all()
                assert any(note.startswith(f"{name}: carried") for note in result.notes)
                continue
            assert fills.notna().all(), name
            if before.dtype.kind in "fiu":
                numbers, known = fills.to_numpy(float), seen.to_numpy(float)
                assert np.isfinite(numbers).all(), name
                if k and (known == known.round()).all():
                    assert (numbers == numbers.round()).all(), name
                if any((note.column, note.code) == (name, "floor") for note in result.notes):
                    assert (numbers >= 0).all(), name
            elif len(fills) and not isinstance(seen.iloc[0], datetime.date | datetime.timedelta | pd.Period):
                assert set(fills) <= set(seen), name
    modelled = [name not in result.table.carried for name in data.columns]
    cells = result.cells()
    assert list(cells.columns) == ["row", "column", "estimate", "sd", "lower", "upper", "probability"]
    assert len(cells) == gaps[:, modelled].sum()
    assert cells.estimate.notna().all()
