"""Fill gaps with draws from an imputation model's posterior."""

from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.api import impute
from bayesimpute.credal.rows import snap
from bayesimpute.models.base import Model, named_model
from bayesimpute.table import Column, Table


class PosteriorDraws:
    """One model of the features and the class together.

    Training gaps are drawn given their row's class. A new row's class is one more gap, drawn with the others
    and then dropped, so its features come from their posterior given its observed features alone.

    Attributes
    ----------
    training_cells : array, fits x cells
        Draws of the training table's own gaps.
    """

    def __init__(
        self, table: Table, labels: np.ndarray, m: int, fits: int, model: str | Model, seed: Any
    ) -> None:
        self.m = m
        self._table = table
        self._label = "class"
        while self._label in table.frame.columns:
            self._label += "_"
        settings = named_model(model)
        parameters = settings.get_params()
        target = parameters.get("target")
        # A model object's own choice of no target stands; any name but a feature's can only mean the class.
        means_class = isinstance(model, str) if target is None else target not in table.frame.columns
        if "target" in parameters and means_class:
            settings.set_params(target=self._label)
        columns = table.pinned_columns()
        columns[self._label] = Column(kind="binary" if labels.max() == 1 else "nominal")
        self._classes = pd.CategoricalDtype(np.unique(labels))
        labelled = self._labelled(table.frame, labels)
        self.result = impute(labelled, settings, m=m, seed=seed, columns=columns, progress=False)
        # The class is the last column, so the features' cells come first.
        cells = self.result.posterior.chosen_cells(slice(table.n_cells))
        self.training_cells = cells[np.linspace(0, m - 1, min(fits, m)).astype(int)]

    def draw(self, rows: Table) -> tuple[np.ndarray, np.ndarray]:
        """The coded fills (m x cells), and each copy's reliability (rows x m)."""
        frame = self._labelled(snap(self._table, rows.frame), np.full(rows.n_rows, -1))
        posterior = self.result.impute_new(frame, common_noise=True).posterior
        return posterior.chosen_cells(slice(rows.n_cells)), np.ones((rows.n_rows, self.m))

    def _labelled(self, frame: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
        frame = frame.copy(deep=False)
        frame[self._label] = pd.Categorical.from_codes(labels, dtype=self._classes)
        return frame
