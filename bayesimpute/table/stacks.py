"""Recognise several completed copies of a table in one frame, as mice, SPSS, Stata and SAS export them."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

# Without their dots and underscores: .imp, Imputation_, _Imputation_, _mi_m and _mj; .id, Case_, _mi_id, _mi.
_TABLE_KEYS = ("imp", "imputation", "imputation number", "mi_m", "mj")
_CASE_KEYS = ("id", "case", "row", "mi", "mi_id")
_STATA_FLAG = "mi_miss"
_STATA_COPY = re.compile(r"_(\d+)_(.+)")


def unstack(stack: pd.DataFrame) -> list[pd.DataFrame]:
    """The completed tables in a stack, without its keys or its incomplete table 0; none if it is no stack."""
    frame = _with_index_keys(stack)
    key = _table_key(frame)
    if key is None:
        return _from_wide(frame)
    numbers, case = _numbers(frame[key]), _case_key(frame, key)
    if np.isnan(numbers).any():
        raise ValueError(f"Column {key!r} numbers the completed tables, but has gaps. Drop those rows.")
    parts = dict(list(frame.groupby(numbers)))
    original = parts.pop(0, None)
    tables = list(parts.values())
    if original is not None and case is not None and _bare(key) == "mi_m":
        # Stata's mlong style repeats only the rows that had gaps.
        whole = (pd.concat([table, original[~original[case].isin(table[case])]]) for table in tables)
        tables = [table.sort_values(case, kind="stable") for table in whole]
    if len({len(table) for table in tables}) > 1:
        sizes = sorted(map(len, tables))
        raise ValueError(
            f"The completed tables that {key!r} numbers have from {sizes[0]:,} to {sizes[-1]:,} rows. If the "
            "file is cut short, export it again. If rows were selected on purpose, pool a list of the tables."
        )
    keys = [name for name in frame.columns if name in (key, case) or _bare(name) == _STATA_FLAG]
    return [table.drop(columns=keys).reset_index(drop=True) for table in tables]


def refuse_stack(frame: pd.DataFrame) -> None:
    """Raise if the rows are copies of each other, which a model would take for independent cases."""
    frame = _with_index_keys(frame)
    key = _table_key(frame)
    if key is not None and frame[key].nunique() > 1:
        found, raw = f"Column {key!r} numbers", f"keep the rows where {key!r} is 0, or read the original data"
    elif copies := _stata_copies(frame):
        found, raw = f"Columns such as {next(iter(copies))!r} hold", "drop those columns"
    else:
        return
    raise ValueError(
        f"{found} completed tables, so this is imputed already. To analyse them, use "
        f"bi.pooling.pool_tables(data, formula) or `bayesimpute pool`. To impute afresh, {raw}."
    )


def _bare(name: Hashable) -> str:
    """R puts an X before a name that starts with an underscore, and some programs change the case."""
    return re.sub(r"^x(?=[._])", "", str(name).lower()).strip("._")


def _reserved(name: Hashable) -> bool:
    return _bare(name) != str(name).lower()


def _with_index_keys(frame: pd.DataFrame) -> pd.DataFrame:
    keys = [name for name in frame.index.names if _bare(name) in _TABLE_KEYS and name not in frame.columns]
    return frame.reset_index(keys) if keys and frame.columns.nlevels == 1 else frame


def _numbers(column: pd.Series) -> np.ndarray:
    """SPSS labels table 0 "Original data", in the user's language."""
    codes, values = pd.factorize(column)
    digits = (re.search(r"-?\d+(\.\d+)?", str(value)) for value in values)
    return np.array([*(float(found[0]) if found else 0.0 for found in digits), np.nan])[codes]


def _table_key(frame: pd.DataFrame) -> Hashable | None:
    named = [name for name in frame.columns if _bare(name) in _TABLE_KEYS]
    for name in sorted(named, key=_reserved, reverse=True):
        # A study can have a column called "imp" or "imputation" of its own.
        ours = name == "imputation" and _case_key(frame, name) == "row"
        if _reserved(name) or ours or _numbers_copies(frame, name):
            return name
    return None


def _numbers_copies(frame: pd.DataFrame, name: Hashable) -> bool:
    """Whether the rows marked 1 and 2 are the same cases, but for their fills."""
    numbers = _numbers(frame[name])
    first, second = (frame[numbers == k].drop(columns=[name]) for k in (1, 2))
    if first.empty or len(first) != len(second):
        return False
    same = first[:1000].astype(str).to_numpy() == second[:1000].astype(str).to_numpy()
    return bool(same.any(axis=0).all() and same.mean() > 0.5)


def _case_key(frame: pd.DataFrame, key: Hashable) -> Hashable | None:
    after = frame.columns[frame.columns.get_loc(key) + 1 :][:1]
    reserved = [name for name in frame.columns if _bare(name) in _CASE_KEYS and _reserved(name)]
    return next(iter(reserved + [name for name in after if name == "row"]), None)


def _stata_copies(frame: pd.DataFrame) -> dict[Hashable, tuple[int, str]]:
    """In Stata's wide style, `_2_age` is `age` in table 2."""
    if not any(_bare(name) == _STATA_FLAG for name in frame.columns):
        return {}
    found = {name: _STATA_COPY.fullmatch(str(name)) for name in frame.columns}
    return {name: (int(m[1]), m[2]) for name, m in found.items() if m and m[2] in frame.columns}


def _from_wide(frame: pd.DataFrame) -> list[pd.DataFrame]:
    copies = _stata_copies(frame)
    shared = frame[[name for name in frame.columns if name not in copies and _bare(name) != _STATA_FLAG]]
    return [
        shared.assign(**{column: frame[name] for name, (number, column) in copies.items() if number == k})
        for k in sorted({number for number, _ in copies.values()})
    ]
