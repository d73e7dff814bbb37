"""What a result shows, as JSON values that do not depend on the versions of pandas and polars."""

import numpy as np
import pandas as pd


def plain(value):
    if isinstance(value, tuple):
        return [plain(part) for part in value]
    if pd.isna(value):
        return None
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return value.isoformat()
    if isinstance(value, float | np.floating):
        return float(f"{value:.10g}")
    return value.item() if isinstance(value, np.generic) else value


def by_column(table):
    """A table's values, with the labels of its rows under "index"."""
    frame = table if isinstance(table, pd.DataFrame) else table.to_pandas()
    return {str(name): [*map(plain, values)] for name, values in [("index", frame.index), *frame.items()]}


def dtypes(table):
    """Each column's dtype, and its levels. Text has one name, which pandas 3 changed."""
    names = {}
    for name, dtype in zip(table.columns, table.dtypes, strict=True):
        if isinstance(dtype, pd.CategoricalDtype):
            names[str(name)] = (" < " if dtype.ordered else ", ").join(map(str, dtype.categories))
        else:
            names[str(name)] = "object" if str(dtype) == "str" else str(dtype).partition("(")[0]
    return names


def parameters(result):
    """The labels, mean and standard deviation of each parameter's draws."""
    posterior, found = result.to_arviz()["posterior"], {}
    for name in sorted(set(posterior.data_vars) - {"cells"}):
        draws = posterior[name].transpose("chain", "draw", ...)
        values = draws.to_numpy().astype(float).reshape(draws.shape[0] * draws.shape[1], -1)
        found[name] = {
            "labels": {dim: [*map(str, draws[dim].to_numpy())] for dim in draws.dims[2:]},
            "mean": [*map(plain, values.mean(axis=0))],
            "sd": [*map(plain, values.std(axis=0))],
        }
    return found
