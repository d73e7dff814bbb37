"""Impute a table that does not fit in memory, partition by partition, on Dask."""

import os
import tempfile
import uuid
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from bayesimpute import api
from bayesimpute.files.extras import require
from bayesimpute.imputations import Imputations
from bayesimpute.models.base import Model
from bayesimpute.sampling.run import is_whole, recorded_seed
from bayesimpute.table.frames import Lazy
from bayesimpute.table.inference import MAX_LEVELS

if TYPE_CHECKING:
    from bayesimpute.formula.demands import Request
    from bayesimpute.pooling import Pooled
    from bayesimpute.pooling.sources import Suited

_FIT = "_fit.nc"  # Parquet readers pass over names that start with an underscore
_FAN_IN = 8
Sample = tuple[pd.DataFrame, np.ndarray]  # rows, in the order of their random keys, and those keys


class PartitionedImputations(Sequence[Any]):
    """The m completed tables in a folder that `impute` wrote, each as a Dask DataFrame."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().resolve()
        if not (self.folder / _FIT).is_file():
            raise ValueError(f"{folder} is not a folder that bayesimpute.scale.impute wrote.")

    @cached_property
    def fit(self) -> Imputations:
        """The result on the sample, with its `notes`, `diagnostics` and `impute_new`."""
        return api.load(self.folder / _FIT)

    def __len__(self) -> int:
        return len(self.fit)

    def __getitem__(self, k: Any) -> Any:
        if isinstance(k, slice):
            return [self[i] for i in range(len(self))[k]]
        return _dask("dask.dataframe").read_parquet(self._files(k), dataset={"partitioning": None})

    def _files(self, k: int) -> list[str]:
        return sorted(map(str, _table_folder(self.folder, range(len(self))[k]).glob("*.parquet")))

    def pool(
        self, analysis: str | Callable[[Any], Any], family: str | None = None, *, redraw: bool = True
    ) -> "Pooled":
        """Pool a function of each Dask DataFrame, or a formula whose columns fit in memory.

        The tables are never drawn afresh. An analysis that `Imputations.pool` would redraw for is refused,
        unless `impute` was given it as `analysis=`, or `redraw` is False.
        """
        from bayesimpute.pooling import pool_tables

        return pool_tables(self, analysis, family, redraw=redraw)

    @property
    def cautions(self) -> list[str]:
        """What every pooled summary of these tables says of their model."""
        return self.fit.cautions

    @property
    def sample(self) -> pd.DataFrame:
        """The rows that were fitted on, completed."""
        return self.fit.frames[0]

    def family_of(self, formula: str) -> str | None:
        """The family that `impute` was told for this formula, if any."""
        return self.fit.family_of(formula)

    def frames_for(self, formula: str) -> Sequence[pd.DataFrame]:
        """The columns of each table that a formula reads, for pandas."""
        from bayesimpute.formula.parsing import Formula

        frame = self.fit.table.frame
        dtypes = frame.dtypes[frame.columns.isin(Formula.parse(formula, frame.columns).columns)].to_dict()
        return Lazy(partial(self._columns, dtypes), range(len(self)))

    def _columns(self, dtypes: dict[Any, Any], k: int) -> pd.DataFrame:
        stored = pyarrow.parquet.read_table(self._files(k), columns=list(dtypes), partitioning=None)
        return _cast(stored.to_pandas(), dtypes)

    def suited_to(self, request: "Request", redraw: bool) -> "Suited":
        """For pooling: what to say of these tables, or an error if the analysis needs others."""
        from bayesimpute.redrawing import CannotRedraw, suit

        def refuse(formula: str, family: str | None) -> NoReturn:
            setting = f"analysis={formula!r}" + (f", family={family!r}" if family else "")
            remedy = f"Run scale.impute again with {setting}"
            raise CannotRedraw("tables on disk are not drawn afresh", remedy)

        fit = self.fit
        return suit(request, fit.table, fit.table, fit.model, fit.run, refuse if redraw else None)

    def __repr__(self) -> str:
        return (
            f"{len(self)} completed tables in {len(self._files(0))} partitions each, from a posterior fitted "
            f"on {self.fit.table.n_rows:,} rows (seed {self.fit.seed})"
        )


def impute(
    data: Any,
    folder: str | os.PathLike[str],
    model: str | Model = "auto",
    *,
    sample: int = 100_000,
    seed: Any = None,
    executor: Any = None,
    **options: Any,
) -> PartitionedImputations:
    """Fit on a random sample of a large table, then fill every partition and write it as Parquet.

    Table k uses posterior draw k in every partition. With a seed, the result depends on how the data are
    partitioned but not on the number of workers. The data are read twice.

    Parameters
    ----------
    data : Dask DataFrame, or the path of a Parquet file or folder
    folder : path
        A new folder, which every worker can reach. It appears once it is whole, with table k in
        ``imputation=k``, counting from 1.
    model : str or model object
        As in `bayesimpute.impute`.
    sample : int
        The number of rows to fit on. One more is added for each level that the sample would miss.
    seed : int, optional
        Fixes the sample, the fit and the draws.
    executor : distributed.Client, optional
        The cluster for the chains and the partitions. By default the chains run here, and the partitions on
        Dask's current scheduler.
    **options
        `m`, `columns` and the other arguments of `bayesimpute.impute`.
    """
    dask = _dask("dask")
    target = Path(folder).expanduser().resolve()
    if target.exists():
        raise FileExistsError(f"{folder} exists already. Name a new folder, or remove that one.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {folder}: its parent folder does not exist. Create it first.")
    if not is_whole(sample, 1):
        raise ValueError(f"sample must be a positive number of rows, not {sample!r}.")
    partitions = _as_dask(data).to_delayed()
    seed = recorded_seed(seed)

    samples = [dask.delayed(_draw)(part, sample, seed, i) for i, part in enumerate(partitions)]
    while len(samples) > 1:
        groups = (samples[i : i + _FAN_IN] for i in range(0, len(samples), _FAN_IN))
        samples = [dask.delayed(_merge)(group, sample) for group in groups]
    rows, _ = samples[0].compute(scheduler=executor)
    fit = api.impute(rows, model, seed=seed, executor=executor, **options)
    schema = pa.Schema.from_pandas(fit.frames[0], preserve_index=True)

    with tempfile.TemporaryDirectory(
        prefix=".partial-", dir=target.parent, ignore_cleanup_errors=True
    ) as work:
        draft = Path(work, "tables")
        for k in range(len(fit)):
            _table_folder(draft, k).mkdir(parents=True)
        fit.save(draft / _FIT)
        # The fit travels in the graph, because scattered data would be lost with the worker that held it.
        shared = dask.delayed(fit, name=f"fit-{uuid.uuid4().hex}", traverse=False)
        tasks = [dask.delayed(_fill)(part, shared, schema, draft, i) for i, part in enumerate(partitions)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            dask.compute(*tasks, scheduler=executor)
        draft.rename(target)
    tables = PartitionedImputations(target)
    tables.fit = fit
    return tables


def _dask(module: str) -> Any:
    return require(module, "Imputing by partitions", "dask")


def _as_dask(data: Any) -> Any:
    dataframe = _dask("dask.dataframe")
    if isinstance(data, str | os.PathLike):
        data = dataframe.read_parquet(os.path.expanduser(data))
    if not isinstance(data, dataframe.DataFrame):
        raise TypeError(
            f"Expected a Dask DataFrame or a Parquet path, not {type(data).__name__}. For a table in memory, "
            "use bi.impute."
        )
    for name in data.columns:
        if not isinstance(name, str) or name == "imputation":
            raise ValueError(f"Rename column {name!r}: the folder needs text names other than 'imputation'.")
    if data.index.name == "imputation":
        raise ValueError("Rename the index: the folder uses 'imputation' to number the tables.")
    return data


def _table_folder(folder: Path, k: int) -> Path:
    return folder / f"imputation={k + 1}"


def _stream(seed: int, purpose: int, partition: int) -> np.random.Generator:
    # The first key keeps these apart from the streams that the fit takes from the same seed.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2**31, purpose, partition)))


def _draw(part: pd.DataFrame, size: int, seed: int, number: int) -> Sample:
    return _merge([(part, _stream(seed, 0, number).random(len(part)))], size)


def _merge(samples: list[Sample], size: int) -> Sample:
    """Keep the rows with the lowest keys, which are a simple random sample of all that were seen."""
    parts = [part for part, _ in samples if len(part)] or [samples[0][0]]
    levels = {
        name: pd.CategoricalDtype(
            dtype.categories.append([part[name].cat.categories for part in parts]).unique(), dtype.ordered
        )
        for name, dtype in parts[0].dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype)
    }
    keys = np.concatenate([keys for _, keys in samples])
    order = np.argsort(keys, kind="stable")
    rows = pd.concat([_cast(part, levels) for part in parts]).iloc[order]
    keep = np.arange(len(rows)) < size
    for _, column in rows.items():
        keep[_witnesses(column.reset_index(drop=True))] = True
    return rows[keep], keys[order][keep]


def _witnesses(column: pd.Series) -> np.ndarray:
    """The first rows to show what decides a column's kind: a gap, each level, a negative, a fraction."""
    seen = column.dropna()
    measured = column.dtype.kind in "iufmM"
    firsts = [column.index[column.isna()][:1]]
    if pd.api.types.infer_dtype(seen) != "mixed":
        # Three values tell a measurement from a constant or a binary column.
        firsts.append(seen.drop_duplicates().index[: 3 if measured else MAX_LEVELS + 1])
    if column.dtype.kind in "if":
        numbers = seen.to_numpy(float)
        firsts += [seen.index[numbers < 0][:1], seen.index[numbers != np.rint(numbers)][:1]]
    return np.concatenate(firsts)


def _cast(part: pd.DataFrame, dtypes: dict[Any, Any]) -> pd.DataFrame:
    part = part.astype(dtypes)
    for name, dtype in dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            # pandas takes unordered levels in another order for the same dtype, and leaves them as they are.
            part[name] = part[name].cat.set_categories(dtype.categories)
    return part


def _fill(part: pd.DataFrame, fit: Imputations, schema: pa.Schema, folder: Path, number: int) -> None:
    """Write one partition of every table. Running it again, after a worker is lost, changes nothing."""
    if part.empty:
        return
    rows = _cast(part, fit.table.frame.dtypes.to_dict())
    for k, table in enumerate(fit.impute_new(rows, seed=_stream(fit.seed, 1, number)).frames):
        draft = folder.parent / uuid.uuid4().hex
        pyarrow.parquet.write_table(pa.Table.from_pandas(table, schema, preserve_index=True), draft)
        draft.replace(_table_folder(folder, k) / f"part-{number:06d}.parquet")
