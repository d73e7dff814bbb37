"""Pooling Bayesian analyses: the posterior given the observed data is the mixture of the m posteriors."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.analysis.fits import Fit, require_several
from bayesimpute.pooling import rules
from bayesimpute.pooling.contrasts import read_contrasts
from bayesimpute.pooling.display import noted
from bayesimpute.pooling.pooled import Pooled
from bayesimpute.wording import listed

if TYPE_CHECKING:
    import xarray as xr

# The worst of many R-hats passes the usual 1.01 by chance alone.
_R_HAT_LIMIT = 1.05


class Trace(NamedTuple):
    """One table's posterior."""

    draws: "xr.Dataset"
    divergences: int = 0


def read_trace(result: Any, var_names: Sequence[str] | None = None) -> Trace | None:
    """The draws in an InferenceData, a DataTree or a Dataset; None for anything else."""
    if not type(result).__module__.startswith(("xarray", "arviz")):
        return None
    group = getattr(result, "posterior", result)
    if not {"chain", "draw"} <= set(getattr(group, "dims", ())):
        raise ValueError("The trace has no posterior with chain and draw dimensions. Return pm.sample().")
    draws = group.to_dataset() if hasattr(group, "children") else group
    if var_names is not None:
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        if unknown := [name for name in names if name not in draws]:
            raise ValueError(f"The trace has no {unknown}. Its variables are {list(draws.data_vars)}.")
        draws = draws[names]
    diverging = getattr(getattr(result, "sample_stats", None), "diverging", 0)
    return Trace(draws.transpose("chain", "draw", ...), int(np.sum(diverging)))


def _flatten(draws: "xr.Dataset") -> tuple[list[str], np.ndarray]:
    """Names as ArviZ gives them, and the draws by chain, draw and name."""
    names, blocks = [], []
    for name, variable in draws.data_vars.items():
        labels = product(*(variable[dim].to_numpy() for dim in variable.dims[2:]))
        names += [f"{name}[{', '.join(map(str, label))}]" if label else str(name) for label in labels]
        blocks.append(variable.to_numpy().reshape(*variable.shape[:2], -1))
    return names, np.concatenate(blocks, axis=2, dtype=float)


def _convergence(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised split R-hat and bulk ESS of each term in one table. Constants give NaN."""
    import arviz as az
    import xarray as xr

    moving = np.ptp(draws, axis=(0, 1)) > 0
    r_hat, ess = np.full((2, len(moving)), np.nan)
    if moving.any():
        if len(draws) == 1:  # ArviZ wants two chains
            draws = draws[:, : draws.shape[1] // 2 * 2].reshape(2, -1, len(moving))
        data = xr.Dataset({"x": (("chain", "draw", "term"), draws[..., moving])})
        r_hat[moving], ess[moving] = az.rhat(data)["x"].to_numpy(), az.ess(data)["x"].to_numpy()
    return r_hat, ess


class PooledPosterior(Pooled):
    """The mixture of m posteriors, each with equal weight.

    Chains on different tables should disagree, so R-hat is computed within each table.
    """

    def __init__(self, traces: Sequence[Trace], notes: Iterable[str] = ()) -> None:
        require_several(len(traces))
        self._traces, self._given = traces, list(notes)
        names, arrays = zip(*(_flatten(trace.draws) for trace in traces), strict=True)
        for number, (terms, array) in enumerate(zip(names, arrays, strict=True), 1):
            if terms != names[0]:
                differing = sorted(set(terms) ^ set(names[0])) or "their order"
                raise ValueError(f"The terms of traces 1 and {number} differ in {differing}. Fit one model.")
            if array.shape[:2] != arrays[0].shape[:2]:
                raise ValueError(f"Traces 1 and {number} differ in chains or draws. Sample them alike.")
        self._draws = np.stack(arrays)
        self._r_hat, self._ess = np.array([_convergence(array) for array in arrays]).swapaxes(0, 1)
        self.warnings = []
        if (unsettled := self._r_hat > _R_HAT_LIMIT).any():
            terms = [name for name, bad in zip(names[0], unsettled.any(axis=0), strict=True) if bad]
            self.warnings.append(
                f"R-hat is over {_R_HAT_LIMIT} in {unsettled.any(axis=1).sum()} of {len(traces)} tables, for "
                f"{listed(terms)}. Sample for longer."
            )
        if divergences := sum(trace.divergences for trace in traces):
            self.warnings.append(f"The sampler diverged {divergences} times. Raise target_accept.")
        tables = self._draws.reshape(len(traces), -1, len(names[0]))
        # A variable with an entry per row makes covariances enormous, so they come from the draws on demand.
        fits = [Fit(names[0], table.mean(axis=0), table.var(axis=0, ddof=1)) for table in tables]
        super().__init__(fits, None, [*self._given, *self.warnings])

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the mixed draws."""
        return self.draws.cov()

    @property
    def draws(self) -> pd.DataFrame:
        """The mixed draws, a term to a column, indexed by imputation, chain and draw."""
        counts = map(range, self._draws.shape[:3])
        index = pd.MultiIndex.from_product(list(counts), names=["imputation", "chain", "draw"])
        return pd.DataFrame(self._draws.reshape(len(index), -1), index, self.terms, copy=True)

    @property
    def posterior(self) -> "xr.Dataset":
        """The mixed draws for ArviZ. Each chain runs through all m tables, so ignore its R-hat and ESS."""
        import xarray as xr

        mixed = xr.concat([trace.draws for trace in self._traces], "draw", data_vars="all", join="exact")
        return mixed.assign_coords(draw=np.arange(mixed.sizes["draw"]))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """As `Pooled.summary`, from the mixed draws.

        `estimate` and `se` are their mean and standard deviation, `lower` and `upper` their quantiles,
        and `p` twice the smaller share on one side of zero. `r_hat` is the worst, and `ess` the least,
        within a table.
        """
        tail, draws = rules.upper_tail(level), self._draws.reshape(-1, len(self.terms))
        frame = pd.DataFrame(super().summary(level))
        frame["se"] = draws.std(axis=0, ddof=1)
        frame["lower"], frame["upper"] = np.quantile(draws, [1 - tail, tail], axis=0)
        side = np.minimum((draws <= 0).sum(axis=0), (draws >= 0).sum(axis=0))
        frame["p"] = np.minimum(2 * (side + 1) / (len(draws) + 1), 1)
        frame["r_hat"], frame["ess"] = np.fmax.reduce(self._r_hat), np.fmin.reduce(self._ess)
        return noted(frame, self.notes)

    def _linear(self, weights: np.ndarray, constants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        draws = (self._draws @ weights.T + constants).reshape(self.m, -1, len(weights))
        return draws.mean(axis=1), np.array([np.atleast_2d(np.cov(table.T)) for table in draws])

    def contrast(self, contrasts: Any) -> "PooledPosterior":
        """As `Pooled.contrast`, computed draw by draw."""
        import xarray as xr

        names, weights, constants = read_contrasts(contrasts, self.terms)
        traces = []
        for table, trace in zip(self._draws @ weights.T + constants, self._traces, strict=True):
            draws = xr.Dataset({name: (("chain", "draw"), table[..., i]) for i, name in enumerate(names)})
            traces.append(trace._replace(draws=draws))
        return PooledPosterior(traces, self._given)

    def _heading(self) -> tuple[str, str]:
        m, chains, draws, _ = self._draws.shape
        return "Pooled posterior", f"{m} imputations, each with {chains} chains of {draws} draws"
