"""What measuring one missing value would do for a row's decision."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesimpute.credal.rows import take
from bayesimpute.evidence import Fusion
from bayesimpute.evidence.draws import Draws
from bayesimpute.table import Table
from bayesimpute.table.frames import filled

_TRIALS = 16


def worth_of_measuring(
    training: Table,
    rows: Table,
    imputed: tuple[np.ndarray, np.ndarray],
    classify: Callable[[Table], tuple[Draws, Fusion]],
) -> pd.DataFrame:
    """For each missing cell: its `row` and `field`, the `gain` of learning it, and how often that `settles`.

    The cell is set in turn to evenly spaced quantiles of its imputations (`imputed` holds the fills and their
    reliability). The row's other gaps are then imputed afresh given that value, so a measurement is also
    credited with what it reveals about them.
    """
    cells, reliability = imputed
    share = np.full(len(cells), 1 / len(cells))
    parts = []
    for j in rows.incomplete:
        missing = rows.gap_rows[j]
        possible = Draws(cells[:, rows.span(j)].T[:, None, :], reliability[missing], share)
        values = np.hstack([possible.quantile((k + 0.5) / _TRIALS) for k in range(_TRIALS)])
        # The quantiles rise, so repeats are neighbours, and each distinct value is tried once.
        fresh = np.diff(values, prepend=-np.inf) > 0
        trial = fresh.cumsum().reshape(fresh.shape) - 1
        draws, fusion = classify(_given(training, take(rows, missing[fresh.nonzero()[0]]), j, values[fresh]))
        gain = draws.mean()[trial].var(axis=1).sum(axis=1).round(15)
        settles = (fusion.decision.map(len).to_numpy() == 1)[trial].mean(axis=1)
        parts.append(pd.DataFrame({"row": missing, "field": j, "gain": gain, "settles": settles}))
    return pd.concat(parts, ignore_index=True)


def _given(training: Table, rows: Table, j: int, coded: np.ndarray) -> Table:
    """The rows, with field j observed at these values."""
    frame, values, position = rows.frame.copy(deep=False), rows.values.copy(), rows.fields[j].position
    column = filled(frame.iloc[:, position], np.arange(len(frame)), training.decode(j, coded))
    frame.isetitem(position, column)
    values[j] = coded
    return replace(rows, frame=frame, values=values)
