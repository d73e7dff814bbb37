"""`result.plot`: the figures, and the checks on what they are asked for."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesimpute.plots import canvas
from bayesimpute.plots.calibration import plot_calibration
from bayesimpute.plots.canvas import Chart
from bayesimpute.plots.distributions import plot_distributions, plot_scatter
from bayesimpute.plots.estimates import plot_estimates, unimputed
from bayesimpute.plots.holdout import hold_out
from bayesimpute.plots.patterns import plot_patterns
from bayesimpute.plots.row import fullest_row, plot_row
from bayesimpute.plots.traces import independent_passes, plot_traces
from bayesimpute.pooling import Pooled
from bayesimpute.sampling.run import is_whole, require, require_whole
from bayesimpute.table.frames import require_columns

if TYPE_CHECKING:
    from bayesimpute.imputations import Imputations

Columns = Hashable | Sequence[Hashable] | None


class Plots:
    """The figures of a result. Each method returns a `Chart`, which is a matplotlib figure.

    A notebook shows the figure that ends a cell. Elsewhere, call its `savefig` or `show`.
    """

    def __init__(self, result: "Imputations", new_rows: bool = False) -> None:
        self._result, self._table, self._new_rows = result, result.table, new_rows

    def patterns(self, columns: Columns = None) -> Chart:
        """Which columns are missing together, and how often.

        Parameters
        ----------
        columns : column name or list, optional
            Count the patterns of these columns alone. By default all count, and up to 60 are shown.
        """
        return plot_patterns(self._table, self._names(columns))

    def traces(self, columns: Columns = None) -> Chart:
        """The mean and spread of each column's fills along the chains, with R-hat and ESS.

        Parameters
        ----------
        columns : column name or list, optional
            By default, the 12 least settled.
        """
        fields, posterior = self._imputed_fields(columns), self._result.posterior
        passes = self._new_rows or independent_passes(posterior)
        return plot_traces(self._table, posterior, fields, passes) if self._table.n_cells else _nothing()

    def distributions(self, columns: Columns = None) -> Chart:
        """Each column's imputed values against its observed ones.

        Parameters
        ----------
        columns : column name or list, optional
            By default, the 20 with most gaps.
        """
        fields, posterior = self._imputed_fields(columns), self._result.posterior
        return plot_distributions(self._table, posterior, fields) if self._table.n_cells else _nothing()

    def scatter(self, x: Hashable, y: Hashable, table: int = 0) -> Chart:
        """One column against another in one completed table, with the imputed rows marked.

        Parameters
        ----------
        x, y : column names
            Numbers, dates or categories.
        table : int
            Which of the m tables to show.
        """
        require_whole("table", table, 0, len(self._result) - 1)
        fields = self._table.index_of(x, "x"), self._table.index_of(y, "y")
        return plot_scatter(self._table, self._result.posterior, *fields, table)

    def row(self, label: Hashable | None = None, *, position: int | None = None) -> Chart:
        """How sure each filled cell of one row is. By default, the row with most gaps.

        Parameters
        ----------
        label : optional
            The row's label in the index, as in ``result.cells()``.
        position : int, optional
            The row's position instead, for an index whose labels repeat.
        """
        if label is None and position is None and not self._table.n_cells:
            return _nothing()
        return plot_row(self._table, self._result.posterior, self._position(label, position))

    def estimates(
        self,
        analysis: Any = None,
        family: str | None = None,
        *,
        terms: Sequence[Any] | None = None,
        ratios: bool | None = None,
    ) -> Chart:
        """Pooled estimates beside those of the complete cases. The figure's `table` holds both.

        Parameters
        ----------
        analysis : formula, function or Pooled, optional
            As for `pool`, or what it returned. By default, the `analysis` that `impute` was given.
        family : str, optional
            As for `pool`.
        terms : list, optional
            The coefficients to show. By default, the first 40 other than intercepts.
        ratios : bool, optional
            Show odds, rate or hazard ratios. By default, whenever a formula has them.
        """
        if analysis is None and self._result.run.analysis is None:
            raise ValueError("Give the analysis to show, such as result.plot.estimates('y ~ x + z').")
        wanted = None if terms is None else [terms] if isinstance(terms, str) else list(terms)
        if wanted == []:
            raise ValueError("terms is empty. Name at least one, or leave it out.")
        pooled = pooled_analysis(self._result, analysis, family)
        return plot_estimates(unimputed(self._table, self._result.posterior), pooled, wanted, ratios)

    def calibration(self, share: float = 0.1, *, max_rows: int | None = 5000) -> Chart:
        """Hide known cells, impute them again, and compare the stated uncertainty with the truth.

        This repeats the run with the same model and settings, for 39 tables. The result's seed fixes it.
        The figure's `table` has a row per column: the hidden `cells`; the `stated` and `found` share of
        true values inside their 95% interval or, for categories, at the likeliest level; and the `error`
        (root mean square, or share wrong) beside the `baseline_error` of a mean or commonest level.

        Parameters
        ----------
        share : float
            The share of each incomplete column's known cells to hide, completely at random.
        max_rows : int or None
            A longer table is sampled down to this many rows first.
        """
        holdout = hold_out(self._result, share, max_rows, self._new_rows)
        return plot_calibration(holdout, self._table.n_rows)

    def _names(self, columns: Any) -> list[Hashable] | None:
        if columns is None:
            return None
        known = self._table.frame.columns
        single = np.isscalar(columns) or (isinstance(columns, tuple) and columns in list(known))
        names = [columns] if single else list(dict.fromkeys(columns))
        if not names:
            raise ValueError("columns is empty. Name at least one, or leave it out.")
        require_columns(names, known, "columns=")
        return names

    def _imputed_fields(self, columns: Columns) -> list[int] | None:
        if (names := self._names(columns)) is None:
            return None
        fields = [self._table.index_of(name, "columns=") for name in names]
        for name, j in zip(names, fields, strict=True):
            if j not in self._table.incomplete:
                raise ValueError(f"Column {name!r} has no gaps, so nothing was imputed. Choose another.")
        return fields

    def _position(self, label: Any, position: int | None) -> int:
        table = self._table
        if label is not None:
            if position is not None:
                raise ValueError("Give the row's label or its position, not both.")
            index = table.frame.index
            found = np.arange(len(index))[index.get_loc(label)].reshape(-1) if label in index else []
            if len(found) != 1:
                raise ValueError(f"{len(found)} rows have the label {label!r}. Choose one with position=.")
            position = int(found[0])
        elif position is None:
            position = fullest_row(table)
        else:
            inside = is_whole(position, -table.n_rows, table.n_rows - 1)
            require("position", position, inside, f"a whole number below {table.n_rows:,}")
        if not np.isnan(table.values[:, position]).any():
            raise ValueError(
                "Nothing was imputed in that row. result.cells() lists the rows that have fills."
            )
        return position % table.n_rows

    def __call__(self) -> Chart:
        """The same as `distributions`."""
        return self.distributions()

    def __repr__(self) -> str:
        names = [name for name in vars(Plots) if not name.startswith("_")]
        firsts = ((getattr(self, name).__doc__ or "").partition("\n")[0] for name in names)
        return "\n".join(f".plot.{name + '()':<16} {line}" for name, line in zip(names, firsts, strict=True))


def pooled_analysis(result: "Imputations", analysis: Any, family: str | None) -> Pooled:
    """An analysis as given to a figure or a report, pooled if it is not yet."""
    if isinstance(analysis, Pooled):
        return analysis
    if analysis is None or analysis == result.run.analysis:
        analysis, family = result.run.analysis, family or result.run.family
    return result.pool(analysis, family)


def _nothing() -> Chart:
    return canvas.chart(0.1, "Nothing was imputed", "No modelled column has a gap.")
