"""The one result type: m completed tables, held as the table once plus the filled cells."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from bayesimpute.models.base import Model, StaleState
from bayesimpute.sampling.chains import UNSETTLED
from bayesimpute.sampling.convergence import FAR_APART, column_diagnostics
from bayesimpute.sampling.memory import require_memory
from bayesimpute.sampling.posterior import Labelled, Posterior
from bayesimpute.sampling.run import Run, recorded_seed
from bayesimpute.table import Table
from bayesimpute.table.extrapolation import extrapolation_notes
from bayesimpute.table.frames import Lazy
from bayesimpute.table.notes import Note
from bayesimpute.views import cells, display

if TYPE_CHECKING:
    from bayesimpute.evidence import Fusion
    from bayesimpute.formula.demands import Request
    from bayesimpute.plots import Plots
    from bayesimpute.pooling import Pooled
    from bayesimpute.pooling.sources import Suited

_T = TypeVar("_T")
_REDRAWN_KEPT = 4
_UNDER_COVERING = ("biig", "wbiig", "naive_bayes")


class Imputations(Sequence[pd.DataFrame]):
    """m completed tables, each a draw from the posterior. Index it, iterate over it, or `pool` an analysis.

    Tables are built on demand, so changing one does not change the result.
    """

    def __init__(self, table: Table, posterior: Posterior, model: Model, run: Run) -> None:
        self.table, self.posterior, self.model = table, posterior, model
        self.run = replace(run, executor=None)
        self._origin: Imputations | None = None  # for new rows, the fit that they were filled from
        self._refit: Imputations | None = None  # stands in for a sampler state that is stale
        self._checked = False
        self._redrawn: dict[tuple[str, str | None], Imputations] = {}

    @classmethod
    def draw(cls, table: Table, model: Model, run: Run) -> "Imputations":
        """Sample a model of a coded table."""
        model.check(table, run)
        table = model.prepare(table)
        require_memory(
            _kept_bytes(table, run) + model.working_bytes(table, run),
            "Lower m, drop columns, or fit on a sample and fill the rest with result.impute_new.",
        )
        posterior = model.sample(table, run)
        result = cls(table, posterior, model, run)
        result._checked = True
        capped = any(note.code == "unsettled" for note in posterior.notes)
        if capped and (apart := list(result.diagnostics().loc[lambda d: d.r_hat > FAR_APART].index)):
            warnings.warn(
                f"The chains {UNSETTLED} for {apart}: the data may say little about those gaps. "
                "See result.diagnostics(); a higher max_sweeps runs longer.",
                stacklevel=3,
            )
        return result

    def __len__(self) -> int:
        return len(self.posterior.chosen)

    def __getitem__(self, k: Any) -> Any:
        if isinstance(k, slice):
            return [self[i] for i in range(len(self))[k]]
        if not isinstance(k, int | np.integer):
            raise TypeError(
                f"A result is indexed by table number, not {k!r}. For a column, use result[0][{k!r}]."
            )
        return self.table.native(self.frames[int(k)])

    @property
    def frames(self) -> Sequence[pd.DataFrame]:
        """The tables as pandas DataFrames, whatever the input was."""
        return Lazy(partial(_completed, self.table, self.posterior), range(len(self)), self.cautions)

    @property
    def seed(self) -> int:
        """The seed that reproduces this result."""
        return self.run.seed

    @property
    def notes(self) -> list[Note]:
        """Every automatic decision, as text that also has a `column` and a `code`."""
        outside = [] if self._origin else extrapolation_notes(self.table)
        return [*self.table.notes, *outside, *self.posterior.notes]

    @property
    def cautions(self) -> list[str]:
        """What every pooled summary of these tables says of their model."""
        lines: list[str] = [note for note in self.posterior.notes if note.code == "refitted"]
        if self.model.name in _UNDER_COVERING and self.table.n_cells:
            lines.append(
                f"{type(self.model).__name__} weakens associations, so intervals from its tables under-cover "
                "and estimates shrink. For inference, impute with the default model."
            )
        return lines

    def point(self) -> pd.DataFrame:
        """One best-guess table: the posterior mean of numbers, the likeliest level of the rest.

        It hides the uncertainty, so use it to predict or display, never for standard errors.
        """
        return self.table.native(self.table.fill(partial(cells.estimate, self.table, self.posterior.summary)))

    def cells(self) -> pd.DataFrame:
        """A row per filled cell, from every retained sweep.

        `row` and `column` locate it. Numbers and dates have an `estimate`, its `sd`, and the 95% interval
        from `lower` to `upper`. Categories have the likeliest level as `estimate`, and its `probability`.
        """
        return cells.cell_table(self.table, self.posterior.summary)

    def long(self) -> pd.DataFrame:
        """The m tables stacked, under a new first index level `imputation` that counts from 1."""
        require_memory(2.0 * len(self) * self.table.values.nbytes, "Iterate over the tables instead.")
        return pd.concat(self.frames, keys=range(1, len(self) + 1), names=["imputation"])

    def diagnostics(self) -> pd.DataFrame:
        """A row per incomplete column: the worst `r_hat` and `ess` of its cells' mean and spread."""
        r_hat, ess = column_diagnostics(self.posterior.trace)
        names = self.table.frame.columns[[self.table.fields[j].position for j in self.table.incomplete]]
        return pd.DataFrame({"r_hat": r_hat, "ess": ess}, index=names)

    @property
    def plot(self) -> "Plots":
        """Figures: `patterns`, `traces`, `distributions`, `scatter`, `row`, `estimates`, `calibration`."""
        from bayesimpute.plots import Plots

        return Plots(self, new_rows=self._origin is not None)

    def report(
        self,
        path: str | os.PathLike[str],
        analysis: Any = None,
        family: str | None = None,
        *,
        title: str = "Imputation report",
        calibration: bool = True,
    ) -> None:
        """Write one self-contained HTML page: a methods paragraph, the figures, the notes and the settings.

        Parameters
        ----------
        path : path
            The .html file. An earlier one is replaced only once the new page is whole.
        analysis : formula, function or Pooled, optional
            Shown beside its complete cases. By default, the `analysis` that `impute` was given. If `pool`
            draws fresh tables for it, the page describes those.
        family : str, optional
            As for `pool`.
        title : str
            The page's heading.
        calibration : bool
            Hide some known cells and impute them again, which repeats the run on up to 5,000 rows.
        """
        from bayesimpute.report import write_report

        if self._origin:
            raise ValueError("This result holds new rows. Report on the fitted result, or plot these.")
        write_report(self, path, analysis, family, title, calibration)

    def to_arviz(self) -> Any:
        """The posterior in the form that the installed ArviZ takes: parameters, cells and statistics."""
        from bayesimpute.views.inference_data import to_arviz

        groups = {} if self._origin else self.posterior.labelled
        if groups is None or not all(variables for variables, _ in groups.values()):
            groups = self._labelled(self.model.inference_groups) or groups
        return to_arviz(self.table, self.posterior, groups or {})

    def _labelled(self, groups: Callable[..., Any]) -> dict[str, Labelled]:
        """Labelled draws from the sampler's state, if that is of use."""
        from bayesimpute.views.inference_data import as_arrays

        with suppress(StaleState):
            self._check_state()
            found = groups(self.table, self.posterior, self.run)
            return {name: as_arrays(group) for name, group in found.items()}
        return {}

    def _check_state(self) -> None:
        if self.posterior.stale:
            raise StaleState(self.posterior.stale)
        if not self._checked:
            self.model.check_state(self.table, self.posterior, self.run)
            self._checked = True

    def with_sampler(self, action: Callable[["Imputations"], _T]) -> _T:
        """For tools that read the sampler's state: `action` of this fit or, if it is stale, of one refit."""
        if self._refit is None:
            with suppress(StaleState):
                self._check_state()
                return action(self)
            self._refit = Imputations.draw(self.table, self.model, self.run)._noting(self._refitted())
        return action(self._refit)

    def _refitted(self) -> list[Note]:
        text = (
            f"the saved sampler state {self.posterior.stale or 'does not fit this version of bayesimpute'}, "
            "so the model was fitted again, with the saved table, settings and seed"
        )
        return [Note(None, "refitted", text)]

    def _noting(self, notes: Iterable[Note]) -> "Imputations":
        self.posterior = replace(self.posterior, notes=(*self.posterior.notes, *notes))
        return self

    def pool(
        self,
        analysis: str | Callable[[pd.DataFrame], Any],
        family: str | None = None,
        *,
        redraw: bool = True,
        df: float | None = None,
        notes: Iterable[str] = (),
        var_names: Sequence[str] | None = None,
        executor: Any = None,
    ) -> "Pooled":
        """Run an analysis on each table and combine the results by Rubin's rules.

        Parameters
        ----------
        analysis : str or callable
            A formula, or a function from one table to a fit.
        family : str, optional
            The formula's family, where its outcome does not decide it and `impute` was not told it.
        redraw : bool
            If the analysis has a product, a non-linear term, a survival outcome or clusters that `impute` was
            not told of, and its columns have gaps, pool tables drawn as by ``impute(..., analysis=formula)``
            with the same seed, or raise if there can be none. They are kept in the `redrawn` attribute of
            what is returned, and this result is unchanged. A function's formula is read from the statsmodels
            or lifelines fit that it returns. False pools the tables as they stand.
        df, notes, var_names
            As for `bayesimpute.pool`.
        executor : optional
            Run the fits, and any redraw, on this.
        """
        from bayesimpute.pooling.running import pool_suited

        suit = partial(self.suited_to, redraw=redraw, executor=executor)
        return pool_suited(self, suit, analysis, family, df, notes, _mapper(executor), var_names)

    def family_of(self, formula: str) -> str | None:
        """The family that `impute` was told for this formula, if any."""
        return self.run.family if formula == self.run.analysis else None

    def suited_to(self, request: "Request", redraw: bool, executor: Any = None) -> "Suited":
        """For pooling: the tables to use in place of these, if any, and what to say of them."""
        from bayesimpute.redrawing import suit

        fitted, draw = (self._origin or self).table, partial(self._compatible, executor=executor)
        suited = suit(request, self.table, fitted, self.model, self.run, draw if redraw else None)
        further = [line for line in getattr(suited.redrawn, "cautions", ()) if line not in self.cautions]
        return suited._replace(notes=(*suited.notes, *further))

    def _compatible(self, formula: str, family: str | None, executor: Any = None) -> "Imputations":
        """This result as it would be had `impute` been told of the formula. The latest few are kept."""
        from bayesimpute.redrawing import compatible_setting

        kept, key, fit = self._redrawn, (formula, family), self._origin or self
        if (result := kept.get(key)) is None:
            table, run = compatible_setting(formula, family, fit.table, fit.run)
            result = Imputations.draw(table, self.model, replace(run, executor=executor))
            result._noting(fit._refitted() if fit.posterior.stale or fit._refit else [])
            if self._origin:
                result = result.impute_new(
                    self.table.frame, seed=self.seed, common_noise=self.run.common_noise
                )
            self._redrawn = dict([*kept.items(), (key, result)][-_REDRAWN_KEPT:])
        return result

    def fuse(
        self,
        function: Callable[[pd.DataFrame], pd.DataFrame],
        rule: Any = "consensus",
        reliability: Any = None,
        *,
        classes: Any = None,
        executor: Any = None,
    ) -> "Fusion":
        """Fuse each table's class probabilities into beliefs; see `bayesimpute.evidence.fuse`."""
        from bayesimpute.evidence import fuse

        return fuse(
            self, function, rule=rule, reliability=reliability, classes=classes, map=_mapper(executor)
        )

    def impute_new(self, rows: Any, *, seed: Any = None, common_noise: bool = False) -> "Imputations":
        """Fill new rows from the stored posterior. Table k uses posterior draw k.

        It refits only if a loaded result's sampler state is of no use, and then says so in `notes`.

        Parameters
        ----------
        rows : DataFrame, or one row as a Series or dict
            With gaps in any of the fitted table's columns. They may lack columns, which count as gaps and
            are named in `notes`.
        seed : int, optional
            Fixes the draws. By default it follows from the result's seed and the rows, so that a call
            repeats exactly while different batches get independent noise. `point()` never depends on it.
        common_noise : bool
            Give every row the same random numbers, so that its draws too are the same in any batch.
            That suits predictions for single rows; it is wrong for an analysis across rows.
        """
        origin = self._origin or self
        table = origin.table.like(rows)
        if seed is None:
            seed = self.seed if common_noise else self.run.generator(1, table.fingerprint())
        run = replace(self.run, seed=recorded_seed(seed), common_noise=common_noise, progress=False)
        require_memory(_kept_bytes(table, run), "Fill the rows in smaller batches.")

        def fill(fit: Imputations) -> Imputations:
            posterior = self.model.sample_new(fit.table, fit.posterior, table, run)
            result = Imputations(table, posterior, self.model, run)
            result._origin = origin
            return result._noting(note for note in fit.posterior.notes if note.code == "refitted")

        return origin.with_sampler(fill)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one netCDF file, which `bi.load` opens, and xarray and R can read."""
        from bayesimpute import storage

        if self._origin:
            raise ValueError("This result holds new rows. Save the fitted result, or use write() for these.")
        posterior = self.posterior
        if posterior.labelled is None:
            posterior = replace(posterior, labelled=self._labelled(self.model.saved_groups))
        storage.save(path, self.table, posterior, self.model, self.run, self.notes)

    def write(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write the completed tables for other software; see `bayesimpute.files.write` for the layouts."""
        from bayesimpute.files import write

        write(self.table.with_gaps(), self.frames, path, **options)

    def __repr__(self) -> str:
        return self._overview().text()

    def _repr_html_(self) -> str:
        return self._overview().html()

    def _overview(self) -> display.Overview:
        return display.Overview(self.table, self.diagnostics(), self.notes, repr(self.model), self.run)


def _completed(table: Table, posterior: Posterior, k: int) -> pd.DataFrame:
    return table.complete(posterior.table_cells(k))


def _kept_bytes(table: Table, run: Run) -> float:
    return 4.0 * table.n_cells * (run.m + 30) + 16.0 * run.chains * table.slots[-1]


def _mapper(executor: Any) -> Callable[..., Any]:
    """`map`, on an executor if there is one."""

    def on_executor(function: Callable[..., Any], items: Any) -> Iterator[Any]:
        futures = [executor.submit(function, item) for item in items]
        return (future.result() for future in futures)

    return map if executor is None else on_executor
