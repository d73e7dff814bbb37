"""What naive Bayes and the mixture share: every row belongs to a class with parameters of its own."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bayesimpute.models.base import SAVED_VALUES, Model, require_shapes
from bayesimpute.models.latent_class.chain import ClassChain
from bayesimpute.models.latent_class.coding import RowCoding, find_masses
from bayesimpute.models.latent_class.parameters import Priors
from bayesimpute.models.latent_class.rows import AGAIN, row_seeds
from bayesimpute.sampling.chains import Schedule, run_chains
from bayesimpute.sampling.memory import require_memory
from bayesimpute.sampling.posterior import Posterior, spaced, summarise
from bayesimpute.sampling.run import Run, is_positive, is_whole
from bayesimpute.table import Column, Table
from bayesimpute.wording import named

if TYPE_CHECKING:
    import xarray as xr

MAX_COMPONENTS = 1000
_STARTING_UPDATES = 10
# NUTS alternates with the classes, and empty ones have long flat tails: longer paths only cost time.
TREE_DEPTH = 6
_SUMMARY_PARAMETERS, _SUMMARY_STEPS = 20, 4  # a new row's summary rests on at least their product in draws


@dataclass
class ClassModel(Model):
    """The sampling, new rows and ArviZ groups of both models. Subclasses hold the settings."""

    chain: ClassVar[type[ClassChain]]
    dims: ClassVar[dict[str, tuple[str, ...]]]

    @abstractmethod
    def priors(self, coding: RowCoding) -> Priors:
        """The settings as the graph and the kernels read them."""

    @abstractmethod
    def graph(self, coding: RowCoding) -> Any:
        """The PyMC model of a coded table."""

    def coding(self, table: Table, masses: dict[int, np.ndarray] | None = None) -> RowCoding:
        if masses is None:
            masses = find_masses(table) if self.get_params()["point_masses"] else {}
        return RowCoding(table, masses)

    def coords(self, coding: RowCoding) -> dict[str, Any]:
        return coding.coords() | {"component": list(range(self.priors(coding).components))}

    def graph_point(self, chain: ClassChain) -> dict[str, np.ndarray]:
        """A chain's state as values of the graph's variables."""
        from bayesimpute.models.latent_class.graph import point_of

        return point_of(chain.coding, chain.state._asdict(), chain.rows)

    def count_classes(self, table: Table, posterior: Posterior) -> int:
        weights = posterior.parameters.get("weight")
        return self.priors(self.coding(table)).components if weights is None else weights.shape[-1]

    def describe_masses(self, table: Table, posterior: Posterior) -> list[str]:
        names = [note.column for note in posterior.notes if note.code == "point_masses"]
        return [f"Repeated values of {named(names)} were modelled as point masses."] if names else []

    def build(self, data: Any, columns: Mapping[Any, Column] | None = None) -> Any:
        """The model of this table in PyMC, with its gaps and each row's class as latent variables."""
        table = Table.from_frame(data, columns)
        self.check(table, Run(1, 0))
        return self.graph(self.coding(table))

    def sample(self, table: Table, run: Run) -> Posterior:
        coding, settings = self.coding(table), self.get_params()
        target = self.target_field(table)
        start = partial(self.chain.started, coding, self.priors(coding), RowCoding(table, {}, target).known)
        if run.sampler == "pymc":
            return _with_masses(self._sample_graph(coding, start, run), coding)
        schedule = Schedule.of_joint(settings["warmup"], settings["sweeps"], 2 * settings["sweeps"], run)
        return _with_masses(run_chains(start, table, run, schedule), coding)

    def check_state(self, table: Table, posterior: Posterior, run: Run) -> None:
        masses = posterior.fixed.get("mass_fields", np.empty(1)).shape
        require_shapes(posterior.fixed, {"mass_fields": masses, "mass_values": masses})
        coding = self.coding(table, _stored_masses(posterior))
        state = self.chain(coding, self.priors(coding), np.random.default_rng(0)).state._asdict()
        names = posterior.parameters if run.sampler == "pymc" else state  # a graph lacks what it never reads
        draws = posterior.cells.shape[:2]
        require_shapes(posterior.parameters, {k: (*draws, *v.shape) for k, v in state.items() if k in names})

    def sample_new(self, fitted: Table, posterior: Posterior, rows: Table, run: Run) -> Posterior:
        masses, m = _stored_masses(posterior), len(posterior.chosen)
        coding, priors = self.coding(rows, masses), self.priors(self.coding(fitted, masses))
        # The summary has noise of its own, the same for every row, batch and seed.
        chain = self.chain(coding, priors, np.random.default_rng(0))
        chains, count = posterior.cells.shape[:2]
        draws, expected = [], np.zeros(rows.slots[-1])
        used = spaced(chains, count, min(chains * count, _SUMMARY_PARAMETERS))
        for _ in self._states(chain, posterior, used):
            for step in range(-(-_SUMMARY_STEPS * _SUMMARY_PARAMETERS // len(used))):
                if step:
                    chain.fill(row_seeds(chain.rng, rows.n_rows, common=True), AGAIN)
                else:
                    chain.fill_afresh(chain.rng, common=True)
                draws.append(chain.cells.astype(np.float32))
                expected += chain.expected
        tables, rng = np.empty((1, m, rows.n_cells)), run.generator(0)
        for k in self._states(chain, posterior, posterior.chosen):
            chain.fill_afresh(rng, run.common_noise)
            tables[0, k] = chain.cells
        summary = summarise(rows, draws, expected / len(draws))
        return replace(Posterior.from_draws(rows, tables, m), summary=summary)

    def inference_groups(self, table: Table, posterior: Posterior, run: Run) -> dict[str, "xr.Dataset"]:
        """The parameters, on the standardised scale, and each row's log-likelihood in the data's units."""
        import xarray as xr

        coding, (chains, draws) = self.coding(table, _stored_masses(posterior)), posterior.cells.shape[:2]
        require_memory(16.0 * chains * draws * table.n_rows, "Fit a sample of the rows to compare models.")
        sample = {"chain": np.arange(chains), "draw": np.arange(draws)}
        chain = self.chain(coding, self.priors(coding), np.random.default_rng(0))
        everything = np.argwhere(np.ones((chains, draws)))
        densities = np.array([chain.log_likelihood() for _ in self._states(chain, posterior, everything)])
        densities = densities.reshape(chains, draws, -1) - coding.log_scales()
        # A row with nothing observed is no observation, and its constant term would break PSIS.
        seen = np.flatnonzero(~np.isnan(table.values).all(axis=0))
        return {
            "posterior": self._parameters(coding, posterior),
            "log_likelihood": xr.Dataset(
                {"observed": (("chain", "draw", "row"), densities[..., seen])}, sample | {"row": seen}
            ),
        }

    def saved_groups(self, table: Table, posterior: Posterior, run: Run) -> Mapping[str, "xr.Dataset | None"]:
        if np.prod(posterior.cells.shape[:2]) * table.n_rows <= SAVED_VALUES:
            return self.inference_groups(table, posterior, run)
        coding = self.coding(table, _stored_masses(posterior))
        return {"posterior": self._parameters(coding, posterior), "log_likelihood": None}

    def _parameters(self, coding: RowCoding, posterior: Posterior) -> "xr.Dataset":
        import xarray as xr

        (chains, draws, _), drawn = posterior.cells.shape, posterior.parameters
        variables = {name: (("chain", "draw", *self.dims[name]), values) for name, values in drawn.items()}
        used = {dim for name in variables for dim in self.dims[name]}
        coords = {dim: labels for dim, labels in self.coords(coding).items() if dim in used}
        return xr.Dataset(variables, {"chain": np.arange(chains), "draw": np.arange(draws)} | coords)

    def target_field(self, table: Table) -> int | None:
        """The field of the `target` setting, which must have levels."""
        if (target := self.get_params()["target"]) is None:
            return None
        j = table.index_of(target, "target")
        if not table.fields[j].levelled:
            raise ValueError(
                f"The target {target!r} is numeric, but a class needs levels. Declare it with "
                "bi.Column(kind='nominal'), or leave target out."
            )
        return j

    def _states(self, chain: ClassChain, posterior: Posterior, draws: np.ndarray) -> Iterator[int]:
        """Put each of some (chain, draw) pairs' parameters into a chain in turn."""
        for k, (c, draw) in enumerate(draws):
            chain.set_state({name: values[c, draw] for name, values in posterior.parameters.items()})
            yield k

    def _sample_graph(self, coding: RowCoding, start: partial[ClassChain], run: Run) -> Posterior:
        from bayesimpute.sampling.pymc.route import sample_graph

        graph, points = self.graph(coding), []
        for c in range(run.chains):
            # PyMC's first step would discard the EM start if the parameters did not match it.
            chain = start(run.generator(0, c))
            for _ in range(_STARTING_UPDATES):
                chain.update_parameters()
            point = self.graph_point(chain)
            points.append({variable.name: point[variable.name] for variable in graph.free_RVs})
        keep = [name for name in self.dims if name in graph.named_vars]
        nuts = {"max_treedepth": TREE_DEPTH, "early_max_treedepth": TREE_DEPTH}
        return sample_graph(graph, coding.table, run, keep=keep, initvals=points, nuts=nuts)

    def _check_settings(self, counts: tuple[str, ...], positive: tuple[str, ...]) -> None:
        settings = self.get_params()
        for name in counts:
            value, most = settings[name], 10**9 if name in ("warmup", "sweeps") else MAX_COMPONENTS
            if value is None and most == MAX_COMPONENTS:
                continue
            if not is_whole(value, 1, most):
                raise ValueError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")
        for name in positive:
            if not is_positive(settings[name]):
                raise ValueError(f"{name} must be a positive number, not {settings[name]!r}.")
        if not isinstance(settings["point_masses"], bool):
            raise ValueError(f"point_masses must be True or False, not {settings['point_masses']!r}.")


def _with_masses(posterior: Posterior, coding: RowCoding) -> Posterior:
    """Stored draws depend on the point masses, so those are stored with them."""
    fields = np.repeat(list(coding.masses), [len(values) for values in coding.masses.values()]).astype(int)
    fixed = {"mass_fields": fields, "mass_values": np.concatenate([[], *coding.masses.values()])}
    return replace(posterior, fixed=fixed, notes=(*coding.notes(), *posterior.notes))


def _stored_masses(posterior: Posterior) -> dict[int, np.ndarray]:
    fields, values = posterior.fixed["mass_fields"], posterior.fixed["mass_values"]
    return {int(j): values[fields == j] for j in np.unique(fields)}
