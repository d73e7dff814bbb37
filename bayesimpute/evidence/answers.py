"""Turn what an analysis returns for each table into one array of class probabilities."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.evidence.mass import label_index, members, sort_labels

# Wide enough for single precision and for probabilities printed to four places.
_SUM_TOLERANCE = 1e-3


def stack_answers(
    answers: Sequence[Any], classes: Iterable[Hashable] | None
) -> tuple[np.ndarray, pd.Index, pd.Index]:
    """The probabilities (rows x classes x tables), the rows and the classes.

    A class that some table's answer does not name has probability zero there.
    """
    declared = None if classes is None else label_index(members(classes))
    frames = [_as_frame(answer, declared) for answer in answers]
    rows = frames[0].index
    if rows.empty:
        raise ValueError("The function returned no rows.")
    labels = _all_classes(frames, declared)
    if not any(map(_orders_classes, answers)) and declared is None:
        labels = label_index(sort_labels(labels))
    values = np.empty((len(frames), len(rows), len(labels)))
    for table, frame in enumerate(frames):
        if not frame.index.equals(rows):
            if not (rows.is_unique and len(frame) == len(rows) and rows.isin(frame.index).all()):
                raise ValueError(
                    f"The function returned different rows for table {table} than for table 0. Return the "
                    "same rows each time: do not select them by a column that was imputed."
                )
            frame = frame.loc[rows]
        if not frame.columns.equals(labels):
            frame = frame.reindex(columns=labels, fill_value=0.0)
        try:
            values[table] = frame.to_numpy(dtype=float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The class probabilities of table {table} are not all numbers.") from error
        normalise(values[table], rows, f"table {table}")
    return values.transpose(1, 2, 0), rows, labels


def normalise(probabilities: np.ndarray, rows: pd.Index, source: str) -> None:
    """Check that each row is a distribution, and remove its rounding error in place."""
    totals = np.einsum("rc->r", probabilities)
    wrong = ~(np.abs(totals - 1) <= _SUM_TOLERANCE)
    if wrong.any() or probabilities.min() < 0:
        # 1 - a - b can fall just below zero.
        wrong |= (probabilities < -1e-9).any(axis=1)
        np.maximum(probabilities, 0.0, out=probabilities)
    if wrong.any():
        row = wrong.argmax()
        raise ValueError(
            f"Class probabilities must be at least 0 and sum to 1, but those of {source}, row {rows[row]}, "
            f"do not (their sum is {totals[row]:.6g}). Return a probability for every class."
        )
    probabilities /= totals[:, None]


def _orders_classes(answer: Any) -> bool:
    """Whether an answer lists the classes in an order of the user's choosing."""
    if isinstance(answer, pd.Series):
        return isinstance(answer.dtype, pd.CategoricalDtype) or answer.dtype.kind == "f"
    return isinstance(answer, pd.DataFrame | Mapping)


def _all_classes(frames: list[pd.DataFrame], declared: pd.Index | None) -> pd.Index:
    for labels in [frame.columns for frame in frames] + ([] if declared is None else [declared]):
        if not labels.is_unique:
            raise ValueError(f"The class {labels[labels.duplicated()][0]!r} is named twice. Name each once.")
    named = label_index(dict.fromkeys(label for frame in frames for label in frame.columns))
    if declared is None:
        return named
    if unknown := [label for label in named if label not in declared]:
        raise ValueError(f"The function returned {unknown}, which classes={list(declared)} does not list.")
    return declared


def _as_frame(answer: Any, classes: pd.Index | None) -> pd.DataFrame:
    if isinstance(answer, pd.DataFrame):
        return answer
    if isinstance(answer, np.ndarray) and answer.ndim == 2:
        if classes is not None and len(classes) != answer.shape[1]:
            raise ValueError(f"classes has {len(classes)} names for {answer.shape[1]} columns.")
        return pd.DataFrame(answer, columns=classes, copy=False)
    if isinstance(answer, Mapping) or (isinstance(answer, pd.Series) and answer.dtype.kind == "f"):
        return pd.DataFrame([[value for _, value in answer.items()]], columns=label_index(answer.keys()))
    if isinstance(answer, pd.Series):
        if answer.dtype.kind in "iu":
            raise TypeError(
                "A Series of integers could hold classes or probabilities. Return .astype('category') for "
                "a class per row, or .astype(float) for the probabilities of conclusions."
            )
        if answer.isna().any():
            raise ValueError(f"The function returned no class for row {answer.index[answer.isna()][0]}.")
        return pd.get_dummies(answer, dtype=float)
    if isinstance(answer, None | float | np.floating | frozenset) or not isinstance(answer, Hashable):
        raise TypeError(
            f"The function returned {type(answer).__name__}. Return a DataFrame with a column of "
            "probabilities per class, a Series of classes, a dict from conclusion to probability, or one "
            "conclusion such as a string. To combine numeric estimates, use pool."
        )
    return pd.DataFrame([[1.0]], columns=label_index([answer]))
